import json
import os

import pytest

import zoo
from tests.support import real, write

ABSEILING, ARM_WRESTLING, BUNGEE, HURLING, YOGA = 0, 6, 40, 161, 398


def rows(root, **options):
    table = zoo.load("kinetics400", root, **options).table
    return [(os.path.relpath(path, root), label) for path, label in zip(table.path, table.label)]


def test_cvdf(tmp_path, place):
    better = "replacement/replacement_for_corrupted_k400/_bbbbbbbbbb_000005_000015.mp4"
    place(tmp_path, "val/-aaaaaaaaaa_000000_000010.mp4", "val/00000000001.MP4", better)
    write(tmp_path / "val/_bbbbbbbbbb_000005_000015.mp4")
    write(
        tmp_path / "annotations/val.csv",
        "label,youtube_id,time_start,time_end,split,is_cc\n"
        'yoga,-aaaaaaaaaa,0,10,val,0\n"hurling (sport)",_bbbbbbbbbb,5,15,val,0\n'
        "abseiling,00000000001,1,11,val,1\nyoga,gone_gone_g,1,11,val,0\n",
    )
    with pytest.warns(zoo.ZooWarning, match="1 of 4 files are absent"):
        found = rows(tmp_path)
    assert found == [
        ("val/-aaaaaaaaaa_000000_000010.mp4", YOGA),
        (better, HURLING),
        ("val/00000000001.MP4", ABSEILING),
    ]


def test_of_two_files_with_one_stem_the_first_by_name_counts(tmp_path):
    for number in range(20):
        for ending in ("mp4", "avi", "webm"):
            write(tmp_path / f"val/v{number}_000000_000010.{ending}")
    lines = "".join(f"yoga,v{number},0,10\n" for number in range(20))
    write(tmp_path / "val.csv", f"label,youtube_id,time_start,time_end\n{lines}")
    assert rows(tmp_path) == [(f"val/v{number}_000000_000010.avi", YOGA) for number in range(20)]


def test_a_test_split_has_no_labels(tmp_path, place):
    place(tmp_path, "test/aaaaaaaaaaa_000000_000010.mp4")
    write(
        tmp_path / "annotations/test.csv",
        "youtube_id,time_start,time_end,split\naaaaaaaaaaa,0,10,test\n",
    )
    sample = zoo.load("kinetics400", tmp_path)[0]
    assert (sample["label"], sample["label_name"]) == (-1, "")


def test_the_real_annotations(tmp_path):
    (tmp_path / "val").symlink_to(real("kinetics"))
    with pytest.warns(zoo.ZooWarning, match="4 of 8"):
        found = rows(tmp_path, annotations=real("annotations/kinetics-400_val_8videos.csv"))
    assert [label for _, label in found] == [ARM_WRESTLING, ARM_WRESTLING, BUNGEE, BUNGEE]


@pytest.mark.parametrize(
    "folder", ["hurling (sport)", "hurling_(sport)", "Hurling_sport", "hurling_-sport-"]
)
def test_class_folders_keep_their_ids(tmp_path, place, folder):
    place(tmp_path, f"train/{folder}/a.mp4", "train/yoga/b.mkv")
    dataset = zoo.load("kinetics400", tmp_path)
    assert dataset.table.label.tolist() == [HURLING, YOGA]
    assert dataset[0]["label_name"] == dataset.classes[HURLING] == "hurling (sport)"
    assert len(dataset.classes) == 400


def test_the_two_classes_that_sorting_swaps(tmp_path, place):
    place(tmp_path, "val/skiing_crosscountry/a.mp4", "val/skiing_not_slalom_or_crosscountry/b.mp4")
    assert [label for _, label in rows(tmp_path)] == [309, 308]


def test_root_may_be_one_split(tmp_path, place):
    place(tmp_path, "val/training_dog/a.mp4")
    dataset = zoo.load("kinetics400", tmp_path / "val")
    assert dataset[0]["label_name"] == "training dog"
    assert dataset[0]["video"].equal(dataset[0]["video"])
    with pytest.raises(zoo.OptionError, match="no split 'train'"):
        zoo.load("kinetics400", tmp_path / "val", split="train")


@pytest.mark.parametrize("name", ["a b.mp4", "yoga/a.mp4"])
def test_mmaction2(tmp_path, place, name):
    place(tmp_path, f"videos_val/{name}")
    write(tmp_path / "kinetics400_val_list_videos.txt", f"{name} {YOGA}\n")
    assert rows(tmp_path) == [(f"videos_val/{name}", YOGA)]


def test_slowfast(tmp_path, place):
    place(tmp_path, "else where/clip 2.mp4", "root/clips/b.mp4")
    write(tmp_path / "root/train.csv", f"{tmp_path}/else where/clip 2.mp4 7\nclips/b.mp4 9\n")
    assert rows(tmp_path / "root") == [("../else where/clip 2.mp4", 7), ("clips/b.mp4", 9)]


