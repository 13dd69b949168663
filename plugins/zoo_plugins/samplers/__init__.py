"""The built-in samplers."""

from zoo_core import Register, hookimpl

_MODULE = f"{__name__}._samplers"


@hookimpl
def register_samplers(register: Register) -> None:
    register("uniform", f"{_MODULE}:Uniform", summary="Frames spread over the whole video")
    register("range", f"{_MODULE}:Range", summary="Frames spread between two indices")
    register("window", f"{_MODULE}:Window", summary="A random or centred window, in frames")
    register("interval", f"{_MODULE}:Interval", summary="One or more windows of a set duration")
    register("head", f"{_MODULE}:Head", summary="The first frames, in a count that a VAE takes")
