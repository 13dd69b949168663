"""The run of `zoo.curate`: its table, running again, bad files and plugins."""

import json
import shutil
import tracemalloc

import cv2
import numpy as np
import pandas as pd
import pytest

import zoo
from tests.support import (
    REPO,
    cli,
    encode,
    frame_folder,
    greys,
    one_warning,
    pattern,
    plain_decode,
    timed,
    write,
)
from zoo._stored.curated.reading import Segment, shots_in

QUICK = {"measures": ["brightness"]}


def film(path, *lengths, size=(48, 64), **options):
    """Shots of so many frames, each a pan over another scene."""
    shots = []
    for seed, count in enumerate(lengths):
        blocks = np.random.default_rng([seed, count]).integers(40, 220, (16, 40, 3), np.uint8)
        scene = cv2.resize(blocks, (160 + size[1], size[0]), interpolation=cv2.INTER_CUBIC)
        shots.append([scene[:, left : left + size[1]] for left in range(count)])
    return encode(path, np.concatenate(shots), **options)


@pytest.fixture
def footage(tmp_path):
    film(tmp_path / "footage/cats/a.mp4", 30, 10, 45)
    film(tmp_path / "footage/dogs/b.mp4", 20, fps=10, size=(64, 48))
    return tmp_path / "footage"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_the_table_has_a_row_for_each_long_enough_shot(footage, out, tasks_run):
    shots = zoo.curate("video-folder", footage, out, **QUICK)
    assert shots["path"].tolist() == ["cats/a.mp4", "cats/a.mp4", "dogs/b.mp4"]
    assert shots["frame_range"].tolist() == [[0, 30], [40, 85], [0, 20]]
    assert shots["duration"].tolist() == pytest.approx([1, 1.5, 2])
    assert shots["fps"].tolist() == pytest.approx([30, 30, 10])
    assert shots[["height", "width"]].to_numpy().tolist() == [[48, 64], [48, 64], [64, 48]]
    assert shots["crop"].tolist() == [[0, 64, 0, 48], [0, 64, 0, 48], [0, 48, 0, 64]]
    luma = plain_decode(footage / "cats/a.mp4")[40:].mean((0, 1, 2)) @ [0.299, 0.587, 0.114] / 255
    assert shots["brightness"][1] == pytest.approx(luma, abs=0.01)
    assert "motion" not in shots
    assert len(zoo.curate("video-folder", footage, out, min_seconds=0, **QUICK)) == 4


@pytest.mark.parametrize("as_file", [False, True])
def test_the_table_loads_as_it_is(footage, out, tasks_run, as_file):
    shots = zoo.curate("video-folder", footage, out)
    metadata = out / "shots.parquet" if as_file else shots
    options = {"sampler": "uniform", "size": 32, "where": "motion > 0.01 and duration > 1.2"}
    train = zoo.load("clips", footage, metadata=metadata, **options)
    assert [(x["label"], x["label_name"]) for x in train] == [(0, "cats"), (1, "dogs")]
    assert (train[0]["frame_indices"][0], train[0]["frame_indices"][-1] < 85) == (40, True)


def test_shots_lie_inside_their_rows_and_keep_their_columns(footage, out, tasks_run, decoded):
    rows = {
        "video": ["cats/a.mp4"] * 3,
        "caption": ["late", "all", "all again"],
        "start": [0.5, 0, 0],
        "end": [2, 9, 9],
        "crop": [[8, 40, 0, 48], None, None],
        "licence": ["x", "y", "z"],
    }
    shots = zoo.curate("t2v", footage, out, metadata=pd.DataFrame(rows), **QUICK)
    assert len(decoded) < 85 + 8
    assert shots["frame_range"].tolist() == [[15, 30], [40, 60], *[[0, 30], [40, 85]] * 2]
    assert shots["licence"].tolist() == list("xxyyzz")
    assert (shots["crop"][0], shots["width"][0]) == ([8, 40, 0, 48], 32)
    again = zoo.load("t2v", footage, metadata=shots, num_frames=2, stride=None, augment=False)
    assert [x["caption"] for x in again][1:3] == ["late", "all"]
    assert all(40 <= number < 60 for number in again[1]["frame_indices"])


def test_without_shots_the_rows_are_measured_as_they_are(footage, out, tasks_run):
    windows = zoo.load("video-folder", footage, window_frames=10).select([0, 3])
    shots = zoo.curate(windows, out, shots=False, **QUICK)
    assert shots["frame_range"].tolist() == [[0, 10], [30, 40]]


def test_times_are_the_frames_own(tmp_path, out, tasks_run):
    timed(tmp_path / "footage/a.mkv", pattern(6), [0, 100, 200, 700, 800, 900])
    rows = pd.DataFrame({"path": ["a.mkv"], "frame_range": [[1, 4]]})
    shots = zoo.curate("clips", tmp_path / "footage", out, metadata=rows, shots=False, **QUICK)
    assert (shots["duration"][0], shots["fps"][0]) == pytest.approx((0.7, 3 / 0.7))


