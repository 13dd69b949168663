"""Finds the annotations and videos of a published dataset by name, wherever unpacking put them."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, cast

import pandas as pd

from zoo._dataset.about import NothingFound
from zoo._dataset.packed import unpacking_hint
from zoo.layouts._folder import Folder, contents, differ, some_of
from zoo.layouts._search import Search
from zoo.layouts._splits import split_name
from zoo_core import OptionError
from zoo_kit import files, media
from zoo_kit.files import PathLike
from zoo_kit.tables import TEXT

_ANNOTATION_DEPTH = 2
_CROWDED = 64
"""A folder with more folders than this holds classes or clips, and those hold no annotations."""
_OF_ANNOTATIONS = re.compile(r"(?i)\D+|.*(annot|label|list|split|caption).*")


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
        self._bases, self._chosen = [self.root.path], None
        if annotations is not None:
            given = self.root.option_file("annotations", annotations)
            if not files.exists(given):
                raise NothingFound(f"annotations: {given} does not exist.")
            self._chosen = None if files.is_folder(given) else given
            self._bases.insert(0, files.parent(given) if self._chosen else given)
        self._search = Search(self.root.path, self._bases)

    def file(self, *names: str) -> str:
        """The split's own annotations: the file that the user chose, or else as `find`, or an error."""
        if self._chosen:
            self.annotations.append(self._chosen)
            return self._chosen
        if not (path := self.find(*names)):
            raise self.not_found(f"no {' or '.join(x.removeprefix('./') for x in names)}")
        return path

    def find(self, *names: str, beside: str | None = None) -> str | None:
        """The first of these files that is there, in any case: two folders down, or `beside` a file.

        A name that starts with `./` counts only in the root itself, or in the user's folder.
        """
        found = self._named(names)
        if beside:
            found = (path for name in names for path in self._at(files.parent(beside), name))
        if path := next(found, None):
            if not beside:
                self._refuse_rivals(path, names)
            self.annotations.append(path)
        return path

    def find_all(self, name: str, depth: int = _ANNOTATION_DEPTH) -> list[str]:
        """The file that the user chose, or else every file of that name, those in zips too."""
        found = [self._chosen] if self._chosen else []
        for base in self._bases:
            found = found or [y for x in self._near(base, True, depth) for y in self._at(x, name)]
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
        """A table whose `path` is each usual path, or else a video or a folder of frames with its stem.

        Where there is none, the path stays, for `missing` to deal with. `alias` gives another
        stem to try. Folders in whose names the pattern `other_than` is found are not entered.
        """
        paths = pd.Series(usual if isinstance(usual, pd.Series) else list(usual), dtype=TEXT)
        codes, distinct = paths.factorize()
        names = cast(list[str], distinct.tolist())
        # Of two versions of a dataset under one root, that of the annotations gives the videos.
        homes = [files.parent(path) for path in self.annotations[:1]]
        found = self._search.as_named(names, [*map(files.parent, homes), *homes])
        others = [name for name in names if name not in found]
        found |= self._search.by_stem(others, alias, re.compile(other_than, re.IGNORECASE))
        if not found and unpacking_hint(self._search.seen()):
            raise self.not_found("none of the videos")
        located = [found.get(name, name) for name in names]
        return pd.Series(located, dtype=TEXT).take(codes).set_axis(paths.index).to_frame("path")

    def not_found(self, what: str) -> NothingFound:
        """An error that says what is here. `zoo.load` adds the layouts, and where to get the data."""
        places, hint = " or ".join(self._bases), unpacking_hint(self._search.seen())
        return NothingFound(f"found {what} in {places}. {contents(self.root)}{hint}")

    def _refuse_rivals(self, path: str, names: Iterable[str]) -> None:
        """Two versions of a dataset under one root have lists of one name, equally near."""
        depth = min(path.count("/") - self._bases[0].count("/") - 1, _ANNOTATION_DEPTH)
        each = (list(self._named([name], deepest=max(depth, 0))) for name in names)
        namesakes = next((found for found in each if path in found), [])
        rivals = [x for x in namesakes if x.count("/") == path.count("/")]
        if len(rivals) > 1 and differ(rivals, as_text=True):
            raise OptionError(f"{some_of(rivals)} differ; choose one with root or annotations=")

    def _named(
        self, names: Iterable[str], *, of_folders: bool = False, deepest: int = _ANNOTATION_DEPTH
    ) -> Iterator[str]:
        """Nearest to the user's folder or the root first. Zips count only if nothing else is found."""
        for packed in (False, True):
            has_one = False
            for base in self._bases:
                for name in names:
                    depth = 0 if name.startswith("./") else deepest
                    for folder in self._near(base, packed, depth):
                        for path in self._at(folder, name.removeprefix("./"), of_folders):
                            has_one = True
                            yield path
                if has_one:
                    return

    def _near(self, base: str, packed: bool, deepest: int) -> Iterator[str]:
        level = [base]
        for depth in range(deepest + 1):
            below: list[str] = []
            for folder in level:
                yield folder
                inner, names = self._search.listing(folder)
                if len(inner) > _CROWDED:
                    inner = [] if depth else list(filter(_OF_ANNOTATIONS.fullmatch, inner))
                zips = [name for name in names if media.is_a(name, (".zip",))] if packed else []
                below += (files.join(folder, name) for name in inner + zips)
            level = below

    def _at(self, folder: str, name: str, of_folders: bool = False) -> Iterator[str]:
        first, _, rest = name.lower().partition("/")
        entries = self._search.listing(folder)[0 if rest or of_folders else 1]
        for entry in (x for x in entries if len(x) == len(first) and x.lower() == first):
            path = files.join(folder, entry)
            yield from self._at(path, rest, of_folders) if rest else [path]


def split_and_annotations(source: "str | Download") -> tuple[str, list[str]]:
    return (source.split, source.annotations) if isinstance(source, Download) else (source, [])


def default_picture(source: "str | Download") -> str:
    """A published benchmark keeps the stored pixels, as its published results come from those."""
    return "stored" if isinstance(source, Download) else "shown"
