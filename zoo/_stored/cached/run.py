"""`zoo.cache` and `zoo.annotate`."""

from collections import Counter
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from zoo._dataset.dataset import Dataset
from zoo._dataset.load import load
from zoo._dataset.mix import Mix
from zoo._loader.device import checked_device
from zoo._processes import ray as on_ray
from zoo._processes.progress import Progress, on_stderr
from zoo._processes.team import Team, joined_team
from zoo._rows.problems import Problem
from zoo._stored.cached import layout
from zoo._stored.cached.compute import Computer, Failed, Unit, Work, failed
from zoo._stored.cached.contents import Contents
from zoo._stored.cached.functions import Given, checked_functions, difference, have_same_shapes
from zoo._stored.cached.keys import Planner
from zoo._stored.cached.layout import Manifest
from zoo._stored.cached.opening import annotated
from zoo._stored.cached.plan import Plan, Repetition
from zoo._stored.cached.source import Source
from zoo._stored.cached.store import Computed, Store
from zoo._stored.cached.table import table_of
from zoo._stored.results import Results, other_data_in
from zoo_core import DecodeError, OptionError, PluginError
from zoo_kit import check, files
from zoo_kit.check import Count, CountOrZero
from zoo_kit.errors import warn

_BATCHES_IN_A_RAY_TASK = 4


def cache(
    dataset: Dataset,
    functions: Mapping[str, Given],
    out: files.PathLike,
    *,
    version: str | Mapping[str, str] = "",
    draws: Count = 1,
    verify: bool = True,
    batch_size: Count = 1,
    num_workers: CountOrZero = 0,
    device: str | int | torch.device | None = None,
    ray: bool | str | None = None,
    progress: Progress | Literal[False] | None = None,
) -> Dataset:
    """Run functions over a dataset once, store their outputs in `out`, and load them as `cache`.

    A function's parameters name the keys of the batch that it reads. Called again, it computes
    only the outputs whose inputs or `version` have changed. `verify` first repeats one stored batch,
    to notice a changed model. `draws` is the number of random draws that are stored for each row.
    `device` is where the batches are moved. `ray` is `True` or a cluster's address. `progress` is
    called with the rows done and in all, in place of the display on stderr.
    """
    run = _Run.of("zoo.cache", locals())
    if run.drops_captions:
        warn(
            "a cache holds every caption, and the caption_dropout of its source does not carry "
            "over; pass caption_dropout to zoo.load('cache', ...)"
        )
    return run.finished(lambda is_kept: load("cache", run.out))


def annotate(
    dataset: Dataset,
    functions: Mapping[str, Given],
    out: files.PathLike,
    *,
    version: str | Mapping[str, str] = "",
    draws: Count = 1,
    verify: bool = True,
    batch_size: Count = 1,
    num_workers: CountOrZero = 0,
    device: str | int | torch.device | None = None,
    ray: bool | str | None = None,
    progress: Progress | Literal[False] | None = None,
) -> Dataset:
    """Like `zoo.cache`, but return the dataset itself, still decoded, with the outputs added."""
    run = _Run.of("zoo.annotate", locals())
    dataset.refuse_reserved(functions)
    return run.finished(partial(annotated, dataset, run.out))


