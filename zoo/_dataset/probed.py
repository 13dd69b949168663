"""Evaluates `where` on a dataset, with the duration, rate and size of its rows if it asks for them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo._clip.plan import (
    Cut,
    FileFacts,
    end_of,
    frames_between,
    lacks_rate,
    require_rate,
    row_frames,
    row_view,
)
from zoo._rows.probe import file_of, probe
from zoo._rows.where import PROBED, NeedsProbe, matching
from zoo_core import DecodeError, MetadataError, OptionError
from zoo_kit.cells import column_among
from zoo_kit.errors import is_unreachable, warn

if TYPE_CHECKING:
    from zoo._dataset.dataset import Dataset

_DECIMALS = 6
"""Times and rates are rounded, so that 60 frames at 30 fps pass `duration >= 2` wherever they start."""


def rows_matching(
    dataset: "Dataset", where: str | Callable[..., Any], *, keep_bad: bool = False
) -> NDArray[np.bool_]:
    """Return the mask of the rows that match. With `keep_bad`, unreadable rows do, for `check`."""
    sources = [_Source(source, keep_bad) for source in dataset.sources]
    table = dataset.every_column()
    if len(sources) > 1:
        # A column that only some sources have would be empty for the others, and fail silently.
        names = [name for name in table if str(name).lower() in PROBED]
        table = table.drop(columns=[x for x in names if any(x not in s.table for s in sources)])
    while True:
        try:
            mask = matching(table, where, dataset.name)
            break
        except NeedsProbe as need:
            cells = pd.concat([source.column(need.name) for source in sources], ignore_index=True)
            table = table.assign(**{need.name: cells})

    is_bad: NDArray[np.bool_] = np.concatenate([source.is_bad for source in sources])
    if keep_bad:
        return mask | is_bad
    if is_bad.any():
        first = next(source.first_error for source in sources if source.first_error)
        cause = f"{is_bad.sum():,} row(s) cannot be read for where, and are dropped: {first}"
        if not (mask & ~is_bad).any():
            raise OptionError(f"{dataset.name}: where leaves no rows; {cause}")
        warn(f"{dataset.name}: {cause}")
    return mask & ~is_bad


class _Source:
    """A dataset that is no mix, whose files are probed once, if at all."""

    def __init__(self, dataset: "Dataset", keep_bad: bool) -> None:
        self._dataset = dataset
        self._keep_bad = keep_bad
        self._without_rate: FileFacts | None = None
        self.is_bad = np.zeros(len(dataset.rows), bool)
        self.first_error: str | None = None

    @cached_property
    def table(self) -> pd.DataFrame:
        return self._dataset.every_column()

    def column(self, name: str) -> "pd.Series[Any]":
        """One of `PROBED`, in any case: the table's own column, or else the files'."""
        own = column_among(name, list(map(str, self.table)))
        if own:
            return self.table[own]
        cells = self._probed[name.lower()]
        if self._without_rate and name.lower() in ("duration", "fps"):
            require_rate(self._without_rate, None)
        return cells

    @cached_property
    def _probed(self) -> pd.DataFrame:
        rows = self._dataset.rows
        # With a user's sampler, a row that names single frames gives its segment instead.
        builder = replace(self._dataset.builder, has_users_sampler=True)
        opener = builder.pipeline.opener
        paths = [builder.first_video(rows[n]) for n in range(len(rows))]
        if paths and not any(paths):
            raise OptionError(
                f"where needs a duration, rate or size, and {self._dataset.name} loads no video "
                "that could give it; add the column to its table, or with with_columns"
            )
        facts = probe(opener, [path for path in dict.fromkeys(paths) if path])
        values = np.full((len(rows), len(PROBED)), math.nan)
        file = None
        for number, path in enumerate(paths):
            found = facts.get(path)
            if isinstance(found, DecodeError):
                self._mark_bad(number, found)
            elif found is not None:
                if file is None or file.path != path:
                    file = file_of(path, found)
                cut = builder.cut_of(rows[number])
                if cut.seconds:
                    require_rate(file, opener.folder_fps)
                if lacks_rate(file, opener.folder_fps):
                    self._without_rate = file
                try:
                    with rows.blaming(number):
                        values[number] = _values(file, cut)
                except (DecodeError, MetadataError) as error:
                    self._mark_bad(number, error)
        return pd.DataFrame(values.round(_DECIMALS), columns=list(PROBED))

    def _mark_bad(self, number: int, error: DecodeError | MetadataError) -> None:
        self.is_bad[number] = True
        self.first_error = self.first_error or str(error)
        is_fatal = self._dataset.on_error == "raise" or is_unreachable(error)
        is_last_hope = number == len(self.is_bad) - 1 and self.is_bad.all()
        if (is_fatal and not self._keep_bad) or is_last_hope:
            raise error


def _values(file: FileFacts, cut: Cut) -> tuple[float, float, int, int]:
    """Return a row's values of `PROBED`."""
    info = file.info
    height, width = row_view(file.path, info, cut).shape
    if file.is_still:
        return 0, math.nan, height, width
    cut = cut.for_file(info)
    frames = row_frames(file.path, info, cut)
    start, end = float(info.timestamps[frames.start]), end_of(info, frames[-1])
    if cut.seconds and frames == frames_between(info, *cut.seconds):
        # Segments of one length have one duration, wherever their frames fall in them.
        start, end = cut.seconds[0], min(cut.seconds[1], info.duration)
    return end - start, info.fps, height, width
