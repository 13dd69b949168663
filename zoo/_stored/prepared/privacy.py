"""What must stay out of a copy: credentials in URLs, and the records of rows that it does not hold."""

import bz2
import csv
import gzip
import html
import io
import json
import lzma
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo._rows.rows import Rows
from zoo._stored.prepared.source import Source
from zoo_core._errors import without_secrets
from zoo_kit import files, limits, media
from zoo_kit.cells import names_in
from zoo_kit.text import encoding_of, is_wide

_URL = re.compile(
    r"""[A-Za-z][A-Za-z0-9+.-]+://[^\s"'<>|]*?(?=[,;][^=&]*(?:[,;\s]|$)|[\s"'<>|]|$)"""
)
_TEXTS_SEARCHED = 200
_SHORTEST_SEARCHED = 8
"""A shorter text may be in any file by chance."""
_WIDE_ENCODINGS = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Secrets:
    """The queries with which the source's files were fetched. Any part of those may be a secret."""

    queries: frozenset[str]

    @classmethod
    def of(cls, paths: Iterable[str]) -> "Secrets":
        queries = {path.partition("?")[2] for path in paths if files.is_url(path)}
        return cls(frozenset(queries - {""}))

    def removed_from(self, value: Any) -> Any:
        """Return a text, or nested lists and dicts of texts, without credentials.

        The URL of a source's file loses its whole query. Any other, such as that of a clip's web
        page, keeps the parameters that are no secret.
        """
        if isinstance(value, list | tuple):
            return type(value)(map(self.removed_from, value))
        if isinstance(value, dict):
            return {self.removed_from(key): self.removed_from(x) for key, x in value.items()}
        if not isinstance(value, str) or "://" not in value:
            return value
        if files.is_url(value) and value.partition("?")[2] in self.queries:
            return without_secrets(value.partition("?")[0])
        if files.is_url(value) and not re.search(r"\?.*\s", value):  # Its name may hold spaces.
            return self._public(value)
        return _URL.sub(lambda match: self._public(match[0]), value)

    def _public(self, url: str) -> str:
        base, _, query = url.partition("?")
        if query in self.queries or not (query and files.is_http(url.lower())):
            return without_secrets(url)
        scheme, _, rest = without_secrets(base).partition("://")
        return files.without_credentials(f"{scheme.lower()}://{rest}?{query}")


