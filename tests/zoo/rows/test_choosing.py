"""`where`, `select`, `split` and `with_options`."""

import copy
import itertools
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests.rows import rows
from tests.support import REPO, cli, one_warning, write

TINY = {"num_frames": 2, "size": 16}
TABLE = "path,label,caption,Score,start\n" + "".join(
    f"{name}.mp4,{label},{name} moves,{score},0\n"
    for name, label, score in zip("abcd", ("yoga", "zumba") * 2, (9, 1, 7, 8))
)


@pytest.fixture
def root(tmp_path, place):
    write(tmp_path / "data/train.csv", TABLE)
    return place(tmp_path / "data", *(f"{name}.mp4" for name in "abcd"))


def names(dataset):
    return "".join(path[-5] for path in dataset.table["path"])


@pytest.mark.parametrize("name", ["t2v", "unified", "clips", "kinetics400", "video-folder"])
@pytest.mark.parametrize("where", ["score > 5", "Score > 5", lambda table: table["score"] > 5])
def test_where_sees_the_users_columns_and_comes_before_limit(root, name, where):
    assert names(zoo.load(name, root, where=where)) == "acd"
    assert names(zoo.load(name, root, where=where, limit=2)) == "ac"


def test_where_sees_a_column_as_it_is_written_and_under_both_names(root):
    assert names(zoo.load("clips", root, where="label == 'zumba'")) == "bd"
    assert zoo.load("clips", root, where="label_name == 'zumba'").table["label"].tolist() == [1, 1]
    both = "label.str.startswith('z') and caption == 'zumba' and score in (8, 9)"
    assert names(zoo.load("t2v", root, columns={"caption": "label"}, where=both)) == "d"
    reordered = lambda table: table.sort_values("score")["score"] > 7  # noqa: E731
    assert names(zoo.load("clips", root, where=reordered)) == "ad"
    report = cli("check", "t2v", root, "where=score in (1, 7)", "--json", "--quick", check=True)
    assert json.loads(report.stdout)["summary"]["files"] == 2


@pytest.mark.parametrize("table", ["t.jsonl", "t.parquet"])
def test_a_query_reads_captions_in_lists_as_text(root, table):
    def load(captions, where):
        rows = pd.DataFrame({"path": ["a.mp4", "b.mp4"], "cap": captions})
        if table.endswith("parquet"):
            rows.to_parquet(root / table)
        else:
            rows.to_json(root / table, orient="records", lines=True)
        return names(zoo.load("t2v", root, metadata=root / table, where=where))

    single, several = [["a dog"], ["a red cap"]], [["a dog", "a pup"], ["a red cap"]]
    assert load(single, "caption.str.len() > 5") == "b"
    assert load(single, "cap.notna() and not cap.str.contains('red', na=False)") == "a"
    assert load(single, "cap == 'a dog'") == "a"
    assert load(single, "cap.str.get(0) == 'a dog'") == "a"
    assert load(several, "cap.str.join(' ').str.contains('pup')") == "a"
    assert load(several, "cap.str.get(0).str.contains('cap')") == "b"
    assert load(several, lambda rows: rows["cap"].map(len) == 2) == "a"
    with pytest.raises(zoo.OptionError, match="'cap' holds lists; write cap.str.get"):
        load(several, "cap.str.contains('dog', na=False)")
    if table.endswith("jsonl"):
        assert load([["a dog", "a pup"], "a cat"], "cap.str.get(0) == 'a cat'") == "b"


def test_where_follows_the_rows_that_a_dataset_keeps(root):
    assert names(zoo.load("kinetics400", root, classes=["zumba"], where="score > 5")) == "d"
    write(
        root / "train.csv",
        "path,split,score\na.mp4,val,1\nb.mp4,train,1\nc.mp4,train,\nd.mp4,train,2\n",
    )
    assert names(zoo.load("clips", root, split="train", where="score < 2")) == "b"


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("scor > 5", "scor.*the columns are: .*score"),
        ("score >", "the columns are"),
        ("score", "True or False for each of 4 rows, not .* values"),
        ("score = 3", "compare with =="),
        ("score > 99", "leaves no rows"),
        (lambda table: table[table["score"] > 5], "True or False"),
        (lambda table: True, "True or False"),
        ([True] * 4, "select takes a mask"),
    ],
)
def test_a_wrong_where(root, where, message):
    with pytest.raises(zoo.OptionError, match=message):
        zoo.load("t2v", root, where=where)


