"""A later run computes exactly what has changed, and gives what a first run would."""

import os
import random
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import zoo
from tests.support import encode, pattern
from tests.zoo.stored.cached.support import Counted, latent, samples, source, text
from zoo import ops
from zoo_kit import files as zoo_files
from zoo_kit.files import _lookup


class Project:
    """A source that is edited at random, and a model of what each output depends on."""

    def __init__(self, folder, rng):
        self.rng, self.root, self.serial = rng, folder / "root", 0
        self.rows, self.contents = [], {}
        self.options = {"seed": 0, "stride": 2}
        self.version = {"latent": "", "text": ""}
        for _ in range(4):
            self.add_row()

    def new(self):
        self.serial += 1
        return self.serial

    def write_video(self, name):
        self.contents[name] = self.new()
        encode(self.root / name, pattern(20, 32, 48, seed=self.serial))

    def add_row(self):
        name = f"{self.new()}.mp4"
        self.write_video(name)
        row = {"video": name, "caption": f"caption {self.new()}", "frame_idx": "0:20", "note": 0}
        self.rows.insert(self.rng.randint(0, len(self.rows)), row)

    def add_caption(self):
        self.rows.append(self.rng.choice(self.rows) | {"caption": f"caption {self.new()}"})

    def remove_row(self):
        if len(self.rows) > 1:
            self.rows.pop(self.rng.randrange(len(self.rows)))

    def reorder(self):
        self.rng.shuffle(self.rows)

    def change_file(self):
        self.write_video(self.rng.choice(self.rows)["video"])

    def touch_file(self):
        os.utime(self.root / self.rng.choice(self.rows)["video"], (self.new(), self.serial))

    def change_caption(self):
        self.rng.choice(self.rows)["caption"] = f"caption {self.new()}"

    def change_segment(self):
        self.rng.choice(self.rows)["frame_idx"] = f"{self.rng.randrange(6)}:20"

    def change_unread_cell(self):
        self.rng.choice(self.rows)["note"] = self.new() / 2

    def change_option(self):
        self.options[self.rng.choice(["seed", "stride"])] = self.rng.randint(1, 3)

    def change_idle_option(self):
        self.options["threads"] = self.rng.randint(1, 2)

    def change_version(self):
        self.version[self.rng.choice(["latent", "text"])] = str(self.new())

    def move_root(self):
        self.root = self.root.rename(self.root.with_name(f"root{self.new()}"))

    def copy_root(self):
        copy = self.root.with_name(f"root{self.new()}")
        self.root = shutil.copytree(self.root, copy, copy_function=shutil.copy)

    EDITS = (
        add_row, add_caption, remove_row, reorder, change_file, touch_file, change_caption,
        change_segment, change_unread_cell, change_option, change_idle_option, change_version,
        move_root, copy_root,
    )  # fmt: skip

    def inputs(self):
        shaping = self.options["seed"], self.options["stride"], self.version["latent"]
        videos = {
            (x["video"], self.contents[x["video"]], x["frame_idx"], *shaping) for x in self.rows
        }
        return videos, {(x, self.version["text"]) for x in ("", *(x["caption"] for x in self.rows))}

    def run(self, out, **options):
        pd.DataFrame(self.rows).to_csv(self.root / "metadata.csv", index=False)
        dataset, counted = source(self.root, keep=["note"], **self.options), Counted()
        cached = zoo.cache(dataset, counted.functions, out, version=self.version, **options)
        return samples(cached), counted


@pytest.mark.parametrize("seed", range(6))
def test_random_edits(tmp_path, seed):
    rng = random.Random(seed)
    project, before = Project(tmp_path, rng), (set(), set())
    for step in range(10):
        options = {"verify": False, "batch_size": rng.randint(1, 3)}
        result, counted = project.run(tmp_path / "out", **options)
        videos, captions = now = project.inputs()
        assert sorted(counted.videos) == sorted(x[0] for x in videos - before[0])
        assert sorted(counted.captions) == sorted(x[0] for x in captions - before[1])
        assert result == project.run(tmp_path / f"first{step}")[0]
        assert result == project.run(tmp_path / "out")[0]
        before = now
        for edit in rng.sample(Project.EDITS, rng.randint(1, 3)):
            edit(project)


