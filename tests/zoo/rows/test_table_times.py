"""A table's times are applied, or refused. Frame `n` of `a.mp4` is at `n / 10` seconds."""

import numpy as np
import pandas as pd
import pytest

import zoo
from tests.support import encode, greys, write

EACH = pytest.mark.parametrize("name", ["clips", "t2v", "unified"])
CAPTIONED = pytest.mark.parametrize("name", ["t2v", "unified"])
WHOLE = list(range(60))


def every_frame(info, rng):
    return np.arange(info.num_frames)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("times") / "a.mp4", greys(WHOLE), fps=10).read_bytes()


@pytest.fixture
def root(tmp_path, video):
    return write(tmp_path / "data/a.mp4", video).parent


def load(name, root, header, cells, **options):
    write(root / "metadata.csv", f"video,prompt,{header}\na.mp4,x,{cells}\n")
    return zoo.load(name, root, sampler=every_frame, **options)


def frames(*arguments, **options):
    return load(*arguments, **options)[0]["frame_indices"].tolist()


@EACH
@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start,end", "1,1.3"),
        ("Start Time,End Time", "00:00:01.000,00:00:01.300"),
        ("time_start,time_end,duration", "1,1.3,6"),
        ("begin_sec,stop_sec", "1,1.3"),
        ("start,end_time", "1s,1.3s"),
        ("start,duration", "0:01,0.3"),
        ("clip_start,clip_duration", "1,0.3"),
        ("start_time,end_time,start_frame,end_frame", "1,1.3,10,12"),
        ("timestamp", '"[1, 1.3]"'),
        ("segment", "[1.  1.3]"),
        ("timestamp", '"[np.int64(1), np.float64(1.3)]"'),
        ("span", "\"[['0:00:01.000', '0:00:01.300']]\""),
    ],
)
def test_times_are_applied(root, name, header, cells):
    assert frames(name, root, header, cells) == [10, 11, 12]


@EACH
@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start_time,end_time", "2020-01-01 10:00:00,2020-01-01 10:00:06"),
        ("duration,timestamp,segment", "2,1600000000.5,3"),
        ("start_state,end_state", "2 doors shut,1 door open"),
    ],
)
def test_other_columns_cut_nothing(root, name, header, cells):
    assert frames(name, root, header, cells) == WHOLE


@EACH
@pytest.mark.parametrize(
    ("header", "cells", "cause"),
    [
        ("start_frame,end_frame", "1,3", "'start_frame' and 'end_frame' may not be seconds"),
        ("start_time", "3", "'start_time' may not be seconds"),
        ("end_time", "3", "'end_time' may not be seconds"),
        ("start_ms,end_ms", "1,3", "'start_ms' and 'end_ms' may not be seconds"),
        ("start_time,start_sec,end_time", "1,2,3", "could each be the start"),
        ("start_time,end_time", "00:00:01:12,00:00:02:00", "line 2.*'start_time'"),
        ("timestamp", "1.5-3.5", "line 2.*'timestamp'"),
        ("timestamp", '"[[0, 1], [2, 3]]"', "line 2.*2 time ranges"),
    ],
)
def test_doubtful_times_are_refused_until_set_aside(root, name, header, cells, cause):
    with pytest.raises(zoo.MetadataError, match=f"metadata.csv.*{cause}"):
        load(name, root, header, cells)
    assert frames(name, root, header, cells, columns={"_start": header.split(",")[0]}) == WHOLE


@EACH
def test_columns_chooses_the_times(root, name):
    table = "start,end,from,to,length", "1,2,3,3.2,0.3"
    assert frames(name, root, *table, columns={"start": "from", "end": "to"}) == [30, 31]
    assert frames(name, root, *table, columns={"_start": "start"}) == WHOLE
    named = {"start": "from", "duration": "length"}
    assert frames(name, root, "from,length", "3,0.3", columns=named) == [30, 31, 32]


@CAPTIONED
@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        (100, 106, WHOLE),
        (2, 8.2, WHOLE),
        (0.3, 6.3, WHOLE),
        (0.3, 6, WHOLE[3:]),
        (0, 5.8, WHOLE[:58]),
        (4, 7, WHOLE[40:]),
    ],
)
@pytest.mark.slow
def test_a_file_that_lasts_as_long_as_its_row_is_already_cut(root, name, start, end, expected):
    table = name, root, "start,end", f"{start},{end}"
    assert frames(*table) == expected
    assert frames(*table, window_seconds=10) == expected
    assert frames(*table, window_frames=100) == expected