@dataclass
class _Run:
    """One call, on one rank."""

    command: str
    dataset: Dataset
    out: str
    plan: Plan
    computer: Computer
    verifies: bool
    batch_size: int
    num_workers: int
    ray: bool | str | None
    progress: Progress | Literal[False] | None
    drops_captions: bool
    team: Team = field(default_factory=Team)
    failures: dict[int, Problem] = field(default_factory=dict)
    """By the number of the row."""

    @classmethod
    def of(cls, command: str, given: dict[str, Any]) -> "_Run":
        """Check the arguments of a call."""
        dataset, progress = given["dataset"], given["progress"]
        if not isinstance(dataset, Dataset):
            raise OptionError(
                f"{command} takes a dataset from zoo.load or zoo.mix, not a "
                f"{type(dataset).__name__}; dataset.select(rows) takes the place of a Subset"
            )
        if not dataset.row_count:
            raise OptionError(f"{command} needs a dataset with rows, and this one is empty")
        check.arguments(
            cache, {x: given[x] for x in ("draws", "verify", "batch_size", "num_workers")}
        )
        if not (progress is None or progress is False or callable(progress)):
            raise OptionError(f"progress must be a function, or False, not {progress!r}")
        functions = checked_functions(given["functions"], given["version"])
        out = files.absolute(given["out"], "out")
        if files.is_url(out):
            raise OptionError(f"out must be a local folder, not {out}; upload the finished cache")
        device = given["device"]
        if device is not None:  # On Ray, this machine need not have the device.
            device = torch.device(device) if given["ray"] else checked_device(device)

        leaves = dataset.leaves(0) if isinstance(dataset, Mix) else [((), dataset, 0)]
        sources = [Source(_with_every_caption(source), names) for names, source, _ in leaves]
        return cls(
            command,
            dataset,
            out,
            Plan(sources, functions, int(given["draws"])),
            Computer(sources, functions, device),
            bool(given["verify"]),
            int(given["batch_size"]),
            int(given["num_workers"]),
            given["ray"],
            progress,
            any(map(_drops_captions, dataset.sources)),
        )

    def finished(self, opened: Callable[[np.ndarray], Dataset]) -> Dataset:
        """Bring the folder up to date. `opened` makes the result from a mask of the rows in it."""
        with joined_team() as team, ExitStack() as lock:
            self.team = team
            results = Results(self.command, self.out, [layout.SHARDS], team.rank)
            team.on_first_rank(lambda: self._take_folder(results, lock))
            if team.rank:
                self._refuse_another_folder()
                results.read_journal()
            contents, store = Contents(results), Store(results)
            self._make_plan(contents)
            doubted = self._verify(store) if self.verifies else []
            self._compute(results, store, contents, doubted)

            is_kept = np.ones(self.dataset.row_count, bool)
            is_kept[list(self.failures)] = False
            failures = [self.failures[row] for row in sorted(self.failures)]
            if not is_kept.any():
                first = failures[0].message
                raise DecodeError(f"none of the {len(is_kept):,} rows could be loaded: {first}")
            team.on_first_rank(lambda: self._write(results, store, contents, is_kept))
            result = opened(is_kept)
            team.gather(None)  # No later run may change the folder before all have read it.
        result.failures = failures
        if failures and not team.rank:
            left_out = f"{len(failures):,} row(s) could not be loaded, and are left out"
            warn(f"{left_out}; the next run tries them again: {failures[0].message}")
        return result

    # The folder

    def _take_folder(self, results: Results, lock: ExitStack) -> None:
        others = other_data_in(self.out)
        if others and not Manifest.under(self.out):
            raise OptionError(
                f"{self.out} holds other data, such as {others[0]}; give a new or empty folder"
            )
        lock.enter_context(results.locked())
        if not Manifest.under(self.out):
            results.write(layout.MANIFEST, Manifest().to_bytes())
        results.records = {x: y for x, y in results.records.items() if results.is_intact(y)}
        results.write_journal(results.records)

    def _refuse_another_folder(self) -> None:
        if not Manifest.under(self.out):
            raise OptionError(
                f"rank {self.team.rank} does not see what rank 0 wrote to {self.out}; out must be "
                "one folder that all ranks share"
            )

    def _write(
        self, results: Results, store: Store, contents: Contents, is_kept: np.ndarray
    ) -> None:
        """Write the table and the manifest, and then remove all that those do not need."""
        needed = set(self.plan.keys())
        for computed in self.plan.tensors_of_cells():
            if computed.key not in needed and computed.key not in store.entries:
                store.add(computed)
            needed.add(computed.key)
        store.compact(needed)
        table, manifest = table_of(self.dataset, self.plan, store.entries, is_kept)
        if Manifest.under(self.out) != manifest:
            results.write(layout.MANIFEST, Manifest().to_bytes())
        results.write(layout.TABLE, table)
        results.write(layout.MANIFEST, manifest.to_bytes())
        record = contents.record()
        results.keep_only({record.name: record, **store.lines_with(needed)})

    # The work

    def _make_plan(self, contents: Contents) -> None:
        plan = self.plan
        for number, source in enumerate(plan.sources):
            planner = Planner(source, number, plan.functions.values())
            opener = source.dataset.builder.pipeline.opener
            with opener.access(), self._shown("reading new files") as progress:
                contents.find(planner.paths, self.team, progress)
                plan.add(planner, contents)
        plan.add_empty_caption()
        for draw, _, error in plan.planned:
            if error:
                self._note(failed(plan.sources[draw.source], draw, error))
        if len(set(self.team.gather(plan.digest()))) > 1:
            raise OptionError(
                f"the ranks call {self.command} with different rows, options or functions; each "
                "must pass the whole dataset, of which it then takes a share"
            )

    def _note(self, failure: Failed) -> None:
        self.failures.setdefault(self.plan.row_of(failure.draw), failure.problem)

    def _verify(self, store: Store) -> list[str]:
        """Repeat a stored batch of each function. Return those for which that settled nothing."""
        doubted = []
        for name, repetition in self.plan.repetitions(store.entries, self.failures).items():
            if not self._agrees(name, repetition, store):
                doubted.append(name)
        return sorted({name for of_rank in self.team.gather(doubted) for name in of_rank})

    def _agrees(self, name: str, repetition: Repetition, store: Store) -> bool:
        results = list(self._results([repetition.work], num_workers=0))
        if any(isinstance(result, Failed) for result in results):
            return False
        outputs = [result.outputs for result in results if isinstance(result, Computed)]
        new = [outputs[place] for place in repetition.keys]
        stored = [store.outputs(key) for key in repetition.keys.values()]
        # A function may pad to the longest of its batch, and that one may be gone.
        if not repetition.is_whole and not have_same_shapes(stored, new):
            return False
        cause = difference(stored, new)
        if cause:
            raise OptionError(
                f"the function {name!r} no longer gives what {self.out} holds: {cause}. If its model "
                f"has changed, pass another version, as in version={{{name!r}: '2'}}, which computes "
                "it again. If it is random in a way that no seed fixes, pass verify=False"
            )
        return True

    def _compute(
        self, results: Results, store: Store, contents: Contents, doubted: list[str]
    ) -> None:
        plan, team = self.plan, self.team
        store.forget(doubted)
        units = plan.missing(store.entries, self.failures)
        if units:
            team.on_first_rank(lambda: self._begin(results, store, contents, doubted))
        own = plan.share(units, team.rank, team.size)
        try:
            with self._shown(self.command, self.progress) as progress:
                self._compute_units(own, store, progress)
            self._exchange(store)
            # Some rows may have waited for an output that they share with one that then failed.
            again = plan.missing(store.entries, self.failures, each_once=False)
            self._compute_units(plan.share(again, team.rank, team.size), store, _ignore)
            if team.rank == 0:
                self._compute_empty_caption(store)
        finally:
            store.commit()
        self._exchange(store)

    def _begin(
        self, results: Results, store: Store, contents: Contents, doubted: list[str]
    ) -> None:
        results.write(layout.MANIFEST, Manifest().to_bytes())
        if doubted:  # After a kill, the next run must not take those outputs for verified.
            record = contents.record()
            results.keep_only({record.name: record, **store.lines_with(store.entries)})

    def _compute_units(self, units: list[Unit], store: Store, progress: Progress) -> None:
        total = self.dataset.row_count
        rows = {x.key: self.plan.row_of(unit.draw) for unit in units for x in unit.wanted.values()}
        outputs_left = Counter(rows.values())
        progress(total - len(outputs_left), total)
        size = _BATCHES_IN_A_RAY_TASK * self.batch_size if self.ray else max(len(units), 1)
        work = [Work(units[at : at + size], self.batch_size) for at in range(0, len(units), size)]
        with closing(self._results(work, self.num_workers)) as results:
            for result in results:
                if isinstance(result, Failed):
                    self._note(result)
                    row = self.plan.row_of(result.draw)
                    outputs_left[row] = min(outputs_left[row], 1)
                else:
                    store.add(result)
                    row = rows[result.key]
                outputs_left[row] -= 1
                if outputs_left[row] <= 0:
                    del outputs_left[row]
                    progress(total - len(outputs_left), total)
                if isinstance(result, Failed) or result.provenance.is_last:
                    store.commit_if_due()

    def _compute_empty_caption(self, store: Store) -> None:
        """Only `caption_dropout` needs this, so a function that fails on it fails no run."""
        draw, wanted, _ = self.plan.empty or (None, {}, None)
        absent = {name: x for name, x in wanted.items() if x.key not in store.entries}
        if not (draw and absent):
            return
        try:
            for result in self._results([Work([Unit(draw, absent)], 1)], num_workers=0):
                assert isinstance(result, Computed)
                store.add(result)
        except PluginError as error:
            self.plan.no_dropout = str(error)

    def _results(
        self, work: list[Work], num_workers: int
    ) -> Generator[Computed | Failed, None, None]:
        if not self.ray:
            for part in work:
                yield from self.computer.results(part, num_workers)
        elif work:
            on_ray.connect(self.ray)
            device = self.computer.device
            actors = on_ray.Actors(gpus=int(device is not None and device.type == "cuda"))
            function = partial(_results_of_each, self.computer.on_one_thread())
            for _, results in on_ray.map_shares(function, work, num_workers or None, actors):
                yield from results

    def _exchange(self, store: Store) -> None:
        """Commit, wait for the other ranks, and learn what they have done."""
        store.commit()
        own = store.committed, self.failures
        for rank, (records, failures) in enumerate(self.team.gather(own)):
            if rank != self.team.rank:
                for record in records:
                    store.take_in(record)
                self.failures = self.failures | failures
        store.committed = []

    def _shown(
        self, title: str, callback: Progress | Literal[False] | None = None
    ) -> AbstractContextManager[Progress]:
        """Show progress on rank 0, unless the caller has a callback or wants none."""
        if self.progress is None and self.team.rank == 0:
            return on_stderr(title)
        return nullcontext(callback or _ignore)


def _ignore(done: int, total: int) -> None:
    pass


def _results_of_each(computer: Computer, work: list[Work]) -> list[list[Computed | Failed]]:
    return [list(computer.results(part)) for part in work]


def _drops_captions(source: Dataset) -> bool:
    return not source.origin.options.is_lost and bool(source.options.get("caption_dropout"))


def _with_every_caption(source: Dataset) -> Dataset:
    """A caption that was dropped here would stay dropped in every epoch."""
    return source.with_options(caption_dropout=0) if _drops_captions(source) else source
