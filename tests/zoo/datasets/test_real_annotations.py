"""The published annotation files, beside what the standard library reads in them."""

import csv
import json
import re
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo
from tests.support import one_warning, real


def load(name, split, folder=None, **options):
    root = real(f"datasets/{folder or name}")
    return zoo.load(name, root, split=split, missing="unchecked", **options)


def lines(name):
    return [
        x.strip() for x in real(f"datasets/{name}").read_text("utf-8").splitlines() if x.strip()
    ]


def rows(name):
    with open(real(f"datasets/{name}"), encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_json(name):
    return json.loads(real(f"datasets/{name}").read_text("utf-8"))


def stems(dataset):
    return [Path(path).stem for path in dataset.table["path"]]


@pytest.mark.parametrize(
    ("name", "fold", "split", "count"),
    [
        ("trainlist01", 1, "train", 9537),
        ("testlist01", 1, "test", 3783),
        ("trainlist02", 2, "train", 9586),
        ("testlist02", 2, "val", 3734),
    ],
)
def test_ucf101(name, fold, split, count):
    dataset = load("ucf101", split, fold=fold)
    ids = {
        x.split()[1]: int(x.split()[0]) - 1 for x in lines("ucf101/ucfTrainTestlist/classInd.txt")
    }
    listed = [Path(x.split()[0]) for x in lines(f"ucf101/ucfTrainTestlist/{name}.txt")]
    assert (len(dataset), list(dataset.classes)) == (count, list(ids))
    assert stems(dataset) == [path.stem for path in listed]
    assert dataset.table["label"].tolist() == [ids[path.parent.name] for path in listed]


@pytest.mark.parametrize(("split", "use", "each"), [("train", "1", 70), ("test", "2", 30)])
def test_hmdb51(split, use, each):
    dataset = load("hmdb51", split)
    lists = sorted(real("datasets/hmdb51").glob("*/*_split1.txt"))
    names = sorted(path.name.removesuffix("_test_split1.txt") for path in lists)
    assert list(dataset.classes) == names
    assert Counter(dataset.table["label"]) == dict.fromkeys(range(51), each)
    listed = lines("hmdb51/testTrainMulti_7030_splits/walk_test_split1.txt")
    ours = dataset.table.query("label_name == 'walk'")["path"]
    assert [Path(x).name for x in ours] == [x.split()[0] for x in listed if x.endswith(use)]


def test_ssv2():
    ids = read_json("ssv2/something-something-v2-labels.json")
    entries = read_json("ssv2/something-something-v2-validation.json")
    dataset = load("ssv2", "val")
    assert list(dataset.classes) == sorted(ids, key=lambda name: int(ids[name]))
    assert stems(dataset) == [x["id"] for x in entries]
    labels = [int(ids[re.sub(r"[\[\]]", "", x["template"])]) for x in entries]
    assert dataset.table["label"].tolist() == labels
    assert dataset.table["caption"].tolist() == [x["label"] for x in entries]
    test = load("ssv2", "test").table
    assert (len(test), set(test["label"]), set(test["label_name"])) == (200, {-1}, {""})


@pytest.mark.parametrize("count", [600, 700])
def test_kinetics(count):
    name = f"kinetics{count}"
    dataset, theirs = load(name, "val"), rows(f"{name}/annotations/val.csv")
    assert (len(dataset.classes), list(dataset.classes)) == (count, sorted(dataset.classes))
    assert [dataset.classes[x] for x in dataset.table["label"]] == [x["label"] for x in theirs]
    form = "{youtube_id}_{time_start:0>6}_{time_end:0>6}"
    assert stems(dataset) == [form.format(**x) for x in theirs]
    assert set(load(name, "test").table["label"]) == {-1}


@pytest.mark.parametrize(("split", "name"), [("train", "train"), ("val", "validation")])
def test_epic_kitchens(split, name):
    def seconds(text):
        return np.dot([float(x) for x in text.split(":")], [3600, 60, 1])

    dataset = load("epic-kitchens-100", split)
    table, theirs = dataset.table, rows(f"epic-kitchens-100/EPIC_100_{name}.csv")
    assert stems(dataset) == [x["video_id"] for x in theirs]
    assert table[["narration_id", "caption", "verb", "noun"]].values.tolist() == [
        [x["narration_id"], x["narration"], int(x["verb_class"]), int(x["noun_class"])]
        for x in theirs
    ]
    times = [[seconds(x["start_timestamp"]), seconds(x["stop_timestamp"])] for x in theirs]
    np.testing.assert_allclose(table["time_range"].tolist(), times)


@pytest.mark.parametrize(("label", "count"), [("verb", 97), ("noun", 300)])
def test_epic_kitchens_classes(label, count):
    dataset = load("epic-kitchens-100", "test", label=label)
    names = [x["key"] for x in rows(f"epic-kitchens-100/EPIC_100_{label}_classes.csv")]
    assert (len(dataset), len(names), list(dataset.classes)) == (200, count, names)
    assert set(dataset.table[["verb", "noun", "label"]].values.flat) == {-1}


def test_charades():
    dataset, theirs = load("charades", "train"), rows("charades/Charades/Charades_v1_train.csv")
    assert list(dataset.classes) == [
        x[5:] for x in lines("charades/Charades/Charades_v1_classes.txt")
    ]
    assert stems(dataset) == [x["id"] for x in theirs]
    ids = [sorted(set(map(int, re.findall(r"c(\d+)", x["actions"])))) for x in theirs]
    assert [] in ids
    assert list(map(list, dataset.table["ids"])) == ids
    assert dataset.table["caption"].tolist() == [x["script"] for x in theirs]


@pytest.mark.parametrize(("split", "name"), [("train", "train"), ("val", "val_1")])
def test_activitynet_captions(split, name):
    dataset = load("activitynet-captions", split)
    theirs = [
        (video, text.strip(), times)
        for video, entry in read_json(f"activitynet-captions/{name}.json").items()
        for text, times in zip(entry["sentences"], entry["timestamps"])
    ]
    table = dataset.table
    assert list(zip(stems(dataset), table["caption"], map(list, table["time_range"]))) == theirs


@pytest.mark.parametrize("split", ["train", "val"])
def test_ava(split):
    theirs = defaultdict(lambda: defaultdict(list))
    for video, second, *box, action, _ in csv.reader(
        lines(f"ava/annotations/ava_{split}_v2.2.csv")
    ):
        theirs[video, int(second)][tuple(map(float, box))].append(int(action) - 1)
    table = load("ava", split).table
    assert list(zip(table["video_id"], table["timestamp"])) == list(theirs)
    for boxes, actions, expected in zip(table["boxes"], table["_actions"], theirs.values()):
        assert dict(zip(map(tuple, boxes), map(list, actions))) == expected


def test_ava_test_and_classes():
    dataset = load("ava", "test")
    excluded = set(lines("ava/annotations/ava_test_excluded_timestamps_v2.2.csv"))
    assert len(dataset) == 131 * 897 - len(excluded)
    text = real("datasets/ava/annotations/ava_action_list_v2.2.pbtxt").read_text("utf-8")
    names = {int(n) - 1: x for x, n in re.findall(r'name: "(.*)"\s+label_id: (\d+)', text)}
    assert dict(enumerate(dataset.classes)) == names


@pytest.mark.parametrize(
    ("split", "word", "name"),
    [("train", "train", "train_val"), ("val", "validate", "train_val"), ("test", "test", "test")],
)
def test_msr_vtt(split, word, name):
    data = read_json(f"msr-vtt/{name}_videodatainfo.json")
    ids = [x["video_id"] for x in data["videos"] if x["split"] == word]
    theirs = [(v, x["caption"]) for v in ids for x in data["sentences"] if x["video_id"] == v]
    assert stems(load("msr-vtt", split)) == ids
    each = load("msr-vtt", split, caption="each")
    assert (len(each), list(zip(stems(each), each.table["caption"]))) == (20 * len(ids), theirs)


def test_msr_vtt_for_retrieval():
    assert len(load("msr-vtt", "train", protocol="1k-a")) == 9000
    test = load("msr-vtt", "test", protocol="1k-a", caption="each")
    theirs = [(x["video_id"], x["sentence"]) for x in rows("msr-vtt/MSRVTT_JSFUSION_test.csv")]
    assert (len(test), list(zip(stems(test), test.table["caption"]))) == (1000, theirs)


@pytest.mark.parametrize(("split", "count"), [("train", 1200), ("val", 100), ("test", 670)])
def test_msvd_has_the_same_splits_without_their_lists(split, count, tmp_path):
    listed = lines(f"msvd/{split}_list.txt")
    assert (len(listed), stems(load("msvd", split))) == (count, listed)
    every = [x for name in ("test", "train", "val") for x in lines(f"msvd/{name}_list.txt")]
    (tmp_path / "AllVideoDescriptions.txt").write_text("".join(f"{x} a cat\n" for x in every))
    unlisted = zoo.load("msvd", tmp_path, split=split, missing="unchecked")
    assert sorted(stems(unlisted)) == sorted(listed)


def test_celeb_df():
    table = load("celeb-df", "test").table
    assert Counter(table["label_name"]) == {"real": 178, "fake": 340}
    theirs = [1 - int(x[0]) for x in lines("celeb-df/List_of_testing_videos.txt")]
    assert table["label"].tolist() == theirs


def test_dfdc():
    theirs = {
        Path(name).stem: [int(x["label"] == "FAKE"), x["original"] or ""]
        for path in real("datasets/dfdc").glob("*/metadata.json")
        for name, x in json.loads(path.read_text()).items()
    }
    table = load("dfdc", "train").table
    assert dict(zip(table["video_name"], table[["label", "original"]].values.tolist())) == theirs
    assert len(load("dfdc", "train", "dfdc/dfdc_train_part_10")) == 2


def test_davis_2017():
    assert [len(load("davis", split, "davis/DAVIS")) for split in ("train", "val")] == [60, 30]
    whole = {"sampler": "head", "num_frames": 2, "transform": zoo.transform("flip", p=0)}
    with one_warning("118 of 120 files are absent"):
        dataset = zoo.load("davis", real("datasets/davis/DAVIS"), **whole)
    path = real("datasets/davis/DAVIS/Annotations/480p/bear/00000.png")
    assert np.array_equal(dataset[0]["mask"][0], Image.open(path))


def test_davis_2016(tmp_path):
    root = shutil.copytree(real("datasets/davis/DAVIS-2016"), tmp_path / "DAVIS")
    (root / "ImageSets/480p").mkdir(parents=True)
    line = "/JPEGImages/480p/blackswan/0000{0}.jpg /Annotations/480p/blackswan/0000{0}.png \n"
    (root / "ImageSets/480p/val.txt").write_text(line.format(0) + line.format(1))
    (sample,) = zoo.load("davis", root, split="val", transform=zoo.transform("flip", p=0))
    grey = np.array(Image.open(root / "Annotations/480p/blackswan/00001.png").convert("L"))
    assert np.array_equal(sample["mask"][-1], grey // 255)
    assert sample["frame_indices"].tolist() == [0] + 7 * [1]
