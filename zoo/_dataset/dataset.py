"""`zoo.Dataset`: some rows, and the builder that turns each into a sample."""

import hashlib
import operator
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist
from numpy.random import Generator
from numpy.typing import NDArray

from zoo._clip import random
from zoo._clip.components import Chain
from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import ClipPlan
from zoo._dataset.probed import rows_matching
from zoo._dataset.selection import groups_of, new_columns, related_rows, row_numbers, split_rows
from zoo._processes.memory import shared_copy
from zoo._request.request import Chosen, Request
from zoo._rows.ids import RowIds
from zoo._rows.normalise import KEYS
from zoo._rows.problems import Problem, warn_of_bad_row
from zoo._rows.recipe import FAULT, HasStats, Recipe, Row, Sample
from zoo._rows.rows import ArrowTable, Numbers, Rows
from zoo._rows.where import joined
from zoo._sample.builder import SampleBuilder
from zoo._sample.context import loader_fetch, own_fetch
from zoo._sample.fetch import Fetch, Pool, replacements
from zoo._sample.field import Field
from zoo_core import DecodeError, MetadataError, OptionError
from zoo_core._errors import without_secrets
from zoo_kit import check, files
from zoo_kit.cells import CUT_COLUMNS, column_among
from zoo_kit.errors import warn

SOURCE_ROW = "source_row"
"""The column that gives the number of the row that a window is from."""
_MOST_FAILURES = 10
_MOST_FAILURES_WHEN_SKIPPING = 100
"""Rows are then replaced only to fill a batch that other ranks wait for, so more are tried."""
_CHOOSE_ROWS = ("where", "exclude", "limit", "missing")
_CHOOSE_WINDOWS = ("window_seconds", "window_frames", "window_hop")
_SHAPE_A_SAMPLE = (
    *_CHOOSE_WINDOWS, "views", "same_frames", "audio", "audio_seconds", "timestamps", "picture",
    "background", "folder_fps", "seed",
)  # fmt: skip


T = TypeVar("T")


class HeldOut(NamedTuple):
    """The validation and test rows of a table that has rows for training too."""

    mask: NDArray[np.bool_]
    """A mask over the recipe's table."""
    pipeline: Pipeline
    """The pipeline for a dataset of only such rows."""


