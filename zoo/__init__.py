"""Video datasets for PyTorch: the right frames, fast, from one call.

    train = zoo.load("kinetics400", root="/data/k400", split="train")

Importing this package is quick: torch and the decoders are imported when they are first needed.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zoo_core import (
    DecodeError,
    MetadataError,
    OptionError,
    PluginError,
    VideoInfo,
    ZooError,
    ZooWarning,
    hookimpl,
)

if TYPE_CHECKING:
    from zoo._check.run import check
    from zoo._labels import read_labels
    from zoo._load import load
    from zoo._loader.batches import loader
    from zoo._opener import open_video
    from zoo._parts import sampler, transform
    from zoo._prepare.run import prepare
    from zoo._preview.run import preview
    from zoo._recipe import Recipe
    from zoo._to_ray import to_ray
    from zoo._views import read_views

_LAZY = {
    "Recipe": "_recipe",
    "check": "_check.run",
    "load": "_load",
    "loader": "_loader.batches",
    "open_video": "_opener",
    "prepare": "_prepare.run",
    "preview": "_preview.run",
    "read_labels": "_labels",
    "read_views": "_views",
    "sampler": "_parts",
    "to_ray": "_to_ray",
    "transform": "_parts",
}

__all__ = [
    "DecodeError",
    "MetadataError",
    "OptionError",
    "PluginError",
    "Recipe",
    "VideoInfo",
    "ZooError",
    "ZooWarning",
    "check",
    "hookimpl",
    "load",
    "loader",
    "open_video",
    "prepare",
    "preview",
    "read_labels",
    "read_views",
    "sampler",
    "to_ray",
    "transform",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _LAZY:
            return getattr(import_module(f"zoo.{_LAZY[name]}"), name)
        if name in ("ops", "testing"):
            return import_module(f"zoo.{name}")
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "ops", "testing"]
