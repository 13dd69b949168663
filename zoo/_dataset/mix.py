"""`zoo.mix`, and the dataset that it gives."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import combinations
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist

from zoo._dataset.cycles import apportioned
from zoo._dataset.dataset import BaseDataset, column_of, epoch_of, row_count, shared, unwrap
from zoo._dataset.load import ClipDataset
from zoo._dataset.mixed import SOURCE, Mixed
from zoo._sample.fetch import Numbers
from zoo_core import OptionError
from zoo_kit import check

Sources = Mapping[str, "ClipDataset | Mix"]


def mix(
    datasets: Sources,
    weights: Mapping[str, float] | None = None,
    length: int | None = None,
    *,
    labels: Literal["shared", "separate"] = "shared",
) -> "Mix":
    """Several datasets as one, whose samples have the key `source`: their dataset's name here.

    An epoch has `length` samples, by default the sum. Each source's share of them is by `weights`,
    or else by its size, and it repeats no row until it has given all. Sources with different
    classes need `labels="separate"`, which says that each label is read with its `source`.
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
            raise OptionError(
                f"{name!r} gets none of the mix's {len(result):,} samples; raise its weight, or "
                "length=, or leave it out with a weight of 0"
            )
    if check.choice("labels", labels, ("shared", "separate")) == "shared":
        _refuse_other_classes(datasets)
    return result


def _refuse_other_classes(datasets: Sources) -> None:
    classes = {name: x.classes for name, x in datasets.items() if x.classes}
    for (one, ours), (other, theirs) in combinations(classes.items(), 2):
        for label, (our_name, their_name) in enumerate(zip(ours, theirs)):
            if our_name != their_name:
                raise OptionError(
                    f"the sources have different classes: the label {label} is {our_name!r} in "
                    f"{one!r} and {their_name!r} in {other!r}. Load them with one classmap=, or "
                    "pass labels='separate' and tell their labels apart by the key 'source'"
                )


def _common_classes(lists: list[list[str]]) -> list[str] | None:
    """The longest list, if the others are its beginning."""
    longest = max(lists, key=len, default=None)
    if longest is None or any(names != longest[: len(names)] for names in lists):
        return None
    return list(longest)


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
    _visits: torch.Tensor | None = None
    """How often each index was loaded outside a `zoo.loader`."""

    def __init__(
        self, sources: Sources, weights: dict[str, float] | None, length: int | None
    ) -> None:
        self._sources, self._weights, self._length = dict(sources), weights, length
        names, datasets, counts = zip(*leaves_of(self, length or sum(map(len, sources.values()))))
        super().__init__(Mixed(tuple(map(unwrap, datasets)), names, counts))
        self.classes = _common_classes([x.classes for x in datasets if x.classes])
        if self._loaded.varies_by_epoch and self._loaded.seed is None:
            self._visits = shared(torch.zeros(len(self), dtype=torch.int32, device="cpu"))

    def _epoch_for(self, index: int) -> int:
        """With no seed and no `set_epoch`, an index moves on to a new epoch each time it is loaded.

        Otherwise a plain DataLoader would never get past the first epoch's rows.
        """
        epoch, times_set = epoch_of(self)
        if times_set or self._visits is None:
            return epoch
        visits = self._visits.numpy()
        count = int(visits[index])
        visits[index] += 1
        if dist.is_available() and dist.is_initialized():  # Each rank counts only its own visits.
            count = count * dist.get_world_size() + dist.get_rank()
        return epoch + count

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._visits = None if self._visits is None else shared(self._visits)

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