def test_a_function_as_where_does_not_reach_the_workers(root):
    dataset = zoo.load("t2v", root, where=lambda table: table["score"] < 5, **TINY)
    (batch,) = zoo.loader(dataset, num_workers=1, multiprocessing_context="forkserver")
    assert batch["caption"] == ["b moves"]
    with pytest.raises(zoo.OptionError, match="lost its options"):
        pickle.loads(pickle.dumps(dataset)).with_options(size=8)


STRETCHES = (
    "path,start,end,score\na.mp4,0,1,1\na.mp4,1,2,9\nb.mp4,0,1,1\na.mp4,2,3,8\nc.mp4,0,1,9\n"
)


@pytest.mark.parametrize("as_a_dataset", [False, True])
def test_a_copy_keeps_the_rows_and_not_the_query(root, tmp_path, as_a_dataset):
    write(root / "train.csv", STRETCHES)
    out, options = tmp_path / "copy", {"scale": 16, **TINY}
    if as_a_dataset:
        zoo.prepare(zoo.load("clips", root, **options).select([1, 3, 4]), out, workers=1)
    else:
        zoo.prepare("clips", root, out, where="score > 5", workers=1, **options)
    manifest = (out / "zoo-prepared.json").read_text()
    assert (json.loads(manifest)["version"], "score" in manifest) == (4, False)
    dataset = zoo.load("clips", out, **options)
    assert (names(dataset), dataset.table["score"].tolist()) == ("aac", [9, 8, 9])
    assert names(dataset.select([2, 0]).with_options(augment=False)) == "ca"
    assert names(zoo.load("clips", out, where="score < 9", **options)) == "a"


def test_a_copy_does_not_remember_caption_dropout(root, tmp_path):
    out = zoo.prepare(
        "t2v", root, tmp_path / "copy", where="score < 8", caption_dropout=1, workers=1, **TINY
    )
    assert [x["caption"] for x in zoo.load("t2v", out, **TINY)] == ["b moves", "c moves"]


def test_a_copy_of_version_2_always_opens():
    dataset = zoo.load("clips", REPO / "tests/prepared-v2", scale=16, augment=False, **TINY)
    assert [(x["path"][-5], x["score"], x["frame_indices"][0] // 30) for x in dataset] == [
        ("a", 9, 1),
        ("a", 8, 2),
        ("c", 9, 0),
    ]


@pytest.mark.parametrize(
    "chosen",
    [[1, 3], range(1, 4, 2), (1, -1), slice(1, None, 2), torch.tensor([1, 3]), [False, True] * 2,
     np.arange(4) % 2 == 1, pd.Series([None, True, False, True], dtype="boolean")],
)  # fmt: skip
def test_select(chosen):
    dataset = rows(4).select(chosen)
    assert [(x["id"], x["index"]) for x in dataset] == [("a1", 0), ("a3", 1)]
    assert dataset.select([1]).table["id"].tolist() == ["a3"]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ([4], "no row 4"),
        ([True], "1 entries"),
        ([0.5], "row numbers"),
        (2, "row numbers"),
    ],
)
def test_a_wrong_selection(chosen, message):
    with pytest.raises(zoo.OptionError, match=message):
        rows(4).select(chosen)


def test_replacements_stay_inside_a_selection(root):
    write(root / "b.mp4", "junk")
    dataset = zoo.load("t2v", root, on_error="replace", **TINY).select([1, 3])
    with one_warning("b.mp4"):
        assert {dataset[0]["caption"] for _ in range(10)} == {"d moves"}


