"""Removes from a table of any layout the records of the rows that a copy leaves out."""

import csv
import io
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo._rows.cells import names_in
from zoo._rows.rows import Rows
from zoo._tools.prepare.secrets import Secrets
from zoo._tools.prepare.source import Source
from zoo_kit import files, media

_TEXTS_SEARCHED = 200
_TELLING_LENGTH = 8
"""A shorter text may be in any file by chance."""


@dataclass(frozen=True)
class Reducer:
    """Tells a record by what it holds: a line of text, an item of JSON, or a row of Parquet."""

    secrets: Secrets
    is_whole: bool = False
    """Whether tables keep all their records, and lose only their secrets."""
    kept_files: tuple[set[str], ...] = ()
    other_files: tuple[set[str], ...] = ()
    """Both hold the files' paths, then their names, then their stems."""
    other_texts: set[str] = field(default_factory=set)
    """The cells that only left-out rows have."""
    telling_texts: tuple[str, ...] = ()
    """Some of those, which are not even a part of a cell that stays."""
    keys: Mapping[str, list[Any]] = field(default_factory=dict)
    """For the columns in the recipe's fact `joined_by`, which join its tables: the values that stay."""

    @classmethod
    def of(cls, source: Source, every: Rows, kept: Rows, secrets: Secrets) -> "Reducer":
        """`every` has all rows of the recipe, and `kept` those of the copy."""
        is_kept = np.zeros(len(every), bool)
        is_kept[kept.positions] = True
        keys, table = {}, source.recipe.table
        for number, key in enumerate(source.recipe.facts.get("joined_by", ())):
            keys[key] = table[key][is_kept].drop_duplicates().tolist()
            if number == 0:  # A row needs its neighbours, as a step does its episode.
                is_kept = table[key].isin(keys[key]).to_numpy()
        ours, others = every.take(np.flatnonzero(is_kept)), every.take(np.flatnonzero(~is_kept))
        paths = [*source.loaded.builder.files.named(ours).paths]
        paths += [path for path, *_ in source.loaded.media_files()]
        kept_files = _spellings(paths, source.loaded.root)
        other_files = _spellings(
            source.loaded.builder.files.named(others).paths, source.loaded.root
        )
        other_files = tuple(theirs - own for theirs, own in zip(other_files, kept_files))
        kept_texts = _texts(source, ours, with_numbers=len(others) > 0)
        kept_texts |= set(source.loaded.classes or ())
        texts = _texts(source, others) - kept_texts
        long = sorted(text for text in texts if len(text) >= _TELLING_LENGTH)[:_TEXTS_SEARCHED]
        all_kept = "\n".join(kept_texts)
        telling = tuple(text for text in long if text not in all_kept)
        return cls(secrets, False, kept_files, other_files, texts, telling, keys)

    def drops(self, cells: list[str], words: list[str] | None = None) -> bool:
        """Whether a record with these cells is of a left-out row. `words` may also name its file."""
        if self.is_whole:
            return False
        if not self.other_texts.isdisjoint(cell.strip() for cell in cells):
            return True
        named = _spellings([*cells, *(words or ())])
        for found, kept, others in zip(named, self.kept_files, self.other_files):
            if found & kept or found & others:
                return not found & kept
        # The recipe does not have the rows of other splits, but their videos give them away.
        return any(media.is_a(name, media.VIDEO) for name in named[1])

    def drops_record(self, record: Any) -> bool:
        if isinstance(record, Mapping):
            for key, values in self.keys.items():
                if key in record:
                    return record[key] not in values
            record = list(record.values())
        cells = record if isinstance(record, list) else [record]
        return self.drops([name for cell in cells for name in names_in(cell)])

    def of_json(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.secrets.removed_from(value)
        if isinstance(value, list):
            return [self.of_json(item) for item in value if not self.drops_record(item)]
        if not isinstance(value, dict):
            return value
        return {
            self.secrets.removed_from(key): self.of_json(item)
            for key, item in value.items()
            if not (self.drops([key]) or (isinstance(item, dict) and self.drops_record(item)))
        }

    def of_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.loc[[not self.drops_record(record) for record in frame.to_dict("records")]]

    def of_parquet(self, table: pa.Table) -> pa.Table:
        key = next((key for key in self.keys if key in table.column_names), None)
        if key is not None:
            table = table.filter(pc.is_in(table[key], pa.array(self.keys[key], table[key].type)))
        elif not self.is_whole:
            is_kept = [not self.drops_record(record) for record in table.to_pylist()]
            table = table.filter(pa.array(is_kept, pa.bool_()))
        for number, cells in enumerate(table.columns):
            if "string" in str(cells.type):  # This also renews a dictionary of the values.
                public = pa.array(map(self.without_secrets, cells.to_pylist()), cells.type)
                table = table.set_column(number, table.field(number), public)
        return table

    def of_bytes(self, name: str, data: bytes) -> bytes:
        """A file that is neither JSON nor lines of text stays as it is."""
        if b"\0" in data:
            return data
        if media.is_a(name, (".json",)):
            with suppress(ValueError):
                reduced = self.of_json(content := json.loads(data))
                return data if reduced == content else json.dumps(reduced).encode()
        text = data.decode("utf-8", "surrogateescape")
        records = [record for record, is_dropped in self._records(name, text) if not is_dropped]
        return self.secrets.removed_from("".join(records)).encode("utf-8", "surrogateescape")

    def leak_in(self, data: bytes) -> str | None:
        """A text of a left-out row, or a secret, that is still there."""
        for text in (*self.telling_texts, *sorted(self.secrets.queries)[:_TEXTS_SEARCHED]):
            if len(text) >= _TELLING_LENGTH and text.encode("utf-8", "replace") in data:
                return "a URL's query" if text in self.secrets.queries else f"{text!r:.60}"
        return None

    def _records(self, name: str, text: str) -> Iterator[tuple[str, bool]]:
        """The text of each record, and whether it is dropped."""
        lines = list(io.StringIO(text, newline=""))
        if media.is_a(name, (".jsonl", ".json")):
            with suppress(ValueError):
                yield from [
                    (x, bool(x.strip()) and self.drops_record(json.loads(x))) for x in lines
                ]
                return
        # In a CSV, a quoted cell may go on over several lines.
        quoting: Any = csv.QUOTE_MINIMAL if media.is_a(name, (".csv",)) else csv.QUOTE_NONE
        reader, start = csv.reader(lines, quoting=quoting), 0
        for cells in reader:
            record, start = "".join(lines[start : reader.line_num]), reader.line_num
            for cell in (cell for cell in cells if "://" in cell):  # A comma ends a URL here.
                record = record.replace(cell, self.secrets.removed_from(cell))
            cells += [record, *re.split(r"[\t;|]", record), *record.split(maxsplit=1)]
            yield record, self.drops(cells, record.split())

    def without_secrets(self, cell: Any) -> Any:
        if isinstance(cell, list | tuple):
            return type(cell)(map(self.without_secrets, cell))
        if isinstance(cell, dict):
            return {key: self.without_secrets(item) for key, item in cell.items()}
        return self.secrets.removed_from(cell) if isinstance(cell, str) else cell


def _spellings(paths: list[str], root: str = "") -> tuple[set[str], ...]:
    """The ways in which a table may name these files, from the most exact to the least."""
    whole = {path.strip().replace("\\", "/").removeprefix("./") for path in set(paths)}
    whole |= {files.relative(path, root) or path for path in whole if root}
    names = set(map(files.name, whole)) - {""}
    return whole - {""}, names, {posixpath.splitext(name)[0] for name in names}


def _texts(source: Source, rows: Rows, *, with_numbers: bool = False) -> set[str]:
    """The texts in the cells of these rows, apart from the names of their media."""
    texts: set[str] = set()
    for column in set(rows.names) - {"path", *source.loaded.builder.files.names}:
        cells = rows.to_pandas([column])[column]
        if cells.dtype.kind in "iu" and with_numbers:
            texts.update(map(str, cells.unique()))
        elif cells.dtype.kind == "O":
            distinct = cells if cells.dtype == object else cells.unique()
            texts.update(text.strip() for cell in distinct for text in names_in(cell))
    return texts - {""}
