"""What an export holds, who can read it, and running it again."""

import json
import shutil
import tarfile

import pandas as pd
import pytest
from click.testing import CliRunner

import zoo
from tests.support import REPO, encode, pattern
from zoo._cli import app
from zoo._stored.exported.folder import Folder
from zoo_plugins.writers import _webdataset

FORMATS = pytest.mark.parametrize("format", ["folder", "webdataset"])


@pytest.fixture
def root(tmp_path):
    for seed, name in enumerate(["a/test.v1.mp4", "b/test.v1.mp4"]):
        encode(tmp_path / "in" / name, pattern(30, 32, 32, seed))
    return tmp_path / "in"


@pytest.fixture
def table():
    paths = ["a/test.v1.mp4"] * 3 + ["b/test.v1.mp4"] * 3
    ranges = [[0, 9], [9, 18], [18, 30]] * 2
    captions = [f"text {number}" for number in range(6)]
    columns = {"path": paths, "frame_range": ranges, "caption": captions}
    return pd.DataFrame(columns | {"label": ["run", "sit"] * 3})


def export(root, table, out="out", name="clips", **options):
    """Return how many clips were encoded."""
    calls = []
    dataset = zoo.load(name, root, metadata=table)
    zoo.export(
        dataset, root.parent / out, workers=1, progress=lambda *x: calls.append(x), **options
    )
    return calls[0][1] - calls[0][0]


def visible(out):
    return {x.name: x.read_bytes() for x in out.iterdir() if not x.name.startswith(".")}


def lines(out):
    return [json.loads(x) for x in (out / "metadata.jsonl").read_text().splitlines()]


@FORMATS
def test_zoo_reads_it_back(root, table, format):
    export(root, table, format=format)
    out, captions = root.parent / "out", list(table["caption"])
    assert [x["caption"] for x in zoo.load("t2v", out, size=16)] == captions
    assert [x["prompt"] for x in zoo.load("unified", out)] == captions
    key = "file_name" if format == "folder" else "video"
    assert [x[key].shape[1] for x in zoo.load("unified", out)] == [9] * 6
    labels = [(x["label"], x["label_name"]) for x in zoo.load("clips", out)]
    assert labels == [(0, "run"), (1, "sit")] * 3
    for path in filter(lambda path: path.is_file(), out.rglob("*")):
        assert str(root).encode() not in path.read_bytes()


@pytest.mark.parametrize("builder", ["videofolder", "webdataset"])
def test_hugging_face_reads_it_back(root, table, builder, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    # Without torchcodec, it can store a video only as the bytes or the path that it was given.
    monkeypatch.setattr(datasets.Video, "encode_example", lambda self, x: as_stored(x))
    table["caption"] = [["one", "two"], "three", "", "x", "y", "z"]
    export(root, table, format=builder.removeprefix("video"))
    options = {"data_dir": str(root.parent / "out"), "cache_dir": str(root.parent / "cache")}
    loaded = datasets.load_dataset(builder, **options)
    assert list(loaded) == ["train"]
    rows = loaded["train"].data.to_pylist()
    cells = [row.get("json", row) for row in rows]
    assert [x["caption"] for x in cells[:2]] == [["one", "two"], ["three"]]
    assert [x["label_name"] for x in cells] == list(table["label"])
    assert all(any((row.get("video") or row["mp4"]).values()) for row in rows)


def as_stored(value):
    return {"bytes": None, "path": value} if isinstance(value, str) else value


@FORMATS
def test_running_again_encodes_only_what_changed(root, table, format, monkeypatch):
    monkeypatch.setattr(_webdataset, "MAX_SHARD_BYTES", 16_000)
    out = root.parent / "out"
    assert export(root, table, format=format) == 6
    stamps = {x: x.stat().st_mtime_ns for x in map(out.joinpath, visible(out))}
    table.loc[0, "caption"] = "corrected"
    assert export(root, table, format=format) == 0
    changed = [x for x, stamp in stamps.items() if x.stat().st_mtime_ns != stamp]
    assert len(changed) == (2 if format == "folder" else 1) < len(stamps)

    table = table.drop(index=2)[::-1]
    assert export(root, table, format=format) == 0
    encode(root / "b/test.v1.mp4", pattern(30, 32, 32, seed=5))
    assert export(root, table, format=format) == 3
    export(root, table, "fresh", format=format)
    assert visible(out) == visible(root.parent / "fresh")
    assert max(map(len, visible(out).values())) <= 16_000
    assert not list((out / ".zoo-export").rglob("*.mp4"))


def test_names_are_stable_and_another_format_or_root_encodes_nothing(root, table):
    export(root, table)
    names = [x["file_name"] for x in lines(root.parent / "out")]
    assert export(root, table, format="webdataset") == 0
    with tarfile.open(root.parent / "out/shard-000000.tar") as shard:
        assert shard.getnames()[::3] == names
    moved = shutil.copytree(root, root.parent / "moved")
    assert export(moved, table.iloc[[4, 1]]) == 0
    assert [x["file_name"] for x in lines(root.parent / "out")] == [names[4], names[1]]
    assert len(visible(root.parent / "out")) == 5


@FORMATS
def test_an_interrupted_or_damaged_export_is_finished(root, table, format, monkeypatch):
    monkeypatch.setattr(_webdataset, "MAX_SHARD_BYTES", 16_000)
    export(root, table, format=format)
    publish, calls = Folder._publish, iter(range(1))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        publish(*arguments)

    table = table[::-1].assign(caption="new")
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "_publish", interrupted)
        with pytest.raises(KeyboardInterrupt):
            export(root, table, format=format)
    assert export(root, table, format=format) == 0
    out = root.parent / "out"
    expected = visible(out)
    victim = out / next(x for x in sorted(expected) if x.endswith((".mp4", ".tar")))
    victim.write_bytes(bytes(victim.stat().st_size))
    assert 0 < export(root, table, format=format) < 6
    assert visible(out) == expected