def test_a_tab_list(tmp_path, place):
    place(tmp_path, "val/arm_wrestling/a.mp4")
    write(
        tmp_path / "kinetics400_val_list_videos_25fps.txt", "arm_wrestling/a.mp4\tarm_wrestling\n"
    )
    assert rows(tmp_path) == [("val/arm_wrestling/a.mp4", ARM_WRESTLING)]
    classmap = write(tmp_path / "map.json", json.dumps({"other": "0", "arm_wrestling": "1"}))
    assert rows(tmp_path, classmap=classmap) == [("val/arm_wrestling/a.mp4", 1)]


def test_a_list_that_numbered_its_folders(tmp_path, place):
    place(tmp_path, "yoga/a.mp4")
    write(tmp_path / "val.csv", "yoga/a.mp4 1\n")
    cause = "line 1: the id is 1, but the folder 'yoga' is class 398"
    with pytest.raises(zoo.MetadataError, match=cause):
        rows(tmp_path)
    assert rows(tmp_path, classmap={"yoga": 1}) == [("yoga/a.mp4", 1)]
    assert rows(tmp_path, columns={"_label": "label"}) == [("yoga/a.mp4", 398)]


@pytest.mark.parametrize(
    "classmap",
    [
        {"cats": 0, "dogs": 1},
        {0: "cats", 1: "dogs"},
        ("a.txt", "cats\ndogs\n"),
        ("a.txt", "dogs 1\ncats 0\n"),
        ("a.txt", "0 cats\n1 dogs\n"),
        ("a.json", '["cats", "dogs"]'),
        ("a.csv", "id,name\n1,dogs\n0,cats\n"),
    ],
)
def test_classmap(tmp_path, place, classmap):
    place(tmp_path, "train/dogs/a.mp4")
    with pytest.raises(zoo.MetadataError, match="'dogs' is not a class.*classmap"):
        zoo.load("kinetics400", tmp_path)
    if isinstance(classmap, tuple):
        classmap = write(tmp_path / classmap[0], classmap[1])
    dataset = zoo.load("kinetics400", tmp_path, classmap=classmap)
    assert (dataset.classes, dataset.table.label.tolist()) == (["cats", "dogs"], [1])


def test_classes_and_per_class_keep_ids(kinetics):
    assert {label for _, label in rows(kinetics, classes=399)} == {ABSEILING, YOGA}
    assert rows(kinetics, classes=["Yoga"], per_class=2) == [
        ("train/yoga/01.mp4", YOGA),
        ("train/yoga/04.mp4", YOGA),
    ]
    with pytest.raises(zoo.OptionError, match="did you mean 'yoga'"):
        rows(kinetics, classes=["yogga"])


def test_per_class_counts_files_that_are_there(tmp_path, place):
    place(tmp_path, "b.mp4", "c.mp4")
    write(tmp_path / "val.csv", "a.mp4 1\nb.mp4 1\nc.mp4 1\n")
    with pytest.warns(zoo.ZooWarning, match="absent"):
        assert rows(tmp_path, per_class=1) == [("b.mp4", 1)]


def test_litter_and_links(tmp_path, place):
    place(tmp_path, "train/yoga/a.mp4", "train/yoga/._a.mp4", "train/__MACOSX/a.mp4", "far/b.mp4")
    write(tmp_path / "train/yoga/Thumbs.db")
    (tmp_path / "train/yoga/loop").symlink_to(tmp_path / "train")
    (tmp_path / "train/yoga/up").symlink_to(tmp_path)
    (tmp_path / "train/abseiling").symlink_to(tmp_path / "far")
    assert rows(tmp_path) == [("train/abseiling/b.mp4", ABSEILING), ("train/yoga/a.mp4", YOGA)]


def test_loading_opens_no_video(tmp_path):
    write(tmp_path / "train/yoga/a.mp4")
    os.mkfifo(tmp_path / "train/yoga/b.mp4")
    assert len(zoo.load("kinetics400", tmp_path)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4 1\nb.mp4 400\n", "line 2: there is no class 400"),
        ("a.mp4 1\nb.mp4 2\n\nc.mp4\n", "line 4"),
        ("label,youtube_id,time_start,time_end\nyogga,a,0,10\n", "line 2: 'yogga' is not a class"),
        ("label,youtube_id,time_start,time_end\nyoga,a,x,10\n", "line 2.*time_start"),
        ("label,youtube_id,time_start,time_end\nyoga,#NAME?,0,10\n", "line 2.*#NAME"),
    ],
)
def test_a_bad_table_names_its_line(tmp_path, text, message):
    write(tmp_path / "val.csv", text)
    with pytest.raises(zoo.MetadataError, match=f"val.csv, {message}"):
        zoo.load("kinetics400", tmp_path)


def test_a_wrong_root(tmp_path):
    with pytest.raises(zoo.ZooError, match="nowhere does not exist"):
        zoo.load("kinetics400", tmp_path / "nowhere")
    write(tmp_path / "part_0.tar.gz")
    with pytest.raises(zoo.MetadataError, match=r"(?s)holds part_0.tar.gz.*CVDF.*torchvision"):
        zoo.load("kinetics400", tmp_path)