@given(st.lists(st.integers(1, 9), min_size=2, max_size=4), st.integers(4, 200), st.integers(0, 9))
def test_split_covers_in_the_shares(weights, count, seed):
    shares = np.array(weights) / sum(weights)
    parts = [x.table["id"].tolist() for x in rows(count).split(*shares, seed=seed)]
    assert sorted(itertools.chain(*parts)) == sorted(f"a{n}" for n in range(count))
    assert min(map(len, parts)) >= 1
    assert (shares * count).min() < 1 or np.abs([*map(len, parts)] - shares * count).max() < 1


@given(st.lists(st.integers(1, 30), min_size=2, max_size=9), st.integers(1, 9), st.integers(0, 9))
def test_split_by_a_column_is_as_near_as_any(sizes, tenths, seed):
    groups = np.random.default_rng(0).permutation(np.repeat(range(len(sizes)), sizes)).tolist()
    first, second = rows(sum(sizes), group=groups).split(
        tenths / 10, 1 - tenths / 10, by="group", seed=seed
    )
    assert not set(first.table["group"]) & set(second.table["group"])
    assert len(first) + len(second) == sum(sizes)
    possible = {sum(x) for n in range(1, len(sizes)) for x in itertools.combinations(sizes, n)}
    distance = lambda size: abs(size - sum(sizes) * tenths / 10)  # noqa: E731
    assert distance(len(first)) <= min(map(distance, possible)) + 1e-9


def test_a_split_depends_on_its_seed_alone(root):
    def held_out(seed):
        return rows(40).split(0.9, 0.1, seed=seed)[1].table["id"].tolist()

    assert held_out(0) == held_out(0) != held_out(1)
    assert sorted(map(names, zoo.load("t2v", root).split(0.5, 0.5, by="label"))) == ["ac", "bd"]


@pytest.mark.parametrize(
    ("shares", "by", "message"),
    [((0.9, 0.2), None, "add up to 1.1"), ((1,), None, "two shares"), ((1, 0), None, "above 0"),
     ((0.5, 0.5), "grup", "did you mean 'group'"), ((0.5, 0.5), "group", "too few")],
)  # fmt: skip
def test_a_wrong_split(shares, by, message):
    with pytest.raises(zoo.OptionError, match=message):
        rows(4, group=[0] * 4).split(*shares, by=by)


@pytest.mark.parametrize("moved", [copy.copy, copy.deepcopy, lambda x: x])
def test_with_options_keeps_the_rows(root, moved):
    train = zoo.load("clips", root, where="score > 5", seed=0, **TINY).select([2, 0])
    val, plain = (
        moved(train).with_options(augment=False),
        zoo.load("clips", root, augment=False, **TINY),
    )
    assert names(val) == "da"
    assert torch.equal(val[0]["video"], plain[3]["video"])
    assert not torch.equal(train[0]["video"], plain[3]["video"])
    assert "shuffle=False" in repr(zoo.loader(val))
    assert val.with_options(transform=zoo.transform("resize", size=8))[0]["video"].shape == (
        3,
        2,
        8,
        8,
    )


def test_with_options_and_windows(root):
    windows = zoo.load("clips", root, **TINY).select([3, 1]).with_options(window_frames=40)
    some = windows.select([3, 0, 1]).select([0, 1]).with_options(augment=False)
    assert (names(some), some.table["frame_range"].tolist()) == ("bd", [[40, 80], [0, 40]])
    assert names(windows.with_options(window_frames=None)) == "db"
    with pytest.raises(zoo.OptionError, match="window_hop chooses"):
        some.with_options(window_hop=10)


def test_with_options_never_changes_the_rows(kinetics, tmp_path):
    dataset = zoo.load("kinetics400", shutil.copytree(kinetics, tmp_path / "k"), limit=2)
    for options, message in (
        ({"split": "val"}, "same rows"),
        ({"limit": 1}, "keeps the rows"),
        ({"siz": 1}, "'size'"),
    ):
        with pytest.raises(zoo.OptionError, match=message):
            dataset.with_options(**options)
    (tmp_path / "k/train/abseiling/00.mp4").unlink()
    with pytest.raises(zoo.OptionError, match="files or its table have changed"):
        dataset.with_options(augment=False)


