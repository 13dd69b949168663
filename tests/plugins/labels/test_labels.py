import csv
import io
import json

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests.support import real, write

ROWS = [
    {"path": "a/000123.mp4", "id": "000123", "caption": 'A café, "open";\nat night', "n": 1},
    {"path": "a/my clip.mp4", "id": "1e5", "caption": "NA", "n": -20},
    {"path": "b/-x.MP4", "id": "7", "caption": "null", "n": 300},
    {"path": "b/y.mp4", "id": "8", "caption": "", "n": 0},
]
LISTED = [{"path": row["path"], "label": n} for n, row in enumerate(ROWS)]
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32 with no mark": lambda text: text.encode("utf-32-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines around": lambda text: f"\n\n{text}\n \n".encode(),
    "no last line break": lambda text: text.rstrip("\n").encode(),
}
HEADERS = {"clean": str, "upper": str.upper, "title": str.title, "spaces": " {} ".format}


@pytest.fixture
def read(tmp_path):
    return lambda text, name="t.csv": records(write(tmp_path / name, text))


def records(path):
    return zoo.read_labels(path).to_dict("records")


def as_csv(rows, delimiter=",", **options):
    writer = csv.writer(out := io.StringIO(), delimiter=delimiter, lineterminator="\n", **options)
    writer.writerows([list(rows[0]), *(row.values() for row in rows)])
    return out.getvalue()


FORMATS = {
    "comma.csv": as_csv,
    "semicolon.csv": lambda rows: as_csv(rows, ";"),
    "quoted.csv": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "tab.TSV": lambda rows: as_csv(rows, "\t"),
    "t.json": lambda rows: json.dumps(rows, indent=1, ensure_ascii=False),
    "t.jsonl": lambda rows: "".join(json.dumps(r, ensure_ascii=False) + "\n\n" for r in rows),
}


def untidy(header):
    rows = [{**row, "path": row["path"].replace("/", "\\")} for row in ROWS]
    return [{HEADERS[header](key): cell for key, cell in row.items()} for row in rows]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FORMATS)
def test_however_it_was_saved(read, name, saved):
    assert read(SAVED[saved](FORMATS[name](ROWS)), name) == ROWS


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("name", FORMATS)
def test_headers_and_backslashes(read, name, header):
    assert read(FORMATS[name](untidy(header)), name) == ROWS


@pytest.mark.parametrize("header", HEADERS)
def test_parquet(tmp_path, header):
    pd.DataFrame(untidy(header), index=list("wxyz")).to_parquet(tmp_path / "t.parquet")
    assert records(tmp_path / "t.parquet") == ROWS


TITLES = [
    "Training clips",
    "Captions",
    "Clips, final",
    "Clips, captions, labels, notes, and more",
    "Video, 2024",
    "January 5, 2024",
    "Exported 1/5/2024, 10:30",
    "Exported;05.01.2024",
    "Date,2024-01-05",
    "Batch 3 2024",
    "train/val 2",
    "Cut from holiday.mp4",
    '"Best" clips',
    '"Clips, final",,,',
    "Training clips;;;",
    "Lab clips\nBy Ann, Bo\n\n2024-01-05\n",
    "\n".join(f"Note {letter}" for letter in "abcdefghijkl"),
]


@pytest.mark.parametrize("title", TITLES)
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "columns", [("path", "id", "caption", "n"), ("path", "caption"), ("id", "n")], ids="+".join
)
def test_a_title_above_the_header(read, title, delimiter, columns):
    rows = [{name: row[name] for name in columns} for row in ROWS]
    assert read(f"{title}\n{as_csv(rows, delimiter)}") == rows


