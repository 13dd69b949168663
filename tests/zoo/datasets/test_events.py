"""THUMOS14, QVHighlights and VGGSound."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import zoo
from tests.support import encode, pattern, real, write
from zoo._tools import demo

SMALL = {"scale": 32, "size": 32}


def listed(name, root=None, **options):
    return zoo.load(name, root or real(f"datasets/{name}"), missing="unchecked", **options)


def test_both_forms_of_the_real_thumos14_agree():
    path = real("datasets/thumos14/annotations/thumos14.json")
    dataset = listed("thumos14")
    assert (len(dataset), dataset.table["segments"].map(len).sum()) == (200, 3007)
    ours = dict(zip(dataset.table["video_name"], dataset.table["segments"]))
    database = json.loads(path.read_text("utf-8"))["database"]
    expected = {
        name: [[*x["segment"], dataset.classes.index(x["label"])] for x in video["annotations"]]
        for name, video in database.items()
        if video["subset"] == "Validation"
    }
    table = listed("thumos14", annotations=path).table
    assert list(zip(table["video_name"], table["segments"])) == list(expected.items())
    assert all(sorted(x) == ours[name] for name, x in expected.items())


def test_thumos14_takes_the_videos_of_its_subset_that_have_an_action(tmp_path):
    labels = {"b": ("Test", "Diving"), "c": ("Test", "Ambiguous"), "d": ("Validation", "Diving")}
    database = {
        name: {"subset": subset, "annotations": [{"label": label, "segment": [1, 2]}]}
        for name, (subset, label) in (labels | {"a": ("test", "Billiards")}).items()
    }
    write(tmp_path / "thumos14.json", json.dumps({"database": database}))
    table = listed("thumos14", tmp_path, split="test").table
    assert table[["video_name", "segments_labels"]].values.tolist() == [["b", [7]], ["a", [2]]]


def test_thumos14_has_fixed_ids_and_no_ambiguous_class(tmp_path):
    encode(tmp_path / "anywhere/video_test_0000004.mp4", pattern(40, 32, 32), fps=10)
    write(tmp_path / "annotation/Diving_test.txt", "video_test_0000004  1.0 3\r\n")
    write(tmp_path / "annotation/Shotput_test.txt", "video_test_0000004 50 60\n")
    with pytest.warns(zoo.ZooWarning, match=r"has no BaseballPitch_test\.txt, .* beside it"):
        assert len(zoo.load("thumos14", tmp_path, split="test")) == 1
    for name in zoo.layouts.ClassMap.in_package("zoo.datasets", "classes/thumos14.txt").names:
        (tmp_path / f"annotation/{name}_test.txt").touch()
    write(tmp_path / "annotation/Ambiguous_test.txt", "video_test_0000009 0 1\n")
    options = {"split": "val", "num_frames": 20, "window_seconds": 2, **SMALL}
    first, second = zoo.load("thumos14", tmp_path, **options)
    assert (first["segments"].tolist(), second["segments"].tolist()) == ([[1, 2]], [[0, 1]])
    assert (first["segments_labels"].tolist(), first["video_name"]) == ([7], "video_test_0000004")
    assert "segments_labels_" not in first
    other = zoo.load("thumos14", tmp_path, classmap=["Shotput", "Diving"], **options)
    assert other[0]["segments_labels"].tolist() == [1]
    write(tmp_path / "annotation/Shotput_test.txt", "video_test_0000004 5 4\n")
    with pytest.raises(zoo.MetadataError, match=r"Shotput_test\.txt, line 1.*ends before"):
        zoo.load("thumos14", tmp_path, split="test")


@pytest.mark.parametrize("split", ["val", "test"])
def test_the_real_qvhighlights(split):
    path = real(f"datasets/qvhighlights/highlight_{split}_release.jsonl")
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    table = listed("qvhighlights", split=split).table
    assert table["qid"].tolist() == [str(row["qid"]) for row in rows]
    assert [Path(x).name for x in table["path"]] == [f"{row['vid']}.mp4" for row in rows]
    expected = [[[*x, 0] for x in row.get("relevant_windows", [])] for row in rows]
    assert table["segments"].tolist() == expected


def test_qvhighlights_marks_each_frame_and_prefers_the_answers(tmp_path):
    encode(tmp_path / "clips/-a_b_60.0_210.0.mkv", pattern(12, 32, 32), fps=2)
    row = {"qid": 7, "query": "A ball.", "duration": 6, "vid": "-a_b_60.0_210.0"}
    write(tmp_path / "highlight_test_release.jsonl", json.dumps(row))
    options = {"split": "test", "num_frames": 12, "size": 32}
    (sample,) = zoo.load("qvhighlights", tmp_path, **options)
    assert (sample["segments"].shape, sample["saliency"].tolist()) == ((0, 2), [[-1] * 3] * 12)
    row |= {"relevant_windows": [[2, 4]], "relevant_clip_ids": [1], "saliency_scores": [[0, 2, 4]]}
    write(tmp_path / "highlight_test_with_gt.jsonl", json.dumps(row))
    (sample,) = zoo.load("qvhighlights", tmp_path, **options)
    assert sample["saliency"].tolist() == [[-1] * 3] * 4 + [[0, 2, 4]] * 4 + [[-1] * 3] * 4
    assert (sample["segments"].tolist(), sample["segments_labels"].tolist()) == ([[2, 4]], [0])
    assert (sample["qid"], sample["saliency"].dtype) == ("7", torch.float32)
    write(tmp_path / "highlight_test_with_gt.jsonl", json.dumps(row | {"saliency_scores": []}))
    with pytest.raises(zoo.MetadataError, match="line 1: each of relevant_clip_ids"):
        zoo.load("qvhighlights", tmp_path, **options)


def test_the_real_vggsound():
    def rows(name):
        with open(real(f"datasets/vggsound/{name}"), encoding="utf-8", newline="") as file:
            return list(csv.reader(file))

    dataset, names = listed("vggsound", split="val"), sorted(x[0] for x in rows("stat.csv"))
    ours = [(Path(x).name, n) for x, n in zip(dataset.table["path"], dataset.table["label"])]
    assert dataset.classes == names
    assert ours == [(video, names.index(name)) for video, name in rows("test.csv")]


def test_vggsound_reads_every_class_from_its_one_table(tmp_path):
    names = listed("vggsound", demo.write(tmp_path, "vggsound")).classes
    with open(tmp_path / "vggsound.csv", "w", encoding="utf-8", newline="") as file:
        rows = [["-0_12345_67", n, x, y] for n, x in enumerate(names) for y in ("train", "test")]
        csv.writer(file).writerows(rows)
    table = listed("vggsound", tmp_path, annotations="vggsound.csv").table
    assert table["label"].tolist() == list(range(309))
    assert Path(table["path"][30]).name == "-0_12345_67_000030.mp4"


def test_vggsound_has_audio_unless_it_is_turned_off(tmp_path):
    dataset = zoo.load("vggsound", demo.write(tmp_path, "vggsound"), **SMALL)
    assert (dataset[0]["audio"].shape, dataset[0]["has_audio"]) == ((160_000,), True)
    shorter = dataset.with_options(audio_seconds=1)
    assert shorter[0]["audio"].shape == (16_000,)
    assert dataset.with_options(audio=8000)[0]["audio"].shape == (80_000,)
    assert "audio" not in shorter.with_options(audio=None)[0]
    with pytest.raises(zoo.OptionError, match="audio_seconds"):
        dataset.with_options(audio=None, audio_seconds=1)


@pytest.mark.slow
def test_a_copy_of_vggsound_keeps_its_audio(tmp_path):
    root, options = demo.write(tmp_path, "vggsound"), {"split": "val", **SMALL}
    zoo.prepare("vggsound", root, tmp_path / "copy", workers=1, **options)
    source, copy = (zoo.load("vggsound", x, **options)[0] for x in (root, tmp_path / "copy"))
    assert np.corrcoef(source["audio"], copy["audio"])[0, 1] > 0.95
    zoo.prepare("vggsound", root, tmp_path / "silent", workers=1, audio=None, **options)
    with pytest.raises(zoo.OptionError, match="holds no audio"):
        zoo.load("vggsound", tmp_path / "silent", **options)
    assert "audio" not in zoo.load("vggsound", tmp_path / "silent", audio=None, **options)[0]
