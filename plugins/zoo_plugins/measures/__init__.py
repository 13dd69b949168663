"""The built-in measures of `zoo.curate`."""

from zoo_core import Register, hookimpl

_MEASURES = {
    "crop": ("_bars:crop", "The area inside black bars"),
    "motion": ("_motion:motion", "The mean optical flow, in short sides per second"),
    "brightness": ("_picture:brightness", "The mean luma, from 0 to 1"),
    "sharpness": ("_picture:sharpness", "Falls with blur, whatever the resolution is"),
    "duplicates": ("_duplicates:duplicates", "Groups the shots that show the same footage"),
}


@hookimpl
def register_measures(register: Register) -> None:
    for name, (target, summary) in _MEASURES.items():
        register(name, f"{__name__}.{target}", summary=summary)
