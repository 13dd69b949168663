"""`clips`, `t2v`, `unified` and `video-folder` find the same files, captions, labels and splits."""

import os
import wave

import numpy as np
import pytest

import zoo
from tests.archives import members_of, pack
from tests.support import write

NAMES = ["clips", "t2v", "unified", "video-folder"]
EACH = pytest.mark.parametrize("name", NAMES)
ROWS = "video,caption,label\n{},A dog runs,dog\n{},A cat sits,cat\n"
BARE = ROWS.format("a.mp4", "b.mp4")
IDS = ROWS.format("a", "b").replace("video", "video_id")


def files_of(dataset, root):
    return [os.path.relpath(path, root) for path in dataset.table["path"]]


def assert_finds(name, root, paths, **options):
    """The first file is of a dog, and the second of a cat."""
    dataset = zoo.load(name, root, **options)
    assert files_of(dataset, root) == paths
    if name in ("clips", "video-folder"):
        assert dataset.table["label_name"].tolist() == ["dog", "cat"]
    if name != "video-folder":
        assert dataset.table["caption"].tolist() == ["A dog runs", "A cat sits"]


@EACH
@pytest.mark.parametrize(
    ("table", "text", "paths"),
    [
        ("metadata.csv", BARE, ["videos/a.mp4", "videos/b.mp4"]),
        ("rows.csv", BARE, ["video/a.mp4", "video/b.mp4"]),
        ("rows.csv", BARE, ["footage/raw/a.mp4", "footage/raw/b.mp4"]),
        ("annotations/rows.csv", BARE, ["videos/a.mp4", "videos/b.mp4"]),
        ("train/rows.csv", BARE, ["train/a.mp4", "train/b.mp4"]),
        ("data/train/metadata.csv", BARE, ["data/train/a.mp4", "data/train/b.mp4"]),
        ("val.csv", BARE, ["validation/a.mp4", "validation/b.mp4"]),
        ("rows.csv", IDS, ["videos/a.mp4", "videos/b.mkv"]),
        ("rows.csv", IDS, ["footage/a.webm", "footage/b.mkv"]),
        ("rows.csv", ROWS.format("a", "b"), ["videos/a.mp4", "videos/b.avi"]),
    ],
)
@pytest.mark.slow
def test_a_table_and_its_files(tmp_path, name, table, text, paths):
    for path in paths:
        write(tmp_path / path)
    write(tmp_path / table, text)
    assert_finds(name, tmp_path, paths)


@EACH
@pytest.mark.parametrize("text", [BARE, IDS])
def test_a_table_beside_the_zips_that_hold_its_files(tmp_path, name, text):
    pack({"part/a.mp4": "x"}, tmp_path / "0.zip")
    pack({"part/b.mp4": "x"}, tmp_path / "1.zip")
    write(tmp_path / "rows.csv", text)
    assert_finds(name, tmp_path, ["0.zip/part/a.mp4", "1.zip/part/b.mp4"])


@EACH
@pytest.mark.parametrize(
    ("table", "folder"),
    [
        ("{}.csv", "{}"),
        ("{}/metadata.csv", "{}"),
        ("data/{}/metadata.csv", "data/{}"),
        ("lists/my_{}.csv", "videos/{}"),
    ],
)
def test_a_table_for_each_split_with_the_same_bare_names(tmp_path, name, table, folder):
    for split in ("train", "test"):
        text = BARE if split == "test" else ROWS.format("b.mp4", "a.mp4")
        write(tmp_path / table.format(split), text)
        for file in ("a.mp4", "b.mp4"):
            write(tmp_path / folder.format(split) / file, split)
    paths = [f"{folder.format('test')}/{file}" for file in ("a.mp4", "b.mp4")]
    assert_finds(name, tmp_path, paths, split="test")
    assert len(zoo.load(name, tmp_path)) == (2 if name in ("t2v", "unified") else 4)


@pytest.mark.parametrize("name", NAMES[:3])
def test_a_bare_name_that_fits_two_files_is_refused(tmp_path, name):
    write(tmp_path / "day/a.mp4", "light")
    write(tmp_path / "night/a.mp4", "dark")
    write(tmp_path / "rows.csv", BARE)
    with pytest.raises(zoo.MetadataError, match="'a.mp4' fits several files that differ"):
        zoo.load(name, tmp_path)


