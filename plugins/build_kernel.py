"""The build's hook, which compiles the C kernel. The `ziglang` wheel supplies the compiler."""

import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_LIBRARY = "plugins/zoo_kit/_kernel/libkernel.so"


class KernelHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        library = Path(self.root, _LIBRARY)
        # Without -mcpu, zig would use all that this machine's CPU has, and another may lack it.
        flags = ["-O3", "-mcpu=baseline", "-shared", "-fPIC", "-ffreestanding", "-s"]
        if sys.platform != "win32":
            flags.append("-nostdlib")
        files = [str(library.with_name("kernel.c")), "-o", str(library)]
        subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags, *files], check=True)

        build_data["artifacts"].append(_LIBRARY)
        build_data["pure_python"] = False
        # The library has no Python in it, so one wheel serves every version.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
