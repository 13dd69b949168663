"""`split` keeps the clips of one source video on one side, and archives in pieces are pointed at."""

import json
from pathlib import Path

import pytest

import zoo
from tests.archives import pack
from tests.support import write


def ucf101(root):
    groups = [[f"v_YoYo_g0{n}_c0{cut}" for cut in (1, 2)] for n in range(6)]
    paths = [f"YoYo/{name}.avi" for group in groups for name in group]
    write(root / "trainlist01.txt", "\n".join(paths))
    return groups, paths


def hmdb51(root):
    tags = ["u_nm_np1_fr_goo_0", "h_cm_np1_le_med_12"]
    groups = [[f"Film_{n}_brush_hair_{x}" for x in tags] for n in range(6)]
    names = [f"{name}.avi" for group in groups for name in group]
    write(root / "brush_hair_test_split1.txt", "".join(f"{name} 1\n" for name in names))
    return groups, [f"brush_hair/{name}" for name in names]


def msvd(root):
    groups = [[f"a_b{n}_5_15", f"a_b{n}_10_20"] for n in range(6)]
    names = [name for group in groups for name in group]
    write(root / "train_list.txt", "\n".join(names))
    write(root / "AllVideoDescriptions.txt", "".join(f"{name} a cat\n" for name in names))
    return groups, [f"{name}.avi" for name in names]


def msr_vtt(root):
    groups = [[f"video{2 * n}", f"video{2 * n + 1}"] for n in range(6)]
    names = [name for group in groups for name in group]
    videos = [{"video_id": x, "url": f"watch?v={n // 2}"} for n, x in enumerate(names)]
    sentences = [{"video_id": name, "caption": "a cat"} for name in names]
    write(root / "MSRVTT_data.json", json.dumps({"videos": videos, "sentences": sentences}))
    return groups, [f"{name}.mp4" for name in names]


def celeb_df(root):
    groups = [[f"id{n}_0001", f"id{n}_id9_0001"] for n in range(6)]
    write(root / "List_of_testing_videos.txt", "1 YouTube-real/00170.mp4")
    paths = [f"Celeb-real/{real}.mp4" for real, _ in groups]
    return groups, paths + [f"Celeb-synthesis/{fake}.mp4" for _, fake in groups]


def dfdc(root):
    groups = [[f"real{n}", f"fake{n}"] for n in range(6)]
    entries = {f"{real}.mp4": {"label": "REAL"} for real, _ in groups}
    entries |= {f"{x}.mp4": {"label": "FAKE", "original": f"{real}.mp4"} for real, x in groups}
    write(root / "metadata.json", json.dumps(entries))
    return groups, list(entries)


def faceforensics(root):
    groups = [[f"00{n}", f"00{n}_87{n}"] for n in range(3)]
    groups += [[f"0{n}__hall", f"0{n}_09__hall__X7KQ"] for n in range(3)]
    paths = [f"original_sequences/youtube/c23/videos/{real}.mp4" for real, _ in groups]
    return groups, paths + [f"manipulated_sequences/x/c23/videos/{x}.mp4" for _, x in groups]


@pytest.mark.parametrize("writer", [ucf101, hmdb51, msvd, msr_vtt, celeb_df, dfdc, faceforensics])
def test_a_source_video_stays_on_one_side(tmp_path, writer):
    groups, paths = writer(tmp_path)
    for path in paths:
        write(tmp_path / path)
    dataset = zoo.load(writer.__name__.replace("_", "-"), tmp_path)
    for seed in range(3):
        half, _ = dataset.split(0.5, 0.5, seed=seed)
        names = {Path(path).stem for path in half.table["path"]}
        assert sorted(len(names.intersection(group)) for group in groups) == [0, 0, 0, 2, 2, 2]


def activitynet_captions(root):
    entry = {"timestamps": [[0, 1], [2, 3]], "sentences": ["a cat", "a dog"]}
    write(root / "train.json", json.dumps({f"v_{n}": entry for n in range(6)}))
    return [f"v_{n}.mp4" for n in range(6)]


def epic_kitchens_100(root):
    header = "narration_id,video_id,start_timestamp,stop_timestamp,narration,verb_class,noun_class"
    rows = [f"x,P01_0{n},00:00:0{s},00:00:0{s + 1},cut,0,0" for n in range(6) for s in (0, 2)]
    write(root / "EPIC_100_train.csv", "\n".join([header, *rows]))
    return [f"P01_0{n}.MP4" for n in range(6)]


@pytest.mark.parametrize("writer", [activitynet_captions, epic_kitchens_100])
def test_the_segments_of_a_video_stay_on_one_side(tmp_path, writer):
    for path in writer(tmp_path):
        write(tmp_path / path)
    dataset = zoo.load(writer.__name__.replace("_", "-"), tmp_path)
    for seed in range(3):
        half, _ = dataset.split(0.5, 0.5, seed=seed)
        assert half.table["path"].value_counts().tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "piece", ["20bn-something-something-v2-00", "v.tar.gz.00", "v.zip.001", "v.tar.partaa", "v.z01"]
)
def test_an_archive_in_pieces_is_pointed_at(tmp_path, piece):
    write(tmp_path / "train.json", json.dumps([{"id": "7", "template": "Holding [something]"}]))
    write(tmp_path / piece, "x")
    for name in ("ssv2", "ucf101", "kinetics400", "video-folder"):
        with pytest.raises(zoo.MetadataError, match=f"{piece} may be an archive in pieces"):
            zoo.load(name, write(tmp_path / name / piece).parent if name != "ssv2" else tmp_path)


def test_a_piece_in_a_zip(tmp_path):
    write(tmp_path / "train.json", json.dumps([{"id": "7", "template": "Holding [something]"}]))
    pack({"v2-00": "x"}, tmp_path / "v2-00.zip")
    with pytest.raises(zoo.MetadataError, match="v2-00 may be an archive in pieces"):
        zoo.load("ssv2", tmp_path)
