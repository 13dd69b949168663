"""The dataset `clips`, and the forms of `metadata`."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import zoo
from tests.support import cli, frame_folder, write

SMALL = {"scale": 32, "size": 32, "num_frames": 4}


@pytest.fixture
def root(tmp_path, place):
    return place(tmp_path / "data", "a.mp4", "b.mp4", "c.mp4")


def load(root, text, **options):
    write(root / "table.csv", text)
    return zoo.load("clips", root, **SMALL, **options)


@pytest.mark.parametrize(
    "options", [{}, {"augment": False}, {"augment": False, "clips": 2, "crops": 3}]
)
def test_its_clips_are_those_of_kinetics(kinetics, options):
    theirs = zoo.load("kinetics400", kinetics, split="train", seed=3, **SMALL, **options)
    ours = zoo.load("clips", kinetics, metadata=theirs.table, seed=3, **SMALL, **options)
    assert all(torch.equal(ours[n]["video"], theirs[n]["video"]) for n in (0, 7))
    assert ours[7]["label"] == theirs[7]["label"]


def test_ids_follow_the_sorted_names_of_the_whole_table(root):
    text = "path,label,split,Score,index\na.mp4,zebra,Validation,0.5,7\nb.mp4,ant,train,1.5,8\nc.mp4,,train,2,9\n"
    val = load(root, text, split="val")
    assert (val.classes, len(val)) == (["ant", "zebra"], 1)
    keys = {"label": 1, "label_name": "zebra", "score": 0.5, "index_": 7, "index": 0}
    assert val[0].keys() == {*keys, "video", "frame_indices", "path", "replaced"}
    assert {key: val[0][key] for key in keys} == keys
    assert [x["label"] for x in load(root, text)] == [1, 0, -1]
    assert load(root, text, classmap=["zebra", "x", "ant"]).table["label"].tolist() == [0, 2, -1]
    with pytest.raises(zoo.OptionError, match="unknown split 'test'.*train, val"):
        load(root, text, split="test")


@pytest.mark.parametrize(
    ("options", "random"),
    [
        ({}, True),
        ({"split": "train"}, True),
        ({"split": "holdout"}, False),
        ({"augment": False}, False),
    ],
)
def test_what_is_random(root, options, random):
    text = "path,split\n" + "a.mp4,train\n" * 9 + "a.mp4,holdout\n" * 9
    dataset = load(root, text, **options)
    assert torch.equal(dataset[0]["video"], dataset[1]["video"]) != random
    (batch,) = zoo.loader(dataset, 99, seed=0)
    assert (batch["index"].tolist() == list(range(len(dataset)))) != random


@pytest.mark.parametrize(
    "names", [("train.csv", "val.csv"), ("train/metadata.csv", "validation/metadata.csv")]
)
def test_a_table_for_each_split(tmp_path, place, names):
    for name, label in zip(names, ("ant", "zebra")):
        write(tmp_path / name, f"file_name,label\n{label}.mp4,{label}\n")
        place((tmp_path / name).parent, f"{label}.mp4")
    (sample,) = zoo.load("clips", tmp_path, split="val", **SMALL)
    assert (sample["label"], Path(sample["path"])) == (
        1,
        (tmp_path / names[1]).with_name("zebra.mp4"),
    )


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ([["b", "c"], "a", []], ["a", "b", "c"]),
        (["['b', 'c']", '["a"]', "[]"], ["a", "b", "c"]),
        (["['b' 'c']", "[a]", ""], ["a", "b", "c"]),
        ([np.array([1, 2]), (0,), None], None),
        (["[1 2]", "[0, 0]", "-1"], None),
        (["[np.int64(1), np.int64(2)]", "[0.]", "NA"], None),
        (["1,2", "0", ""], None),
        (["1 2", "(0,)", "[]"], None),
        (["('b', 'c')", "[np.str_('a')]", ""], ["a", "b", "c"]),
    ],
)
def test_several_labels(root, cells, classes):
    rows = pd.DataFrame({"path": "a.mp4", "label": pd.Series(cells, dtype=object)})
    dataset = zoo.load("clips", root, metadata=rows, **SMALL)
    (batch,) = zoo.loader(dataset, 3, shuffle=False)
    assert (batch["label"].dtype, dataset.classes) == (torch.float32, classes)
    assert batch["label"].tolist() == [[0, 1, 1], [1, 0, 0], [0, 0, 0]]
    assert zoo.preview(dataset).strips[0].text.endswith("(2)")


def test_info_counts_several_labels(root):
    write(
        root / "t.jsonl",
        '{"path": "a.mp4", "label": ["x", "y"]}\n{"path": "b.mp4", "label": ["y"]}',
    )
    assert "2 of 2, with 1 to 2 rows each" in cli("info", "clips", root, check=True).stdout


@pytest.mark.parametrize("labels", [("cat", "cat;dog"), ("cat", "Cat"), ("cat", "cat.")])
def test_doubtful_names(root, labels):
    text = "path,label\na.mp4,{}\nb.mp4,{}\n".format(*labels)
    with pytest.raises(zoo.MetadataError, match="classmap= settles"):
        load(root, text)
    assert load(root, text, classmap=labels).table["label"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("labels", "ids"), [(["\xe9", "e\u0301", "a"], [1, 1, 0]), ("0123456789A", range(11))]
)
def test_names_that_are_not_doubtful(root, labels, ids):
    text = "path,label\n" + "".join(f"a.mp4,{label}\n" for label in labels)
    assert load(root, text).table["label"].tolist() == list(ids)


@pytest.mark.parametrize("names", [["walk", "run", "jump"], ["2", "1", "0"]])
def test_the_classes_of_a_parquet_schema(root, names):
    features = {"action": {"names": names, "_type": "ClassLabel"}}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"path": ["a.mp4", "b.mp4"], "action": [2, 1]}, metadata=about)
    pq.write_table(table, root / "table.parquet")
    dataset = zoo.load("clips", root, columns={"label": "action"})
    assert (dataset.classes, dataset.table["label"].tolist()) == (names, [2, 1])
    assert dataset.table["label_name"].tolist() == [names[2], names[1]]


@pytest.mark.parametrize("times", ['"start": NaN, "end": 2', '"time_range": [NaN, 2]'])
def test_nan_is_no_time(root, times):
    write(root / "table.jsonl", f'{{"path": "a.mp4", {times}}}')
    with pytest.raises(zoo.MetadataError, match="line 1: .*a time must be.*NaN"):
        zoo.load("clips", root)


@pytest.mark.parametrize(
    "start",
    ["1.5", "1,5", " 1.50s", "0:01.5", "00:00:01.50", "00:00:01,500", 1.5, timedelta(seconds=1.5)],
)
def test_ways_to_write_a_time(root, start):
    rows = pd.DataFrame({"path": ["a.mp4"], "start": [start], "end": ["1:02:03.25"]})
    assert zoo.load("clips", root, metadata=rows).table["time_range"].tolist() == [[1.5, 3723.25]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.mp4,1,soon,2", "'start', a time must be"),
        ("b.mp4,1,-1,2", "'start', a time must be"),
        ("b.mp4,1,0,1:75", "'end', a time must be"),
        ("b.mp4,1,0,00:00:01:12", "'end', a time must be"),
        ("b.mp4,1,2,1", "is before the start"),
        ("b.mp4,0.5,0,1", "a label must be a name or an id"),
        ("b.mp4,-2,0,1", "a label must be a name or an id"),
        ("b.mp4,[99999999999],0,1", "must be below"),
        ("b.mp4,['a],0,1", "is not a list"),
        (",1,0,1", "'path' is empty"),
    ],
)
def test_a_bad_cell(root, row, cause):
    with pytest.raises(zoo.MetadataError, match=f"table.csv, line 3: .*{cause}"):
        load(root, f"path,label,start,end\na.mp4,0,0,1\n{row}\n")


def test_numbers_are_part_of_a_folders_name_only_if_it_exists(tmp_path):
    for name in ("hop", "take 2"):
        frame_folder(tmp_path / name, range(6))
    write(tmp_path / "train.txt", "take 2 6 0\nhop 6 1\n")
    assert zoo.load("clips", tmp_path, metadata="train.txt").table["label"].tolist() == [0, 1]
    write(tmp_path / "train.txt", "take 2 6 0\nhop 1 6 1\n")
    with pytest.raises(zoo.MetadataError, match="train.txt, line 2: 'hop' has more numbers"):
        zoo.load("clips", tmp_path, metadata="train.txt")


def test_no_table(root):
    assert len(zoo.load("clips", root)) == 3
    write(root / "lists/all.csv", "clip,kind\na,dog\n")
    with pytest.raises(zoo.MetadataError, match="all.csv: there is no column 'path'"):
        zoo.load("clips", root)
    with pytest.raises(zoo.MetadataError, match="(?s)no table and no videos.*one a split"):
        zoo.load("clips", write(root / "empty/readme.md").parent)


ROWS = [{"video": f"{name}.mp4", "prompt": name * 2} for name in "abc"]
FORMS = {
    "DataFrame": lambda root: pd.DataFrame(ROWS, index=[7, 7, 2]),
    "indexed": lambda root: pd.DataFrame(ROWS).astype({"prompt": "category"}).set_index("video"),
    "dicts": lambda root: [{**row, "video": root / row["video"]} for row in ROWS],
    "tables": lambda root: ["parts/0.csv", root / "parts/deep/1.jsonl"],
    "glob": lambda root: "parts/**/[01].*",
    "full glob": lambda root: root / "parts/**/*",
    "outside": lambda root: shutil.move(root / "parts", root.parent / "parts") / "**/*",
    "videos": lambda root: ["a.mp4", root / "b.mp4", "c.mp4"],
    "glob of videos": lambda root: "*.mp4",
}


@pytest.mark.parametrize("name", ["clips", "t2v", "unified"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_forms_of_metadata_and_their_prepared_copies(tmp_path, place, name, form):
    root = place(tmp_path / "data [1]", "a.mp4", "b.mp4", "c.mp4")
    write(root / "parts/0.csv", "video,prompt\na.mp4,aa\nb.mp4,bb\n")
    write(root / "parts/deep/1.jsonl", '{"video": "c.mp4", "prompt": "cc"}')
    for letter in "abc":
        write(root / f"{letter}.txt", letter * 2)
    options = {
        "num_frames": 1,
        **({"height": 16, "width": 16} if name == "unified" else {"size": 16}),
    }

    def rows(dataset):
        return [(Path(x["path"]).name, x.get("caption", x.get("prompt"))) for x in dataset]

    has_text = name != "clips" or "videos" not in form
    expected = [(f"{x}.mp4", x * 2 if has_text else None) for x in "abc"]
    metadata = FORMS[form](root)
    assert rows(zoo.load(name, root, metadata=metadata, **options)) == expected
    copy = zoo.prepare(name, root, tmp_path / "copy", metadata=metadata, workers=1, **options)
    for folder in (root, tmp_path / "parts"):
        shutil.rmtree(folder, ignore_errors=True)
    assert rows(zoo.load(name, copy, **options)) == expected


def test_a_dataframe_is_not_changed_and_takes_columns(root):
    frame = pd.DataFrame({"clip": ["a.mp4", "b.mp4"], "kind": [2.0, np.nan], "Note": ["x", None]})
    before = frame.copy()
    dataset = zoo.load(
        "clips", root, metadata=frame, columns={"path": "clip", "label": "kind"}, **SMALL
    )
    assert [(x["label"], x["Note"]) for x in dataset] == [(2, "x"), (-1, "")]
    assert frame.equals(before)


@pytest.mark.parametrize(
    ("metadata", "error", "message"),
    [
        ("*.csv", zoo.MetadataError, r"1.csv, line 3: .*'start'"),
        ([{"path": "a.mp4"}, {"start": 1}], zoo.MetadataError, "metadata=, row 2: .*empty"),
        ("*.json", zoo.MetadataError, "matches no file"),
        (["0.csv", "a.mp4"], zoo.OptionError, "both tables and other files"),
        (["0.csv", {}], zoo.OptionError, "only files or only dicts"),
        ([], zoo.OptionError, "must be a file, a DataFrame"),
        (pd.DataFrame({"path": []}), zoo.MetadataError, "no rows"),
    ],
)
def test_wrong_metadata(root, metadata, error, message):
    write(root / "0.csv", "path,start\na.mp4,1\n")
    write(root / "1.csv", "path,start\na.mp4,1\nb.mp4,x\n")
    with pytest.raises(error, match=message):
        zoo.load("clips", root, metadata=metadata)


def test_ids_among_other_words(root):
    text = "path,label\na.mp4,1\na.mp4,10\na.mp4,2\na.mp4,{}\n"
    assert load(root, text.format("NA")).table["label"].tolist() == [1, 10, 2, -1]
    with pytest.raises(zoo.MetadataError, match="'other' is no id.*classmap="):
        load(root, text.format("other"))
    with pytest.raises(zoo.MetadataError, match="'other' is no id"):
        zoo.load(
            "video-folder",
            write(root / "table.csv", "path,label\na.mp4,3\nb.mp4,other\nc.mp4,3").parent,
        )


@pytest.mark.parametrize("vectors", [[[0, 1, 0, 0], [1, 0, 1, 0]], [[0, 1], [1, 0]]])
def test_labels_that_are_multi_hot_already(root, vectors):
    dataset = load(root, 'path,label\na.mp4,"{}"\nb.mp4,"{}"\nc.mp4,\n'.format(*vectors))
    assert [x["label"].tolist() for x in dataset] == [*vectors, [0] * len(vectors[0])]


def test_float32_times_stand_for_their_decimals(root):
    rows = pd.DataFrame({"path": "a.mp4", "start": np.float32([70.3]), "end": np.float32([80.3])})
    assert zoo.load("clips", root, metadata=rows).table["time_range"][0] == [70.3, 80.3]
