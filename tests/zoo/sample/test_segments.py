"""The field `Segments`, beside arithmetic on the times of a plain decode."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode, frame_folder, pattern, plain_times, timed
from zoo.fields import Segments

EVENTS = [[0, 1, 7], [0.5, 2.5, 3], [2, 2, 5], [3.5, 9, 1], [8, 9, 2]]


def load(root, *cells, sampler=None, columns=(), **options):
    """Four seconds at 10 frames a second, with every frame of a row in its clip."""
    if not (root / "a.mp4").exists():
        encode(root / "a.mp4", pattern(40, 32, 32), fps=10)
    table = pd.DataFrame({"path": "a.mp4", "events": list(cells), **dict(columns)})
    times = "seconds" if "seconds" in table else None
    recipe = zoo.Recipe(table=table, sampler=sampler or ends, transform=None, time_range=times)
    return zoo.load(recipe, root, fields={"events": Segments("events")}, **options)


def ends(info, rng):
    return np.array([0, info.num_frames - 1])


def found(sample):
    times, labels = sample["events"], sample["events_labels"]
    assert (times.dtype, times.shape) == (torch.float32, (len(labels), 2))
    labels = labels if isinstance(labels, list) else labels.tolist()
    return [[round(a, 4), round(b, 4), x] for (a, b), x in zip(times.tolist(), labels)]


def test_windows_get_their_part_of_each_segment(tmp_path):
    first, second = load(tmp_path, EVENTS, window_seconds=2)
    assert found(first) == [[0, 1, 7], [0.5, 2, 3]]
    assert found(second) == [[0, 0.5, 3], [0, 0, 5], [1.5, 2, 1]]
    assert first["events_labels"].dtype == torch.int64


def test_times_count_from_the_file_where_the_row_is_a_segment(tmp_path):
    (sample,) = load(tmp_path, [*EVENTS, [1.95, 3, 4]], columns={"seconds": [[1, 1.95]]})
    assert found(sample) == [[0, 0.95, 3]]


def test_a_variable_rate_and_several_views(tmp_path):
    timed(tmp_path / "a.mp4", pattern(6, 32, 32), [0, 100, 900, 1000, 3000, 3100])
    times = plain_times(tmp_path / "a.mp4")
    (sample,) = load(tmp_path, EVENTS, sampler=lambda info, rng: np.array([[0, 1], [3, 3]]))
    assert [x.tolist() for x in sample["events_labels"]] == [[7, 3], [3, 5]]
    expected = [[[0, times[2]], [0.5, times[2]]], [[0, 2.5 - times[3]], [2 - times[3]] * 2]]
    np.testing.assert_allclose(sample["events"], expected, atol=1e-6)


def test_names_clock_times_text_and_empty_cells(tmp_path):
    named = [["0:01", "00:00:02.5", "jump"], [7, 8, "run"]]
    for cell in (named, json.dumps(named)):
        assert [found(x) for x in load(tmp_path, cell, None)] == [[[1, 2.5, "jump"]], []]
    assert found(load(tmp_path, np.array([[1.0, 2.0, 3.0]]))[0]) == [[1, 2, 3]]


@pytest.mark.parametrize("buckets", [False, True])
def test_a_batch_lists_segments_of_different_counts(tmp_path, buckets):
    dataset = load(tmp_path, EVENTS, [])
    options = {"batch_size": 2, "num_workers": 0, "shuffle": False, "buckets": buckets}
    (batch,) = zoo.loader(dataset, **options)
    assert [x.tolist() for x in batch["events_labels"]] == [[7, 3, 5, 1], []]
    assert [x.shape for x in batch["events"]] == [(4, 2), (0, 2)]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ([[2, 1, 0]], "ends before it starts"),
        ([[1, 2]], r"must be \[start, end, label\]"),
        ([1, 2, 0], r"must be \[start, end, label\]"),
        ([["soon", 2, 0]], "a time must be"),
        ([[float("nan"), 2, 0]], "lacks its start"),
        ([[1, 2, 0.5]], "an integer or a name"),
        ([[1, 2, None]], "an integer or a name"),
        ("jump", "not a list"),
    ],
)
def test_a_bad_cell_names_its_row_and_the_cause(tmp_path, cell, cause):
    with pytest.raises(zoo.MetadataError, match=rf"a\.mp4.*'events'.*{cause}"):
        load(tmp_path, cell)[0]


def test_a_folder_of_frames_needs_its_rate(tmp_path):
    frame_folder(tmp_path / "frames", range(20))
    options = {"columns": {"path": ["frames"]}}
    with pytest.raises(zoo.OptionError, match="folder_fps"):
        load(tmp_path, EVENTS, **options)[0]
    assert found(load(tmp_path, EVENTS, folder_fps=10, **options)[0]) == [[0, 1, 7], [0.5, 2, 3]]


def test_drawing_writes_on_copies_of_the_frames():
    frames = [Image.new("RGB", (96, 96))]
    (drawn,) = Segments("events").draw(frames, (torch.tensor([[0.0, 1.0]]), ["jump"]))
    assert drawn.getbbox()
    assert not frames[0].getbbox()
