"""Foresees the shapes of a dataset's samples from its probed files, without decoding them."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

from zoo._clip.plan import ClipPlan, Cut, FileFacts
from zoo._rows.probe import Facts, file_of, probe
from zoo._rows.rows import Rows
from zoo._sample.builder import SampleBuilder
from zoo_core import DecodeError

T = TypeVar("T")
Shape = tuple[int, int, int]
"""`(T, H, W)`."""
_MOST_CACHED = 20_000


class BucketKey(NamedTuple):
    """What one field will give for a row. Rows share a bucket if all their keys are equal."""

    shape: Shape | None = None
    """The shape of the value, if that is a clip."""
    details: Hashable = None


class Forecast:
    """The counterpart of `SampleContext` for buckets: fields ask it about files and plans."""

    def __init__(self, builder: SampleBuilder, rows: Rows) -> None:
        self.builder = builder
        self.row: Mapping[str, Any] = {}
        self.plan: ClipPlan | None = None
        """The plan of the row's first clip, once a field has planned it."""
        self.plan_key = ""
        """Equal for rows whose `plan` is equal, apart from its path."""
        self._fields = list(builder.fields.values())
        self._output_key = BucketKey(details=(builder.output.kind, builder.output.layout))
        self._cache: dict[Hashable, Any] = {}

        paths: dict[bool, list[str]] = {}
        for column in builder.media.values():
            as_audio = column.audio_rate is not None
            paths.setdefault(as_audio, []).extend(column.named_files(rows, builder).paths)
        self._facts = {
            as_audio: probe(builder.pipeline.opener, list(dict.fromkeys(found)), as_sound=as_audio)
            for as_audio, found in paths.items()
        }

    def keys_of(self, row: Mapping[str, Any]) -> tuple[BucketKey, ...]:
        self.row, self.plan = row, None
        keys = [field.forecast(self) for field in self._fields]
        return (*filter(None, keys), self._output_key)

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

    def output_plan(self, path: str, cut: Cut) -> ClipPlan:
        """Return a plan with the shape of a file's clips. Files with equal facts share one."""
        key = repr((self.facts(path), cut))
        plan = self.cached(key, lambda: self.builder.pipeline.output_plan(self.describe(path), cut))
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
