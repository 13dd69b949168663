"""Every built-in part passes `zoo.testing`, and broken parts do not."""

import importlib.util
import multiprocessing
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import zoo
from tests.support import encode, golden, install_plugin, plain_decode, python, write
from zoo import testing
from zoo._tools import demo
from zoo._tools.demo import ball
from zoo.testing import frame_numbers, numbered_frames, write_video
from zoo_core._registry import installed


def write_gif(self, path, frames):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, duration=1000 / self.fps)


def write_frame_folder(self, path, frames):
    path.mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(path / f"{number}.png", compress_level=1)


def write_kinetics(self, root):
    for name, count in (("yoga", 40), ("zumba", 25)):
        write_video(root / "train" / name / "clip.mp4", numbered_frames(count))


def write_faceforensics(self, root):
    write_video(root / "original_sequences/youtube/c23/videos/000.mp4", numbered_frames(40))
    write_video(root / "manipulated_sequences/FaceSwap/c23/videos/000_003.mp4", numbered_frames(25))


def write_captioned(self, root):
    for name, count in (("a", 40), ("b", 25)):
        write_video(root / f"{name}.mp4", numbered_frames(count))
    write(root / "metadata.csv", "video,prompt\na.mp4,A dog\nb.mp4,A cat\n")


def write_clips(self, root):
    for name, count in (("a", 40), ("b", 25)):
        write_video(root / f"{name}.mp4", numbered_frames(count))
    write(root / "clips.csv", "path,label,end\na.mp4,dog,1.2\nb.mp4,cat,\n")


def write_mario(self, root):
    for name, count in (("clip_0", 9), ("clip_1", 6)):
        write_frame_folder(self, root / name, numbered_frames(count))
        write(root / name / "actions.txt", "".join(f"{n % 7}\n" for n in range(count)))


class BuiltInDatasetTests(testing.DatasetTests):
    """The common options that need a file to be damaged, or a reader to be built in."""

    def test_outputs(self, tmp_path):
        root = self._written(tmp_path)
        pixels = self._load(root, output="uint8", layout="T H W C")[0]["video"]
        assert np.array_equal(np.stack(self._load(root, output="pil")[0]["video"]), pixels)

    def test_a_plain_transform(self, tmp_path):
        sample = self._load(self._written(tmp_path), transform=lambda x: x[..., :16, :24])[0]
        assert (sample["video"].shape[-2:], sample["video"].dtype) == ((16, 24), torch.float32)

    def test_a_sampler_by_name(self, tmp_path):
        sample = self._load(self._written(tmp_path), sampler="head")[0]
        assert sample["frame_indices"].tolist() == list(range(self.options["num_frames"]))

    def test_exclude(self, tmp_path):
        root = self._written(tmp_path)
        paths = self._load(root).table.path.tolist()
        assert self._load(root, exclude=paths[:1]).table.path.tolist() == paths[1:]

    def test_short(self, tmp_path):
        with pytest.raises(zoo.ZooError, match="frames"):
            self._load(self._written(tmp_path), num_frames=41, short="error")[0]

    def test_on_error(self, tmp_path):
        root = self._written(tmp_path)
        strict, lenient = self._load(root), self._load(root, on_error="replace")
        path = Path(strict[0]["path"])
        shutil.rmtree(path) if path.is_dir() else path.write_bytes(b"")
        with pytest.raises(zoo.DecodeError, match=path.name):
            strict[0]
        with pytest.warns(Warning, match=path.name):
            sample = lenient[0]
        assert (sample["index"], sample["replaced"]) == (1, True)


def dataset_row(name, write, *extra_keys, **options):
    return row(name, write=write, extra_keys=extra_keys, options=options)


def saved_by(method, **options):
    return lambda self, path, table: getattr(table, method)(path, **options)


def row(name, **attributes):
    """One test class: a registered name, and the attributes that its author would set."""
    return {"name": name, **attributes}


def transform_row(name, **attributes):
    return row(name, frame_size=(48, 64), **attributes)


NEEDS_DECORD = pytest.mark.skipif(
    not importlib.util.find_spec("decord"), reason="decord has no wheel for this platform"
)
SMALL = {"num_frames": 4, "size": 32}
LABEL = ("label", "label_name")
WINDOW = {"num_frames": 8, "stride": 3}

