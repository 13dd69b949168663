"""Columns that `where` compares by value.

A column stays text if it holds `yes`, `007` or `NA`. To pandas, text differs from every number,
so `nsfw != True` would keep all rows. Where text meets a number or a boolean, these
columns read the text as the value that it spells, or raise an error if it spells none.
"""

from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_bool_dtype, is_list_like, is_numeric_dtype

from zoo_core import OptionError

_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_MISSING = ["", "na", "n/a", "<na>", "nan", "null", "none"]
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_OF_NUMBERS = (
    "abs", "max", "mean", "median", "min", "nlargest", "nsmallest", "quantile", "rank", "round",
    "std", "sum",
)  # fmt: skip


class NotAValue(OptionError):
    """Text that spells neither a number nor a boolean was compared with one."""


class Column(pd.Series):
    @property
    def _constructor(self) -> type["Column"]:
        return Column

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
            cells = values_or_text(self)
            if _is_numeric(cells):
                return pd.Series(cells).astype("Float64").fillna(0).astype(dtype)
        return super().astype(dtype, *args, **options)

    def __invert__(self) -> Any:  # type: ignore[misc]
        return ~_values_of(self) if _is_text(self) else super().__invert__()


class Table(pd.DataFrame):
    """A DataFrame whose columns are `Column`s."""

    _constructor_sliced = Column

    @property
    def _constructor(self) -> type["Table"]:
        return Table


def _by_value(name: str) -> Callable[[Column, Any], Any]:
    """The operator of that name, with text on either side read as a value where that is needed."""
    plain = getattr(pd.Series, name)

    def operator(self: Column, other: Any) -> Any:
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
            except NotAValue:
                pass  # Two columns of words are compared as text.
        return plain(self, other)

    def comparison(self: Column, other: Any) -> Any:
        """A missing value differs from every other, as a NaN does."""
        return operator(self, other).fillna(name == "__ne__")

    return comparison if name in ("__eq__", "__ne__") else operator


def _on_values(name: str) -> Callable[..., Any]:
    """The method of that name, on the values that a column of text spells."""
    plain = getattr(pd.Series, name)
    return lambda self, *args, **options: plain(values_or_text(self), *args, **options)


for _name in _OF_NUMBERS:
    setattr(Column, _name, _on_values(_name))
for _name in (*_COMPARISONS, *_ARITHMETIC, *(f"r{x}" for x in _ARITHMETIC)):
    setattr(Column, f"__{_name}__", _by_value(f"__{_name}__"))


def values_or_text(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    """A column of text as its booleans or numbers, if every cell spells one."""
    try:
        return _values_of(cells) if _is_text(cells) else cells
    except NotAValue:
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


def _values_of(cells: "pd.Series[Any]") -> Column:
    """The booleans or numbers that the cells spell. Empty cells, `NA` and the like are missing."""
    if not _is_text(cells):
        return Column(cells.convert_dtypes())
    words = pd.Series(cells).astype("string").str.strip().str.lower()
    words = words.mask(words.isin(_MISSING))
    is_boolean = words.isin(list(_BOOLEANS))
    if (is_boolean | words.isna()).all():
        return Column(words.map(_BOOLEANS).astype("boolean"))
    words = words.replace({word: str(int(value)) for word, value in _BOOLEANS.items()})
    numbers = pd.to_numeric(words, errors="coerce")
    wrong = cells[(numbers.isna() & words.notna()).to_numpy()]
    if len(wrong):
        raise NotAValue(
            f"the column {cells.name!r} is compared with a number, and {wrong.iloc[0]!r:.60} is "
            "neither a number nor True or False; put text in quotes to compare it with text"
        )
    return Column(numbers)
