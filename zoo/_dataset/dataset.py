"""The public face of a map-style dataset, whether it is from `zoo.load` or from `zoo.mix`."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

import pandas as pd
import torch

from zoo._clip.plan import ClipPlan
from zoo._dataset.loaded import Loaded
from zoo._dataset.mixed import Mixed
from zoo._dataset.recipe import Sample
from zoo._processes.memory import shared_copy
from zoo._rows.grouping import related_rows
from zoo._rows.problems import warn_of_bad_row
from zoo._rows.splitting import groups_of, row_numbers, split_rows
from zoo._sample.context import loader_fetch, own_fetch
from zoo._sample.fetch import Fetch, Kind, Numbers
from zoo_kit import check
from zoo_kit.errors import warn

Inside = TypeVar("Inside", Loaded, Mixed)


class BaseDataset(torch.utils.data.Dataset[Sample], ABC, Generic[Inside]):
    def __init__(self, loaded: Inside) -> None:
        self.name = loaded.name
        self._loaded: Inside = loaded
        self._warned: set[str] = set()
        # The epoch, how often it was set, and whether each kind of notice was given.
        self._shared = shared(torch.zeros(2 + len(Kind), dtype=torch.int64, device="cpu"))

    def set_epoch(self, epoch: int) -> None:
        """With a seed, choose which epoch's randomness the samples get."""
        shared = self._shared.numpy()  # Torch refuses to change a tensor from `inference_mode`.
        shared[:2] = check.integer("epoch", epoch, least=0), shared[1] + 1

    def __len__(self) -> int:
        return len(self._loaded)

    def __iter__(self) -> Iterator[Sample]:
        """Without this, Python would take an `IndexError` in a transform for the dataset's end."""
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Sample:
        try:
            return self._sample(self._checked(index))
        except StopIteration as error:  # A DataLoader would take it for the end of the epoch.
            raise RuntimeError(f"sample {index} of {self.name} raised StopIteration") from error

    def _sample(self, index: int) -> Sample:
        fetch = loader_fetch()
        if fetch is not None:
            return self._loaded.sample(index, fetch)
        fetch = own_fetch(self._epoch_for(index))
        try:
            return self._loaded.sample(index, fetch)
        finally:
            for problem in () if fetch.skipped else fetch.failures:
                if problem.path not in self._warned:
                    self._warned.add(problem.path)
                    warn_of_bad_row(problem)
            for kind, message in fetch.notices.items():
                if is_news(self, kind):
                    warn(message)

    def _epoch_for(self, index: int) -> int:
        """The epoch in which to load a sample that no `zoo.loader` asks for."""
        return int(self._shared[0])

    def plan(self, index: int) -> ClipPlan:
        """The frames and the view of a sample's first clip, without decoding them."""
        loaded, index, fetch = self._loaded.locate(
            self._checked(index), Fetch(int(self._shared[0]))
        )
        return loaded.builder.plan(loaded.rows[index % len(loaded.rows)], loaded.rng(index, fetch))

    def select(self, rows: Any) -> Self:
        """A dataset of those rows of `table`, given by their numbers or by a mask."""
        return self._at_this_epoch(self._with_rows(row_numbers(rows, row_count(self))))

    def split(self, *shares: float, by: str | None = None, seed: int = 0) -> list[Self]:
        """Disjoint datasets that cover this one.

        Rows with one value in the column `by` stay together. By default, rows that share frames
        do, and those that the dataset knows to be related, such as the steps of an episode.
        """
        if by is None:
            groups = related_rows(self._loaded.sources, self._split_columns())
        else:
            groups = groups_of(column_of(self, by))
        return [self.select(rows) for rows in split_rows(groups, shares, seed)]

    def with_options(self, **options: Any) -> Self:
        """The same rows, with these options in place of or beside the earlier ones."""
        return self._at_this_epoch(self._with_options(options))

    def _at_this_epoch(self, other: Self) -> Self:
        other._shared.numpy()[0] = int(self._shared[0])
        return other

    @abstractmethod
    def _with_rows(self, numbers: Numbers) -> Self: ...

    @abstractmethod
    def _with_options(self, options: dict[str, Any]) -> Self: ...

    @abstractmethod
    def _column(self, name: str) -> "pd.Series[Any]":
        """Of `table`, or else of the user's own table."""

    @abstractmethod
    def _split_columns(self) -> list["pd.Series[Any] | None"]:
        """For each source, the cells of its recipe's `split_by`."""

    def _checked(self, index: int) -> int:
        if isinstance(index, slice | list | tuple | range):
            hint = "dataset.select(indices), or torch's Subset, takes several"
            raise TypeError(f"a dataset takes one index, not {index!r:.60}; {hint}")
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"there is no sample {index}; {self.name} has {len(self)}")
        return index % len(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shared = shared(self._shared)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__({**vars(self), "_shared": self._shared.clone()})
        vars(twin).pop("table", None)
        return twin


def shared(tensor: torch.Tensor) -> torch.Tensor:
    """In shared memory, so that running workers see it. If there is none left, there are no workers."""
    with suppress(RuntimeError, OSError):
        return tensor if tensor.is_shared() else shared_copy(tensor)
    return tensor


# These are functions because a public attribute of a dataset would have to stay for ever.
def unwrap(dataset: BaseDataset[Inside]) -> Inside:
    return dataset._loaded  # noqa: SLF001


def on_one_thread(dataset: BaseDataset[Inside]) -> BaseDataset[Inside]:
    """A copy that only gives samples, for work that is already spread over processes."""
    twin = object.__new__(type(dataset))
    BaseDataset.__init__(twin, unwrap(dataset).on_one_thread())
    return twin


def row_count(dataset: BaseDataset[Any]) -> int:
    return sum(len(source.rows) for source in unwrap(dataset).sources)


def column_of(dataset: BaseDataset[Any], name: str) -> "pd.Series[Any]":
    return dataset._column(name)  # noqa: SLF001


def epoch_of(dataset: BaseDataset[Any]) -> list[int]:
    """Its epoch, and how often `set_epoch` was called."""
    return list(dataset._shared[:2].tolist())  # noqa: SLF001


def is_news(dataset: BaseDataset[Any], kind: Kind) -> bool:
    """True the first time that any process asks this of a dataset."""
    given = dataset._shared.numpy()[2:]  # noqa: SLF001
    before, given[kind] = given[kind], 1
    return not before