BUILT_INS = {
    ("readers", testing.ReaderTests): [
        row("pyav"),
        row("gif", extension=".gif", write=write_gif),
        row("image", extension="", fps=30, write=write_frame_folder),
        row("decord", pytestmark=[NEEDS_DECORD]),
        row("opencv"),
    ],
    ("samplers", testing.SamplerTests): [
        row("uniform", options={"num_frames": 8}, shape=(8,)),
        row("range", options={"num_frames": 8, "start": 3, "end": 70}, shape=(8,)),
        row("window", options=WINDOW, random=True, shape=(8,)),
        row("interval", options={**WINDOW, "clips": 3}, shape=(3, 8)),
        row("interval", options={**WINDOW, "random": True}, random=True, shape=(8,)),
        row("segments", options={"num_frames": 8, "random": True}, random=True, shape=(8,)),
        row("steady", options={"num_frames": 8, "fps": 12}, random=True, shape=(8,)),
        row("longest", options={"lengths": [1, 9], "stride": 2}, random=True, shape=(9,)),
        row("rate", options={"max_frames": 9, "multiple_of": 2}, shape=(8,)),
        row("qwen", options={"max_frames": 5}, shape=(4,)),
        row("head", options={"num_frames": 9, "target_fps": 12}, shape=(9,)),
        *(
            row(
                name, options={**options, "clips": 3, "random": random}, random=random, shape=(3, 8)
            )
            for name, options in [
                ("videomae", WINDOW),
                ("videomae-segments", {"num_frames": 8}),
                ("slowfast", WINDOW),
                ("torchvision", WINDOW),
            ]
            for random in (False, True)
        ),
    ],
    ("transforms", testing.TransformTests): [
        transform_row("resize", options={"size": (20, 30)}, shape=(6, 3, 20, 30)),
        transform_row(
            "resize", options={"max_pixels": 800, "multiple_of": 8}, shape=(6, 3, 24, 32)
        ),
        transform_row("short-side", options={"size": (24, 40)}, random=True),
        transform_row("center-crop", options={"size": 32}, shape=(6, 3, 32, 32)),
        transform_row("random-crop", options={"size": 32}, random=True, shape=(6, 3, 32, 32)),
        transform_row("three-crop", options={"size": 32}, shape=(3, 6, 3, 32, 32)),
        transform_row("pad", options={"size": 32, "fill": 114}, shape=(6, 3, 32, 32)),
        transform_row("multi-scale-crop", options={"size": 32}, random=True, shape=(6, 3, 32, 32)),
        transform_row("flip", random=True, shape=(6, 3, 48, 64)),
        transform_row(
            "random-resized-crop", options={"size": 32}, random=True, shape=(6, 3, 32, 32)
        ),
        transform_row("fit", options={"size": (20, 40)}, shape=(6, 3, 20, 40)),
        transform_row("fit", options={"sizes": [(40, 20), (20, 30)]}, shape=(6, 3, 20, 30)),
        transform_row("color-jitter", options={"brightness": 0.4, "hue": 0.1}, random=True),
        transform_row("blur", random=True, shape=(6, 3, 48, 64)),
        transform_row("grayscale", options={"p": 0.5}, random=True, shape=(6, 3, 48, 64)),
        transform_row("solarize", random=True, shape=(6, 3, 48, 64)),
        transform_row("rand-augment", random=True, shape=(6, 3, 48, 64)),
        transform_row("erase", options={"p": 0.75}, random=True, shape=(6, 3, 48, 64)),
        transform_row("normalize", dtype=torch.float32, shape=(6, 3, 48, 64)),
        transform_row("movie-scene", random=True, dtype=torch.float32, shape=(2, 3, 3, 224, 224)),
    ],
    ("label_loaders", testing.LabelLoaderTests): [
        row("csv", extension=".csv", write=saved_by("to_csv", index=False)),
        row("json", extension=".json", write=saved_by("to_json", orient="records")),
        row("jsonl", extension=".jsonl", write=saved_by("to_json", orient="records", lines=True)),
        row("excel", extension=".xlsx", write=saved_by("to_excel", index=False)),
        row("parquet", extension=".parquet", write=saved_by("to_parquet")),
        row(
            "list",
            extension=".txt",
            columns=("path", "label"),
            write=saved_by("to_csv", sep=" ", header=False, index=False),
        ),
    ],
    ("measures", testing.MeasureTests): [row("duplicates")],
    ("datasets", BuiltInDatasetTests): [
        dataset_row("clips", write_clips, *LABEL, **SMALL),
        dataset_row("kinetics400", write_kinetics, *LABEL, num_frames=4, scale=40, size=32),
        dataset_row("faceforensics", write_faceforensics, *LABEL, "method", "video_name", **SMALL),
        dataset_row("t2v", write_captioned, "caption", **SMALL),
        dataset_row("mario-actions", write_mario, "actions", "grid", **SMALL),
        dataset_row("unified", write_captioned, "prompt", num_frames=5, height=32, width=48),
        dataset_row("video-folder", write_kinetics, *LABEL, **SMALL),
    ],
}


