"""The options that every dataset takes, and how to read a dataset function's own."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

from zoo._clip.audio import checked_rate
from zoo._clip.components import is_transform
from zoo._clip.output import DEFAULT_LAYOUT
from zoo._clip.picture import Picture
from zoo._rows.recipe import OptionOf
from zoo_core import OptionError
from zoo_kit import check, text
from zoo_kit.check import Count, CountOrZero, Positive, Rule
from zoo_kit.files import PathLike

Function = Callable[..., Any]
_Output = Literal["float", "uint8", "pil"]
_Resize = Literal["decoder", "reference"]
_Short = Literal["allow", "error"]
_Missing = Literal["drop", "error", "unchecked"]
_OnError = Literal["raise", "replace", "skip"]
_Picture = Literal["shown", "stored"]
_AudioRate = Annotated[int, Rule(checked_rate)]


@dataclass(frozen=True, kw_only=True)
class Common:
    """The options of every dataset. The text in each annotation is its line in `zoo info`."""

    reader: Annotated[str | None, "a reader's name; by default chosen for each file"] = None
    sampler: Annotated[str | Function | None, "a name or a callable: chooses the frames"] = None
    transform: Annotated[Any, "a transform or any callable: replaces resize and crop"] = None
    layout: Annotated[str, "the order of the axes of video"] = DEFAULT_LAYOUT
    output: Annotated[_Output, "float (normalised), uint8 or pil"] = "float"
    resize: Annotated[_Resize, "decoder, or reference for the published arithmetic"] = "decoder"
    seed: Annotated[CountOrZero | None, "makes a sample depend on (seed, epoch, index) only"] = None
    short: Annotated[_Short, "a video shorter than a clip: allow or error"] = "allow"
    threads: Annotated[Count | None, "decoder threads; one in a worker, else the cores"] = None
    missing: Annotated[_Missing, "rows whose file is absent: drop, error or unchecked"] = "drop"
    on_error: Annotated[_OnError, "a bad file: raise, replace its row, or skip"] = "raise"
    where: Annotated[str | Function | None, "a query, or a function from table to mask"] = None
    limit: Annotated[Count | None, "only the first rows"] = None
    exclude: Annotated[Any, "what to drop: paths, or a report of check"] = None
    storage_options: Annotated[Mapping[str, Any] | None, "fsspec's options, for URLs"] = None
    cache_dir: Annotated[PathLike | None, "a folder for a bounded cache of remote files"] = None
    columns: Annotated[Mapping[str, str] | None, "maps zoo's column names to the table's"] = None
    encoding: Annotated[str | None, "the encoding of tables and captions, such as gbk"] = None
    picture: Annotated[_Picture | None, "shown, as in a player, or stored"] = None
    background: Annotated[Sequence[int] | None, "the colour behind transparency; else white"] = None
    folder_fps: Annotated[Positive | str | None, "the rate of frame folders, or its column"] = None
    augment: Annotated[bool | None, "False fixes the random steps of sampler and transform"] = None
    timestamps: Annotated[bool, "adds the frames' seconds from the file's first frame"] = False
    window_seconds: Annotated[Positive | None, "turns each row into windows of this length"] = None
    window_frames: Annotated[Count | None, "the same, counted in frames"] = None
    window_hop: Annotated[float | None, "from one window to the next; else its length"] = None
    views: Annotated[Count | None, "independent draws of a clip, from one decode"] = None
    audio: Annotated[_AudioRate | None, "adds the clip's audio, in mono at this rate"] = None
    audio_seconds: Annotated[Positive | None, "the audio's length, centred on the clip"] = None
    fields: Annotated[Mapping[str, Function] | None, "more keys, aligned with the clip"] = None
    finish: Annotated[Function | None, "finish(sample, row, rng) runs last"] = None

    def __post_init__(self) -> None:
        check.arguments(Common, vars(self))
        Picture.checked(self.picture, self.background)
        text.check_encoding(self.encoding)
        if self.audio_seconds is not None and self.audio is None:
            raise check.no_effect("audio_seconds", "without a rate, as in audio=16000")
        self._check_columns()
        self._check_functions()
        self._check_windows()

    def _check_columns(self) -> None:
        names = self.columns or {}
        if isinstance(names, Mapping) and all(
            isinstance(x, str) for x in [*names, *names.values()]
        ):
            return
        example = '{"caption": "description"}'
        raise OptionError(f"columns must map names to names, as {example} does, not {names!r}")

    def _check_functions(self) -> None:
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

    def _check_windows(self) -> None:
        if self.window_seconds is not None and self.window_frames is not None:
            raise OptionError("give window_seconds or window_frames, and not both")
        if self.window_hop is None:
            return
        if self.window_frames is not None:
            check.integer("window_hop", self.window_hop)
        elif self.window_seconds is not None:
            check.positive("window_hop", self.window_hop)
        else:
            raise check.no_effect("window_hop", "without window_seconds or window_frames")


@dataclass(frozen=True)
class Option:
    """A parameter of a dataset's function, or a field of `Common`."""

    name: str
    default: Any
    annotation: Any
    help: str
    part: str | None
    """The component that the option configures, if `OptionOf` names one."""


def options_of(function: Function) -> dict[str, Option]:
    """The options of a dataset's function, or of `Common`."""
    options = {}
    for name, parameter in parameters_of(function).items():
        annotation = check.annotation_of(function, parameter)
        notes = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
        help_text = next((note for note in notes if isinstance(note, str)), "")
        part = next((note.part for note in notes if isinstance(note, OptionOf)), None)
        options[name] = Option(name, parameter.default, annotation, help_text, part)
    return options


def parameters_of(function: Function) -> dict[str, inspect.Parameter]:
    """The parameters that are options. The first of a dataset's function is its root."""
    parameters = check.keywords(function)
    if function is not Common:
        root = next(iter(inspect.signature(function).parameters), "")
        parameters.pop(root, None)
    return parameters
