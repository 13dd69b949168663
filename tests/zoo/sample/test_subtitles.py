"""The field `Subtitles`, on a video of 12 frames at 1 a second."""

import json
import re

import pytest

import zoo
from tests.support import encode, pattern, write
from zoo.fields import Subtitles
from zoo.testing import FieldTests

SRT = """\
1
00:00:00,500 --> 00:00:02,000
<font color="white" size=".72c">Café &amp; tea,</font>
<i>please</i>

2
00:00:02,250 --> 00:00:02,750 X1:10 X2:20 Y1:30 Y2:40
{\\an8}if a < b and c > d

3
00:00:04,000 --> 00:00:06,000
1984

4
00:00:08,000 --> 00:00:09,000
NOTE to self
"""
VTT = """\
WEBVTT - a title
Kind: captions

STYLE
::cue { color: red }

NOTE
It spans
two lines.

opening
00:00.500 --> 00:02.000 align:start position:0%
<v Ann>Café<00:00:01.000><c.yellow> &amp;</c> tea,
please

NOTE between cues

00:02.250 --> 00:02.750
if a &lt; b and c &gt; d

00:04.000 --> 00:06.000
1984

4
00:00:08.000 --> 00:00:09.000
NOTE to self

NOTE at the end
"""
LINES = ["Café & tea, please", "if a < b and c > d", "1984", "NOTE to self"]
TIMES = [(0.5, 2), (2.25, 2.75), (4, 6), (8, 9)]
PAIRS = [{"timestamp": times, "text": f" {line}"} for times, line in zip(TIMES, LINES)]
CLOCKS = [
    {"start": f"00:00:{start:06.3f}", "end": f"00:00:{end:06.3f}", "line": line}
    for (start, end), line in zip(TIMES, LINES)
]


@pytest.fixture
def read(tmp_path):
    encode(tmp_path / "a.mp4", pattern(12), fps=1)

    def read(content, frames=range(12), field=Subtitles("subs"), cells=(), **options):  # noqa: B008
        write(tmp_path / "a.srt", content.encode() if isinstance(content, str) else content)
        rows = [{"path": "a.mp4", "subs": "a.srt", **dict(cells)}]
        options |= {"sampler": lambda info, rng: list(frames), "fields": {"lines": field}}
        return zoo.load("clips", tmp_path, metadata=rows, on_error="raise", **options)[0]["lines"]

    return read


@pytest.mark.parametrize(
    "content",
    [
        SRT,
        VTT,
        json.dumps(PAIRS),
        json.dumps(CLOCKS[::-1]),
        json.dumps({"text": "all", "chunks": PAIRS}),
        SRT.replace("\n\n", "\n"),
        SRT.replace("\n", "\n\n"),
        SRT.replace("\n", " \n"),
        re.sub(r"(?m)^\d\n", "", SRT),
        SRT.replace("\n", "\r\n").encode("utf-8-sig"),
        SRT.encode("cp1252"),
        VTT.replace("\n", "\r").encode("utf-16"),
    ],
    ids=range(12),
)
def test_every_form_gives_the_same_lines(read, content):
    assert read(content) == LINES


@pytest.mark.parametrize(
    ("frames", "overlapping", "at_frames"),
    [
        ([0], [], []),
        ([2, 4], [1, 2], [2]),
        ([1, 6], [0, 1, 2], [0]),
        ([6, 7], [], []),
        ([8], [3], [3]),
    ],
)
def test_which_lines_a_clip_has(read, frames, overlapping, at_frames):
    assert read(SRT, frames) == [LINES[x] for x in overlapping]
    assert read(SRT, frames, Subtitles("subs", at_frames=True)) == [LINES[x] for x in at_frames]


@pytest.mark.parametrize(("offset", "line"), [(5, 3), ("00:00:02", 2), (-2, 0)])
def test_the_offset_is_subtracted(read, offset, line):
    assert read(SRT, [3], Subtitles("subs", offset="lead"), {"lead": offset}) == [LINES[line]]


def test_a_line_with_no_end_stays(read):
    assert read('[{"timestamp": [3, null], "text": "Bye"}]', [11]) == ["Bye"]


def test_the_option_encoding_applies(read):
    content = "1\n00:00:01,000 --> 00:00:02,000\n猫在睡觉\n".encode("gbk")
    assert read(content, encoding="gbk") == ["猫在睡觉"]


@pytest.mark.parametrize("content", ["", "\n", "WEBVTT\n", "[]"])
def test_a_file_may_have_no_lines(read, content):
    assert read(content) == []


def test_an_empty_cell_has_no_lines(read):
    assert read(SRT, cells={"subs": ""}) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Just a transcript.", "a.srt has no subtitles"),
        (SRT.replace("00:00:06,000", "soon"), "a.srt, line 11: expected times"),
        ('[{"start": 1, "text": "a"}]', "a.srt, entry 1: expected 'start' and 'end'"),
        ('[{"start": "x", "end": 2, "text": "a"}]', "a.srt, entry 1: a time must be"),
        ('[{"start": 1', "a.srt, line 1: not valid JSON"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named(read, content, message):
    with pytest.raises(zoo.MetadataError, match=message):
        read(content)


def test_a_wrong_offset_is_named(read):
    with pytest.raises(zoo.OptionError, match="offset='lead' is no column"):
        read(SRT, field=Subtitles("subs", "lead"))
    with pytest.raises(zoo.OptionError, match="name of a column"):
        Subtitles("subs", 2.5)


class TestTheContract(FieldTests):
    field, temporal = Subtitles("subs"), True

    def write(self, root):
        write(root / "a.vtt", "WEBVTT\n\n00:00.000 --> 00:00.050\nHello\n")
        return "a.vtt"
