"""A user's subclass of `Field` gets what the built-in ones get, and all of them keep the contract."""

import wave

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode, greys, write
from zoo import fields, transform
from zoo.testing import FieldTests, numbered_frames, write_video

SMALL = {"size": 16, "num_frames": 2, "output": "uint8", "seed": 0}


class Keypoints(fields.Field):
    names_files = True

    def read(self, cell, clip, context):
        with context.open(cell) as file:
            points = np.load(file)[clip.indices]
        return np.stack(clip.view.map_points(points[..., 0], points[..., 1]), axis=-1)


class Notes(fields.Field):
    """A folder with a text file for each frame. It is no dataclass, and has its own `__init__`."""

    names_files = True

    def __init__(self, column, ending):
        super().__init__(column)
        self.ending = ending

    def read(self, cell, clip, context):
        return [self._note(f"{cell}/by frame/{n}{self.ending}", context) for n in clip.indices]

    def _note(self, name, context):
        with context.open(name) as file:
            return file.read().decode()


class Values(fields.Field):
    def read(self, cell, clip, context):
        return np.array(cell)

    def shape(self, cell, clip):
        return len(cell)

    def draw(self, frames, value):
        return [Image.new("RGB", frame.size, tuple(value.tolist())) for frame in frames]


class TestKeypoints(FieldTests):
    field, spatial, temporal = Keypoints("points"), True, True

    def write(self, root):
        np.save(root / "points.npy", np.arange(12 * 3 * 2.0).reshape(12, 3, 2))
        return "points.npy"


@pytest.mark.slow
class TestNotes(FieldTests):
    field, temporal = Notes("Notes", ".txt"), True

    def write(self, root):
        for number in range(12):
            write(root / f"notes/by frame/{number}.txt", f"frame {number}")
        return "notes"


@pytest.mark.slow
class TestMask(FieldTests):
    field, spatial, temporal = fields.Mask("masks"), True, True

    def write(self, root):
        (root / "masks").mkdir()
        for number, frame in enumerate(numbered_frames(12)):
            Image.fromarray(frame[..., 0]).save(root / f"masks/{number}.png")
        return "masks"


@pytest.mark.slow
class TestFrames(FieldTests):
    field, spatial, temporal = fields.Frames("other"), True, True

    def write(self, root):
        write_video(root / "other.mp4", numbered_frames(12))
        return "other.mp4"


@pytest.mark.slow
class TestBoxes(FieldTests):
    field, spatial = fields.Boxes("boxes"), True

    def write(self, root):
        return [[8, 8, 40, 30]]


def test_the_contract_notices_a_file_that_is_not_named(tmp_path):
    class Unnamed(Keypoints):
        names_files = False

    suite = TestKeypoints()
    suite.field = Unnamed("points")
    (tmp_path / "source").mkdir()
    write_video(tmp_path / "source/video.mp4", numbered_frames(12))
    row = {"path": "video.mp4", "points": suite.write(tmp_path / "source")}
    with pytest.raises(pytest.fail.Exception, match="names_files = True"):
        suite.test_it_names_every_file_that_it_reads(tmp_path, row)


def test_check_reads_a_users_field_beyond_the_clip(tmp_path):
    write_video(tmp_path / "a.mp4", numbered_frames(12))
    rows = [{"path": "a.mp4", "notes": TestNotes().write(tmp_path)}]
    (tmp_path / "notes/by frame/11.txt").write_bytes(b"\xff")
    options = {"sampler": zoo.sampler("head", num_frames=1), "fields": {"n": TestNotes.field}}
    dataset = zoo.load("clips", tmp_path, metadata=rows, **options)
    assert dataset[0]["n"] == ["frame 0"]
    (problem,) = zoo.check(dataset, workers=1).problems
    assert (problem.kind, "11.txt" in problem.message) == ("damaged", True)