def numbered_scene(rng, motion="", **options):
    scene = ball(rng, "rises", **options)
    return replace(scene, frames=numbered_frames(len(scene.frames)))


def published_row(name, *extra_keys, **options):
    def write(self, root):
        with mock.patch.object(demo, "ball", numbered_scene):
            demo.PUBLISHED[name](root, np.random.default_rng(0))

    return dataset_row(name, write, *extra_keys, **options)


CROP = {"num_frames": 4, "scale": 40, "size": 32}
EVENTS = ["video_name", "segments", "segments_labels"]
OF_A_ROBOT = ["observation.images.top", "observation.state", "action", "task", "task_index"]
BUILT_INS["datasets", testing.DatasetTests] = [
    published_row("kinetics600", *LABEL, **CROP),
    published_row("kinetics700", *LABEL, **CROP),
    published_row("ucf101", *LABEL, **CROP),
    published_row("hmdb51", *LABEL, **CROP),
    published_row("ssv2", *LABEL, "caption", **CROP),
    published_row("epic-kitchens-100", "verb", "noun", "narration_id", "caption", **CROP),
    published_row("charades", "label", "caption", **CROP),
    published_row("ava", "boxes", "label", "video_id", "timestamp", **CROP),
    published_row("thumos14", *EVENTS, **CROP),
    published_row("qvhighlights", "caption", "qid", *EVENTS, "saliency", **SMALL),
    published_row("vggsound", *LABEL, "audio", "has_audio", **CROP),
    published_row("activitynet-captions", "caption", **SMALL),
    published_row("msr-vtt", "caption", **SMALL),
    published_row("msvd", "caption", **SMALL),
    published_row("celeb-df", *LABEL, "video_name", **SMALL),
    published_row("dfdc", *LABEL, "video_name", "original", **SMALL),
    published_row("davis", "mask", "video_name", **CROP),
    published_row("youtube-vos", "mask", "video_name", **CROP),
    published_row("sa-v", "masks", "masks_labelled", "video_name", **CROP),
    published_row("mot17", "tracks", "tracks_ids", "tracks_visible", "video_name", **CROP),
    published_row("realestate10k", "intrinsics", "extrinsics", "video_name", **CROP),
    published_row("lerobot", *OF_A_ROBOT, "timestamp", "frame_index", "episode_index"),
]


class FromAForkServer:
    """That also pickles the dataset into a new process, but does not import torch again for each."""

    def test_batches_from_a_spawned_worker(self, tmp_path, monkeypatch):
        def loader(*arguments, **options):
            return DataLoader(*arguments, **options | {"multiprocessing_context": "forkserver"})

        if "forkserver" in multiprocessing.get_all_start_methods():
            monkeypatch.setattr("zoo.testing._datasets.DataLoader", loader)
        super().test_batches_from_a_spawned_worker(tmp_path)


def make_classes():
    classes = {}
    for (kind, base), rows in BUILT_INS.items():
        for attributes in rows:
            title = f"Test_{kind}_{attributes['name']}".replace("-", "_")
            while title in classes:
                title += "_again"
            is_spawned = attributes["name"] == "kinetics400"
            bases = (FromAForkServer, base) if kind == "datasets" and not is_spawned else (base,)
            classes[title] = type(title, bases, attributes)
    return classes


globals().update(make_classes())


def test_every_built_in_is_covered():
    covered = {(kind, row["name"]) for (kind, _), rows in BUILT_INS.items() for row in rows}
    covered |= {("archives", name) for name in ("tar", "zip", "parquet")}  # In test_formats.py.
    # These are beside their own tests, in tests/plugins.
    covered |= {("measures", name) for name in ("crop", "motion", "brightness", "sharpness")}
    covered |= {("writers", name) for name in ("folder", "webdataset")}
    covered.add(("datasets", "cache"))  # It gives no clips. Its tests are in stored/cached.
    # Their samples are conversations, with no key `video`. Their tests are in datasets/.
    covered |= {("datasets", x) for x in ("video-mme", "mvbench", "next-qa", "longvideobench")}
    covered.add(("datasets", "chat"))
    covered |= {("presets", case["preset"]) for case in golden("presets")}
    registered = {(e.kind, e.name) for e in installed().entries if e.package == "video-zoo"}
    assert registered == covered, "give each built-in a row in BUILT_INS"


