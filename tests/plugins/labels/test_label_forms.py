"""Tables in other encodings and shapes than a clean CSV, and tables that are past a limit."""

import json
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import zoo
from tests.support import write

TWO = {"video": ["a.mp4", "b.mp4"], "caption": ["A dog", "A cat"]}


def columns(path, **options):
    return zoo.read_labels(path, **options).to_dict("list")


@pytest.mark.parametrize("caption", ["a sign reads “café…”", "Größe", "¿qué pasó?", "20°C – warm"])
def test_western_text_needs_no_encoding(tmp_path, caption):
    path = write(tmp_path / "t.csv", f"video,caption\na.mp4,{caption}\n".encode("cp1252"))
    assert columns(path)["caption"] == [caption]


@pytest.mark.parametrize("plain_rows", [0, 500])
@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        ("gbk", "一只小猫在沙发上睡觉"),
        ("cp1251", "кошка спит на диване у окна"),
        ("shift_jis", "猫がソファで寝ている"),
        ("cp1253", "η γάτα κοιμάται"),
    ],
)
def test_other_scripts_need_their_encoding(tmp_path, encoding, caption, plain_rows):
    text = "video,caption\n" + "b.mp4,a dog runs in the park\n" * plain_rows + f"a.mp4,{caption}\n"
    path = write(tmp_path / "t.csv", text.encode(encoding))
    assert columns(path, encoding=encoding)["caption"][-1] == caption
    with pytest.raises(zoo.MetadataError, match=rf"t\.csv, line {plain_rows + 2}: .*encoding="):
        columns(path)


def test_damaged_utf8_is_not_read_as_western_text(tmp_path):
    path = write(tmp_path / "t.csv", "text\nun café au lait\nun thé".encode()[:-1])
    with pytest.raises(zoo.MetadataError, match="line 3: .*encoding="):
        columns(path)


@pytest.mark.parametrize(
    "caption", ["Ã©", "aaa猫", "☕🐕‍🦺 ¯\\_(ツ)_/¯", "\x7f\x1b[0m", "charset=gbk é"]
)
def test_valid_utf8_is_utf8_however_it_looks(tmp_path, caption):
    assert columns(write(tmp_path / "t.csv", f"text\n{caption}\n")) == {"text": [caption]}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_needs_no_byte_order_mark(tmp_path, encoding):
    path = write(tmp_path / "t.csv", "text\nun café\n".encode(encoding))
    assert columns(path) == {"text": ["un café"]}


def test_a_wrong_encoding(tmp_path):
    path = write(tmp_path / "t.csv", "text\na\né\n")
    with pytest.raises(zoo.MetadataError, match="line 3: .*not valid ascii"):
        columns(path, encoding="ascii")
    for name in ("gkb", "base64", 8):
        with pytest.raises(zoo.OptionError, match="unknown encoding"):
            columns(path, encoding=name)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.csv", "101;Lifting it\n57;text\n", {"path": ["101", "57"], "label": ["Lifting it", "text"]}),
        ("t.csv", "# Made today\n1;a\n5;b\n", {"path": ["1", "5"], "label": ["a", "b"]}),
        ("t.csv", "101\n57\n", {"path": ["101", "57"]}),
        ("t.csv", "0,1\n5,a\n", {"0": [5], "1": ["a"]}),
        ("t.txt", "a.mp4|||x, y\nb.mp4|||z 2\n", {"path": TWO["video"], "label": ["x, y", "z 2"]}),
        ("t.csv", "a.mp4|||x\nb.mp4|||z\n", {"path": TWO["video"], "label": ["x", "z"]}),
        ("t.txt", "a.mp4 1 3\nb.mp4 2\n", {"path": TWO["video"], "label": [[1, 3], [2]]}),
        ("t.txt", 'a.mp4\t"x\ny"\nb.mp4\t"z\tw"\n', {"path": TWO["video"], "label": ["x\ny", "z\tw"]}),
        ("t.tsv", 'video\ttext\na.mp4\t"Go" he\nb.mp4\t"Go\n', {"video": TWO["video"], "text": ['"Go" he', '"Go']}),
        ("t.tsv", 'video\ttext\na.mp4\t"Go\nb.mp4\t12"\n', {"video": TWO["video"], "text": ['"Go', '12"']}),
        ("t.csv", 'id,text\n7,"It costs\n1,000 euros"\n', {"id": [7], "text": ["It costs\n1,000 euros"]}),
        ("t.txt", "My list\n\na.mp4 1\nb.mp4 2\nTotal 3\n", {"path": TWO["video"], "label": [1, 2]}),
        ("t.json", '[{"path": " a.mp4 ", "m": "m.png ", "x": " x"}]', {"path": ["a.mp4"], "m": ["m.png"], "x": [" x"]}),
        ("t.json", '{"id": {"0": 5, "1": 6}, "n": {"0": 1, "1": 2}}', {"id": [5, 6], "n": [1, 2]}),
        ("t.jsonl", '{"a.mp4": "x"}\n{"b.mp4": "y"}\n', {"key": TWO["video"], "value": ["x", "y"]}),
        ("t.json", '[{"a": 1}, {"b": 2}, {"c": 3}]', {"key": ["a", "b", "c"], "value": [1, 2, 3]}),
        ("t.json", '{"video": "a.mp4", "boxes": [{"x": 1}]}', {"video": ["a.mp4"], "boxes": [[{"x": 1}]]}),
        ("t.json", '{"path": "/data", "items": [{"x": 1}]}', {"x": [1]}),
        ("t.json", '{"categories": [{"id": 0}], "videos": [{"x": 1}]}', {"x": [1]}),
    ],
)  # fmt: skip
def test_forms(tmp_path, name, text, expected):
    assert columns(write(tmp_path / name, text)) == expected