def scaled(factor):
    return lambda frames: (frames * factor).to(torch.uint8)


def with_gain(gain, sample, row, rng):
    return sample | {"video": sample["video"] * gain}


@pytest.mark.parametrize(
    "option",
    [
        lambda x: {"transform": scaled(1 / x), "sizes": None},
        lambda x: {"sampler": lambda info, rng: [x], "num_frames": None, "stride": None},
        lambda x: {"finish": partial(with_gain, x)},
        lambda x: {"sizes": [(16 * x, 16)]},
        lambda x: {"output": ["float", "uint8"][x - 1]},
        lambda x: {"layout": ["C T H W", "T C H W"][x - 1]},
        lambda x: {"augment": x == 1},
    ],
)
def test_what_shapes_the_clip_counts_by_its_value(root, out, option):
    def computed(value):
        options = {"num_frames": 4, "stride": 2, "sizes": [(16, 16)]} | option(value)
        dataset = zoo.load("t2v", root, **{x: y for x, y in options.items() if y is not None})
        counted = Counted()
        zoo.cache(dataset, {"latent": counted.latent}, out, verify=False)
        return len(counted.videos)

    assert [computed(1), computed(1), computed(2)] == [6, 0, 6]


def test_each_media_column_counts_for_itself(root, out):
    table = {"video": ["videos/0.mp4", "videos/2.mp4"], "control": ["videos/3.mp4", "videos/5.mp4"]}
    pd.DataFrame(table).to_csv(root / "metadata.csv", index=False)
    seen = []
    functions = {
        "of_video": lambda video: seen.append("video") or latent(video),
        "of_control": lambda control: seen.append("control") or latent(control),
        "of_audio": lambda audio: seen.append("audio") or audio,
    }

    def computed(**options):
        seen.clear()
        dataset = zoo.load("unified", root, num_frames=5, audio=8000, **options)
        for ours, theirs in zip(zoo.cache(dataset, functions, out, verify=False), dataset):
            assert torch.equal(ours["of_control"], latent(theirs["control"][None])[0])
        return sorted(seen)

    assert len(computed()) == 6
    encode(root / "videos/5.mp4", pattern(24, seed=9))
    assert computed() == ["control"]
    assert computed(height=16, width=16) == ["control", "control", "video", "video"]
    assert computed(height=16, width=16, follow=["control"]) == ["control", "control"]
    encode(root / "videos/3.mp4", pattern(24, seed=8))
    assert computed(height=16, width=16, follow=["control"]) == ["control"]


def test_an_unchanged_run_opens_no_video_but_for_verify(root, out, monkeypatch):
    zoo.cache(source(root), {"latent": latent}, out, batch_size=2)
    opened, open_binary = [], zoo_files.open_binary
    noting = lambda path, **options: opened.append(path) or open_binary(path, **options)  # noqa: E731
    monkeypatch.setattr(zoo_files, "open_binary", noting)
    monkeypatch.setattr(_lookup, "open_binary", noting)
    zoo.cache(source(root), {"latent": latent}, out, verify=False)
    assert [x for x in opened if x.endswith(".mp4")] == []
    zoo.cache(source(root), {"latent": latent}, out)
    assert len({x for x in opened if x.endswith(".mp4")}) == 2


@pytest.mark.parametrize("batch_size", [1, 6])
def test_a_changed_model_is_refused_until_it_has_a_version(root, out, batch_size):
    def run(dataset, gain, **options):
        sampled = lambda video: gain * (video + 0.5 * torch.randn_like(video))  # noqa: E731
        return zoo.cache(dataset, {"vae": sampled}, out, batch_size=batch_size, **options)

    dataset = source(root, sizes=[(16, 16)])
    first = samples(run(dataset, 1))
    assert samples(run(dataset, 1.002)) == first
    fewer = dataset.select([4, 2, 1])
    with pytest.raises(zoo.OptionError, match=r"'vae' no longer gives.* differs by 5.0%.*version="):
        run(fewer, 1.05)
    assert samples(zoo.load("cache", out)) == first
    assert run(fewer, 1)[0]["vae"].tolist() == first[4]["vae"][2]
    assert (
        run(dataset, 2, version="2")[0]["vae"].abs().mean()
        > 1.5 * run(dataset, 1)[0]["vae"].abs().mean()
    )


