"""What all datasets need to find their files."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any

import pandas as pd

from zoo_core._errors import RootError
from zoo_core._options import unknown
from zoo_core._registry import installed
from zoo_plugins import _media
from zoo_plugins import _storage as storage

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MOST_SHOWN, _ROWS_TRIED = 8, 200


def split_name(split: str | None) -> str | None:
    if split is not None and str(split).lower() not in SPLITS:
        raise unknown("split", split, ["train", "val", "test"])
    return None if split is None else SPLITS[split.lower()]


def video_extensions() -> tuple[str, ...]:
    """Of every file that some reader takes as moving pictures, a plugin's too."""
    return tuple(end for end in installed().extensions("readers") if end not in _media.STILL)


def videos(files: list[str]) -> list[str]:
    extensions = video_extensions()
    return [name for name in files if name.lower().endswith(extensions)]


def clips(files: list[str]) -> list[str]:
    """The videos and the folders of frames among walked files.

    Pictures beside videos, or above them, are neither.
    """
    found = videos(files)
    with_videos = {name.rpartition("/")[0] for name in found}
    for folder in list(with_videos):
        while folder := folder.rpartition("/")[0]:
            with_videos.add(folder)
    stills = (name for name in files if _media.is_a(name, _media.STILL))
    folders = {name.rpartition("/")[0] for name in stills} - with_videos
    return sorted([*found, *folders - {""}]) or ["."] * len(folders)


def best_base(bases: list[str], paths: "pd.Series[str]") -> tuple[str, int]:
    """The first of the folders under which most of a table's paths exist, and how many were found."""
    spread = paths.iloc[:: len(paths) // _ROWS_TRIED + 1]
    for tried in (spread, paths.iloc[: 250 * _ROWS_TRIED]):
        names = tried.tolist()
        hits = {
            base: sum(storage.exist([storage.join(base, name) for name in names]))
            for base in dict.fromkeys(bases)
            if base == bases[0] or storage.is_folder(base)
        }
        if any(hits.values()):
            break
    return max(hits.items(), key=lambda pair: pair[1])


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