def test_with_options_refuses_a_table_whose_segments_were_reordered(root):
    write(root / "train.csv", "path,start,end\na.mp4,0,1\na.mp4,1,2\n")
    first = zoo.load("clips", root).select([0])
    write(root / "train.csv", "path,start,end\na.mp4,1,2\na.mp4,0,1\n")
    with pytest.raises(zoo.OptionError, match="reordered"):
        first.with_options(size=8)


def test_with_options_changes_class_ids_only_on_request(root):
    train = zoo.load("clips", root)
    assert train.with_options(classmap=["zumba", "yoga"]).table["label"].tolist() == [1, 0, 1, 0]
    write(root / "train.csv", TABLE.replace("zumba", "aerobics"))
    with pytest.raises(zoo.OptionError, match="classes of clips have changed"):
        train.with_options(augment=False)


def test_a_new_column_cannot_contradict_its_row(root):
    dataset = zoo.load("clips", root, **TINY).select([0])
    for name, message in (("label", "together"), ("label_name", "together"), ("start", "cannot")):
        with pytest.raises(zoo.OptionError, match=message):
            dataset.with_columns({name: [1]})
    sample = dataset.with_columns({"label": [1], "label_name": ["zumba"]}).with_options(size=8)[0]
    assert (sample["label"], sample["label_name"]) == (1, "zumba")


def test_check_takes_only_the_chosen_rows(root):
    for name in "ab":
        write(root / f"{name}.mp4", f"junk {name}")
    dataset = zoo.load("t2v", root, **TINY)
    for report in (
        zoo.check(dataset.select([1, 2]), workers=1),
        zoo.check("t2v", root, where="score < 8", workers=1),
    ):
        assert ([x.path[-5] for x in report.problems], report.summary["files"]) == (["b"], 2)
    with pytest.raises(zoo.OptionError, match="with_options"):
        zoo.check(dataset, size=8)


def kept(tmp_path, cells, where):
    table = pd.DataFrame({"path": "a.mp4", "n": range(len(cells)), "x": cells})
    table.to_csv(tmp_path / "table.csv", index=False)
    return zoo.load("clips", tmp_path, where=where, missing="unchecked").table["n"].tolist()


@pytest.mark.parametrize(
    ("cells", "where", "expected"),
    [
        (["True", "False"], "x != True", [1]),
        (["TRUE", "false"], "x == False", [1]),
        (["yes", "no"], "not x", [1]),
        (["True", "False"], "~x", [1]),
        (["True", "False"], "x", [0]),
        (["True", "False"], "x == 1", [0]),
        (["True", "False"], "x == 'True'", [0]),
        (["True", "False"], lambda table: table["x"] != True, [1]),  # noqa: E712
        (["TRUE", "", "FALSE"], "x != True", [1, 2]),
        (["TRUE", ""], "not (x == True)", [1]),
        (["0.50", "", "0.25"], "x != 0.5", [1, 2]),
        (["1", "", "2"], "x != 1", [1, 2]),
        (["TRUE", "", "FALSE"], lambda table: ~table["x"].astype(bool), [1, 2]),
        (["0.50", "10.00", "9.00"], lambda table: table["x"] == table["x"].max(), [1]),
        (["0.50", "10.00", "9.00"], lambda table: table["x"] > table["x"].quantile(0.4), [1, 2]),
        (["0.00", "0.25"], "x != 0", [1]),
        (["0.50", "10.00", "9.00"], "x > 2", [1, 2]),
        (["0.50", "10.00", "9.00"], "x * 2 > n + 17", [1]),
        (["007", "8"], "x in [7]", [0]),
        (["007", "7"], "x == '007'", [0]),
        (["1", "0", "NA"], "x == 0", [1]),
        ([1, 0], "x != '1'", [1]),
        ([1, 0, 2], "x not in ['1', '2']", [1]),
    ],
)
def test_where_compares_by_value(tmp_path, cells, where, expected):
    assert kept(tmp_path, cells, where) == expected