def test_every_number_can_be_read_at_the_smallest_size():
    assert frame_numbers(numbered_frames(1000, 24, 32)) == list(range(1000))


@pytest.mark.parametrize("size", [(24, 32), (96, 128), (201, 45)])
def test_numbers_survive_rough_coding_and_scaling(tmp_path, size):
    frames = plain_decode(encode(tmp_path / "a.mp4", numbered_frames(130), options={"crf": "38"}))
    scaled = [Image.fromarray(frame).resize(size[::-1]) for frame in frames]
    assert frame_numbers(np.stack(scaled)) == list(range(130))


def test_other_pictures_show_no_number():
    frames = numbered_frames(8)
    blend = frames[3] // 2 + frames[4] // 2
    assert frame_numbers([np.zeros_like(blend), blend, frames[5, ::-1]]) == [-1, -1, -1]


def test_the_helpers_refuse_what_they_cannot_do():
    with pytest.raises(zoo.OptionError, match="at most 1000"):
        numbered_frames(1001)
    with pytest.raises(zoo.OptionError, match=r"\(T, H, W, 3\)"):
        frame_numbers(numbered_frames(2).transpose(0, 3, 1, 2))


def test_without_pytest_the_error_says_what_to_install():
    result = python("-c", "import sys, zoo; sys.modules['pytest'] = None; zoo.testing")
    assert "zoo.testing needs pytest" in result.stderr