def test_clips_applies_its_own_columns_whatever_the_files_length(root):
    assert frames("clips", root, "start,end", "2,8") == WHOLE[20:]
    assert frames("clips", root, "start_time,end_time", "2,8") == WHOLE


@CAPTIONED
def test_a_file_that_fits_neither_reading(root, name):
    with pytest.raises(zoo.MetadataError, match="a.mp4: its row starts at 100 s.*'_start'"):
        frames(name, root, "start,end", "100,102")


@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
@pytest.mark.parametrize("caption", ["first", "each"])
def test_each_range_of_a_list_goes_with_its_caption(root, kind, caption):
    ranges = [[["0:00:00.000", "0:00:00.200"], ["0:00:05.000", "0:00:05.200"]], [["1", "1.1"]]]
    rows = {"path": "a.mp4", "timestamp": ranges, "caption": [["a", "b"], ["c"]], "score": [1, 2]}
    options = {"orient": "records"} if kind == "json" else {"index": False}
    getattr(pd.DataFrame(rows), f"to_{kind}")(root / f"panda.{kind}", **options)
    dataset = zoo.load("t2v", root, sampler=every_frame, caption=caption, keep=["score"], size=8)
    found = [(x["caption"], x["frame_indices"].tolist(), x["score"]) for x in dataset]
    assert found == [("a", [0, 1], 1), ("b", [50, 51], 1), ("c", [10], 2)]
    assert len(zoo.load("t2v", root, where="score == 1")) == 2


@EACH
def test_a_prepared_copy_applies_the_same_times(root, name):
    write(root / "metadata.csv", "video,prompt,start_time,end_time\na.mp4,x,1,1.3\na.mp4,y,2,8\n")
    zoo.prepare(name, root, root.with_name("copy"), workers=1)
    dataset = zoo.load(name, root.with_name("copy"), sampler=every_frame)
    assert [dataset.plan(n).indices.tolist() for n in range(2)] == [[10, 11, 12], WHOLE]


def test_a_first_and_a_last_image_are_no_times(root):
    encode(root / "b.mp4", greys([9]))
    assert load("unified", root, "start,end", "b.mp4,b.mp4")[0]["end"].shape[1] == 1


def test_times_that_nothing_would_apply(root):
    with pytest.raises(zoo.MetadataError, match="an operator .* cannot apply the table's times"):
        load("unified", root, "start,end", "1,2", main_data_operator=str)
    write(root / "train.csv", "path,label,start,end\na.mp4,0,1,2\n")
    with pytest.raises(zoo.MetadataError, match="train.csv: the times in 'start' and 'end' cannot"):
        zoo.load("kinetics400", root)


def test_captions_beside_a_table_are_not_ignored(root):
    write(root / "a.txt", "A dog")
    write(root / "metadata.csv", "video,fps\na.mp4,10\n")
    with pytest.raises(zoo.MetadataError, match="no column 'prompt', and a.txt may hold one"):
        zoo.load("unified", root)
    assert zoo.load("unified", root, metadata="**/*.mp4")[0]["prompt"] == "A dog"


def test_an_operator_may_read_a_file_of_captions(root):
    write(root / "a.txt", "A dog")
    write(root / "metadata.csv", "video,prompt\na.mp4,a.txt\n")
    operators = {"prompt": lambda name: (root / name).read_text()}
    assert zoo.load("unified", root, special_operator_map=operators)[0]["prompt"] == "A dog"


@pytest.mark.parametrize(("column", "cell"), [("frame_range", "3:9"), ("crop", "0 4 0 4")])
def test_cuts_that_an_operator_would_ignore(root, column, cell):
    with pytest.raises(zoo.MetadataError, match=f"cannot apply the table's {column}"):
        load("unified", root, column, cell, main_data_operator=str)
    aside = {f"_{column}": column}
    dataset = zoo.load("unified", root, main_data_operator=str, columns=aside)
    assert dataset[0]["video"] == "a.mp4"


def test_times_that_would_cut_only_the_sound(root):
    operators = {"video": str}
    with pytest.raises(zoo.MetadataError, match="cannot apply the table's times"):
        load("unified", root, "audio,start,end", "a.mp4,1,2", special_operator_map=operators)


@pytest.mark.parametrize("word", ["x", "lat", "year"])
def test_places_and_dates_are_no_times(root, word):
    assert frames("t2v", root, f"start_{word},end_{word},duration", "1,2,6") == WHOLE
