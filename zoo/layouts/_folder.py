"""`Folder`, which lists local and remote files alike, and the tests of which names are clips."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeAlias

import pandas as pd

from zoo._request.hints import unpacking_hint, what_a_root_holds
from zoo_core._registry import installed
from zoo_kit import files, media
from zoo_kit.errors import RootError, is_unreachable
from zoo_kit.files import PathLike
from zoo_kit.tables import TEXT

_MOST_SHOWN = 8
Names: TypeAlias = "pd.Series[str] | list[str]"
_MANIFESTS_OF_RESULTS = ("/zoo-cache.json", "/zoo-curated.json")


class Folder:
    """A local or remote folder. Names in it have forward slashes, and hidden ones are skipped.

    A tar or a zip is one too. A pattern of shards gives their folder, with nothing else in it.
    """

    def __init__(self, path: PathLike) -> None:
        # A full path is kept as it is written, since `..` after a link cannot be tidied away.
        self.path = path if isinstance(path, str) and os.path.isabs(path) else files.absolute(path)
        self.pattern = files.Pattern.of(self.path)
        if self.pattern:
            self.path = self.pattern.folder

    def __truediv__(self, name: PathLike) -> "Folder":
        return Folder(self.locate(name))

    def __fspath__(self) -> str:
        return self.path

    __str__ = __fspath__

    def locate(self, name: PathLike) -> str:
        """Return the full path of a name. An absolute path or a URL stays as it is."""
        return files.join(self.path, os.fspath(name))

    def locate_all(self, names: Names) -> "pd.Series[str]":
        return files.join_all(self.path, pd.Series(names, dtype=TEXT))

    def exists(self) -> bool:
        return files.is_folder(self.path)

    def has(self, names: Iterable[str]) -> list[bool]:
        """Return whether each name exists. For many names this lists folders, which is much quicker."""
        return files.exist(files.as_spelled([self.locate(name) for name in names]))

    @cached_property
    def _listing(self) -> tuple[list[str], list[str]]:
        return ([], self._tree) if self.pattern else files.listing(self.path)

    @cached_property
    def _tree(self) -> list[str]:
        return self.pattern.names() if self.pattern else _without_results(files.walk(self.path))

    def folders(self) -> list[str]:
        return list(self._listing[0])

    def files(self) -> list[str]:
        return list(self._listing[1])

    def walk(self, skip: Collection[str] = ()) -> list[str]:
        """Return every file at any depth, sorted, except in folders whose lower-case name is in `skip`."""
        if skip and not self.pattern:
            return _without_results(files.walk(self.path, skip))
        return list(self._tree)

    def option_file(self, option: str, given: PathLike) -> str:
        """Return the file that an option names: in this folder if it is there, else as it is given."""
        as_given, inside = files.absolute(given, option), self.locate(str(given))
        return inside if files.exists(inside) or not files.exists(as_given) else as_given

    def not_found(self, dataset: Callable[..., Any], what: str) -> RootError:
        """Return an error that lists the folder and shows the `Layouts:` of the dataset's docstring."""
        here = contents(self) + unpacking_hint(self.files())
        return RootError(f"found {what} in {self}. {here}{what_a_root_holds(dataset)}")


def _without_results(names: list[str]) -> list[str]:
    """Drop the subfolders in which `zoo` has stored what it found out about this data."""
    manifests = [name for name in names if name.endswith(_MANIFESTS_OF_RESULTS)]
    folders = tuple(name[: name.rindex("/") + 1] for name in manifests)
    return [name for name in names if not name.startswith(folders)] if folders else names


def contents(folder: Folder) -> str:
    names = [f"{name}/" for name in folder.folders()] + folder.files()
    return f"It holds {some_of(names)}." if names else "It is empty."


def relative_names(root: Folder, paths: list[str]) -> list[str]:
    """Return the paths relative to the root. One that is outside it stays as it is."""
    return [files.relative(path, root.path) or path for path in paths]


def is_an_outage(error: BaseException) -> bool:
    """Return whether a store has failed. A search may skip a folder that is closed, but not that."""
    return is_unreachable(error) and not isinstance(error, files.AccessDenied)


@contextmanager
def peeking(path: str) -> Iterator[None]:
    """Tell `prepare` that a file is opened only to see what it is, so that no copy gets it."""
    sys.audit("zoo.start_peeking", path)
    try:
        yield
    finally:
        sys.audit("zoo.stop_peeking", path)


def some_of(names: list[str]) -> str:
    shown = ", ".join(names[:_MOST_SHOWN])
    return shown if len(names) <= _MOST_SHOWN else f"{shown} and {len(names) - _MOST_SHOWN:,} more"


def video_extensions() -> tuple[str, ...]:
    """Return the extensions that some reader takes as video, those of plugins included."""
    return tuple(end for end in installed().extensions("readers") if end not in media.STILL)


def videos(names: Iterable[str]) -> list[str]:
    # The extensions are tried in order, and most videos have this one.
    extensions = tuple(sorted(video_extensions(), key=lambda ending: ending != ".mp4"))
    return [name for name in names if name.lower().endswith(extensions)]


def are_numbered(names: list[str]) -> bool:
    """Return whether the files differ only in their digits, as the frames of a clip do."""
    return len(names) > 1 and len({re.sub(r"[0-9]+", "0", name) for name in names}) == 1


def folders_of(names: Iterable[str]) -> set[str]:
    """Return the folders that hold these names, and the folders between those and the root."""
    folders = {name.rpartition("/")[0] for name in names}
    for folder in list(folders):
        while "/" in folder:
            folder = folder.rpartition("/")[0]
            folders.add(folder)
    return folders


def clips(names: list[str], animated: Collection[str] = ()) -> list[str]:
    """Return the videos and folders of frames in a walk. Images beside or above videos are neither.

    `animated` are other files that count as videos.
    """
    found = [*videos(names), *animated]
    with_videos = folders_of(found)
    images = (name for name in names if media.is_a(name, media.STILL))
    folders = {name.rpartition("/")[0] for name in images} - with_videos
    if folders == {""} and not found:
        return ["."]  # The root itself is a folder of frames.
    return sorted([*found, *folders - {""}])
