"""A checked call of `zoo.load`: the dataset, its root, its own options and the common ones."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from numbers import Number
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from zoo._clip.audio import checked_rate
from zoo._clip.components import is_transform
from zoo._clip.output import DEFAULT_LAYOUT
from zoo._clip.picture import Picture
from zoo._request.checkpoints import refuse_as_transform
from zoo._request.hints import NothingFound
from zoo._request.presets import parameters_of_preset
from zoo._rows.ids import RowIds
from zoo._rows.recipe import OptionOf, Recipe
from zoo._rows.rows import Numbers
from zoo_core import OptionError, PluginError
from zoo_core._registry import Entry, installed
from zoo_kit import check, files, text
from zoo_kit.check import Count, CountOrZero, Positive, Rule
from zoo_kit.files import PathLike
from zoo_kit.tables import renaming

DatasetName = str | Callable[..., Recipe] | Recipe
"""A registered name, a dataset's function, or a recipe."""
TOOL_OPTIONS = {"out", "side", "quality", "workers", "ray", "quick", "timeout", "count"}
"""The options of `check`, `preview` and `prepare`, which a dataset may also have."""
_LAYOUT_FOLDER = re.compile(r"(?i)train(ing)?|val(id(ate|ation)?)?|test(ing)?|videos?")
_README_OR_LICENCE = re.compile(r"(?i)readme|licen[cs]e")

Function = Callable[..., Any]
_Output = Literal["float", "uint8", "pil"]
_Resize = Literal["decoder", "reference"]
_Short = Literal["allow", "error"]
_Missing = Literal["drop", "error", "unchecked"]
_OnError = Literal["raise", "replace", "skip"]
_Picture = Literal["shown", "stored"]
_AudioRate = Annotated[int, Rule(checked_rate)]
_Views = int | Mapping[str, tuple[int, Any]]


@dataclass(frozen=True, kw_only=True)
class Common:
    """The options of every dataset. The text in each annotation is its line in `zoo info`."""

    preset: Annotated[Any, "a published recipe: a name, weights or a processor"] = None
    reader: Annotated[str | None, "a reader's name; by default chosen for each file"] = None
    sampler: Annotated[str | Function | None, "a name or a callable: chooses the frames"] = None
    transform: Annotated[Any, "a transform or any callable: replaces resize and crop"] = None
    layout: Annotated[str, "the order of the axes of video"] = DEFAULT_LAYOUT
    output: Annotated[_Output, "float (normalised), uint8 or pil"] = "float"
    resize: Annotated[_Resize, "decoder, or reference: on full-size RGB"] = "decoder"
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
    views: Annotated[_Views | None, "draws from one decode: n, or {key: (n, transform)}"] = None
    same_frames: Annotated[bool, "all views share one draw of frames"] = False
    audio: Annotated[_AudioRate | None, "adds the clip's audio, in mono at this rate"] = None
    audio_seconds: Annotated[Positive | None, "the audio's length, centred on the clip"] = None
    fields: Annotated[Mapping[str, Function] | None, "more keys, aligned with the clip"] = None
    finish: Annotated[Function | None, "finish(sample, row, rng) runs last"] = None

    def __post_init__(self) -> None:
        check.arguments(Common, vars(self))
        Picture.checked(self.picture, self.background)
        text.check_encoding(self.encoding)
        _check_views(self.views)
        if self.same_frames and self.views is None:
            raise check.no_effect("same_frames", "without views")
        names = self.columns or {}
        is_mapping = isinstance(names, Mapping)
        if not (is_mapping and all(isinstance(x, str) for x in [*names, *names.values()])):
            example = '{"caption": "description"}'
            raise OptionError(f"columns must map names to names, as {example} does, not {names!r}")
        if not (self.sampler is None or isinstance(self.sampler, str) or callable(self.sampler)):
            raise OptionError(f"sampler must be a name or a callable, not {self.sampler!r}")
        by_column = self.column_transforms
        for transform in [self.transform] if by_column is None else by_column.values():
            refuse_as_transform(transform)
            if not (transform is None or is_transform(transform)):
                raise OptionError(
                    f"transform must be a callable, not {transform!r}; "
                    "build a registered one with zoo.transform(name, ...)"
                )
        if not (self.finish is None or callable(self.finish)):
            raise OptionError(f"finish must be a callable, not {self.finish!r}")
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

    @property
    def column_transforms(self) -> Mapping[str, Any] | None:
        """The transform of each column of media, such as a camera, if `transform` is a dict."""
        is_dict = isinstance(self.transform, Mapping) and not callable(self.transform)
        return self.transform if is_dict else None

    @property
    def named_views(self) -> Mapping[str, tuple[int, Any]]:
        """The draws and the transform of each name in `views`, if that has names."""
        return self.views if isinstance(self.views, Mapping) else {}


