"""Parquet cells that hold files. The cell in row 12 of the column `video` is the member `video/12.mp4`."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from zoo_kit import limits, media
from zoo_kit._blame import outside_kind
from zoo_kit.files._archives import pages
from zoo_kit.files._archives.members import IN_A_ROW_GROUP, Fault, Member, Scan
from zoo_kit.files._errors import FileError
from zoo_kit.files._ranges import ReadRange, range_file

_BY_NAME = {".mp4": "videos?|clip|mp4", ".jpg": "images?|img|jpe?g|png", ".wav": "audio|sound|wav"}
_BY_CONTENT = {
    ".m4a": rb"....ftypM4A",
    ".jpg": rb"\xff\xd8\xff|....ftyp(?:avif|hei[cx])",
    ".mp4": rb"....(?:ftyp|moov|mdat)|FLV\x01|\0\0\x01\xba|G.{187}G.{187}G",
    ".mkv": rb"\x1aE\xdf\xa3",
    ".avi": rb"RIFF....AVI ",
    ".gif": rb"GIF8",
    ".png": rb"\x89PNG",
    ".webp": rb"RIFF....WEBP",
    ".wav": rb"RIFF....WAVE",
    ".flac": rb"fLaC",
    ".ogg": rb"OggS",
    ".mp3": rb"ID3[\x02-\x04]",
    ".npy": rb"\x93NUMPY",
}
"""An extension only tells the kind of a file. Readers go by its content."""
_SMALLEST_FILE, _HEAD, _ROWS_AT_ONCE = 1024, 512, 2**20


def _is_binary(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or kind == pa.binary_view()
    )


def is_pair(kind: pa.DataType) -> bool:
    """Whether it is Hugging Face's `{bytes, path}`."""
    fields = {x.name: x.type for x in kind} if pa.types.is_struct(kind) else {}
    return fields.keys() == {"bytes", "path"} and _is_binary(fields["bytes"])


def candidates(schema: pa.Schema) -> list[str]:
    return [x.name for x in schema if _is_binary(x.type) or is_pair(x.type)]


def folder_of(column: str) -> str:
    return quote(column, safe="").replace(".", "%2E") or "_"


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except (pa.ArrowException, OSError) as failure:
        if outside_kind(failure):
            raise
        cause = re.sub(r"[^ -~]", "", str(failure).partition("\n")[0])[:200]
        raise FileError.of(path, f"it is not Parquet, or is damaged ({cause})") from None


class Column:
    """A column of bytes, or of `{bytes, path}`."""

    def __init__(self, path: str, footer: pq.FileMetaData, name: str) -> None:
        self._path, self._footer, self.name = path, footer, name
        leaves = [footer.schema.column(n) for n in range(footer.num_columns)]
        leaf = next(n for n, x in enumerate(leaves) if x.path in (name, f"{name}.bytes"))
        groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
        self.may_be_empty = leaves[leaf].max_definition_level > 0
        self.chunks = [group.column(leaf) for group in groups]
        """The footer's facts about its bytes, for each row group."""
        self.first_rows = list(accumulate((x.num_rows for x in groups), initial=0))

    def read(self, file: BinaryIO, group: int) -> pa.ChunkedArray:
        """A dictionary is not expanded, as that could make it vast."""
        chunk = self.chunks[group]
        subject = f"unpacked, row group {group} of the column {self.name!r} has"
        limits.check_bytes(self._path, subject, chunk.total_uncompressed_size)
        packed = [chunk.path_in_schema] if chunk.has_dictionary_page else None
        table = pq.ParquetFile(file, metadata=self._footer, read_dictionary=packed)
        batches = table.iter_batches(_ROWS_AT_ONCE, [group], [self.name], use_threads=False)
        return pa.chunked_array([batch.column(self.name) for batch in batches])

    def filled(self, file: BinaryIO, group: int) -> Sequence[int]:
        """The rows of a group that have bytes. The footer tells, unless only some have none."""
        chunk = self.chunks[group]
        facts = chunk.statistics
        empty = facts.null_count if facts is not None and facts.has_null_count else 0
        if empty in (0, chunk.num_values):
            return range(min(chunk.num_values - empty, self._footer.row_group(group).num_rows))
        cells = self.read(file, group)
        cells = pc.struct_field(cells, "bytes") if pa.types.is_struct(cells.type) else cells
        return list(pc.indices_nonzero(cells.is_valid()).to_pylist())


def bytes_in(cell: Any) -> bytes:
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def names_in(file: pq.ParquetFile, column: str) -> list[str | None]:
    """The `path` of each `{bytes, path}`. The bytes are not read."""
    (names,) = file.read([f"{column}.path"], use_threads=False).column(0).flatten()
    return list(names.to_pylist())


def place_of(member: str) -> tuple[str, int]:
    """Its column and its row."""
    folder, _, name = member.partition("/")
    return unquote(folder), int(name.partition(".")[0])


def scan(read: ReadRange, size: int, path: str) -> Scan:
    found = Scan()
    try:
        table = pq.ParquetFile(range_file(read, size))
    except pa.ArrowInvalid:
        is_cut = read(0, min(4, size)) == b"PAR1"
        cause = (
            "its footer is missing or damaged; it may be cut off" if is_cut else "it is not Parquet"
        )
        return Scan(damage=Fault("cut-off" if is_cut else "damaged", cause))
    limits.check_table(path, 8 * table.metadata.num_rows, "unpacked, it has")
    for name in candidates(schema := table.schema_arrow):
        names = names_in(table, name) if is_pair(schema.field(name).type) else None
        for inner, member in _members(Column(path, table.metadata, name), names, read, size):
            found.add(f"{folder_of(name)}/{inner}", member)
    return found


def _members(
    column: Column, names: list[str | None] | None, read: ReadRange, size: int
) -> Iterator[tuple[str, Member]]:
    """`names` are those that the files had, if the column keeps them."""
    file, usual = range_file(read, size), None
    for group, (chunk, first) in enumerate(zip(column.chunks, column.first_rows)):
        rows, is_large = column.filled(file, group), _has_large_cells(chunk)
        extents = (
            pages.extents(read, size, chunk, has_levels=column.may_be_empty) if is_large else None
        )
        extents = extents if extents and len(extents) == len(rows) else None
        for number, row in enumerate(rows):
            member = Member(0, 0, 1, IN_A_ROW_GROUP)
            if extents:
                member = Member(extents[number].start, extents[number].stop, len(extents[number]))
            ending = os.path.splitext((names[first + row] if names else None) or "")[1].lower()
            if not media.is_a(ending, (*media.ANY, *media.TENSORS, ".npy")):
                usual = usual or (_by_name(column.name) if is_large else None)
                if usual is None:
                    head = (
                        read(member.start, min(member.start + _HEAD, member.stop))
                        if extents
                        else bytes_in(column.read(file, group)[row].as_py())[:_HEAD]
                    )
                    usual = _by_content(head) or (".bin" if names else None)
                if usual is None:  # Bytes of another kind, such as hashes.
                    return
                ending = usual
            yield f"{first + row}{ending}", member


def _has_large_cells(chunk: Any) -> bool:
    return bool(chunk.total_uncompressed_size >= _SMALLEST_FILE * chunk.num_values)


def _by_name(column: str) -> str | None:
    last_word = (re.findall("[a-z0-9]+", re.sub("bytes|data", "", column.lower())) or [""])[-1]
    return next((end for end, words in _BY_NAME.items() if re.fullmatch(words, last_word)), None)


def _by_content(head: bytes) -> str | None:
    return next((end for end, mark in _BY_CONTENT.items() if re.match(mark, head, re.DOTALL)), None)
