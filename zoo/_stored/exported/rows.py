"""What each row of a dataset becomes in an export: a name, and pieces of files."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from zoo._clip.media import has_frames
from zoo._clip.plan import WHOLE, Cut, FileFacts, for_audio
from zoo._dataset.dataset import Dataset
from zoo._rows.ids import portable_name
from zoo._rows.problems import Problem
from zoo._rows.recipe import FAULT
from zoo._sample.field import Field
from zoo._sample.media import DepthColumn, MediaColumn, OperatorColumn
from zoo._stored.digest import Digester, digest_of
from zoo._stored.exported.clips import Piece
from zoo.fields import Frames
from zoo_core import DecodeError, MetadataError, OptionError
from zoo_kit import files, media
from zoo_kit.cells import is_blank
from zoo_kit.errors import warn

_LONGEST_STEM, _DIGEST_LENGTH = 60, 12
_SPLIT_WORD = re.compile(
    r"(?<![a-zA-Z])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)(?![a-zA-Z])"
)


class Planned(NamedTuple):
    """A row, before its pieces are made."""

    source: str
    number: int
    key: str
    """Rows with the same pieces share it."""
    main: Piece
    others: dict[str, Piece | list[Piece]]

    @property
    def pieces(self) -> list[Piece]:
        cells = (cell if isinstance(cell, list) else [cell] for cell in self.others.values())
        return [self.main, *(piece for cell in cells for piece in cell)]


def safe_name(text: str) -> str:
    """Return a name that any file system and any tool takes as it is."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"[^\w-]+", "_", plain)[:_LONGEST_STEM].strip("_-")
    # Hugging Face would make a split of the files with such a word, and skip all others.
    return _SPLIT_WORD.sub(lambda match: match[0].capitalize(), name) or "clip"


class Planner:
    """Finds the pieces of the rows of one dataset."""

    def __init__(self, source: str, dataset: Dataset) -> None:
        _refuse_what_would_be_lost(dataset)
        self._source, self._dataset, self._builder = source, dataset, dataset.builder
        self._digest = Digester(dataset.root)
        self._describe = lru_cache(8)(dataset.builder.describe)
        self._fields = media_fields(dataset)

    def rows(self) -> Iterator[Planned | Problem]:
        for number, row in enumerate(self._dataset.rows):
            try:
                yield self._row(number, row)
            except (DecodeError, MetadataError) as error:
                yield self._dataset.problem(number, error)

    def _row(self, number: int, row: Any) -> Planned:
        if row.get(FAULT):
            raise MetadataError(row[FAULT])
        cells: dict[str, Piece | list[Piece]] = {}
        for each in self._fields:
            cell = row.get(each.column)
            paths = [] if is_blank(cell) else self._paths(each, cell)
            pieces = [self._piece(each, row, path) for path in paths]
            if pieces:
                cells[safe_name(each.column)] = pieces if isinstance(cell, list) else pieces[0]
        singles = {name: cell for name, cell in cells.items() if isinstance(cell, Piece)}
        if not singles:
            raise MetadataError(
                f"row {number} of {self._dataset.name} has no single file that could be its clip"
            )
        column = next(
            (name for name, x in singles.items() if x.kind == "frames"), next(iter(singles))
        )
        main = singles[column]
        del cells[column]
        names = [piece.name for piece in Planned("", 0, "", main, cells).pieces]
        digest = digest_of(" ".join(names))[:_DIGEST_LENGTH]
        key = f"{safe_name(files.stem(main.path))}-{digest}"
        return Planned(self._source, number, key, main, cells)

    def _paths(self, field: Field, cell: Any) -> list[str]:
        if field.aligned:
            return [field.locate(name, self._builder) for name in field.files(cell)]
        return self._builder.files.in_cell(cell)

    def _piece(self, field: Field, row: Any, path: str) -> Piece:
        kind: Literal["frames", "audio", "bytes"] = "frames"
        name = files.name(path)
        is_unknown = isinstance(field, OperatorColumn) and not media.is_a(name, media.ANY)
        if media.is_a(name, media.TENSORS) or (is_unknown and not files.is_folder(path)):
            kind, cut = "bytes", WHOLE
        elif field.audio_rate or not has_frames(name):
            kind, cut = "audio", self._in_seconds(row)._replace(box=None)
        elif isinstance(field, MediaColumn):
            cut = self._builder.cut_in(row, path, field, self._describe)
        else:
            cut = self._following(row, path)
        place = portable_name(path, self._dataset.root)
        identity = self._digest([self._source, place, kind, cut.frames, cut.box, cut.seconds])
        return Piece(identity, self._source, path, kind, cut)

    def _leader(self, row: Any) -> FileFacts | None:
        return next(map(self._describe, self._builder.clip_files(row)), None)

    def _in_seconds(self, row: Any) -> Cut:
        cut = self._builder.cut_of(row)
        leader = None if cut.frames is None else self._leader(row)
        return cut if leader is None else for_audio(cut, leader)

    def _following(self, row: Any, path: str) -> Cut:
        """Return the cut of a file that is aligned with the row's first, at any size and rate."""
        cut = self._builder.cut_of(row)
        leader = self._leader(row) if cut.frames or cut.box else None
        if leader is None:
            return cut
        info, box = self._describe(path).info, cut.box
        if box:
            sizes = [x.stored_size or (x.height, x.width) for x in (info, leader.info)]
            down, across = (own / first for own, first in zip(*sizes))
            box = [round(edge * scale) for edge, scale in zip(box, (across, across, down, down))]
        is_paired = files.is_folder(path) or files.is_folder(leader.path)
        return (cut if is_paired else for_audio(cut, leader))._replace(box=box)


def media_fields(dataset: Dataset) -> list[Field]:
    """The fields whose files are exported."""
    builder = dataset.builder
    followers = [x for x in builder.aligned.values() if isinstance(x, Frames)]
    named = [x for x in builder.media.values() if x.names_files]
    columns = {x.column for x in named}
    return [*named, *(x for x in followers if x.column not in columns)]


def _refuse_what_would_be_lost(dataset: Dataset) -> None:
    builder = dataset.builder
    if builder.timing:
        raise OptionError(
            f"each row of {dataset.name} names single frames, so it has no clip; export its "
            "videos as the dataset video-folder"
        )
    annotations = [x for x in builder.aligned.values() if not isinstance(x, Frames)]
    annotations += [x for x in builder.media.values() if isinstance(x, DepthColumn)]
    lost = [x.column for x in annotations if x.column] + list(dataset.other_file_columns)
    if lost:
        raise OptionError(
            f"export cannot cut the column {lost[0]!r} of {dataset.name} to fit the clips. Load "
            "the rows without that field, or use prepare, which keeps it"
        )
    if builder.embedded:
        warn(f"the columns {list(builder.embedded)} hold bytes that are no media, and are skipped")
    if builder.still_rows is not None:
        warn(f"the images that {dataset.name} appends to clips are no rows, and are skipped")
