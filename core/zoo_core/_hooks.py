"""The hooks. Each gets a `register` function and calls it once for each component."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import pluggy

PROJECT = "zoo"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

Target = Callable[..., Any] | str


class Register(Protocol):
    """Adds a component. `target` is a callable, or `"module:attribute"` to import on first use.

    Only readers, label loaders and archives take `extensions` and `priority`. A reader with a
    `content` ("video", "animation" or "still") gets the files with such content, whatever their
    names. An archive with the content "table" is a table whose cells hold the files.
    `zoo list` groups datasets by their `task`, such as "action recognition".
    """

    def __call__(
        self,
        name: str,
        target: Target,
        *,
        summary: str = "",
        extensions: Iterable[str] = (),
        priority: int = 0,
        content: str | None = None,
        task: str = "",
    ) -> None: ...


class Hooks:
    @hookspec
    def register_datasets(self, register: Register) -> None:
        """A target takes `root` and its own keyword options, and gives a `zoo.Recipe`."""

    @hookspec
    def register_readers(self, register: Register) -> None:
        """A target takes a path, and any of `threads`, `picture` and `background`. It gives a `Reader`."""

    @hookspec
    def register_samplers(self, register: Register) -> None:
        """A target takes its options and gives a `Sampler`."""

    @hookspec
    def register_transforms(self, register: Register) -> None:
        """A target takes its options and gives a `Transform`."""

    @hookspec
    def register_label_loaders(self, register: Register) -> None:
        """A target takes a path and gives a `pandas.DataFrame`."""

    @hookspec
    def register_archives(self, register: Register) -> None:
        """A target takes a path and gives a `zoo_kit.archives.Archive`."""

    @hookspec
    def register_measures(self, register: Register) -> None:
        """A target takes a `zoo_kit.measures.Shot` and gives its values, by column, for `curate`."""

    @hookspec
    def register_writers(self, register: Register) -> None:
        """A target takes the `zoo_kit.writers.Example`s of `export`, and gives its `File`s."""

    @hookspec
    def register_presets(self, register: Register) -> None:
        """A target takes its options, each with a default, and gives a `Preset`."""
