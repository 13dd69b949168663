"""Each published dataset's other layouts, and what is easy to get wrong in it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.archives import members_of, pack
from tests.support import frame_folder, one_warning, plain_decode, write

AS_IT_IS = {"transform": zoo.transform("flip", p=0), "output": "uint8", "layout": "T H W C"}


def cells(dataset, *names):
    return dataset.table[list(names)].values.tolist()


def stems(dataset):
    return [Path(path).stem for path in dataset.table["path"]]


def test_ucf101_counts_from_zero_in_the_order_of_its_own_list(tmp_path, place):
    names = ["Hammering", "HammerThrow", "JumpingJack", "JumpRope"]
    paths = [f"{x}/v_{x}_g01_c01.avi" for x in names]
    paths.append("HandstandPushups/v_HandStandPushups_g01_c01.avi")
    place(tmp_path / "videos", *(x.replace(".avi", ".mp4") for x in paths))
    write(tmp_path / "annotations/testlist03.txt", "\r\n".join(paths))
    dataset = zoo.load("ucf101", tmp_path, split="val", fold=3)
    assert dataset.table["label"].tolist() == [34, 35, 46, 47, 36]
    with pytest.raises(zoo.MetadataError, match=r"no trainlist01\.txt"):
        zoo.load("ucf101", tmp_path)
    with pytest.raises(zoo.OptionError, match="fold"):
        zoo.load("ucf101", tmp_path, fold=4)


def test_ucf101_as_frames_has_its_own_rate_and_no_flow(tmp_path):
    frame_folder(folder := tmp_path / "rawframes/YoYo/v_YoYo_g08_c01", range(0, 200, 2))
    for number in range(1, 4):
        Image.new("L", (32, 32)).save(folder / f"flow_x_{number:05}.png")
    write(tmp_path / "annotations/trainlist01.txt", "YoYo/v_YoYo_g08_c01.avi 101\n")
    dataset = zoo.load("ucf101", tmp_path, **AS_IT_IS)
    sample, info = dataset[0], dataset.plan(0).info
    assert (sample["label"], info.num_frames, info.fps) == (100, 100, 25)
    assert sample["video"][:, 0, 0, 0].tolist() == (2 * sample["frame_indices"]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        '"YoYo/a.avi","101"',
        "sep=;\nYoYo/a.avi;101;;\n;;",
        "# A title\nYoYo\\a.avi\xa0101",
        "YoYo/a.avi\t101",
    ],
)
def test_a_list_as_people_save_it(tmp_path, place, text):
    write(place(tmp_path, "YoYo/a.avi") / "trainlist01.txt", text)
    assert cells(zoo.load("ucf101", tmp_path), "path", "label") == [[f"{tmp_path}/YoYo/a.avi", 100]]


def test_a_bad_line_is_named(tmp_path):
    write(tmp_path / "trainlist01.txt", "YoYo/a.avi 101\n\nYoYo\n")
    with pytest.raises(zoo.MetadataError, match=r"trainlist01\.txt.*3.*such as 'Archery/"):
        zoo.load("ucf101", tmp_path)


def test_hmdb51s_numbers_are_no_labels_and_its_names_no_patterns(tmp_path, place):
    uses = {"a[b](c)&#;!_0": 1, "ab(c)&#;!_0": 2, "unused_0": 0}
    place(tmp_path / "hmdb51_org/wave", *(f"{x}.avi" for x in uses))
    write(
        tmp_path / "splits/wave_test_split2.txt",
        "".join(f"{x}.avi {n} \n" for x, n in uses.items()),
    )
    for split, stem in zip(("train", "test"), uses):
        dataset = zoo.load("hmdb51", tmp_path, split=split, fold=2)
        assert (stems(dataset), cells(dataset, "label", "label_name")) == ([stem], [[50, "wave"]])


def test_ssv2_spreads_its_frames_and_never_flips(tmp_path, place, clip):
    entry = {"id": "7", "label": "a cup", "template": "Pulling [something] from left to right"}
    write(place(tmp_path, "videos/7.mp4") / "labels/train.json", json.dumps([entry]))
    options = {"scale": 48, "size": 48, "output": "uint8", "layout": "T H W C"}
    for seed in range(8):
        dataset = zoo.load("ssv2", tmp_path, seed=seed, **options)
        (left, right), _ = dataset.plan(0).view.map_points(np.array([20, 40]), np.array([9, 9]))
        assert left < right
        assert (dataset[0]["frame_indices"] // 5).tolist() == list(range(16))
    assert (dataset[0]["label"], dataset[0]["caption"]) == (86, "a cup")
    views = zoo.load("ssv2", tmp_path, clips=2, crops=3)[0]
    assert (views["video"].shape[0], views["frame_indices"][:, 0].tolist()) == (6, [1, 3])


def test_ssv2s_answers_hold_commas(tmp_path, place):
    name = "Failing to put something into something because something does not fit"
    other = "Lifting up one end of something, then letting it drop down"
    write(tmp_path / "labels/test.json", '[{"id": "1"}, {"id": "2"}, {"id": "3"}]')
    write(tmp_path / "labels/test-answers.csv", f"2;{other}\n1;{name}\n")
    dataset = zoo.load("ssv2", place(tmp_path, "1.webm", "2.webm", "3.webm"), split="test")
    assert dataset.table["label_name"].tolist() == [name, other, ""]


def test_kinetics600s_class_folders_win_over_its_incomplete_table(tmp_path, place):
    root = place(tmp_path / "k600", "val/zumba/a_000000_000010.mp4", "val/yoga/b_000000_000010.mp4")
    write(root / "annotations/val.csv", "label,youtube_id,time_start,time_end\nzumba,a,0,10\n")
    write(root / "annotations/val.txt", "whatever this is\n")
    for folder in (tmp_path, root):
        dataset = zoo.load("kinetics600", folder, split="val")
        assert cells(dataset, "label", "label_name") == [[598, "yoga"], [599, "zumba"]]


def test_kinetics600s_text_file_counts_first_only_as_a_table(tmp_path, place):
    root = place(tmp_path / "k600", "val/a_000000_000010.mp4", "val/b_000000_000010.mp4")
    text = "label,youtube_id,time_start,time_end\nzumba,a,0,10\n"
    write(root / "annotations/val.csv", text)
    for notes, expected in (("b,0,10,yoga\n", [599]), (f"{text}yoga,b,0,10\n", [599, 598])):
        write(root / "annotations/val.txt", notes)
        assert zoo.load("kinetics600", tmp_path, split="val").table["label"].tolist() == expected
    assert len(zoo.load("kinetics600", tmp_path, annotations="k600/annotations/val.csv")) == 1


def test_kinetics700_takes_deepminds_own_table(tmp_path, place):
    text = "label,youtube_id,time_start,time_end,split\nzumba,-a_b,7,17,validate\n"
    write(place(tmp_path, "val/-a_b_000007_000017.mp4") / "kinetics700_2020/validate.csv", text)
    dataset = zoo.load("kinetics700", tmp_path, split="val")
    assert (dataset[0]["label"], "time_range" in dataset.table) == (699, False)


EPIC = (
    "narration_id,video_id,start_timestamp,stop_timestamp,start_frame,stop_frame,narration,"
    "verb,verb_class,noun,noun_class\n"
    "a,P01_01,00:00:01.00,00:00:01.50,61,76,open it,open,3,it,8\n"
    "b,P01_101,00:00:02.00,00:00:09.00,11,26,shut it,shut,4,it,8\n"
)


def test_epic_kitchens_goes_by_time_in_videos(tmp_path, place, clip):
    place(tmp_path, "videos/test/P01/P01_01.MP4", "EPIC-KITCHENS/P01/videos/P01_101.MP4")
    write(tmp_path / "EPIC_100_train.csv", EPIC)
    first, past_the_end = zoo.load("epic-kitchens-100", tmp_path, augment=False, **AS_IT_IS)
    assert first["frame_indices"][[0, -1]].tolist() == [30, 44]
    assert np.array_equal(first["video"], plain_decode(clip, first["frame_indices"]))
    assert [first[x] for x in ("verb", "noun", "narration_id", "caption")] == [3, 8, "a", "open it"]
    assert past_the_end["frame_indices"][[0, -1]].tolist() == [60, 79]


@pytest.mark.parametrize("in_tars", [False, True])
def test_epic_kitchens_goes_by_number_in_frames(tmp_path, in_tars):
    frames = tmp_path / "root/P01/rgb_frames"
    for video in ("P01_01", "P01_101"):
        frame_folder(
            folder := (tmp_path if in_tars and video == "P01_101" else frames) / video,
            range(1, 101),
        )
        frame_folder(tmp_path / "root/P01/flow_frames" / video, [0])
        if in_tars and video == "P01_101":
            frames.mkdir(exist_ok=True)
            pack(members_of(folder, "./"), frames / f"{video}.tar")
    write(tmp_path / "root/EPIC_100_train.csv", EPIC)
    dataset = zoo.load("epic-kitchens-100", tmp_path / "root", augment=False, **AS_IT_IS)
    assert [x["video"][:, 0, 0, 0].tolist() for x in dataset] == [
        [*range(61, 77)],
        [*range(11, 27)],
    ]
    assert [dataset.plan(n).info.fps for n in (0, 1)] == [60, 50]


def test_charades_keeps_ids_as_text_and_rows_without_actions(tmp_path, place):
    place(tmp_path / "Charades_v1_480", "00607.mp4", "150E6.mp4")
    text = 'id,script,actions\n00607,"Sits, reads.",c092 1 99;c000 2 1;c092 0 1\n150E6,Waits.,\n'
    write(tmp_path / "Charades/Charades_v1_test.csv", text)
    busy, idle = zoo.load("charades", tmp_path, split="val")
    assert (busy["label"].nonzero().flatten().tolist(), busy["caption"]) == (
        [0, 92],
        "Sits, reads.",
    )
    assert torch.equal(idle["label"], torch.zeros(157))
    assert (busy["video"].shape[1], "label_name" in busy) == (32, False)


def test_activitynet_drops_empty_segments_and_finds_videos_without_their_prefix(tmp_path, place):
    place(tmp_path, "v1-2/val/v_a.mkv", "v1-3/train_val/b.webm")
    entry = {"duration": 2.6, "timestamps": [[1, 2.7], [2, 2]], "sentences": ["  One.", "None."]}
    write(tmp_path / "captions/val_2.json", json.dumps({"v_a": entry, "v_b": entry}))
    with one_warning(r"2 segment\(s\) do not end after they start"):
        dataset = zoo.load("activitynet-captions", tmp_path, split="test")
    assert (stems(dataset), dataset[1]["caption"]) == (["v_a", "b"], "One.")
    assert dataset[0]["frame_indices"][[0, -1]].tolist() == [31, 78]


def test_msr_vtt_in_one_file_is_split_by_number(tmp_path, place):
    ids = [f"video{n}" for n in (6512, 6513, 7009, 7010)]
    sentences = [{"video_id": x, "caption": f"{x} {n}"} for n in range(3) for x in ids[::-1]]
    data = {
        "videos": [{"video_id": x, "start time": 99, "category": int(x[-1])} for x in ids],
        "sentences": sentences,
    }
    write(tmp_path / "annotation/MSRVTT_data.json", json.dumps(data))
    place(tmp_path / "videos/all", *(f"{x}.mp4" for x in ids))
    splits = [zoo.load("msr-vtt", tmp_path, split=x) for x in ("train", "val", "test")]
    assert list(map(stems, splits)) == [ids[:1], ids[1:3], ids[3:]]
    assert (splits[2][0]["caption"], splits[2][0]["video"].shape[1]) == ("video7010 0", 12)
    each = zoo.load("msr-vtt", tmp_path, caption="each")
    assert [x["caption"] for x in each] == [f"video6512 {n}" for n in range(3)]
    chosen = zoo.load("msr-vtt", tmp_path, split="val", caption="each", where="category == 9")
    assert stems(chosen) == 3 * ["video7009"]
    write(tmp_path / "MSRVTT_JSFUSION_test.csv", "video_id,sentence\n")
    with pytest.raises(zoo.MetadataError, match="no rows"):
        zoo.load("msr-vtt", tmp_path, split="test", protocol="1k-a")


MSVD = {
    "AllVideoDescriptions.txt": "# A header\n\n-a_b_1_2 a cat, eating\n-a_b_1_2 a pet\n",
    "MSR Video Description Corpus.csv": (
        'VideoID,Start,End,Language,Description\n-a_b,1,2,English,"a cat, eating"\n'
        "-a_b,1,2,German,eine Katze\n-a_b,1,2,English,\n-a_b,1.0,2,english,a pet\n"
    ),
    "captions_msvd.json": '{"-a_b_1_2": ["a cat, eating", "a pet"]}',
}


@pytest.mark.parametrize("name", MSVD)
def test_msvds_captions_in_each_form(tmp_path, place, name):
    write(place(tmp_path, "YouTubeClips/-a_b_1_2.avi") / name, MSVD[name])
    with pytest.raises(zoo.MetadataError, match=r"no train_list\.txt .* not 1,970"):
        zoo.load("msvd", tmp_path)
    write(tmp_path / "train_list.txt", "-a_b_1_2\n")
    each = zoo.load("msvd", tmp_path, caption="each")
    assert [x["caption"] for x in each] == ["a cat, eating", "a pet"]


def test_celeb_df_is_labelled_by_folder_and_trains_on_the_rest(tmp_path, place):
    held_out = ["YouTube-real/00170.mp4", "Celeb-synthesis/id1_id0_0007.mp4"]
    place(tmp_path, *held_out, "YouTube-real/00000.mp4", "Celeb-synthesis/id0_id1_0000.mp4")
    write(tmp_path / "List_of_testing_videos.txt", f"1 {held_out[0]}\r\n0 {held_out[1]}\r\n")
    frame_folder(tmp_path / "YouTube-real/frames/00000", [0, 1])
    train, test = (zoo.load("celeb-df", tmp_path, split=x) for x in ("train", "test"))
    assert cells(train, "video_name", "label") == [["00000", 0], ["id0_id1_0000", 1]]
    assert cells(test, "video_name", "label_name") == [["00170", "real"], ["id1_id0_0007", "fake"]]


def test_a_class_of_hmdb51_without_its_list(tmp_path, place):
    write(place(tmp_path, "run/a.avi", "walk/b.avi") / "run_test_split1.txt", "a.avi 1\n")
    with pytest.raises(zoo.MetadataError, match="walk has no list walk_test_split1.txt.*classes="):
        zoo.load("hmdb51", tmp_path)
    assert cells(zoo.load("hmdb51", tmp_path, classes=["run"]), "label_name") == [["run"]]


def test_two_versions_of_celeb_df_side_by_side(tmp_path, place):
    for version, clip in (("Celeb-DF", "b"), ("Celeb-DF-v2", "a")):
        root = place(tmp_path / version, "Celeb-real/a.mp4", "Celeb-real/b.mp4")
        listed = write(root / "List_of_testing_videos.txt", f"1 Celeb-real/{clip}.mp4")
    with pytest.raises(zoo.ZooError, match="Celeb-DF-v2/List_of_testing_videos.txt differ; choose"):
        zoo.load("celeb-df", tmp_path, split="test")
    test = zoo.load("celeb-df", tmp_path, split="test", annotations=listed)
    with one_warning("no fake videos"):
        train = zoo.load("celeb-df", tmp_path, annotations=listed)
    assert cells(test, "path") + cells(train, "path") == [
        [f"{root}/Celeb-real/{x}.mp4"] for x in "ab"
    ]


def test_dfdcs_parts_however_they_were_unpacked(tmp_path, place, clip):
    deep = place(tmp_path / "train/dfdc_train_part_00/dfdc_train_part_0", "a.mp4")
    write(deep / "metadata.json", '{"a.mp4": {"label": "REAL"}}')
    part = {"b.mp4": clip.read_bytes(), "metadata.json": b'{"b.mp4": {"label": "FAKE"}}'}
    pack(
        {f"dfdc_train_part_1/{k}": x for k, x in part.items()}, tmp_path / "dfdc_train_part_01.zip"
    )
    place(tmp_path, "crops/a.mp4", "crops/b.mp4", "dfdc_train_part_2/c.mp4")
    with pytest.raises(zoo.MetadataError, match="dfdc_train_part_2 has no metadata.json"):
        zoo.load("dfdc", tmp_path)
    paths = sorted(zoo.load("dfdc", tmp_path, where="label >= 0").table["path"])
    assert paths == [f"{tmp_path}/dfdc_train_part_01.zip/dfdc_train_part_1/b.mp4", f"{deep}/a.mp4"]


@pytest.mark.parametrize("folder", ["valid", "Validate", "testing"])
def test_dfdc_never_trains_on_a_held_out_folder(tmp_path, place, folder):
    for name, video in (("dfdc_train_part_0", "a.mp4"), (folder, "b.mp4")):
        entries = json.dumps({video: {"label": "REAL"}})
        write(place(tmp_path / name, video) / "metadata.json", entries)
    assert stems(zoo.load("dfdc", tmp_path)) == ["a"]


def test_dfdcs_splits(tmp_path, place):
    for part, entry in ((10, {"label": "REAL"}), (2, {"label": "FAKE", "original": "gone.mp4"})):
        folder = place(tmp_path / f"train/dfdc_train_part_{part}", f"{part}.mp4")
        write(folder / "metadata.json", json.dumps({f"{part}.mp4": entry}))
    write(place(tmp_path / "validation", "0/a.mp4") / "labels.csv", "filename,label\na.mp4,1\n")
    write(tmp_path / "validation/metadata.json", '{"a.mp4": {"label": "FAKE"}}')
    place(tmp_path, "test_videos/b.mp4")
    found = [
        cells(zoo.load("dfdc", tmp_path, split=x), "video_name", "label", "original")
        for x in ("train", "val", "test")
    ]
    assert found == [[["2", 1, "gone.mp4"], ["10", 0, ""]], [["a", 1, ""]], [["b", -1, ""]]]
    assert stems(zoo.load("dfdc", tmp_path / "validation", split="val")) == ["a"]
