"""The option `where`: the columns that it sees, and how it compares their cells.

A column stays text if it holds `yes`, `007` or `NA`. Pandas takes text to differ from
every number, so `nsfw != True` would keep all rows. So where text meets a number or a boolean, it is
read as the value that it spells, and is an error if it spells none. A user's function does its
own comparing, so that rule has to be in the columns that it is given.
"""

import keyword
import re
import warnings
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_bool_dtype, is_list_like, is_numeric_dtype

from zoo._rows.normalise import KEYS
from zoo._rows.recipe import FAULT, Recipe
from zoo_core import OptionError, PluginError
from zoo_kit.cells import BOOLEANS, CUT_COLUMNS, MISSING, column_among
from zoo_kit.errors import describe

_NAME_OR_TEXT = re.compile(r"""`(?P<quoted>[^`]+)`|(?P<plain>[^\W\d]\w*)|'[^']*'|"[^"]*\"""")
_TEXT = re.compile(r"""['"]|\.str\b""")
_ASSIGNMENT = re.compile(r"^\s*x\s*=(?!=)")

PROBED = ("duration", "fps", "height", "width")
"""The columns that come from the files, where a table lacks them."""
_PROBED_NAME = re.compile(f"'({'|'.join(PROBED)})'", re.IGNORECASE)

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_OF_NUMBERS = (
    "abs", "max", "mean", "median", "min", "nlargest", "nsmallest", "quantile", "rank", "round",
    "std", "sum",
)  # fmt: skip


class NeedsProbe(Exception):
    """`where` asked for one of `PROBED`, which the table lacks."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def _aligned(theirs: pd.DataFrame | None, index: "pd.Index[Any]") -> pd.DataFrame:
    """The user's table, with a row for each label in the index of the recipe's."""
    if theirs is None:
        return pd.DataFrame(index=pd.RangeIndex(len(index)))
    if not theirs.index.equals(index):
        if theirs.index.has_duplicates or not index.isin(theirs.index).all():
            raise PluginError("a recipe's user_table must have each index label of its table once")
        theirs = theirs.loc[index]
    return theirs.reset_index(drop=True)


def every_column(recipe: Recipe, renamed: Mapping[str, str] | None) -> pd.DataFrame:
    """The columns that `where` sees."""
    return joined(recipe.table, recipe.user_table, renamed)


def joined(
    ours: pd.DataFrame, theirs: pd.DataFrame | None, renamed: Mapping[str, str] | None
) -> pd.DataFrame:
    """The user's columns as written, then the dataset's others, then those that `columns=` renamed."""
    theirs = _aligned(theirs, ours.index)
    ours = ours.reset_index(drop=True)
    table = pd.concat([theirs, ours.drop(columns=theirs.columns, errors="ignore")], axis=1)
    names = (renamed or {}).items()
    return table.assign(
        **{old: table[new] for new, old in names if new in table and old not in table}
    )


def unused_columns(recipe: Recipe) -> pd.DataFrame:
    """The user's columns that the recipe's table lacks, for fields and `finish` to read."""
    taken = [*recipe.table.columns, *CUT_COLUMNS, *KEYS, FAULT]
    theirs = _aligned(recipe.user_table, recipe.table.index)
    return theirs.drop(columns=taken, errors="ignore").set_axis(recipe.table.index)


def matching(table: pd.DataFrame, where: str | Callable[..., Any], owner: str) -> NDArray[np.bool_]:
    """Evaluate the option `where`, and return the mask of the rows that match.

    Only running a function shows which columns it reads. So one that fails for want of a probed
    column raises `NeedsProbe`, as a query does, and the caller tries again with that column.
    """
    if not (isinstance(where, str) or callable(where)):
        hint = "a query, or a function from the table to a mask; select takes a mask itself"
        raise OptionError(f"where must be {hint}, not {where!r:.80}")
    if not len(table):
        return np.zeros(0, bool)
    columns = list(map(str, table.columns))
    known = f"the columns are: {', '.join(columns)}"
    probed = [name for name in PROBED if name not in columns]
    if probed:
        known += f"; the videos give: {', '.join(probed)}"
    try:
        with warnings.catch_warnings():
            # Pandas 2.2.0 warns of its own way of making any subclass.
            warnings.filterwarnings("ignore", "Passing a .*BlockManager", DeprecationWarning)
            if isinstance(where, str):
                found = _queried(table, where, columns)
            else:
                found = where(_TableByValue(table.copy()))
    except _NotAValue as error:
        raise OptionError(f"where: {error}") from None
    except Exception as error:
        if isinstance(error, KeyError | AttributeError | NameError):
            for name in _PROBED_NAME.findall(str(error)):
                if name not in columns:
                    raise NeedsProbe(name) from error
        if isinstance(where, str):
            raise OptionError(f"where={where!r}: {describe(error)}; {known}") from error
        error.add_note(f"in the function of where=; {known}")
        raise
    cells = pd.Series(found if isinstance(found, pd.Series | list) else np.ravel(found))
    needed = f"where must give True or False for each of {len(table):,} rows"
    if np.shape(found) != (len(table),):
        raise OptionError(f"{needed}, not a {type(found).__name__} of the shape {np.shape(found)}")
    kind = infer_dtype(cells)
    if kind != "boolean":
        raise OptionError(f"{needed}, not {kind} values; compare them with something")
    mask = as_mask(cells)
    if not mask.any():
        raise OptionError(f"{owner}: where leaves no rows")
    return mask


def as_mask(cells: "pd.Series[Any]") -> NDArray[np.bool_]:
    """Turn booleans into a mask. A missing one is false, and a sorted table's go by their labels."""
    if is_reordered(cells):
        cells = cells.sort_index()
    return np.asarray(cells.astype("boolean").fillna(False), bool)