def test_no_text_of_another_row_is_exported(root):
    cells = {"path": "a/test.v1.mp4", "cap": ["public", "private"], "gender": 1}
    cells["origin"] = "/home/someone/raw.mov"
    table = pd.DataFrame([cells | {"timestamp": [[0, 0.3], [0.5, 0.9]]}])
    zoo.export(zoo.load("t2v", root, metadata=table).select([0]), root.parent / "out", workers=1)
    (row,) = lines(root.parent / "out")
    assert row.keys() == {"file_name", "caption", "gender", "origin"}
    assert row["origin"] == "raw.mov"
    assert row["caption"] in ("public", ["public"])


def test_a_mix_of_windows_repeated_rows_and_an_archive(root, table):
    with tarfile.open(root.parent / "packed.tar", "w") as archive:
        archive.add(root / "a/test.v1.mp4", "v.mp4")
    labels = pd.DataFrame({"path": "v.mp4", "label": [["x", "y"], ["y"]]})
    sources = {
        "windows": zoo.load("clips", root, metadata=table[:1], window_frames=5),
        "packed": zoo.load("clips", root.parent / "packed.tar", metadata=labels),
    }
    result = zoo.export(zoo.mix(sources, labels="separate"), root.parent / "out", workers=1)
    rows = lines(root.parent / "out")
    assert result.files == len({x["file_name"] for x in rows}) == 4
    assert [x["label_name"] for x in rows] == [["run"], ["run"], ["x", "y"], ["y"]]
    assert rows[0].keys() == {"file_name", "caption", "label", "label_name", "source"}
    copy = root.parent / "out" / rows[3]["file_name"]
    assert copy.read_bytes() == (root / "a/test.v1.mp4").read_bytes()


def test_bad_rows_are_listed_and_the_others_exported(root, table):
    (root / "b/test.v1.mp4").write_bytes(b"no video")
    table.at[0, "frame_range"] = [40, 50]
    with pytest.warns(zoo.ZooWarning, match="4 row"):
        result = zoo.export("clips", root, root.parent / "out", metadata=table, workers=1)
    assert result.files == len(lines(root.parent / "out")) == 2
    assert len(result.problems) == 2


def test_a_folder_of_other_data_is_refused(root, table):
    with pytest.raises(zoo.OptionError, match="outside the source"):
        export(root, table, "in/out")
    other = encode(root.parent / "other/c.mp4", 3).parent
    with pytest.raises(zoo.OptionError, match="other data"):
        export(root, table, "other")
    export(root, table)
    with pytest.raises(zoo.OptionError, match="export of other files"):
        export(other, pd.DataFrame({"path": ["c.mp4"]}))
    (root.parent / "out/.zoo-export.json").write_text('{"version": 2}')
    with pytest.raises(zoo.MetadataError, match="version"):
        export(root, table)


def test_the_command(root):
    out = root.parent / "out"
    words = ["export", "video-folder", str(root), "limit=1", "--out", str(out), "--side", "16"]
    result = CliRunner().invoke(app, [*words, "--workers", "1"])
    assert result.exit_code == 0, result.output
    (row,) = lines(out)
    with zoo.open_video(out / row["file_name"]) as video:
        assert (video.info.height, video.info.num_frames) == (16, 30)


def test_an_export_of_version_1_is_read_and_kept(tmp_path):
    stored = shutil.copytree(REPO / "tests/export-v1", tmp_path / "stored")
    before = visible(stored / "out")
    assert sorted(zoo.load("t2v", stored / "out").table["caption"]) == ["first", "second"]
    rows = [
        {"path": "a.mp4", "frame_range": [0, 6], "caption": "first"},
        {"path": "a.mp4", "frame_range": [6, 12], "caption": "second"},
    ]
    assert export(stored / "in", rows, name="t2v") == 0
    assert visible(stored / "out") == before


def test_lists_of_ids_are_not_read_back_as_vectors(tmp_path):
    encode(tmp_path / "source/a.mp4", pattern(8, 32, 32))
    rows = [{"path": "a.mp4", "label": ["sit", "run"]}]
    classes = ["run", "sit", "swim"]
    source = zoo.load("clips", tmp_path / "source", metadata=rows, classmap=classes)
    zoo.export(source, out=tmp_path / "out", workers=1)
    assert zoo.load("clips", tmp_path / "out", classmap=classes)[0]["label"].tolist() == [1, 1, 0]