@pytest.mark.parametrize("title", ["Training clips", "Clips, 2024", "Date,2024-01-05", "Lab,"])
def test_a_title_above_unusual_names(read, title):
    rows = [{"clip": "a.mp4", "about": "x"}, {"clip": "b.mp4", "about": "y"}]
    assert read(f"{title}\n{as_csv(rows)}") == rows


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("key,kind\na,video\nb,text\n", {"key": ["a", "b"], "kind": ["video", "text"]}),
        (",key\n0,a\n1,b\n", {"column_1": [0, 1], "key": ["a", "b"]}),
        ("caption\ncaption\nb\n", {"caption": ["caption", "b"]}),
        ("clip\na.mp4\nb.mp4\n", {"clip": ["a.mp4", "b.mp4"]}),
        ("path,n\nframes,1\nb.mp4,2\n", {"path": ["frames", "b.mp4"], "n": [1, 2]}),
        ("sep=;\npath;n\na.mp4;1\n", {"path": ["a.mp4"], "n": [1]}),
        ("path,n,,\n,,,\na.mp4,1,,\n\n,,,\n", {"path": ["a.mp4"], "n": [1]}),
        ("path,n\na.mp4,1\npath,n\nb.mp4,2\n", {"path": ["a.mp4", "b.mp4"], "n": [1, 2]}),
        ('path, text\na.mp4, "x, y"\n', {"path": ["a.mp4"], "text": ["x, y"]}),
        ("path,text\na.mp4,x\\y\n", {"path": ["a.mp4"], "text": ["x\\y"]}),
        ("a.mp4\tx, y\nb.mp4\tz, w\n", {"path": ["a.mp4", "b.mp4"], "label": ["x, y", "z, w"]}),
        ("a, b.mp4 0\nc, d.mp4 1\n", {"path": ["a, b.mp4", "c, d.mp4"], "label": [0, 1]}),
        ("yoga/a,0\nyoga/b,1\n", {"path": ["yoga/a", "yoga/b"], "label": [0, 1]}),
        ("path label\na.mp4 0\n", {"path": ["a.mp4"], "label": [0]}),
        ("key;about\na;x, y\nb;z, w\n", {"key": ["a", "b"], "about": ["x, y", "z, w"]}),
        ("about\nx, y\nz, w\n", {"about": ["x, y", "z, w"]}),
        ("clip,about\n,x\nb.mp4,y\n", {"clip": ["", "b.mp4"], "about": ["x", "y"]}),
        ("video,kind\na,text\nb.mp4,y\n", {"video": ["a", "b.mp4"], "kind": ["text", "y"]}),
        ("path,caption\n", {"path": [], "caption": []}),
        ("uid,a,b\nx,audio,video\ny,text,video\n", {"uid": ["x", "y"], "a": ["audio", "text"], "b": ["video"] * 2}),
        ("clip,kind\nx/a,video\nb.mp4,video\n", {"clip": ["x/a", "b.mp4"], "kind": ["video"] * 2}),
        ("key, kind\na, video\nb, text\n", {"key": ["a", "b"], "kind": ["video", "text"]}),
        ("Lab,Vision\npath,n\na.mp4,1\n", {"path": ["a.mp4"], "n": [1]}),
        ("Training list\na.mp4 0\nb.mp4 1\n", {"path": ["a.mp4", "b.mp4"], "label": [0, 1]}),
        ("By Ann, Bo\npath,label\nx/a,cat\n", {"path": ["x/a"], "label": ["cat"]}),
        ("# A note, or two\npath\nx\n", {"path": ["x"]}),
        ("Title\n\npath\na.mp4\n", {"path": ["a.mp4"]}),
        ("Title\na.mp4,dog\nb.mp4,cat\n", {"path": ["a.mp4", "b.mp4"], "label": ["dog", "cat"]}),
        ("key,2024-01-05\na,1\nb,2\n", {"key": ["a", "b"], "2024-01-05": [1, 2]}),
        ("caption\na;b\nc;d\n", {"caption": ["a;b", "c;d"]}),
        ("path,n\na.mp4,1\nTotal,1\n", {"path": ["a.mp4"], "n": [1]}),
        ("path,n\nhalf,1\ntotal,1\n", {"path": ["half", "total"], "n": [1, 1]}),
        ("x;label\n0,5;1,3\n10;2\n", {"x": [0.5, 10], "label": ["1,3", "2"]}),
        ("path;x\na.mp4;1.200\n", {"path": ["a.mp4"], "x": ["1.200"]}),
        ("path,x,ok,label\na.mp4,0.30,FALSE,True\n", {"path": ["a.mp4"], "x": [0.3], "ok": [False], "label": ["True"]}),
        ("x,y\n1.200,1.200\n7,7.000\n", {"x": ["1.200", "7"], "y": [1.2, 7]}),
        ("path,version\na.mp4,1.10\n", {"path": ["a.mp4"], "version": ["1.10"]}),
    ],
)  # fmt: skip
def test_small_tables(tmp_path, text, columns):
    assert zoo.read_labels(write(tmp_path / "t.csv", text)).to_dict("list") == columns


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        (["1", "-2"], "int64"),
        (["1", ""], "Int64"),
        (["9007199254740993", ""], "Int64"),
        (["1.5", "2"], "float64"),
        *((["1", odd], "str") for odd in ("007", "1e5", "00.5", "+1", "nan", "NA", "9" * 20)),
    ],
)
def test_a_column_is_numeric_only_if_every_cell_is_a_plain_number(tmp_path, cells, dtype):
    text = as_csv([{"path": "a.mp4", "x": cell} for cell in cells])
    column = zoo.read_labels(write(tmp_path / "t.csv", text))["x"]
    assert isinstance(column.dtype, pd.StringDtype) if dtype == "str" else column.dtype == dtype
    assert ["" if pd.isna(x) else str(x).removesuffix(".0") for x in column.tolist()] == cells


