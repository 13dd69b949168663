"""What all datasets need to find their files."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from zoo_core._errors import RootError
from zoo_core._registry import installed
from zoo_plugins import _media
from zoo_plugins import _storage as storage

_MOST_SHOWN = 8


def video_extensions() -> tuple[str, ...]:
    """Of every file that some reader takes as moving pictures, a plugin's too."""
    return tuple(end for end in installed().extensions("readers") if end not in _media.STILL)


def videos(files: list[str]) -> list[str]:
    extensions = video_extensions()
    return [name for name in files if name.lower().endswith(extensions)]


def option_file(root: str, given: storage.PathLike, option: str) -> str:
    """The file that an option names: under `root` if it is there, else as it stands."""
    here = storage.absolute(given, option)
    under_root = storage.join(root, str(given))
    return under_root if storage.exists(under_root) or not storage.exists(here) else here


def not_found(dataset: Callable[..., Any], root: str, what: str) -> RootError:
    """Say what is in `root`, and show the layouts from the dataset's docstring."""
    folders, files = storage.listing(root)
    names = [f"{name}/" for name in folders] + files
    more = f" and {len(names) - _MOST_SHOWN:,} more" if len(names) > _MOST_SHOWN else ""
    seen = f"It holds {', '.join(names[:_MOST_SHOWN])}{more}." if names else "It is empty."
    layouts = (inspect.getdoc(dataset) or "").partition("Layouts:\n")[2].partition("\n\n")[0]
    shown = textwrap.indent(textwrap.dedent(layouts), "  ")
    return RootError(f"found {what} in {root}. {seen} The accepted layouts are:\n{shown}")