@dataclass(eq=False, repr=False)
class Dataset(torch.utils.data.Dataset[Sample]):
    """A map-style dataset, from `zoo.load` or `zoo.mix`.

    Only the members that the manual shows are public. The others serve the loader and the tools,
    which reach the rows and the builder through `sources`, since a mix has none of its own.
    """

    name: str
    root: str
    classes: list[str] | None
    origin: "Origin"
    rows: Rows
    ids: RowIds
    builder: SampleBuilder
    train: bool
    repeat: int
    seed: int | None
    on_error: str
    other_file_columns: tuple[str, ...]
    """The columns that name files which `finish` reads."""
    table_versions: dict[str, str]
    """The versions of the Parquet files that hold its media."""
    archive_problems: list[Problem]
    """The archives that were found absent or damaged while it was loaded."""
    split_by: str | None
    """The column whose rows `split` keeps together."""
    held_out: HeldOut | None
    added_columns: tuple[str, ...] = ()
    """The columns that `with_columns` added."""
    before_windows: "Dataset | None" = None
    """If the rows are windows, the dataset that they were cut from."""
    chosen_windows: Numbers | None = None
    """If only some windows were selected, their numbers."""
    added_fields: tuple[str, ...] = ()
    """The keys of the fields that `with_field` added."""
    failures: list[Problem] = field(default_factory=list)
    """In what `zoo.cache` or `zoo.annotate` returned, the rows that were left out."""

    def __post_init__(self) -> None:
        self._warned: set[str] = set()
        # The epoch, how often it was set, and whether a notice was given.
        self._shared = shared(torch.zeros(3, dtype=torch.int64, device="cpu"))
        self._visits = None
        if self.seed is None and self.goes_in_cycles:
            self._visits = shared(torch.zeros(len(self), dtype=torch.int32, device="cpu"))

    @property
    def goes_in_cycles(self) -> bool:
        """Whether one epoch gives only a part of what the dataset holds."""
        return self.builder.has_stored_draws

    # Samples

    def __len__(self) -> int:
        return len(self.rows) * self.repeat

    def __iter__(self) -> Iterator[Sample]:
        # Without this method, Python would take an `IndexError` in a transform for the end.
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Sample:
        index, fetch = self._checked(index), loader_fetch()
        try:
            return self.sample(index, fetch) if fetch else self._sample_alone(index)
        except StopIteration as error:  # A DataLoader would take it for the end of the epoch.
            raise RuntimeError(f"sample {index} of {self.name} raised StopIteration") from error

    def plan(self, index: int) -> ClipPlan:
        """The frames and the view of a sample's first clip, without decoding them."""
        source, index, fetch = self.locate(self._checked(index), Fetch(self.epoch))
        return source.builder.plan(source.rows[index % len(source.rows)], source.rng(index, fetch))

    def set_epoch(self, epoch: int) -> None:
        """With a seed, choose which epoch's randomness the samples get."""
        state = self._shared.numpy()  # Torch refuses to change a tensor from `inference_mode`.
        state[:2] = check.integer("epoch", epoch, least=0), state[1] + 1

    @property
    def epoch(self) -> int:
        return int(self._shared.numpy()[0])

    @property
    def times_epoch_set(self) -> int:
        return int(self._shared[1])

    def is_first_notice(self) -> bool:
        """Return true the first time that any process asks, so that a notice is given once."""
        state = self._shared.numpy()
        is_first = not state[2]
        state[2] = 1
        return is_first

    def _checked(self, index: int) -> int:
        if isinstance(index, slice | list | tuple | range):
            hint = "dataset.select(indices), or torch's Subset, takes several"
            raise TypeError(f"a dataset takes one index, not {index!r:.60}; {hint}")
        index = operator.index(index)
        count = len(self)
        if not -count <= index < count:
            raise IndexError(f"there is no sample {index}; {self.name} has {count}")
        return index % count

    def _sample_alone(self, index: int) -> Sample:
        """Load a sample that no `zoo.loader` asked for, and give the warnings that one would."""
        fetch = own_fetch(self._epoch_for(index))
        try:
            return self.sample(index, fetch)
        finally:
            for problem in fetch.failures:
                if not fetch.skipped and problem.path not in self._warned:
                    self._warned.add(problem.path)
                    warn_of_bad_row(problem)
            if fetch.notices and self.is_first_notice():
                warn(fetch.notices[0])

    def _epoch_for(self, index: int) -> int:
        """With no seed and no `set_epoch`, move an index on to a new epoch each time it is loaded.

        Otherwise a plain DataLoader would never get past the first epoch of a cycle.
        """
        if self._visits is None or self.times_epoch_set:
            return self.epoch
        visits = self._visits.numpy()
        count = int(visits[index])
        visits[index] += 1
        if dist.is_available() and dist.is_initialized():  # Each rank counts only its own visits.
            count = count * dist.get_world_size() + dist.get_rank()
        return self.epoch + count

    def sample(self, index: int, fetch: Fetch) -> Sample:
        """Load an index's row, or a replacement if that is bad."""
        count, rng = len(self.rows), self.rng(index, fetch)
        pools = fetch.pools or [range(count)]
        if self.builder.has_stored_draws:
            visit = fetch.epoch * self.repeat + index // count + sum(fetch.draw)
            fetch = replace(fetch, visit=visit)
        return self._row_or_replacement(index % count, pools, self.on_error, rng, fetch)

    def _row_or_replacement(
        self, number: int, pools: Sequence[Pool], on_error: str, rng: Generator, fetch: Fetch
    ) -> Sample:
        """Build a row's sample, and apply `on_error` if it is bad."""
        most = _MOST_FAILURES_WHEN_SKIPPING if on_error == "skip" else _MOST_FAILURES
        failed, others = 0, replacements(number, pools, most, rng)
        while True:
            try:
                return self.build(number, rng, failed > 0, fetch)
            except (DecodeError, MetadataError) as error:
                if on_error == "raise" or error.from_transform:
                    raise
                fetch.failures.append(self.problem(number, error))
                if on_error == "skip" and not fetch.fills:
                    fetch.skipped.append(error)
                    raise
                failed += 1
                number = next(others, -1) if failed < most else -1
                if number < 0:
                    last = type(error)(f"{failed} rows in a row failed to load; the last: {error}")
                    last.kind = error.kind
                    raise last from error

    def build(self, number: int, rng: Generator, replaced: bool, fetch: Fetch) -> Sample:
        row = Row(self.rows[number])
        fetch.begin(f"{row['path']} (row {number})")
        with self.builder.pipeline.opener.access(), self.blaming(number):
            access = files.current_access()
            access.tables = self.table_versions
            access.shard_turn = None if replaced else fetch.shard_turn
            return self.builder(row, number, rng, replaced, fetch)

    def rng(self, index: int, fetch: Fetch) -> Generator:
        seed = fetch.seed if self.seed is None else self.seed
        if seed is None:
            with random.turns.of_transforms:  # Or the draw may come from another thread's seed.
                return random.or_from_torch(None)
        again = fetch.draw if any(fetch.draw) else ()
        return random.generator(seed, random.Purpose.SAMPLE, fetch.epoch, index, *again)

    def blaming(self, number: int) -> AbstractContextManager[None]:
        """Name the row in errors, if its segment or a field's cell may be at fault."""
        may_be_at_fault = self.builder.time_column or self.builder.timing or self.builder.field_keys
        if may_be_at_fault or "frame_range" in self.rows.table.columns:
            return self.rows.blaming(number)
        return nullcontext()

    def problem(self, number: int, error: DecodeError | MetadataError) -> Problem:
        """Describe why a row failed to load."""
        path = self.rows[number]["path"] or f"row {number}"
        return Problem.of(path, error, lambda: self.row_id(number))

    def row_id(self, number: int) -> str:
        return self.ids.of(self.rows.take([number]))[0]

    # Rows

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows, with absolute paths. It is a copy: changing it changes no sample."""
        return self.rows.to_pandas()

    @property
    def sources(self) -> tuple["Dataset", ...]:
        """The datasets that have the rows: this one, or those in a mix."""
        return (self,)

    def by_name(self) -> dict[str, "Dataset"]:
        """The sources by their names in a mix. Any other dataset has the name `""`."""
        return {"": self}

    @property
    def row_count(self) -> int:
        return sum(len(source.rows) for source in self.sources)

    @property
    def has_windows(self) -> bool:
        return self.before_windows is not None

    def rows_at(self, epoch: int, indices: Numbers) -> Numbers:
        """The row of `table` that each index stands for."""
        return indices % len(self.rows)

    def locate(self, index: int, fetch: Fetch) -> tuple["Dataset", int, Fetch]:
        """The source of an index, and what that source is asked for."""
        return self, index, fetch

    def column(self, name: str) -> "pd.Series[Any]":
        """A column of `table`, or else of the user's own table."""
        found = column_among(name, self.rows.names)
        if found is not None:
            return self.rows.to_pandas([found])[found]
        table = self.origin.every_column()
        found = column_among(name, list(table.columns))
        if found is None:
            raise check.unknown(f"column of {self.name},", name, [*table, *self.rows.added])
        return table[found].iloc[self.rows.positions].reset_index(drop=True)

    def every_column(self) -> pd.DataFrame:
        """The columns that `where` sees."""
        table = self.origin.every_column().iloc[self.rows.positions].reset_index(drop=True)
        return table.assign(**{name: x.to_pandas() for name, x in self.rows.added.items()})

    def media_files(self) -> Iterator[tuple[str, Rows, int]]:
        """Each file, with a row that names it: one of `rows`, or of a table of stills."""
        for path, owner, rows, number in self.builder.file_uses(self.rows):
            if not owner.aligned:
                yield path, rows, number

    @cached_property
    def identity(self) -> str:
        """A text that is the same for the same files under any root. Loader states store it."""
        digest = hashlib.sha256()
        for lines in self.rows.path_lines(files.as_stored(self.root)):
            digest.update(lines)
        return (
            f"{self.name}, {len(self)} samples, seed {self.seed}, files {digest.hexdigest()[:12]}"
        )

    @cached_property
    def row_digest(self) -> str:
        """A digest of what the row ids say besides the files. Loader states store it."""
        return " ".join(source.ids.digest(source.rows) for source in self.sources)

    # Robots

    @property
    def fps(self) -> float:
        """The steps in a second of a robot's episodes."""
        return self._robot("fps").fps

    @property
    def stats(self) -> dict[str, dict[str, Any]]:
        """By key, the statistics of the episodes that were loaded, whichever rows are selected."""
        robot = self._robot("stats")
        with self.builder.pipeline.opener.access():
            return deepcopy(robot.stats)

    def unnormalize(
        self, key: str, values: Any, source: str | Sequence[str] | None = None
    ) -> torch.Tensor:
        """Undo `normalize` on values of a key, with any leading axes. Padding stays as it is.

        A mix needs `source`: a name, or one for each entry of a batch.
        """
        if source is not None:
            raise check.no_effect("source", "on a dataset that is no mix")
        return self._robot("unnormalize").unnormalize(key, torch.as_tensor(values))

    def _robot(self, member: str) -> HasStats:
        for finish in self.builder.finishes:
            if hasattr(finish, "unnormalize"):
                return cast(HasStats, finish)
        raise AttributeError(f"{self.name} has no {member}; a dataset of a robot, as lerobot, has")

    # Other datasets

    def select(self, rows: Any) -> Self:
        """A dataset of those rows of `table`, given by their numbers or by a mask."""
        return self._at_this_epoch(self.take(row_numbers(rows, self.row_count)))

    def where(self, query: str | Callable[[pd.DataFrame], Any]) -> Self:
        """A dataset of the rows that match, as for the option `where`."""
        return self.select(rows_matching(self, query))

    def split(self, *shares: float, by: str | None = None, seed: int = 0) -> list[Self]:
        """Disjoint datasets that cover this one.

        Rows with one value in the column `by` stay together. By default, rows that share frames
        do, and those that the dataset knows to be related, such as the steps of an episode.
        """
        groups = related_rows(self.sources) if by is None else groups_of(self.column(by))
        return [self.select(rows) for rows in split_rows(groups, shares, seed)]

    def with_columns(self, columns: Mapping[str, Any] | pd.DataFrame) -> Self:
        """The same rows with more columns, each of which has a value for each row of `table`."""
        checked = new_columns(columns, self.row_count)
        return self._at_this_epoch(self._with_columns(checked))

    def with_options(self, **options: Any) -> Self:
        """The same rows, with these options in place of or beside the earlier ones.

        It calls the dataset's function again, as that makes the sampler and the transform.
        """
        return self._at_this_epoch(self._with_options(options))

    def take(self, numbers: Numbers) -> Self:
        """Like `select`, for row numbers that need no check."""
        windows = None
        if self.has_windows:
            windows = numbers if self.chosen_windows is None else self.chosen_windows[numbers]
        return replace(self, rows=self.rows.take(numbers), chosen_windows=windows).held_out_if_all()

    def held_out_if_all(self) -> Self:
        """This dataset, as an evaluation if all its rows are validation or test rows."""
        if not (self.held_out and self.held_out.mask[self.rows.positions].all()):
            return self
        builder = replace(self.builder, pipeline=self.held_out.pipeline)
        return replace(self, builder=builder, train=False, held_out=None)

    def without_windows(self) -> "Dataset":
        """The rows that the windows were cut from, for tools that work on whole files."""
        if self.before_windows is None:
            return self
        return self.before_windows.take(np.unique(self.rows.arrow(SOURCE_ROW).cells))

    def on_one_thread(self) -> Self:
        """A copy for work that is already spread over processes."""
        pipeline = self.builder.pipeline
        pipeline = replace(pipeline, opener=replace(pipeline.opener, threads=1))
        return replace(self, builder=replace(self.builder, pipeline=pipeline))

    def with_field(self, key: str, added: Field) -> Self:
        """The same rows with one more field, which runs last."""
        builder = replace(self.builder, aligned={**self.builder.aligned, key: added})
        return replace(self, builder=builder, added_fields=(*self.added_fields, key))

    def refuse_reserved(self, names: Collection[str]) -> None:
        """Refuse new columns or keys that would replace one with which samples are loaded."""
        for source in self.sources:
            builder = source.builder
            reserved = {*KEYS, *CUT_COLUMNS, FAULT, builder.time_column, *source.other_file_columns}
            reserved.update(builder.embedded, builder.lists_as_tensors, builder.keys)
            reserved.update(x.column for x in builder.fields.values())
            if source.has_windows:
                reserved.add(SOURCE_ROW)
            if builder.time_column:
                reserved.update(("start", "end"))
            for name in reserved.intersection(names):
                raise OptionError(
                    f"cannot set {name!r}, which {source.name} needs to load a sample; choose "
                    "another name"
                )

    def _with_columns(self, columns: pd.DataFrame) -> Self:
        builder = self.builder
        self.refuse_reserved(list(map(str, columns)))
        labels = {"label", "label_name"}
        if labels <= set(self.rows.names) and len(labels & set(columns)) == 1:
            raise OptionError(
                "with_columns must replace 'label' and 'label_name' together, or they would "
                "disagree; give both, or choose another name"
            )
        keys = {name: name for name in map(str, columns) if not name.startswith("_")}
        return replace(
            self,
            rows=self.rows.with_columns({str(name): columns[name] for name in columns}),
            builder=replace(builder, passed_through=builder.passed_through | keys),
            added_columns=tuple(dict.fromkeys([*self.added_columns, *columns])),
        )

    def _with_options(self, options: dict[str, Any]) -> Self:
        from zoo._dataset.load import rebuild  # That module makes datasets, so it imports this.

        request, fixed = self.request, list(_CHOOSE_ROWS)
        if self.chosen_windows is not None or (self.has_windows and self.added_columns):
            fixed += _CHOOSE_WINDOWS
        for name in fixed:
            if name in options and name not in request.options:
                hint = "use select, or call zoo.load"
                raise OptionError(f"with_options keeps the rows, and {name} chooses them; {hint}")
        dataset = cast(Self, rebuild(request, options))
        # An option such as `classmap` may change the classes, but an edit of the files must not.
        if dataset.classes != self.classes and rebuild(request, {}).classes != self.classes:
            raise OptionError(f"the classes of {self.name} have changed; call zoo.load instead")
        if not self.added_columns:
            return dataset
        rows = self.rows
        if dataset.has_windows and not self.has_windows:
            rows = rows.take(dataset.rows.column(SOURCE_ROW))
        dataset = dataset.with_columns(rows.to_pandas(self.added_columns))
        for key in self.added_fields:
            dataset = dataset.with_field(key, self.builder.aligned[key])
        return dataset

    def _at_this_epoch(self, other: Self) -> Self:
        other._shared.numpy()[0] = self.epoch
        return other

    # The call that made it

    @property
    def options(self) -> Mapping[str, Any]:
        """The options that have an effect, each with its given or default value."""
        return MappingProxyType(self.origin.options.get())

    @property
    def request(self) -> Request:
        """The call that would load exactly these rows again."""
        rows = self.rows if self.before_windows is None else self.before_windows.rows
        chosen = Chosen(self.ids, rows.positions, self.chosen_windows)
        return replace(self.origin.request.get(), chosen=chosen)

    @property
    def recipe(self) -> Recipe:
        """The recipe with all its rows, also those that were dropped, and with any added columns."""
        recipe = self.origin.recipe()
        if not self.added_columns:
            return recipe
        added = self.rows.to_pandas(self.added_columns).set_axis(self.rows.positions)
        added = added[~added.index.duplicated()].astype(object)
        added = added.reindex(range(len(recipe.table))).set_axis(recipe.table.index)
        theirs = recipe.user_table
        if theirs is not None:
            theirs = theirs.drop(columns=list(added), errors="ignore")
        return replace(recipe, table=recipe.table.assign(**added), user_table=theirs)

    def __repr__(self) -> str:
        pipeline, output = self.builder.pipeline, self.builder.output
        shown = {
            "root": without_secrets(self.root),
            "sampler": pipeline.sampler,
            "transform": Chain(pipeline.steps),
            "output": output.kind,
            "layout": output.layout,
        }
        if pipeline.named:
            del shown["transform"]
        if not self.builder.media:
            shown = {"root": shown["root"]}
        for name in _SHAPE_A_SAMPLE:
            value = self.origin.option(name)
            if value is not None and value is not False:
                shown[name] = value
        if self.builder.field_keys:
            shown["fields"] = self.builder.field_keys
        parts = [f"{len(self):,} samples"]
        if self.classes:
            parts.append(f"{len(self.classes)} classes")
        parts += [f"{name}={value!r}" for name, value in shown.items()]
        return f"<{self.name}: {', '.join(parts)}>"

    # Copies

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shared = shared(self._shared)
        if self._visits is not None:
            self._visits = shared(self._visits)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__({**self.__getstate__(), "_shared": self._shared.clone()})
        return twin