def test_buckets_and_preview_ask_the_field(tmp_path):
    encode(tmp_path / "a.mp4", 8)
    rows = [{"path": "a.mp4", "v": cell} for cell in ([9, 8, 7], [1], [6, 5, 4], [2])]
    dataset = zoo.load("clips", tmp_path, metadata=rows, fields={"values": Values("v")}, **SMALL)
    batches = zoo.loader(dataset, 2, shuffle=False, buckets=True)
    assert [x["values"].tolist() for x in batches] == [[[9, 8, 7], [6, 5, 4]], [[1], [2]]]
    assert "v" not in dataset[0]
    for options in ({}, {"views": 2}):
        strips = zoo.preview(dataset.select([0]).with_options(**options)).strips
        assert {strip.frames[1].getpixel((0, 0)) for strip in strips} == {(9, 8, 7)}


@pytest.mark.parametrize("reader", ["fields", "finish", "transform"])
def test_a_second_dataset_keeps_its_own_epoch_and_rows(tmp_path, reader):
    for number in range(6):
        encode(write(tmp_path / f"outer/{number}.mp4"), greys([number] * 4))
    encode(write(tmp_path / "inner/1.mp4"), greys(range(200)))
    write(tmp_path / "inner/0.mp4", "no video")
    inner = zoo.load(
        "clips", tmp_path / "inner", metadata=["0.mp4", "1.mp4"], on_error="replace", **SMALL
    )
    inner.set_epoch(5)
    with pytest.warns(zoo.ZooWarning, match="0.mp4"):
        expected = inner[0]
    seen = []

    def read(first, *_):
        seen.append(inner[0])
        return first if reader != "fields" else 0

    options = {reader: {"other": read} if reader == "fields" else read}
    outer = zoo.load("video-folder", tmp_path / "outer", num_frames=2, seed=1, **options)
    loader = zoo.loader(outer, 3, buckets=True)
    assert (len(list(loader)), loader.failures, len(seen)) == (2, [], 6)
    assert all(torch.equal(sample["video"], expected["video"]) for sample in seen)


def test_points_count_stored_pixels(tmp_path):
    def wide(output, stream):
        stream.codec_context.sample_aspect_ratio = 2

    encode(tmp_path / "a.mp4", 4, prepare=wide)
    rows = [{"path": "a.mp4", "crop": [8, 40, 0, 48]}]
    chain = transform("resize", size=(24, 32)) >> transform("resize", size=(96, 128))
    corner = {"xy": lambda row, clip: clip.view.map_points(40, 24)}
    dataset = zoo.load("clips", tmp_path, metadata=rows, transform=chain, fields=corner)
    assert dataset[0]["xy"] == dataset.plan(0).view.map_points(40, 24) == (128, 48)


@pytest.mark.parametrize(
    ("box", "is_refused"),
    [([64, 0, 90, 9], True), ([0, -9, 9, 0], True), ([63, 0, 90, 9], False), ([-1] * 4, False)],
)
def test_a_box_wholly_outside_the_frames(tmp_path, box, is_refused):
    encode(tmp_path / "a.mp4", 4)
    rows = [{"path": "a.mp4", "b": [box]}]
    dataset = zoo.load("clips", tmp_path, metadata=rows, fields={"b": fields.Boxes("b")}, **SMALL)
    if is_refused:
        with pytest.raises(zoo.MetadataError, match="outside the frames, which are 64 wide"):
            dataset[0]
    else:
        assert dataset[0]["b"].shape == (1, 4)


def test_the_audio_beside_a_mute_video(tmp_path):
    encode(tmp_path / "a.mp4", 30)
    levels = np.arange(16000, dtype="<i2")
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(levels.tobytes())

    def recipe(root):
        table = pd.DataFrame({"path": ["a.mp4", "a.mp4"], "_audio": ["a.wav", ""]})
        frames = zoo.sampler("range", num_frames=15, start=15, end=29)
        return zoo.Recipe(table=table, sampler=frames, transform=None)

    beside, mute = zoo.load(recipe, tmp_path, audio=16000)
    assert (beside["has_audio"], mute["has_audio"]) == (True, False)
    np.testing.assert_allclose(beside["audio"], levels[8000:] / 32768, atol=1e-4)
