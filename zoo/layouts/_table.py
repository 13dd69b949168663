"""A metadata file, read by the label loader for its extension."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from zoo._dataset import column_names
from zoo._dataset.cells import bounds
from zoo._dataset.column_names import plain
from zoo_core import MetadataError, PluginError, ZooError
from zoo_core._registry import installed
from zoo_kit import files, text
from zoo_kit.errors import describe, suggestion
from zoo_kit.tables import TEXT


def read_labels(
    path: files.PathLike,
    loader: str | None = None,
    *,
    encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Any metadata file as a DataFrame. `loader` names a label loader; by default the extension does."""
    with files.access(files.Settings.checked(storage_options, None)), text.reading(encoding):
        return Table.read(files.absolute(path), loader).rows.reset_index(drop=True)


def is_table(name: str) -> bool:
    return name.lower().endswith(installed().extensions("label_loaders"))


@dataclass(frozen=True)
class Table:
    """A table that knows its file, so that a dataset's errors can name the file and the line."""

    path: str
    rows: pd.DataFrame

    @classmethod
    def read(cls, path: files.PathLike, loader: str | None = None) -> "Table":
        registry, path = installed(), os.fspath(path)
        if loader is not None:
            entry = registry.get("label_loaders", loader)
        elif found := registry.for_file("label_loaders", files.name(path)):
            entry = found
        else:
            known = ", ".join(registry.extensions("label_loaders"))
            cause = f"no label loader takes this kind of file; they take {known}"
            raise MetadataError(f"{path}: {cause}")
        local = path
        try:
            with files.local_copy(path) as local:
                rows = entry.load()(local)
        except MetadataError as error:
            raise MetadataError(str(error).replace(local, path)) from None
        except ZooError:
            raise
        except FileNotFoundError:
            raise MetadataError(f"{path}: the file does not exist") from None
        except Exception as error:
            raise MetadataError(f"{path}: {entry} cannot read it: {describe(error)}") from error
        if not isinstance(rows, pd.DataFrame):
            raise PluginError(f"{entry} gave {type(rows).__name__}, not a pandas.DataFrame")
        return cls(path, column_names.current().apply(path, rows))

    def __len__(self) -> int:
        return len(self.rows)

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has, in any case and with any separators.

        One that the user named with `columns=` comes before the others.
        """
        renamed = column_names.current()
        renamed.note_asked(names)
        spelled = {plain(column): str(column) for column in self.rows.columns}
        chosen = {plain(name): name for name in renamed.given if name in self.rows}
        return next(
            (x[name] for x in (chosen, spelled) for name in map(plain, names) if name in x), None
        )

    def column(self, *names: str) -> "pd.Series[Any]":
        """The cells of the first of these columns, one of which must be there."""
        if column := self.find(*names):
            return self.rows[column]
        columns = [str(column) for column in self.rows.columns]
        raise MetadataError(
            f"{self.path}: there is no column {' or '.join(map(repr, names))}"
            f"{suggestion(names[0], columns)}; the columns are: {', '.join(columns) or 'none'}"
            f". columns={{{names[0]!r}: ...}} says which it is"
        )

    def text(self, *names: str) -> "pd.Series[str]":
        """A column as text, with no empty cell."""
        cells = self.column(*names).astype(TEXT).fillna("")
        self.refuse(cells == "", f"the column {cells.name!r} is empty")
        return cells

    def parsed(self, column: str, parse: Callable[[Any], Any]) -> "pd.Series[Any]":
        """Each cell through `parse`, whose `ValueError` is reported with the line."""
        parsed, cells = [], self.rows[column] if column in self.rows else self.column(column)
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
        """Strings, or if any row has several captions, lists of strings."""
        cells = self.column(*names)
        if cells.dtype != object:
            return cells.astype(TEXT).fillna("")
        return self.parsed(str(cells.name), _as_captions)

    def integers(self, *names: str) -> "pd.Series[int]":
        cells = self.column(*names)
        numbers = pd.to_numeric(cells, errors="coerce").astype("float64")
        self.refuse(numbers % 1 != 0, f"the column {cells.name!r} must hold an integer", cells)
        return numbers.astype("int64")

    def refuse(self, wrong: Any, cause: str, cells: "pd.Series[Any] | None" = None) -> None:
        """Raise an error for the first row in which `wrong` is true."""
        if len(positions := np.flatnonzero(wrong)):
            at = int(positions[0])
            found = "" if cells is None else f", not {cells.iloc[at : at + 1].tolist()[0]!r}"
            raise self.error(at, cause + found)

    def require_rows(self) -> None:
        if not len(self):
            raise MetadataError(f"{self.path}: the table has no rows")

    def error(self, position: int, cause: str) -> MetadataError:
        """An error that names the file, and the line of the row at `position`."""
        index = self.rows.index
        where = f"line {index[position]}" if index.name == "line" else f"row {position + 1}"
        return MetadataError(f"{self.path}, {where}: {cause}")


def _as_captions(cell: Any) -> list[str]:
    items = cell if isinstance(cell, list) else [cell]
    if any(isinstance(item, list | dict) for item in items):
        raise ValueError(f"a caption must be a string or a list of strings, not {cell!r}")
    return [str(item) for item in items if item is not None]
