"""A view's matrix, and its view of any array."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from zoo_core import OptionError, View

VALUES = np.arange(1, 24 * 32 + 1).reshape(24, 32)
WHOLE = View.whole(24, 32)
TURN = [[0.8, 0.6, -3.13], [-0.6, 0.8, 12.37]]


def test_the_matrix_is_the_product_of_the_moves():
    view = WHOLE.cropped(2, 4, 20, 20).scaled(10, 40).flipped().warped(TURN, (30, 30))
    crop, scale = [[1, 0, -4], [0, 1, -2], [0, 0, 1]], np.diag([2, 0.5, 1])
    flip, turn = [[-1, 0, 40], [0, 1, 0], [0, 0, 1]], np.array([*TURN, [0, 0, 1]])
    expected = turn @ flip @ scale @ crop
    np.testing.assert_allclose(view.matrix, expected, atol=1e-12)
    for kind in (float, np.array, torch.tensor):
        found = view.map_points(kind(7.0), kind(5.0))
        np.testing.assert_allclose(found, (expected @ [7, 5, 1])[:2], atol=1e-4)


def test_flip_says_whether_the_result_is_mirrored():
    mirror = [[-1, 0, 32], [0, 1, 0]]
    assert WHOLE.flipped().padded(1, 1, 40, 40).flip
    assert not WHOLE.flipped().warped(mirror, (24, 32)).flip
    assert WHOLE.warped(mirror, (24, 32)).flip
    assert np.array_equal(WHOLE.warped(mirror, (24, 32)).apply(VALUES), VALUES[:, ::-1])


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("dtype", ["?", "u1", "u2", "i8", "f2", "f4", "f8"])
def test_what_a_crop_cut_off_stays_away(dtype, mode):
    values = np.stack([VALUES % 7, VALUES % 200]).astype(dtype)
    view = WHOLE.cropped(2, 4, 10, 12).flipped().padded(3, 5, 16, 20)
    padding = [(0, 0), (3, 3), (5, 3)]
    expected = np.pad(values[:, 2:12, 4:16][..., ::-1], padding, constant_values=1)
    for given in (values, torch.from_numpy(values)):
        found = view.apply(given, mode, fill=1)
        assert type(found) is type(given)
        assert found.dtype == WHOLE.warped(TURN, (9, 9)).apply(given, mode).dtype == given.dtype
        assert np.array_equal(found, expected)


def test_a_warp_and_its_inverse_do_not_bring_back_the_corners():
    turn = np.array([*TURN, [0, 0, 1]])
    view = WHOLE.warped(turn, (24, 32)).warped(np.linalg.inv(turn), (24, 32))
    y, x = np.mgrid[:24, :32] + 0.5
    turned = np.stack([x, y, np.ones_like(x)], axis=-1) @ turn.T
    kept = ((turned > 0) & (turned < [32, 24, 2])).all(axis=-1)
    assert not kept.all()
    assert np.array_equal(view.apply(VALUES), VALUES * kept)
    assert np.array_equal(view.shows(x, y), kept)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_warp_is_as_pillows(mode):
    values = np.random.default_rng(0).random((24, 32), np.float32)
    backwards = np.linalg.inv([*TURN, [0, 0, 1]])[:2].ravel() + 1e-7
    resample = Image.Resampling[mode.upper()]
    expected = Image.fromarray(values).transform((29, 27), Image.AFFINE, backwards, resample)
    forwards = np.linalg.inv([*backwards.reshape(2, 3), [0, 0, 1]])
    differs = abs(WHOLE.warped(forwards, (27, 29)).apply(values, mode) - np.array(expected)) > 1e-4
    assert differs.mean() < 0.03  # Pillow finds the nearest pixel with few digits.


@pytest.mark.parametrize(("mode", "torchs"), [("nearest", "nearest-exact"), ("bilinear",) * 2])
@pytest.mark.parametrize("factor", [0.5, 1, 3])
def test_an_array_of_any_size_is_scaled_as_torch_scales_it(mode, torchs, factor):
    values = torch.rand(2, 3, int(24 * factor), int(32 * factor), generator=torch.Generator())
    crop = values[..., int(2 * factor) : int(18 * factor), int(4 * factor) : int(20 * factor)]
    found = WHOLE.cropped(2, 4, 16, 16).scaled(32, 64).apply(values, mode)
    torch.testing.assert_close(found, F.interpolate(crop, (32, 64), mode=torchs))


def test_nan_spreads_only_to_the_pixels_that_blend_it():
    values = np.ones((24, 32))
    values[5, 5] = np.nan
    shifted = WHOLE.warped([[1, 0, 0.5], [0, 1, 0]], (24, 32)).apply(values, "bilinear")
    assert np.argwhere(np.isnan(shifted)).tolist() == [[5, 5], [5, 6]]


def test_boxes_end_where_a_crop_cut_them():
    view = WHOLE.cropped(0, 10, 24, 10).padded(0, 10, 24, 32)
    inside, cut, gone = view.map_boxes([[12, 1, 15, 5], [5, 1, 25, 5], [2, 1, 10, 5]]).tolist()
    assert (inside, cut) == ([12, 1, 15, 5], [10, 1, 20, 5])
    assert gone[:2] == gone[2:]
    assert view.map_boxes(np.empty((3, 0, 4))).shape == (3, 0, 4)


@pytest.mark.parametrize(
    "matrix", [np.eye(2), np.zeros((2, 3)), np.full((2, 3), np.nan), [*TURN, [0.1, 0, 1]]]
)
def test_a_warp_must_be_affine_and_have_an_inverse(matrix):
    with pytest.raises(OptionError, match="affine matrix"):
        WHOLE.warped(matrix, (8, 8))


def test_bad_arguments_of_apply():
    with pytest.raises(OptionError, match="bilinear"):
        WHOLE.apply(VALUES, "linear")
    with pytest.raises(OptionError, match=r"\(\.\.\., H, W\)"):
        WHOLE.apply(VALUES[0])