BROKEN_PLUGIN = """
import random
import numpy as np, pandas as pd, torch, zoo

class Correct:
    def __init__(self, path):
        self.video = zoo.open_video(path, "pyav", threads=1)
        self.info, self.close = self.video.info, self.video.close
    def read(self, indices, size=None):
        return self.video.read(indices, size)

class OffByOne(Correct):
    def read(self, indices, size=None):
        return super().read([min(i + 1, self.info.num_frames - 1) for i in indices], size)

class Bgr(Correct):
    def read(self, indices, size=None):
        return super().read(indices, size)[..., ::-1]

class Wraps(Correct):
    def read(self, indices, size=None):
        return super().read([i % self.info.num_frames for i in indices], size)

class Reuses(Correct):
    buffer = np.empty((2, 96, 128, 3), np.uint8)
    def read(self, indices, size=None):
        self.buffer[:] = super().read(indices, size)
        return self.buffer

class Leaks(Correct):
    def __init__(self, path):
        super().__init__(path)
        self.file = open(path, "rb")

class WrongHint:
    def reader_size(self, height, width):
        return height // 2, width // 2
    def __call__(self, frames, rng):
        return frames

class OtherPlan:
    def plan_view(self, view, rng):
        return view.flipped()
    def __call__(self, frames, rng):
        return frames

class StartsAfresh:
    def plan_view(self, view, rng):
        return zoo.View.whole(*view.shape).cropped(0, 0, 32, 32)

class IgnoresTheBox(Correct):
    def read_view(self, indices, view):
        return self.read(indices, view.shape)

class IgnoresTheStart(Correct):
    def read_audio(self, rate, start, end):
        return self.video.read_audio(rate, 0, end - start)

class NeverMute(Correct):
    def read_audio(self, rate, start, end):
        return self.video.read_audio(rate, start, end) or np.zeros(rate, np.float32)

class AlwaysStill(Correct):
    is_still = True

def dataset(finish):
    return lambda root: zoo.Recipe(
        table=pd.DataFrame({"path": ["a.mp4", "a.mp4"]}),
        sampler=zoo.sampler("uniform", num_frames=3), transform=None, finish=finish,
    )

@zoo.hookimpl
def register_readers(register):
    for reader in (OffByOne, Bgr, Wraps, Reuses, Leaks, IgnoresTheBox, AlwaysStill):
        register(reader.__name__, reader)
    register("IgnoresTheStart", IgnoresTheStart)
    register("NeverMute", NeverMute)

@zoo.hookimpl
def register_samplers(register):
    register("Global", lambda: lambda info, rng: [np.random.randint(info.num_frames)])
    register("Past", lambda: lambda info, rng: [0, 1])
    register("Unseeded", lambda: lambda info, rng: np.random.default_rng().integers(99, size=9))

@zoo.hookimpl
def register_transforms(register):
    register("InPlace", lambda: lambda frames, rng: frames.bitwise_not_())
    register("Undeclared", lambda: lambda frames, rng: frames // int(rng.integers(1, 9)))
    for transform in (WrongHint, OtherPlan, StartsAfresh):
        register(transform.__name__, transform)

@zoo.hookimpl
def register_label_loaders(register):
    register("LosesText", pd.read_csv)

@zoo.hookimpl
def register_datasets(register):
    register("Shifted", dataset(lambda s, row, rng: s | {"frame_indices": s["frame_indices"] + 1}))
    register("Unsteady", dataset(lambda s, row, rng: s | {"noise": random.SystemRandom().random()}))
"""
BROKEN_TESTS = """
from zoo.testing import *

class Reader(ReaderTests): pass
class Sampler(SamplerTests): pass
class Transform(TransformTests): frame_size = (48, 64)

class Loader(LabelLoaderTests):
    extension = ".csv"
    def write(self, path, table): table.to_csv(path, index=False)

class Dataset(DatasetTests):
    def write(self, root): write_video(root / "a.mp4", numbered_frames(9))
"""
FAULTS = {
    "OffByOne": ("Reader", "a_fresh_reader_finds_any_frame", "asked for frames [0] and got [1]"),
    "Bgr": ("Reader", "pixels_are_rgb", "assert [[2, 1, 0], [2, 1, 0]] == "),
    "Wraps": ("Reader", "an_index_outside_is_an_index_error", "DID NOT RAISE"),
    "Reuses": ("Reader", "results_belong_to_the_caller", "a later read overwrote"),
    "Leaks": ("Reader", "close_releases_the_file", "4 file descriptors were left open"),
    "Global": ("Sampler", "no_global_generator_is_used", "global generator of numpy"),
    "Past": ("Sampler", "indices_are_integers_inside_the_video", "frames that are not in"),
    "Unseeded": ("Sampler", "the_same_rng_gives_the_same_indices", "other than info and rng"),
    "InPlace": ("Transform", "the_input_is_not_changed", "changed its input in place"),
    "Undeclared": ("Transform", "it_is_random_only_if_declared", "set `random = True`"),
    "WrongHint": ("Transform", "decoding_for_it_keeps_the_shape", "reader_size"),
    "OtherPlan": ("Transform", "its_plan_shows_what_it_does", "other pixels than a call"),
    "StartsAfresh": (
        "Transform",
        "its_plan_shows_what_it_does",
        "add to the view that it is given",
    ),
    "IgnoresTheBox": ("Reader", "read_view", "another part of the frame"),
    "IgnoresTheStart": ("Reader", "audio_is_aligned_with_the_frames", "not what was written there"),
    "NeverMute": ("Reader", "a_file_without_audio", "must give None"),
    "AlwaysStill": ("Reader", "extras", "is_still must be false"),
    "LosesText": ("Loader", "rows_keep_their_order_and_values", "'caption' is not what was"),
    "Shifted": ("Dataset", "frames_match_frame_indices", "is [1, 4, 7], but the frames show [0, 3"),
    "Unsteady": ("Dataset", "a_seed_fixes_the_samples", "one seed differ in noise"),
}


@pytest.mark.slow
def test_broken_parts_are_caught_with_a_helpful_message(tmp_path):
    install_plugin(tmp_path, "broken-parts", BROKEN_PLUGIN)
    classes = [f"class Test{name}({base}): name = {name!r}" for name, (base, *_) in FAULTS.items()]
    write(tmp_path / "test_broken.py", BROKEN_TESTS + "\n".join(classes))
    chosen = [f"test_broken.py::Test{name}::test_{test}" for name, (_, test, _) in FAULTS.items()]
    options = ["--junitxml=report.xml", "--tb=line"]
    result = python("-m", "pytest", *options, *chosen, cwd=tmp_path)
    assert result.returncode == 1, result.stdout + result.stderr
    messages = dict.fromkeys(FAULTS, "")
    for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase"):
        for failure in case.iter("failure"):
            messages[case.get("classname").rpartition(".Test")[2]] += failure.get("message")
    assert {name: text for name, text in messages.items() if FAULTS[name][2] not in text} == {}
