"""The option `columns`. It reaches every table that a dataset's function reads, a plugin's too."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import pandas as pd

from zoo._rows.cells import plain
from zoo_core import MetadataError, OptionError
from zoo_kit import check
from zoo_kit.errors import suggestion


class ColumnNames:
    """Renames columns, and remembers enough to tell the user of a name that did nothing."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = dict(given)
        self._found: set[str] = set()
        self._asked: set[str] = set()
        self._tables: dict[str, list[str]] = {}

    def apply(self, path: str, rows: pd.DataFrame) -> pd.DataFrame:
        """A column that had one of our names already gets an underscore at its end."""
        if not self.given:
            return rows
        self._tables[path] = list(map(str, rows.columns))
        spelled = {plain(column): column for column in rows.columns}
        sources = {ours: spelled.get(plain(theirs)) for ours, theirs in self.given.items()}
        chosen = {ours: rows[column] for ours, column in sources.items() if column is not None}
        self._found.update(chosen)
        others = rows.drop(columns=list({cells.name for cells in chosen.values()}))
        taken = set(chosen)
        return others.rename(columns=lambda x: f"{x}_" if x in taken else x).assign(**chosen)

    def note_asked(self, names: Iterable[str]) -> None:
        if self.given:
            self._asked.update(map(plain, names))

    def refuse_absent(self) -> None:
        if self._tables and (absent := [x for x in self.given if x not in self._found]):
            theirs = self.given[absent[0]]
            path, columns = list(self._tables.items())[-1]
            raise MetadataError(
                f"{path}: columns= names the column {theirs!r}, which is not there"
                f"{suggestion(theirs, columns)}; the columns are: {', '.join(columns)}. Our name "
                'comes first, as in {"caption": "description"}'
            ) from None

    def refuse_unused(self) -> None:
        if self.given and not self._tables:
            raise check.no_effect("columns", "where no table is read")
        wanted = (name for name in self.given if not name.startswith("_"))  # Others are set aside.
        if unused := [name for name in wanted if plain(name) not in self._asked]:
            hint = suggestion(unused[0], sorted(self._asked))
            raise OptionError(f"columns: this dataset has no use for a column {unused[0]!r}{hint}")


_current: ContextVar[ColumnNames | None] = ContextVar("column_names", default=None)


def current() -> ColumnNames:
    return _current.get() or ColumnNames({})


@contextmanager
def renaming(given: Mapping[str, str] | None) -> Iterator[ColumnNames]:
    token = _current.set(names := ColumnNames(given or {}))
    try:
        yield names
    except MetadataError:
        names.refuse_absent()  # If so, that is the cause.
        raise
    finally:
        _current.reset(token)
    names.refuse_absent()
    names.refuse_unused()
