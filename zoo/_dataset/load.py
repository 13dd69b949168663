"""`zoo.load`, and the dataset that it gives."""

import pickle
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from zoo._clip.parts import Chain
from zoo._dataset.build import build, described
from zoo._dataset.dataset import BaseDataset
from zoo._dataset.loaded import Loaded
from zoo._dataset.request import Chosen, Dataset, Request
from zoo._rows import user_table
from zoo._rows.cells import column_among
from zoo._sample.fetch import Numbers
from zoo_core import OptionError, ZooWarning
from zoo_core._errors import NoEffect, without_secrets
from zoo_kit import check
from zoo_kit.files import PathLike

_OF_ROWS = ("where", "exclude", "limit", "missing")
_OF_WINDOWS = ("window_seconds", "window_frames", "window_hop")


def load(name: Dataset, root: PathLike, **options: Any) -> "ClipDataset":
    """A map-style dataset of the files under `root`. It opens no video, unless it makes windows.

    `name` is a registered name, a dataset's function, or a `zoo.Recipe`. `options` are the
    dataset's own and the common ones; `python -m zoo info NAME` lists both.
    """
    request = Request.of(name, root, options)
    return ClipDataset(build(request), request)


class ClipDataset(BaseDataset[Loaded]):
    _request: Request | bytes | None = None

    def __init__(self, loaded: Loaded, request: Request | bytes | None = None) -> None:
        super().__init__(loaded)
        self.root, self.classes = loaded.root, loaded.classes
        self._request = request

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows, with absolute paths. It is a copy: changing it changes no sample."""
        return self._loaded.rows.to_pandas()

    def _with_rows(self, numbers: Numbers) -> Self:
        request = self._request
        if request and self._same_rows().has_windows:  # They are made anew, and selected again.
            chosen = (request := self._same_rows()).chosen
            assert chosen is not None
            windows = numbers if chosen.windows is None else chosen.windows[numbers]
            request = replace(request, chosen=chosen._replace(windows=windows))
        return type(self)(self._loaded.with_rows(self._loaded.rows.take(numbers)), request)

    def _same_rows(self) -> Request:
        """The call that loads exactly these rows again."""
        if (request := self._request) is None:
            raise OptionError(
                "this copy of the dataset has lost its options, as they do not pickle; use the "
                "dataset that zoo.load gave"
            )
        request = request if isinstance(request, Request) else cast(Request, pickle.loads(request))
        positions = self._loaded.rows.positions
        if request.has_windows and request.chosen:
            return request
        if request.has_windows:
            positions = np.unique(positions)
        return replace(request, chosen=Chosen(self._loaded.table_checksum, positions))

    def _with_options(self, options: dict[str, Any]) -> Self:
        old = self._same_rows()
        has_some_windows = old.chosen and old.chosen.windows is not None
        for name in (*_OF_ROWS, *(_OF_WINDOWS if has_some_windows else ())):
            if name in options and name not in old.options:
                hint = "use select, or call zoo.load"
                raise OptionError(f"with_options keeps the rows, and {name} chooses them; {hint}")
        inherited = {name: value for name, value in old.given.items() if name not in options}
        while True:
            request = replace(
                Request.of(old.entry, old.pattern or old.root, inherited | options),
                chosen=old.chosen,
            )
            try:
                return type(self)(build(request), request)
            except NoEffect as error:  # As `size` has none beside a new `transform`.
                if error.option not in inherited:
                    raise
                del inherited[error.option]

    def _column(self, name: str) -> "pd.Series[Any]":
        rows = self._loaded.rows
        if column := column_among(name, rows.names):
            return rows.to_pandas([column])[column]
        # The other columns are read again, as keeping them would double a large table's memory.
        request = self._same_rows()
        with request.access(), warnings.catch_warnings(action="ignore", category=ZooWarning):
            request, recipe, _ = described(request)
        table = user_table.every_column(recipe, request.common.columns)
        if (column := column_among(name, list(map(str, table.columns)))) is None:
            raise check.unknown(f"column of {self.name},", name, list(table.columns))
        return table[column].iloc[rows.positions].reset_index(drop=True)

    def _split_columns(self) -> list["pd.Series[Any] | None"]:
        name = self._loaded.split_by
        return [None if name is None else self._column(name)]

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs no options, which may hold a whole table. Another copy keeps them as
        bytes, so that it loads even where the dataset's function cannot be imported."""
        request = self._request if isinstance(self._request, bytes) else None
        if isinstance(self._request, Request) and get_spawning_popen() is None:
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                request = pickle.dumps(self._request)
        return super().__getstate__() | {"_request": request}

    def __repr__(self) -> str:
        pipeline, output = self._loaded.builder.pipeline, self._loaded.builder.output
        classes = f", {len(self.classes)} classes" if self.classes else ""
        return (
            f"<{self.name}: {len(self):,} samples{classes}, root={without_secrets(self.root)!r}, "
            f"sampler={pipeline.sampler!r}, transform={Chain(pipeline.steps)!r}, "
            f"output={output.kind!r}, layout={output.layout!r}>"
        )


def request_of(dataset: ClipDataset) -> Request:
    """For tools that are given a dataset in place of a name and a root."""
    return dataset._same_rows()  # noqa: SLF001
