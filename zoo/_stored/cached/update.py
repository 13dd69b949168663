"""Brings a cache's outputs up to date: plans them, verifies the stored ones, computes the rest."""

from collections import Counter, defaultdict
from collections.abc import Generator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from zoo._processes import ray as on_ray
from zoo._processes.progress import Progress, on_stderr
from zoo._processes.team import Team
from zoo._processes.worker import WorkerLost
from zoo._rows.problems import Problem
from zoo._stored.cached.compute import Computer, Failed, Unit, Work, failed
from zoo._stored.cached.folder import Folder
from zoo._stored.cached.functions import Outputs, difference, have_same_shapes
from zoo._stored.cached.keys import Planner
from zoo._stored.cached.plan import Plan, Repetition
from zoo._stored.cached.store import Computed
from zoo._stored.digest import digest_of
from zoo._stored.results import CannotWrite
from zoo_core import OptionError, PluginError

_BATCHES_IN_A_RAY_TASK = 4


@dataclass(frozen=True)
class Settings:
    """How a call does its work."""

    command: str
    verifies: bool
    batch_size: int
    num_workers: int
    ray: bool | str | None
    progress: Progress | Literal[False] | None


@dataclass
class Update:
    """One call's work, on one rank."""

    settings: Settings
    plan: Plan
    computer: Computer
    folder: Folder
    team: Team
    failures: dict[int, Problem] = field(default_factory=dict)
    """By the number of the row."""

    def run(self) -> None:
        """Store all outputs but those of `failures`. Afterwards, every rank knows of all."""
        self._make_plan()
        doubted = self._verify() if self.settings.verifies else []
        self._compute(doubted)

    def _make_plan(self) -> None:
        plan, contents = self.plan, self.folder.contents
        self._refuse_disagreement((len(plan.sources), self.settings.verifies))
        for number, source in enumerate(plan.sources):
            planner = Planner(source, number, plan.functions.values())
            opener = source.dataset.builder.pipeline.opener
            with opener.access(), self._shown("reading new files") as progress:
                self._refuse_disagreement(digest_of("\0".join(planner.paths)))
                contents.find(planner.paths, self.team, progress)
                plan.add(planner, contents)
        plan.add_empty_caption()
        self._refuse_disagreement(plan.digest())
        for draw, _, error in plan.planned:
            if error:
                self._note(failed(plan.sources[draw.source], draw, error))

    def _refuse_disagreement(self, value: object) -> None:
        if any(other != value for other in self.team.gather(value)):
            raise OptionError(
                f"the ranks call {self.settings.command} with different rows, options or "
                "functions; each must pass the whole dataset, of which it then takes a share"
            )

    def _note(self, failure: Failed) -> None:
        self.failures.setdefault(self.plan.row_of(failure.draw), failure.problem)

    def _verify(self) -> list[str]:
        """Repeat a stored batch of each function. Return those for which that settled nothing."""
        repetitions = self.plan.repetitions(self.folder.store.entries, self.failures)
        outputs = defaultdict(list)
        for result in self._results([x.work for x in repetitions.values()]):
            if isinstance(result, Computed):
                outputs[result.function].append(result.outputs)
        doubted = [x for x in repetitions if not self._agrees(x, repetitions[x], outputs[x])]
        return sorted({name for of_rank in self.team.gather(doubted) for name in of_rank})

    def _agrees(self, name: str, repetition: Repetition, outputs: list[Outputs]) -> bool:
        if len(outputs) < len(repetition.work.units):  # A row could not be loaded.
            return False
        new = [outputs[place] for place in repetition.keys]
        stored = [self.folder.store.outputs(key) for key in repetition.keys.values()]
        # A function may pad to the longest of its batch, and that one may be gone.
        if not repetition.is_whole and not have_same_shapes(stored, new):
            return False
        cause = difference(stored, new)
        if cause:
            raise OptionError(
                f"the function {name!r} no longer gives what {self.folder.out} holds: {cause}. If "
                f"its model has changed, pass another version, as in version={{{name!r}: '2'}}, which "
                "computes it again. If it is random in a way that no seed fixes, pass verify=False"
            )
        return True

    def _compute(self, doubted: list[str]) -> None:
        plan, store = self.plan, self.folder.store
        store.forget(doubted)
        units = plan.missing(store.entries, self.failures)
        if units:
            self.team.on_first_rank(lambda: self.folder.begin(has_forgotten=bool(doubted)))
        try:
            with self._shown(self.settings.command, self.settings.progress) as progress:
                self._compute_share(units, progress)
            self._exchange()
            # Some rows may have waited for an output that they share with one that then failed.
            again = plan.missing(store.entries, self.failures, each_once=False)
            self._compute_share(again, _ignore)
            if self.team.rank == 0:
                self._compute_empty_caption()
        except BaseException:
            with suppress(CannotWrite):  # The first error is the one to see.
                store.commit()
            raise
        self._exchange()

    def _compute_share(self, of_all_ranks: list[Unit], progress: Progress) -> None:
        plan, store, settings = self.plan, self.folder.store, self.settings
        units = plan.share(of_all_ranks, self.team.rank, self.team.size)
        total = sum(source.dataset.row_count for source in plan.sources)
        rows = {x.key: plan.row_of(unit.draw) for unit in units for x in unit.wanted.values()}
        outputs_left = Counter(rows.values())
        progress(total - len(outputs_left), total)
        with closing(self._results(self._parts(units), settings.num_workers)) as results:
            for result in results:
                if isinstance(result, Failed):
                    self._note(result)
                    row = plan.row_of(result.draw)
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
                    self.team.stop_if_another_failed()

    def _parts(self, units: list[Unit]) -> list[Work]:
        batch_size = self.settings.batch_size
        size = _BATCHES_IN_A_RAY_TASK * batch_size if self.settings.ray else max(len(units), 1)
        return [Work(units[at : at + size], batch_size) for at in range(0, len(units), size)]

    def _compute_empty_caption(self) -> None:
        """Only `caption_dropout` needs this, so a function that fails on it fails no run."""
        store = self.folder.store
        draw, wanted, _ = self.plan.empty or (None, {}, None)
        absent = {name: x for name, x in wanted.items() if x.key not in store.entries}
        if not (draw and absent):
            return
        try:
            for result in self._results([Work([Unit(draw, absent)], 1)]):
                assert isinstance(result, Computed)
                store.add(result)
        except PluginError as error:
            self.plan.no_dropout = str(error)

    def _results(
        self, work: list[Work], num_workers: int = 0
    ) -> Generator[Computed | Failed, None, None]:
        if not self.settings.ray:
            for part in work:
                yield from self.computer.results(part, num_workers)
        elif work:
            on_ray.connect(self.settings.ray)
            device = self.computer.device
            actors = on_ray.Actors(gpus=int(device is not None and device.type == "cuda"))
            function = partial(_in_an_actor, self.computer.on_one_thread())
            for at, results in on_ray.map_shares(function, work, num_workers or None, actors):
                if isinstance(results, WorkerLost):
                    raise self.computer.ended_its_process(work[at], results.cause)
                yield from results

    def _exchange(self) -> None:
        """Commit, wait for the other ranks, and learn what they have done."""
        store = self.folder.store
        store.commit()
        of_ranks = self.team.gather((store.committed, dict(self.failures)))
        for rank, (records, failures) in enumerate(of_ranks):
            self.failures.update(failures)
            if rank != self.team.rank:
                for record in records:
                    store.take_in(record)
        store.committed = []

    def _shown(
        self, title: str, callback: Progress | Literal[False] | None = None
    ) -> AbstractContextManager[Progress]:
        """Show progress on rank 0, unless the caller has a callback or wants none."""
        if self.settings.progress is None and self.team.rank == 0:
            return on_stderr(title)
        return nullcontext(callback or _ignore)


def _ignore(done: int, total: int) -> None:
    pass


def _in_an_actor(computer: Computer, work: list[Work]) -> list[list[Computed | Failed]]:
    """A worker decodes, so that a file that crashes it is a bad row, and does not end the actor."""
    return [list(computer.results(part, num_workers=1)) for part in work]