def is_reordered(cells: "pd.Series[Any]") -> bool:
    """Whether a column's index has the row numbers in another order, as after `sort_values`."""
    if cells.index.is_monotonic_increasing:
        return False
    return cells.index.sort_values().equals(pd.RangeIndex(len(cells)))


def _queried(table: pd.DataFrame, query: str, columns: list[str]) -> Any:
    """Evaluate a query. It may name a column in any case, as headers do not always keep theirs."""
    uses: dict[str, list[str]] = {}
    for match in _NAME_OR_TEXT.finditer(query):
        word = match["quoted"] or match["plain"]
        if word:
            uses.setdefault(word, []).append(query[match.end() :])
    named = {}
    for word, what_follows in uses.items():
        name = column_among(word, columns)
        if name:
            named[word] = _as_meant(table[name], word, what_follows)
    # This lets `score * 2 > 1` and a bare `nsfw` work on text that spells values.
    if not _TEXT.search(query):
        named = {word: _values_or_text(cells) for word, cells in named.items()}
    # Pandas would make plain Series of a DataFrame's columns, so they are given as variables.
    variables = {_variable(word): _ColumnByValue(cells) for word, cells in named.items()}
    variables.setdefault("index", _ColumnByValue(table.index))
    query = _NAME_OR_TEXT.sub(
        lambda x: _variable(x["quoted"]) if x["quoted"] in named else x[0], query
    )
    if _ASSIGNMENT.search(_NAME_OR_TEXT.sub("x", query)):
        raise ValueError("it assigns; compare with ==")
    return pd.eval(query, engine="python", resolvers=[variables], local_dict={}, global_dict={})


def _variable(column: str) -> str:
    is_usable = column.isidentifier() and not keyword.iskeyword(column)
    return column if is_usable else f"column_{column.encode().hex()}"


def _as_meant(cells: "pd.Series[Any]", name: str, what_follows: list[str]) -> "pd.Series[Any]":
    """Unwrap captions that come in lists, on which pandas' tests of text would just be false."""
    lists = [x for x in cells if isinstance(x, list | np.ndarray)] if cells.dtype == object else []
    if not any(len(x) and isinstance(x[0], str) for x in lists):
        return cells
    uses = [x for x in what_follows if not x.startswith((".isna", ".notna", ".isnull", ".notnull"))]
    takes_apart = [x.startswith((".str[", ".str.get(", ".str.join(")) for x in uses]
    if all(takes_apart):
        return cells.map(lambda cell: [cell] if isinstance(cell, str) else cell)
    if any(takes_apart) or any(len(x) != 1 for x in lists):
        raise ValueError(
            f"the column {name!r} holds lists; write {name}.str.get(0) for the first item, "
            f"or {name}.str.join(' ') for all, or pass a function"
        )
    return cells.map(lambda cell: cell[0] if isinstance(cell, list | np.ndarray) else cell)


class _NotAValue(OptionError):
    """Text that spells neither a number nor a boolean was compared with one."""