@dataclass(frozen=True)
class RecordFilter:
    """Removes secrets, and the records of dropped rows, from a table whose layout is unknown.

    A record is a line of text, an item of JSON or a row of Parquet. It is recognised by the files
    and the texts that it holds.
    """

    secrets: Secrets
    keeps_all: bool = False
    """Whether tables keep all their records, and lose only their secrets."""
    kept_files: tuple[set[str], ...] = ()
    dropped_files: tuple[set[str], ...] = ()
    """Both hold three sets: the files' paths, their names and their stems."""
    dropped_texts: set[str] = field(default_factory=set)
    """The cells that only dropped rows have."""
    searched_texts: tuple[str, ...] = ()
    """Some dropped texts that are not even part of a kept cell, so that finding one is a leak."""
    keys: Mapping[str, list[Any]] = field(default_factory=dict)
    """For each column that joins the dataset's tables (the fact `joined_by`), the values that stay."""

    @classmethod
    def of(cls, source: Source, all_rows: Rows, secrets: Secrets) -> "RecordFilter":
        """Make the filter that keeps the source's rows, out of all rows of its recipe."""
        dataset = source.dataset
        is_kept = np.zeros(len(all_rows), bool)
        is_kept[dataset.rows.positions] = True
        table = source.recipe.table
        joined_by = source.recipe.facts.get("joined_by", ())
        if joined_by:  # A row needs its neighbours, as a robot's step needs its episode.
            first = table[joined_by[0]]
            is_kept = first.isin(first[is_kept].unique()).to_numpy()
        keys = {key: table[key][is_kept].drop_duplicates().tolist() for key in joined_by}
        kept = all_rows.take(np.flatnonzero(is_kept))
        dropped = all_rows.take(np.flatnonzero(~is_kept))

        columns = dataset.builder.files
        paths = [*columns.named(kept).paths, *(path for path, *_ in dataset.media_files())]
        kept_files = _spellings(paths, dataset.root)
        of_dropped = _spellings(columns.named(dropped).paths, dataset.root)
        dropped_files = tuple(theirs - ours for theirs, ours in zip(of_dropped, kept_files))

        media_columns = {"path", *columns.names}
        kept_texts = _texts(kept, media_columns, with_numbers=len(dropped) > 0)
        kept_texts.update(dataset.classes or ())
        dropped_texts = _texts(dropped, media_columns) - kept_texts
        long_texts = sorted(text for text in dropped_texts if len(text) >= _SHORTEST_SEARCHED)
        all_kept = "\n".join(kept_texts)
        searched = tuple(text for text in long_texts[:_TEXTS_SEARCHED] if text not in all_kept)
        return cls(secrets, False, kept_files, dropped_files, dropped_texts, searched, keys)

    def drops(self, record: Any) -> bool:
        if isinstance(record, Mapping):
            for key, values in self.keys.items():
                # An object under that key describes the column, as in a list of features.
                if key in record and not isinstance(record[key], Mapping):
                    return record[key] not in values
            record = list(record.values())
        cells = record if isinstance(record, list) else [record]
        return self._drops_cells([name for cell in cells for name in names_in(cell)])

    def _drops_cells(self, cells: list[str], words: Iterable[str] = ()) -> bool:
        """Whether a record with these cells is of a dropped row. `words` may also name its file."""
        if self.keeps_all:
            return False
        if not self.dropped_texts.isdisjoint(cell.strip() for cell in cells):
            return True
        named = _spellings([*cells, *words])
        for found, kept, dropped in zip(named, self.kept_files, self.dropped_files):
            if found & kept or found & dropped:
                return not found & kept
        # The recipe does not have the rows of other splits, but their videos give them away.
        return any(media.is_a(name, media.VIDEO) for name in named[1])

    def of_json(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.of_json(item) for item in value if not self.drops(item)]
        if not isinstance(value, dict):
            return self.secrets.removed_from(value)
        return {
            self.secrets.removed_from(key): self.of_json(item)
            for key, item in value.items()
            if not (self._drops_cells([key]) or (isinstance(item, dict) and self.drops(item)))
        }

    def of_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.loc[[not self.drops(record) for record in frame.to_dict("records")]]

    def of_parquet(self, table: pa.Table) -> pa.Table:
        key = next((key for key in self.keys if key in table.column_names), None)
        if key is not None:
            table = table.filter(pc.is_in(table[key], pa.array(self.keys[key], table[key].type)))
        elif not self.keeps_all:
            is_kept = [not self.drops(record) for record in table.to_pylist()]
            table = table.filter(pa.array(is_kept, pa.bool_()))
        for number, cells in enumerate(table.columns):
            # Rebuilding a column also clears the dropped values out of its dictionary.
            if "string" in str(cells.type):
                public = pa.array(self.secrets.removed_from(cells.to_pylist()), cells.type)
                table = table.set_column(number, table.field(number), public)
        return table

    def of_bytes(self, name: str, data: bytes) -> bytes:
        """Filter a file of JSON or of lines of text. Any other file stays as it is."""
        if is_wide(data):
            encoding = encoding_of(data)
            with suppress(UnicodeError):
                as_utf8 = data.decode(encoding).encode()
                filtered = self._of_narrow_text(name, as_utf8)
                return data if filtered == as_utf8 else filtered.decode().encode(encoding)
        return self._of_narrow_text(name, data)

    def _of_narrow_text(self, name: str, data: bytes) -> bytes:
        if b"\0" in data:
            return data
        if media.is_a(name, (".json",)):
            with suppress(ValueError):
                content = json.loads(data)
                filtered = self.of_json(content)
                return data if filtered == content else json.dumps(filtered).encode()
        text = "".join(self._kept_records(name, data.decode("utf-8", "surrogateescape")))
        public: str = self.secrets.removed_from(text)
        return public.encode("utf-8", "surrogateescape")

    def leak_in(self, path: str, data: bytes, encoding: str | None) -> str | None:
        """Describe a text of a dropped row, or a secret, that a filtered file still holds.

        A file of an unknown format may hold text in any UTF, or in the user's `encoding`. It may
        also escape it, as JSON and the XML of a workbook do.
        """
        content = _decompressed(path, data)
        encodings = ["utf-8", "cp1252", encoding or "utf-8"]
        if b"\0" in content:
            encodings += _WIDE_ENCODINGS
        for text in (*self.searched_texts, *sorted(self.secrets.queries)[:_TEXTS_SEARCHED]):
            if len(text) >= _SHORTEST_SEARCHED and any(
                x in content for x in _forms(text, encodings)
            ):
                return "a URL's query" if text in self.secrets.queries else f"{text!r:.60}"
        return None

    def _kept_records(self, name: str, text: str) -> Iterator[str]:
        lines = list(io.StringIO(text, newline=""))
        if media.is_a(name, (".jsonl", ".json")):
            with suppress(ValueError):
                yield from [x for x in lines if not (x.strip() and self.drops(json.loads(x)))]
                return
        # In a CSV, a quoted cell may go on over several lines.
        quoting: Any = csv.QUOTE_MINIMAL if media.is_a(name, (".csv",)) else csv.QUOTE_NONE
        reader = csv.reader(lines, quoting=quoting)
        start = 0
        for cells in reader:
            record = "".join(lines[start : reader.line_num])
            start = reader.line_num
            for cell in cells:
                if "://" in cell:  # Here a comma ends a URL, which in plain text it need not.
                    record = record.replace(cell, self.secrets.removed_from(cell))
            # The delimiter is unknown, so the record is split in each of the usual ways.
            cells += [record, *re.split(r"[\t;|]", record), *record.split(maxsplit=1)]
            if not self._drops_cells(cells, record.split()):
                yield record


