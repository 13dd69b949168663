"""Each row of `docs/migrating.md`, with the values that the published scripts pass."""

import json
import pickle
import re
import wave

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.support import REPO, kinetics_formula, one_warning, pattern, plain_decode, write
from zoo import ops

COVERED = {}


def row(*arguments):
    """Marks a test as that of the rows whose first cell starts so."""

    def mark(test):
        COVERED.update(dict.fromkeys(arguments, test))
        return test

    return mark


def test_every_row_has_a_test():
    page = (REPO / "docs/migrating.md").read_text("utf-8")
    cells = re.findall(r"(?m)^\| ([^|]+) \|(?! in zoo)", page)
    assert len(cells) > 20
    assert [cell for cell in cells if not cell.replace("`", "").startswith(tuple(COVERED))] == []


@row("dataset: ffs", "data_path", "num_frames, frame_interval", "TemporalRandomCrop")
def test_latte(tmp_path, place):
    options = {"layout": "T C H W", "size": 32, "seed": 0}
    root = place(tmp_path, "train/videos/a.mp4")
    sample = zoo.load("faceforensics", root, num_frames=16, stride=3, **options)[0]
    assert sample["video"].shape == (16, 3, 32, 32)
    assert sample["frame_indices"][-1] - sample["frame_indices"][0] == 47
    window = zoo.sampler("window", num_frames=16, stride=3, random=True)
    assert torch.equal(
        zoo.load("faceforensics", root, sampler=window, **options)[0]["video"], sample["video"]
    )


@row("T2V_dataset", "video_data", "num_frames, sample_rate", "text_", "use_image_num")
def test_open_sora_plan(tmp_path, place):
    def tokenizer(texts, max_length, **_):
        ids = [[*text.encode(), *[0] * max_length][:max_length] for text in texts]
        return {"input_ids": ids, "attention_mask": np.sign(ids)}

    root = place(tmp_path / "videos", "a.mp4")
    Image.new("RGB", (40, 40), "white").save(root / "b.png")
    videos = write(tmp_path / "v.json", json.dumps([{"path": "a.mp4", "cap": ["A DOG @me"]}]))
    images = write(tmp_path / "i.json", json.dumps([{"path": "b.png", "cap": ["Snow"]}]))
    options = {"metadata": videos, "num_frames": 4, "stride": 2, "size": 16, "num_images": 2}
    options |= {"tokenizer": tokenizer, "max_length": 4, "cleaning": "deepfloyd"}
    own, drawn = (zoo.load("t2v", root, image_metadata=x, **options)[0] for x in (None, images))
    assert torch.equal(own["video"][:, 4:], own["video"][:, [0, 3]])
    assert drawn["video"][:, 4:].min() == 1
    assert [bytes(ids) for ids in drawn["input_ids"].tolist()] == [b"a do", b"snow", b"snow"]


@row("ReadVideoData", "DATA.", "TEST.")
def test_modelscope(clip):
    timing = {"num_frames": 4, "stride": 2, "target_fps": 30, "minus_interval": False}
    crops = {
        "scale": 40,
        "size": 32,
        "clips": 2,
        "crops": 3,
        "mean": [0.45] * 3,
        "std": [0.225] * 3,
    }
    views = zoo.read_views(clip, resize="reference", **timing, **crops)
    expected = kinetics_formula(plain_decode(clip, [0, 2, 4, 7]), scale=40, size=32)
    assert len(views) == 6
    assert (views[:3] - torch.stack(expected)).abs().max() < 1e-4


@row("the movie scene")
def test_movie_scenes():
    frames = torch.from_numpy(pattern(3, 240, 320)).permute(0, 3, 1, 2)
    assert zoo.transform("movie-scene")(frames).shape[-3:] == (3, 224, 224)


