"""The built-in samplers."""

from zoo_core import Register, hookimpl

_SAMPLERS = {
    "uniform": ("Uniform", "Frames spread over the whole video"),
    "segments": ("Segments", "One frame from each of some equal parts"),
    "range": ("Range", "Frames spread between two indices"),
    "window": ("Window", "A random or centred window, in frames"),
    "interval": ("Interval", "One or more windows of a set duration"),
    "head": ("Head", "The first frames, in a count that a VAE takes"),
    "steady": ("Steady", "A random or centred window at a set rate"),
    "rate": ("Rate", "Frames spread over the whole video, more for a longer one"),
    "longest": ("Longest", "A window of the largest of some lengths that fits"),
}


@hookimpl
def register_samplers(register: Register) -> None:
    for name, (target, summary) in _SAMPLERS.items():
        register(name, f"{__name__}._samplers:{target}", summary=summary)
