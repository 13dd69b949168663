"""A class has one id in all splits, and a split for evaluation is read as one."""

import pandas as pd
import pytest
import torch

import zoo
from tests.archives import pack
from tests.support import write

SMALL = {"num_frames": 2, "size": 16}
SPLITS = {"train": ["cat", "dog", "emu"], "val": ["ant", "emu"]}
CLASSES = ["ant", "cat", "dog", "emu"]


def assert_one_id_each(load):
    for split, names in SPLITS.items():
        dataset = load(split)
        assert dataset.classes == CLASSES
        assert dataset.table["label"].tolist() == [CLASSES.index(name) for name in names]


@pytest.mark.parametrize("form", ["{}", "k400_{}", "{}2017", "{}/videos", "{}_videos"])
def test_class_folders(tmp_path, form):
    for split, names in SPLITS.items():
        for name in names:
            write(tmp_path / form.format(split) / name / "a.mp4")
    for other in ("test/unknown/a.mp4", "testing/walk/1.png", "ssv2_train/fox/a.mp4"):
        write(tmp_path / other)
    write(tmp_path / form.format("train") / "notes/readme.md")
    assert_one_id_each(lambda split: zoo.load("video-folder", tmp_path / form.format(split)))


def test_an_empty_table_of_another_split_is_skipped(tmp_path):
    write(tmp_path / "train.csv", "path,label\na.mp4,cat\n")
    (tmp_path / "test.csv").touch()
    assert zoo.load("clips", tmp_path, missing="unchecked").classes == ["cat"]


def test_a_class_that_another_split_spells_otherwise(tmp_path):
    for folder in ("train/cat", "train/dog", "val/Cat", "val/dog"):
        write(tmp_path / folder / "a.mp4")
    with pytest.raises(zoo.MetadataError, match="'Cat' is spelled 'cat'"):
        zoo.load("video-folder", tmp_path / "val")
    val = zoo.load("video-folder", tmp_path / "val", classmap=["dog", "cat"])
    assert val.table["label"].tolist() == [1, 0]


@pytest.mark.parametrize("top", ["", "{}/"])
def test_zips_of_class_folders(tmp_path, top):
    for split, names in SPLITS.items():
        pack({f"{top.format(split)}{x}/a.mp4": "x" for x in names}, tmp_path / f"{split}.zip")
    assert_one_id_each(lambda split: zoo.load("video-folder", tmp_path / f"{split}.zip"))


@pytest.mark.parametrize(
    "form", ["{}.csv", "{}/metadata.csv", "lists/my_{}_v2.csv", "{}-00000-of-00001.parquet"]
)
def test_tables(tmp_path, form):
    write(tmp_path / "a.mp4")
    for split, names in {**SPLITS, "test": ["?", "?"]}.items():
        rows, path = pd.DataFrame({"path": "a.mp4", "label": names}), tmp_path / form.format(split)
        path.parent.mkdir(exist_ok=True)
        rows.to_csv(path, index=False) if path.suffix == ".csv" else rows.to_parquet(path)
    assert_one_id_each(lambda split: zoo.load("clips", tmp_path, metadata=form.format(split)))


@pytest.mark.parametrize(
    ("name", "option"), [("clips", "metadata"), ("video-folder", "annotations")]
)
def test_lists(tmp_path, name, option):
    for split, names in SPLITS.items():
        paths = [write(tmp_path / f"{split}_{x}.mp4").name for x in names]
        write(tmp_path / f"{split}.txt", "".join(f"{x}\t{y}\n" for x, y in zip(paths, names)))
    assert_one_id_each(lambda split: zoo.load(name, tmp_path, **{option: f"{split}.txt"}))


@pytest.mark.parametrize("name", ["clips", "video-folder"])
@pytest.mark.parametrize(
    ("shard", "root"),
    [
        ("{}-{}.tar", "{}-*.tar"),
        ("{}/{}.tar", "{}"),
        ("{}.tar", "{}.tar"),
        ("{}/{}.tar", "{}/*.tar"),
    ],
)
def test_shards(tmp_path, name, shard, root):
    for split, names in SPLITS.items():
        members = {}
        for label in names:
            members |= {f"{label}.mp4": "x", f"{label}.cls": label}
        pack(members, tmp_path / shard.format(split, len(names)))
    assert_one_id_each(lambda split: zoo.load(name, tmp_path / root.format(split)))


def test_shards_of_class_folders(tmp_path):
    for split, names in SPLITS.items():
        pack({f"{name}/a.mp4": "x" for name in names}, tmp_path / f"{split}-0.tar")
    assert_one_id_each(lambda split: zoo.load("video-folder", tmp_path / f"{split}-*.tar"))


def test_splits_on_a_server(tmp_path, web):
    for split, names in SPLITS.items():
        for name in names:
            write(tmp_path / split / name / "a.mp4", "x")
    assert_one_id_each(lambda split: zoo.load("video-folder", f"{web.url}/{split}"))