@pytest.fixture
def studio(tmp_path, place):
    write(
        place(tmp_path, "a.mp4") / "metadata.csv",
        "video,prompt,input_audio\n" + "a.mp4,A dog,s.wav\n" * 3,
    )
    with wave.open(str(tmp_path / "s.wav"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(3200))
    return tmp_path


def as_its_script_does(root):
    sizes = {"max_pixels": 1280 * 720, "height": 32, "width": 48}
    sizes |= {"height_division_factor": 16, "width_division_factor": 16}
    times = {"num_frames": 9, "time_division_factor": 4, "time_division_remainder": 1}
    face = ops.LoadVideo(9, 4, 1, frame_processor=ops.ImageCropAndResize(512, 512, None, 16, 16))
    return sizes | times, {
        "output": "pil",
        "repeat": 2,
        "data_file_keys": ["image", "video", "input_audio"],
        "special_operator_map": {
            "animate_face_video": ops.ToAbsolutePath(root) >> face,
            "input_audio": ops.ToAbsolutePath(root) >> ops.LoadAudio(sr=16000),
        },
    }


@row("UnifiedDataset", "base_path", "repeat", "main_data_operator")
@pytest.mark.parametrize("with_operator", [True, False])
def test_diffsynth(studio, with_operator):
    clip, options = as_its_script_does(studio)
    if with_operator:
        clip = {"main_data_operator": ops.default_video_operator(base_path=studio, **clip)}
    dataset = zoo.load(
        "unified", studio, metadata=studio / "metadata.csv", limit=2, **options, **clip
    )
    sample = dataset[3]
    assert len(dataset) == 4
    assert [image.size for image in sample["video"]] == [(48, 32)] * 9
    assert (sample["prompt"], len(sample["input_audio"])) == ("A dog", 1600)
    assert not {"image", "animate_face_video"} & sample.keys()


@row("no metadata_path")
def test_diffsynth_on_its_cache(tmp_path):
    torch.save({"latents": torch.ones(2)}, tmp_path / "0.pth")
    options = as_its_script_does(tmp_path)[1] | {"main_data_operator": ops.default_video_operator()}
    assert zoo.load("unified", tmp_path, metadata=None, **options)[1]["latents"].tolist() == [1, 1]


def test_absent_keys_that_are_no_habit(studio):
    with one_warning("'latents', which is not there"):
        zoo.load("unified", studio, data_file_keys=["video", "latents"])
    for keys in (["video", "input_adio"], ["image"]):
        with pytest.raises(zoo.MetadataError, match="not there"):
            zoo.load("unified", studio, data_file_keys=keys)


class Doubled(ops.DataProcessingOperator):
    def __call__(self, data):
        return 2 * data


@row("the operators")
def test_diffsynths_operators(tmp_path, clip):
    chain = (
        ops.DataProcessingPipeline() >> ops.DataProcessingOperatorRaw() >> ops.ToInt() >> Doubled()
    )
    assert isinstance(chain, ops.DataProcessingPipeline)
    assert pickle.loads(pickle.dumps(ops.SequencialProcess(chain)))(["1", "4"]) == [2, 8]
    assert ops.DataProcessingPipeline([int, Doubled()])("3") == 6
    Image.new("RGB", (4, 4), "red").save(tmp_path / "a.png")
    assert ops.LoadImage(convert_RGBA=True)(tmp_path / "a.png").getpixel((0, 0)) == (255, 0, 0, 255)
    frames = ops.LoadVideo(5, frame_rate=15, fix_frame_rate=True)(clip)
    assert np.array_equal(frames, plain_decode(clip, [0, 2, 4, 6, 8]))


@row("a retry", "DistributedSampler")
def test_any_loader(tmp_path, place):
    write(place(tmp_path, "a.mp4", "b.mp4", "c.mp4") / "d.mp4", "junk")
    dataset = zoo.load("video-folder", tmp_path, size=8, on_error="replace")
    with one_warning("d.mp4"):
        batches = [x for rank in (0, 1) for x in zoo.loader(dataset, rank=rank, world_size=2)]
    assert sorted(batch["replaced"].item() for batch in batches) == [False, False, False, True]


@row("Subset")
def test_choosing_and_joining_as_torch_does(tmp_path, place):
    place(tmp_path, "a.mp4", "b.mp4", "c.mp4", "d.mp4")
    dataset = zoo.load("video-folder", tmp_path, size=8, seed=0)

    def paths(samples):
        return [samples[i]["path"] for i in range(len(samples))]

    assert paths(dataset.select([3, 1])) == paths(torch.utils.data.Subset(dataset, [3, 1]))
    train, val = dataset.split(0.75, 0.25)
    assert [len(train), len(val)] == [
        *map(len, torch.utils.data.random_split(dataset, [0.75, 0.25]))
    ]
    joined = torch.utils.data.ConcatDataset([train, val])
    assert sorted(paths(zoo.mix({"train": train, "val": val}))) == sorted(paths(joined))
