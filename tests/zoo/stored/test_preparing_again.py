"""After any edits to a source, `prepare` gives what a first run gives, and redoes only what it must."""

import os
import random
import shutil

import pytest

import zoo
from tests.support import encode, frame_folder, greys, write
from tests.zoo.stored.test_prepare import contents
from zoo.datasets.t2v import t2v

TINY = {"num_frames": 2, "size": 16}
LEVELS = (30, 90, 150, 210)


def plain_t2v(root, *, num_frames=2, size=16):
    """It has no `from_rows`, so it runs again on its copy."""
    return t2v(root, num_frames=num_frames, size=size)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """For each ending and grey level, the bytes of a video. All have one size."""
    folder, found = tmp_path_factory.mktemp("videos"), {}
    for ending in ("mp4", "mov"):
        for level in LEVELS:
            data = encode(folder / f"{level}.{ending}", greys([level] * 3)).read_bytes()
            rest = 4000 - len(data)
            found[ending, level] = data + rest.to_bytes(4) + b"free" + bytes(rest - 8)
    return found


class Source:
    """A folder of clips with a table of captions, and a model of what it holds."""

    def __init__(self, root, videos, rng):
        self.root, self.videos, self.rng = root, videos, rng
        self.levels, self.captions = {}, {}
        for _ in range(3):
            self.add()

    def some_clip(self):
        return self.rng.choice(sorted(self.levels))

    def write_clip(self, name):
        level = self.levels[name] = self.rng.choice(LEVELS)
        path = self.root / name
        if path.suffix:
            os.utime(write(path, self.videos[path.suffix[1:], level]), (1e9, 1e9))
        else:
            frame_folder(frames := self.root.parent / "frames", [level] * 3)
            shutil.copytree(frames, path, dirs_exist_ok=True)
            shutil.rmtree(frames)

    def add(self):
        folder, ending = self.rng.choice(["", "x/", "y/"]), self.rng.choice([".mp4", ".mov", ""])
        name = f"{folder}{self.rng.randrange(1000)}{ending}"
        self.write_clip(name)
        self.captions[name] = f"caption {self.rng.randrange(1000)}"

    def overwrite(self):
        self.write_clip(self.some_clip())

    def remove(self):
        if len(self.levels) > 2:
            name = self.some_clip()
            (os.remove if "." in name else shutil.rmtree)(self.root / name)
            del self.levels[name], self.captions[name]

    def correct_a_caption(self):
        self.captions[self.some_clip()] = f"caption {self.rng.randrange(1000)}"

    def reorder(self):
        self.captions = dict(self.rng.sample(sorted(self.captions.items()), len(self.captions)))

    def move(self):
        old, self.root = self.root, self.root.with_name(f"{self.root.name}x")
        shutil.copytree(old, self.root, copy_function=shutil.copy)
        shutil.rmtree(old)

    def edit(self):
        edits = [self.add, self.overwrite, self.remove, self.correct_a_caption, self.reorder]
        self.rng.choice([*edits, self.move])()

    def write_table(self):
        lines = [f"{name},{caption}\n" for name, caption in self.captions.items()]
        write(self.root / "metadata.csv", "video,caption\n" + "".join(lines))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dataset", ["t2v", plain_t2v])
@pytest.mark.slow
def test_after_random_edits(tmp_path, videos, tasks_run, dataset, seed):
    rng = random.Random(f"{seed} {dataset == 't2v'}")
    source, out = Source(tmp_path / "source", videos, rng), tmp_path / "copy"
    stored = {}
    for run in range(4):
        for _ in range(rng.randrange(4)):
            source.edit()
        source.write_table()
        excluded = [source.some_clip()] if rng.random() < 0.3 else None
        wanted = {name: source.levels[name] for name in source.captions if [name] != excluded}

        tasks_run.clear()
        zoo.prepare(dataset, source.root, out, exclude=excluded, **TINY)
        assert len(tasks_run) == len(wanted.items() - stored.items())
        stored = wanted

        first = zoo.prepare(dataset, source.root, tmp_path / f"{run}", exclude=excluded, **TINY)
        assert contents(out) == contents(first)
        samples = list(zoo.load(dataset, out, output="uint8", **TINY))
        assert [x["caption"] for x in samples] == [source.captions[name] for name in wanted]
        levels = [float(x["video"].float().mean()) for x in samples]
        assert levels == pytest.approx(list(wanted.values()), abs=4)


def test_another_source_with_the_same_names_is_refused(tmp_path, videos, tasks_run):
    for level in LEVELS[:2]:
        write(tmp_path / f"{level}/a.mp4", videos["mp4", level])
    out = zoo.prepare("video-folder", tmp_path / str(LEVELS[0]), tmp_path / "copy", **TINY)
    before = contents(out)
    with pytest.raises(zoo.OptionError, match="holds another copy"):
        zoo.prepare("video-folder", tmp_path / str(LEVELS[1]), out, **TINY)
    assert contents(out) == before


def test_a_crop_that_needs_more_pixels_redoes_its_video(tmp_path, videos, tasks_run):
    root = write(tmp_path / "source/a.mp4", videos["mp4", 30]).parent
    for crop, is_redone in (("0,32,0,32", True), ("0,16,0,16", True), ("8,24,8,24", False)):
        write(root / "metadata.csv", f'video,caption,crop\na.mp4,x,"[{crop}]"\n')
        tasks_run.clear()
        zoo.prepare("t2v", root, tmp_path / "copy", **TINY)
        assert bool(tasks_run) == is_redone


@pytest.mark.parametrize("name", ["a.mp4", "é.mp4"])
@pytest.mark.parametrize("dataset", ["clips", "t2v", "unified", plain_t2v])
def test_a_copy_of_urls_contacts_no_server(tmp_path, videos, web, tasks_run, dataset, name):
    write(tmp_path / "far" / name, videos["mp4", 30])
    rows = f"video,caption\n{web.url}/far/{name},a grey wall\n"
    root = write(tmp_path / "source/metadata.csv", rows).parent
    out = zoo.prepare(dataset, root, tmp_path / "copy")
    shutil.rmtree(root)
    web.requests.clear()
    assert [x["caption"] for x in zoo.load(dataset, out)] == ["a grey wall"]
    assert web.requests == []
