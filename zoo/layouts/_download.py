"""Finds the annotations and videos of a published dataset by name, wherever unpacking put them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Annotated, Any, cast

import pandas as pd

from zoo._request.hints import NothingFound, unpacking_hint
from zoo.layouts._folder import Folder, contents, differ, some_of, videos
from zoo.layouts._splits import split_name
from zoo_core import OptionError, ZooError
from zoo_kit import files, media
from zoo_kit.errors import is_unreachable
from zoo_kit.files import PathLike
from zoo_kit.tables import TEXT

_ANNOTATION_DEPTH, _VIDEO_DEPTH = 2, 6
_NO_DIGITS = str.maketrans("", "", "0123456789")
_CROWDED = 64
"""A folder with more folders than this holds classes or clips, and those hold no annotations."""
_OF_ANNOTATIONS = re.compile(r"(?i)\D+|.*(annot|label|list|split|caption).*")


class Download:
    """One split of a published dataset. Files that are not unpacked are looked for in zips and tars."""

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
        self._search = _Search(self.root.path, self._bases)

    def file(self, *names: str) -> str:
        """Return the split's annotations: the user's file, or else what `find` gives, or an error."""
        if self._chosen:
            self.annotations.append(self._chosen)
            return self._chosen
        path = self.find(*names)
        if not path:
            raise self.not_found(f"no {' or '.join(x.removeprefix('./') for x in names)}")
        return path

    def find(self, *names: str, beside: str | None = None) -> str | None:
        """Return the first of these files, in any case, up to two folders down or `beside` a file.

        A name that starts with `./` counts only in the root itself, or in the user's folder.
        """
        found = self._named(names)
        if beside:
            found = (path for name in names for path in self._at(files.parent(beside), name))
        path = next(found, None)
        if path:
            if not beside:
                self._refuse_rivals(path, names)
            self.annotations.append(path)
        return path

    def find_all(self, name: str, depth: int = _ANNOTATION_DEPTH) -> list[str]:
        """Return the file that the user chose, or else every file of that name, also in zips."""
        found = [self._chosen] if self._chosen else []
        for base in self._bases:
            found = found or [y for x in self._near(base, True, depth) for y in self._at(x, name)]
        self.annotations += found
        return found

    def folder(self, name: str) -> Folder | None:
        """Return the folder of that name, which is searched as `find` searches a file."""
        return next(map(Folder, self._named([name], of_folders=True)), None)

    def videos(
        self,
        usual: "pd.Series[Any] | Iterable[str]",
        *,
        alias: Callable[[str], str] | None = None,
        other_than: str = "flow",
    ) -> pd.DataFrame:
        """Return a table of each usual `path`, or else the video or folder of frames with its stem.

        Where there is none, the path stays, for `missing` to deal with. `alias` gives another
        stem to try. Folders in whose names the pattern `other_than` is found are not entered.
        """
        paths = pd.Series(usual if isinstance(usual, pd.Series) else list(usual), dtype=TEXT)
        codes, distinct = paths.factorize()
        names = cast(list[str], distinct.tolist())
        # If a root has two versions of a dataset, the videos are taken from beside the annotations.
        homes = [files.parent(path) for path in self.annotations[:1]]
        found = self._search.as_named(names, [*map(files.parent, homes), *homes])
        others = [name for name in names if name not in found]
        found |= self._search.by_stem(others, alias, re.compile(other_than, re.IGNORECASE))
        if not found and unpacking_hint(self._search.seen()):
            raise self.not_found("none of the videos")
        located = [found.get(name, name) for name in names]
        return pd.Series(located, dtype=TEXT).take(codes).set_axis(paths.index).to_frame("path")

    def not_found(self, what: str) -> NothingFound:
        """Return an error that lists the root. `zoo.load` adds the layouts and the data's source."""
        places, hint = " or ".join(self._bases), unpacking_hint(self._search.seen())
        return NothingFound(f"found {what} in {places}. {contents(self.root)}{hint}")

    def _refuse_rivals(self, path: str, names: Iterable[str]) -> None:
        """Raise an error if an equally near file of this name differs, as that of another version."""
        depth = min(path.count("/") - self._bases[0].count("/") - 1, _ANNOTATION_DEPTH)
        each = (list(self._named([name], deepest=max(depth, 0))) for name in names)
        namesakes = next((found for found in each if path in found), [])
        rivals = [x for x in namesakes if x.count("/") == path.count("/")]
        if len(rivals) > 1 and differ(rivals, as_text=True):
            raise OptionError(f"{some_of(rivals)} differ; choose one with root or annotations=")

    def _named(
        self, names: Iterable[str], *, of_folders: bool = False, deepest: int = _ANNOTATION_DEPTH
    ) -> Iterator[str]:
        """Yield the files of these names, the nearest first. Zips count only if there are no others."""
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