def _check_views(views: object) -> None:
    example = '{"global": (2, transform), "local": (8, transform)}'
    if views is None:
        return
    if isinstance(views, Number):
        check.integer("views", views)
        return
    if not (isinstance(views, Mapping) and views):
        raise OptionError(f"views must be a number, or a dict such as {example}, not {views!r}")
    for name, pair in views.items():
        if not (isinstance(name, str) and name.strip()):
            raise OptionError(f"views must have names as keys, as {example} does, not {name!r}")
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise OptionError(f"views[{name!r}] must be (draws, transform), not {pair!r}")
        check.integer(f"the draws of views[{name!r}]", pair[0])
        refuse_as_transform(pair[1])
        if not is_transform(pair[1]):
            raise OptionError(
                f"the transform of views[{name!r}] must be a callable, not {pair[1]!r}; "
                "build a registered one with zoo.transform(name, ...)"
            )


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


def entry_of(dataset: DatasetName | Entry) -> Entry:
    """The registered entry for a name, or a new one for a function or a recipe."""
    if isinstance(dataset, Entry):
        return dataset
    if isinstance(dataset, str):
        return installed().get("datasets", dataset)
    if isinstance(dataset, Recipe):
        return Entry("datasets", "recipe", partial(_constant, dataset), "__main__")
    if not callable(dataset):
        raise OptionError(f"give a dataset's name, its function or a zoo.Recipe, not {dataset!r}")
    named = getattr(dataset, "func", dataset)  # What a `functools.partial` wraps.
    name = getattr(named, "__name__", type(named).__name__)
    return Entry("datasets", name, dataset, named.__module__)


def _constant(recipe: Recipe, root: str) -> Recipe:
    return recipe


def common_parameters(function: Callable[..., Recipe]) -> dict[str, Parameter]:
    """The common options, except those that the dataset's function declares itself."""
    own = parameters_of(function)
    return {name: x for name, x in parameters_of(Common).items() if name not in own}


