"""Indexes many local archives on all cores. Reading a tar's headers is work for the processor.

The helpers are plain subprocesses. Those of `multiprocessing` would import the user's script again.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress

from zoo_core import ZooError
from zoo_kit._cores import cores
from zoo_kit.files._archives.locate import locate

_FEWEST_ARCHIVES, _FEWEST_BYTES, _MOST_PROCESSES = 16, 2**26, 16


def index_in_processes(paths: list[str]) -> None:
    """It only fills the cache folder. Whatever fails here is met again by the caller."""
    count = min(cores(), _MOST_PROCESSES)
    with suppress(OSError), ExitStack() as stack:
        if (
            count == 1
            or len(paths) < _FEWEST_ARCHIVES
            or sum(map(os.path.getsize, paths)) < _FEWEST_BYTES
        ):
            return
        command = [sys.executable, "-c", f"import {__name__}; {__name__}.serve()"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        helpers = []
        for _ in range(count):
            helper = subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
            )
            helpers.append(stack.enter_context(helper))
            stack.callback(helper.kill)
        for number, helper in enumerate(helpers):
            assert helper.stdin is not None
            with helper.stdin as pipe:
                pipe.write(json.dumps(paths[number::count]).encode())
        for helper in helpers:
            helper.wait()


def serve() -> None:
    parent = os.getppid()
    for path in json.load(sys.stdin):
        with suppress(ZooError, OSError):
            if os.getppid() == parent and (inside := locate(f"{path}/")):
                inside.archive.index  # noqa: B018