@pytest.mark.parametrize("orient", ["split", "records", "columns", "table"])
def test_what_pandas_writes_as_json(tmp_path, orient):
    pd.DataFrame(TWO).to_json(tmp_path / "t.json", orient=orient)
    assert {name: columns(tmp_path / "t.json")[name] for name in TWO} == TWO


@pytest.mark.parametrize("others", [{}, {"version": "1.3", "taxonomy": [{"nodeName": "Root"}]}])
def test_activitynet_is_not_its_taxonomy(tmp_path, others):
    videos = {"abc": {"subset": "training"}, "def": {"subset": "testing"}}
    path = write(tmp_path / "t.json", json.dumps({**others, "database": videos}))
    assert columns(path) == {"key": ["abc", "def"], "subset": ["training", "testing"]}


@pytest.mark.parametrize(
    "text",
    [
        'videoid,page_dir,name\n1,p,"Go he said\n2,p,a pipe of 12"\n3,p,ok\n',
        'videoid,name,duration\n1053,"Go he said,5\n2077,a pipe of 12",6\n',
        'video,text,n\na.mp4,"Go he said,5\nb.mp4,a pipe of 12",6\n',
    ],
)
def test_stray_quotes_swallow_no_row(tmp_path, text):
    with pytest.raises(zoo.MetadataError, match="line 2: a quote"):
        columns(write(tmp_path / "t.csv", text))


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_has_the_rules_of_a_csv(tmp_path):
    rows = [
        ["My clips"],
        [],
        ["Video", "Caption", "n", "id"],
        ["x\\a.mp4", 'A "dog",\nwet', 3.0, "007"],
    ]
    path = workbook(tmp_path / "t.xlsx", [*rows, [], ["b.mp4", 12, 4]])
    assert columns(path) == {
        "video": ["x/a.mp4", "b.mp4"],
        "caption": ['A "dog",\nwet', "12"],
        "n": [3, 4],
        "id": ["007", ""],
    }


def test_other_sheets_and_other_workbooks(tmp_path):
    notes, clips = [["Made by", "Ann"]], [["path"], ["a.mp4"]]
    assert columns(workbook(tmp_path / "t.xlsx", notes, clips)) == {"path": ["a.mp4"]}
    with pytest.raises(zoo.MetadataError, match="could each be the table"):
        columns(workbook(tmp_path / "t.xlsx", [["id"], [1]], [["id"], [2]]))
    with pytest.raises(zoo.MetadataError, match=r"t\.xls: .*save it as \.xlsx or CSV"):
        columns(write(tmp_path / "t.xls", b"\xd0\xcf\x11\xe0"))


def test_the_size_of_a_table_is_limited_packed_or_not(tmp_path, monkeypatch):
    table = pd.DataFrame({"n": [0] * 20_000})
    table.to_csv(tmp_path / "t.csv")
    pq.write_table(pa.Table.from_pandas(table), tmp_path / "t.parquet")
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(10**6))
    monkeypatch.setenv("ZOO_MAX_TABLE_BYTES", "100000")
    for name in ("t.csv", "t.parquet", "t.xlsx"):
        with pytest.raises(zoo.MetadataError, match=f"{name}: .*ZOO_MAX_TABLE_BYTES"):
            columns(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.jsonl", lambda: "".join(f'{{"id": 1, "k{n}": 1}}\n' for n in range(5000)), "same keys"),
        ("t.json", lambda: json.dumps([[0] * 5000] + [[0]] * 5000), "same keys"),
        ("t.csv", lambda: "path," + ",".join(f"c{n}" for n in range(20_000)), "20,001 columns"),
    ],
)
def test_tables_that_would_take_the_memory(tmp_path, name, text, cause):
    with pytest.raises(zoo.MetadataError, match=cause):
        columns(write(tmp_path / name, text()))