class _Search:
    """Searches a root for videos and folders of frames, and lists as few folders as it can.

    Its results are relative to the root. `bases` are the folders that must be readable.
    """

    def __init__(self, root: str, bases: list[str]) -> None:
        self._root, self._bases = root, bases
        self._listings: dict[str, tuple[list[str], list[str]]] = {}

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        """List a folder once. `lost+found` or half a zip is skipped, but an outage is an error."""
        if folder not in self._listings:
            self._listings[folder] = [], []
            try:
                self._listings[folder] = files.listing(folder)
            except (OSError, ZooError) as error:
                is_an_outage = is_unreachable(error) and folder not in files.current_access().faults
                is_closed = isinstance(error, files.AccessDenied)
                if folder in self._bases or (is_an_outage and not is_closed):
                    raise
        return self._listings[folder]

    def seen(self) -> list[str]:
        """Return the names of the files that have been listed so far."""
        return [name for _, names in self._listings.values() for name in names]

    def as_named(self, paths: list[str], homes: list[str]) -> dict[str, str]:
        """Find the paths that exist as they are written, from one of `homes` or else the root."""
        inside = (files.relative(home, self._root) for home in homes)
        prefixes = ["", *(f"{x}/" for x in inside if x and x != ".")]
        by_folder = defaultdict(list)
        found: dict[str, str] = {}
        for path in paths:
            by_folder[path.rpartition("/")[0]].append(path)
        for folder, members in by_folder.items():
            is_full = files.join(self._root, folder) == folder
            start = len(folder) + 1 if folder else 0
            for prefix in prefixes[:1] if is_full else prefixes:
                home = files.join(self._root, prefix.rstrip("/") or ".")
                if is_full or not folder or folder.partition("/")[0] in self.listing(home)[0]:
                    there = set(self.listing(files.join(home, folder or "."))[1])
                    found |= {path: prefix + path for path in members if path[start:] in there}
        return found

    def by_stem(
        self, paths: list[str], alias: Callable[[str], str] | None, skipped: re.Pattern[str]
    ) -> dict[str, str]:
        """Find a clip with the stem of each path. Archives are entered only for those still absent."""
        found: dict[str, str] = {}
        for packed in (False, True):
            stems = {x: x.rpartition("/")[2].rpartition(".")[0] for x in paths if x not in found}
            archives = (name for name in self.seen() if files.is_archive(name))
            if not stems or (packed and not any(archives)):
                break
            others = {stem: alias(stem) for stem in stems.values()} if alias else {}
            clips = self._clips({*stems.values(), *others.values()}, skipped, packed=packed)
            for path, stem in stems.items():
                clip = clips.get(stem) or clips.get(others.get(stem, stem))
                if clip:
                    found[path] = clip
        return found

    def _clips(self, wanted: set[str], skipped: re.Pattern[str], *, packed: bool) -> dict[str, str]:
        """Return paths by stem. Of two copies the one nearer to the root wins, and a video over frames.

        Folders of frames hold millions of files, so once one proves to be such, none beside it is
        listed. They are told by their names, which differ from a wanted one only in digits.
        """
        shapes = {stem.translate(_NO_DIGITS) for stem in wanted}
        found: dict[str, str] = {}
        frames: dict[str, str] = {}
        level = [("", self._root)]
        for _ in range(_VIDEO_DEPTH + 1):
            below: list[tuple[str, str]] = []
            of_frames = set()  # The names of folders at this depth that hold folders of frames.
            for prefix, folder in level:
                inner, names = self.listing(folder)
                for name in videos(names):
                    found.setdefault(name.rpartition(".")[0], prefix + name)
                if packed:
                    inner = inner + [name for name in names if files.is_archive(name)]
                stems = {x: files.stem(x) if files.is_archive(x) else x for x in inner}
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
        names = self.listing(folder)[1]
        return any(media.is_a(name, media.STILL) for name in names) and not videos(names)


def split_and_annotations(source: "str | Download") -> tuple[str, list[str]]:
    return (source.split, source.annotations) if isinstance(source, Download) else (source, [])


def default_picture(source: "str | Download") -> str:
    """Return "stored" for a published benchmark, as its published results come from those pixels."""
    return "stored" if isinstance(source, Download) else "shown"
