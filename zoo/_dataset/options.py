"""The options that every dataset takes, and how to read a dataset function's own."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from zoo._clip.audio import checked_rate
from zoo._clip.output import DEFAULT_LAYOUT
from zoo._clip.parts import is_transform
from zoo._clip.picture import Picture
from zoo._dataset.recipe import OptionOf
from zoo_core import OptionError
from zoo_kit import check, text
from zoo_kit.files import PathLike

Function = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Common:
    reader: Annotated[str | None, "a reader's name; by default chosen for each file"] = None
    sampler: Annotated[str | Function | None, "a name or a callable: chooses the frames"] = None
    transform: Annotated[Function | None, "a part or any callable: replaces resize and crop"] = None
    layout: Annotated[str, "the order of the axes of video"] = DEFAULT_LAYOUT
    output: Annotated[str, "float (normalised), uint8 or pil"] = "float"
    resize: Annotated[str, "decoder, or reference for the published arithmetic"] = "decoder"
    seed: Annotated[int | None, "with one, a sample depends on (seed, epoch, index) alone"] = None
    short: Annotated[str, "a video shorter than a clip: allow or error"] = "allow"
    threads: Annotated[int | None, "decoder threads; one in a worker, else the cores"] = None
    missing: Annotated[str, "rows whose file is absent: drop, error or unchecked"] = "drop"
    on_error: Annotated[str, "a bad file: raise, replace it with another row, or skip"] = "raise"
    where: Annotated[str | Function | None, "a query, or a function from the table to a mask"] = (
        None
    )
    limit: Annotated[int | None, "only the first rows"] = None
    exclude: Annotated[Any, "files to leave out: paths, or a report of check"] = None
    storage_options: Annotated[Mapping[str, Any] | None, "fsspec's options, for URLs"] = None
    cache_dir: Annotated[PathLike | None, "a folder for a bounded cache of remote files"] = None
    columns: Annotated[Mapping[str, str] | None, "our name for a column, to the table's"] = None
    encoding: Annotated[str | None, "of tables and caption files, such as gbk"] = None
    picture: Annotated[str | None, "shown, as in a player, or stored"] = None
    background: Annotated[Sequence[int] | None, "the colour behind transparency; else white"] = None
    folder_fps: Annotated[float | str | None, "the rate of folders of frames, or its column"] = None
    augment: Annotated[bool | None, "False fixes the random steps of sampler and transform"] = None
    timestamps: Annotated[bool, "adds the frames' seconds from the file's first frame"] = False
    window_seconds: Annotated[float | None, "turns each row into windows of this length"] = None
    window_frames: Annotated[int | None, "the same, counted in frames"] = None
    window_hop: Annotated[float | None, "from one window to the next; else its length"] = None
    views: Annotated[int | None, "independent draws of a clip, from one decode"] = None
    audio: Annotated[int | None, "adds the clip's sound, in mono at this rate"] = None
    audio_seconds: Annotated[float | None, "its fixed length, centred on the clip"] = None
    fields: Annotated[Mapping[str, Function] | None, "by key, what follows the clip"] = None
    finish: Annotated[Function | None, "finish(sample, row, rng) runs last"] = None

    def __post_init__(self) -> None:
        check.choice("resize", self.resize, ("decoder", "reference"))
        check.choice("short", self.short, ("allow", "error"))
        check.choice("missing", self.missing, ("drop", "error", "unchecked"))
        check.choice("on_error", self.on_error, ("raise", "replace", "skip"))
        Picture.checked(self.picture, self.background)
        text.check_encoding(self.encoding)
        names = self.columns or {}
        if not isinstance(names, Mapping) or {*map(type, [*names, *names.values()])} - {str}:
            example = '{"caption": "description"}'
            raise OptionError(f"columns must map names to names, as {example} does, not {names!r}")
        if self.seed is not None:
            check.integer("seed", self.seed, least=0)
        if self.limit is not None:
            check.integer("limit", self.limit)
        if not (self.sampler is None or isinstance(self.sampler, str) or callable(self.sampler)):
            raise OptionError(f"sampler must be a name or a callable, not {self.sampler!r}")
        if not (self.transform is None or is_transform(self.transform)):
            raise OptionError(
                f"transform must be a callable, not {self.transform!r}; "
                "build a registered one with zoo.transform(name, ...)"
            )
        if not (self.where is None or isinstance(self.where, str) or callable(self.where)):
            hint = "a query, or a function from the table to a mask; select takes a mask itself"
            raise OptionError(f"where must be {hint}, not {self.where!r:.80}")
        if not (self.finish is None or callable(self.finish)):
            raise OptionError(f"finish must be a callable, not {self.finish!r}")
        if not (self.folder_fps is None or isinstance(self.folder_fps, str)):
            check.positive("folder_fps", self.folder_fps)
        if self.augment is not None:
            check.flag("augment", self.augment)
        check.flag("timestamps", self.timestamps)
        if self.views is not None:
            check.integer("views", self.views)
        if self.audio is not None:
            checked_rate("audio", self.audio)
        if self.audio_seconds is not None:
            check.positive("audio_seconds", self.audio_seconds)
            if self.audio is None:
                raise OptionError("audio_seconds has no effect without a rate, as in audio=16000")
        self._check_windows()

    def _check_windows(self) -> None:
        if self.window_seconds is not None and self.window_frames is not None:
            raise OptionError("give window_seconds or window_frames, and not both")
        unit = check.positive if self.window_frames is None else check.integer
        for name in ("window_seconds", "window_frames", "window_hop"):
            if (value := getattr(self, name)) is not None:
                unit(name, value)
        if self.window_hop and not (self.window_seconds or self.window_frames):
            raise OptionError("window_hop has no effect without window_seconds or window_frames")


RESERVED = (
    *("reader", "sampler", "transform", "layout", "output", "resize", "seed", "short", "threads"),
    *("missing", "on_error", "limit", "exclude", "storage_options", "cache_dir"),
)
"""No dataset may declare these. Never add to it: a plugin may already use any other name."""


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    kind: Any = Any
    help: str = ""
    part: str | None = None
    """From `OptionOf`."""


def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """The options of a dataset function, or of `Common`, with their `Annotated` help."""
    found = {}
    for name, parameter in parameters_of(function).items():
        kind = _evaluated(parameter.annotation, function)
        kind, *notes = get_args(kind) if get_origin(kind) is Annotated else (kind,)
        words = next((note for note in notes if isinstance(note, str)), "")
        part = next((note.part for note in notes if isinstance(note, OptionOf)), None)
        found[name] = Option(name, parameter.default, kind, words, part)
    return found


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    first = next(iter(inspect.signature(function).parameters), None)
    return {n: p for n, p in check.keywords(function).items() if n != first or function is Common}


def _evaluated(annotation: Any, function: Callable[..., Any]) -> Any:
    """Evaluates one annotation. One that needs a name from `TYPE_CHECKING` counts as `Any`."""
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
    except Exception:
        return Any
