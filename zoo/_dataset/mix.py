"""`zoo.mix`, and the dataset that it gives."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from zoo._dataset.cycles import apportioned
from zoo._dataset.dataset import BaseDataset, column_of, row_count, unwrap
from zoo._dataset.fetch import Numbers
from zoo._dataset.load import ClipDataset
from zoo._dataset.mixed import SOURCE, Mixed
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.errors import warn

Sources = Mapping[str, "ClipDataset | Mix"]


def mix(
    datasets: Sources, weights: Mapping[str, float] | None = None, length: int | None = None
) -> "Mix":
    """Several datasets as one, whose samples have the key `source`: their dataset's name here.

    An epoch has `length` samples, by default the sum. Each source's share of them is by `weights`,
    or else by its size, and it repeats no row until it has given all.
    """
    if not isinstance(datasets, Mapping) or {isinstance(x, str) for x in datasets} != {True}:
        raise OptionError(
            f'mix takes datasets by name, as {{"a": a, "b": b}}, not {datasets!r:.80}'
        )
    for name, dataset in datasets.items():
        if not isinstance(dataset, ClipDataset | Mix):
            raise OptionError(
                f"the source {name!r} must be from zoo.load or zoo.mix, not a "
                f"{type(dataset).__name__}; dataset.select(rows) takes the place of a Subset"
            )
    length = None if length is None else check.integer("length", length)
    result = Mix(datasets, None if weights is None else _checked(weights, datasets), length)
    for name, count in zip(datasets, counts_of(result, len(result))):
        if not count and (weights is None or weights[name]):
            warn(
                f"{name!r} gets none of the mix's {len(result):,} samples; raise its weight, or length="
            )
    if result.classes is None and sum(bool(x.classes) for x in datasets.values()) > 1:
        warn(
            "the sources of this mix have different classes, so one label means different things "
            "in each; give them one classmap=, or tell their labels apart by the key 'source'"
        )
    return result


def _checked(weights: Mapping[str, float], datasets: Sources) -> dict[str, float]:
    if not isinstance(weights, Mapping):
        raise OptionError(f"weights must be a dict with the keys {list(datasets)}, not {weights!r}")
    for name in weights:
        check.choice("source", name, datasets)
    if lacking := [name for name in datasets if name not in weights]:
        raise OptionError(f"weights lacks {lacking[0]!r}; 0 leaves a source out")
    checked = {name: check.number(f"the weight of {name!r}", weights[name]) for name in datasets}
    if not any(checked.values()):
        raise OptionError("at least one weight must be above 0")
    return checked


class Mix(BaseDataset[Mixed]):
    def __init__(
        self, sources: Sources, weights: dict[str, float] | None, length: int | None
    ) -> None:
        self._sources, self._weights, self._length = dict(sources), weights, length
        names, datasets, counts = zip(*leaves_of(self, length or sum(map(len, sources.values()))))
        super().__init__(Mixed(tuple(map(unwrap, datasets)), names, counts))
        known = {tuple(x.classes) for x in datasets if x.classes}
        self.classes = list(known.pop()) if len(known) == 1 else None

    @cached_property
    def table(self) -> pd.DataFrame:
        """The sources' tables, one after another, with the column `source`."""
        parts = (
            x.table.rename(
                columns=lambda column: f"{column}_" if str(column).rstrip("_") == SOURCE else column
            ).assign(source=name)
            for name, x in self._sources.items()
        )
        return pd.concat(parts, ignore_index=True)

    def _with_rows(self, numbers: Numbers) -> Self:
        """The weights stay, and a `length` shrinks with the rows."""
        sources: dict[str, ClipDataset | Mix] = {}
        first = 0
        for name, source in self._sources.items():
            own = numbers[(first <= numbers) & (numbers < first + row_count(source))] - first
            sources |= {name: source.select(own)} if len(own) else {}
            first += row_count(source)
        weights = self._weights and {name: self._weights[name] for name in sources}
        length = self._length and max(round(self._length * len(numbers) / first), 1)
        return type(self)(sources, weights if weights and any(weights.values()) else None, length)

    def _with_options(self, options: dict[str, Any]) -> Self:
        sources = {name: x.with_options(**options) for name, x in self._sources.items()}
        return type(self)(sources, self._weights, self._length)

    def _column(self, name: str) -> "pd.Series[Any]":
        if name == SOURCE:
            codes = np.repeat(
                range(len(self._sources)), list(map(row_count, self._sources.values()))
            )
            return pd.Series(pd.Categorical.from_codes(codes, pd.Index(list(self._sources))))
        return pd.concat([column_of(x, name) for x in self._sources.values()], ignore_index=True)

    def _split_columns(self) -> list["pd.Series[Any] | None"]:
        sources = self._sources.values()
        return [column for source in sources for column in source._split_columns()]  # noqa: SLF001

    def __repr__(self) -> str:
        parts = zip(self._sources, counts_of(self, len(self)))
        return f"<mix: {len(self):,} samples, {', '.join(f'{n:,} of {x!r}' for x, n in parts)}>"


def counts_of(mixed: Mix, length: int) -> list[int]:
    weights = mixed._weights or {name: len(x) for name, x in mixed._sources.items()}  # noqa: SLF001
    return apportioned(list(weights.values()), length)


def leaves_of(mixed: Mix, length: int = 0) -> Iterator[tuple[tuple[str, ...], ClipDataset, int]]:
    """Each dataset in a mix or its inner mixes, with its names and its part of `length` samples."""
    for (name, source), count in zip(mixed._sources.items(), counts_of(mixed, length)):  # noqa: SLF001
        inner = leaves_of(source, count) if isinstance(source, Mix) else [((), source, count)]
        yield from (((name, *names), dataset, own) for names, dataset, own in inner)
