"""Finds and reads the files of a published dataset, wherever unpacking put them.

Their names and forms are known, so nothing here is guessed.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from typing import Annotated, Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo._request.hints import NothingFound, unpacking_hint
from zoo.layouts._folder import Folder, contents, is_an_outage, some_of, videos
from zoo.layouts._splits import split_name
from zoo.layouts._table import Table
from zoo_core import MetadataError, OptionError, ZooError
from zoo_kit import files, limits, media, tables, text
from zoo_kit.cells import shown
from zoo_kit.files import PathLike
from zoo_kit.tables import TEXT, column_option

_SEPARATOR = r"[\s\p{Z},;|]"
_ANNOTATION_DEPTH, _VIDEO_DEPTH = 2, 6
_NO_DIGITS = str.maketrans("", "", "0123456789")
_CROWDED = 64
"""A folder with more folders than this holds classes or clips, and those hold no annotations."""
_OF_ANNOTATIONS = re.compile(r"(?i)\D+|.*(annot|label|list|split|caption).*")

_OF_VIDEOS = re.compile(r"(?i)video|clip|mp4")
_TRIED_BESIDE_FRAMES = 8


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
        self._listings: dict[str, tuple[list[str], list[str]]] = {}

    @property
    def folders(self) -> list[Folder]:
        """Where annotations are searched: the user's folder, if one was given, and then the root."""
        return [Folder(base) for base in self._bases]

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
        if beside:
            found = [path for name in names for path in self._at([files.parent(beside)], name)][:1]
        else:
            found = self._nearest(names)
        # Equally near files of one name may be of two versions of the dataset.
        if len(found) > 1 and len({tuple(text.read_bytes(path).split()) for path in found}) > 1:
            raise OptionError(f"{some_of(found)} differ; choose one with root or annotations=")
        self.annotations += found[:1]
        return found[0] if found else None

    def find_all(self, name: str, depth: int = _ANNOTATION_DEPTH) -> list[str]:
        """Return the file that the user chose, or else every file of that name, also in zips."""
        found = [self._chosen] if self._chosen else []
        for base in self._bases:
            if not found:
                levels = self._levels(base, depth, with_zips=True)
                found = [path for folders in levels for path in self._at(folders, name)]
        self.annotations += found
        return found

    def folder(self, name: str) -> Folder | None:
        """Return the folder of that name, which is searched as `find` searches a file."""
        found = self._nearest([name], of_folders=True)
        return Folder(found[0]) if found else None

    def annotation_folder(self, *names: str) -> Folder | None:
        """Like `folder`, for a split whose annotations are many files. The root is no fallback.

        If the user's folder holds none of that name, it is taken to be that folder itself.
        """
        if self._chosen:
            raise OptionError(f"annotations must be a folder here, and {self._chosen} is a file")
        own = self if len(self._bases) == 1 else Download(self._bases[0])
        found = next(filter(None, map(own.folder, names)), None)
        return found if found or own is self else own.root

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
        found = self._as_named(names)
        others = [name for name in names if name not in found]
        found |= self._by_stem(others, alias, re.compile(other_than, re.IGNORECASE))
        if not found and unpacking_hint(self._seen()):
            raise self.not_found("none of the videos")
        located = [found.get(name, name) for name in names]
        return pd.Series(located, dtype=TEXT).take(codes).set_axis(paths.index).to_frame("path")

    def not_found(self, what: str) -> NothingFound:
        """Return an error that lists the root. `zoo.load` adds the layouts and the data's source."""
        places, hint = " or ".join(self._bases), unpacking_hint(self._seen())
        return NothingFound(f"found {what} in {places}. {contents(self.root)}{hint}")

    def _listing(self, folder: str) -> tuple[list[str], list[str]]:
        """List a folder once. `lost+found` or half a zip is skipped, but an outage is an error."""
        if folder not in self._listings:
            self._listings[folder] = [], []
            try:
                self._listings[folder] = files.listing(folder)
            except (OSError, ZooError) as error:
                is_reported = folder in files.current_access().faults
                if folder in self._bases or (is_an_outage(error) and not is_reported):
                    raise
        return self._listings[folder]

    def _seen(self) -> list[str]:
        """Return the names of the files that have been listed so far."""
        return [name for _, names in self._listings.values() for name in names]

    def _nearest(self, names: Iterable[str], *, of_folders: bool = False) -> list[str]:
        """Return the nearest files of the first name that has any. Zips count only if no name has."""
        for with_zips, base, name in product((False, True), self._bases, names):
            depth = 0 if name.startswith("./") else _ANNOTATION_DEPTH
            for folders in self._levels(base, depth, with_zips=with_zips):
                found = self._at(folders, name.removeprefix("./"), of_folders=of_folders)
                if found:
                    return found
        return []

    def _levels(self, base: str, deepest: int, *, with_zips: bool) -> Iterator[list[str]]:
        """Yield for each depth the folders that may hold annotations."""
        level = [base]
        for depth in range(deepest + 1):
            yield level
            below: list[str] = []
            for folder in level:
                inner, names = self._listing(folder)
                if len(inner) > _CROWDED:
                    inner = [] if depth else list(filter(_OF_ANNOTATIONS.fullmatch, inner))
                zips = [name for name in names if media.is_a(name, (".zip",))] if with_zips else []
                below += (files.join(folder, name) for name in inner + zips)
            level = below

    def _at(self, folders: list[str], name: str, *, of_folders: bool = False) -> list[str]:
        """Return the paths that a relative name has in these folders, in any case."""
        first, _, rest = name.lower().partition("/")
        found = []
        for folder in folders:
            inner, names = self._listing(folder)
            entries = inner if rest or of_folders else names
            matches = [x for x in entries if len(x) == len(first) and x.lower() == first]
            found += [files.join(folder, entry) for entry in matches]
        return self._at(found, rest, of_folders=of_folders) if rest else found

    def _as_named(self, paths: list[str]) -> dict[str, str]:
        """Find the paths that exist as they are written, and give them relative to the root.

        A root may have two versions of a dataset, so those beside the annotations win.
        """
        root, homes = self.root.path, [files.parent(path) for path in self.annotations[:1]]
        inside = (files.relative(home, root) for home in [*map(files.parent, homes), *homes])
        prefixes = ["", *(f"{x}/" for x in inside if x and x != ".")]
        by_folder = defaultdict(list)
        found: dict[str, str] = {}
        for path in paths:
            by_folder[path.rpartition("/")[0]].append(path)
        for folder, members in by_folder.items():
            is_full = files.join(root, folder) == folder
            start = len(folder) + 1 if folder else 0
            for prefix in prefixes[:1] if is_full else prefixes:
                home = files.join(root, prefix.rstrip("/") or ".")
                if is_full or not folder or folder.partition("/")[0] in self._listing(home)[0]:
                    there = set(self._listing(files.join(home, folder or "."))[1])
                    found |= {path: prefix + path for path in members if path[start:] in there}
        return found

    def _by_stem(
        self, paths: list[str], alias: Callable[[str], str] | None, skipped: re.Pattern[str]
    ) -> dict[str, str]:
        """Find a clip with the stem of each path. Archives are entered only for those still absent."""
        found: dict[str, str] = {}
        for packed in (False, True):
            stems = {x: x.rpartition("/")[2].rpartition(".")[0] for x in paths if x not in found}
            archives = (name for name in self._seen() if files.is_archive(name))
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

        Folders of frames hold millions of files, so once one proves to be such, none like it is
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
                inner, names = self._listing(folder)
                for name in videos(names):
                    found.setdefault(name.rpartition(".")[0], prefix + name)
                if packed:
                    inner = inner + [name for name in names if files.is_archive(name)]
                stems = {x: files.stem(x) if files.is_archive(x) else x for x in inner}
                alike = (x for x, stem in stems.items() if stem.translate(_NO_DIGITS) in shapes)
                tried = (files.join(folder, name) for name in islice(alike, 3))
                entered = [name for name in inner if not skipped.search(name)]
                if files.name(folder) in of_frames or any(map(self._holds_frames, tried)):
                    of_frames.add(files.name(folder))
                    for name, stem in stems.items():
                        frames.setdefault(stem, prefix + name)
                    others = [x for x in entered if stems[x].translate(_NO_DIGITS) not in shapes]
                    entered = self._without_frames(folder, others)
                below += ((f"{prefix}{name}/", files.join(folder, name)) for name in entered)
            level = [] if wanted <= found.keys() else below
        return frames | found

    def _without_frames(self, folder: str, names: list[str]) -> list[str]:
        """Return those of the folders beside some frames that are not the frames of other clips.

        One is listed for all that differ only in digits. Since each clip's name may be of its own
        kind, only a few kinds are tried: first those that speak of videos, then the shortest.
        """
        by_shape = defaultdict(list)
        for name in names:
            by_shape[name.translate(_NO_DIGITS)].append(name)
        groups = sorted(by_shape.values(), key=lambda x: (not _OF_VIDEOS.search(x[0]), len(x[0])))
        tried = groups[:_TRIED_BESIDE_FRAMES]
        kept = (group for group in tried if not self._holds_frames(files.join(folder, group[0])))
        return [name for group in kept for name in group]

    def _holds_frames(self, folder: str) -> bool:
        names = self._listing(folder)[1]
        return any(media.is_a(name, media.STILL) for name in names) and not videos(names)


