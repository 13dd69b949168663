"""Gives each field the plan of each view of a sample's first clip, and stacks what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, auto
from numbers import Number
from typing import Any, ClassVar, NoReturn, cast

import numpy as np
import torch
from numpy.typing import NDArray

from zoo._clip.motion import moves_pixels
from zoo._clip.parts import Part, Steps, offers
from zoo._clip.pipeline import Clip, Pipeline
from zoo._clip.plan import ClipPlan
from zoo._dataset.recipe import Row
from zoo._rows.cells import column_among, is_blank, names_in
from zoo._sample.source import Source
from zoo_core import MetadataError, OptionError, VideoInfo, View

Function = Callable[[Row, ClipPlan], Any]


class FieldKind(Enum):
    """What the tools need to know of a field."""

    FRAMES = auto()
    MASK = auto()
    BOXES = auto()
    PER_FRAME = auto()


class BadCell(Exception):
    """A field raises this with the cause, and gets the row and the column added."""


@dataclass(frozen=True)
class Field(ABC):
    """The base of `zoo.fields`. It is given all views at once, so that it reads a file once."""

    column: str
    _: KW_ONLY
    optional: bool = False
    """Whether an empty cell leaves the key out."""
    _kind: ClassVar[FieldKind]

    def __post_init__(self) -> None:
        if not isinstance(self.column, str):
            raise OptionError(f"{type(self).__name__} takes a column's name, not {self.column!r}")

    def __call__(self, row: Mapping[str, Any], clip: ClipPlan) -> Any:
        clips = [replace(clip, indices=indices) for indices in np.atleast_2d(clip.indices)]
        return for_views(self, row, clips, stacked=clip.indices.ndim == 2)

    @abstractmethod
    def _values(self, cell: Any, clips: list[ClipPlan], source: Source) -> list[Any]:
        """One for each view."""

    def _files(self, cell: Any) -> list[str]:
        """The files that a cell names."""
        return names_in(cell)

    def _path(self, cell: Any, source: Source) -> str:
        if len(names := self._files(cell)) != 1:
            raise BadCell("it is empty" if is_blank(cell) else f"{cell!r:.80} is not one path")
        return source.locate(self.column, names[0])


# These are functions because a public attribute of a field would have to stay for ever.
def kind_of(field: Field) -> FieldKind:
    return field._kind  # noqa: SLF001


def files_of(field: Field, cell: Any) -> list[str]:
    return field._files(cell)  # noqa: SLF001


def cell_of(field: Field, row: Mapping[str, Any]) -> Any:
    if (column := column_among(field.column, row)) is None:
        raise MetadataError(f"{field!r}: there is no such column; the columns are {list(row)}")
    return row[column]


def for_views(
    field: Function, row: Mapping[str, Any], clips: list[ClipPlan], *, stacked: bool
) -> Any:
    if isinstance(field, Field):
        source = Source.of(row)
        with nullcontext() if source.is_lent else source:
            try:
                values = field._values(cell_of(field, row), clips, source)  # noqa: SLF001
            except BadCell as error:
                cause = f"the row of {clips[0].path}, column {field.column!r}: {error}"
                raise MetadataError(cause) from None
    else:
        values = [field(cast(Row, row), clip) for clip in clips]
    values = [_as_tensor(value) if isinstance(value, np.ndarray) else value for value in values]
    if not stacked:
        return values[0]
    if all(isinstance(value, Number | np.bool_) for value in values):
        return _as_tensor(np.array(values))
    are_alike = all(torch.is_tensor(x) and x.shape == values[0].shape for x in values)
    return torch.stack(values) if are_alike else values


def _as_tensor(array: np.ndarray) -> Any:
    try:
        return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    except TypeError:  # Torch has no such type.
        return array.tolist()


def plans_of(clip: Clip, pipeline: Pipeline) -> list[ClipPlan]:
    """For each view, its frames and all that the steps did to its geometry."""
    plan, shape, steps = clip.plan, tuple(clip.views[0].shape), pipeline.steps
    if len(clip.traces) != len(clip.views) or shape[0] != plan.indices.shape[-1]:
        _refuse(steps, f"the number of frames or views, to the shape {shape}")
    views = [_joined(x.moves, view.shape[-2:], steps) for x, view in zip(clip.traces, clip.views)]
    may_move = any(getattr(x.function, "moves_pixels", True) for x in _unplanned(clip.rest))
    if may_move and isinstance(views[0], View):
        if (key := len(clip.rest)) not in pipeline.moving:
            given = (shape[0], 3, *clip.traces[0].moves[0].shape)
            pipeline.moving[key] = moves_pixels(clip.rest, given)
        if pipeline.moving[key]:
            views = [cast(View, _UnknownView(steps, "the places of pixels"))] * len(views)
    return [replace(plan, indices=x.indices, view=view) for x, view in zip(clip.traces, views)]


def nearest_pixels(values: NDArray[Any], view: View, info: VideoInfo) -> NDArray[Any]:
    """A view of `(..., H, W)` that blends no values. They may have another size than the video."""
    corners = np.array([0, info.width]), np.array([0, info.height])
    (left, right), (top, bottom) = view.map_points(*corners)
    for axis, start, end in ((-2, top, bottom), (-1, left, right)):
        shares = (np.arange(view.shape[axis]) + 0.5 - start) / (end - start)
        values = values.take(
            (shares * values.shape[axis] + 1e-9).astype(np.int64), axis, mode="clip"
        )
    return values


def _joined(moves: Sequence[View], shape: Sequence[int], steps: Steps) -> View:
    view = moves[0]
    for move in (*moves[1:], View.whole(*shape)):
        if (given := _source_size(move)) != view.shape:
            return cast(View, _UnknownView(steps, f"the size from {view.shape} to {given}"))
        view = _then(view, move)
    return view


def _source_size(view: View) -> tuple[int, int]:
    return _source_size(view.before) if view.before else (view.rows.source, view.columns.source)


def _then(view: View, move: View) -> View:
    """`view`, followed by a view of its result."""
    view = _then(view, move.before) if move.before else view
    rows, columns = move.rows.box, move.columns.box
    view = view.cropped(
        rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start
    )
    view = view.scaled(*move.size, move.interpolation) if move.scales else view
    view = view.cropped(move.rows.first, move.columns.first, *move.shape)
    return view.flipped() if move.flip else view


@dataclass(frozen=True)
class _UnknownView:
    """An error only for a field that looks at it. One that needs just the frames goes on."""

    steps: Steps
    change: str

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(self.steps, self.change)


def _unplanned(steps: Steps) -> list[Part]:
    methods = ("plan_view", "plan_views")
    return [step for step in steps if not any(offers(step.function, x) for x in methods)]


def _refuse(steps: Steps, change: str) -> NoReturn:
    raise OptionError(
        f"the transform {' or '.join(map(repr, _unplanned(steps)))} changes {change}, and fields or "
        "depth cannot follow it; crop, scale and flip with zoo.transform(...), or give your step a "
        "method plan_view"
    )