def test_json_keeps_lists_and_integers(read):
    rows = [{"cap": ["a", "b"], "cut": [1, 5], "x": 2**60 + 1}, {"cap": None, "cut": [], "x": 0.5}]
    assert read(json.dumps(rows), "t.json") == [rows[0], {**rows[1], "cap": ""}]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("between", [" ", "\t", ",", ";", "   "])
@pytest.mark.parametrize("name", ["t.txt", "t.csv"])
def test_lists(read, name, between, saved):
    text = "".join(f"{row['path']}{between}{row['label']}\n\n" for row in LISTED)
    assert read(SAVED[saved](text.replace("/", "\\")), name) == LISTED


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("my frames/a 250 3", {"path": "my frames/a", "num_frames": 250, "label": 3}),
        ("/data/take 2.mp4 3", {"path": "/data/take 2.mp4", "label": 3}),
        ("a.mp4\thurling (sport)", {"path": "a.mp4", "label": "hurling (sport)"}),
        ("a.mp4 level 1", {"path": "a.mp4", "label": "level 1"}),
        ("a.mp4 1,3", {"path": "a.mp4", "label": [1, 3]}),
        ("a.mp4  theft  3  -1", {"path": "a.mp4", "label": "theft", "column_3": 3, "column_4": -1}),
        ("my.mov files/a.mp4 3", {"path": "my.mov files/a.mp4", "label": 3}),
        ("take 2.mp4", {"path": "take 2.mp4"}),
    ],
)
def test_forms_of_lists(read, line, row):
    assert read(f"# A comment\n{line}\n{line}\n", "t.txt") == [row, row]


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("t.csv", "path,caption\na.mp4,x\nb.mp4,x, y\n", 3, "more cells"),
        ("t.csv", "key,about\na,x,y\nb,x,y\n", 2, "more cells"),
        ("t.csv", "path,caption,n\na.mp4,x,1\nb.mp4,x\n", 3, "2 of the 3"),
        ("t.csv", 'path,caption\na.mp4,"x\nb.mp4,y\n', 2, "quote"),
        ("t.csv", 'path,caption\na.mp4,"x\nb.mp4,y"\n', 2, "quote"),
        ("t.csv", "path,Path\na.mp4,b.mp4\n", 1, "twice"),
        ("t.csv", 'Title\n\nid,text\na,"x\ny"\n#NAME?,z\n', 6, "#NAME"),
        ("t.csv", "videoid,name\n1.05384E+09,x\n", 2, "spreadsheet"),
        ("t.csv", "Clips, final\nclip,about\na.mp4,x\n", 1, "header"),
        ("t.csv", "Clips, final\nkey,about\na,x\n", 1, "header"),
        ("t.csv", "path,text\na.mp4,走る\u3000犬\n".encode("shift_jis"), 2, "encoding="),
        ("t.csv", "frames/a\na.mp4 0\nb.mp4 1\n", 1, "field"),
        ("t.csv", "key, kind\na,video\nb,text\n", 1, "header"),
        ("t.txt", "a.mp4 theft 30\nb.mp4 theft 40\nc.mp4 fire 9\n", 1, "column of its own"),
        ("t.txt", "a.mp4 theft 3 7\nb.mp4 theft 4 8\nc.mp4 normal\n", 3, "same columns"),
        ("t.csv", "key,w2\na,x,y\nb,x,y\n", 2, "more cells"),
        ("t.txt", "Kinetics 400\na.mp4 0\nb.mp4 1\n", 1, "title"),
        ("t.txt", "a.mp4 0\nb.mp4\nc.mp4 1\n", 2, "field"),
        ("t.json", '[\n{"path": "a"},\n{"path": }\n]', 3, "JSON"),
        ("t.json", '[\n{"path": "a", "Path": "b"}]', 2, "twice"),
        ("t.json", '[\n{"id": "a"},\n{"id": "#NAME?"}]', 3, "#NAME"),
        ("t.jsonl", '{"path": "a"}\n\n{"path": "b', 3, "JSON"),
        ("t.json", '[\n{"path": "a"},\n{"path": "b"}', 3, "JSON"),
        ("t.json", '[\n{"path": "a"}\n][]', 3, "more text"),
        ("t.jsonl", '{"id": 1}\n{"id": 2, "id": 3}', 2, "twice"),
        ("t.jsonl", '{"path": "a"}\n7\n', 2, "kind"),
    ],
)
def test_what_is_ambiguous_names_its_line(read, name, text, line, cause):
    with pytest.raises(zoo.MetadataError, match=rf"{name}, line {line}: .*{cause}"):
        read(text, name)