def test_a_crop_counts_stored_pixels(tmp_path, out, tasks_run):
    def wide_pixels(output, stream):
        stream.codec_context.sample_aspect_ratio = 2

    frames = np.pad(pattern(20, 48, 48), [(0, 0), (0, 0), (16, 16), (0, 0)])
    encode(tmp_path / "footage/a.mp4", frames, prepare=wide_pixels)
    (shot,) = zoo.curate("video-folder", tmp_path / "footage", out).to_dict("records")
    assert shot["crop"] == pytest.approx([16, 64, 0, 48], abs=2)
    assert shot["width"] == pytest.approx(96, abs=6)


def test_a_folder_of_frames_needs_its_rate(tmp_path, out, tasks_run):
    frame_folder(tmp_path / "footage/a", [100] * 8)
    with pytest.raises(zoo.OptionError, match="folder_fps"):
        zoo.curate("video-folder", tmp_path / "footage", out)
    shots = zoo.curate("video-folder", tmp_path / "footage", out, folder_fps=4)
    assert shots["duration"].tolist() == [2]


def test_running_again_decodes_only_new_and_changed_files(footage, tmp_path, tasks_run):
    out = footage / "curated"
    zoo.curate("video-folder", footage, out)
    film(footage / "cats/c.mp4", 25, 25)
    film(footage / "cats/a.mp4", 40)
    moved = shutil.copytree(footage, tmp_path / "moved", copy_function=shutil.copy)
    tasks_run.clear()
    again = zoo.curate("video-folder", moved, moved / "curated")
    assert sorted(tasks_run) == ["cats/a.mp4", "cats/c.mp4"]
    pd.testing.assert_frame_equal(again, zoo.curate("video-folder", footage, tmp_path / "first"))
    shutil.rmtree(moved / "cats")
    assert zoo.curate("video-folder", moved, moved / "curated")["path"].tolist() == ["dogs/b.mp4"]
    assert len(list(moved.glob("curated/thumbnails/*/*"))) == 1


def test_bad_files_and_rows_are_named_and_left_out(footage, out, tasks_run):
    write(footage / "broken.mp4", (footage / "cats/a.mp4").read_bytes()[:500])
    rows = {
        "path": ["broken.mp4", "dogs/b.mp4", "dogs/b.mp4"],
        "frame_range": [None, [50, 60], None],
    }
    with one_warning("2 files or rows .*broken.mp4"):
        shots = zoo.curate("clips", footage, out, metadata=pd.DataFrame(rows), **QUICK)
    assert shots["frame_range"].tolist() == [[0, 20]]
    unreadable = json.loads((out / "zoo-curated.json").read_text())["unreadable"]
    assert [x["path"] for x in unreadable] == ["broken.mp4", "dogs/b.mp4"]


def test_footage_with_no_long_enough_shot_gives_an_empty_table(footage, out, tasks_run):
    shots = zoo.curate("video-folder", footage, out, min_seconds=60)
    assert len(shots) == len(pd.read_parquet(out / "shots.parquet")) == 0
    assert "frame_range" in shots


def test_wrong_arguments(footage, out):
    with pytest.raises(zoo.OptionError, match="did you mean 'motion'"):
        zoo.curate("video-folder", footage, out, measures=["motoin"])
    with pytest.raises(zoo.OptionError, match="min_seconds"):
        zoo.curate("video-folder", footage, out, min_seconds=-1)
    with pytest.raises(zoo.OptionError, match="holds other data"):
        zoo.curate("video-folder", footage, footage / "cats")
    write(out / "zoo-curated.json", '{"version": 2}')
    with pytest.raises(zoo.MetadataError, match="has version 2"):
        zoo.curate("video-folder", footage, out)


PLUGIN = """
import zoo

def redness(shot):
    return {"redness": shot.frames[0][..., 0].mean(), "_seconds": shot.duration}

redness.across = lambda table: {"is_longest": table["_seconds"] == table["_seconds"].max()}

@zoo.hookimpl
def register_measures(register):
    register("redness", redness)
    register("broken", lambda shot: 1 / 0)
"""


def test_a_plugin_adds_a_measure(footage, out, plugin, tasks_run):
    plugin("my-measures", PLUGIN)
    shots = zoo.curate("video-folder", footage, out, measures=["redness"])
    assert shots["is_longest"].tolist() == [False, False, True]
    assert shots["redness"].between(60, 200).all()
    assert "_seconds" not in shots
    with pytest.raises(zoo.PluginError, match="'broken' .* failed on frames 0 to 30 of .*a.mp4"):
        zoo.curate("video-folder", footage, out, measures=["broken"])


