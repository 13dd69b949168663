"""Fields add keys that are aligned with a clip: its frames, its crop, its scaling and its flips.

`docs/fields.md` describes the built-in ones, and how to write a subclass of `Field`.
"""

from zoo._sample.context import SampleContext
from zoo._sample.field import Field
from zoo.fields._depth import Depth
from zoo.fields._flow import Flow
from zoo.fields._frames import Frames
from zoo.fields._geometry import Intrinsics, Points, Tracks
from zoo.fields._instances import Instances
from zoo.fields._lists import Boxes, PerFrame
from zoo.fields._mask import Mask
from zoo.fields._segments import Segments
from zoo.fields._subtitles import Subtitles

__all__ = [
    "Boxes",
    "Depth",
    "Field",
    "Flow",
    "Frames",
    "Instances",
    "Intrinsics",
    "Mask",
    "PerFrame",
    "Points",
    "SampleContext",
    "Segments",
    "Subtitles",
    "Tracks",
]