@pytest.mark.parametrize("name", ["t.csv", "t.json", "t.jsonl", "t.txt", "t.parquet", "t.xlsx"])
@pytest.mark.parametrize("content", [None, b"", b"PK\x03\x04"])
def test_unusable_files_are_named(tmp_path, name, content):
    if content is not None:
        write(tmp_path / name, content)
    with pytest.raises(zoo.MetadataError, match=name):
        zoo.read_labels(tmp_path / name)


def test_real_annotations():
    assert {path.name: len(zoo.read_labels(path)) for path in real("annotations").iterdir()} == {
        "diffsynth_metadata.csv": 1,
        "k400_classmap.json": 400,
        "kinetics-400_test.csv": 200,
        "kinetics-400_val.csv": 200,
        "kinetics-400_val_8videos.csv": 8,
        "kinetics400_val_list_videos_25fps.txt": 200,
        "mmaction2_rawframe_test_list.txt": 2,
        "mmaction2_video_test_list.txt": 2,
        "test_webvid.csv": 20,
    }


PIECES = [*'ab1 ,;|\t\n"\\é猫', "NA", "text", "path", "1/2/24"]
ROW = st.tuples(
    st.builds("0{}{}".format, st.text("a ,;1-", max_size=5), st.sampled_from([".mp4", "x"])),
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
    st.integers(-(2**63), 2**63 - 1),
)


@given(
    st.lists(ROW, min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_comes_back(tmp_path, rows, delimiter, quoting):
    rows = [dict(zip(("path", "caption", "n"), row)) for row in [*rows, ("z.mp4", "unpadded", 0)]]
    assert records(write(tmp_path / "t.csv", as_csv(rows, delimiter, quoting=quoting))) == rows


WORDS = st.sampled_from(["video", "text", "path", "id", "label", "audio", "dog", "é猫"])
SENTENCES = st.lists(WORDS | st.sampled_from([*' ,;|\t\n"', "1/2/24", "7"]), max_size=5).map(
    "".join
)
CELLS = {
    "path": st.builds("{}{}".format, WORDS, st.sampled_from([".mp4", "/frames"])),
    "uid": st.integers(0, 99).map("u{}".format),
    "kind": WORDS,
    "source": WORDS,
    "caption": SENTENCES.map("A{}z".format),
    "count": st.integers(-(2**63), 2**63 - 1),
    "score": st.floats(allow_nan=False, allow_infinity=False, width=32),
    "nsfw": st.booleans(),
}
WRITERS = {
    "pandas.csv": lambda table, path: table.to_csv(path, index=False),
    "german.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "pandas.tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "pandas.parquet": pd.DataFrame.to_parquet,
    "arrow.csv": lambda table, path: pa.csv.write_csv(pa.Table.from_pandas(table), path),
    "arrow.json": lambda table, path: write(path, json.dumps(pa.Table.from_pandas(table).to_pylist())),
    # Hugging Face's `datasets` writes CSV and JSON Lines with pandas, the latter also as `.json`.
    "pandas.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "datasets.json": lambda table, path: table.to_json(path, orient="records", lines=True),
}  # fmt: skip


@st.composite
def frames(draw):
    names = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=5, unique=True))
    count = draw(st.integers(2, 5))
    return {name: draw(st.lists(CELLS[name], min_size=count, max_size=count)) for name in names}


@given(frames())
@pytest.mark.slow
def test_what_pandas_arrow_and_datasets_write_comes_back(tmp_path, columns):
    for name, writer in WRITERS.items():
        if name == "german.csv" and len(columns) == 1:  # Nothing shows that it has semicolons.
            continue
        writer(pd.DataFrame(columns), tmp_path / name)
        found, expected = zoo.read_labels(tmp_path / name).to_dict("list"), dict(columns)
        if "score" in columns and "json" in name:  # Pandas rounds to ten decimals there.
            expected["score"] = pytest.approx(columns["score"], rel=1e-8, abs=1e-9)
        assert found == expected, name
        assert all(type(cell) is bool for cell in found.get("nsfw", ())), name
