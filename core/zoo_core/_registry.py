"""Finds plugins through their entry points, and resolves names and extensions to targets."""

from __future__ import annotations

import pickle
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import metadata
from typing import Any

import pluggy

from zoo_core._errors import OptionError, PluginError, describe, suggestion, unknown, warn
from zoo_core._hooks import PROJECT, Hooks, Target

KINDS = (
    "datasets", "readers", "samplers", "transforms", "label_loaders", "archives", "measures",
    "writers", "presets",
)  # fmt: skip
_CHOSEN_BY_EXTENSION = ("readers", "label_loaders", "archives")
_CONTENTS = {"readers": ("video", "animation", "still"), "archives": ("table",)}
_OWN_PACKAGE = "video-zoo"


def singular(kind: str) -> str:
    return kind[:-1].replace("_", " ")


@dataclass(frozen=True)
class Entry:
    """One registered component."""

    kind: str
    name: str
    target: Target
    package: str
    summary: str = ""
    extensions: tuple[str, ...] = ()
    priority: int = 0
    content: str | None = None
    task: str = ""

    def __str__(self) -> str:
        return f"the {singular(self.kind)} {self.name!r} of the package {self.package}"

    @property
    def is_built_in(self) -> bool:
        return self.package == _OWN_PACKAGE

    def __reduce__(self) -> tuple[Any, ...]:
        if pickles(self.target):
            return Entry, tuple(vars(self).values())
        # A target such as a lambda is looked up again in the other process's registry.
        return _find_again, (self.kind, self.name, self.package)

    def load(self) -> Callable[..., Any]:
        """The target, imported first if it is a string."""
        if not isinstance(self.target, str):
            return self.target
        try:
            target: Callable[..., Any] = _resolve(self.target)
        except Exception as error:
            raise PluginError(f"{self} cannot be imported: {describe(error)}") from error
        if not callable(target):
            raise PluginError(f"{self} points at {self.target}, which is not callable")
        return target


_resolve = cache(pkgutil.resolve_name)


def pickles(value: object) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


@dataclass(frozen=True)
class Broken:
    """A plugin that could not register its components."""

    package: str
    module: str
    cause: str


