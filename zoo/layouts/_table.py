"""A metadata file, read by the label loader for its extension."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from zoo.layouts._folder import Folder
from zoo_core import MetadataError, PluginError, ZooError
from zoo_core._registry import installed
from zoo_kit import check, files, limits, media, text, workbook
from zoo_kit.cells import as_list, bounds, holds_bytes, plain, shown
from zoo_kit.errors import describe, suggestion
from zoo_kit.tables import NO_HEADER, TEXT, column_option

IN_MEMORY = "the table in metadata="
"""The `path` of a table that was not read from a file."""
JOINED = ["file", "line"]
"""The levels of the index of a table that was joined from several files."""
MEMBER = "member"
"""The name of the index of a table whose rows are members of shards."""

_LIST_OF_STRINGS = re.compile(r"""\[\s*(\]$|(np\.str_\()?['"])""")


def read_labels(
    path: files.PathLike,
    loader: str | None = None,
    *,
    encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Read any metadata file as a DataFrame. Its extension chooses the `loader`, unless one is named."""
    with (
        files.access(files.Settings.checked(storage_options, None, encoding)),
        text.reading(encoding),
    ):
        rows = _loaded(files.absolute(path), loader, in_place=False).reset_index(drop=True)
    return rows.rename_axis(columns=None)


def _loaded(path: str, loader: str | None, *, in_place: bool) -> pd.DataFrame:
    registry = installed()
    if loader is None:
        entry = registry.for_file("label_loaders", files.name(path))
    else:
        entry = registry.get("label_loaders", loader)
    if entry is None:
        known = ", ".join(registry.extensions("label_loaders"))
        cause = f"no label loader takes this kind of file; they take {known}"
        if media.is_a(files.name(path), workbook.OTHER_FORMATS):
            cause = "this kind of workbook is not read; save it as .xlsx or CSV"
        raise MetadataError(f"{path}: {cause}")
    local = path
    try:
        if in_place and "in_place" in check.keywords(entry.load()):
            rows = entry.load()(path, in_place=True)
        else:
            with files.local_copy(path) as local:
                rows = entry.load()(local)
    except MetadataError as error:
        raise MetadataError(str(error).replace(local, path)) from None
    except files.FileError as error:
        raise MetadataError(error) from None
    except ZooError:
        raise
    except FileNotFoundError:
        raise MetadataError(f"{path}: the file does not exist") from None
    except Exception as error:
        raise MetadataError(f"{path}: {entry} cannot read it: {describe(error)}") from error
    if not isinstance(rows, pd.DataFrame):
        raise PluginError(f"{entry} gave {type(rows).__name__}, not a pandas.DataFrame")
    return column_option().apply(path, rows)


def is_table(name: str) -> bool:
    # Excel writes such a file beside a workbook that is open.
    is_a_lock = name.rpartition("/")[2].startswith("~$")
    return name.lower().endswith(installed().extensions("label_loaders")) and not is_a_lock


def is_workbook(name: str) -> bool:
    """Whether it is a spreadsheet, which may hold mere notes, so that other tables come first."""
    if not media.is_a(name, workbook.EXTENSIONS + workbook.OTHER_FORMATS) or "~$" in name:
        return False
    entry = installed().for_file("label_loaders", name)
    return entry is None or entry.priority < 0  # A plugin's loader makes it a table like any other.


@dataclass(frozen=True)
class Table:
    """A table that knows its file, so that a dataset's errors can name the file and the line."""

    path: str
    rows: pd.DataFrame
    has_header: bool = True
    """False if the file does not name its columns, so that they are named by their position."""
    member_columns: list[str] | None = None
    """In a table of WebDataset shards, the columns whose cells are the paths of members."""

    @classmethod
    def read(cls, path: files.PathLike, loader: str | None = None) -> "Table":
        rows = _loaded(os.fspath(path), loader, in_place=True)
        has_header = rows.columns.name != NO_HEADER
        return cls(os.fspath(path), rows.rename_axis(columns=None), has_header)

    def __len__(self) -> int:
        return len(self.rows)

    def parts(self) -> list["Table"]:
        """A table for each file that this one was joined from, or else only itself."""
        if self.rows.index.names != JOINED:
            return [self]
        groups = self.rows.groupby(level="file", sort=False, observed=True)
        return [Table(str(path), rows) for path, rows in groups]

    def folder(self, root: Folder) -> Folder:
        """The folder of its file, or `root` if it is from no file."""
        return root if self.path == IN_MEMORY else Folder(files.parent(self.path))

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has, in any case and with any separators.

        One that the user named with `columns=` comes before the others.
        """
        renamed = column_option()
        renamed.note_asked(names)
        spelled = {plain(x): str(x) for x in self.rows.columns if x not in renamed.given}
        chosen = {plain(x): x for x in renamed.given if x in self.rows and x[:1] != "_"}
        for columns in (chosen, spelled):
            for name in map(plain, names):
                if name in columns:
                    return columns[name]
        return None

    def column(self, *names: str) -> "pd.Series[Any]":
        """The cells of the first of these columns, one of which must be there."""
        column = self.find(*names)
        if column:
            return self.rows[column]
        columns, names = [str(column) for column in self.rows.columns], tuple(dict.fromkeys(names))
        raise MetadataError(
            f"{self.path}: there is no column {' or '.join(map(repr, names))}"
            f"{suggestion(names[0], columns)}; the columns are: {', '.join(columns) or 'none'}"
            f". columns={{{names[0]!r}: ...}} says which it is"
        )

    def text(self, *names: str) -> "pd.Series[str]":
        """A column as text, with no empty cell."""
        cells = self.column(*names)
        if cells.dtype == object and pd.api.types.infer_dtype(cells) != "string":
            cause = f"the column {cells.name!r} holds embedded bytes, not names"
            hint = "only media in a Parquet file are read in place"
            self.refuse(cells.map(holds_bytes), f"{cause}; {hint}")
        cells = cells.astype(TEXT).fillna("")
        self.refuse(cells == "", f"the column {cells.name!r} is empty")
        return cells

    def parsed(self, column: str, parse: Callable[[Any], Any]) -> "pd.Series[Any]":
        """Apply `parse` to each cell, and report its `ValueError` with the line."""
        cells = self.rows[column] if column in self.rows else self.column(column)
        parsed = []
        for position, cell in enumerate(cells.tolist()):
            try:
                parsed.append(parse(cell))
            except ValueError as error:
                raise self.error(position, f"in the column {column!r}, {error}") from None
        return pd.Series(parsed, index=self.rows.index, dtype=object)

    def bounds(self, column: str, kind: str) -> "pd.Series[Any]":
        """A column as a recipe's `frame_range` or `crop`, whichever `kind` names."""
        return self.parsed(column, partial(bounds, kind))

    def captions(self, *names: str) -> "pd.Series[Any]":
        """A column of strings, or of lists of strings if any row has several captions."""
        cells = self.column(*names)
        if cells.dtype != object:
            cells = cells.astype(TEXT).fillna("")
            self.refuse(cells.str.len() > limits.max_caption_characters(), limits.long_caption())
            if not any(map(_listed_captions, cells[cells.str.startswith("[")])):
                return cells
        return self.parsed(str(cells.name), _as_captions)

    def integers(self, *names: str) -> "pd.Series[int]":
        cells = self.column(*names)
        numbers = pd.to_numeric(cells, errors="coerce").astype("float64")
        self.refuse(numbers % 1 != 0, f"the column {cells.name!r} must hold an integer", cells)
        return numbers.astype("int64")

    def refuse(self, wrong: Any, cause: str, cells: "pd.Series[Any] | None" = None) -> None:
        """Raise an error for the first row in which `wrong` is true."""
        positions = np.flatnonzero(wrong)
        if not len(positions):
            return
        first = int(positions[0])
        if cells is not None:
            (cell,) = cells.iloc[first : first + 1].tolist()
            cause += f", not {shown(cell)}"
        raise self.error(first, cause)

    def require_rows(self) -> None:
        if not len(self):
            raise MetadataError(f"{self.path}: the table has no rows")

    def error(self, position: int, cause: str) -> MetadataError:
        """An error that names the file, and the line of the row at `position`."""
        index = self.rows.index
        if isinstance(index, pd.MultiIndex) and index.names == JOINED:
            return MetadataError(f"{index[position][0]}, line {index[position][1]}: {cause}")
        if index.name in ("line", MEMBER):
            return MetadataError(f"{self.path}, {index.name} {index[position]}: {cause}")
        return MetadataError(f"{self.path}, row {position + 1}: {cause}")


def _as_captions(cell: Any) -> list[str]:
    items = cell if isinstance(cell, list) else _listed_captions(cell)
    if items is None:
        items = [cell]
    if any(isinstance(item, list | dict) for item in items):
        raise ValueError(f"a caption must be a string or a list of strings, not {shown(cell)}")
    captions = [str(item) for item in items if item is not None]
    if max(map(len, captions), default=0) > limits.max_caption_characters():
        raise ValueError(limits.long_caption())
    return captions


def _listed_captions(cell: Any) -> list[Any] | None:
    """Parse a printed list of strings. Any other text in brackets, such as `[music]`, is a caption."""
    if isinstance(cell, str) and _LIST_OF_STRINGS.match(cell):
        with suppress(ValueError):
            return as_list(cell)
    return None
