"""`erase`: its box, and its noise."""

import numpy as np
import pytest
import torch

import zoo
from tests.plugins.transforms.test_colour import run

FLOATS = torch.full((4, 3, 60, 80), 100.0)


def box_of(result):
    _, _, rows, columns = np.nonzero(result.numpy() != 100)
    return slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)


def test_one_box_of_all_frames_has_the_published_ranges():
    shares, ratios, edges = [], [], []
    for seed in range(200):
        result = run("erase", FLOATS, seed, p=1)
        rows, columns = box_of(result)
        assert (result[..., rows, columns] != 100).all()
        height, width = rows.stop - rows.start, columns.stop - columns.start
        shares.append(height * width / 4800)
        ratios.append(width / height)
        edges.append([rows.start, columns.start, 60 - rows.stop, 80 - columns.stop])
    assert np.quantile(shares, [0, 0.5, 1]) == pytest.approx([0.02, 0.17, 1 / 3], abs=0.025)
    assert np.quantile(np.log(ratios), [0, 0.5, 1]) == pytest.approx([-1.2, 0, 1.2], abs=0.2)
    assert np.min(edges, axis=0).tolist() == [0, 0, 0, 0]
    assert (FLOATS == 100).all()


@pytest.mark.parametrize(
    ("dtype", "mean", "std"), [(torch.float32, 0, 1), (torch.uint8, 0.45 * 255, 0.225 * 255)]
)
def test_the_noise_is_normal_and_anew_for_each_frame_and_channel(dtype, mean, std):
    result = run("erase", FLOATS.to(dtype), p=1, scale=(0.3, 0.3))
    noise = (result[(..., *box_of(result))].reshape(12, -1).numpy() - mean) / std
    assert result.dtype == dtype
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.04)
    assert np.abs(np.corrcoef(noise) - np.eye(12)).max() < 0.12


def test_it_acts_on_a_quarter_of_the_clips():
    acted = [(run("erase", FLOATS[:1], seed) != 100).any() for seed in range(400)]
    assert np.mean(acted) == pytest.approx(0.25, abs=0.05)


def test_a_box_that_never_fits_erases_nothing():
    assert torch.equal(run("erase", FLOATS, p=1, scale=(1, 1)), FLOATS)


def test_frames_that_share_memory_get_their_own_noise():
    result = run("erase", FLOATS[:1].expand(4, -1, -1, -1), p=1)
    assert torch.equal(result, run("erase", FLOATS, p=1))


def test_later_draws_do_not_depend_on_the_size_of_the_frames():
    following = set()
    for frames in (FLOATS, FLOATS[:2, :, :9, :50]):
        rng = np.random.default_rng(0)
        zoo.transform("erase", p=1)(frames, rng)
        following.add(rng.random())
    assert len(following) == 1


@pytest.mark.parametrize("options", [{"scale": (0.5, 0.1)}, {"scale": (0, 2)}, {"ratio": (0, 1)}])
def test_bad_ranges(options):
    with pytest.raises(zoo.OptionError, match=f"erase.*{next(iter(options))}"):
        zoo.transform("erase", **options)