@dataclass
class Registry:
    """The components of a set of plugins."""

    entries: list[Entry] = field(default_factory=list)
    broken: list[Broken] = field(default_factory=list)
    _by_kind: dict[str, list[Entry]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def add(self, plugin: object, package: str) -> None:
        """Call a plugin's hooks. If one fails, none of its components is added."""
        manager = pluggy.PluginManager(PROJECT)
        manager.add_hookspecs(Hooks)
        manager.register(plugin, name=package)
        _check_hook_names(manager, plugin)
        found: list[Entry] = []
        for kind in KINDS:
            hook = getattr(manager.hook, f"register_{kind}")
            hook(register=partial(_register, found, kind, package))
        self.entries += found
        self._by_kind.clear()

    def discover(self) -> None:
        """Add every installed plugin. A broken one is skipped, with one warning for its package."""
        for point in metadata.entry_points(group=PROJECT):
            package = _package_name(point.dist) if point.dist else point.module
            try:
                self.add(point.load(), package)
            except (Exception, SystemExit) as error:
                self.broken.append(Broken(package, point.value, describe(error)))
        for plugin in {plugin.package: plugin for plugin in self.broken}.values():
            warn(
                f"the plugin {plugin.module} of the package {plugin.package} is broken and was "
                f"skipped ({plugin.cause}); fix or uninstall it"
            )

    def of_kind(self, kind: str) -> list[Entry]:
        """The components of one kind. A plugin's hides a built-in of the same name."""
        visible = self._by_kind.get(kind)  # A reader is chosen for every sample.
        if visible is None:
            entries = [entry for entry in self.entries if entry.kind == kind]
            from_plugins = {entry.name for entry in entries if not entry.is_built_in}
            visible = [e for e in entries if not (e.is_built_in and e.name in from_plugins)]
            self._by_kind[kind] = visible
        return list(visible)

    def get(self, kind: str, name: str) -> Entry:
        entries = self.of_kind(kind)
        claims = [entry for entry in entries if entry.name == name]
        if not claims:
            message = str(unknown(singular(kind), name, sorted({e.name for e in entries})))
            if self.broken:
                packages = ", ".join(sorted({plugin.package for plugin in self.broken}))
                message += f". These plugins are broken and may hold it: {packages}"
            raise OptionError(message)
        if len(claims) > 1:
            packages = " and ".join(entry.package for entry in claims)
            raise PluginError(
                f"the packages {packages} each register a {singular(kind)} named {name!r}; "
                "uninstall one, or rename its component"
            )
        return claims[0]

    def for_file(self, kind: str, filename: str) -> Entry | None:
        """The component with the highest priority for a file's extension."""
        lower = filename.lower()
        claims = [entry for entry in self.of_kind(kind) if lower.endswith(entry.extensions)]
        return self._highest_priority(claims, f"files like {filename}") if claims else None

    def for_content(self, content: str) -> Entry:
        """The reader with the highest priority for a video, an animation or a still."""
        claims = [entry for entry in self.of_kind("readers") if entry.content == content]
        if not claims:
            raise PluginError(
                f"no reader has content={content!r}; a plugin that replaces a built-in reader "
                "must register that content, or take another name"
            )
        return self._highest_priority(claims, f"every {content}")

    def _highest_priority(self, claims: list[Entry], what: str) -> Entry:
        highest = max(entry.priority for entry in claims)
        tied = [entry for entry in claims if entry.priority == highest]
        from_plugins = [entry for entry in tied if not entry.is_built_in]
        first, *others = from_plugins or tied
        if others:
            raise PluginError(
                f"{first} and {others[0]} both claim {what} with priority {highest}; "
                "choose one by name, or raise one's priority"
            )
        return self.get(first.kind, first.name)

    def extensions(self, kind: str) -> tuple[str, ...]:
        return tuple(sorted({end for entry in self.of_kind(kind) for end in entry.extensions}))


_installed: Registry | None = None


def installed() -> Registry:
    """The components of all installed plugins, found once in each process."""
    global _installed
    if _installed is None:
        # It is assigned before discovery, because a plugin may call the library as it is imported.
        _installed = Registry()
        _installed.discover()
    return _installed


def _find_again(kind: str, name: str, package: str) -> Entry:
    return next(e for e in installed().of_kind(kind) if (e.name, e.package) == (name, package))


@cache
def _package_name(distribution: metadata.Distribution) -> str:
    return distribution.name


def _check_hook_names(manager: pluggy.PluginManager, plugin: object) -> None:
    hooks = [f"register_{kind}" for kind in KINDS]
    callers = manager.get_hookcallers(plugin) or []
    for caller in callers:
        optional = all(function.optionalhook for function in caller.get_hookimpls())
        if not caller.has_spec() and not optional:
            raise PluginError(f"{caller.name} is not a hook{suggestion(caller.name, hooks)}")
    if not callers:
        raise PluginError(f"it has no function marked @hookimpl; the hooks are {', '.join(hooks)}")


def _register(
    found: list[Entry],
    kind: str,
    package: str,
    name: str,
    target: Target,
    *,
    summary: str = "",
    extensions: Iterable[str] = (),
    priority: int = 0,
    content: str | None = None,
    task: str = "",
) -> None:
    if not isinstance(name, str) or not name:
        raise PluginError(f"a component's name must be a string, not {name!r}")
    if not (callable(target) or (isinstance(target, str) and ":" in target)):
        raise PluginError(f"the target of {name!r} must be a callable or 'module:attribute'")
    if (extensions or priority) and kind not in _CHOSEN_BY_EXTENSION:
        raise PluginError(
            f"{name!r}: only readers, label loaders and archives take extensions and priority"
        )
    if content is not None and content not in _CONTENTS.get(kind, ()):
        raise PluginError(f"{name!r}: only readers and archives take a content: {_CONTENTS}")
    listed = [extensions] if isinstance(extensions, str) else extensions
    ends = tuple("." + extension.lower().lstrip(".") for extension in listed)
    facts = str(summary), ends, int(priority), content, str(task)
    found.append(Entry(kind, name, target, package, *facts))