def read_lines(path: PathLike, pattern: str, example: str) -> Table:
    """Read a file whose lines match `pattern`, with a column of text for each named group.

    A space in the pattern stands for any spaces, tabs, commas, semicolons or bars. Empty lines, and
    others that start with `#`, are skipped. `example` is a line for an error to show.
    """
    path = os.fspath(path)
    lines = pc.split_pattern(pa.array([text.read_text(path)], pa.large_string()), "\n").flatten()
    lines = pc.utf8_trim_whitespace(lines)
    is_quoted = pc.starts_with(lines, '"')
    if pc.any(is_quoted).as_py():  # Some programs quote every cell.
        lines = pc.if_else(is_quoted, pc.replace_substring(lines, '"', ""), lines)
    cells = pc.extract_regex(lines, f"^(?:{pattern.replace(' ', f'{_SEPARATOR}+')}){_SEPARATOR}*$")
    is_a_row = np.asarray(cells.is_valid())
    others = np.flatnonzero(~is_a_row)
    is_filler = pc.match_substring_regex(lines.take(others), f"^(#|sep=.$|{_SEPARATOR}*$)")
    for at in others[~np.asarray(is_filler)].tolist():
        cause = f"expected a line such as {example!r}, not {shown(lines[at].as_py())}"
        raise text.error(path, at + 1, f"{cause}; start a title or a header with '# '")
    numbers: Any = np.flatnonzero(is_a_row) + 1
    groups = zip(cells.type, cells.filter(is_a_row).flatten())
    columns = {x.name: tables.text_column(path, x.name, column, numbers) for x, column in groups}
    return Table(path, column_option().apply(path, tables.table(columns, numbers)))


