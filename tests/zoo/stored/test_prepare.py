import hashlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import torch

import zoo
from tests.support import REPO, cli, encode, pattern, plain_decode, write
from zoo._tools import demo
from zoo.testing import frame_numbers

SMALL = {"scale": 64, "size": 56}


def contents(root):
    files = (path for path in sorted(Path(root).rglob("*")) if path.is_file())
    return {
        str(path.relative_to(root)): hashlib.sha1(path.read_bytes()).hexdigest() for path in files
    }


def stored_size(path):
    return plain_decode(path, [0]).shape[1:3]


def assert_same(source, copy, most=4.0, scale=127.5):
    assert len(copy) == len(source)
    assert copy.classes == source.classes
    for index in range(0, len(source), len(source) // 6 + 1):
        ours, theirs = copy[index], source[index]
        assert ours.keys() == theirs.keys()
        for key in ours.keys() - {"path"}:
            if not isinstance(ours[key], torch.Tensor):
                assert ours[key] == theirs[key]
            elif ours[key].ndim >= 4 and key not in ("grid", "masks"):
                assert ours[key].shape == theirs[key].shape
                assert (ours[key].float() - theirs[key]).abs().mean() * scale < most
            else:
                assert ours[key].equal(theirs[key])


@pytest.fixture
def root(tmp_path):
    """180×320 becomes 64×113, which 4:2:0 cannot hold as it is."""
    for split in ("train", "val"):
        encode(tmp_path / f"source/{split}/yoga/a.mp4", pattern(20, 180, 320))
    encode(
        tmp_path / "source/val/zumba/b.avi",
        pattern(9, 48, 64),
        codec="mpeg4",
        fps=25,
        options={"b": "2M"},
    )
    return tmp_path / "source"


# These have no `size` and no key `video`, so their copies are tested beside their other tests.
CONVERSATIONS = ("chat", "video-mme", "mvbench", "next-qa", "longvideobench")


@pytest.mark.parametrize("name", [x for x in demo.WRITERS if x not in CONVERSATIONS])
@pytest.mark.slow
def test_every_dataset_is_the_same_on_a_copy_that_has_moved(tmp_path, name):
    root = demo.write(tmp_path, name)
    rows = {"split": "val", "per_class": 1} if name == "kinetics400" else {}
    sizes = {"kinetics400": SMALL, "unified": {"height": 48, "width": 64}, "lerobot": {}}
    size = sizes.get(name, {"size": 64})
    before = contents(root)
    result = zoo.prepare(name, root, tmp_path / "copy", **rows, **size)
    assert (contents(root), result.problems) == (before, [])
    root = root.rename(tmp_path / "elsewhere")
    out = (tmp_path / "copy").rename(tmp_path / "moved")
    copy = zoo.load(name, out, seed=1, **size)
    source = zoo.load(name, root, seed=1, **rows, **size)
    assert_same(*(x.with_options(output="uint8") for x in (source, copy)), scale=1)
    table = pd.read_csv(out / "table.csv")
    assert [str(out / path) for path in table.path] == copy.table.path.tolist()
    with av.open(str(out / table.path[0])) as container:
        assert ("mp4" in container.format.name, container.streams.video[0].name) == (True, "mpeg4")


def test_sizes(root, tmp_path):
    def sizes(out, **options):
        zoo.prepare("kinetics400", root, tmp_path / out, **SMALL, **options)
        return [
            stored_size(path)
            for path in zoo.load("kinetics400", tmp_path / out, scale=32, size=32).table.path
        ]

    assert sizes("val", split="val") == [(64, 114), (48, 64)]
    assert sizes("train") == [(80, 142)]
    assert sizes("side", split="val", side=90, quality=40) == [(90, 160), (48, 64)]
    with pytest.raises(zoo.OptionError, match="need 128×227 pixels.*holds 64×113"):
        zoo.load("kinetics400", tmp_path / "val", scale=128, size=100)
    with pytest.warns(zoo.ZooWarning, match="need 128×227 pixels.*holds 90×160"):
        enlarged = zoo.load("kinetics400", tmp_path / "side", scale=128, size=100)
    assert enlarged[0]["video"].shape[-1] == 100
    options = {"split": "val", "crops": 3, **SMALL}
    assert_same(
        zoo.load("kinetics400", root, **options),
        zoo.load("kinetics400", tmp_path / "val", **options),
        scale=57,
    )


def test_rotation_colour_times_and_crop_boxes(tmp_path):
    def odd(output, stream):
        stream.set_display_rotation(90, hflip=True)
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2

    times = [0, 1, 2, 9, 10, 20, 21, 22]
    source = encode(tmp_path / "source/a.mkv", pattern(8, 240, 320), prepare=odd, times=times)
    rows = [{"path": "a.mkv", "cap": "x", "crop": [21, 181, 100, 300], "cut": [2, 7]}]
    write(tmp_path / "source/rows.json", json.dumps(rows))
    out = zoo.prepare("t2v", source.parent, tmp_path / "copy", size=80)
    copy = zoo.load("t2v", out, size=80, seed=0)
    assert_same(zoo.load("t2v", source.parent, size=80, seed=0), copy)
    with zoo.open_video(source) as theirs, zoo.open_video(copy[0]["path"]) as ours:
        assert np.allclose(ours.info.timestamps, theirs.info.timestamps, atol=1e-6)
        assert (
            np.abs(plain_decode(ours.path) - theirs.read(range(8), (160, 120)).astype(int)).mean()
            < 4
        )


PLUGIN = """
from pathlib import Path
import pandas as pd, zoo

def mine(root):
    paths = sorted(path.name for path in Path(root).glob("*.avi"))
    table = pd.DataFrame({"path": paths, "mask": "mask.png", "note": Path(root, "note").read_text()})
    sampler = zoo.sampler("uniform", num_frames=2)
    return zoo.Recipe(table=table, sampler=sampler, transform=zoo.transform("resize", size=32))

@zoo.hookimpl
def register_datasets(register):
    register("mine", mine)
"""


def test_a_plugins_dataset(plugin, tmp_path):
    plugin("my-data", PLUGIN)
    root = encode(tmp_path / "source/a.avi", 10, codec="mpeg4", options={"b": "2M"}).parent
    write(root / "note", "hello")
    write(root / "mask.png", "named by a row")
    write(root / "unrelated.png", "not named")
    out = zoo.prepare("mine", root, tmp_path / "copy")
    assert_same(zoo.load("mine", root), zoo.load("mine", out), most=6)
    assert sorted(os.listdir(tmp_path / "copy/data")) == ["a.avi", "mask.png", "note"]


def test_a_table_and_videos_outside_the_root(root, tmp_path, place):
    place(tmp_path, "far/a.mp4")
    table = write(
        tmp_path / "far/val.csv",
        f"{tmp_path}/far/a.mp4 1\n{root}/val/zumba/b.avi 399\n",
    )
    zoo.prepare("kinetics400", root, tmp_path / "copy", annotations=table, **SMALL)
    shutil.rmtree(tmp_path / "far")
    shutil.rmtree(root)
    assert [sample["label"] for sample in zoo.load("kinetics400", tmp_path / "copy", **SMALL)] == [
        1,
        399,
    ]


def test_unreadable_sources_are_listed_and_shift_no_label(root, tmp_path):
    write(root / "val/aaa/empty.mp4")
    result = cli("prepare", "video-folder", root / "val", "--out", tmp_path / "copy", "size=32")
    assert result.returncode == 0, result.stderr
    assert "empty.mp4: the file is empty" in result.stdout
    assert "left" in result.stderr
    assert re.search(r"takes 0\.0 MB, and its first rows load about [\d.]+ times", result.stdout)
    with pytest.warns(zoo.ZooWarning, match="lacks 1 unreadable"):
        copy = zoo.load("video-folder", tmp_path / "copy", size=32)
    assert (copy.table.label.tolist(), copy.classes) == ([1, 2], ["aaa", "yoga", "zumba"])


def test_what_is_refused(root, tmp_path):
    write(tmp_path / "mine/notes.txt", "mine")
    (tmp_path / "link").symlink_to(root)
    out = zoo.prepare("kinetics400", root, tmp_path / "copy", split="val", **SMALL)
    before = contents(tmp_path)
    for target, options, message in (
        (root / "copy", {}, "outside the source"),
        (tmp_path / "link/copy", {}, "outside the source"),
        (tmp_path / "mine", {}, "holds other data"),
        (out, {"split": "train"}, "holds another copy"),
        (out, {"split": "val", "quality": 30}, "holds another copy"),
    ):
        with pytest.raises(zoo.OptionError, match=message):
            zoo.prepare("kinetics400", root, target, **SMALL, **options)
    for name, options, message in (
        ("kinetics400", {"resize": "reference"}, "original pixels"),
        ("kinetics400", {"split": "train"}, "no split 'train'"),
        ("t2v", {}, "copy of 'kinetics400'"),
    ):
        with pytest.raises(zoo.OptionError, match=message):
            zoo.load(name, out, **options)
    assert contents(tmp_path) == before


@pytest.fixture
def many(tmp_path):
    encode(tmp_path / "source/00.mp4", pattern(4))
    noise = np.random.default_rng(0).integers(256, size=(60, 96, 128, 3), dtype=np.uint8)
    encode(tmp_path / "source/01.mp4", noise, options={"preset": "ultrafast"})
    for number in range(2, 12):
        shutil.copy(tmp_path / "source/01.mp4", tmp_path / f"source/{number:02}.mp4")
    return [
        sys.executable,
        "-m",
        "zoo",
        "prepare",
        "video-folder",
        tmp_path / "source",
        "--out",
        tmp_path / "copy",
    ]


def assert_it_finishes(tmp_path):
    done = {path: path.stat().st_mtime_ns for path in (tmp_path / "copy/data").iterdir()}
    assert 0 < len(done) < 12
    with pytest.raises(zoo.MetadataError, match="unfinished"):
        zoo.load("video-folder", tmp_path / "copy")
    zoo.prepare("video-folder", tmp_path / "source", tmp_path / "copy")
    assert done == {path: path.stat().st_mtime_ns for path in done}
    assert len(list((tmp_path / "copy").rglob("*.mp4"))) == 12
    copy = zoo.load("video-folder", tmp_path / "copy", num_frames=2, size=16)
    assert [sample["frame_indices"][1] for sample in copy] == [2] + [30] * 11


@pytest.mark.slow
def test_after_a_kill(tmp_path, many):
    with subprocess.Popen(many, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "copy/data/01.mp4").exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    time.sleep(0.5)
    assert_it_finishes(tmp_path)


@pytest.mark.slow
def test_after_a_full_disk(tmp_path, many):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    result = subprocess.run(
        [*many, "--workers", "1"], preexec_fn=limit, capture_output=True, text=True, check=False
    )
    assert result.returncode == 2
    assert "run the same prepare again" in result.stderr
    assert "Traceback" not in result.stderr
    assert_it_finishes(tmp_path)


def test_a_source_that_changed_is_done_again(root, tmp_path):
    out = zoo.prepare("video-folder", root / "train", tmp_path / "copy", size=16)
    encode(root / "train/yoga/a.mp4", 6)
    zoo.prepare("video-folder", root / "train", out, size=16)
    assert zoo.load("video-folder", out, size=16, num_frames=2)[0]["frame_indices"].tolist() == [
        0,
        3,
    ]


def test_version_1_always_opens(tmp_path):
    """Never write this copy again: it stands for what users have stored."""
    root = REPO / "tests/prepared-v1"
    options = {
        "num_frames": 3,
        "stride": 4,
        "scale": 64,
        "size": (64, 113),
        "output": "uint8",
        "layout": "THWC",
    }
    samples = list(zoo.load("kinetics400", root, **options))
    assert [(sample["label"], sample["label_name"]) for sample in samples] == [
        (0, "abseiling"),
        (398, "yoga"),
    ]
    assert [sample["frame_indices"].tolist() for sample in samples] == [[4, 9, 15], [1, 5, 10]]
    for sample in samples:
        assert list(frame_numbers(sample["video"].numpy())) == sample["frame_indices"].tolist()
    shutil.copytree(root, tmp_path, dirs_exist_ok=True)
    write(tmp_path / "zoo-prepared.json", '{"version": 5}')
    with pytest.raises(zoo.MetadataError, match="version 5.*upgrade"):
        zoo.load("kinetics400", tmp_path)


@pytest.mark.slow
def test_bench(root):
    result = cli("bench", "kinetics400", root, "split=val", "limit=1", "--seconds", "0.1")
    assert result.returncode == 0, result.stderr
    for words in ("pyav (default)", "opencv", "1 workers", "decoding and scaling", "prepare would"):
        assert words in result.stdout
