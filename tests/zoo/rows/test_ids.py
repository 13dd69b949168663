"""Row ids, and the loader states, reports and failures that go by them."""

import json
import shutil

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from tests.support import encode, pattern, write

TINY = {"num_frames": 2, "size": 16}
FILES, CAPTIONS = st.sampled_from(["a.mp4", "b.mp4"]), st.sampled_from(["x", "y", "z"])
RANGES, CROPS = st.sampled_from([None, [0, 1], [1, 2]]), st.sampled_from([None, [0, 1, 0, 1]])
ROWS = st.lists(st.tuples(FILES, RANGES, CROPS, CAPTIONS), min_size=1, max_size=12)


def load(rows, root="/", **columns):
    table = pd.DataFrame(rows, columns=["path", "frame_range", "crop", "caption"], dtype=object)
    sampler = zoo.sampler("uniform", num_frames=1)
    recipe = zoo.Recipe(table=table.assign(**columns), sampler=sampler, transform=None)
    return zoo.load(recipe, root, missing="unchecked")


def ids_of(dataset):
    return dataset.ids.of(dataset.rows)


@settings(max_examples=30)
@given(ROWS, st.randoms())
def test_ids_are_distinct_and_survive_edits(tmp_path_factory, rows, random):
    ids = ids_of(load(rows))
    assert len(set(ids)) == len(rows)
    assert ids_of(load(rows).select([-1])) == ids[-1:]
    assert ids_of(load(rows, tmp_path_factory.getbasetemp(), score=1.5)) == ids
    edited = [*random.sample(rows, len(rows)), ("c.mp4", None, None, "x")]
    before, after = (set(zip(map(repr, table), ids_of(load(table)))) for table in (rows, edited))
    assert before < after


def test_ids_never_change():
    """Stored states and reports hold these hashes."""
    rows = [("a.mp4", None, None, "x"), ("a.mp4", [0, 8], [0, 4, 0, 4], "x")]
    rows += [("b.mp4", None, None, "x"), ("b.mp4", None, None, "y")]
    assert ids_of(load(rows)) == [
        "a.mp4#0",
        "a.mp4#86b303e9f0bf8d86",
        "b.mp4#0-5d33def27402dc3a",
        "b.mp4#0-93c37fcfdd057894",
    ]


@pytest.mark.parametrize(
    "cells",
    [
        {"start": [0, 1], "end": [1, 2]},
        {"frame_range": [[0, 5], [5, 9]]},
        {"crop": [[0, 8, 0, 8], [8, 16, 0, 8]]},
        {"caption": ["a dog", "a pup"]},
    ],
)
@pytest.mark.slow
def test_a_state_goes_by_the_rows(tmp_path, cells):
    def loader(table, root=tmp_path):
        dataset = zoo.load("clips", root, metadata=table, missing="unchecked")
        return zoo.loader(zoo.mix({"only": dataset}))

    table = pd.DataFrame({"path": "a.mp4", **cells})
    state = loader(table).state_dict()
    (tmp_path / "moved").mkdir()
    loader(table.assign(score=[1, 2]), tmp_path / "moved").load_state_dict(state)
    with pytest.raises(zoo.OptionError, match="rows differ"):
        loader(table[::-1]).load_state_dict(state)


@pytest.fixture
def film(tmp_path):
    encode(tmp_path / "data/film.mp4", pattern(40))
    return tmp_path / "data"


SHOTS = [
    {"path": "film.mp4", "frame_range": [0, 10], "caption": "good"},
    {"path": "film.mp4", "frame_range": [0, 10], "caption": ""},
    {"path": "film.mp4", "frame_range": [10, 12], "caption": "short"},
    {"path": "film.mp4", "frame_range": [10, 12], "caption": "short too"},
    {"path": "film.mp4", "frame_range": [20, 90], "caption": "past the end"},
    {"path": "film.mp4", "frame_range": [20, 40], "caption": "fine"},
]


@pytest.mark.filterwarnings("ignore:.*captions are empty")
def test_a_report_drops_only_the_rows_at_fault(film, tmp_path):
    def captions(root, exclude, **options):
        dataset = zoo.load("t2v", root, exclude=exclude, lengths=[5], stride=1, size=16, **options)
        return dataset.table["caption"].tolist()

    report = zoo.check("t2v", film, metadata=SHOTS, lengths=[5], stride=1, size=16, workers=1)
    assert [x.kind for x in report.problems] == ["metadata", "no-caption", "too-short"]
    assert "row 3 of the table" in report.problems[2].message
    assert captions(film, report, metadata=SHOTS) == ["good", "fine"]
    moved, file = shutil.copytree(film, tmp_path / "moved"), tmp_path / "report.json"
    assert captions(moved, write(file, report.to_json()), metadata=SHOTS[::-1]) == ["fine", "good"]
    assert captions(
        film, json.loads(report.to_json())["problems"], metadata=SHOTS[:1] + SHOTS[2:]
    ) == ["good", "fine"]
    with pytest.raises(zoo.OptionError, match="leaves no rows"):
        captions(film, [problem.path for problem in report.problems], metadata=SHOTS)


def failures_of(dataset):
    loader = zoo.loader(dataset, shuffle=False)
    with pytest.warns(zoo.ZooWarning):
        list(loader)
    return loader.failures


def test_failures_name_rows_and_windows_but_a_damaged_file_whole(film):
    write(film / "bad.mp4", "junk")
    shots = [("film.mp4", [0, 10]), ("film.mp4", [10, 12]), ("film.mp4", [30, 33])]
    rows = [{"path": path, "frame_range": shot} for path, shot in shots]
    rows += [{"path": "bad.mp4", "frame_range": [n, n + 5]} for n in (0, 5)]
    options = {"num_frames": 4, "stride": 1, "size": 16, "short": "error"}
    failures = failures_of(zoo.load("clips", film, metadata=rows, on_error="skip", **options))
    assert [(x.kind, bool(x.row)) for x in failures] == [("too-short", True)] * 2 + [
        ("damaged", False)
    ]
    kept = zoo.load("clips", film, metadata=rows, exclude=failures, **options)
    assert kept.table["frame_range"].tolist() == [[0, 10]]

    options |= {"metadata": rows[:3], "window_frames": 5}
    failures = failures_of(zoo.load("clips", film, on_error="skip", **options))
    kept = zoo.load("clips", film, exclude=failures, **options).with_options(size=8)
    assert kept.table["frame_range"].tolist() == [[0, 5], [5, 10]]


def test_a_damaged_second_video_costs_only_its_row(film):
    encode(film / "good.mp4", pattern(40))
    write(film / "bad.mp4", "junk")
    rows = [{"path": "film.mp4", "second": name} for name in ("good.mp4", "bad.mp4")]
    options = {"metadata": rows, "fields": {"frames": zoo.fields.Frames("second")}, **TINY}
    failures = failures_of(zoo.load("clips", film, on_error="skip", **options))
    for exclude in (failures, zoo.check("clips", film, workers=1, **options)):
        kept = zoo.load("clips", film, exclude=exclude, **options)
        assert kept.table["second"].tolist() == ["good.mp4"]
