"""Several loaded datasets as one. Its rows are theirs, one source after another."""

import hashlib
import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from zoo._dataset.cycles import dealt
from zoo._dataset.loaded import Loaded
from zoo._dataset.recipe import Sample
from zoo._sample.fetch import Fetch, Numbers, Pool, sample_or_replacement

SOURCE = "source"


@dataclass(frozen=True, eq=False)
class Mixed:
    """An epoch's indices go through the sources in turn, and each source deals its next rows."""

    sources: tuple[Loaded, ...]
    names: tuple[tuple[str, ...], ...]
    """Of each source, in the outermost mix and then in any inner ones."""
    counts: tuple[int, ...]
    """The samples that each gives in an epoch."""
    name = "mix"

    def __len__(self) -> int:
        return sum(self.counts)

    @property
    def train(self) -> bool:
        return any(source.train for source in self.sources)

    @property
    def seed(self) -> int | None:
        return next((source.seed for source in self.sources if source.seed is not None), None)

    @property
    def varies_by_epoch(self) -> bool:
        """Whether some source gives other rows in each epoch."""
        return bool((self.counts % self._sizes).any())

    @cached_property
    def identity(self) -> str:
        """Loader states store it, so never change it."""
        parts = zip(self.names, self.counts, self.sources)
        text = "\n".join(f"{'/'.join(names)}: {count} of {x.identity}" for names, count, x in parts)
        return f"mix, {len(self)} samples, sources {hashlib.sha256(text.encode()).hexdigest()[:12]}"

    @cached_property
    def _sizes(self) -> Numbers:
        return np.array([len(source.rows) for source in self.sources])

    @cached_property
    def _first_rows(self) -> Numbers:
        return np.cumsum(self._sizes) - self._sizes

    @cached_property
    def _keys(self) -> Numbers:
        seeds = (f"{x.seed} {'/'.join(names)}" for x, names in zip(self.sources, self.names))
        return np.array([zlib.crc32(seed.encode()) for seed in seeds])

    def _places(self, epoch: int, indices: Numbers) -> tuple[Numbers, Numbers]:
        """The source of each index, and how many rows that has dealt before it in all epochs."""
        counts = np.array(self.counts)
        sources = np.cumsum(counts).searchsorted(indices, "right")
        return sources, indices + (epoch * counts + counts - np.cumsum(counts))[sources]

    def rows_at(self, epoch: int, indices: Numbers) -> Numbers:
        """A source that gives all its rows equally often in each epoch keeps their order."""
        sources, places = self._places(epoch, indices)
        rows = places % self._sizes[sources]
        odd = np.flatnonzero((self.counts % self._sizes)[sources])
        rows[odd] = dealt(places[odd], self._sizes[sources[odd]], self._keys[sources[odd]])
        return rows + self._first_rows[sources]

    def round_by_round(self, epoch: int, shuffled: Numbers) -> Numbers:
        """The same indices, with each source in the same places, but its earlier rounds first."""
        sources, places = self._places(epoch, np.arange(len(self)))
        rounds = places // self._sizes[sources]
        groups = np.cumsum((np.diff(sources, prepend=0) | np.diff(rounds, prepend=0)) != 0)
        small = np.min_scalar_type(max(groups[-1], sources[-1]))  # These sort far more quickly.
        by_source, by_round = (
            x.astype(small)[shuffled].argsort(kind="stable") for x in (sources, groups)
        )
        result = np.empty_like(shuffled)
        result[by_source] = shuffled[by_round]
        return result

    def locate(self, index: int, fetch: Fetch) -> tuple[Loaded, int, Fetch]:
        source, row, fetch = self._located(index, fetch)
        return self.sources[source], row, fetch

    def _located(self, index: int, fetch: Fetch) -> tuple[int, int, Fetch]:
        """An index's source, its row there, and the fetch that tells its repeats apart."""
        (source,), (place,) = self._places(fetch.epoch, indices := np.array([index]))
        size = self._sizes[source]
        again = int(place // size - fetch.epoch * self.counts[source] // size)
        row = self.rows_at(fetch.epoch, indices)[0] - self._first_rows[source]
        return int(source), int(row), replace(fetch, draw=(*fetch.draw, again))

    def sample(self, index: int, fetch: Fetch) -> Sample:
        source, row, fetch = self._located(index, fetch)
        loaded, first = self.sources[source], int(self._first_rows[source])
        rng, stop = loaded.rng(row, fetch), first + len(loaded.rows)

        def build(number: int, replaced: bool) -> Sample:
            owner, own = self._owner(number)
            return _named(self.sources[owner].build(own, rng, replaced, fetch), self.names[owner])

        def path_of(number: int) -> str:
            owner, own = self._owner(number)
            return self.sources[owner].path_of(own)

        # A replacement is from the same source if the first pool, which is sorted, has any.
        pools: list[Pool] = [range(first, stop)]
        if fetch.pools:
            low, high = np.searchsorted(fetch.pools[0], [first, stop]).tolist()
            pools = [fetch.pools[0][low:high], *fetch.pools]
        within = replace(fetch, pools=pools)
        return sample_or_replacement(build, path_of, first + row, loaded.on_error, rng, within)

    def _owner(self, number: int) -> tuple[int, int]:
        source = int(self._first_rows.searchsorted(number, "right")) - 1
        return source, number - int(self._first_rows[source])

    def on_one_thread(self) -> "Mixed":
        return replace(self, sources=tuple(source.on_one_thread() for source in self.sources))


def _named(sample: Sample, names: tuple[str, ...]) -> Sample:
    """A key `source` that is there already gets an underscore at its end."""
    if not isinstance(sample, dict):
        return sample
    for name in reversed(names):
        key, value = SOURCE, name
        while key in sample:
            sample[key], value, key = value, sample[key], f"{key}_"
        sample[key] = value
    return sample