@EACH
def test_each_splits_table_names_the_files_of_its_own_archive(tmp_path, name):
    for split in ("train", "test"):
        pack(dict.fromkeys(["a.mp4", "b.mp4"], split), tmp_path / f"{split}.zip")
        write(tmp_path / f"{split}.csv", BARE)
    assert_finds(name, tmp_path, ["train.zip/a.mp4", "train.zip/b.mp4"], split="train")


def test_the_files_of_another_split_do_not_stand_in(tmp_path):
    write(tmp_path / "train/a.mp4")
    write(tmp_path / "val.csv", BARE)
    with pytest.raises(zoo.MetadataError, match="absent|exist"):
        zoo.load("clips", tmp_path)


def test_clips_takes_class_folders_and_caption_files(tmp_path):
    for path, caption in (("a_dog/a", "A dog runs"), ("cat/b", "A cat sits")):
        write(tmp_path / f"{path}.mp4")
        write(tmp_path / f"{path}.txt", caption)
    table = zoo.load("clips", tmp_path).table[["label", "label_name", "caption"]]
    assert table.values.tolist() == [[0, "a_dog", "A dog runs"], [1, "cat", "A cat sits"]]


def is_an_evaluation(dataset):
    """Training drops a row of three, so that two ranks take equal steps."""
    return sum(len(zoo.loader(dataset, rank=rank, world_size=2)) for rank in (0, 1)) == 3


@pytest.mark.parametrize(
    ("word", "sibling", "expected"),
    [
        ("eval", "train", True),
        ("dev", "train", True),
        ("my_val", "train", True),
        ("k400_test", "train", True),
        ("TestSet", "train", True),
        ("speed_test", "train", False),
        ("test_run", "train", False),
        ("contest", "train", False),
        ("speed_test", "speed_train", True),
        ("test_run", "train_run", True),
    ],
)
def test_a_name_means_the_same_for_a_table_a_shard_and_a_folder(tmp_path, word, sibling, expected):
    clips = [f"{number}.mp4" for number in range(3)]
    for name in (word, sibling):
        write(tmp_path / f"tables/{name}.csv", "path,label\n" + "a.mp4,0\n" * 3)
        pack(dict.fromkeys(clips, "x"), tmp_path / f"shards/{name}-0.tar")
        for clip in clips:
            write(tmp_path / "videos" / name / clip)
    datasets = [
        zoo.load("clips", tmp_path / "tables", metadata=f"{word}.csv", missing="unchecked"),
        zoo.load("clips", tmp_path / f"shards/{word}-*.tar"),
        zoo.load("video-folder", tmp_path / "videos" / word),
    ]
    assert list(map(is_an_evaluation, datasets)) == [expected] * 3


@EACH
@pytest.mark.parametrize("with_a_table", [False, True])
def test_rows_that_are_chosen_from_a_splits_folder(tmp_path, name, with_a_table):
    paths = [f"{split}/{number}.mp4" for split in ("train", "val") for number in range(3)]
    for path in paths:
        write(write(tmp_path / path).with_suffix(".txt"), "A caption")
    if with_a_table:
        write(tmp_path / "rows.csv", "video,caption,label\n" + "".join(f"{x},a,0\n" for x in paths))
    dataset = zoo.load(name, tmp_path)
    assert not is_an_evaluation(dataset.select([0, 1, 2]))
    assert is_an_evaluation(dataset.select([3, 4, 5]))
    assert files_of(zoo.load(name, tmp_path, split="val"), tmp_path) == paths[3:]


@pytest.mark.parametrize("options", [{"split": "train"}, {"metadata": "train.csv"}])
@pytest.mark.parametrize(
    "sibling",
    [
        "path,label\na.mp4,cat\na.mp4,cat,7,8\n",
        "path\na.mp4\n",
        "path,label\na.mp4,unknown\n",
        "path,label\na.mp4,0\n",
        "path,label\na.mp4,['cat\n",
        "",
    ],
)
def test_an_odd_table_of_another_split_changes_nothing(tmp_path, options, sibling):
    write(tmp_path / "a.mp4")
    write(tmp_path / "train.csv", "path,label\na.mp4,walk\na.mp4,cat\n")
    write(tmp_path / "test.csv", sibling.replace("['cat", "['cat]"))
    dataset = zoo.load("clips", tmp_path, **options)
    assert (dataset.classes, dataset.table["label"].tolist()) == (["cat", "walk"], [1, 0])