@pytest.mark.parametrize(("cells", "where"), [(["1", "maybe"], "x != 1"), ([1, 0], "x != 'maybe'")])
def test_where_refuses_text_against_a_number(tmp_path, cells, where):
    with pytest.raises(zoo.OptionError, match="'x'.*'maybe'"):
        kept(tmp_path, cells, where)


@pytest.mark.parametrize("name", ["clips", "t2v", "unified", "video-folder"])
def test_the_test_rows_of_a_table_of_all_splits_are_an_evaluation(tmp_path, place, name):
    lines = [f"{x}.mp4,yoga,a dog,{'Train' if x == 'a' else 'Test'}\n" for x in "abcd"]
    write(tmp_path / "data/metadata.csv", "path,label,caption,Split\n" + "".join(lines))
    root = place(tmp_path / "data", *(f"{x}.mp4" for x in "abcd"))
    options = {"num_frames": 1, "seed": 0} | ({} if name == "unified" else {"size": 16})
    whole = zoo.load(name, root, **options)
    fixed = whole.with_options(augment=False)

    def handed(dataset):
        loaders = (zoo.loader(dataset, None, rank=rank, world_size=2) for rank in (0, 1))
        return sorted((x for loader in loaders for x in loader), key=lambda x: x["index"])

    chosen = zoo.load(name, root, where="split == 'Test'", **options)
    selected = whole.select([1, 2, 3])
    for test in (chosen, selected, selected.with_options(seed=1)):
        assert [x["index"] for x in handed(test)] == [0, 1, 2]
        for n in range(3):
            assert test.plan(n).view == fixed.plan(n + 1).view
            assert list(test.plan(n).indices) == list(fixed.plan(n + 1).indices)
    assert len(handed(whole.select([0, 1, 2]))) == 2
    assert len(handed(chosen.with_options(augment=True))) == 2


@pytest.mark.parametrize(
    ("split", "shuffles"), [("trainval", True), ("train_1", True), ("unconstrained", False)]
)
@pytest.mark.slow
def test_a_split_that_is_named_for_training_is_shuffled(tmp_path, split, shuffles):
    table = pd.DataFrame({"path": list("abc"), "split": split})
    dataset = zoo.load("clips", tmp_path, metadata=table, split=split, missing="unchecked")
    assert zoo.loader(dataset).state_dict()["shuffle"] == shuffles


RANGES = st.tuples(st.sampled_from("abc"), st.integers(0, 20), st.integers(1, 5))


@given(st.lists(RANGES, max_size=20), st.integers(0, 99))
def test_by_default_no_frame_is_on_both_sides_of_a_split(stretches, seed):
    stretches = [*stretches, ("d", 0, 1), ("d", 1, 1)]
    table = pd.DataFrame(
        {"path": f"{name}.mp4", "frame_range": [start, start + count]}
        for name, start, count in stretches
    )
    recipe = zoo.Recipe(table=table, sampler=zoo.sampler("uniform", num_frames=1), transform=None)
    parts = zoo.load(recipe, "/", missing="unchecked").split(0.5, 0.5, seed=seed)
    first, second = (
        {(row.path, n) for row in part.table.itertuples() for n in range(*row.frame_range)}
        for part in parts
    )
    assert not first & second
    assert sum(map(len, parts)) == len(stretches)


def test_a_file_that_two_sources_of_a_mix_have_stays_on_one_side(kinetics):
    mixed = zoo.mix({name: zoo.load("kinetics400", kinetics) for name in "ab"})
    first, second = (set(part.table["path"]) for part in mixed.split(0.5, 0.5))
    assert (len(first), len(second), first & second) == (6, 6, set())
