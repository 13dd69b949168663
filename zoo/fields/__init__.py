"""What follows a clip through its frames, crop, scaling and flip. `docs/fields.md` describes them.

Each is called as `field(row, clip)`, as any function in `fields=` is.
"""

from zoo.fields._frames import Frames
from zoo.fields._lists import Boxes, PerFrame
from zoo.fields._mask import Mask

__all__ = ["Boxes", "Frames", "Mask", "PerFrame"]
