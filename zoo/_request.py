"""A call of `zoo.load`, checked: the dataset, its root, and whose option is whose."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from zoo import _common
from zoo._common import Common
from zoo._recipe import Feeds, Recipe
from zoo_core import PluginError
from zoo_core._errors import RootError
from zoo_core._options import check_names, keywords, takes_any_keyword
from zoo_core._registry import Entry, installed
from zoo_plugins import _storage as storage


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    kind: Any = Any
    help: str = ""
    feeds: str | None = None


def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """The options of a dataset function, or of `Common`, with their `Annotated` help."""
    found = {}
    for name, parameter in _parameters(function).items():
        kind = _evaluated(parameter.annotation, function)
        kind, *notes = get_args(kind) if get_origin(kind) is Annotated else (kind,)
        text = next((note for note in notes if isinstance(note, str)), "")
        feeds = next((note.part for note in notes if isinstance(note, Feeds)), None)
        found[name] = Option(name, parameter.default, kind, text, feeds)
    return found


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    first = next(iter(inspect.signature(function).parameters), None)
    return {n: p for n, p in keywords(function).items() if n != first or function is Common}


def _evaluated(annotation: Any, function: Callable[..., Any]) -> Any:
    """One at a time, so that a name imported only for type checkers spoils no other option."""
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
    except Exception:
        return Any


@dataclass(frozen=True)
class Request:
    entry: Entry
    root: str
    own: dict[str, Any]
    """The dataset's own options that were given."""
    common: Common
    given: frozenset[str]

    @classmethod
    def checked(cls, name: str, root: storage.PathLike, options: Mapping[str, Any]) -> "Request":
        entry = installed().get("datasets", name)
        function = entry.load()
        declared = _parameters(function)
        if taken := [option for option in declared if option in _common.RESERVED]:
            raise PluginError(f"{entry} declares {taken[0]!r}, which is an option of every dataset")
        shared = {n: p for n, p in keywords(Common).items() if n not in declared}
        check_names(name, options, declared | shared, accepts_any=takes_any_keyword(function))
        return cls(
            entry,
            storage.absolute(root, "root"),
            {option: value for option, value in options.items() if option not in shared},
            Common(**{option: value for option, value in options.items() if option in shared}),
            frozenset(option for option, value in options.items() if value is not None),
        )

    @property
    def options(self) -> dict[str, Option]:
        return options_of(self.entry.load())

    @property
    def values(self) -> dict[str, Any]:
        """The value of each of the dataset's own options, given or not."""
        return {name: option.default for name, option in self.options.items()} | self.own

    @property
    def settings(self) -> storage.Settings | None:
        return storage.Settings.checked(self.common.storage_options, self.common.cache_dir)

    def access(self) -> AbstractContextManager[None]:
        return storage.access(self.settings)

    def recipe(self) -> Recipe:
        # A web server need not know its folders.
        if not storage.is_http(self.root) and not storage.exists(self.root):
            raise RootError(
                f"the root {self.root} does not exist; `zoo info {self.entry.name}` shows what it "
                "should hold and where to get the data"
            )
        recipe = self.entry.load()(self.root, **self.own)
        if not isinstance(recipe, Recipe):
            raise PluginError(f"{self.entry} gave {type(recipe).__name__}, not a zoo.Recipe")
        return recipe
