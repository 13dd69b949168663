"""The built-in samplers."""

from zoo_core import Register, hookimpl

_SAMPLERS = {
    "uniform": ("_samplers:Uniform", "Frames spread over the whole video"),
    "segments": ("_samplers:Segments", "One frame from each of some equal parts"),
    "range": ("_samplers:Range", "Frames spread between two indices"),
    "window": ("_samplers:Window", "A random or centred window, in frames"),
    "interval": ("_samplers:Interval", "One or more windows of a set duration"),
    "head": ("_samplers:Head", "The first frames, in a count that a VAE takes"),
    "steady": ("_samplers:Steady", "A random or centred window at a set rate"),
    "rate": ("_samplers:Rate", "Frames spread over the whole video, more for a longer one"),
    "longest": ("_samplers:Longest", "A window of the largest of some lengths that fits"),
    "videomae": ("_published:VideoMAE", "VideoMAE's windows for Kinetics"),
    "videomae-segments": ("_published:VideoMAESegments", "VideoMAE's segments for SSv2"),
    "slowfast": ("_published:SlowFast", "The windows of SlowFast, X3D and TimeSformer"),
    "torchvision": ("_published:Torchvision", "The clips of torchvision's VideoClips"),
    "qwen": ("_published:Qwen", "The frames of qwen-vl-utils: `rate`, with Qwen's rounding"),
}


@hookimpl
def register_samplers(register: Register) -> None:
    for name, (target, summary) in _SAMPLERS.items():
        register(name, f"{__name__}.{target}", summary=summary)