def test_memory_does_not_grow_with_a_shots_length(tmp_path):
    def peak(count):
        path = encode(tmp_path / f"{count}.mp4", greys([128], 96).repeat(count, 0))
        with zoo.open_video(path) as video:
            tracemalloc.start()
            (found,) = shots_in(
                video, [Segment(range(count), zoo.View.whole(96, 96))], detects=True
            )
            _, size = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        assert found.shot.times[-1] > 0.9 * count / 30
        assert np.ptp(np.diff(found.shot.times[::8])) < 1e-6
        return size

    assert peak(4000) < 1.2 * peak(1000)


@pytest.mark.slow
def test_the_command(footage, out):
    result = cli("curate", "video-folder", footage, "--out", out, "--measures", "motion,crop")
    assert "3 shots of 2 files" in result.stdout, result.stderr
    assert "motion" in pd.read_parquet(out / "shots.parquet")


def test_a_stored_table_of_version_1_loads_and_can_be_brought_up_to_date(tmp_path, tasks_run):
    stored = shutil.copytree(REPO / "tests/curated-v1", tmp_path / "stored")
    footage, out = stored / "footage", stored / "curated"
    train = zoo.load("clips", footage, metadata=out / "shots.parquet")
    assert train.table["frame_range"].tolist() == [[0, 30], [40, 85]]
    shots = zoo.curate("video-folder", footage, out, shots=True)
    assert shots["frame_range"].tolist() == [[0, 30], [40, 85]]


def test_a_table_with_columns_of_media(footage, out, tasks_run):
    write(footage / "metadata.csv", "video,prompt,reference_video\ncats/a.mp4,a cat,dogs/b.mp4\n")
    shots = zoo.curate("unified", footage, out, **QUICK)
    assert (
        shots[["path", "prompt", "reference_video"]].to_numpy().tolist()
        == [["cats/a.mp4", "a cat", "dogs/b.mp4"]] * 2
    )


def test_labels_and_clashing_columns_survive_and_old_times_do_not(footage, out, tasks_run):
    rows = {"path": ["dogs/b.mp4"], "label": [["v"]], "motion": ["pan"], "t0": [0.5], "t1": [2]}
    options = {"columns": {"start": "t0", "end": "t1"}, "classmap": ["u", "v", "w"]}
    source = zoo.load("clips", footage, metadata=pd.DataFrame(rows), **options)
    shots = zoo.curate(source, out, measures=["motion"])
    assert shots[["label", "label_name", "motion_"]].to_numpy().tolist() == [[[1], ["v"], "pan"]]
    assert not {"t0", "t1"} & set(shots)
    again = zoo.load("clips", footage, metadata=shots, classmap=source.classes)
    assert again[0]["label"].tolist() == [0, 1, 0]


def test_a_prepared_copy_is_refused(footage, tmp_path, out, tasks_run):
    copy = zoo.prepare("video-folder", footage, tmp_path / "copy")
    with pytest.raises(zoo.OptionError, match="curate its source"):
        zoo.curate("video-folder", copy, out)


@pytest.mark.parametrize("names", [["3", "10", "27"], ["1", "2", "10"], ["02", "1.0", "cat"]])
def test_labels_go_by_their_names_in_a_classmap(names, tmp_path, out, tasks_run):
    footage = tmp_path / "footage"
    for name in names:
        film(footage / name / "a.mp4", 20)
    shots = zoo.curate("video-folder", footage, out, **QUICK)
    for classmap in (sorted(names), names, names[::-1], ["0", *names]):
        for table in (shots, out / "shots.parquet", shots[1:]):
            again = zoo.load("clips", footage, metadata=table, classmap=classmap).table
            folders = [path.split("/")[-2] for path in again["path"]]
            assert again["label"].tolist() == [classmap.index(name) for name in folders]
            assert again["label_name"].tolist() == folders


def test_several_labels_go_by_their_names_too(footage, out, tasks_run):
    rows = pd.DataFrame({"path": ["cats/a.mp4", "dogs/b.mp4"], "label": [["1", "2"], []]})
    options = {"classmap": ["2", "0", "1"]}
    shots = zoo.curate("clips", footage, out, metadata=rows, shots=False, **options, **QUICK)
    again = zoo.load("clips", footage, metadata=shots, **options)
    assert [x["label"].tolist() for x in again] == [[1, 0, 1], [0, 0, 0]]


def test_a_classmap_may_rename_classes_but_not_contradict_them(footage, out, tasks_run):
    shots = zoo.curate("video-folder", footage, out, shots=False, **QUICK)
    for classmap in (["Katze", "Hund"], ["cats", "Hund"]):
        again = zoo.load("clips", footage, metadata=shots, classmap=classmap)
        assert again.table["label_name"].tolist() == classmap
    with pytest.raises(zoo.MetadataError, match="label and label_name .* lacks 'dogs'"):
        zoo.load("clips", footage, metadata=shots, classmap=["Hund", "cats"])
    with pytest.raises(zoo.MetadataError, match="'1' could be a class's name or an id"):
        zoo.load("clips", footage, metadata=shots, classmap=["1", "2"])
