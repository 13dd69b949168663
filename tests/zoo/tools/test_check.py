import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import zoo
from tests.support import cli, encode, pattern, python, write
from zoo._tools import demo

UNRULY = """
import os, time, zoo

def reader(path):
    if path.endswith("hang.bad"):
        time.sleep(600)
    os._exit(3)

@zoo.hookimpl
def register_readers(register):
    register("unruly", reader, extensions=[".bad"])
"""


def found(report):
    return {(Path(problem.path).name, problem.kind) for problem in report.problems}


def clip(path, seed, count=40):
    return encode(
        path, pattern(count, seed=seed), options={"g": "12"}, muxer={"movflags": "faststart"}
    )


def faulty_kinetics(root):
    for seed, name in enumerate(("good", "cut", "hole", "nameless", "leaked")):
        clip(root / f"train/{name}.mp4", seed)
    clip(root / "train/short.mp4", 7, count=5)
    clip(root / "val/fine.mp4", 8)
    data = (root / "train/cut.mp4").read_bytes()
    write(root / "train/cut.mp4", data[:-200])
    data = (root / "train/hole.mp4").read_bytes()
    write(root / "train/hole.mp4", data[:-900] + bytes(300) + data[-600:])
    write(root / "train/empty.mp4")
    write(root / "train/text.mp4", "Not found")
    shutil.copy(root / "train/good.mp4", root / "train/twin.mp4")
    shutil.copy(root / "train/leaked.mp4", root / "val/original.mp4")
    names = ["good", "cut", "hole", "leaked", "short", "empty", "text", "twin", "absent"]
    write(root / "train.csv", "".join(f"{name}.mp4 3\n" for name in names) + "nameless.mp4 -1\n")
    write(root / "val.csv", "fine.mp4 3\noriginal.mp4 4\n")
    return root


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return faulty_kinetics(tmp_path_factory.mktemp("faulty"))


WITHOUT_DECODING = {
    ("absent.mp4", "missing"),
    ("empty.mp4", "empty"),
    ("cut.mp4", "cut-off"),
    ("text.mp4", "damaged"),
    ("short.mp4", "too-short"),
    ("nameless.mp4", "no-label"),
}
ALL = WITHOUT_DECODING | {
    ("hole.mp4", "damaged"),
    ("twin.mp4", "duplicate"),
    ("leaked.mp4", "duplicate"),
}


def test_every_kind_of_problem(root):
    steps = []
    report = zoo.check("kinetics400", root, progress=lambda *step: steps.append(step))
    assert found(report) == ALL
    assert all(problem.path in problem.message for problem in report.problems)
    assert any("original.mp4, which is in the split val" in p.message for p in report.problems)
    assert report.summary == {
        "files": 12,
        "rows": {"val": 2, "train": 10},
        "sizes": {"64x48": 9},
        "rates": {"30": 9},
        "codecs": {"h264": 9},
        "frames": {"min": 5, "median": 40, "max": 40},
        "classes": {
            "val": {"applauding": 1, "applying cream": 1},
            "train": {"applauding": 9, "no label": 1},
        },
    }
    assert steps[:13] == [(done, 12) for done in range(13)]


def test_quick_and_one_split(root):
    assert found(zoo.check("kinetics400", root, quick=True)) == WITHOUT_DECODING
    assert found(zoo.check("kinetics400", root, split="train")) == ALL
    assert found(zoo.check("kinetics400", root, split="val")) == {("original.mp4", "duplicate")}


@pytest.mark.slow
def test_the_command_and_exclude(root, tmp_path):
    result = cli("check", "kinetics400", root, "--json")
    assert (result.returncode, "checking" in result.stderr) == (1, True)
    report = json.loads(result.stdout)
    assert all(set(x) == {"path", "kind", "message", "row"} for x in report["problems"])
    file = write(tmp_path / "report.json", result.stdout)
    paths = [problem["path"] for problem in report["problems"]]
    listed = write(tmp_path / "bad.txt", "\n".join(str(Path(p).relative_to(root)) for p in paths))
    for exclude in (
        report,
        file,
        str(file),
        paths,
        map(Path, paths),
        listed,
        zoo.check("kinetics400", root),
    ):
        dataset = zoo.load("kinetics400", root, exclude=exclude, missing="error")
        assert dataset.table.path.tolist() == [str(root / "train/good.mp4")]
    moved = shutil.copytree(root, tmp_path / "moved")
    result = cli("check", "kinetics400", moved, f"exclude={file}")
    assert (result.returncode, "No problems" in result.stdout) == (0, True)


def test_exclude_comes_before_limit(kinetics):
    dataset = zoo.load("kinetics400", kinetics, exclude="train/abseiling/00.mp4", limit=1)
    assert Path(dataset[0]["path"]).name == "03.mp4"
    with pytest.raises(zoo.OptionError, match="exclude must"):
        zoo.load("kinetics400", kinetics, exclude=3)