def test_a_split_has_the_form_of_labels_that_the_others_have(tmp_path):
    write(tmp_path / "a.mp4")
    write(tmp_path / "train.csv", "path,label\na.mp4,\"['cat', 'dog']\"\n")
    write(tmp_path / "val.csv", "path,label\na.mp4,dog\n")
    write(tmp_path / "test.csv", "path\na.mp4\n")
    for split, label in (("val", [1]), ("test", [])):
        dataset = zoo.load("clips", tmp_path, split=split)
        assert (dataset.classes, list(dataset.table["label"][0])) == (["cat", "dog"], label)


def test_augment_holds_beside_a_split(tmp_path, place):
    write(place(tmp_path, "a.mp4") / "rows.csv", "path,split\n" + "a.mp4,val\n" * 9)
    for augment in (None, True):
        dataset = zoo.load("clips", tmp_path, split="val", augment=augment, seed=0)
        starts = {dataset.plan(index).indices[0] for index in range(9)}
        assert (len(starts) > 1) == bool(augment)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "it is empty"), ("path,label\n", "no label"), ("path,label\nx.mp4,dog\n", "no label")],
)
def test_a_list_of_labels_that_gives_none_is_refused(tmp_path, text, message):
    write(tmp_path / "a.mp4")
    write(tmp_path / "labels.csv", text)
    with pytest.raises(zoo.MetadataError, match=message):
        zoo.load("video-folder", tmp_path)


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ("metadata.csv", "video,prompt\n,A dog\n"),
        ("metadata.jsonl", '{"video": [], "prompt": "A"}'),
    ],
)
def test_media_columns_that_are_all_empty_are_refused(tmp_path, table, text):
    write(tmp_path / table, text)
    with pytest.raises(zoo.MetadataError, match="'video' is empty in every row"):
        zoo.load("unified", tmp_path)


@EACH
def test_videos_are_told_by_their_first_bytes(tmp_path, clip, name):
    clips = ["a.dav", "b", "c.qt"]
    for file in (*clips, "d.mp4.part", "e.lrv"):
        write(tmp_path / file, clip.read_bytes())
    for file in ("a.txt", "b.txt", "c.txt", "LICENSE", "f.dav", "g.npy"):
        write(tmp_path / file, "Words")
    dataset = zoo.load(name, tmp_path, num_frames=1)
    assert files_of(dataset, tmp_path) == clips
    assert [sample["video"].shape[1] for sample in dataset] == [1, 1, 1]


@pytest.mark.parametrize("name", ["clips", "t2v", "video-folder"])
@pytest.mark.parametrize("packed", [False, True])
def test_audio_comes_from_the_file_beside_a_video_that_has_none(tmp_path, place, name, packed):
    root = place(tmp_path / "loose", "a.mp4")
    write(root / "a.txt", "A tone")
    with wave.open(str(root / "a.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        tone = 16384 * np.sin(2 * np.pi * 440 * np.arange(24000) / 8000)
        file.writeframes(tone.astype("<i2"))
    if packed:
        root = pack(members_of(root, ""), tmp_path / "0.tar")
    (sample,) = zoo.load(name, root, audio=8000)
    pitch = np.abs(np.fft.rfft(sample["audio"].numpy())).argmax() * 8000 / len(sample["audio"])
    assert pitch == pytest.approx(440, abs=2)


def test_rows_that_are_passed_in_start_no_search_of_the_root(tmp_path, place):
    place(tmp_path, "elsewhere/deep/a.mp4")
    dataset = zoo.load("clips", tmp_path, metadata=[{"path": "a.mp4"}], missing="unchecked")
    assert dataset.table["path"].tolist() == [f"{tmp_path}/a.mp4"]