def _flattened(function: Callable[..., Recipe], options: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `options={...}`, which carries names that a tool would take for its own, into the rest."""
    given = dict(options)
    nested = given.pop("options", None)
    if "options" in parameters_of(function):
        return dict(options)
    clashes_with_a_tool = isinstance(nested, Mapping) and TOOL_OPTIONS & nested.keys()
    if check.takes_any_keyword(function) and not clashes_with_a_tool:
        return dict(options)
    nested = nested or {}
    if not isinstance(nested, Mapping) or nested.keys() & given:
        raise OptionError(f"options must be a dict that repeats no option, not {nested!r}")
    return {**given, **nested}


class Chosen(NamedTuple):
    """The rows of a dataset that is loaded already, for loading those again."""

    ids: RowIds
    positions: Numbers
    """The rows' numbers in the recipe's table."""
    windows: Numbers | None = None
    """If only some of those rows' windows were selected, their numbers."""


@dataclass(frozen=True)
class Request:
    """A call of `zoo.load`, with its options checked and sorted into own and common ones."""

    entry: Entry
    root: str
    own: dict[str, Any]
    """The dataset's own options that were given."""
    common: Common
    given: dict[str, Any]
    """All options, as the caller gave them."""
    chosen: Chosen | None = None
    """It takes the place of `where`, `exclude`, `limit` and `missing`."""
    pattern: str | None = None
    """The root as it was given, if that names some shards of the folder `root`."""

    @classmethod
    def of(
        cls,
        dataset: "DatasetName | Entry | Request",
        root: files.PathLike,
        options: Mapping[str, Any],
    ) -> "Request":
        """Check a call. A request that is passed as `dataset` is returned as it is."""
        if isinstance(dataset, Request):
            return dataset
        entry = entry_of(dataset)
        function = entry.load()
        given = _flattened(function, options)
        declared, shared = parameters_of(function), common_parameters(function)
        names = given.keys() & declared if check.takes_any_keyword(function) else given
        of_preset = parameters_of_preset(given.get("preset") if "preset" in shared else None)
        check.names(entry.name, names, declared | shared | of_preset)
        own = {name: value for name, value in given.items() if name not in shared | of_preset}
        check.arguments(function, own)
        common = Common(**{name: value for name, value in given.items() if name in shared})
        root = files.absolute(root, "root")
        pattern = files.Pattern.of(root)
        if pattern:
            return cls(entry, pattern.folder, own, common, given, pattern=root)
        return cls(entry, root, own, common, given)

    def at(self, root: str) -> "Request":
        return replace(self, root=root, pattern=None)

    def in_its_one_folder(self) -> "Request | None":
        """The request for the folder inside, if the root is an archive of just one folder."""
        if files.is_unreadable(self.root):
            return None
        inside = files.locate(self.root, itself=True)
        if not inside or inside.name or self.pattern or self.root.startswith(files.CHAINED):
            return None
        folders, names = files.listing(self.root)
        names = [name for name in names if not _README_OR_LICENCE.match(name)]
        if names or len(folders) != 1 or _LAYOUT_FOLDER.fullmatch(folders[0]):
            return None
        return self.at(files.join(self.root, folders[0]))

    def with_common(self, **changes: Any) -> "Request":
        return replace(self, common=replace(self.common, **changes))

    def without_windows(self) -> "Request":
        """The same call with no windows, for tools that work on whole files."""
        return self.with_common(window_seconds=None, window_frames=None, window_hop=None)

    @property
    def has_windows(self) -> bool:
        return bool(self.common.window_seconds or self.common.window_frames)

    @property
    def options(self) -> dict[str, Option]:
        return options_of(self.entry.load())

    @property
    def values(self) -> dict[str, Any]:
        """The value of each of the dataset's own options, given or not."""
        declared = parameters_of(self.entry.load())
        return {name: parameter.default for name, parameter in declared.items()} | self.own

    @property
    def given_common(self) -> dict[str, Any]:
        """The common options that the caller gave."""
        return {name: value for name, value in self.given.items() if name not in self.own}

    def short(self, recipe: Recipe) -> str:
        """The option `short`, whose default is the recipe's."""
        if "short" in self.given_common:
            return self.common.short
        # The recipe's default is about the frames that its rows name, and not the user's sampler.
        if recipe.timing and self.common.sampler is not None:
            return "allow"
        return recipe.short

    @property
    def settings(self) -> files.Settings | None:
        common = self.common
        return files.Settings.checked(common.storage_options, common.cache_dir, common.encoding)

    def access(self) -> AbstractContextManager[None]:
        return files.access(self.settings)

    def recipe(self) -> Recipe:
        """Call the dataset's function."""
        # A web server may serve the files of a folder without answering for the folder itself.
        if not files.is_http(self.root) and not files.exists(self.root):
            message = f"the root {self.root} does not exist"
            if self.entry in installed().entries:
                message += f"; `zoo info {self.entry.name}` describes the dataset"
            raise NothingFound(f"{message}.")
        with text.reading(self.common.encoding), renaming(self.common.columns) as names:
            recipe = self.entry.load()(self.pattern or self.root, **self.own)
            if not isinstance(recipe, Recipe):
                raise PluginError(f"{self.entry} gave {type(recipe).__name__}, not a zoo.Recipe")
            names.note_asked(getattr(recipe.table, "columns", ()))
        return recipe
