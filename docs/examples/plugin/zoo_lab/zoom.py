"""A transform that zooms into the centre by a random amount, while the frames are decoded."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import zoo
from zoo_kit import check


@dataclass(frozen=True, kw_only=True)
class Zoom:
    size: check.Count
    most: Annotated[float, check.Rule(check.number, least=1)] = 1.5

    def plan_view(self, view: zoo.View, rng: np.random.Generator) -> zoo.View:
        height, width = view.shape
        side = max(int(min(height, width) / rng.uniform(1, self.most)), 1)
        square = view.cropped((height - side) // 2, (width - side) // 2, side, side)
        return square.scaled(self.size, self.size)
