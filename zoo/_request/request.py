"""A checked call of `zoo.load`: the dataset, its root, its own options and the common ones."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from typing import Any, NamedTuple

from zoo._request.hints import NothingFound
from zoo._request.options import Common, Option, options_of, parameters_of
from zoo._rows.column_names import renaming
from zoo._rows.recipe import Recipe
from zoo._rows.table import Numbers
from zoo_core import OptionError, PluginError
from zoo_core._registry import Entry, installed
from zoo_kit import check, files, text

DatasetName = str | Callable[..., Recipe] | Recipe
"""A registered name, a dataset's function, or a recipe."""
TOOL_OPTIONS = {"out", "side", "quality", "workers", "ray", "quick", "timeout", "count"}
"""The options of `check`, `preview` and `prepare`, which a dataset may also have."""
_LAYOUT_FOLDER = re.compile(r"(?i)train(ing)?|val(id(ate|ation)?)?|test(ing)?|videos?")
_README_OR_LICENCE = re.compile(r"(?i)readme|licen[cs]e")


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

    table_checksum: int
    positions: Numbers
    """In the recipe's table."""
    windows: Numbers | None = None
    """Of the windows that those rows give, if only some were selected."""


@dataclass(frozen=True)
class Request:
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
        check.names(entry.name, names, declared | shared)
        own = {name: value for name, value in given.items() if name not in shared}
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
        """For tools that work on whole files."""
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

    def options_in_force(self, recipe: Recipe) -> dict[str, Any]:
        """Every option with its value, given or not. `None` leaves the choice to the dataset."""
        return vars(self.common) | {"short": self.short(recipe)} | self.values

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
