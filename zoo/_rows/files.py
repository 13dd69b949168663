"""Lists the media files that rows name."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from zoo._rows.rows import Rows
from zoo_kit import files
from zoo_kit.cells import names_in
from zoo_kit.tables import TEXT


class NamedFiles(NamedTuple):
    """The files that rows name: the row `owners[n]` names `paths[places[n]]`.

    A categorical column gives each of its files once, however many rows it has.
    """

    paths: list[str]
    places: NDArray[np.signedinteger[Any]]
    owners: NDArray[np.signedinteger[Any]]

    @classmethod
    def each_once(cls, paths: list[str], owners: ArrayLike) -> "NamedFiles":
        return cls(paths, np.arange(len(paths)), np.asarray(owners, np.int64))

    @classmethod
    def joined(cls, parts: Iterable["NamedFiles"]) -> "NamedFiles":
        filled = [part for part in parts if part.paths]
        if len(filled) < 2:
            return filled[0] if filled else cls.each_once([], [])
        starts = accumulate((len(part.paths) for part in filled), initial=0)
        return cls(
            [path for part in filled for path in part.paths],
            np.concatenate([part.places + start for part, start in zip(filled, starts)]),
            np.concatenate([part.owners for part in filled]),
        )

    def rows_with(self, is_meant: ArrayLike) -> NDArray[np.signedinteger[Any]]:
        """The rows that name one of the `paths` that a mask marks."""
        return self.owners.compress(np.asarray(is_meant, bool)[self.places])


@dataclass(frozen=True)
class FileColumns:
    """The columns of a table that name media files, and where those files are."""

    root: str
    locate: Callable[[str], str] = str
    names: tuple[str, ...] = ("path",)
    with_operators: Collection[str] = ()

    def in_cell(self, cell: Any) -> list[str]:
        return [self.locate(files.join(self.root, name)) for name in names_in(cell)]

    def named(self, rows: Rows) -> NamedFiles:
        if self.names == ("path",) and not rows.coded("path"):  # Its cells are full paths already.
            paths = rows.column("path")
            paths = paths if all(paths) else []
            return NamedFiles.each_once(paths, np.arange(len(paths)))
        columns = ((x, self._in_column(rows, x)) for x in self.names)
        # An operator may look anywhere, so its cells count only if they are found under root.
        return NamedFiles.joined(
            named
            for column, named in columns
            if column not in self.with_operators or any(files.exist(named.paths[:100]))
        )

    def _in_column(self, rows: Rows, column: str) -> NamedFiles:
        if coded := rows.coded(column):
            values, codes = coded
            is_filled = np.array(list(map(bool, values)))
            paths = [path for value in values for path in self.in_cell(value)]
            if is_filled.all():
                return NamedFiles(paths, codes, np.arange(len(codes), dtype=codes.dtype))
            owners = np.flatnonzero(is_filled[codes])
            return NamedFiles(paths, (is_filled.cumsum() - 1)[codes[owners]], owners)
        if rows.first_text(column) is None:
            cells = enumerate(rows.column(column))
            found = [(path, number) for number, cell in cells for path in self.in_cell(cell)]
            return NamedFiles.each_once(
                [path for path, _ in found], [number for _, number in found]
            )
        names = rows.to_pandas([column])[column].astype(TEXT).fillna("")
        names = names[names != ""]
        paths = list(map(self.locate, files.join_all(self.root, names).tolist()))
        return NamedFiles.each_once(paths, names.index)
