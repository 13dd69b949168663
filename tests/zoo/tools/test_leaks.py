import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests.support import encode, pattern, write


def found(report):
    return sorted((Path(problem.path).name, problem.kind) for problem in report.problems)


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    root = tmp_path_factory.mktemp("leaky")
    boxed = np.pad(pattern(40, 96, 128)[8:], [(0, 0), (16, 16), (0, 0), (0, 0)])
    encode(root / "val/original.mp4", pattern(40))
    encode(root / "val/fine.mp4", pattern(40, seed=1))
    encode(root / "train/boxed.mp4", boxed)
    encode(root / "train/own.mp4", pattern(40, seed=2))
    encode(root / "train/forged.mp4", pattern(40, 96, 128, seed=2))
    shutil.copy(root / "val/fine.mp4", root / "train/copy.mp4")
    write(root / "val.csv", "original.mp4 0\nfine.mp4 1\n")
    write(root / "train.csv", "boxed.mp4 0\nown.mp4 1\nforged.mp4 1\ncopy.mp4 1\n")
    return root


OPTIONS = {"short": "allow", "workers": 1}


@pytest.mark.parametrize("options", [{}, {"split": "train"}])
def test_the_training_copy_of_footage_in_another_split_is_reported_once(leaky, options):
    report = zoo.check("kinetics400", leaky, **OPTIONS, **options)
    assert found(report) == [("boxed.mp4", "duplicate"), ("copy.mp4", "duplicate")]
    assert report.problems[0].message.endswith("val/original.mp4, which is in the split val")
    assert "same bytes" in report.problems[1].message
    assert len(zoo.load("kinetics400", leaky, split="train", exclude=report)) == 2


def test_the_copy_in_the_checked_split_is_the_one_reported(leaky):
    report = zoo.check("kinetics400", leaky, split="val", **OPTIONS)
    assert found(report) == [("fine.mp4", "duplicate"), ("original.mp4", "duplicate")]


def test_a_quick_check_and_a_loaded_split_compare_nothing(leaky):
    assert not zoo.check("kinetics400", leaky, quick=True, **OPTIONS).problems
    train = zoo.load("kinetics400", leaky, split="train", short="allow")
    assert not zoo.check(train, workers=1).problems


def test_a_leaked_segment_costs_only_its_own_rows(tmp_path):
    encode(tmp_path / "film.mp4", np.concatenate([pattern(30, seed=x) for x in range(3)]))
    encode(tmp_path / "clip.mp4", pattern(30, 96, 128, seed=1))
    rows = [
        ("film.mp4", [0, 30], "train", "first"),
        ("film.mp4", [30, 60], "train", "leaked"),
        ("film.mp4", [30, 60], "train", "leaked too"),
        ("film.mp4", [60, 90], "val", "last"),
        ("clip.mp4", [0, 30], "val", "original"),
    ]
    names = "path", "frame_range", "split", "caption"
    write(tmp_path / "metadata.jsonl", "\n".join(json.dumps(dict(zip(names, x))) for x in rows))
    report = zoo.check("clips", tmp_path, **OPTIONS)
    assert found(report) == [("film.mp4", "duplicate")]
    assert "its frames 30 to 60 show the same footage as" in report.problems[0].message
    stored = json.loads(report.to_json())
    train = zoo.load("clips", tmp_path, split="train", exclude=stored)
    assert list(train.rows.column("caption")) == ["first"]