@pytest.mark.parametrize(
    "changed",
    [
        lambda caption: [x.upper() for x in caption],
        lambda caption: [len(x) + 1 for x in caption],
        lambda caption: {"other": [len(x) for x in caption]},
        text,
    ],
)
def test_verify_sees_any_kind_of_change(root, out, changed):
    zoo.cache(source(root), {"x": lambda caption: [len(x) for x in caption]}, out)
    with pytest.raises(zoo.OptionError, match="'x' no longer gives"):
        zoo.cache(source(root), {"x": changed}, out)


def test_a_batch_that_cannot_be_repeated_is_computed_again(root, out):
    def padded(caption):
        return torch.nn.utils.rnn.pad_sequence(text(caption), batch_first=True)

    assert len(zoo.cache(source(root), {"x": padded}, out, batch_size=6)[0]["x"]) == 34
    assert (
        len(zoo.cache(source(root).select([0, 1]), {"x": padded}, out, batch_size=6)[0]["x"]) == 14
    )


def test_the_space_of_rows_that_are_gone_is_given_back(root, out):
    def size():
        return sum(x.stat().st_size for x in out.glob("shards/*"))

    functions = {"whole": lambda video: video}
    first, whole = samples(zoo.cache(source(root), functions, out)), size()
    cached = zoo.cache(source(root).select([3]), functions, out)
    assert samples(cached) == [first[3] | {"index": 0}]
    assert size() < whole / 5
    zoo.cache(source(root), {"length": lambda caption: list(map(len, caption))}, out)
    assert size() == 0


def test_a_stopped_run_keeps_what_it_has_finished(root, out):
    def stopping(video, path):
        if path[0].endswith("4.mp4"):
            raise KeyboardInterrupt
        return latent(video)

    with pytest.raises(KeyboardInterrupt):
        zoo.cache(source(root), {"latent": stopping}, out)
    counted = Counted()
    zoo.cache(source(root), {"latent": counted.latent}, out, verify=False)
    assert counted.videos == ["4.mp4", "5.mp4"]


def test_a_changed_model_is_noticed_when_only_the_empty_caption_is_left(root, out):
    zoo.cache(source(root).select([0]), {"x": lambda caption: torch.ones(len(caption), 2)}, out)
    with pytest.raises(zoo.OptionError, match="'x' no longer gives"):
        zoo.cache(
            source(root).select([1]), {"x": lambda caption: torch.zeros(len(caption), 2)}, out
        )


@pytest.mark.parametrize("has_operator", [False, True])
def test_a_file_that_a_cell_names_counts_by_its_content(root, out, has_operator):
    table = {"video": ["videos/0.mp4", "videos/2.mp4"], "pose": ["0.npy", "2.npy"]}
    pd.DataFrame(table).to_csv(root / "metadata.csv", index=False)
    operators = {"pose": ops.ToAbsolutePath(root) >> np.load} if has_operator else None
    seen = []

    def read(pose):
        seen.extend(pose)
        return pose if has_operator else [np.load(root / name) for name in pose]

    for values in ([1, 2], [1, 3]):
        for name, value in zip(table["pose"], values):
            np.save(root / name, np.full(2, value))
        dataset = zoo.load("unified", root, special_operator_map=operators)
        cached = zoo.cache(dataset, {"read": read}, out, verify=False)
        assert [x["read"][0] for x in cached] == values
    assert len(seen) == 3


def test_a_path_that_a_function_gives_survives_a_move(root, out):
    zoo.cache(source(root), {"same": lambda path: path}, out)
    moved = root.rename(root.with_name("moved"))
    assert zoo.cache(source(moved), {"same": lambda path: path}, out)[0]["same"] == "videos/0.mp4"
