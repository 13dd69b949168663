"""`zoo.mix`: several datasets as one."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from zoo._dataset.dataset import Dataset
from zoo._dataset.selection import apportioned
from zoo._rows.ids import Hashes, scrambled
from zoo._rows.problems import Problem
from zoo._rows.recipe import Sample
from zoo._rows.rows import Numbers
from zoo._sample.fetch import Fetch, Pool
from zoo._sample.field import Field
from zoo_core import DecodeError, MetadataError, OptionError
from zoo_kit import check

SOURCE = "source"
_PASSES, _LEAST_BITS, _AT_ONCE = 5, 4, 2**16


def mix(
    datasets: Mapping[str, Dataset],
    weights: Mapping[str, float] | None = None,
    length: int | None = None,
    *,
    labels: Literal["shared", "separate"] = "shared",
) -> Dataset:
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
        if not isinstance(dataset, Dataset):
            raise OptionError(
                f"the source {name!r} must be from zoo.load or zoo.mix, not a "
                f"{type(dataset).__name__}; dataset.select(rows) takes the place of a Subset"
            )
    if length is not None:
        length = check.integer("length", length)
    if weights is not None:
        weights = _checked_weights(weights, datasets)
    wanted = [name for name in datasets if weights is None or weights[name]]
    for name in wanted:
        if not len(datasets[name]):
            raise OptionError(f"the source {name!r} is empty; leave it out with a weight of 0")
    result = Mix(datasets, weights, length)
    for name, count in result.shares(len(result)).items():
        if name in wanted and not count:
            raise OptionError(
                f"{name!r} gets none of the mix's {len(result):,} samples; raise its weight, or "
                "length=, or leave it out with a weight of 0"
            )
    if check.choice("labels", labels, ("shared", "separate")) == "shared" and result.clash:
        raise OptionError(
            f"the sources have different classes: {result.clash}. Load them with one classmap=, or "
            "pass labels='separate' and tell their labels apart by the key 'source'"
        )
    return result


def _checked_weights(weights: Mapping[str, float], datasets: Mapping[str, Any]) -> dict[str, float]:
    if not isinstance(weights, Mapping):
        raise OptionError(f"weights must be a dict with the keys {list(datasets)}, not {weights!r}")
    for name in weights:
        check.choice("source", name, datasets)
    for name in datasets:
        if name not in weights:
            raise OptionError(f"weights lacks {name!r}; 0 leaves a source out")
    checked = {name: check.number(f"the weight of {name!r}", weights[name]) for name in datasets}
    if not any(checked.values()):
        raise OptionError("at least one weight must be above 0")
    return checked


class Mix(Dataset):
    """A dataset whose rows are those of its members, one member after another.

    A member may be a mix itself. The `sources` are the plain datasets at the bottom. An epoch's
    indices go through the sources in turn, and each source gives the next rows of its cycle.
    """

    def __init__(
        self,
        members: Mapping[str, Dataset],
        weights: Mapping[str, float] | None,
        length: int | None,
    ) -> None:
        self._members, self._weights, self._length = dict(members), weights, length
        total = length or sum(map(len, members.values()))
        self._names, self._sources, counts = zip(*self.leaves(total))
        self._counts = np.array(counts)
        sizes = np.array([len(source.rows) for source in self.sources])
        self._first_rows = np.cumsum(sizes) - sizes
        self._sizes = np.maximum(sizes, 1)  # An empty source gives no sample, but is divided by.
        self._full_names = list(map("/".join, self._names))
        seeds = (f"{x.seed} {name}" for name, x in zip(self._full_names, self.sources))
        self._keys = np.array([zlib.crc32(seed.encode()) for seed in seeds])

        self.name = "mix"
        classes = {name: x.classes for name, x in self.by_name().items() if x.classes}
        self.clash = _clash(classes)
        longest = max(classes.values(), key=len, default=[])
        self.classes = longest.copy() if longest and not self.clash else None
        self.train = any(source.train for source in self.sources)
        self.seed = next((x.seed for x in self.sources if x.seed is not None), None)
        self.failures = []
        self.__post_init__()

    @property
    def goes_in_cycles(self) -> bool:
        is_uneven = bool((self._counts % self._sizes).any())
        return is_uneven or any(source.goes_in_cycles for source in self.sources)

    def shares(self, length: int) -> dict[str, int]:
        """How many of `length` samples each member gives."""
        weights = self._weights or {name: len(member) for name, member in self._members.items()}
        return dict(zip(weights, apportioned(list(weights.values()), length)))

    def leaves(self, length: int) -> Iterator[tuple[tuple[str, ...], Dataset, int]]:
        """Each source, with its names from the outermost mix inwards, and its share of `length`."""
        for name, count in self.shares(length).items():
            member = self._members[name]
            if isinstance(member, Mix):
                for inner_names, source, share in member.leaves(count):
                    yield (name, *inner_names), source, share
            else:
                yield (name,), member, count

    # Samples

    def __len__(self) -> int:
        return int(self._counts.sum())

    def sample(self, index: int, fetch: Fetch) -> Sample:
        which, row, fetch = self._locate(index, fetch)
        source, first = self.sources[which], int(self._first_rows[which])
        stop = first + len(source.rows)
        # A replacement is from the same source if the first pool, which is sorted, has any.
        pools: list[Pool] = [range(first, stop)]
        if fetch.pools:
            low, high = np.searchsorted(fetch.pools[0], [first, stop]).tolist()
            pools = [fetch.pools[0][low:high], *fetch.pools]
        rng = source.rng(row, fetch)
        return self._row_or_replacement(first + row, pools, source.on_error, rng, fetch)

    def build(self, number: int, rng: Generator, replaced: bool, fetch: Fetch) -> Sample:
        owner, own = self._owner(number)
        sample = self.sources[owner].build(own, rng, replaced, fetch)
        return with_source_key(sample, self._names[owner])

    def problem(self, number: int, error: DecodeError | MetadataError) -> Problem:
        owner, own = self._owner(number)
        return self.sources[owner].problem(own, error)

    def _owner(self, number: int) -> tuple[int, int]:
        """The source of a row, and the row's number there."""
        source = int(self._first_rows.searchsorted(number, "right")) - 1
        return source, number - int(self._first_rows[source])

    # From indices to rows

    def _places(self, epoch: int, indices: Numbers) -> tuple[Numbers, Numbers]:
        """The source of each index, and how many rows that has given before it in all epochs."""
        ends = np.cumsum(self._counts)
        sources = ends.searchsorted(indices, "right")
        offsets = (epoch + 1) * self._counts - ends
        return sources, indices + offsets[sources]

    def rows_at(self, epoch: int, indices: Numbers) -> Numbers:
        sources, places = self._places(epoch, indices)
        sizes = self._sizes[sources]
        rows = places % sizes
        # A source that gives all its rows equally often in each epoch keeps their order.
        uneven = np.flatnonzero(self._counts[sources] % sizes)
        rows[uneven] = rows_in_cycles(places[uneven], sizes[uneven], self._keys[sources[uneven]])
        return rows + self._first_rows[sources]

    def sorted_by_cycle(self, epoch: int, shuffled: Numbers) -> Numbers:
        """Reorder indices so that each source keeps its places, but ends one cycle before the next."""
        if not len(self):
            return shuffled
        sources, places = self._places(epoch, np.arange(len(self)))
        cycles = places // self._sizes[sources]
        groups = np.cumsum((np.diff(sources, prepend=0) | np.diff(cycles, prepend=0)) != 0)
        small = np.min_scalar_type(max(groups[-1], sources[-1]))  # These sort far more quickly.
        by_source = sources.astype(small)[shuffled].argsort(kind="stable")
        by_cycle = groups.astype(small)[shuffled].argsort(kind="stable")
        result = np.empty_like(shuffled)
        result[by_source] = shuffled[by_cycle]
        return result

    def locate(self, index: int, fetch: Fetch) -> tuple[Dataset, int, Fetch]:
        source, row, fetch = self._locate(index, fetch)
        return self.sources[source], row, fetch

    def _locate(self, index: int, fetch: Fetch) -> tuple[int, int, Fetch]:
        """An index's source, its row there, and the fetch that tells its repeats apart."""
        indices = np.array([index])
        (source,), (place,) = self._places(fetch.epoch, indices)
        size = self._sizes[source]
        again = int(place // size - fetch.epoch * self._counts[source] // size)
        row = self.rows_at(fetch.epoch, indices)[0] - self._first_rows[source]
        visit = int(place // size) + sum(fetch.draw)
        return int(source), int(row), replace(fetch, draw=(*fetch.draw, again), visit=visit)

    # Rows

    @property
    def sources(self) -> tuple[Dataset, ...]:
        return self._sources

    def by_name(self) -> dict[str, Dataset]:
        return dict(zip(self._full_names, self.sources))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The members' tables, one after another, with the column `source`."""
        return _joined({name: member.table for name, member in self._members.items()})

    def every_column(self) -> pd.DataFrame:
        return _joined({name: member.every_column() for name, member in self._members.items()})

    def column(self, name: str) -> "pd.Series[Any]":
        members = self._members.values()
        if name == SOURCE:
            codes = np.repeat(range(len(members)), [member.row_count for member in members])
            return pd.Series(pd.Categorical.from_codes(codes, pd.Index(list(self._members))))
        return pd.concat([member.column(name) for member in members], ignore_index=True)

    @cached_property
    def identity(self) -> str:
        parts = zip(self._full_names, self._counts.tolist(), self.sources)
        text = "\n".join(f"{name}: {count} of {source.identity}" for name, count, source in parts)
        return f"mix, {len(self)} samples, sources {hashlib.sha256(text.encode()).hexdigest()[:12]}"

    # Robots

    @property
    def fps(self) -> float:
        rates = {name: member.fps for name, member in self._members.items()}
        if len(set(rates.values())) > 1:
            raise AttributeError(f"the mix has no one fps, as its sources have {rates}")
        return next(iter(rates.values()))

    @property
    def stats(self) -> dict[str, dict[str, Any]]:
        """Each member's statistics, by its name."""
        return {name: member.stats for name, member in self._members.items()}

    def unnormalize(
        self, key: str, values: Any, source: str | Sequence[str] | None = None
    ) -> torch.Tensor:
        sources = self.by_name()
        if isinstance(source, str):
            return sources[check.choice("source", source, sources)].unnormalize(key, values)
        if source is None or len(source) != len(values):
            raise OptionError(
                "each source of a mix has its own statistics; give source=batch['source'], with a "
                f"name for each entry, or one of {list(sources)}"
            )
        return torch.stack([self.unnormalize(key, x, name) for x, name in zip(values, source)])

    # Other datasets

    def _spans(self) -> Iterator[tuple[str, Dataset, int, int]]:
        """Each member with its name, its first row, and the row after its last."""
        first = 0
        for name, member in self._members.items():
            yield name, member, first, first + member.row_count
            first += member.row_count

    def take(self, numbers: Numbers) -> Self:
        """The weights stay, and a `length` shrinks with the rows."""
        members = {}
        for name, member, first, stop in self._spans():
            own = numbers[(first <= numbers) & (numbers < stop)] - first
            if len(own) or not len(numbers):
                members[name] = member.select(own)
        if not len(numbers):
            return type(self)(members, None, None)
        weights = length = None
        if self._weights and any(self._weights[name] for name in members):
            weights = {name: self._weights[name] for name in members}
        if self._length:
            length = max(round(self._length * len(numbers) / self.row_count), 1)
        return type(self)(members, weights, length)

    def _with_members(self, members: Mapping[str, Dataset]) -> Self:
        return type(self)(members, self._weights, self._length)

    def _with_columns(self, columns: pd.DataFrame) -> Self:
        if SOURCE in columns:
            raise OptionError(f"with_columns cannot set {SOURCE!r} of a mix; choose another name")
        spans = self._spans()
        return self._with_members({n: x.with_columns(columns.iloc[a:b]) for n, x, a, b in spans})

    def _with_options(self, options: dict[str, Any]) -> Self:
        return self._with_members({n: x.with_options(**options) for n, x in self._members.items()})

    def with_field(self, key: str, added: Field) -> Self:
        return self._with_members({n: x.with_field(key, added) for n, x in self._members.items()})

    def on_one_thread(self) -> Self:
        return self._with_members({n: x.on_one_thread() for n, x in self._members.items()})

    @property
    def options(self) -> Mapping[str, Any]:
        """The options that have the same value in all sources."""
        first, *others = (source.options for source in self.sources)
        names = [x for x in first if all(x in y and _is_same(first[x], y[x]) for y in others)]
        return MappingProxyType({name: first[name] for name in names})

    def __repr__(self) -> str:
        shares = (f"{count:,} of {name!r}" for name, count in self.shares(len(self)).items())
        return f"<mix: {len(self):,} samples, {', '.join(shares)}>"


def _is_same(one: object, other: object) -> bool:
    """Compare two options. Tables and arrays are the same only if they are one object."""
    try:
        return one is other or (one == other) is True
    except (ValueError, RuntimeError):
        return False


def _clash(classes: dict[str, list[str]]) -> str | None:
    """Describe a label that means two things, unless each list is the start of the longest."""
    longest = max(classes, key=lambda name: len(classes[name]), default="")
    for name, own in classes.items():
        for label, (one, other) in enumerate(zip(classes[longest], own)):
            if one != other:
                return f"the label {label} is {one!r} in {longest!r} and {other!r} in {name!r}"
    return None


def _joined(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Join tables and add the column `source`. An earlier column of that name gets an underscore."""
    parts = []
    for name, table in tables.items():
        renamed = {column: f"{column}_" for column in table if str(column).rstrip("_") == SOURCE}
        parts.append(table.rename(columns=renamed).assign(source=name))
    return pd.concat(parts, ignore_index=True)


def with_source_key(sample: Sample, names: tuple[str, ...]) -> Sample:
    """Add the key `source`. An earlier key of that name gets an underscore."""
    if not isinstance(sample, dict):
        return sample
    for name in reversed(names):
        key, value = SOURCE, name
        while key in sample:
            sample[key], value = value, sample[key]
            key += "_"
        sample[key] = value
    return sample


def rows_in_cycles(places: Numbers, sizes: int | Numbers, keys: int | NDArray[Any]) -> Numbers:
    """Sample rows without replacement, in cycles: all in a random order, then all in another.

    It gives the row at each of the `places` of a key's stream. Each is computed by itself, so no
    order is stored and no worker has a state. Loader states rely on this never changing.
    """
    arrays = [x.astype(np.uint64) for x in np.broadcast_arrays(places, sizes, keys)]
    rows = np.empty(len(places), np.int64)
    for start in range(0, len(rows), _AT_ONCE):
        place, size, key = (x[start : start + _AT_ONCE] for x in arrays)
        cycle, within = np.divmod(place, size)
        rows[start : start + _AT_ONCE] = _permuted(within, size, scrambled(key) + cycle)
    return rows


def _permuted(values: Hashes, sizes: Hashes, keys: Hashes) -> Hashes:
    """Map each value through the permutation of `range(size)` that its key stands for.

    Each step can be undone, so the steps permute all numbers with as many bits as the size has.
    A result that is not below its size is permuted again until it is.
    """
    bits = np.maximum(np.frexp(sizes - np.uint64(1))[1], _LEAST_BITS).astype(np.uint64)
    one, half, key = np.uint64(1), bits // np.uint64(2), keys
    mask = (one << bits) - one
    for _ in range(_PASSES):
        key = scrambled(key)
        values = (values * (key >> np.uint64(32) | one) + key) & mask
        values ^= values >> half
    outside = np.flatnonzero(values >= sizes)
    if len(outside):
        values[outside] = _permuted(values[outside], sizes[outside], keys[outside])
    return values
