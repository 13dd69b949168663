"""Rules for the names and the types of columns, which hold for every format."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo_core import MetadataError, OptionError
from zoo_kit import check
from zoo_kit.cells import FILE_EXTENSIONS, is_file, plain
from zoo_kit.errors import suggestion
from zoo_kit.text import current, error, reading

__all__ = [
    "CAPTION_COLUMNS", "FILE_ENDING", "NO_HEADER", "PATH_COLUMNS", "TEXT", "USUAL_COLUMNS",
    "column_name", "is_caption", "object_column", "strings", "table", "text_column", "typed_column",
]  # fmt: skip

TEXT: Any = (
    "string[pyarrow_numpy]"
    if pd.__version__.startswith("2.2.")
    else pd.StringDtype("pyarrow", na_value=float("nan"))
)
"""What pandas 3 calls `str`. In pandas 2 that name would turn an empty cell into `"nan"`."""
CAPTION_COLUMNS = ("cap", "caption", "text", "prompt", "name", "captions", "description")
PATH_COLUMNS = (
    "path", "video", "file_name", "video_path", "filename", "file", "image", "file_path", "filepath",
    "media_path", "clip_path", "video_file",
)  # fmt: skip
USUAL_COLUMNS = (*CAPTION_COLUMNS, *PATH_COLUMNS, "label", "youtube_id", "videoid", "id")
FILE_ENDING = rf"\.({'|'.join(extension[1:] for extension in FILE_EXTENSIONS)})$"
NO_HEADER = "by position"
"""The name of the axis of columns, in a table whose file does not name them."""

_SPELLINGS = {"contenturl": "contentUrl"}
_IDENTIFIER = re.compile(
    r"(label|class|category|name|version|key|range|span|segment|(?<![a-z])id|videoid|Id)s?$"
)
"""In columns with these names, `1.10` is not the number 1.1, and `1,3` is a list."""
_INTEGER = r"^(0|-?[1-9][0-9]*)$"
_DECIMAL = r"^-?((0|[1-9][0-9]{0,15})(\.[0-9]+)?([eE][-+][0-9]+)?|inf)$"
_THOUSANDS = r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$"
_FORMULA_ERRORS = ["#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"]
_ROUNDED_ID = r"^[0-9]([.,][0-9]+)?E\+[0-9]{2}$"


def column_name(header: str) -> str:
    """Return a header trimmed and in lower case. One in camel case keeps its capitals."""
    name = " ".join(header.split())
    return name if name[:1].islower() else _SPELLINGS.get(name.lower(), name.lower())


def is_caption(name: str) -> bool:
    return name in CAPTION_COLUMNS or name.endswith(("caption", "prompt"))


def table(columns: dict[str, Any], lines: Sequence[int]) -> pd.DataFrame:
    """Make a DataFrame that is indexed by line, so that errors can name the line."""
    result = pd.DataFrame(columns, index=pd.RangeIndex(len(lines)))
    result.index = pd.Index(np.asarray(lines, dtype=np.int64), name="line")
    return result


def strings(cells: Sequence[str | None]) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(cells, pa.large_string())])


def text_column(path: str, name: str, cells: pa.Array, lines: Sequence[int]) -> "pd.Series[Any]":
    """Make a column of text. Paths lose spaces around them, and their backslashes become slashes."""
    cells = cells.fill_null("")
    _refuse_spreadsheet_damage(path, name, cells, lines)
    if not is_caption(name):
        tidy = pc.replace_substring(pc.ascii_trim_whitespace(cells), "\\", "/")
        if name in PATH_COLUMNS:
            cells = tidy
        elif not tidy.equals(cells):
            names_a_file = pc.match_substring_regex(tidy, FILE_ENDING, ignore_case=True)
            cells = pc.if_else(names_a_file, tidy, cells)
    return pd.Series(cells, dtype=TEXT)


def _refuse_spreadsheet_damage(path: str, name: str, cells: pa.Array, lines: Sequence[int]) -> None:
    is_damaged = pc.is_in(cells, pa.array(_FORMULA_ERRORS, cells.type))
    if name.lower().endswith("id") or name in PATH_COLUMNS:
        is_damaged = pc.or_(is_damaged, pc.match_substring_regex(cells, _ROUNDED_ID))
    position = pc.index(is_damaged, True).as_py()
    if position >= 0:
        cell = cells[position].as_py()
        cause = f"{cell!r} in the column {name!r} is what a spreadsheet made of a value"
        raise error(path, lines[position], f"{cause}; restore it from the original file")


def typed_column(
    path: str, name: str, cells: pa.Array, lines: Sequence[int], *, decimal_comma: bool = False
) -> "pd.Series[Any]":
    """Make a column of integers, floats or booleans if every filled cell is one, and else of text.

    With `decimal_comma`, `0,5` is a half.
    """
    values = None
    if not is_caption(name) and name not in PATH_COLUMNS:
        filled = pc.if_else(pc.equal(cells, ""), None, cells)
        is_named = plain(name) in column_option().theirs
        values = _values(filled, is_named or bool(_IDENTIFIER.search(name)), decimal_comma)
    if values is None:
        return text_column(path, name, cells, lines)
    if name.endswith("id") and pa.types.is_floating(values.type):
        _refuse_spreadsheet_damage(path, name, cells, lines)
    if values.null_count:
        nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
        return pd.Series(values.to_pandas(types_mapper=nullable.get))
    return pd.Series(values.to_numpy(zero_copy_only=False))


def _values(cells: pa.Array, keeps_spelling: bool, decimal_comma: bool) -> pa.Array | None:
    """Convert the cells. With `keeps_spelling`, only if each would be written the same way again."""
    if _all_match(cells, _INTEGER):
        try:
            return cells.cast(pa.int64())
        except pa.ArrowInvalid:  # They are too long for 64 bits.
            return None
    if not keeps_spelling and _all_match(cells, "(?i)^(true|false)$"):
        return pc.equal(pc.ascii_lower(cells), "true")
    has_a_point = pc.match_substring(cells, ".")
    if decimal_comma and not keeps_spelling and not pc.any(has_a_point).as_py():
        cells = pc.replace_substring(cells, ",", ".")
    if not _all_match(cells, _DECIMAL):
        return None
    if _all_match(cells.filter(has_a_point), _THOUSANDS):
        # `1.200` may be twelve hundred, among decimal commas or beside numbers with no point.
        if decimal_comma:
            return None
        keeps_spelling |= not pc.all(has_a_point).as_py()
    if keeps_spelling and not all(map(_round_trips, cells.drop_null().unique().to_pylist())):
        return None
    return cells.cast(pa.float64())


def _all_match(cells: pa.Array, pattern: str) -> bool:
    """Whether some cells are not null, and all of those match."""
    # The first few cells rule out most columns.
    if pc.all(pc.match_substring_regex(cells[:8], pattern)).as_py() is False:
        return False
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


def _round_trips(cell: str) -> bool:
    return repr(float(cell)) in (cell, cell + ".0")


def object_column(path: str, name: str, cells: list[Any], lines: Sequence[int]) -> "pd.Series[Any]":
    """Make a column of Python values, from a format that has types of its own."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {str}:
        return text_column(path, name, strings(cells), lines)
    if kinds == {int} and max(map(abs, filter(None, cells)), default=0) < 2**63:
        return pd.Series(cells, dtype="Int64" if None in cells else "int64")
    fits_floats = kinds == {float} or (
        kinds == {int, float} and all(abs(cell) <= 2**53 for cell in cells if isinstance(cell, int))
    )
    if fits_floats or (kinds == {bool} and None not in cells):
        return pd.Series(cells)
    if is_caption(name):
        cells = ["" if cell is None else cell for cell in cells]
    else:
        cells = [_with_tidy_paths(cell) for cell in cells]
    return pd.Series(cells, dtype=object)


def _with_tidy_paths(cell: Any) -> Any:
    if isinstance(cell, list):
        return [_with_tidy_paths(item) for item in cell]
    if isinstance(cell, str) and is_file(cell):
        return cell.strip().replace("\\", "/")
    return cell


class ColumnOption:
    """The option `columns`, from our names to the table's. It reaches every table that a dataset reads.

    It remembers enough to tell the user of a name that did nothing.
    """

    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = dict(given)
        self.theirs = set(map(plain, given.values()))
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


def column_option() -> ColumnOption:
    """Return the `columns=` of the dataset that is being loaded."""
    return current().columns or ColumnOption({})


@contextmanager
def renaming(given: Mapping[str, str] | None) -> Iterator[ColumnOption]:
    """Apply `columns=` to every table that is read in the block, and refuse a name with no effect."""
    names = ColumnOption(given or {})
    try:
        with reading(columns=names):
            yield names
    except MetadataError:
        names.refuse_absent()  # A misspelled name is the likely cause of the error.
        raise
    names.refuse_absent()
    names.refuse_unused()
