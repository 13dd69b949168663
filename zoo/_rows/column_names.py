"""The option `columns`. It reaches every table that a dataset's function reads, a plugin's too."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import pandas as pd

from zoo_core import MetadataError, OptionError
from zoo_kit import check, text
from zoo_kit.cells import plain
from zoo_kit.errors import suggestion


class ColumnNames:
    """Renames columns, and remembers enough to tell the user of a name that did nothing."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = dict(given)
        self._found: set[str] = set()
        self._asked: set[str] = set()
        self._tables: dict[str, list[str]] = {}

    def apply(self, path: str, rows: pd.DataFrame) -> pd.DataFrame:
        """Rename the columns. One that already had one of our names gets an underscore at its end."""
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
        """Record that the dataset has looked for columns of these names."""
        if self.given:
            self._asked.update(map(plain, names))

    def refuse_absent(self) -> None:
        absent = [name for name in self.given if name not in self._found]
        if self._tables and absent:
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
        # A name that starts with an underscore only sets its column aside.
        wanted = [name for name in self.given if not name.startswith("_")]
        unused = [name for name in wanted if plain(name) not in self._asked]
        if unused:
            hint = suggestion(unused[0], sorted(self._asked))
            raise OptionError(f"columns: this dataset has no use for a column {unused[0]!r}{hint}")


def current() -> ColumnNames:
    columns = text.current().columns
    return columns if isinstance(columns, ColumnNames) else ColumnNames({})


@contextmanager
def renaming(given: Mapping[str, str] | None) -> Iterator[ColumnNames]:
    """Apply `columns=` to every table that is read in the block, and refuse a name with no effect."""
    names = ColumnNames(given or {})
    try:
        with text.changed(columns=names):
            yield names
    except MetadataError:
        names.refuse_absent()  # A misspelled name is the likely cause of the error.
        raise
    names.refuse_absent()
    names.refuse_unused()
