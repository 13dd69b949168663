"""Converts the stored values of LeRobot's depth cameras to millimetres."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo import MetadataError
from zoo_kit import check

from ._lerobot_meta import Meta

_MILLIMETRES = {"m": 1000, "mm": 1}
_CODE_BITS = 12
_DEFAULT_SCALE = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5}


@dataclass(frozen=True)
class Stored:
    """Converts files that hold the distances themselves."""

    millimetres: float = 1
    """The length of one stored unit."""
    skips_8_bit: bool = False

    def __call__(self, values: NDArray[Any], bits: int) -> NDArray[Any]:
        return values.astype(np.float32) * self.millimetres


@dataclass(frozen=True, eq=False)
class Coded:
    """Converts a video that holds a code for each distance."""

    millimetres: NDArray[np.float32]
    """The distance that each code stands for."""

    @classmethod
    def of(cls, info: dict[str, Any]) -> "Coded":
        least, most, shift = (
            check.number(f"video.{key}", info.get(f"video.{key}", default), least=-1e6, most=1e6)
            for key, default in _DEFAULT_SCALE.items()
        )
        is_log = check.flag("video.use_log", info.get("video.use_log", True))
        if least >= most or (is_log and least + shift <= 0):
            raise ValueError(f"no scale goes from {least} to {most} m with a shift of {shift}")
        space: Any = np.geomspace if is_log else np.linspace
        metres = space(least + shift, most + shift, 2**_CODE_BITS) - shift
        return cls(np.rint(1000 * metres).astype(np.float32))

    def __call__(self, values: NDArray[Any], bits: int) -> NDArray[Any]:
        if bits != _CODE_BITS:
            raise ValueError(
                f"LeRobot's depth videos hold codes of {_CODE_BITS} bits, and this has {bits}, so "
                "its distances are unknown; cameras= can leave it out"
            )
        return np.asarray(self.millimetres[values])


def depth_cameras(meta: Meta, cameras: list[str]) -> dict[str, Stored | Coded]:
    """Return a converter for each camera that holds depth, or may hold it."""
    found: dict[str, Stored | Coded] = {}
    for key in cameras:
        feature, is_video = meta.info["features"][key], meta.kinds[key] == "video"
        try:
            info = (feature.get("video_info") or {}) | (feature.get("info") or {})
            is_marked = info.get("is_depth_map") or info.get("video.is_depth_map")
            unit = check.choice("depth_unit", info.get("depth_unit") or "mm", _MILLIMETRES)
            if is_marked and is_video:
                found[key] = Coded.of(info)
            elif is_marked:
                found[key] = Stored(_MILLIMETRES[unit])
            elif not is_video:  # Recordings from before LeRobot knew depth do not mark it.
                found[key] = Stored(skips_8_bit=True)
            elif re.match(r"gray\d\d", str(info.get("video.pix_fmt"))):
                found[key] = Stored()
        except (TypeError, ValueError) as error:
            raise MetadataError(f"{meta.path}: the camera {key!r}: {error}") from None
    return found
