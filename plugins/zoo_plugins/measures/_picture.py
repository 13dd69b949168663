"""Measures of a shot's single frames."""

import numpy as np

from zoo_kit.measures import Shot

_LUMA = np.array([0.299, 0.587, 0.114]) / 255


def brightness(shot: Shot) -> dict[str, float]:
    return {"brightness": float(shot.thumbnails.mean((0, 1, 2)) @ _LUMA)}