class _ColumnByValue(pd.Series):
    """A Series whose operators read text as numbers or booleans where it meets those."""

    @property
    def _constructor(self) -> type["_ColumnByValue"]:
        return _ColumnByValue

    def isin(self, values: Any) -> Any:
        values = pd.Series(list(values), dtype=object, name=self.name)
        has_text = _is_text(self) or _is_text(values)
        has_numbers = _is_numeric(self) or any(map(_is_numeric, values))
        if not (has_text and has_numbers):
            return super().isin(values.tolist())
        cells, wanted = _values_of(self), _values_of(values)
        numbers = cells.astype("Float64") if cells.dtype == "boolean" else cells
        found = numbers.isin([x + 0 for x in wanted.dropna()])  # Adding 0 makes a boolean a number.
        return found | (cells.isna() & bool(wanted.isna().any()))

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        """Convert to booleans by value, as the text `FALSE` would be true. An empty cell is false."""
        if is_bool_dtype(dtype):
            cells = _values_or_text(self)
            if _is_numeric(cells):
                return pd.Series(cells).astype("Float64").fillna(0).astype(dtype)
        return super().astype(dtype, *args, **options)

    def __invert__(self) -> Any:  # type: ignore[misc]
        return ~_values_of(self) if _is_text(self) else super().__invert__()


class _TableByValue(pd.DataFrame):
    """A DataFrame whose columns are `_ColumnByValue`s."""

    _constructor_sliced = _ColumnByValue

    @property
    def _constructor(self) -> type["_TableByValue"]:
        return _TableByValue


def _by_value(name: str) -> Callable[[_ColumnByValue, Any], Any]:
    """The operator of that name, with text on either side read as a value where that is needed."""
    plain = getattr(pd.Series, name)

    def operator(self: _ColumnByValue, other: Any) -> Any:
        if _is_numeric(self) and isinstance(other, str) and name in ("__eq__", "__ne__"):
            return self.isin([other]) ^ (name == "__ne__")
        if _is_numeric(self) and isinstance(other, str):
            return plain(self, _values_of(pd.Series([other], name=self.name)).iloc[0])
        if _is_numeric(self) and _is_text(other):
            return plain(self, _values_of(other))
        if _is_text(self) and _is_numeric(other):
            return plain(_values_of(self), other)
        if _is_text(self) and _is_text(other):
            try:
                return plain(_values_of(self), _values_of(other))
            except _NotAValue:
                pass  # Two columns of words are compared as text.
        return plain(self, other)

    def comparison(self: _ColumnByValue, other: Any) -> Any:
        """A missing value differs from every other, as a NaN does."""
        return operator(self, other).fillna(name == "__ne__")

    return comparison if name in ("__eq__", "__ne__") else operator


def _on_values(name: str) -> Callable[..., Any]:
    """The method of that name, on the values that a column of text spells."""
    plain = getattr(pd.Series, name)
    return lambda self, *args, **options: plain(_values_or_text(self), *args, **options)


for _name in _OF_NUMBERS:
    setattr(_ColumnByValue, _name, _on_values(_name))
for _name in (*_COMPARISONS, *_ARITHMETIC, *(f"r{x}" for x in _ARITHMETIC)):
    setattr(_ColumnByValue, f"__{_name}__", _by_value(f"__{_name}__"))


def _values_or_text(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    """A column of text as its booleans or numbers, if every cell spells one."""
    try:
        return _values_of(cells) if _is_text(cells) else cells
    except _NotAValue:
        return cells


def _is_numeric(value: Any) -> bool:
    if isinstance(value, pd.Series | np.ndarray):
        kinds = ("boolean", "integer", "floating", "mixed-integer-float")
        return is_numeric_dtype(value.dtype) or infer_dtype(value) in kinds
    return isinstance(value, Number | np.bool_) and value == value


def _is_text(value: Any) -> bool:
    """Whether it is a column with some text in it."""
    if not isinstance(value, pd.Series):
        return False
    cells = value.cat.categories if isinstance(value.dtype, pd.CategoricalDtype) else value
    if cells.dtype != object:
        return isinstance(cells.dtype, pd.StringDtype)
    return any(isinstance(x, str) for x in cells) and not any(map(is_list_like, cells))


def _values_of(cells: "pd.Series[Any]") -> _ColumnByValue:
    """The booleans or numbers that the cells spell. Empty cells, `NA` and the like are missing."""
    if not _is_text(cells):
        return _ColumnByValue(cells.convert_dtypes())
    words = pd.Series(cells).astype("string").str.strip().str.lower()
    words = words.mask(words.isin(MISSING))
    is_boolean = words.isin(list(BOOLEANS))
    if (is_boolean | words.isna()).all():
        return _ColumnByValue(words.map(BOOLEANS).astype("boolean"))
    words = words.replace({word: str(int(value)) for word, value in BOOLEANS.items()})
    numbers = pd.to_numeric(words, errors="coerce")
    wrong = cells[(numbers.isna() & words.notna()).to_numpy()]
    if len(wrong):
        raise _NotAValue(
            f"the column {cells.name!r} is compared with a number, and {wrong.iloc[0]!r:.60} is "
            "neither a number nor True or False; put text in quotes to compare it with text"
        )
    return _ColumnByValue(numbers)