def test_a_multi_hot_label_has_one_length(tmp_path, place):
    write(place(tmp_path, "a.mp4") / "train.csv", 'path,label\na.mp4,"[0, 4]"\n')
    write(tmp_path / "val.csv", 'path,label\na.mp4,"[1, 2]"\n')
    (sample,) = zoo.load("clips", tmp_path, metadata="val.csv", **SMALL)
    assert sample["label"].tolist() == [0, 1, 1, 0, 0]


@pytest.mark.filterwarnings("ignore:.*counts its classes from 1")
def test_a_list_counts_from_one_if_that_of_another_split_does(tmp_path):
    write(tmp_path / "a.mp4")
    write(tmp_path / "train.txt", "a.mp4 1\na.mp4 2\na.mp4 3\n")
    write(tmp_path / "val.txt", "a.mp4 1\na.mp4 2\n")
    val = zoo.load("kinetics400", tmp_path, split="val", classmap=["x", "y", "z"])
    assert val.table["label_name"].tolist() == ["x", "y"]


def indices_on_two_ranks(dataset):
    def indices(samples):
        return [sample["index"] for sample in samples]

    loaders = [
        zoo.loader(dataset, rank=n, world_size=2, collate_fn=indices, seed=0) for n in (0, 1)
    ]
    return [index for loader in loaders for batch in loader for index in batch]


def is_read_as_an_evaluation(dataset):
    """Of three rows, training drops one so that both ranks take equal steps."""
    return sorted(indices_on_two_ranks(dataset)) == [0, 1, 2]


@pytest.mark.parametrize("name", ["clips", "t2v", "unified"])
@pytest.mark.parametrize(
    ("root", "table", "split", "expected"),
    [
        ("d", "rows.csv", "Test", True),
        ("d", "rows.csv", ["val", "test", "dev"], True),
        ("d", "rows.csv", ["val", "train", "val"], False),
        ("d", "my_val.csv", None, True),
        ("d", "testlist01.csv", None, True),
        ("d", "dev_labels.csv", None, True),
        ("d", "publicTest1k.csv", None, True),
        ("d", "msrvtt_test.csv", None, True),
        ("d", "valid_urls.csv", None, False),
        ("dev/videos", "rows.csv", None, False),
        ("d", "validation/metadata.csv", None, True),
        ("eval", "metadata.csv", None, True),
        ("val/videos", "metadata.csv", None, True),
        ("d", "test.csv", "train", False),
        ("test", "train.csv", None, False),
        ("d", "train_val.csv", None, False),
        ("speed_test", "latest.csv", None, False),
    ],
)
def test_what_says_that_a_table_is_for_evaluation(
    tmp_path, place, name, root, table, split, expected
):
    root = place(tmp_path / root, "a.mp4")
    rows = pd.DataFrame(
        {"video": ["a.mp4"] * 3, "prompt": "x"} | ({"split": split} if split else {})
    )
    write(root / table, rows.to_csv(index=False))
    options = {"num_frames": 1} if name == "unified" else SMALL
    dataset = zoo.load(name, root, metadata=table, seed=0, **options)
    assert is_read_as_an_evaluation(dataset) == expected
    if name != "unified":  # It draws nothing at random.
        assert all(torch.equal(dataset[0]["video"], x["video"]) for x in dataset) == expected


@pytest.mark.parametrize("name", ["clips", "t2v", "unified", "video-folder"])
@pytest.mark.parametrize(
    ("shard", "root", "expected"),
    [
        ("d/test-000.tar", "d", True),
        ("d/test-000.tar", "d/test-000.tar", True),
        ("d/val/000.tar", "d", True),
        ("val/000.tar", "val/*.tar", True),
        ("d/000.tar", "d", False),
    ],
)
def test_shards_for_evaluation(tmp_path, clip, name, shard, root, expected):
    members = {f"{n}.mp4": clip.read_bytes() for n in range(3)} | {
        f"{n}.txt": "x" for n in range(3)
    }
    pack(members, tmp_path / shard)
    options = {"num_frames": 1} if name == "unified" else SMALL
    assert is_read_as_an_evaluation(zoo.load(name, tmp_path / root, **options)) == expected


@pytest.mark.parametrize("name", ["t2v", "unified"])
@pytest.mark.parametrize(("folder", "expected"), [("val", True), ("train", False)])
def test_captions_beside_the_clips(tmp_path, place, name, folder, expected):
    for n in range(3):
        write(place(tmp_path / folder, f"{n}.mp4") / f"{n}.txt", "x")
    options = {"num_frames": 1} if name == "unified" else SMALL
    for root in (tmp_path, tmp_path / folder):
        assert is_read_as_an_evaluation(zoo.load(name, root, **options)) == expected


def test_a_class_may_be_called_train(tmp_path, place):
    root = place(tmp_path / "val", "bus/a.mp4", "car/a.mp4", "train/a.mp4")
    assert is_read_as_an_evaluation(zoo.load("video-folder", root, **SMALL))


@pytest.mark.parametrize("name", ["clips", "t2v"])
def test_augment_trains_on_a_table_of_any_name(tmp_path, place, name):
    write(place(tmp_path, "a.mp4") / "test.csv", "path,caption\n" + "a.mp4,x\n" * 3)
    assert not is_read_as_an_evaluation(zoo.load(name, tmp_path, augment=True, **SMALL))
