"""The columns that `where` takes from the files."""

from pathlib import Path

import pytest

import zoo
from tests.support import encode, frame_folder, one_warning, pattern, write
from zoo._dataset import probed

TINY = {"num_frames": 2, "size": 16}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "data"
    for name, frames, fps, size in [("a", 10, 10, 32), ("b", 60, 30, 48), ("c", 30, 10, 64)]:
        encode(root / f"{name}.mp4", pattern(frames, size, 2 * size), fps=fps)
    return root


def load(root, rows="abc", **options):
    rows = [{"path": f"{x}.mp4"} if isinstance(x, str) else x for x in rows]
    return zoo.load("t2v", root, metadata=[x | {"caption": "x"} for x in rows], **TINY, **options)


def names(dataset):
    return "".join(Path(path).stem for path in dataset.table["path"])


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("duration >= 2", "bc"),
        ("FPS == 10 and `height` > 32", "c"),
        ("width == 96 and caption == 'x'", "b"),
        (lambda t: t["duration"] * t.fps == 60, "b"),
        (lambda t: t.copy()[["height", "width"]].min(axis=1) < 64, "ab"),
        (lambda t: t.apply(lambda row: row["duration"] == 3, axis=1), "c"),
    ],
)
def test_the_option_and_the_method_see_the_files(root, where, expected):
    assert names(load(root, where=where)) == names(load(root).where(where)) == expected


def test_nothing_is_probed_unless_it_is_needed(root, monkeypatch):
    monkeypatch.setattr(probed, "probe", None)
    assert names(load(root, where="caption != 'duration'")) == "abc"
    assert names(load(root, where=lambda t: t["path"] == "a.mp4")) == "a"
    rows = [{"path": "a.mp4", "Duration": 9}, {"path": "c.mp4", "Duration": 1}]
    assert names(load(root, rows, where="duration > 2")) == "a"
    with pytest.raises(zoo.OptionError, match="the videos give: duration, fps"):
        load(root, where="length > 2")


def test_they_describe_the_row_and_the_window(root):
    rows = [{"path": "b.mp4", "frame_range": [7, 22], "crop": [4, 44, 0, 20]}, "c"]
    assert names(load(root, rows, where="duration == 0.5 and height == 20 and width == 40")) == "b"
    rows = [{"path": f"{x}.mp4", "start": 0.55, "end": 1.8} for x in "ab"]
    assert names(load(root, rows, where="duration == 1.25")) == "b"
    windows = load(root, window_frames=15, where="duration >= 2")
    assert (names(windows), names(windows.where("duration == 1.5"))) == ("bbbbcc", "cc")


def test_limit_comes_after_it_and_other_options_keep_the_rows(root):
    dataset = load(root, where="duration >= 2", limit=1)
    assert names(dataset) == names(dataset.with_options(size=8)) == "b"


def test_absent_and_unreadable_files(root):
    write(root / "e.mp4", "no video")
    where = "not duration < 2"
    with pytest.raises(zoo.MetadataError, match="absent, such as .*d.mp4"):
        load(root, "abd", where=where, missing="error")
    with one_warning("absent"):
        assert names(load(root, "abd", where=where, missing="drop", on_error="raise")) == "b"
    with pytest.raises(zoo.DecodeError, match="e.mp4"):
        load(root, "abe", where=where, on_error="raise")
    with one_warning("1 row.*e.mp4"):
        assert names(load(root, "abe", where=where, on_error="skip")) == "b"
    assert names(load(root, "abe", where=where, on_error="raise", exclude=["e.mp4"])) == "b"
    rows = [{"path": f"{x}.mp4", "caption": x} for x in "abde"]
    report = zoo.check("t2v", root, metadata=rows, where=where, workers=1, **TINY)
    assert [Path(x.path).stem for x in report.problems] == ["d", "e"]


def test_a_mix_probes_the_sources_that_lack_the_column(root):
    rows = [{"path": "a.mp4", "duration": 9}, {"path": "b.mp4", "duration": 1}]
    mixed = zoo.mix({"own": load(root, rows), "probed": load(root)})
    assert names(mixed.where("duration >= 2")) == "abc"
    assert names(mixed.where(lambda t: (t["duration"] >= 2) & (t["fps"] == 10))) == "ac"


def test_a_copy_has_the_values_of_its_source(root, tmp_path):
    write(root / "train.csv", "path,caption\na.mp4,a\nb.mp4,b\nc.mp4,c\n")
    zoo.prepare("t2v", root, tmp_path / "copy", workers=1, where="duration >= 2", **TINY)
    assert names(zoo.load("t2v", tmp_path / "copy", **TINY)) == "bc"
    where = "height == 48 and fps == 30 and duration == 2"
    assert names(zoo.load("t2v", tmp_path / "copy", where=where, **TINY)) == "b"


def test_a_folder_of_frames_has_a_size_but_needs_a_rate(tmp_path):
    frame_folder(tmp_path / "f", [10, 20, 30, 40])
    rows = [{"path": "f"}]
    assert names(load(tmp_path, rows, where="height == 32")) == "f"
    assert names(load(tmp_path, rows, where="duration == 2", folder_fps=2)) == "f"
    with pytest.raises(zoo.OptionError, match="folder_fps"):
        load(tmp_path, rows, where="duration == 2")
