"""The built-in samplers."""

from zoo_core import Register, hookimpl

_SAMPLERS = {
    "uniform": ("_by_index:Uniform", "Frames spread over the whole video"),
    "segments": ("_by_index:Segments", "One frame from each of some equal parts"),
    "range": ("_by_index:Range", "Frames spread between two indices"),
    "window": ("_by_index:Window", "A random or centred window, in frames"),
    "interval": ("_by_index:Interval", "One or more windows of a set duration"),
    "head": ("_by_time:Head", "The first frames, in a count that a VAE takes"),
    "steady": ("_by_time:Steady", "A random or centred window at a set rate"),
    "rate": ("_by_time:Rate", "Frames spread over the whole video, more for a longer one"),
    "longest": ("_longest:Longest", "A window of the largest of some lengths that fits"),
}


@hookimpl
def register_samplers(register: Register) -> None:
    for name, (target, summary) in _SAMPLERS.items():
        register(name, f"{__name__}.{target}", summary=summary)
