"""Parquet files whose cells hold the media."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import zoo
from tests.support import encode, frame_folder, greys, noisy_clip, one_warning, write
from tests.zoo.layouts.test_shards import OPTIONS, SMALL, levels, videos  # noqa: F401
from zoo_kit import files

PAIR = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **{"row_group_size": 2, **options})
    return path


def pairs(contents, name=None):
    """As the package `datasets` writes a column of files."""
    return pa.array([{"bytes": x, "path": name} for x in contents], PAIR)


@pytest.fixture
def three(videos):  # noqa: F811
    return [videos[n] for n in (3, 1, 5)]


@pytest.mark.parametrize("name", list(OPTIONS))
@pytest.mark.parametrize("form", ["pairs", "named pairs", "bytes", "large bytes", "another name"])
def test_the_forms_of_a_cell(tmp_path, three, name, form):
    column = {
        "pairs": {"video": pairs(three)},
        "named pairs": {"video": pairs(three, "../a.mp4")},
        "bytes": {"file_name": ["a.mp4"] * 3, "video": three},
        "large bytes": {"video": pa.array(three, pa.large_binary())},
        "another name": {"raw.data": three},
    }[form]
    path = parquet(tmp_path / "d/rows.parquet", {**column, "caption": list("abc")})
    if form == "another name" and name == "unified":
        assert zoo.load(name, path.parent, num_frames=5)[1]["raw.data"].shape[1] == 5
        return
    assert levels(name, path.parent) == levels(name, path) == [3, 1, 5]


@pytest.mark.parametrize("name", list(OPTIONS))
@pytest.mark.parametrize("how", ["folder", "file", "outside"])
@pytest.mark.slow
def test_a_prepared_copy_holds_no_cell(tmp_path, three, name, how):
    columns = {"video": pairs(three), "caption": list("abc"), "label": [2, 0, 1]}
    path = parquet(tmp_path / "d/rows.parquet", columns)
    root, options = path if how == "file" else path.parent, {}
    if how == "outside" and name != "video-folder":
        (root := tmp_path / "empty").mkdir()
        options = {"metadata": path}
    out = zoo.prepare(name, root, tmp_path / "copy", workers=1, **options, **OPTIONS[name])
    shutil.rmtree(path.parent)
    assert levels(name, out) == [3, 1, 5]
    tables = [pq.read_table(x) for x in (tmp_path / "copy").rglob("*.parquet") if x.is_file()]
    assert not any("ftyp" in repr(table.to_pylist()) for table in tables)


def test_a_repository_of_parts(tmp_path, videos):  # noqa: F811
    for n, part in enumerate(
        ["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]
    ):
        parquet(tmp_path / f"data/{part}.parquet", {"video": pairs([videos[n]]), "text": ["a"]})
    write(tmp_path / "README.md", "---\n")
    assert (
        levels("clips", tmp_path, split="train")
        == levels("t2v", tmp_path / "data/train-*.parquet")
        == [0, 1]
    )
    assert levels("unified", tmp_path, metadata="data/test-*") == [2]
    assert levels("t2v", tmp_path) == [0, 1]


def test_a_part_that_is_cut_off(tmp_path, three):
    paths = [
        parquet(tmp_path / f"{n}.parquet", {"video": [x], "text": ["a"]})
        for n, x in enumerate(three)
    ]
    write(paths[0], paths[0].read_bytes()[:-99])
    with one_warning("0.parquet: its footer is missing"):
        assert levels("t2v", tmp_path, missing="drop") == [1, 5]


def test_a_table_that_is_rewritten_after_the_load(tmp_path, three):
    path = parquet(tmp_path / "rows.parquet", {"video": three, "text": list("abc")})
    dataset = zoo.load("t2v", tmp_path, **SMALL)
    parquet(path, {"video": three[:0:-1], "text": list("cb")})
    with pytest.raises(zoo.DecodeError, match="rows.parquet: it has changed since"):
        dataset[0]


def test_cells_are_read_with_their_sample(tmp_path, web):
    data = noisy_clip(tmp_path / "a.mp4", 100).read_bytes()
    cells = pairs(data + bytes([n]) for n in range(20))
    parquet(tmp_path / "d/rows.parquet", {"video": cells, "caption": ["a"] * 20})
    for options in ({"cache_dir": tmp_path / "cache"}, {}):
        web.sent = 0
        dataset = zoo.load("t2v", f"{web.url}/d", **options, **SMALL)
        assert web.sent < 1.5 * len(data)
    web.sent = 0
    assert dataset[7]["video"].shape == (3, 2, 24, 24)
    assert web.sent < 2.5 * len(data)


@pytest.mark.parametrize(
    "pages",
    [
        {},
        {"data_page_version": "2.0"},
        {"write_batch_size": 1, "data_page_size": 9, "write_page_checksum": True},
    ],
)
@pytest.mark.parametrize("form", ["pairs", "never empty"])
def test_cells_that_are_not_compressed_are_read_alone(tmp_path, web, pages, form):
    contents = [np.random.default_rng(n).bytes(2000 + 10_000 * n) for n in range(12)]
    if form == "pairs":
        contents[7] = None
        table = pa.table({"video": pairs(contents)})
    else:
        table = pa.table([contents], pa.schema([pa.field("video", pa.binary(), nullable=False)]))
    parquet(
        tmp_path / "a.parquet",
        table,
        row_group_size=6,
        compression="none",
        use_dictionary=False,
        **pages,
    )
    names = files.walk(url := f"{web.url}/a.parquet/video")
    assert sorted(names) == sorted(f"{n}.mp4" for n, content in enumerate(contents) if content)
    for name in names:
        web.sent = 0
        with files.open_binary(f"{url}/{name}") as file:
            assert file.read() == contents[int(name[:-4])]
            assert web.sent == file.tell()


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "none", "use_dictionary": False},
        {"compression": "none", "use_dictionary": False, "data_page_version": "2.0"},
        {
            "compression": "none",
            "use_dictionary": False,
            "write_batch_size": 1,
            "data_page_size": 9,
        },
        {"compression": "none", "use_dictionary": False, "write_statistics": False},
        {"use_compliant_nested_type": False},
        {},
    ],
)
@pytest.mark.parametrize("item", [PAIR, pa.binary()], ids=["pairs", "bytes"])
def test_lists_of_files(tmp_path, web, options, item):
    a, b, c, d, e = (b"\x89PNG" + np.random.default_rng(n).bytes(9000) for n in range(5))
    rows = [[a, b], [], None, [c], [None, d], [e, a]]
    if item == PAIR:
        rows = [row and [{"bytes": x} for x in row] for row in rows]
    parquet(tmp_path / "a.parquet", {"images": pa.array(rows, pa.list_(item))}, **options)
    expected = {"0-0.png": a, "0-1.png": b, "3-0.png": c, "4-1.png": d, "5-0.png": e, "5-1.png": a}
    url = f"{web.url}/a.parquet/images"
    assert sorted(files.walk(url)) == sorted(expected)
    for name, content in expected.items():
        web.sent = 0
        with files.open_binary(f"{url}/{name}") as file:
            assert file.read() == content
        if "compression" in options:
            assert web.sent == len(content)


def test_empty_cells_and_cells_that_only_name_a_file(tmp_path, three):
    write(tmp_path / "b.mp4", three[1])
    cells = [
        {"bytes": three[0]},
        {"path": "b.mp4"},
        {"path": "b.mp4"},
        {"path": "b.mp4"},
        {"bytes": three[2]},
    ]
    parquet(tmp_path / "rows.parquet", {"video": pa.array(cells, PAIR), "caption": list("abcde")})
    assert levels("t2v", tmp_path) == [3, 1, 1, 1, 5]
    parquet(tmp_path / "rows.parquet", {"video": [three[0], None], "caption": list("ab")})
    with pytest.raises(
        zoo.MetadataError, match="rows.parquet, line 2: the column 'video' is empty"
    ):
        zoo.load("t2v", tmp_path)


@pytest.mark.parametrize("name", ["clips", "unified"])
def test_other_bytes_stay_bytes(tmp_path, place, name):
    frame_folder(tmp_path / "f", [9])
    picture, root = (tmp_path / "f/img_00001.png").read_bytes(), place(tmp_path / "d", "a.mp4")
    others = {"hash": [b"\1\2"], "thumbnail": pairs([picture], "t.png"), "poster": [picture]}
    others |= {"crops": [[{"bytes": picture, "path": "c.png"}, None]], "keys": [[b"\1", b"\2"]]}
    path = parquet(root / "rows.parquet", {"video": ["a.mp4"], "prompt": ["a"], **others})
    expected = {
        "hash": b"\1\2",
        "thumbnail": {"bytes": picture, "path": "t.png"},
        "poster": picture,
        "crops": [{"bytes": picture, "path": "c.png"}, None],
        "keys": [b"\1", b"\2"],
    }
    for where in (root, zoo.prepare(name, root, tmp_path / "copy", workers=1, **OPTIONS[name])):
        sample = zoo.load(name, where, **OPTIONS[name])[0]
        assert {key: sample[key] for key in expected} == expected
    assert zoo.read_labels(path).iloc[0][list(expected)].to_dict() == expected
    assert zoo.load("unified", root, special_operator_map={"poster": len})[0]["poster"] == len(
        picture
    )


def test_a_field_reads_a_cell(tmp_path, three):
    parquet(tmp_path / "rows.parquet", {"video": pairs(three), "depth": three[::-1]})
    fields = {"second": zoo.fields.Frames("depth")}
    dataset = zoo.load("clips", tmp_path, fields=fields, output="uint8", **OPTIONS["clips"])
    assert [round(x["second"].float().mean().item() / 40) for x in dataset] == [5, 1, 3]


def test_a_cell_that_unpacks_past_the_limit(tmp_path, three, monkeypatch):
    columns = {"video": [three[0], bytes(2**26)], "caption": list("ab")}
    parquet(tmp_path / "rows.parquet", columns, row_group_size=1, compression="zstd")
    monkeypatch.setenv("ZOO_MAX_READ_BYTES", "1000000")
    dataset = zoo.load("t2v", tmp_path, **SMALL)
    assert dataset[0]["caption"] == "a"
    with pytest.raises(zoo.DecodeError, match="rows.parquet.*over the limit of 1,000,000"):
        dataset[1]


def test_one_file_in_many_cells_takes_its_memory_once(tmp_path):
    data = encode(tmp_path / "a.mp4", greys([40] * 9)).read_bytes().ljust(2**19, b"\0")
    cells = pa.DictionaryArray.from_arrays(np.zeros(4000, np.int32), [data])
    parquet(tmp_path / "d/rows.parquet", {"video": cells}, row_group_size=4000, store_schema=False)
    before = pa.total_allocated_bytes()
    assert zoo.load("clips", tmp_path / "d", **OPTIONS["clips"])[3999]["index"] == 3999
    assert pa.total_allocated_bytes() - before < 2**24


@pytest.mark.parametrize("column", ["path", "label", "start", "frame_range", "caption"])
@pytest.mark.parametrize("name", ["clips", "t2v", "unified"])
def test_no_message_holds_a_files_bytes(tmp_path, place, name, column):
    secret = b"SECRET" * 5000
    rows = pd.DataFrame([{"path": "a.mp4", "caption": "a", column: secret}])
    rows.to_parquet(place(tmp_path, "a.mp4") / "rows.parquet")
    for metadata in (rows, "rows.parquet"):
        try:
            message = repr(zoo.load(name, tmp_path, metadata=metadata, **OPTIONS[name])[0]["path"])
        except (zoo.ZooError, zoo.ZooWarning) as error:
            message = str(error)
        assert "SECRET" not in message
