"""Statistics, normalisation, names, padding and cameras, against the formulas."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch

import zoo
from tests.support import REPO, real, write
from tests.zoo.datasets.test_lerobot import FIRSTS, PIXELS, write_robot
from tests.zoo.datasets.test_lerobot_depth import KEY, MILLIMETRES, assert_depth, with_images
from zoo import transform
from zoo.testing import frame_numbers

ACTIONS = np.float64([np.arange(FIRSTS[-1]), -np.arange(FIRSTS[-1])]).T
WRIST = "observation.wrist"
ALIKE = {"rename": {WRIST: "hand", "action": "move"}, "pad_to": 4, "normalize": "min-max"}


@pytest.fixture(scope="module", params=["v2.1", "v3.0", "v3.0 image"])
def root(request, tmp_path_factory):
    return write_robot(tmp_path_factory.mktemp("robot"), *request.param.split())


@pytest.fixture(scope="module")
def v3(tmp_path_factory):
    return write_robot(tmp_path_factory.mktemp("robot"), "v3.0")


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_stats_are_over_the_chosen_episodes(root):
    dataset = zoo.load("lerobot", root, episodes=[0, 2])
    rows = np.delete(ACTIONS, slice(FIRSTS[1], FIRSTS[2]), 0)
    expected = {"mean": rows.mean(0), "std": rows.std(0), "min": rows.min(0), "max": rows.max(0)}
    expected |= {"q01": np.percentile(rows, 1, 0), "q99": np.percentile(rows, 99, 0)}
    for part in (dataset, dataset.where("frame_index > 2"), dataset.split(0.5, 0.5)[1]):
        assert part.fps == 30
        for name, values in expected.items():
            assert_close(part.stats["action"][name], values)


@pytest.mark.parametrize("mode", ["mean-std", "min-max", "quantile"])
def test_normalize_and_its_inverse(v3, mode):
    dataset = zoo.load("lerobot", v3, cameras=[], normalize=mode, offsets={"action": [0, 0.1]})
    low, high = np.percentile(ACTIONS, [1, 99] if mode == "quantile" else [0, 100], 0)
    expected = 2 * (ACTIONS - low) / (high - low) - 1
    if mode == "mean-std":
        expected = (ACTIONS - ACTIONS.mean(0)) / (ACTIONS.std(0) + 1e-8)
    sample = dataset.select([9])[0]
    assert sample["action"].dtype == torch.float32
    assert_close(sample["action"], expected[[9, 12]])
    assert_close(dataset.unnormalize("action", sample["action"]), ACTIONS[[9, 12]])
    assert_close(sample["timestamp"], 2 / 30)
    apart = zoo.load("lerobot", v3, episodes=[2], normalize=mode, stats=dataset.stats)
    assert_close(apart[0]["action"], expected[FIRSTS[2]])


def test_a_cameras_stats_combine_its_episodes_in_millimetres(tmp_path):
    info = {"is_depth_map": True, "depth_unit": "m"}
    root = with_images(tmp_path / "robot", np.float32(MILLIMETRES / 1000), info=info)
    parts, lines = np.split(MILLIMETRES / 1000, FIRSTS[1:-1]), []
    for number, part in enumerate(parts):
        stats = {x: [[[getattr(part, x)()]]] for x in ("mean", "std", "min", "max")}
        stats["count"] = [len(part)]
        lines.append(json.dumps({"episode_index": number, "stats": {KEY: stats}}))
    write(root / "meta/episodes_stats.jsonl", "\n".join(lines))
    write(root / "meta/stats.json", json.dumps({KEY: stats}))
    dataset = zoo.load("lerobot", root, episodes=[1, 2], rename={KEY: "depth"})
    zoo.prepare(dataset, out=tmp_path / "copy", workers=1)
    for stats in (dataset.stats["depth"], zoo.load("lerobot", tmp_path / "copy").stats[KEY]):
        for name in ("mean", "std", "min", "max"):
            assert_close(stats[name], [[[getattr(MILLIMETRES[FIRSTS[1] :], name)()]]])


def test_stats_of_a_real_dataset_are_those_that_it_stores():
    root = real("datasets/lerobot/v3.0")
    stored = json.loads((root / "meta/stats.json").read_text())
    stats = zoo.load("lerobot", root, missing="unchecked").stats
    for key in stats.keys() & stored.keys() - {"task_index"}:
        for name in ("mean", "min", "max"):
            np.testing.assert_allclose(stats[key][name].ravel(), np.ravel(stored[key][name]), 1e-3)


def test_renamed_and_padded(root):
    offsets = {"move": [0, 0.1], WRIST: [-0.1, 0]}
    dataset = zoo.load("lerobot", root, offsets=offsets, **ALIKE, **PIXELS)
    sample = pickle.loads(pickle.dumps(dataset))[20]
    assert not {WRIST, "action", "action_is_pad"} & sample.keys()
    assert frame_numbers(sample["hand"]) == [117, 120]
    assert sample["hand_is_pad"].tolist() == sample["move_is_pad"].tolist() == [False, False]
    assert sample["move_mask"].tolist() == [[True, True, False, False]] * 2
    assert_close(dataset.unnormalize("move", sample["move"]), [[20, -20, 0, 0], [23, -23, 0, 0]])


def test_a_mix_in_workers_is_unnormalised_by_source(v3):
    options = {**ALIKE, "size": 16, "transform": {"hand": transform("fit", size=8)}}
    parts = {x: zoo.load("lerobot", v3, episodes=[n], **options) for x, n in (("a", 0), ("b", 2))}
    mix = zoo.mix(parts)
    (batch,) = zoo.loader(mix, batch_size=12, num_workers=1, buckets=True)
    assert (batch["front"].shape, batch["hand"].shape) == ((12, 3, 1, 16, 16), (12, 3, 1, 8, 8))
    steps = FIRSTS[batch["episode_index"]] + batch["frame_index"].numpy()
    assert_close(mix.unnormalize("move", batch["move"], batch["source"])[:, :2], ACTIONS[steps])
    assert (mix.fps, mix.stats["b"]["move"]["min"][0]) == (30, FIRSTS[2])
    with pytest.raises(zoo.OptionError, match="source="):
        mix.unnormalize("move", batch["move"])


def flips(root, chain, **options):
    """For each of some samples, whether each camera is mirrored."""
    plain = zoo.load("lerobot", root, **PIXELS)
    dataset = zoo.load("lerobot", root, transform=chain, seed=0, **PIXELS, **options)
    pairs = [(dataset[n], plain[n]) for n in range(1, 25)]
    return {tuple(not torch.equal(x[k], y[k]) for k in ("front", WRIST)) for x, y in pairs}


def test_each_camera_draws_its_own_augmentation(root):
    flip = transform("flip")
    assert flips(root, flip) == {(False, False), (True, True)}
    assert len(flips(root, {"front": flip, WRIST: flip})) == 4
    assert flips(root, {WRIST: flip}) == {(False, False), (False, True)}
    assert flips(root, {WRIST: flip}, augment=False) == {(False, False)}


def test_cameras_share_a_samplers_frames(v3):
    def anywhere(info, rng):
        return [rng.integers(info.num_frames)]

    dataset = zoo.load("lerobot", v3, sampler=anywhere, transform={WRIST: None}, seed=0, **PIXELS)
    for number in range(7, 15):
        sample = dataset[number]
        assert frame_numbers(sample[WRIST])[0] - 100 == frame_numbers(sample["front"])[0]
        assert dataset.plan(number).indices.tolist() == sample["frame_indices"].tolist()


def test_depth_takes_its_own_transform(tmp_path):
    root = with_images(tmp_path, MILLIMETRES.astype(np.uint16), info={"is_depth_map": True})
    sample = zoo.load("lerobot", root, transform={KEY: transform("flip", p=1)})[9]
    assert_depth(sample[KEY], MILLIMETRES[None, [9], :, ::-1])


def test_a_prepared_copy_has_the_same_numbers(v3, tmp_path):
    options = {**ALIKE, "transform": {"front": transform("fit", size=16)}}
    source = zoo.load("lerobot", v3, **options)
    zoo.prepare(source, out=tmp_path / "copy", workers=1)
    copy = zoo.load("lerobot", tmp_path / "copy", **options)
    assert_close(copy[9]["move"], source[9]["move"])
    assert (copy[0]["front"].shape, copy[0]["hand"].shape) == ((3, 1, 16, 16), (3, 1, 24, 32))
    assert (copy[9]["hand"] - source[9]["hand"]).abs().mean() < 0.03
    assert zoo.load("lerobot", tmp_path / "copy")[9]["action"][0] == 9


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"normalize": "z"}, "mean-std"),
        ({"normalize": {"acton": "min-max"}}, "did you mean 'action'"),
        ({"normalize": "min-max", "stats": {}}, "stats must have 'action'"),
        ({"normalize": "min-max", "features": []}, "no state or action"),
        ({"pad_to": 1}, "2 entries"),
        ({"rename": {"front": "action"}}, "twice"),
        ({"rename": {"front": "action_mask"}, "pad_to": 2}, "twice"),
        ({"rename": {"frnt": "x"}}, "did you mean 'front'"),
        ({"transform": {"back": None}}, "back"),
        ({"transform": {"front": "flip"}}, "callable"),
        ({"size": 8, "cameras": []}, "no effect"),
    ],
)
def test_bad_options(v3, options, words):
    with pytest.raises(zoo.OptionError, match=words):
        zoo.load("lerobot", v3, **options)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_copy_of_some_episodes_is_normalised_as_its_source(version, tmp_path):
    root, out = write_robot(tmp_path / "robot", version), tmp_path / "copy"
    zoo.prepare(zoo.load("lerobot", root, where="episode_index == 1"), out=out, workers=1)
    copy = zoo.load("lerobot", out, normalize="mean-std", rename={"action": "move"})
    assert_close(copy[0]["move"], (ACTIONS[FIRSTS[1]] - ACTIONS.mean(0)) / ACTIONS.std(0))
    expected = zoo.load("lerobot", root).stats
    torch.testing.assert_close(zoo.load("lerobot", out).stats, expected, rtol=0, atol=0)
    alone = zoo.load("lerobot", out, episodes=[1], normalize="min-max")
    assert_close(alone[0]["action"], [-1, 1])


STORED, STATS = REPO / "tests/robot-stats-v1", "data/meta/zoo-stats.json"


@pytest.mark.parametrize("file", [f"copy/{STATS}", "without-version.json"])
def test_stored_statistics_of_version_1_are_those_of_the_source(file, tmp_path):
    out = shutil.copytree(STORED / "copy", tmp_path / "copy")
    shutil.copy(STORED / file, out / STATS)
    copy = zoo.load("lerobot", out, cameras=["front"], normalize="mean-std")
    assert len(copy) == FIRSTS[2] - FIRSTS[1]
    for name in ("mean", "std", "min", "max"):
        assert_close(copy.stats["action"][name], getattr(ACTIONS, name)(0))
    assert copy.stats["action"]["mean"].dtype == torch.float32
    assert copy.stats["front"]["mean"].ravel().tolist() == [0.5, 0.25, 0.75]
    assert_close(copy[0]["action"], (ACTIONS[FIRSTS[1]] - ACTIONS.mean(0)) / ACTIONS.std(0))


def test_statistics_are_written_with_a_version_and_a_later_one_is_refused(v3, tmp_path):
    out = tmp_path / "copy"
    zoo.prepare(zoo.load("lerobot", v3, where="episode_index == 0"), out=out, workers=1)
    assert json.loads((out / STATS).read_text())["version"] == 1
    write(out / STATS, json.dumps({"version": 2}))
    with pytest.raises(zoo.MetadataError, match=r"zoo-stats.json: it has version 2, .* upgrade"):
        zoo.load("lerobot", out)


def test_a_copy_computes_no_statistics_that_its_source_gave(monkeypatch):
    monkeypatch.delattr("zoo.datasets._lerobot_stats.of_rows")
    monkeypatch.delattr("zoo.datasets._lerobot_stats.CameraStats.read")
    rename = {"action": "move", "front": "eye"}
    stats = zoo.load("lerobot", STORED / "copy", cameras=["front"], rename=rename).stats
    assert_close(stats["move"]["q99"], np.percentile(ACTIONS, 99, 0))
    assert stats["eye"]["std"].ravel().tolist() == [0.125] * 3
