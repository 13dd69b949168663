"""Finds the annotations and videos of a published dataset by name, wherever unpacking put them."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any, cast

import pandas as pd

from zoo._dataset.about import NothingFound
from zoo.layouts._folder import Folder, contents, some_of, videos
from zoo.layouts._splits import split_name
from zoo_core import ZooError
from zoo_kit import files, media
from zoo_kit.files import PathLike
from zoo_kit.tables import TEXT

_ANNOTATION_DEPTH, _VIDEO_DEPTH = 2, 6
_CROWDED = 64
"""A folder with more folders than this holds classes or clips, and those hold no annotations."""
_OF_ANNOTATIONS = re.compile(r"(?i)\D+|.*(annot|label|list|split|caption).*")
_READ_IN_PLACE = (".zip", ".tar")
_TO_UNPACK = (".rar", ".7z", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_NO_DIGITS = str.maketrans("", "", "0123456789")


class Download:
    """One split of the dataset under a root. What is not there unpacked is looked for in zips and tars."""

    def __init__(
        self,
        root: PathLike,
        *,
        split: Annotated[str, "train, val or test"] = "train",
        annotations: Annotated[
            PathLike | None, "their folder, or the split's file; else found in root"
        ] = None,
    ) -> None:
        self.root, self.split = Folder(root), split_name(split) or "train"
        self.annotations: list[str] = []
        """The files that were found, for the recipe's field of that name."""
        self._listings: dict[str, tuple[list[str], list[str]]] = {}
        self._bases, self._chosen = [self.root.path], None
        if annotations is not None:
            given = self.root.option_file("annotations", annotations)
            if not files.exists(given):
                raise NothingFound(f"annotations: {given} does not exist.")
            self._chosen = None if files.is_folder(given) else given
            self._bases.insert(0, files.parent(given) if self._chosen else given)

    def file(self, *names: str) -> str:
        """The split's own annotations: the file that the user chose, or else as `find`, or an error."""
        if self._chosen:
            self.annotations.append(self._chosen)
        if path := self._chosen or self.find(*names):
            return path
        raise self.not_found(f"no {' or '.join(names)}")

    def find(self, *names: str, beside: str | None = None) -> str | None:
        """The first of these files that is there, in any case: two folders down, or `beside` a file."""
        found = self._named(names)
        if beside:
            found = (path for name in names for path in self._at(files.parent(beside), name))
        if path := next(found, None):
            self.annotations.append(path)
        return path

    def find_all(self, name: str) -> list[str]:
        """The file that the user chose, or else every file of that name."""
        found = [self._chosen] if self._chosen else list(self._named([name]))
        self.annotations += found
        return found

    def folder(self, name: str) -> Folder | None:
        """As `find`, for a folder."""
        return next(map(Folder, self._named([name], of_folders=True)), None)

    def videos(
        self,
        usual: "pd.Series[Any] | Iterable[str]",
        *,
        alias: Callable[[str], str] | None = None,
        other_than: str = "flow",
    ) -> pd.DataFrame:
        """A table whose `path` is, for each usual path, the video with that stem, or else such a folder of frames.

        Where there is neither, the path stays, for `missing` to deal with. `alias` gives another
        stem to try. Folders in whose names the pattern `other_than` is found are not entered.
        """
        paths = pd.Series(usual if isinstance(usual, pd.Series) else list(usual), dtype=TEXT)
        codes, distinct = paths.factorize()
        names = cast(list[str], distinct.tolist())
        stems = [name.rpartition("/")[2].rpartition(".")[0] for name in names]
        aliases = list(map(alias, stems)) if alias else stems
        wanted, skipped = {*stems, *aliases}, re.compile(other_than, re.IGNORECASE)
        found = self._clips(wanted, skipped, packed=False)
        if wanted.isdisjoint(found):
            found = self._clips(wanted, skipped, packed=True)
        if wanted.isdisjoint(found) and self._packed():
            raise self.not_found("none of the videos")
        located = [found.get(x) or found.get(y, name) for name, x, y in zip(names, stems, aliases)]
        return pd.Series(located, dtype=TEXT).take(codes).set_axis(paths.index).to_frame("path")

    def not_found(self, what: str) -> NothingFound:
        """An error that says what is here. `zoo.load` adds the layouts, and where to get the data."""
        places, packed = " or ".join(self._bases), self._packed()
        hint = f" Unpack {some_of(packed)} first, and then any archives that come out of that."
        return NothingFound(f"found {what} in {places}. {contents(self.root)}{hint * bool(packed)}")

    def _packed(self) -> list[str]:
        names = (name for _, names in self._listings.values() for name in names)
        return [name for name in names if media.is_a(name, _TO_UNPACK)]

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        """Below the root, what cannot be listed is passed over, as `lost+found` or half a zip."""
        if folder not in self._listings:
            self._listings[folder] = [], []
            with suppress(*() if folder in self._bases else (OSError, ZooError)):
                self._listings[folder] = files.listing(folder)
        return self._listings[folder]

    def _named(self, names: Iterable[str], *, of_folders: bool = False) -> Iterator[str]:
        """Nearest to the user's folder or the root first. Zips count only if nothing else is found."""
        for packed in (False, True):
            has_one = False
            for base in self._bases:
                for name in names:
                    for folder in self._near(base, packed):
                        for path in self._at(folder, name, of_folders):
                            has_one = True
                            yield path
                if has_one:
                    return

    def _near(self, base: str, packed: bool) -> Iterator[str]:
        level = [base]
        for depth in range(_ANNOTATION_DEPTH + 1):
            below: list[str] = []
            for folder in level:
                yield folder
                inner, names = self._list(folder)
                if len(inner) > _CROWDED:
                    inner = [] if depth else list(filter(_OF_ANNOTATIONS.fullmatch, inner))
                zips = [name for name in names if media.is_a(name, (".zip",))] if packed else []
                below += (files.join(folder, name) for name in inner + zips)
            level = below

    def _at(self, folder: str, name: str, of_folders: bool = False) -> Iterator[str]:
        first, _, rest = name.lower().partition("/")
        entries = self._list(folder)[0 if rest or of_folders else 1]
        for entry in (x for x in entries if len(x) == len(first) and x.lower() == first):
            path = files.join(folder, entry)
            yield from self._at(path, rest, of_folders) if rest else [path]

    def _clips(self, wanted: set[str], skipped: re.Pattern[str], *, packed: bool) -> dict[str, str]:
        """Paths by stem. Of two copies the one nearer to the root wins, and a video over frames.

        Folders of frames hold millions of files, so once one proves to be such, none beside it is
        listed. They are told by their names, which differ from a wanted one only in digits.
        """
        shapes = {stem.translate(_NO_DIGITS) for stem in wanted}
        found: dict[str, str] = {}
        frames: dict[str, str] = {}
        level = [("", self.root.path)]
        for _ in range(_VIDEO_DEPTH + 1):
            below: list[tuple[str, str]] = []
            of_frames = set()  # The names of folders at this depth that hold folders of frames.
            for prefix, folder in level:
                inner, names = self._list(folder)
                for name in videos(names):
                    found.setdefault(name.rpartition(".")[0], prefix + name)
                if packed:
                    inner = inner + [name for name in names if media.is_a(name, _READ_IN_PLACE)]
                stems = {x: x[:-4] if media.is_a(x, _READ_IN_PLACE) else x for x in inner}
                alike = (x for x, stem in stems.items() if stem.translate(_NO_DIGITS) in shapes)
                tried = (files.join(folder, name) for name in islice(alike, 3))
                if files.name(folder) in of_frames or any(map(self._holds_frames, tried)):
                    of_frames.add(files.name(folder))
                    for name, stem in stems.items():
                        frames.setdefault(stem, prefix + name)
                else:
                    entered = (name for name in inner if not skipped.search(name))
                    below += ((f"{prefix}{name}/", files.join(folder, name)) for name in entered)
            level = [] if wanted <= found.keys() else below
        return frames | found

    def _holds_frames(self, folder: str) -> bool:
        names = self._list(folder)[1]
        return any(media.is_a(name, media.STILL) for name in names) and not videos(names)


def split_and_annotations(source: "str | Download") -> tuple[str, list[str]]:
    return (source.split, source.annotations) if isinstance(source, Download) else (source, [])
