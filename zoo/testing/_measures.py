"""The contract of a measure, as tests."""

from typing import Any

import numpy as np
import pytest

from zoo._stored.curated.measuring import Measures
from zoo.testing import _checks as checks
from zoo.testing._frames import Pixels, numbered_frames
from zoo_kit.measures import Shot


class MeasureTests:
    """Checks a measure of `zoo.curate`. Set `name`."""

    name: str
    """The name that the measure is registered under."""

    def _measured(self, frames: Pixels) -> dict[str, Any]:
        shot = Shot(len(frames) / 25, list(frames[::8]), frames, np.arange(len(frames)) / 25)
        values, _ = Measures.named([self.name]).of_shot(shot, f"frames of shape {frames.shape}")
        return values

    def test_a_shot_gives_the_same_values_again(self) -> None:
        with checks.untouched_global_generators():
            first = self._measured(numbered_frames(20))
        assert first, "it must give at least one column"
        self._measured(numbered_frames(9, 48, 48))
        assert checks.same(first, self._measured(numbered_frames(20))), "it must keep no state"

    def test_the_frames_are_left_as_they_are(self) -> None:
        frames = numbered_frames(20)
        self._measured(frames)
        assert checks.same(frames, numbered_frames(20)), "other measures get the same frames"

    @pytest.mark.parametrize("levels", [1, 256], ids=["black", "noise"])
    @pytest.mark.parametrize("shape", [(1, 90, 160), (9, 1, 1), (2, 3, 400), (9, 161, 17)], ids=str)
    def test_any_shot_gives_the_same_columns(self, shape: tuple[int, ...], levels: int) -> None:
        frames = np.random.default_rng(0).integers(levels, size=(*shape, 3), dtype=np.uint8)
        assert self._measured(frames).keys() == self._measured(numbered_frames(20)).keys()
