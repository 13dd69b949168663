"""The sampler's contract, as tests."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pytest

from zoo._clip.components import SamplerComponent, sampler
from zoo.testing import _checks as checks
from zoo_core import VideoInfo

_LONG = VideoInfo(3000, 30, 96, 128)
_UNEVEN = np.cumsum(np.resize([0.02, 0.02, 0.08], 90))
_VIDEOS = {
    "still": VideoInfo(1, 30, 96, 128),
    "two frames": VideoInfo(2, 30, 96, 128),
    "short": VideoInfo(7, 24, 96, 128),
    "slow": VideoInfo(64, 1, 96, 128),
    "fast": VideoInfo(301, 239.76, 96, 128),
    "variable rate": VideoInfo(90, 25, 96, 128, clock=_UNEVEN.copy),
    "long": _LONG,
}


class SamplerTests:
    """Checks a sampler. Set `name`, and `options` if it needs any."""

    name: str
    """The name that the sampler is registered under."""
    options: Mapping[str, Any] = checks.NO_OPTIONS
    """The options that it is built with."""
    random: bool = False
    """Whether its choice depends on `rng`."""
    shape: tuple[int, ...] | None = None
    """The shape of its indices for a long video, if that is fixed."""

    def _built(self) -> SamplerComponent:
        return sampler(self.name, **self.options)

    def test_shape(self) -> None:
        shape = np.shape(self._built()(_LONG, np.random.default_rng(0)))
        assert len(shape) in (1, 2), f"indices must be (T,) or (clips, T), not {shape}"
        assert self.shape is None or shape == self.shape

    @pytest.mark.parametrize("video", _VIDEOS)
    def test_indices_are_integers_inside_the_video(self, video: str) -> None:
        built, info = self._built(), _VIDEOS[video]
        for seed in range(50):
            indices = np.asarray(built(info, np.random.default_rng(seed)))
            assert indices.size, f"it chose no frame of {info}"
            assert indices.ndim in (1, 2), f"indices must be (T,) or (clips, T) for {info}"
            assert indices.dtype.kind in "iu", f"indices must be integers, not {indices.dtype}"
            outside = indices[(indices < 0) | (indices >= info.num_frames)].tolist()
            assert not outside, f"it chose frames that are not in {info}"

    def test_the_same_rng_gives_the_same_indices(self) -> None:
        draw = partial(self._built(), _LONG)
        checks.check_repeats(draw, draw, "the indices depend on something other than info and rng")

    def test_it_is_random_only_if_declared(self) -> None:
        checks.check_randomness(partial(self._built(), _LONG), self.random)

    def test_no_global_generator_is_used(self) -> None:
        built = self._built()
        with checks.untouched_global_generators():
            for seed, info in enumerate(_VIDEOS.values()):
                built(info, np.random.default_rng(seed))

    def test_it_pickles(self) -> None:
        built = self._built()
        copy = checks.copied_by_pickle(built)
        message = "a pickled copy chooses other frames"
        checks.check_repeats(partial(built, _LONG), partial(copy, _LONG), message)

    def test_info_is_not_changed(self) -> None:
        info = VideoInfo(90, 25, 96, 128, clock=_UNEVEN.copy)
        before = info.timestamps.tolist()
        self._built()(info, np.random.default_rng(0))
        assert info.timestamps.tolist() == before, "it changed info.timestamps in place"
