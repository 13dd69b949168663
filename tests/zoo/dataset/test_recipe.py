"""What a third-party dataset gets from a plain function."""

import pickle

import numpy as np
import pandas as pd
import pytest

import zoo
from tests.support import cli, one_warning, plain_decode

DATASETS = """
from typing import Annotated
import pandas as pd
import zoo

def finish(sample, row, rng):
    return {**sample, "seen": (row["_secret"], row.info.num_frames, row.size)}

def mine(root: str, *, num_frames: Annotated[int, "how many"] = 2, cells=None) -> zoo.Recipe:
    row = {"path": "a.mp4", "_secret": 7, "note": "x", **(cells or {})}
    return zoo.Recipe(
        table=pd.DataFrame([row, {**row, "note": ["y", 1]}]),
        sampler=zoo.sampler("uniform", num_frames=num_frames),
        transform=zoo.transform("center-crop", size=8),
        finish=finish,
    )

class Half:
    def reader_size(self, height, width):
        return height // 2, width // 2

    def __call__(self, frames, rng):
        return frames

@zoo.hookimpl
def register_datasets(register):
    register("mine", mine)

@zoo.hookimpl
def register_transforms(register):
    register("half", Half)
"""


@pytest.fixture
def root(plugin, tmp_path, place):
    plugin("my-data", DATASETS)
    return place(tmp_path, "a.mp4")


def test_columns_become_keys_and_finish_runs_last(root):
    dataset = pickle.loads(pickle.dumps(zoo.load("mine", root)))
    assert set(dataset[0]) == {
        "video",
        "frame_indices",
        "path",
        "index",
        "replaced",
        "note",
        "seen",
    }
    assert dataset[0]["seen"] == (7, 80, (8, 8))
    assert (
        [dataset[0]["note"], dataset[1]["note"]] == dataset.table.note.tolist() == ["x", ["y", 1]]
    )


def test_a_frame_range_and_a_crop_come_first(root):
    cells = {"frame_range": [30, 50], "crop": [11, 31, 5, 15]}
    sample = zoo.load("mine", root, cells=cells, output="uint8", layout="THWC")[0]
    assert sample["frame_indices"].tolist() == [30, 40]
    assert np.array_equal(sample["video"], plain_decode(root / "a.mp4", [30, 40])[:, 6:14, 17:25])


@pytest.mark.parametrize(
    "cells",
    [{"frame_range": [90, 99]}, {"frame_range": [5, 5]}, {"crop": [0, 65, 0, 9]}, {"crop": [1]}],
)
def test_an_impossible_range_or_crop_names_the_file(root, cells):
    with pytest.raises(zoo.MetadataError, match="a.mp4"):
        zoo.load("mine", root, cells=cells)[0]


def test_a_transform_may_ask_the_reader_for_a_size(root):
    assert zoo.load("mine", root, transform=zoo.transform("half"))[0]["video"].shape == (
        3,
        2,
        24,
        32,
    )


def test_info_prints_the_annotated_help(root):
    lines = cli("info", "mine", root, "num_frames=5").stdout.splitlines()
    assert ["num_frames=2", "how", "many"] in [line.split() for line in lines]
    assert any("(3, 5, 8, 8)" in line for line in lines)


def test_categorical_paths_act_as_text_does(tmp_path, place):
    def outcome(dtype):
        paths = pd.Series(["b.mp4", "a.mp4", "gone.mp4", "b.mp4", "c.mp4", "gone.mp4"], dtype=dtype)
        table = pd.DataFrame({"path": paths, "number": range(6)})
        recipe = zoo.Recipe(table=table, sampler=zoo.sampler("head", num_frames=1), transform=None)
        with one_warning("1 of 3 files are absent"):
            loader = zoo.loader(zoo.load(recipe, tmp_path, exclude=["c.mp4"]), seed=0)
        return sorted((x["number"].item(), x["path"][0]) for x in loader), loader.state_dict()

    place(tmp_path, "a.mp4", "b.mp4", "c.mp4")
    samples, state = outcome("category")
    assert samples == [(n, f"{tmp_path}/{x}.mp4") for n, x in ((0, "b"), (1, "a"), (3, "b"))]
    assert state == outcome("str")[1]
