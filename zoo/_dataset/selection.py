"""Chooses rows: by `exclude`, `limit` and `missing` at load, and by `select` afterwards."""

from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import torch

from zoo._request.hints import NothingFound
from zoo._request.request import Common, Request
from zoo._rows.exclude import Exclusion
from zoo._rows.files import NamedFiles
from zoo._rows.ids import RowIds
from zoo._rows.recipe import FAULT
from zoo._rows.rows import Numbers, Rows
from zoo._rows.where import as_mask, is_reordered
from zoo._stored.prepared.opening import Prepared
from zoo_core import MetadataError, OptionError
from zoo_kit import files
from zoo_kit.errors import RootError, is_files_fault, warn


class NoSuchRow(OptionError, IndexError):
    """A row number is out of range."""


def row_numbers(rows: Any, count: int) -> Numbers:
    """Check the argument of `select`, and turn it into row numbers from 0 up."""
    if isinstance(rows, pd.Series) and rows.dtype.kind == "b":
        rows = as_mask(rows)
    given = np.arange(count)[rows] if isinstance(rows, slice) else np.asarray(rows)
    if given.ndim != 1 or (given.dtype.kind not in "biu" and given.size):
        raise OptionError(f"select takes row numbers or a mask, not {rows!r:.80}")
    if given.dtype.kind == "b":
        if len(given) != count:
            raise OptionError(f"the mask has {len(given):,} entries, and there are {count:,} rows")
        return np.flatnonzero(given)
    numbers = given.astype(np.int64)
    outside = numbers[(numbers < -count) | (numbers >= count)]
    if len(outside):
        raise NoSuchRow(f"there is no row {outside[0]}; the dataset has {count:,}")
    return numbers % count


def new_columns(columns: Mapping[str, Any] | pd.DataFrame, count: int) -> pd.DataFrame:
    """Check the argument of `with_columns`, and turn it into a DataFrame of `count` rows."""
    if not isinstance(columns, Mapping | pd.DataFrame):
        raise OptionError(f"with_columns takes a mapping or a DataFrame, not {columns!r:.80}")
    checked = {}
    for name, values in columns.items():
        if not isinstance(name, str) or name in checked:
            raise OptionError(f"each new column needs a name of its own, as text, not {name!r}")
        checked[name] = _new_column(name, values)
        if len(checked[name]) != count:
            raise OptionError(
                f"the column {name!r} has {len(checked[name]):,} values, and there are {count:,} rows"
            )
    return pd.DataFrame(checked, pd.RangeIndex(count))


def _new_column(name: str, values: Any) -> "pd.Series[Any]":
    if isinstance(values, pd.Series):
        if is_reordered(values):
            raise OptionError(
                f"the index of the column {name!r} is not in order, so its values could go by "
                "label or by position; call sort_index() or reset_index(drop=True) on it"
            )
        return values.reset_index(drop=True)
    if isinstance(values, torch.Tensor) or (isinstance(values, np.ndarray) and values.ndim != 1):
        values = values.tolist()
    if isinstance(values, Mapping | set) or not pd.api.types.is_list_like(values):
        raise OptionError(f"the column {name!r} needs a value for each row, not {values!r:.60}")
    return pd.Series(values)


def refuse_faulty(rows: Rows) -> None:
    """Raise the faults that the recipe only marked, so that `exclude` and `check` could see them."""
    faults = list(filter(None, rows.column(FAULT))) if FAULT in rows.names else []
    if len(faults) > 1:
        raise MetadataError(f"{faults[0]} ({len(faults):,} rows are like this)")
    if faults:
        raise MetadataError(faults[0])


def refuse_faulty_archives(request: Request, exclusion: Exclusion, *, keep_faulty: bool) -> None:
    """Refuse an absent or incomplete archive, unless the caller has agreed to lose its rows."""
    faults, missing = files.current_access().faults, request.given_common.get("missing")
    excluded = exclusion.matches(list(faults))
    if keep_faulty or missing == "drop":
        return
    takes_bad_files = missing != "error" and request.common.on_error != "raise"
    refused = {
        path: fault
        for (path, fault), is_excluded in zip(faults.items(), excluded)
        if not is_excluded and not (takes_bad_files and is_files_fault(fault.kind))
    }
    if refused:
        summary = files.fault_summary(refused)
        raise MetadataError(f"{summary}; missing='drop' loads the rows that can be read")


def select(
    name: str,
    rows: Rows,
    every_file: Callable[[Rows], NamedFiles],
    common: Common,
    prepared: Prepared | None,
    exclusion: Exclusion,
    ids: RowIds | None = None,
) -> Rows:
    """Apply the options `exclude`, `limit` and `missing`, in that order."""
    if common.exclude is not None:
        rows = rows.without(exclusion.rows_to_drop(rows, every_file(rows), ids))
        if not len(rows):
            raise OptionError(f"{name}: exclude leaves no rows")
    if common.limit is not None and common.limit < len(rows):
        rows = rows.take(range(common.limit))
    if common.missing == "unchecked":
        return rows

    named = every_file(rows)
    is_absent = ~np.array(files.exist(named.paths, or_denied=True), bool)
    absent = list(dict.fromkeys(compress(named.paths, is_absent)))
    if not absent:
        return rows
    count = len(set(named.paths))
    if len(absent) == count:
        cause = f"none of the {count:,} files exists; the first tried was {absent[0]}"
        raise NothingFound(f"{name}: {cause}.")
    summary = f"{name}: {len(absent):,} of {count:,} files are absent, such as {absent[0]}"
    rows = rows.without(named.rows_with(is_absent))
    if not len(rows):
        hint = "; a copy has the files of the fields that it was prepared with" if prepared else ""
        raise RootError(f"{summary}, and every row names one of them{hint}")
    if common.missing == "error":
        raise MetadataError(f"{summary}; missing='drop' drops their rows")
    warn(f"{summary}; their rows are dropped")
    return rows