def _forms(text: str, encodings: list[str]) -> set[bytes]:
    """The bytes by which a file may store a text."""
    forms = set()
    escaped = {text, json.dumps(text)[1:-1], html.escape(text, quote=False)}
    for form, encoding in product(escaped, encodings):
        with suppress(UnicodeEncodeError):
            forms.add(form.encode(encoding))
    return forms


def _decompressed(path: str, data: bytes) -> bytes | bytearray:
    """Return what a compressed file holds, up to the limit on a table. Other bytes stay as they are."""
    content = bytearray()
    with suppress(zipfile.BadZipFile, lzma.LZMAError, OSError, EOFError):
        for member in _members(data):
            with member:
                while chunk := member.read(_CHUNK_BYTES):
                    content += chunk
                    limits.check_table(path, len(content), "unpacked, it has at least")
    return content or data


def _members(data: bytes) -> Iterator[Any]:
    """Open each file in a zip, such as a workbook, or the one in gzip, bzip2 or xz."""
    for signature, opener in _COMPRESSIONS.items():
        if data.startswith(signature):
            yield opener(io.BytesIO(data))
            return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        yield from map(archive.open, archive.infolist())


def _spellings(paths: list[str], root: str = "") -> tuple[set[str], ...]:
    """The ways in which a table may name these files, from the most exact to the least."""
    whole = {path.strip().replace("\\", "/").removeprefix("./") for path in set(paths)}
    whole |= {files.relative(path, root) or path for path in whole if root}
    names = set(map(files.name, whole)) - {""}
    return whole - {""}, names, {posixpath.splitext(name)[0] for name in names}


def _texts(rows: Rows, skipped_columns: set[str], *, with_numbers: bool = False) -> set[str]:
    """The texts in the cells of these rows."""
    texts: set[str] = set()
    for column in set(rows.names) - skipped_columns:
        cells = rows.to_pandas([column])[column]
        if cells.dtype.kind in "iu" and with_numbers:
            texts.update(map(str, cells.unique()))
        elif cells.dtype.kind == "O":
            distinct = cells if cells.dtype == object else cells.unique()
            texts.update(text.strip() for cell in distinct for text in names_in(cell))
    return texts - {""}
