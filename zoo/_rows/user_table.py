"""The columns of the user's own table, which a dataset may have renamed, converted or left out."""

import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo._dataset.recipe import FAULT, Recipe
from zoo._rows.cells import CUT_COLUMNS, column_among
from zoo._rows.comparing import Column, NotAValue, Table, values_or_text
from zoo._rows.normalise import KEYS
from zoo_core import OptionError, PluginError
from zoo_kit.errors import describe

_NAME_OR_TEXT = re.compile(r"""`(?P<quoted>[^`]+)`|(?P<plain>[^\W\d]\w*)|'[^']*'|"[^"]*\"""")
_TEXT = re.compile(r"""['"]|\.str\b""")
_ASSIGNMENT = re.compile(r"^\s*x\s*=(?!=)")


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


def left_out(recipe: Recipe) -> pd.DataFrame:
    """The user's columns that the recipe's table lacks, for fields and `finish` to read."""
    taken = [*recipe.table.columns, *CUT_COLUMNS, *KEYS, FAULT]
    theirs = _aligned(recipe.user_table, recipe.table.index)
    return theirs.drop(columns=taken, errors="ignore").set_axis(recipe.table.index)


def matching(table: pd.DataFrame, where: str | Callable[..., Any], owner: str) -> NDArray[np.bool_]:
    """Evaluate the option `where`, and return the mask of the rows that match."""
    if not (isinstance(where, str) or callable(where)):
        hint = "a query, or a function from the table to a mask; select takes a mask itself"
        raise OptionError(f"where must be {hint}, not {where!r:.80}")
    if not len(table):
        return np.zeros(0, bool)
    columns = list(map(str, table.columns))
    known = f"the columns are: {', '.join(columns)}"
    try:
        if isinstance(where, str):
            found = _queried(table, where, columns)
        else:
            found = where(Table(table.copy()))
    except NotAValue as error:
        raise OptionError(f"where: {error}") from None
    except Exception as error:
        if isinstance(where, str):
            raise OptionError(f"where={where!r}: {describe(error)}; {known}") from error
        error.add_note(f"in the function of where=; {known}")
        raise
    cells = pd.Series(found if isinstance(found, pd.Series | list) else np.ravel(found))
    needed = f"where must give True or False for each of {len(table):,} rows"
    if np.shape(found) != (len(table),):
        raise OptionError(f"{needed}, not a {type(found).__name__} of the shape {np.shape(found)}")
    kind = pd.api.types.infer_dtype(cells)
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
    """A column may be named in any case, as headers are not always kept in theirs."""
    uses: dict[str, list[str]] = {}
    for match in _NAME_OR_TEXT.finditer(query):
        if word := match["quoted"] or match["plain"]:
            uses.setdefault(word, []).append(query[match.end() :])
    named = {
        word: _as_meant(table[name], word, what_follows)
        for word, what_follows in uses.items()
        if (name := column_among(word, columns))
    }
    if not _TEXT.search(
        query
    ):  # So `score * 2 > 1` and a bare `nsfw` work on text that spells values.
        named = {word: values_or_text(cells) for word, cells in named.items()}
    # Pandas would make plain Series of a DataFrame's columns, so they are given as variables.
    variables = {_variable(word): Column(cells) for word, cells in named.items()}
    variables.setdefault("index", Column(table.index))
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
    """Captions often come in lists, on which pandas' tests of text are false without an error."""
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
