"""`Field`, the one way to add a key to a sample."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Number
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from PIL import Image

from zoo._clip.output import Output
from zoo._clip.pipeline import Clip
from zoo._clip.plan import ClipPlan
from zoo._clip.video import Video, in_chunks
from zoo._rows.files import NamedFiles
from zoo._rows.recipe import Row, Sample
from zoo._rows.rows import Rows
from zoo._sample.alignment import plans_of
from zoo._sample.builder import SampleBuilder
from zoo._sample.context import SampleContext, current_context
from zoo._sample.forecast import BucketKey, Forecast
from zoo_core import MetadataError, OptionError, PluginError, View
from zoo_kit import files
from zoo_kit.cells import column_among, is_blank, names_in
from zoo_kit.readers import beat

Storage = Literal["exact", "recoded", "either"]


@dataclass(frozen=True)
class Field:
    """Adds a key to each sample, from a column of the table.

    A subclass writes `read`, whose value is aligned with the row's first clip. If its cells are
    paths, it also sets `names_files = True`; `missing`, `check` and `prepare` then cover the files.

    The manual shows the members down to `draw`. The later ones are what `zoo` asks of a field, and
    its own fields for media, operators, audio and timestamps override those.
    """

    column: str
    _: KW_ONLY
    optional: bool = False
    """Whether an empty cell omits the key."""

    names_files = False
    """Whether the cells are paths. Otherwise they are data, which stays out of the sample."""
    extra_keys: ClassVar[tuple[str, ...]] = ()
    """The further keys that it adds: `"visible"` stands for `<key>_visible`.

    With these, `read` returns a tuple of the value and then each of them, and `draw` is given one.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.column, str):
            raise OptionError(f"{type(self).__name__} takes a column's name, not {self.column!r}")

    def read(self, cell: Any, clip: ClipPlan, context: SampleContext) -> Any:
        """Return the value for one view of the clip. Raise `MetadataError` for a bad cell."""
        raise PluginError(f"the field {type(self).__name__} must define read or read_views")

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        """Return a value for each view. Override this to read a file once for all of them."""
        return [self.read(cell, clip, context) for clip in clips]

    def files(self, cell: Any) -> list[str]:
        """Return the files and folders that a cell names, as it spells them."""
        return names_in(cell) if self.names_files else []

    def shape(self, cell: Any, clip: ClipPlan) -> Hashable:
        """Return what sets the value's shape, besides the clip. A bucket's rows agree in it."""
        return None

    def draw(self, frames: list[Image.Image], value: Any) -> list[Image.Image]:
        """Return the frames of one view with its value drawn over them, for `preview`."""
        return frames

    def __call__(self, row: Mapping[str, Any], clip: ClipPlan) -> Any:
        """Read the field for any plan. Outside a dataset, paths start at the working directory."""
        clips = [replace(clip, indices=indices) for indices in np.atleast_2d(clip.indices)]
        context = current_context()
        if context is not None and context.row is row:
            values = self.values(clips, context)
        else:
            with SampleContext(SampleBuilder.standalone(), Row(row)) as context:
                values = self.values(clips, context)
        parts = self._by_key(values, stacked=clip.indices.ndim == 2)
        return tuple(parts) if self.extra_keys else parts[0]

    # Building a sample

    aligned: ClassVar[bool] = True
    """Whether it is aligned with the first clip. The other fields load media, and run first."""
    loads_clips: ClassVar[bool] = False
    """Whether its clips come from the dataset's pipeline, so that plans describe them."""
    must_stack: ClassVar[bool] = False
    """Whether values of different shapes in one batch are an error, and not a list."""

    @property
    def stored_draws(self) -> int:
        """How many stored values a row has, of which each visit gives the next."""
        return 1

    def keys(self, key: str) -> list[str]:
        """Return the keys that it adds to a sample when it is given under `key`."""
        return [key, *(f"{key}_{name}" for name in self.extra_keys)]

    def cell(self, row: Mapping[str, Any]) -> Any:
        column = column_among(self.column, row)
        if column is None:
            raise MetadataError(f"{self!r}: there is no such column; the columns are {list(row)}")
        return row[column]

    def add_to_sample(self, key: str, context: SampleContext) -> None:
        """Add the field's keys. Where a list of videos leads the row, each key is a list too."""
        if self.optional and is_blank(self.cell(context.row)):
            return
        if context.clip is not None:
            context.sample.update(self.entries(key, context.clip, context))
        elif context.listed_clips:
            results = [self.entries(key, clip, context) for clip in context.listed_clips]
            for name in self.keys(key):
                context.sample[name] = [result[name] for result in results]

    def after_finish(self, sample: Sample) -> None:
        """Change the field's keys to agree with what `finish` has made of the sample."""

    def entries(self, key: str, clip: Clip, context: SampleContext) -> Sample:
        """Return the field's keys and values for one clip."""
        if self.column and context.clip is None and len(context.listed_clips) > 1:
            raise MetadataError(
                f"the row of {clip.plan.path} lists {len(context.listed_clips)} clips, and the "
                f"column {self.column!r} can be aligned with only one"
            )
        values = self.values(plans_of(clip, context.builder.pipeline), context)
        return dict(zip(self.keys(key), self._by_key(values, stacked=clip.stacked)))

    def _by_key(self, values: list[Any], *, stacked: bool) -> list[Any]:
        """Turn what was read for each view into a value for each key."""
        if not self.extra_keys:
            return [_combined(values, stacked=stacked)]
        count = 1 + len(self.extra_keys)
        if not all(isinstance(value, tuple) and len(value) == count for value in values):
            raise PluginError(
                f"the field {type(self).__name__} has the extra keys {self.extra_keys}, so it "
                f"must read a tuple of {count} values"
            )
        return [_combined(list(views), stacked=stacked) for views in zip(*values)]

    def values(self, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        """Call `read_views`, and add the row and the column to its errors."""
        cell = self.cell(context.row)
        try:
            with context.running(self):
                return self.read_views(cell, clips, context)
        except MetadataError as error:
            located = MetadataError(f"the row of {clips[0].path}, column {self.column!r}: {error}")
            located.kind = error.kind
            raise located from None

    # Its files

    storage: ClassVar[Storage] = "exact"
    """Whether a prepared copy must keep its videos as they are, should recode them, or may."""

    @property
    def audio_rate(self) -> int | None:
        """The rate at which it reads audio, if it does."""
        return None

    def named_files(self, rows: Rows, builder: SampleBuilder) -> NamedFiles:
        """Return the full path of each file that the rows name, with the number of its row."""
        paths, numbers = [], []
        may_name_files = self.names_files or type(self).files is not Field.files
        for number, cell in enumerate(rows.column(self.column) if may_name_files else ()):
            for name in self.files(cell):
                paths.append(self.locate(name, builder))
                numbers.append(number)
        return NamedFiles.each_once(paths, numbers)

    def opens(self, cell: str) -> bool:
        """Whether it opens a file that is embedded in a table. Otherwise it is given the bytes."""
        return bool(self.files(cell))

    def locate(self, name: str, builder: SampleBuilder) -> str:
        """Return the full path of a file that a cell names."""
        if "://" not in name:
            name = name.replace("\\", "/")
        path = files.join(builder.files.root, name)
        return builder.pipeline.opener.locate(path, self.column if self.aligned else None)

    def files_in_folder(self, folder: str) -> list[str]:
        """Return the files that a prepared copy takes from a folder, relative to that."""
        listing = files.listing(folder)
        names = list(listing.files)
        for inner in listing.folders:
            names += [f"{inner}/{x}" for x in self.files_in_folder(files.join(folder, inner))]
        return names

    # The tools

    def forecast(self, forecast: Forecast) -> BucketKey | None:
        """Return what a row must share with the others of its bucket, if anything."""
        cell = self.cell(forecast.row)
        if self.optional and is_blank(cell):
            return BucketKey(details="left out")
        shape = None if forecast.plan is None else self.shape(cell, forecast.plan)
        if shape is None and not self.optional:
            return None
        return BucketKey(details=("given", shape))

    def forecast_key(self, name: str, forecast: Forecast) -> BucketKey | None:
        """Return what a row's value under the key `name` will be like.

        It is `None` if this field does not give that key. `forecast.key` is the field's own.
        """
        if name not in self.keys(forecast.key):
            return None
        if self.optional and is_blank(self.cell(forecast.row)):
            return None
        plan = forecast.plan
        clip = BucketKey() if plan is None else BucketKey.of_plan(plan)
        return clip._replace(details=(clip.details, self.forecast(forecast)))

    def check_files(self, video: Video, context: SampleContext, checked: set[str]) -> None:
        """Read the field for every frame of `video`, unless its files are in `checked` already."""
        paths = {self.locate(name, context.builder) for name in self.files(self.cell(context.row))}
        if paths <= checked:
            return
        checked |= paths
        for indices in in_chunks(video.info.num_frames, (video.info.height, video.info.width)):
            self.values([one_pixel_plan(video, np.array(indices))], context)
            beat()

    def as_clip(self, value: Any, output: Output) -> Any:
        """Return the value as frames that `preview` shows in a strip of their own, or `None`."""
        return None


@dataclass(frozen=True, kw_only=True)
class FunctionField(Field):
    """A plain `function(row, clip)` that was given as a field."""

    function: Callable[[Row, ClipPlan], Any]

    def cell(self, row: Mapping[str, Any]) -> Any:
        return None

    def values(self, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        return [self.function(context.row, clip) for clip in clips]


def one_pixel_plan(video: Video, indices: np.ndarray) -> ClipPlan:
    """Return a plan that reads those frames as cheaply as possible."""
    info = video.info
    view = replace(View.whole(info.height, info.width), stored_size=info.stored_size)
    return ClipPlan(video.path, info, indices, view.cropped(0, 0, 1, 1))


def _combined(values: list[Any], *, stacked: bool) -> Any:
    """Turn the values of a clip's views into one. Arrays become tensors, and alike ones stack."""
    values = [_as_tensor(value) if isinstance(value, np.ndarray) else value for value in values]
    if not stacked:
        return values[0]
    if all(isinstance(value, Number | np.bool_) for value in values):
        return _as_tensor(np.array(values))
    if all(torch.is_tensor(value) and value.shape == values[0].shape for value in values):
        return torch.stack(values)
    return values


def _as_tensor(array: np.ndarray) -> Any:
    native = np.array(array, array.dtype.newbyteorder("="), order="C")
    try:
        return torch.from_numpy(native)
    except TypeError:  # Torch has no such type, as for text.
        return array.tolist()
