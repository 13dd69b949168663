"""Loads the inputs of functions, batches them by shape, and calls the functions."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from operator import or_
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from zoo._clip.random import restoring_globals
from zoo._dataset.dataset import Dataset
from zoo._loader.buffers import Buffers, SharedBatch
from zoo._loader.collate import collate_into
from zoo._loader.device import moved
from zoo._loader.fetch import BatchTask, Delivery
from zoo._loader.workers import Transport, Workers
from zoo._rows.problems import Problem
from zoo._rows.recipe import Sample
from zoo._sample.fetch import Fetch
from zoo._stored.cached.functions import Function, WrongOutput
from zoo._stored.cached.keys import Wanted
from zoo._stored.cached.source import CLIP_SHAPE, NOTHING, Draw, Needs, Source
from zoo._stored.cached.store import Computed, Provenance
from zoo._stored.columns import portable_under
from zoo._stored.digest import digest_of
from zoo_core import DecodeError, MetadataError, OptionError, PluginError
from zoo_kit import files
from zoo_kit.errors import suggestion, warn

EMPTY_CAPTION = -1
"""The row of the draw that stands for any dropped caption."""
_MOST_WAITING, _MOST_WAITING_BYTES = 256, 2**30
"""Beyond these, the oldest batch is computed before it is full."""
_ROWS_NAMED = 8


class Unit(NamedTuple):
    """A draw of a row, and the outputs that are to be computed from it."""

    draw: Draw
    wanted: dict[str, Wanted]

    @property
    def needs(self) -> Needs:
        return reduce(or_, (wanted.needs for wanted in self.wanted.values()))


class Failed(NamedTuple):
    """A row that could not be loaded."""

    draw: Draw
    problem: Problem


class Work(NamedTuple):
    units: Sequence[Unit]
    batch_size: int
    seed: int | None = None
    """By default, a batch's seed comes from its keys."""


class _Loaded(NamedTuple):
    unit: Unit
    sample: Sample
    batch: torch.Tensor | None = None
    """The shared memory that a worker wrote the sample's clip to, with those of its task."""


@dataclass
class Computer:
    sources: list[Source]
    functions: dict[str, Function]
    device: torch.device | None

    def on_one_thread(self) -> "Computer":
        """A copy for work that is already spread over processes."""
        sources = [Source(x.dataset.on_one_thread(), x.names) for x in self.sources]
        return replace(self, sources=sources)

    def results(self, work: Work, num_workers: int = 0) -> Generator[Computed | Failed, None, None]:
        """Yield the outputs of a batch together, as soon as it is computed."""
        waiting: dict[tuple[str, Any], list[_Loaded]] = {}
        with closing(self._loaded(work, num_workers)) as loaded:
            for item in loaded:
                if isinstance(item, Failed):
                    yield item
                    continue
                for name in item.unit.wanted:
                    group = name, _shapes(self._inputs(name, item))
                    waiting.setdefault(group, []).append(item)
                    if len(waiting[group]) == work.batch_size:
                        yield from self._call(name, waiting.pop(group), work.seed)
                while len(waiting) > len(self.functions) and _holds_too_much(waiting):
                    oldest = next(iter(waiting))
                    yield from self._call(oldest[0], waiting.pop(oldest), work.seed)
        for (name, _), batch in waiting.items():
            yield from self._call(name, batch, work.seed)

    def _loaded(self, work: Work, num_workers: int) -> Generator[_Loaded | Failed, None, None]:
        for (number, has_files), group in groupby(work.units, _source_and_kind):
            source, units = self.sources[number], list(group)
            if not has_files:
                yield from (_Loaded(unit, source.named(unit.draw.cells)) for unit in units)
                continue
            size = work.batch_size
            parts = [units[start : start + size] for start in range(0, len(units), size)]
            tasks = map(_Task.of, parts)
            with closing(_deliveries(source, tasks, min(num_workers, len(parts)))) as deliveries:
                for part, delivery in zip(parts, deliveries):
                    if delivery.notices and source.dataset.is_first_notice():
                        warn(delivery.notices[0])
                    samples, memory = delivery.batch
                    for unit, sample in zip(part, samples):
                        if isinstance(sample, Failed):
                            yield sample
                            continue
                        if not unit.needs.everything:
                            sample |= unit.draw.cells
                        yield _Loaded(unit, source.named(sample), memory)

    def _inputs(self, name: str, item: _Loaded) -> Sample:
        function, sample = self.functions[name], item.sample
        for key in function.keys:
            if key not in sample and key not in function.optional:
                there = [str(x) for x in sample if x != CLIP_SHAPE]
                raise OptionError(
                    f"the function {name!r} reads {key!r}, which {self._named([item.unit])} lacks"
                    f"{suggestion(key, there)}; a parameter with a default may be absent"
                )
        return {key: sample[key] for key in function.keys if key in sample}

    def _call(self, name: str, items: list[_Loaded], seed: int | None) -> list[Computed]:
        units = [item.unit for item in items]
        wanted = [unit.wanted[name] for unit in units]
        if seed is None:
            seed = int(digest_of(" ".join(x.key for x in wanted))[:15], 16)
        batch = self._batch(name, items)
        try:
            outputs = self.functions[name](batch, len(items), seed)
        except WrongOutput as error:
            rows = self._named(units if error.place is None else [units[error.place]])
            raise PluginError(f"the function {name!r} {error}, on {rows}") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            message = f"the function {name!r} failed on {self._named(units)}: {cause}"
            raise PluginError(message) from error
        results = []
        for place, (item, own) in enumerate(zip(items, wanted)):
            clip = item.sample.get(CLIP_SHAPE) if own.has_clip else None
            provenance = Provenance(seed, place, len(items), clip)
            portable = portable_under(self.sources[item.unit.draw.source].dataset.root)
            values = {
                x: y if torch.is_tensor(y) else portable(y) for x, y in outputs[place].items()
            }
            results.append(Computed(name, own.key, provenance, values))
        return results

    def _batch(self, name: str, items: list[_Loaded]) -> Sample:
        """Collate the keys that a function reads. It may change them without harm to another."""
        inputs = [self._inputs(name, item) for item in items]
        others = {x for item in items for x in item.unit.wanted} - {name}
        shared = {key for other in others for key in self.functions[other].keys}
        batch = {}
        for key in inputs[0]:
            memory = SharedBatch(len(items), None, None if key in shared else items[0].batch)
            batch[key] = collate_into([x[key] for x in inputs], memory, bucketed=False)
        return moved(batch, self.device) if self.device else batch

    def ended_its_process(self, work: Work, cause: str) -> PluginError:
        """Return the error for work that no process outlived."""
        names = dict.fromkeys(name for unit in work.units for name in unit.wanted)
        return PluginError(
            f"the function {' or '.join(map(repr, names))} failed on {self._named(work.units)}: "
            f"{cause}; it may crash, or need more memory than there is"
        )

    def _named(self, units: Sequence[Unit]) -> str:
        names = []
        for draw, _ in units[:_ROWS_NAMED]:
            if draw.row == EMPTY_CAPTION:
                return "an empty caption"
            path = self.sources[draw.source].dataset.rows[draw.row]["path"]
            names.append(f"row {draw.row} ({files.without_credentials(path)})")
        more = f" and {len(units) - len(names):,} more" if len(units) > len(names) else ""
        return ", ".join(names) + more


