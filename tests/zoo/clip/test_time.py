"""Stretches in seconds, timestamps, windows and views."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from tests.support import (
    encode,
    frame_folder,
    greys,
    one_warning,
    plain_decode,
    plain_times,
    timed,
    write,
)

RAW = {"output": "uint8", "layout": "T H W C"}
WHOLE = {**RAW, "transform": zoo.transform("flip", p=0)}
STEPS = np.resize([20, 20, 140, 40, 300, 20, 60], 39)
MILLISECONDS = [0, *np.cumsum(STEPS).tolist()]


def every_frame(info, rng):
    return np.arange(info.num_frames)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Forty frames at a variable rate, in files that start at five seconds."""
    root = tmp_path_factory.mktemp("uneven")
    for end in ("mp4", "mkv", "ts"):
        timed(root / f"a.{end}", 40, np.add(MILLISECONDS, 5000), options={"g": "8"})
    return root


def between(start, end):
    inside = [n for n, time in enumerate(MILLISECONDS) if start <= time < end]
    return inside or [max(n for n, time in enumerate(MILLISECONDS) if time <= start)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@settings(max_examples=25)
@given(st.integers(0, MILLISECONDS[-1] // 10), st.integers(0, 400))
def test_a_stretch_has_the_frames_of_its_times(uneven, name, start, length):
    rows = [{"path": name, "start": start / 100, "end": (start + length) / 100}]
    options = {"sampler": every_frame, "timestamps": True, **WHOLE}
    sample = zoo.load("clips", uneven, metadata=rows, **options)[0]
    frames = between(10 * start, 10 * (start + length))
    assert sample["frame_indices"].tolist() == frames
    assert sample["timestamps"].dtype == torch.float64
    assert np.allclose(sample["timestamps"], plain_times(uneven / name)[frames], atol=1e-9)
    assert np.array_equal(sample["video"], plain_decode(uneven / name, frames))


def test_a_start_past_the_video(tmp_path, place):
    rows = [{"path": "a.mp4", "start": x, "end": 99} for x in (2.66, 2.67, 50)]
    dataset = zoo.load("clips", place(tmp_path, "a.mp4"), metadata=rows, num_frames=1)
    assert dataset[0]["frame_indices"].tolist() == [79]
    with pytest.raises(zoo.MetadataError, match="a.mp4: its row starts at 2.67 s, past .* 2.667 s"):
        dataset[1]
    problems = zoo.check("clips", tmp_path, metadata=rows, num_frames=1, quick=True).problems
    assert [(x.kind, "starts at" in x.message) for x in problems] == [("metadata", True)] * 2


def test_a_recipe_names_its_column(tmp_path, place):
    table = pd.DataFrame({"path": "a.mp4", "when": [[1, 1.1], None, "[0:02, 0:02.05]"]})
    options = {"sampler": zoo.sampler("uniform", num_frames=1), "transform": None}
    dataset = zoo.load(
        zoo.Recipe(table=table, time_range="when", **options), place(tmp_path, "a.mp4")
    )
    assert [(x["frame_indices"].item(), "when" in x) for x in dataset] == [
        (30, False),
        (0, False),
        (60, False),
    ]
    with pytest.raises(zoo.MetadataError, match="row 1.*is before the start"):
        zoo.load(
            zoo.Recipe(table=table.assign(when="2, 1"), time_range="when", **options), tmp_path
        )


def test_seconds_in_a_folder_of_frames_need_its_rate(tmp_path):
    frame_folder(tmp_path / "a", range(9))
    options = {"metadata": [{"path": "a", "end": 0.5}], "sampler": every_frame}
    with pytest.raises(zoo.OptionError, match="a folder of frames has no times.*folder_fps="):
        zoo.load("clips", tmp_path, **options)[0]
    with pytest.raises(zoo.OptionError, match="folder_fps="):
        zoo.load("clips", tmp_path, metadata=["a"], window_seconds=0.1)
    sample = zoo.load("clips", tmp_path, folder_fps=10, **options)[0]
    assert sample["frame_indices"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("end", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("rate", ["30000/1001", "24000/1001", "24", "60"])
def test_a_time_in_milliseconds_means_the_frame_that_it_was_written_for(tmp_path, rate, end):
    encode(tmp_path / f"a.{end}", greys(range(40), 16), fps=Fraction(rate))
    shots = [range(first, first + 4) for first in range(36)]
    written = [f"{float(number / Fraction(rate)):.3f}" for number in range(40)]
    rows = [{"path": f"a.{end}", "start": written[x.start], "end": written[x.stop]} for x in shots]
    assert windows(tmp_path, rows) == list(map(list, shots))
    assert windows(tmp_path, rows, window_frames=4) == list(map(list, shots))
    assert windows(tmp_path, rows, window_seconds=1) == list(map(list, shots))


def test_a_time_that_rounding_cannot_explain_stays_as_it_is(tmp_path):
    encode(tmp_path / "a.mp4", greys(range(10), 16), fps=10)
    assert windows(tmp_path, [{"path": "a.mp4", "start": 0.201, "end": 0.501}]) == [[3, 4, 5]]


def test_a_frame_range_past_the_video(tmp_path, place):
    rows = [{"path": "a.mp4", "frame_range": [78, stop]} for stop in (81, 82)]
    dataset = zoo.load("clips", place(tmp_path, "a.mp4"), metadata=rows, sampler=every_frame)
    assert dataset.plan(0).indices.tolist() == [78, 79]
    with pytest.raises(zoo.MetadataError, match="a.mp4: .* frames 78 to 82, but it has 80"):
        dataset[1]


def test_a_column_with_a_new_keys_name_keeps_its_meaning_until_asked(tmp_path, place):
    rows = [{"path": "a.mp4", "timestamps": "mine", "audio": "a.wav"}]
    load = lambda **x: zoo.load("clips", place(tmp_path, "a.mp4"), metadata=rows, size=32, **x)[0]  # noqa: E731
    assert (load()["timestamps"], load()["audio"]) == ("mine", "a.wav")
    sample = load(timestamps=True, audio=8000)
    assert (sample["timestamps_"], sample["audio_"], sample["timestamps"].shape) == (
        "mine",
        "a.wav",
        (16,),
    )


def windows(root, rows, **options):
    dataset = zoo.load("clips", root, metadata=rows, sampler=every_frame, **options)
    return [dataset.plan(n).indices.tolist() for n in range(len(dataset))]


@pytest.mark.parametrize(
    ("row", "options", "starts", "length"),
    [
        ({}, {"window_frames": 20}, [0, 20, 40, 60], 20),
        ({}, {"window_frames": 30}, [0, 30, 50], 30),
        ({}, {"window_frames": 10, "window_hop": 50}, [0, 50, 70], 10),
        ({}, {"window_frames": 99}, [0], 80),
        ({"start": 1, "end": 2}, {"window_frames": 20, "window_hop": 5}, [30, 35, 40], 20),
        ({}, {"window_seconds": 1}, [0, 30, 50], 30),
        ({"end": 2}, {"window_seconds": 1, "window_hop": 0.5}, [0, 15, 30], 30),
        ({"start": 2, "end": 9}, {"window_seconds": 0.3}, [60, 69, 71], 9),
        ({"frame_range": [10, 40]}, {"window_seconds": 0.5}, [10, 25], 15),
        ({"start": 2}, {"window_seconds": 1}, [60], 20),
    ],
)
def test_windows(tmp_path, place, row, options, starts, length):
    found = windows(place(tmp_path, "a.mp4"), [{"path": "a.mp4", **row}], **options)
    assert found == [list(range(start, start + length)) for start in starts]


@settings(max_examples=25)
@given(st.integers(0, 100), st.integers(1, 200), st.integers(1, 150), st.integers(10, 150))
def test_windows_go_by_real_times(uneven, start, length, window, hop):
    start, end, window, hop = 10 * start, 10 * (start + length), 10 * window, 10 * hop
    spans = [(at, at + window) for at in range(start, end - window + 1, hop)] or [(start, end)]
    if any(spans[-1][1] <= time < end for time in MILLISECONDS):
        spans.append((end - window, end))
    rows = [{"path": "a.mkv", "start": start / 1000, "end": end / 1000}]
    found = windows(uneven, rows, window_seconds=window / 1000, window_hop=hop / 1000)
    assert found == [between(*span) for span in spans]


def test_windows_know_their_rows_and_open_a_file_once_ever(tmp_path, place, monkeypatch):
    root = place(tmp_path, "a.mp4", "b.mp4")
    rows = [{"path": "a.mp4", "label": "x"}, {"path": "b.mp4", "label": "y", "end": 1}]
    dataset = zoo.load("clips", root, metadata=rows, window_frames=40, size=32)
    assert [(x["source_row"], x["label"], x["index"]) for x in dataset] == [
        (0, 0, 0),
        (0, 0, 1),
        (1, 1, 2),
    ]
    monkeypatch.setattr("av.open", None)
    assert len(zoo.load("clips", root, metadata=rows, window_seconds=0.5)) == 8


def test_windows_of_a_bad_file(tmp_path, place):
    write(place(tmp_path, "a.mp4") / "b.mp4", b"no video")
    with pytest.raises(zoo.DecodeError, match="b.mp4"):
        zoo.load("video-folder", tmp_path, window_frames=40)
    with one_warning("1 row.*dropped.*b.mp4"):
        assert len(zoo.load("video-folder", tmp_path, window_frames=40, on_error="replace")) == 2
    report = zoo.check("video-folder", tmp_path, window_frames=40, workers=1)
    assert [x.path for x in report.problems] == [str(tmp_path / "b.mp4")]


CROP = zoo.transform("random-crop", size=(24, 32)) >> zoo.transform("flip")


def where_it_is(view, frames):
    """Each place and flip at which the view is a crop of the frames."""
    sides = {False: view.astype(int), True: view[:, :, ::-1].astype(int)}
    return [
        (top, left, flip)
        for top, left in np.ndindex(25, 33)
        for flip, pixels in sides.items()
        if np.abs(frames[:, top : top + 24, left : left + 32] - pixels).max() <= 2
    ]


@pytest.mark.parametrize("options", [{}, {"reader": "opencv"}, {"resize": "reference"}])
def test_views_are_independent_draws(tmp_path, place, clip, options):
    root, frames = place(tmp_path, "a.mp4"), zoo.sampler("window", num_frames=3, stride=2)
    options = {
        "sampler": frames,
        "transform": CROP,
        "seed": 1,
        "timestamps": True,
        **RAW,
        **options,
    }
    dataset = zoo.load("video-folder", root, views=4, **options)
    sample = dataset[0]
    assert (sample["video"].shape, sample["timestamps"].shape) == ((4, 3, 24, 32, 3), (4, 3))
    assert np.array_equal(dataset.plan(0).indices, sample["frame_indices"])
    pairs = zip(sample["video"].numpy(), sample["frame_indices"])
    places = [where_it_is(view, plain_decode(clip, indices)) for view, indices in pairs]
    assert all(places)
    assert len({x[0] for x in places}) == len(set(sample["frame_indices"][:, 0].tolist())) == 4


def test_views_share_one_decode(tmp_path, place, monkeypatch):
    from zoo_plugins.readers._pyav.stream import FrameStream

    asked, decode = [], FrameStream.decode
    dataset = zoo.load(
        "clips", place(tmp_path, "a.mp4"), metadata=["a.mp4"], views=3, scale=40, size=32
    )
    monkeypatch.setattr(
        FrameStream, "decode", lambda s, x, *a, **k: asked.append(x) or decode(s, x, *a, **k)
    )
    sample = dataset[0]
    assert sample["video"].shape == (3, 3, 16, 32, 32)
    assert [x for x in asked if x != [0]] == [sample["frame_indices"].unique().tolist()]


def test_views_without_augment_are_alike(tmp_path, place):
    options = {"metadata": ["a.mp4"], "size": 32, "augment": False}
    one = zoo.load("clips", place(tmp_path, "a.mp4"), **options)[0]["video"]
    for count in (1, 2):
        views = zoo.load("clips", tmp_path, views=count, **options)[0]["video"]
        assert torch.equal(views, one.expand(count, *one.shape))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": 2, "clips": 2}, "views.*clips=2"),
        ({"views": 2, "crops": 3}, "views.*crops"),
        ({"views": 0}, "views must be"),
        ({"window_hop": 1}, "'window_hop' has no effect"),
        ({"window_frames": 4, "window_hop": 0.5}, "window_hop must be an integer"),
        ({"window_frames": 4, "window_seconds": 1}, "not both"),
        ({"window_seconds": 0}, "above 0"),
        ({"window_seconds": 1, "window_hop": 1e-9}, "a hop of"),
        ({"audio_seconds": 1}, "without a rate"),
        ({"audio": 8000, "audio_seconds": 1e9}, "over the limit.*lower audio_seconds"),
        ({"audio": 8000, "audio_seconds": 1e308}, "over the limit.*lower audio_seconds"),
        ({"audio": True}, "audio must be an integer"),
        ({"audio": 8000, "clips": 2}, "give audio_seconds"),
        ({"finish": 3}, "finish must be a callable"),
    ],
)
def test_wrong_options(tmp_path, place, options, message):
    with pytest.raises(zoo.OptionError, match=message):
        zoo.load("clips", place(tmp_path, "a.mp4"), metadata=["a.mp4"], **options)


def test_views_of_unequal_shapes(tmp_path, place):
    loose = zoo.transform("short-side", size=(20, 40))
    with pytest.raises(zoo.OptionError, match="cannot be stacked"):
        zoo.load("video-folder", place(tmp_path, "a.mp4"), views=4, transform=loose, seed=0)[0]


@pytest.mark.parametrize(
    "sampler",
    [zoo.sampler("steady", num_frames=9, fps=8), zoo.sampler("head", num_frames=9, target_fps=8)],
    ids=["steady", "head"],
)
def test_too_short_respects_a_target_rate(tmp_path, sampler):
    encode(tmp_path / "quick.mp4", 30, fps=60)
    encode(tmp_path / "slow.mp4", 6, fps=4)
    dataset = zoo.load("video-folder", tmp_path, sampler=sampler, short="error", size=8)
    with pytest.raises(zoo.DecodeError, match="quick.mp4: it is too short: 30 frames.*needs 61"):
        dataset[0]
    assert len(dataset[1]["frame_indices"]) == 9
    report = zoo.check("video-folder", tmp_path, sampler=sampler, workers=1)
    assert [(x.path, x.kind) for x in report.problems] == [
        (str(tmp_path / "quick.mp4"), "too-short")
    ]


@pytest.mark.parametrize("options", [{}, {"audio": 8000}, {"views": 2}, {"window_seconds": 0.7}])
def test_buckets_know_the_frames_of_a_stretch(uneven, options):
    rows = [{"path": "a.mp4", "start": n / 10, "end": n / 10 + 0.9} for n in range(20)]
    options = {"sampler": zoo.sampler("rate", fps=20), "size": 16, "scale": 16, **options}
    dataset = zoo.load("clips", uneven, metadata=rows, **options)
    batches = list(zoo.loader(dataset, 99, buckets=True))
    assert sorted(n for batch in batches for n in batch["index"].tolist()) == list(
        range(len(dataset))
    )
    shapes = [(x["video"].shape[1:], getattr(x.get("audio"), "shape", ())[1:]) for x in batches]
    assert len(set(shapes)) == len(shapes) > 1


@given(
    st.integers(1, 3000), st.integers(1, 3000), st.integers(1, 10**6), st.sampled_from([1, 14, 28])
)
def test_resize_to_a_number_of_pixels(height, width, most, multiple):
    most += multiple**2
    step = zoo.transform("resize", max_pixels=most, multiple_of=multiple)
    view = step.plan_view(zoo.View.whole(height, width), None)
    assert view.covers_source and view.shape == view.size  # noqa: PT018
    assert view.shape[0] * view.shape[1] <= most
    share = min(Fraction(most, height * width), 1)
    for side, source in zip(view.shape, (height, width)):
        assert side % multiple == 0
        if min(height, width) ** 2 * share >= multiple**2:
            assert side**2 <= source**2 * share < (side + multiple) ** 2


def test_stretches_of_one_length_give_as_many_frames(tmp_path):
    encode(tmp_path / "a.mp4", np.zeros((1800, 16, 16, 3), np.uint8), fps=Fraction(30000, 1001))
    options = {"sampler": zoo.sampler("rate", multiple_of=2), "scale": 8, "size": 8}
    rows = [{"path": "a.mp4", "start": start, "end": start + 2} for start in range(0, 60, 2)]
    for more in ({"metadata": rows}, {"metadata": ["a.mp4"], "window_seconds": 2}):
        dataset = zoo.load("clips", tmp_path, **options, **more)
        assert {len(dataset.plan(n).indices) for n in range(len(dataset))} == {4}
