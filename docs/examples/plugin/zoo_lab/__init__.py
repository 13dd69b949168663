"""Registers the parts. Targets are strings, so `zoo list` imports neither torch nor pandas."""

from collections.abc import Callable

import zoo

Register = Callable[..., None]


@zoo.hookimpl
def register_readers(register: Register) -> None:
    register("npy", "zoo_lab.npy:NpyReader", summary="NumPy stacks", extensions=[".npy"])


@zoo.hookimpl
def register_samplers(register: Register) -> None:
    register("lab-segments", "zoo_lab.segments:Segments", summary="A random frame of each segment")


@zoo.hookimpl
def register_transforms(register: Register) -> None:
    register("zoom", "zoo_lab.zoom:Zoom", summary="Zoom into the centre, at random")


@zoo.hookimpl
def register_label_loaders(register: Register) -> None:
    register("toml", "zoo_lab.toml:load", summary="[[clips]] tables", extensions=[".toml"])


@zoo.hookimpl
def register_archives(register: Register) -> None:
    register("hdf5", "zoo_lab.hdf5:Hdf5", summary="Files in HDF5", extensions=[".h5", ".hdf5"])


@zoo.hookimpl
def register_datasets(register: Register) -> None:
    register("lab-clips", "zoo_lab.clips:lab_clips", summary="Clips listed in clips.toml")
