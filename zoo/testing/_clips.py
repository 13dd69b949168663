"""The contracts of the components that make a clip, as tests: samplers and transforms."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

from zoo._clip import components
from zoo._clip.opener import Opener
from zoo._clip.pipeline import Pipeline
from zoo.testing import _checks as checks
from zoo.testing._frames import numbered_frames, write_video
from zoo_core import VideoInfo, View
from zoo_kit.pixels import apply_view, to_tensor

_Draw = Callable[[np.random.Generator], Any]

_COUNT = 6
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

    def _built(self) -> components.SamplerComponent:
        return components.sampler(self.name, **self.options)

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
        _check_repeats(draw, draw, "the indices depend on something other than info and rng")

    def test_it_is_random_only_if_declared(self) -> None:
        _check_randomness(partial(self._built(), _LONG), self.random)

    def test_no_global_generator_is_used(self) -> None:
        built = self._built()
        with checks.untouched_global_generators():
            for seed, info in enumerate(_VIDEOS.values()):
                built(info, np.random.default_rng(seed))

    def test_it_pickles(self) -> None:
        built = self._built()
        copy = checks.copied_by_pickle(built)
        message = "a pickled copy chooses other frames"
        _check_repeats(partial(built, _LONG), partial(copy, _LONG), message)

    def test_info_is_not_changed(self) -> None:
        info = VideoInfo(90, 25, 96, 128, clock=_UNEVEN.copy)
        before = info.timestamps.tolist()
        self._built()(info, np.random.default_rng(0))
        assert info.timestamps.tolist() == before, "it changed info.timestamps in place"


class TransformTests:
    """Checks a transform on clips of 6 frames. Set `name`, and `options` if it needs any."""

    name: str
    """The name that the transform is registered under."""
    options: Mapping[str, Any] = checks.NO_OPTIONS
    """The options that it is built with."""
    random: bool = False
    """Whether its result depends on `rng`."""
    dtype: torch.dtype = torch.uint8
    """The type of its result. A float result is final: `zoo.load` does not normalise it."""
    frame_size: tuple[int, int] = (256, 320)
    """The height and width of the frames that it is given. Both are even."""
    shape: tuple[int, ...] | None = None
    """The shape of its result, if that is fixed."""

    def _built(self) -> Callable[..., Any]:
        """Build the bare transform, without the chain that `zoo.transform` puts around it."""
        chain = components.transform(self.name, **self.options)
        (step,) = components.steps_of(chain)
        function: Callable[..., Any] = step.function if callable(step.function) else chain
        return function

    def _clip(self) -> torch.Tensor:
        noise = np.random.default_rng(0).integers(256, size=(_COUNT, 3, *self.frame_size))
        return torch.from_numpy(noise.astype(np.uint8))

    def _draw(self, built: Callable[..., Any]) -> _Draw:
        clip = self._clip()
        return lambda rng: built(clip.clone(), rng)

    def test_shape_and_dtype(self) -> None:
        draw = self._draw(self._built())
        for seed in range(4):
            result = draw(np.random.default_rng(seed))
            kind = type(result)
            assert issubclass(kind, torch.Tensor), "a transform must give a tensor"
            dtype, shape = result.dtype, tuple(result.shape)
            assert dtype == self.dtype, "the result does not have the class's `dtype`"
            assert len(shape) in (4, 5), "the result must be (T, C, H, W) or (views, T, C, H, W)"
            assert 0 not in shape, "the result is empty"
            assert self.shape is None or shape == self.shape

    def test_values_are_finite(self) -> None:
        built, clip = self._built(), self._clip()
        clips = {"noisy": clip, "black": clip * 0, "white": torch.full_like(clip, 255)}
        for kind, frames in clips.items():
            finite = bool(built(frames, np.random.default_rng(0)).isfinite().all())
            assert finite, f"it gives NaN or infinity for a {kind} clip"

    def test_the_same_rng_gives_the_same_result(self) -> None:
        draw = self._draw(self._built())
        _check_repeats(draw, draw, "the result depends on more than the frames and rng")

    def test_it_is_random_only_if_declared(self) -> None:
        _check_randomness(self._draw(self._built()), self.random)

    def test_no_global_generator_is_used(self) -> None:
        draw = self._draw(self._built())
        with checks.untouched_global_generators():
            for seed in range(8):
                draw(np.random.default_rng(seed))

    def test_it_pickles(self) -> None:
        built = components.transform(self.name, **self.options)
        copy = checks.copied_by_pickle(built)
        _check_repeats(self._draw(built), self._draw(copy), "a pickled copy acts differently")

    def test_the_input_is_not_changed(self) -> None:
        built, original = self._built(), self._clip()
        for seed in range(8):
            clip = original.clone()
            built(clip, np.random.default_rng(seed))
            unchanged = torch.equal(clip, original)
            assert unchanged, "it changed its input in place; work on a copy"

    def test_any_memory_layout(self) -> None:
        built, clip = self._built(), self._clip()
        as_decoded = clip.contiguous(memory_format=torch.channels_last)
        first, second = (built(frames, np.random.default_rng(0)) for frames in (clip, as_decoded))
        difference = float((first.float() - second.float()).abs().mean())
        rounding = 0.01 * float(first.float().abs().max())
        assert difference <= rounding, "the result depends on the strides of the input"

    def test_decoding_for_it_keeps_the_shape(self, tmp_path: Path) -> None:
        path = tmp_path / "video.mp4"
        write_video(path, numbered_frames(_COUNT, *self.frame_size))
        steps = components.steps_of(components.transform(self.name, **self.options))
        pipeline = Pipeline(
            Opener(threads=1), components.sampler("uniform", num_frames=_COUNT), steps
        )
        load = partial(pipeline.load, str(path))
        loaded = tuple(load(np.random.default_rng(0)).views[0].shape)
        direct = tuple(self._draw(self._built())(np.random.default_rng(0)).shape[-4:])
        assert loaded == direct, "frames of the size that reader_size asks for give another shape"

    def test_its_plan_shows_what_it_does(self) -> None:
        """A dataset never calls a transform that has `plan_view`, so the two must agree."""
        chain, built = components.transform(self.name, **self.options), self._built()
        if not hasattr(chain, "plan_view") and not hasattr(chain, "plan_views"):
            pytest.skip("it has no plan_view")
        height, width = self.frame_size
        rng = np.random.default_rng
        earlier = View.whole(height + 6, width + 10).flipped().cropped(2, 8, height, width)
        clip = to_tensor(numbered_frames(_COUNT, height + 6, width + 10))
        for seed in range(8):
            direct = built(apply_view(clip, earlier), rng(seed))
            planned = chain(apply_view(clip, earlier), rng(seed))
            _check_close(planned, direct, "its plan gives other pixels than a call does")
            if hasattr(chain, "plan_view"):
                folded = apply_view(clip, chain.plan_view(earlier, rng(seed)))
                _check_close(folded, direct, "plan_view must add to the view that it is given")


def _check_close(first: torch.Tensor, second: torch.Tensor, message: str) -> None:
    assert first.shape == second.shape, message
    assert float((first.float() - second.float()).abs().mean()) < 2, message


def _check_repeats(draw: _Draw, copy: _Draw, message: str) -> None:
    """Check that both give the same for each seed, though they get the seeds in opposite orders."""
    seeds = range(4)
    results = {seed: draw(np.random.default_rng(seed)) for seed in seeds}
    differing = [
        s for s in seeds[::-1] if not checks.same(copy(np.random.default_rng(s)), results[s])
    ]
    assert not differing, message


def _check_randomness(draw: _Draw, declared: bool) -> None:
    first = draw(np.random.default_rng(0))
    varies = any(not checks.same(draw(np.random.default_rng(seed)), first) for seed in range(1, 32))
    if declared:
        assert varies, "the test class has `random = True`, but 32 seeds of rng gave one result"
    else:
        assert not varies, "the result varies; if it should, set `random = True` in the test class"