def _source_and_kind(unit: Unit) -> tuple[int, bool]:
    return unit.draw.source, unit.needs != NOTHING


def _shapes(inputs: Sample) -> tuple[Any, ...]:
    """What samples must share to be of one batch."""
    return tuple(
        (x, getattr(y, "shape", None), getattr(y, "dtype", None)) for x, y in inputs.items()
    )


def _holds_too_much(waiting: dict[Any, list[_Loaded]]) -> bool:
    samples = {id(item): item.sample for items in waiting.values() for item in items}.values()
    size = sum(getattr(value, "nbytes", 0) for sample in samples for value in sample.values())
    return len(samples) > _MOST_WAITING or size > _MOST_WAITING_BYTES


@dataclass
class _Task(BatchTask):
    draws: Sequence[tuple[Draw, Needs]] = field(default=(), kw_only=True)

    @classmethod
    def of(cls, units: Sequence[Unit]) -> "_Task":
        # The cells stay here, as torch would open a shared file for each tensor among them.
        draws = [(unit.draw._replace(cells={}), unit.needs) for unit in units]
        return cls(0, 0, [unit.draw.row for unit in units], draws=draws)


def _deliveries(
    source: Source, tasks: Iterator[_Task], num_workers: int
) -> Generator[Delivery, None, None]:
    """Load the tasks in the loader's workers, which outlive a file that crashes one."""
    fetcher: Any = _Fetcher(source)
    if not num_workers:
        for task in tasks:
            yield fetcher(task)
        return
    options = DataLoader(source.dataset, num_workers=num_workers)
    transport = Transport(options, None, None, None, pins=False, defers=False)
    workers = Workers(fetcher, transport, 0, None)
    try:
        yield from workers.deliveries(tasks)
    finally:
        workers.stop()


@dataclass
class _Fetcher:
    """Loads the units of a task. It stands in for the loader's `Fetcher`."""

    source: Source

    @property
    def dataset(self) -> Dataset:
        return self.source.dataset

    def __call__(self, task: _Task, buffers: Buffers | None = None) -> Delivery:
        shared = SharedBatch(len(task.draws), buffers)
        fetch = Fetch(0, allocate=shared.allocate, lost=task.lost)
        results: list[Sample | Failed] = []
        with restoring_globals():
            for place, (draw, needs) in enumerate(task.draws):
                shared.offer(place)
                try:
                    results.append(self.source.load(draw, needs, fetch))
                except (DecodeError, MetadataError) as error:
                    results.append(failed(self.source, draw, error))
        return Delivery((results, shared.tensor), [], fetch.notices)


def failed(source: Source, draw: Draw, error: DecodeError | MetadataError) -> Failed:
    """Apply the source's `on_error` to a bad row. None is ever replaced."""
    if source.dataset.on_error == "raise" or error.from_transform:
        raise error
    return Failed(draw, source.dataset.problem(draw.row, error))