def test_a_hang_and_a_crash_are_reported_and_the_run_goes_on(plugin, tmp_path, place):
    plugin("unruly", UNRULY)
    write(place(tmp_path, "z.mp4") / "hang.bad", "x")
    write(tmp_path / "crash.bad", "y")
    report = zoo.check("video-folder", tmp_path, timeout=2, workers=1)
    assert found(report) == {("hang.bad", "hang"), ("crash.bad", "crash")}
    assert report.summary["codecs"] == {"h264": 1}


@pytest.mark.slow
def test_workers_do_not_free_what_their_parent_dropped(tmp_path, place):
    """A scaler with threads, in a cycle. Freeing it in a forked child would hang."""
    code = f"""
import gc, os, av, zoo
zoo.check
gc.disable()
cycle = [av.video.reformatter.VideoReformatter()]
cycle[0].reformat(av.VideoFrame(640, 480), format="rgb24", threads=2)
cycle.append(cycle)
del cycle
os.register_at_fork(after_in_child=gc.collect)
print(zoo.check("video-folder", {str(place(tmp_path, "a.mp4"))!r}).problems)
"""
    assert python("-c", code, timeout=60).stdout == "[]\n"


def test_captions(tmp_path):
    for seed, name in enumerate("abc"):
        clip(tmp_path / f"{name}.mp4", seed)
    write(tmp_path / "a.txt", "fine")
    write(tmp_path / "b.txt", " ")
    report = zoo.check("t2v", tmp_path)
    assert found(report) == {("b.mp4", "no-caption"), ("c.mp4", "no-caption")}
    assert [sample["caption"] for sample in zoo.load("t2v", tmp_path, exclude=report)] == ["fine"]


def test_actions_and_sound(tmp_path):
    mario, unified = demo.write(tmp_path, "mario-actions"), demo.write(tmp_path, "unified")
    assert (
        found(zoo.check("mario-actions", mario))
        == found(zoo.check("unified", unified, num_frames=17))
        == set()
    )
    write(mario / "clip_000002/actions.txt", "9\n")
    write(unified / "tone.wav", "junk")
    assert found(zoo.check("mario-actions", mario)) == {("clip_000002", "metadata")}
    report = zoo.check("unified", unified, num_frames=17)
    assert found(report) == {("tone.wav", "damaged")}
    assert len(zoo.load("unified", unified, exclude=report)) == 2


def test_names_stay_text_in_the_terminal(tmp_path):
    write(tmp_path / "[red]\x1b[2Ja.mp4")
    result = cli("check", "video-folder", tmp_path)
    assert "[red]\\x1b[2Ja.mp4" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


def test_a_files_name_does_not_decide_its_kind(tmp_path):
    write(tmp_path / "cut short.mp4", "Not found")
    data = encode(tmp_path / "b.mkv").read_bytes()
    write(tmp_path / "b.mkv", data[: len(data) // 2])
    clip(tmp_path / "good.mp4", 0)
    expected = {("cut short.mp4", "damaged"), ("b.mkv", "cut-off")}
    assert found(zoo.check("video-folder", tmp_path)) == expected
    loader = zoo.loader(zoo.load("video-folder", tmp_path, on_error="replace", size=8))
    with pytest.warns(zoo.ZooWarning):
        list(loader)
    assert {(Path(x.path).name, x.kind) for x in loader.failures} == expected


def test_a_row_is_a_duplicate_only_if_all_its_files_are(tmp_path):
    greys = {"a": 1, "a2": 1, "a3": 1, "b": 2, "x": 3, "x2": 3, "x3": 3, "y": 4}
    for name, grey in greys.items():
        Image.new("L", (32, 32), 50 * grey).save(tmp_path / f"{name}.png")
    pairs = [("a", "x2"), ("a2", "x"), ("a3", "y"), ("b", "x3")]
    lines = [f"{image}.png,{edit}.png,words" for image, edit in pairs]
    write(tmp_path / "metadata.csv", "\n".join(["image,edit_image,prompt", *lines]))
    dataset = zoo.load("unified", tmp_path)
    found = [(Path(x.path).name, x.kind) for x in zoo.check(dataset, workers=1).problems]
    assert found == [("a2.png", "duplicate")]


def test_another_segment_of_a_copy_is_no_duplicate(tmp_path):
    encode(tmp_path / "a.mp4", 30)
    for name in "bc":
        shutil.copy(tmp_path / "a.mp4", tmp_path / f"{name}.mp4")
    write(tmp_path / "train.csv", "path,start,end\na.mp4,0,0.3\nb.mp4,0.5,0.8\nc.mp4,0,0.3")
    report = zoo.check("clips", tmp_path, short="allow", workers=1)
    assert [(Path(x.path).name, x.kind) for x in report.problems] == [("c.mp4", "duplicate")]