def read_json(path: PathLike) -> Any:
    path = os.fspath(path)
    return text.as_json(path, text.read_text(path))


def json_table(path: PathLike, value: Any, member: str | None = None) -> Table:
    """Return the rows in a file's JSON `value`, or in one `member` of that.

    They are an array of objects, or an object of them, whose keys become the column `key`. There a
    value that is no object becomes the column `value`.
    """
    path = os.fspath(path)
    if member is not None:
        if not isinstance(value, dict) or member not in value:
            raise MetadataError(f"{path}: expected an object with the member {member!r}")
        value = value[member]
    if isinstance(value, dict):
        value = [
            {**(x if isinstance(x, dict) else {"value": x}), "key": k} for k, x in value.items()
        ]
    if not isinstance(value, list) or not all(isinstance(row, dict) for row in value):
        raise MetadataError(
            f"{path}: expected an array or an object of objects, not {shown(value)}"
        )
    if not value:
        raise MetadataError(f"{path}: {member or 'it'} has no entries")
    names = dict.fromkeys(name for row in value for name in row)
    limits.check_cells(path, len(names), len(value), sum(map(len, value)))
    rows = {name: pd.Series([row.get(name) for row in value], dtype=object) for name in names}
    return Table(path, column_option().apply(path, pd.DataFrame(rows)))
