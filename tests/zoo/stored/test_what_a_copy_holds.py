"""A prepared copy holds what its rows need: no other row, no stray file, and no secret."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import shutil
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import zoo
from tests.support import REPO, frame_folder, one_warning, write
from tests.zoo.datasets.test_lerobot import write_robot
from zoo import layouts
from zoo._tools import demo
from zoo.datasets.t2v import t2v
from zoo.testing import frame_numbers
from zoo_core._registry import installed

pytestmark = pytest.mark.usefixtures("tasks_run")

TINY = {"num_frames": 2, "size": 16}
CAPTIONS = {"a.mp4": "a public caption", "b.mp4": "a private caption"}


def prepare(*arguments, **options):
    return zoo.prepare(*arguments, workers=1, **options)


def holders(text, root):
    """The files under `root` with the text in their names, their bytes or their Parquet cells."""
    found = []
    for path in (x for x in root.rglob("*") if x.is_file()):
        content = str(path.relative_to(root)) + path.read_bytes().decode("latin-1")
        content += content.replace("\0", "")  # This finds the text in UTF-16 too.
        if path.suffix == ".parquet":
            table = pq.read_table(path)
            content += repr(table.to_pylist())
            content += repr([getattr(x, "dictionary", "") for c in table.columns for x in c.chunks])
        if text in content:
            found.append(path.name)
    return found


def like_t2v(root, *, metadata=None, num_frames=2, size=16):
    """It has no `from_rows`, so its copy needs tables."""
    return t2v(root, metadata=metadata, num_frames=num_frames, size=size)


def write_captions(root, form, video):
    """Gives the root and the options with which `t2v` finds `CAPTIONS` in this form."""
    frame = pd.DataFrame({"video": list(CAPTIONS), "caption": list(CAPTIONS.values())})
    members = dict.fromkeys(CAPTIONS, video)
    members |= {name.replace("mp4", "txt"): text.encode() for name, text in CAPTIONS.items()}
    root.mkdir()
    if form == "tar":
        with tarfile.open(root / "0.tar", "w") as tar:
            for name, data in sorted(members.items()):
                (member := tarfile.TarInfo(name)).size = len(data)
                tar.addfile(member, io.BytesIO(data))
        return root, {}
    if form == "zip":
        with zipfile.ZipFile(root / "all.zip", "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return root / "all.zip", {}
    if form == "cells":
        cells = [{"bytes": video, "path": name} for name in CAPTIONS]
        pq.write_table(pa.table({"video": cells, "caption": frame["caption"]}), root / "0.parquet")
        return root, {}
    for name in members if form == "txt" else CAPTIONS:
        write(root / name, members[name])
    if form == "csv":
        frame.to_csv(root / "metadata.csv", index=False, encoding="utf-16")
    elif form == "parquet":
        frame.astype({"caption": "category"}).to_parquet(root / "metadata.parquet")
    elif form == "outside":
        frame.to_json(root.parent / "rows.json", orient="records")
    given = {"frame": frame, "list": frame.to_dict("records"), "outside": root.parent / "rows.json"}
    return root, {"metadata": given.get(form)}


@pytest.mark.parametrize(
    "form", ["txt", "csv", "parquet", "outside", "frame", "list", "tar", "zip", "cells"]
)
@pytest.mark.parametrize("dataset", ["t2v", like_t2v])
def test_nothing_of_other_rows_or_files(tmp_path, clip, form, dataset):
    root, options = write_captions(tmp_path / "source", form, clip.read_bytes())
    for name in (".env", "id_rsa", ".git/config", "keys/service.json.bak", "service.json"):
        write(tmp_path / "source" / name, "a private key")
    first = zoo.load(dataset, root, **options, **TINY).select([0])
    prepare(first, tmp_path / "copy")
    shutil.rmtree(tmp_path / "source")
    assert holders("private", tmp_path / "copy") == holders("b.mp4", tmp_path / "copy") == []
    assert holders("public", tmp_path / "copy") != []
    assert [x["caption"] for x in zoo.load(dataset, tmp_path / "copy", **TINY)] == [
        "a public caption"
    ]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_a_table_in_any_wide_encoding_loses_its_dropped_rows(tmp_path, clip, encoding):
    root, _ = write_captions(tmp_path / "source", "csv", clip.read_bytes())
    table = root / "metadata.csv"
    write(table, table.read_text("utf-16").encode(encoding))
    copy = prepare(zoo.load(like_t2v, root).select([0]), tmp_path / "copy")
    assert holders("private", tmp_path / "copy") == []
    assert [x["caption"] for x in zoo.load(like_t2v, copy)] == ["a public caption"]


@pytest.mark.parametrize(
    "later", [{"exclude": ["b.mp4"]}, {"where": "caption.str.contains('public')"}, {"limit": 1}]
)
def test_a_second_run_removes_what_it_leaves_out(tmp_path, clip, later):
    root, _ = write_captions(tmp_path / "source", "txt", clip.read_bytes())
    out = tmp_path / "copy"
    prepare("t2v", root, out, **TINY)
    write(out / "README.md", "mine")
    prepare("t2v", root, out, **TINY, **later)
    assert holders("private", out) == holders("b.mp4", out) == []
    assert (out / "README.md").read_text() == "mine"


def test_a_run_over_an_older_copy_removes_its_tables(tmp_path, clip):
    out = shutil.copytree(REPO / "tests/prepared-v2", tmp_path / "copy")
    root = write(tmp_path / "source/a.mp4", clip.read_bytes()).parent
    write(root / "train.csv", "path\na.mp4\n")
    manifest = json.loads((out / "zoo-prepared.json").read_text())
    manifest |= {"source": str(root), "settings": {}}
    write(out / "zoo-prepared.json", json.dumps(manifest))
    prepare("clips", root, out, scale=16, **TINY)
    assert [x.name for x in (out / "data").iterdir()] == ["a.mp4"]


def test_one_split_and_the_options_that_chose_it(tmp_path, place):
    root, out = place(tmp_path / "source", "a.mp4", "private.mp4"), tmp_path / "copy"
    write(root / "rows.csv", "path,label,split\na.mp4,dog,train\nprivate.mp4,cat,test\n")
    options = {"scale": 16, **TINY}
    prepare("clips", root, out, split="train", **options)
    assert holders("private", out) == []
    for given in ({}, {"split": "train"}):
        copy = zoo.load("clips", out, **given, **options)
        assert (copy.classes, [x["label"] for x in copy]) == (["cat", "dog"], [1])
    for other in ({"split": "test"}, {"classmap": ["dog", "cat"]}, {"columns": {"label": "split"}}):
        with pytest.raises(zoo.OptionError, match="holds the rows of one call"):
            zoo.load("clips", out, **other, **options)


def test_a_copy_can_be_narrowed_to_some_classes_but_not_widened(tmp_path, place):
    names = [f"train/{label}/{n}.mp4" for label in ("abseiling", "yoga") for n in (0, 1)]
    root, options = place(tmp_path / "source", *names), {"scale": 16, **TINY}
    out = prepare("kinetics400", root, tmp_path / "all", **options)
    for chosen, labels in (({"per_class": 1}, [0, 398]), ({"classes": ["yoga"]}, [398, 398])):
        copy = zoo.load("kinetics400", out, split="train", **chosen, **options)
        assert [x["label"] for x in copy] == labels
    out = prepare("kinetics400", root, tmp_path / "few", per_class=1, **options)
    with pytest.raises(zoo.OptionError, match="with per_class=1"):
        zoo.load("kinetics400", out, per_class=2, **options)


@pytest.mark.parametrize("name", ["clips", "t2v", "unified"])
@pytest.mark.parametrize(("table", "copy"), [("test.csv", "train"), ("train.csv", "test")])
def test_a_copy_is_for_evaluation_if_its_source_was(tmp_path, place, name, table, copy):
    root = place(tmp_path / "source", "a.mp4")
    write(root / table, "video,caption\n" + "a.mp4,a dog runs\n" * 3)
    options = {"t2v": {"augment": None}}.get(name, {})
    out = prepare(name, root, tmp_path / "copy", metadata=table, **options)
    dataset = zoo.load(name, shutil.move(out, tmp_path / copy), **options)
    counts = [len(zoo.loader(dataset, rank=rank, world_size=2)) for rank in (0, 1)]
    assert counts == ([2, 1] if table == "test.csv" else [1, 1])


def test_cells_keep_their_values(tmp_path, place):
    root = place(tmp_path / "source", "a.mp4")
    columns = {
        "text": ["007", None],
        "big": [2**60 + 1, 3],
        "gap": pd.array([1, None], "Int64"),
        "flag": [True, False],
        "score": np.array([0.1, np.nan], np.float32),
        "tags": [["x", "y"], []],
        "nested": [{"a": [1, 2]}, {"a": []}],
        "when": [datetime(2020, 1, 2, 3, tzinfo=UTC)] * 2,
        "day": [date(2020, 1, 2)] * 2,
        "wait": [timedelta(seconds=1.5)] * 2,
        "price": [Decimal("1.10")] * 2,
        "blob": [b"\xff\0", b""],
    }
    pd.DataFrame({"path": "a.mp4", **columns}).to_parquet(root / "rows.parquet")
    options = {"scale": 16, **TINY}
    out = prepare("clips", root, tmp_path / "copy", **options)
    for ours, theirs in zip(*(zoo.load("clips", x, **options) for x in (out, root)), strict=True):
        for key in columns:
            assert (type(ours[key]), str(ours[key])) == (type(theirs[key]), str(theirs[key]))


def test_the_table_for_other_tools_has_no_formula(tmp_path, place):
    root, captions = place(tmp_path / "source", "=a.mp4"), ["=1+1", "+1", "-1+1", "@x"]
    rows = [{"video": "=a.mp4", "caption": caption} for caption in captions]
    out = prepare("t2v", root, tmp_path / "copy", metadata=rows, **TINY)
    assert [x["caption"] for x in zoo.load("t2v", out, **TINY)] == captions
    with open(tmp_path / "copy/table.csv", newline="") as file:
        assert [row["caption"] for row in csv.DictReader(file)] == [f"'{x}" for x in captions]


def mine(root, *, table="rows.csv", size=16):
    """A dataset that only its own function can read."""
    path = os.path.join(root, table)
    if table.endswith(".db"):
        with closing(sqlite3.connect(path)) as connection:
            rows = pd.read_sql("select * from rows", connection)
    else:
        readers = {"csv": pd.read_csv, "json": pd.read_json}
        rows = readers[table.rpartition(".")[2]](path)
    frames = zoo.sampler("uniform", num_frames=2)
    return zoo.Recipe(table=rows, sampler=frames, transform=zoo.transform("resize", size=size))


@pytest.fixture
def own(tmp_path, place):
    root = place(tmp_path / "source", *CAPTIONS)
    rows = pd.DataFrame({"path": list(CAPTIONS), "caption": list(CAPTIONS.values())})
    rows.to_csv(root / "rows.csv", index=False)
    rows.to_json(root / "rows.json", orient="records")
    with closing(sqlite3.connect(root / "rows.db")) as connection:
        rows.to_sql("rows", connection, index=False)
    write(root / "token.txt", "a private key")
    return root


@pytest.mark.parametrize("table", ["rows.csv", "rows.json"])
def test_a_plain_function_gets_its_tables_without_the_other_rows(tmp_path, own, table):
    out = prepare(mine, own, tmp_path / "copy", table=table, exclude=["b.mp4"])
    assert sorted(x.name for x in (tmp_path / "copy/data").iterdir()) == ["a.mp4", table]
    assert holders("private", tmp_path / "copy") == []
    (sample,) = zoo.load(mine, out, size=8)
    assert (sample["caption"], sample["video"].shape[-1]) == ("a public caption", 8)


def test_a_plain_function_gets_no_other_split(tmp_path, own):
    def training_part(root):
        recipe = mine(root)
        return replace(recipe, table=recipe.table[recipe.table["path"] == "a.mp4"])

    prepare(training_part, own, tmp_path / "copy")
    assert holders("private", tmp_path / "copy") == []


def test_a_table_that_cannot_lose_a_row_is_refused(tmp_path, own):
    options = {"table": "rows.db", "exclude": ["b.mp4"]}
    with pytest.raises(zoo.OptionError, match="rows.db holds 'a private caption'.*whole_tables"):
        prepare(mine, own, tmp_path / "copy", **options)
    assert holders("private", tmp_path / "copy") == []
    assert (
        len(zoo.load(mine, prepare(mine, own, tmp_path / "copy", whole_tables=True, **options)))
        == 1
    )


def test_from_rows_needs_no_table(tmp_path, own):
    def stored_rows(root, *, size=16):
        return mine(root, table="rows.db", size=size)

    @layouts.from_rows(stored_rows)
    def _(stored, size):
        frames = zoo.sampler("uniform", num_frames=2)
        return zoo.Recipe(**stored, sampler=frames, transform=zoo.transform("resize", size=size))

    out = prepare(stored_rows, own, tmp_path / "copy", exclude=["b.mp4"])
    assert [x.name for x in (tmp_path / "copy/data").iterdir()] == ["a.mp4"]
    (sample,) = zoo.load(stored_rows, out, size=8)
    assert (sample["caption"], sample["video"].shape[-1]) == ("a public caption", 8)


def test_stores_rows_refuses_a_recipe_that_is_not_plain_data(tmp_path, own):
    @layouts.stores_rows
    @layouts.options(clip=layouts.Recognition(scale=16, size=16))
    def with_a_finish(root, clip):
        table = pd.DataFrame({"path": ["a.mp4"], "label": [[1]]})
        return clip.recipe(table, "val", finish=layouts.MultiHot(2))

    with pytest.raises(zoo.PluginError, match="without the dataset's finish"):
        prepare(with_a_finish, own, tmp_path / "copy")


@pytest.mark.parametrize("name", sorted(set(demo.WRITERS) - {"lerobot"}))
def test_a_built_in_dataset_stores_its_rows(name):
    assert installed().get("datasets", name).load().from_rows


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("chosen", [{"episodes": [1]}, {"where": "episode_index == 1"}])
def test_a_robots_copy_has_only_its_episodes(tmp_path, version, chosen):
    root, out = write_robot(tmp_path / "source", version), tmp_path / "copy"
    prepare("lerobot", root, out, **chosen)
    steps = pd.concat(map(pd.read_parquet, (out / "data/data").rglob("*.parquet")))
    assert (set(steps["episode_index"]), holders("Wave.", out)) == ({1}, [])
    copy = zoo.load("lerobot", out, offsets={"action": [0, 0.1]}, output="uint8", layout="THWC")
    assert (len(copy), copy[2]["task"], copy[2]["action"][:, 0].tolist()) == (40, "Stack.", [9, 12])
    assert list(frame_numbers(copy[2]["front"].numpy())) == [9]


@pytest.mark.parametrize("route", ["metadata", "csv", "function", "root"])
@pytest.mark.parametrize("form", ["{url}?X-Amz-Signature={0}", "{url}?own={0}", "{user}"])
def test_no_credential_of_a_url(tmp_path, place, web, route, form):
    place(tmp_path, "far/a.mp4")
    write(tmp_path / "far/rows.csv", "path\na.mp4\n")
    url = f"{web.url}/far" + ("" if route == "root" else "/a.mp4")
    url = form.format("dummysecret", url=url, user=url.replace("//", "//me:dummysecret@"))
    rows = pd.DataFrame({"path": [url], "page": f"{web.url}/page?id=7&token=dummysecret"})
    root = write(tmp_path / "source/rows.csv", rows.to_csv(index=False)).parent
    dataset, options = (mine, {}) if route == "function" else ("clips", {"scale": 16, **TINY})
    given = {"metadata": {"metadata": rows}, "root": {"metadata": "rows.csv"}}.get(route, {})
    given["storage_options"] = {"headers": {"Authorization": "Bearer dummysecret"}}
    if "user" in form:
        del given["storage_options"]
    out = prepare(dataset, url if route == "root" else root, tmp_path / "copy", **given, **options)
    web.stop()
    assert holders("dummysecret", tmp_path / "copy") == []
    (sample,) = zoo.load(dataset, out, **options)
    assert route == "root" or sample["page"] == f"{web.url}/page?id=7"


def test_a_function_may_add_a_query_of_its_own(tmp_path, own, web):
    def signed(root):
        recipe = mine(root)
        urls = f"{web.url}/source/" + recipe.table["path"] + "?own=dummysecret"
        return replace(recipe, table=recipe.table.assign(path=urls))

    out = prepare(signed, own, tmp_path / "copy")
    web.stop()
    assert holders("dummysecret", tmp_path / "copy") == []
    assert [x["caption"] for x in zoo.load(signed, out)] == list(CAPTIONS.values())


@pytest.mark.parametrize("status", [401, 403])
def test_a_file_is_not_dropped_for_its_servers_fault(tmp_path, place, web, status):
    place(tmp_path, "far/a.mp4", "far/b.mp4")
    rows = [{"path": f"{web.url}/far/{name}.mp4"} for name in "ab"]
    (root := tmp_path / "source").mkdir()
    options = {"scale": 16, **TINY}
    call = {"metadata": rows, "missing": "unchecked", **options}
    web.answer = lambda handler: status if "b.mp4" in handler.path else None
    with pytest.raises(zoo.DecodeError, match="unfinished.*may well be intact.*b.mp4"):
        prepare("clips", root, tmp_path / "copy", **call)
    with pytest.raises(zoo.MetadataError, match="unfinished"):
        zoo.load("clips", tmp_path / "copy", **options)
    web.answer = lambda handler: None
    assert len(zoo.load("clips", prepare("clips", root, tmp_path / "copy", **call), **options)) == 2


def test_the_rate_of_folders_is_remembered(tmp_path):
    frame_folder(tmp_path / "source/a", range(0, 200, 10))
    root, out = tmp_path / "source", tmp_path / "copy"
    options = {"scale": 16, "stride": None, "augment": False, **TINY}
    for rate, indices in ((10, [12, 17]), (5, [6, 8])):
        write(root / "rows.csv", f"path,start,end,rate\na,1,2,{rate}\n")
        prepare("clips", root, out, folder_fps="rate", **options)
        for given in ({}, {"folder_fps": "rate"}):
            sample = zoo.load("clips", out, **given, **options)[0]
            assert sample["frame_indices"].tolist() == indices
    with pytest.raises(zoo.OptionError, match="prepared with folder_fps='rate'"):
        zoo.load("clips", out, folder_fps=25, **options)


def test_version_4_always_opens():
    """Never write this copy again: it stands for what users have stored."""
    options = {"num_frames": 2, "stride": None, "scale": 48, "size": (48, 64), "output": "uint8"}
    copy = zoo.load("clips", REPO / "tests/prepared-v4", layout="THWC", **options)
    assert copy.classes == ["cat", "dog", "eel"]
    assert [(x["label"], x["score"], x["tags"]) for x in copy] == [(1, 9, ["x"]), (2, 8, [])]
    assert [x["frame_indices"].tolist() for x in copy] == [[7, 12], [2, 7]]
    for sample in copy:
        assert list(frame_numbers(sample["video"].numpy())) == sample["frame_indices"].tolist()


@pytest.mark.parametrize("control", ["\x1b[31m", "\x9b31m", "\x07", "\u202e"])
def test_a_name_cannot_control_a_terminal(tmp_path, place, control):
    root = place(tmp_path, "a.mp4")
    rows = [{"path": "a.mp4"}, {"path": f"gone{control}.mp4"}]
    shown = re.escape(ascii(f"gone{control}.mp4")[1:-1])
    with one_warning(shown):
        zoo.load("clips", root, metadata=rows)
    with pytest.raises(zoo.ZooError, match=shown):
        zoo.load("clips", root, metadata=rows, missing="error")


@pytest.mark.parametrize("kind", ["csv", "json"])
@pytest.mark.parametrize("times", [{}, {"timestamp": [[["0", "0.1"], ["0.123", "0.2"]]]}])
def test_nothing_of_the_other_rows_of_a_line(tmp_path, place, kind, times):
    root, out = place(tmp_path / "source", "a.mp4"), tmp_path / "copy"
    rows = pd.DataFrame({"path": "a.mp4", "text": [["public", "private"]], "score": 7, **times})
    options = {"orient": "records"} if kind == "json" else {"index": False}
    getattr(rows, f"to_{kind}")(root / f"metadata.{kind}", **options)
    prepare(zoo.load("t2v", root, caption="first" if times else "each", **TINY).select([0]), out)
    assert holders("private", out) == holders("0.123", out) == []
    assert [x["caption"] for x in zoo.load("t2v", out, where="score == 7", **TINY)] == ["public"]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_other_offsets_change_no_row_of_a_robots_copy(tmp_path, version):
    root, out = write_robot(tmp_path / "source", version, "image"), tmp_path / "copy"
    where = "episode_index == 1 and 3 <= frame_index <= 5"
    prepare("lerobot", root, out, where=where, offsets={"front": [-0.1, 0]}, cameras=["front"])
    for offsets in (None, {"front": [-0.1]}, {"front": [-0.1, 0]}):
        assert zoo.load("lerobot", out, offsets=offsets).table["frame_index"].tolist() == [3, 4, 5]
    with pytest.raises(zoo.OptionError, match="these options need .* does not hold"):
        zoo.load("lerobot", out, offsets={"front": [0, 0.1]})


def test_a_run_over_a_copy_of_another_default_picture(tmp_path, place):
    root, out = place(tmp_path / "source", "a.mp4"), tmp_path / "copy"
    prepare("video-folder", root, out, **TINY)
    first = (out / "zoo-prepared.json").read_text()
    write(out / "zoo-prepared.json", first.replace('"shown"', '"stored"'))
    prepare("video-folder", root, out, **TINY)
    assert (out / "zoo-prepared.json").read_text() == first


def test_videos_of_an_earlier_format_are_written_again(tmp_path, place):
    """Those have no journal."""
    root, out = place(tmp_path / "source", "a.mp4"), tmp_path / "copy"
    prepare("video-folder", root, out, **TINY)
    first = (out / "data/a.mp4").read_bytes()
    (out / "zoo-job.jsonl").unlink()
    shutil.copy(REPO / "tests/prepared-v2/data/a.mp4", out / "data/a.mp4")
    prepare("video-folder", root, out, **TINY)
    assert (out / "data/a.mp4").read_bytes() == first


def test_added_columns_are_stored_or_refused(tmp_path, own):
    def scored(dataset, **options):
        return zoo.load(dataset, own, **options).with_columns({"score": [3, 7]}).where("score > 5")

    out = prepare(scored("t2v", metadata="rows.csv", **TINY), tmp_path / "copy")
    assert [x["score"] for x in zoo.load("t2v", out, **TINY)] == [7]
    with pytest.raises(zoo.OptionError, match="cannot hold the column 'score'.*from_rows"):
        prepare(scored(mine), tmp_path / "other")


@pytest.mark.parametrize("name", ["rows.xlsx", "rows.csv.gz"])
def test_a_compressed_table_with_dropped_rows_is_not_copied(tmp_path, place, name):
    root = place(tmp_path / "source", *CAPTIONS)
    frame = pd.DataFrame({"video": list(CAPTIONS), "caption": list(CAPTIONS.values())})
    kind = "excel" if name.endswith("xlsx") else "csv"
    getattr(frame, f"to_{kind}")(root / name, index=False)

    def compressed(root):
        return like_t2v(root, metadata=getattr(pd, f"read_{kind}")(f"{root}/{name}"))

    with pytest.raises(zoo.OptionError, match=f"{name} holds .*whole_tables=True"):
        prepare(zoo.load(compressed, root).select([0]), tmp_path / "copy")


def reading_also(name):
    def dataset(root):
        Path(root, name).read_bytes()
        return like_t2v(root, metadata=[{"video": x, "caption": y} for x, y in PRIVATE.items()])

    return dataset


SECRET = "Zoë & her café"
PRIVATE = {"a.mp4": "a public caption", "b.mp4": SECRET}


@pytest.mark.parametrize(
    "data",
    [
        b"header" + SECRET.encode("utf-16-le"),
        b"header" + SECRET.encode("utf-32-be"),
        b"header\0" + SECRET.encode("cp1252"),
        gzip.compress(SECRET.encode("utf-16"), mtime=0),
        bz2.compress(json.dumps(SECRET).encode()),
        lzma.compress("<t>Zoë &amp; her café</t>".encode()),
    ],
    ids=["utf-16", "utf-32", "cp1252", "gzip of utf-16", "bzip2 of json", "xz of xml"],
)
def test_a_dropped_text_is_found_however_it_is_stored(tmp_path, place, data):
    root = place(tmp_path / "source", *PRIVATE)
    (root / "notes.bin").write_bytes(data)
    with pytest.raises(zoo.OptionError, match=f"notes.bin holds '{SECRET}'"):
        prepare(zoo.load(reading_also("notes.bin"), root).select([0]), tmp_path / "copy")


def test_the_search_unpacks_no_more_than_a_table_may_have(tmp_path, place, monkeypatch):
    root = place(tmp_path / "source", *PRIVATE)
    (root / "notes.gz").write_bytes(gzip.compress(bytes(2**24)))
    monkeypatch.setenv("ZOO_MAX_TABLE_BYTES", "100000")
    with pytest.raises(zoo.MetadataError, match="notes.gz: unpacked, it has at least 1,048,576"):
        prepare(zoo.load(reading_also("notes.gz"), root).select([0]), tmp_path / "copy")
