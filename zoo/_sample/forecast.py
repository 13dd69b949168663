"""Foresees the shapes of a dataset's samples from its probed files, without decoding them."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import ClipPlan, Cut, FileFacts
from zoo._rows.probe import Facts, file_of, probe
from zoo._rows.rows import Rows
from zoo._sample.builder import SampleBuilder
from zoo_core import DecodeError

if TYPE_CHECKING:
    from zoo._sample.field import Field

T = TypeVar("T")
Shape = tuple[Any, ...]
"""`(T, H, W)` of a clip or a latent, or the shape of another tensor."""
LATENT_AXES = 4
"""A tensor with at least so many axes is taken for a video's latent, `(..., C, T, H, W)`."""
_MOST_CACHED = 20_000


class BucketKey(NamedTuple):
    """What one field will give for a row. Rows share a bucket if all their keys are equal."""

    shape: Shape | None = None
    """What a function as `batch_size` is given."""
    details: Hashable = None
    axes: tuple[int, ...] | None = None
    """The whole shape of the value, if that is a tensor and no clip."""

    @classmethod
    def of_tensor(cls, shape: Sequence[int]) -> "BucketKey":
        """Return the key of a tensor. A latent counts by its `(T, H, W)`, as a clip does."""
        axes = tuple(map(int, shape))
        return cls(axes[-3:] if len(axes) >= LATENT_AXES else axes, axes=axes)

    @classmethod
    def of_plan(cls, plan: ClipPlan, still_count: int = 0) -> "BucketKey":
        """Return the key of a clip, with so many stills appended to it."""
        views, count = plan.indices.shape[:-1], plan.indices.shape[-1]
        return cls((count + still_count, *plan.view.shape), views)


class Forecast:
    """The counterpart of `SampleContext` for buckets: fields ask it about files and plans."""

    def __init__(
        self,
        builder: SampleBuilder,
        rows: Rows,
        padded: Collection[str] = (),
        *,
        allow_pickle: bool = False,
    ) -> None:
        self.builder = builder
        self.padded = padded
        """The keys that the loader pads, whose first axis must not split buckets."""
        self.key = ""
        """The key under which the field that is being asked was given."""
        self.row: Mapping[str, Any] = {}
        self.plan: ClipPlan | None = None
        """The plan of the row's first clip, once a field has planned it."""
        self.plan_key = ""
        """Equal for rows whose `plan` is equal, apart from its path."""
        self._fields = builder.fields
        self._output_key = BucketKey(details=(builder.output.kind, builder.output.layout))
        self._cache: dict[Hashable, Any] = {}

        paths: dict[bool, list[str]] = {}
        for column in builder.media.values():
            as_audio = column.audio_rate is not None
            paths.setdefault(as_audio, []).extend(column.named_files(rows, builder).paths)
        probed = partial(probe, builder.pipeline.opener, allow_pickle=allow_pickle)
        self._facts = {
            as_audio: probed(list(dict.fromkeys(found)), as_sound=as_audio)
            for as_audio, found in paths.items()
        }

    def keys_of(self, row: Mapping[str, Any]) -> tuple[BucketKey, ...]:
        """Return all that a row must share with the others of its bucket."""
        keys = []
        for field in self._fields_for(row):
            key = field.forecast(self)
            if key and self.key in self.padded:
                own = field.forecast_key(self.key, self) or BucketKey()
                key = self._without_length(key._replace(axes=own.axes))
            keys.append(key)
        return (*filter(None, keys), self._output_key)

    def keys_by(self, name: str, row: Mapping[str, Any]) -> tuple[BucketKey, ...] | None:
        """Return what sets the shape of one key of a row's sample, or `None` if it lacks that."""
        for field in self._fields_for(row):
            field.forecast(self)  # This plans the clip that later fields are aligned with.
            key = field.forecast_key(name, self)
            if key is None:
                continue
            if name in self.padded:
                key = self._without_length(key)
            return (key, self._output_key) if key.axes is None else (key,)
        return None

    def _fields_for(self, row: Mapping[str, Any]) -> Iterator["Field"]:
        """Turn to a row, and then to each field in the order in which they run."""
        self.row, self.plan = row, None
        for key, field in self._fields.items():
            self.key = key
            yield field

    def _without_length(self, key: BucketKey) -> BucketKey:
        """Return the key of a value whose first axis is padded."""
        if key.axes is not None:
            return BucketKey(None if key.shape == key.axes else key.shape, axes=key.axes[1:])
        if key.shape and self.builder.output.layout.startswith("T"):
            return BucketKey(details=key.shape[1:])
        return BucketKey(key.shape)

    @property
    def names(self) -> list[str]:
        """The keys whose shapes can be foreseen: those of the fields, and those in `.pth` files."""
        facts = (x for x in self._facts.get(False, {}).values() if isinstance(x, dict))
        in_files = [name for x in facts for name, _ in x.get("named_shapes", ())]
        return self.builder.keys or list(dict.fromkeys(in_files))

    def facts(self, path: str, *, as_audio: bool = False) -> Facts:
        """Return what the probe found in a file, or raise the error that it met."""
        facts = self._facts[as_audio][path]
        if isinstance(facts, DecodeError):
            raise facts
        return facts

    def has_facts(self, path: str) -> bool:
        return isinstance(self._facts[False].get(path), dict)

    def describe(self, path: str) -> FileFacts:
        return file_of(path, self.facts(path))

    def output_plan(self, pipeline: Pipeline, path: str, cut: Cut, name: str = "") -> ClipPlan:
        """Return a plan with the shape of a file's clips. Files with equal facts share one.

        `name` tells the pipeline of a camera or of a named view from the dataset's own.
        """
        key = repr((self.facts(path), cut, name))
        plan = self.cached(key, lambda: pipeline.output_plan(self.describe(path), cut))
        if self.plan is None:
            self.plan, self.plan_key = plan, key
        return plan

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._cache:
            if len(self._cache) >= _MOST_CACHED:  # A plan holds the times of all its file's frames.
                self._cache.clear()
            self._cache[key] = compute()
        value: T = self._cache[key]
        return value
