"""A dataset as an object: its type, options and columns, and how often its function is called."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import zoo
from tests.rows import ids, rows
from tests.support import write

TINY = {"num_frames": 2, "size": 16}


@pytest.fixture
def root(tmp_path, place):
    write(tmp_path / "train.csv", "path,caption,score\na.mp4,x,1\nb.mp4,y,2\nc.mp4,z,3\n")
    return place(tmp_path, "a.mp4", "b.mp4", "c.mp4")


def test_the_types():
    dataset = rows(2)
    assert all(isinstance(x, zoo.Dataset) for x in (dataset, zoo.mix({"a": dataset})))
    assert isinstance(zoo.loader(dataset), zoo.Loader)


def test_the_function_is_called_once(root):
    calls = []

    def scored(root):
        calls.append(root)
        theirs = pd.read_csv(f"{root}/train.csv")
        sampler = zoo.sampler("uniform", num_frames=1)
        return zoo.Recipe(
            table=theirs[["path"]], user_table=theirs, sampler=sampler, transform=None
        )

    dataset = zoo.load(scored, root)
    (root / "train.csv").unlink()
    for each in (dataset, pickle.loads(pickle.dumps(dataset))):
        assert len(zoo.loader(each, weights="score")) == 3
        assert len(each.split(0.5, 0.5, by="caption")) == 2
        assert [x["path"][-5] for x in each.where("score > 1")] == ["b", "c"]
    assert zoo.check(dataset, quick=True, workers=1).summary["files"] == 3
    assert len(calls) == 1


def test_the_recipe_comes_back_as_it_was_given():
    table = pd.DataFrame(
        {
            "path": pd.Categorical(["a", "b"]),
            "frame_range": ["0:5", None],
            "count": pd.array([1, None], "Int32"),
            "half": np.float32([0.5, np.nan]),
            "mixed": [{"a": 1}, "text"],
            "lists": [[1, 2], []],
            "flag": pd.array([True, None], "boolean"),
        },
        pd.Index([7, 7], name="line"),
    )
    recipe = zoo.Recipe(table=table, sampler=zoo.sampler("uniform", num_frames=1), transform=None)
    pd.testing.assert_frame_equal(zoo.load(recipe, "/", missing="unchecked").recipe.table, table)


def test_options_and_the_repr(root):
    dataset = zoo.load("t2v", root, size=16, audio=8000, limit=2)
    assert (dataset.options["size"], dataset.options["layout"]) == (16, "C T H W")
    assert dataset.with_options(size=8).options["size"] == 8
    with pytest.raises(TypeError):
        dataset.options["size"] = 8
    assert ("audio=8000" in repr(dataset), "limit" in repr(dataset)) == (True, False)
    shared = zoo.mix({"a": dataset, "b": dataset.with_options(size=8)}).options
    assert (shared["audio"], "size" in shared) == (8000, False)


@pytest.mark.parametrize("name", ["t2v", "clips", "unified"])
@pytest.mark.parametrize(
    "options",
    [{}, {"transform": torch.clone}, {"sampler": "uniform"}, {"output": "pil"}, {"short": "error"}],
)
def test_the_options_load_the_same_dataset_again(root, name, options):
    dataset = zoo.load(name, root, **options)
    again = zoo.load(name, root, **dataset.options)
    assert options.items() <= dataset.options.items()
    assert (again.options, repr(again)) == (dataset.options, repr(dataset))


def test_where_on_a_dataset_equals_the_option(root):
    dataset = zoo.load("t2v", root)
    for query in ("Score > 1", "path == 'b.mp4'", lambda table: table["score"] != 2):
        assert dataset.where(query).table.equals(zoo.load("t2v", root, where=query).table)
    assert dataset.select([2, 0, 1]).where("score < 3").table["caption"].tolist() == ["x", "y"]
    mixed = zoo.mix({"a": dataset, "b": dataset}).where("score == 1 or source == 'b'")
    assert "".join(mixed.table["source"] + mixed.table["caption"]) == "axbxbybz"
    with pytest.raises(zoo.OptionError, match="where leaves no rows"):
        dataset.where("score > 9")


@pytest.mark.parametrize("mixed", [False, True])
def test_with_columns(mixed):
    plain = zoo.mix({"a": rows(2), "b": rows(1, "b")}) if mixed else rows(2).select([0, 1, 1])
    dataset = plain.with_columns({"w": torch.tensor([0, 0, 2]), "pair": np.eye(3, 2)})
    dataset = dataset.with_columns(pd.DataFrame({"id": list("xyz")}, index=[5, 6, 7]))
    assert [(x["id"], x["w"]) for x in dataset.with_options(seed=1)] == [
        ("x", 0),
        ("y", 0),
        ("z", 2),
    ]
    assert dataset[0]["pair"] == [1, 0]
    assert dataset.where("id == 'z' and w > 1").table["id"].tolist() == ["z"]
    assert ids(zoo.loader(dataset, weights="w")) == ["z"] * 3
    assert sorted(map(len, dataset.split(0.5, 0.5, by="w"))) == [1, 2]
    assert "w" not in plain.table


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [1]}, "1 values, and there are 2 rows"),
        ({"x": "ab"}, "a value for each row"),
        ({"path": ["a", "b"]}, "cannot set 'path'"),
        ({"x": pd.Series([1, 2], [1, 0])}, "by label or by position"),
        ([1, 2], "a mapping or a DataFrame"),
    ],
)
def test_wrong_columns(columns, message):
    with pytest.raises(zoo.OptionError, match=message):
        rows(2).with_columns(columns)


def test_added_columns_follow_their_rows_into_windows(root):
    dataset = zoo.load("t2v", root, limit=2, **TINY).with_columns({"n": [7, 8]})
    table = dataset.with_options(window_frames=40).table
    assert len(table) > 2
    assert (table["n"] == table["source_row"] + 7).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"buckets": True}, {"buckets": "synced"}, {"shuffle": "shards"}, {"shuffle": True},
     {"balance": "caption"}, {"weights": "score"}, {"equal_steps": True, "shuffle": False}],
)  # fmt: skip
def test_an_empty_dataset_gives_no_batches(root, options):
    dataset = zoo.load("t2v", root, **TINY)
    for empty in (dataset.select([]), zoo.mix({"a": dataset}, length=9).select([False] * 3)):
        loader = zoo.loader(empty, 2, **options)
        loader.load_state_dict(loader.state_dict())
        assert (len(empty), len(empty.table), len(loader), list(loader)) == (0, 0, 0, [])


def test_an_empty_dataset_elsewhere(root, tmp_path_factory):
    dataset = zoo.load("t2v", root, window_frames=40, **TINY)
    empty = dataset.select([])
    assert len(empty.where("score > 1").with_columns({"x": []}).with_options(size=8)) == 0
    assert zoo.check(empty).summary["files"] == 0
    with pytest.raises(zoo.OptionError, match="no videos to prepare"):
        zoo.prepare(empty, tmp_path_factory.mktemp("copy"))
    assert len(list(zoo.mix({"a": empty, "b": rows(2)}, {"a": 0, "b": 1}))) == 2
    with pytest.raises(zoo.OptionError, match="'a' is empty"):
        zoo.mix({"a": empty, "b": dataset})


def test_collate_is_the_loaders_default(root):
    fields = {"ragged": lambda row, clip: torch.zeros(int(row["score"]))}
    dataset = zoo.load("t2v", root, seed=0, fields=fields, **TINY)
    ours, theirs = zoo.collate(list(dataset)), next(iter(zoo.loader(dataset, 3, shuffle=False)))
    assert ours.pop("caption") == theirs.pop("caption") == ["x", "y", "z"]
    assert ours.pop("path") == theirs.pop("path")
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    with pytest.raises(zoo.OptionError, match="cannot stack 'video'"):
        zoo.collate([dataset[0], dataset.with_options(size=8)[0]])


def test_windows_share_the_cells_of_their_row(root):
    metadata = [{"path": "a.mp4", "long": list(range(100_000))}]
    before = pa.total_allocated_bytes()
    windows = zoo.load("clips", root, metadata=metadata, window_frames=2, window_hop=1)
    assert len(windows) > 50
    assert pa.total_allocated_bytes() - before < 5 * 800_000