def shared(tensor: torch.Tensor) -> torch.Tensor:
    """Put a tensor in shared memory, so that running workers see its changes."""
    # If no shared memory is left, there can be no workers either.
    with suppress(RuntimeError, OSError):
        return tensor if tensor.is_shared() else shared_copy(tensor)
    return tensor


class Origin:
    """The call that made a dataset, its options in force, and its recipe with the tables in Arrow."""

    def __init__(
        self,
        request: Request,
        options: dict[str, Any],
        recipe: Recipe,
        renamed: Mapping[str, str] | None,
    ) -> None:
        tables = {}
        for name in ("table", "user_table", "still_table"):
            if isinstance(getattr(recipe, name), pd.DataFrame):
                tables[name] = ArrowTable.of(getattr(recipe, name))
        self.tables = _IfItPickles(tables)
        self.request = _IfItPickles(replace(request, chosen=None))
        self.options = _IfItPickles(options)
        without_tables: dict[str, Any] = dict.fromkeys(tables)
        self._recipe = _IfItPickles(replace(recipe, **without_tables))
        self._renamed = dict(renamed or {})

    def option(self, name: str) -> Any:
        """An option's value, or `None` if it is not in force or this copy has lost its options."""
        return None if self.options.is_lost else self.options.get().get(name)

    def recipe(self) -> Recipe:
        """The recipe as the dataset's function gave it."""
        frames: dict[str, Any] = {name: x.to_pandas() for name, x in self.tables.get().items()}
        return replace(self._recipe.get(), **frames)

    def arranged(self, dataset: Dataset) -> Dataset:
        """Apply the recipe's `arrange`."""
        arrange = self._recipe.get().arrange
        return dataset if arrange is None else cast(Dataset, arrange(dataset))

    def every_column(self) -> pd.DataFrame:
        """The columns that `where` sees, for all rows of the recipe."""
        tables = self.tables.get()
        theirs = tables["user_table"].to_pandas() if "user_table" in tables else None
        return joined(tables["table"].to_pandas(), theirs, self._renamed)


class _IfItPickles(Generic[T]):
    """Holds a value that no sample needs, so that it cannot keep a dataset from being pickled.

    A worker does not get the value. Any other copy gets it as bytes, and unpickles those only on
    use, so that it loads even where the dataset's function cannot be imported.
    """

    def __init__(self, value: T | bytes | None) -> None:
        self._value = value

    @property
    def is_lost(self) -> bool:
        return self._value is None

    def get(self) -> T:
        if self._value is None:
            raise OptionError(
                "this copy of the dataset has lost its options, as they do not pickle or were not "
                "sent to this process; use the dataset that zoo.load gave, or call that here"
            )
        return cast(T, pickle.loads(self._value)) if isinstance(self._value, bytes) else self._value

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._value, bytes | None):
            return type(self), (self._value,)
        if get_spawning_popen() is None:
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                return type(self), (pickle.dumps(self._value),)
        return type(self), (None,)
