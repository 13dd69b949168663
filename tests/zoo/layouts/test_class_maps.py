import json
import unicodedata

import pandas as pd
import pytest

import zoo
from tests.support import frame_folder, one_warning, write
from zoo.layouts import ClassMap, Folder

NAMES = ["air drumming", "image", "video"]
IDS = {name: number for number, name in enumerate(NAMES)}


def lines(form, first=0):
    return "".join(form.format(id=n, name=name) + "\n" for n, name in enumerate(NAMES, first))


def names_in(folder, name, content):
    return ClassMap.read(Folder(folder), write(folder / name, content)).names


FORMS = ["{name}", "{id},{name}", "{name},{id}", "{id}\t{name}", "{name};{id}", "{id} {name}"]
FORMS += ["{name} {id}", "{id}:{name}", "{id}: {name}", "{id}. {name}", "{id}.0,{name}"]
FORMS += ['"{name}", {id}', "{id},{name},a note", "{name},{id},999"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("above", ["", "# My classes\n\n", "header"])
@pytest.mark.parametrize("name", ["c.txt", "c.csv", "c.names"])
def test_lines(tmp_path, name, form, above):
    if above == "header":
        above = form.replace(".0", "").replace("999", "count").format(id="id", name="name") + "\n"
    assert names_in(tmp_path, name, (above + lines(form)).replace("\n", "\r\n")) == NAMES


@pytest.mark.parametrize(
    "value",
    [
        NAMES,
        IDS,
        dict(enumerate(NAMES)),
        {name: float(number) for name, number in reversed(IDS.items())},
        {"architectures": ["VideoMAE"], "id2label": dict(enumerate(NAMES)), "label2id": IDS},
        {"classes": NAMES},
        {"version": 2, "categories": [{"id": n, "name": x} for x, n in reversed(IDS.items())]},
        [{"count": 9, "label": x, "class_id": n} for x, n in IDS.items()],
        {"name": NAMES[::-1], "id": [2, 1, 0]},
        {"name": dict(enumerate(NAMES[::-1])), "id": dict(enumerate([2, 1, 0]))},
        {n: ["n0144", x] for x, n in IDS.items()},
        {x: {"id": n} for x, n in IDS.items()},
        [list(pair) for pair in IDS.items()],
    ],
    ids=lambda value: json.dumps(value)[:30],
)
def test_json(tmp_path, value):
    assert names_in(tmp_path, "c.json", json.dumps(value)) == NAMES


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("columns", [["name"], ["id", "name"], ["name", "note", "id"]])
def test_what_pandas_writes(tmp_path, columns, header):
    table = pd.DataFrame({"name": NAMES, "note": "x", "id": range(3)})[columns]
    table.to_excel(tmp_path / "c.xlsx", index=False, header=header)
    table.to_csv(tmp_path / "c.csv", header=header)
    table.to_parquet(tmp_path / "c.parquet")
    for name in ("c.xlsx", "c.csv", "c.parquet"):
        assert ClassMap.read(Folder(tmp_path), name).names == NAMES


@pytest.mark.parametrize(
    "names",
    [["tench, Tinca tinca", "goldfish"], ["3 point shot", "360 flip", "dunk"], ["#a", "#b"]],
)
def test_names_that_look_like_something_else(tmp_path, names):
    assert names_in(tmp_path, "c.txt", "\n".join(names)) == names


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("c.txt", "0 a\nb\n2 c\n", "line 2: 'b' has no id"),
        ("c.txt", "a\n1 b\n2 c\n", "line 1: 'a' has no id"),
        ("c.csv", "id,name\n0,a\n,b\n2,c\n", "id"),
        ("c.csv", "a,0\nb,x\n", "id"),
        ("c.csv", "n/a,cat\n1,dog\n2,ant\n", "neither a class"),
        ("c.txt", "a\nb\na\n", "two ids"),
        ("c.json", '{"a": 0, "a": 1}', "two ids"),
        ("c.json", '{"a": 0.5}', "integer"),
        ("c.json", "7", "names and ids"),
        ("c.txt", "\n", "no class"),
        ("c.yaml", "nc: 2\nnames: [cat, dog]\n", "YAML"),
    ],
)
def test_what_is_unclear_is_an_error(tmp_path, name, text, cause):
    with pytest.raises(zoo.MetadataError, match=f"{name}.*{cause}"):
        names_in(tmp_path, name, text)


@pytest.mark.parametrize("text", ["action\ncomedy\n", "sport\na\nb\nc\n", "book\nname\ngo\n"])
def test_a_first_line_that_could_be_a_header(tmp_path, text):
    with pytest.raises(zoo.MetadataError, match="could be a header or class 0"):
        names_in(tmp_path, "c.csv", text)
    assert names_in(tmp_path, "c.csv", f"name\n{text}") == text.split()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.csv", ",class,target\n0,dog,1\n1,cat,0\n"),
        ("c.csv", "name,count\ncat,120\ndog,7\n"),
        ("c.txt", '{\n "cat": 0,\n "dog": 1\n}'),
        ("c.json", '{"images": [{"id": 0, "name": "a.jpg"}], "categories": ["cat", "dog"]}'),
    ],
)
def test_numbers_and_lists_that_are_not_the_classes(tmp_path, name, text):
    assert names_in(tmp_path, name, text) == ["cat", "dog"]


def test_either_unicode_form():
    assert ClassMap(["cafe", "café"]).id_of(unicodedata.normalize("NFD", "café")) == 1


def labelled(root, **options):
    table = zoo.load("kinetics400", root, **options).table
    return list(zip(table["label"], table["label_name"]))


UCF = ["ApplyEyeMakeup", "BabyCrawling", "YoYo"]


@pytest.mark.parametrize("label", [" {one}", " {zero}", ""])
@pytest.mark.parametrize("options", [{}, {"classmap": "classInd.txt"}])
def test_a_map_that_counts_from_one(tmp_path, place, label, options):
    place(tmp_path, *(f"{name}/v.avi" for name in UCF))
    write(tmp_path / "classInd.txt", "".join(f"{n} {x}\r\n" for n, x in enumerate(UCF, 1)))
    rows = (f"{x}/v.avi{label.format(one=n + 1, zero=n)}\r\n" for n, x in enumerate(UCF))
    write(tmp_path / "trainlist01.txt", "".join(rows))
    with one_warning("classInd.txt counts its classes from 1"):
        assert labelled(tmp_path, annotations="trainlist01.txt", **options) == list(enumerate(UCF))


@pytest.mark.parametrize("folders", [UCF[:2], ["", "", ""]])
def test_a_list_that_counts_from_one(tmp_path, place, folders):
    paths = [f"{name}/{n}.avi".lstrip("/") for n, name in enumerate(folders)]
    write(
        place(tmp_path, *paths) / "train.txt", "".join(f"{x} {n}\n" for n, x in enumerate(paths, 1))
    )
    with one_warning("train.txt counts its classes from 1"):
        assert labelled(tmp_path, classmap=UCF) == list(enumerate(UCF))[: len(paths)]


def test_a_list_of_other_classes_is_not_silently_given_kinetics_names(tmp_path, place):
    write(place(tmp_path, "Cats/a.mp4", "Dogs/a.mp4") / "train.txt", "Cats/a.mp4 0\nDogs/a.mp4 1\n")
    with pytest.raises(zoo.ZooError, match="not classes of Kinetics.*classmap="):
        labelled(tmp_path)


def test_a_class_map_beside_a_list(tmp_path, place):
    write(place(tmp_path, "train/a.mp4") / "train.txt", "train/a.mp4 0\n")
    write(tmp_path / "label_map.txt", "abseiling\nair drumming\n")
    assert labelled(tmp_path) == [(0, "abseiling")]
    write(tmp_path / "label_map.txt", "1 cat\n2 dog\n")
    with pytest.raises(zoo.ZooError, match="label_map.txt has other classes.*classmap="):
        labelled(tmp_path)


def test_which_column_is_the_label(tmp_path, place):
    write(place(tmp_path, "a.mp4") / "train.csv", "id,path,action\n1,a.mp4,zumba\n")
    assert labelled(tmp_path) == [(399, "zumba")]
    write(tmp_path / "train.csv", "path,what\na.mp4,zumba\n")
    with pytest.raises(zoo.ZooError, match="no column of labels.*columns="):
        labelled(tmp_path)
    assert labelled(tmp_path, columns={"label": "what"}) == [(399, "zumba")]


@pytest.mark.parametrize("listed", [False, True])
def test_a_clip_outside_the_class_folders(tmp_path, place, listed):
    place(tmp_path, "val/zumba/a.mp4", "val/b.mp4")
    if listed:
        write(tmp_path / "val.txt", "zumba/a.mp4\nb.mp4")
    with pytest.raises(zoo.MetadataError, match="no class folder.*where='label >= 0'"):
        labelled(tmp_path)
    assert labelled(tmp_path, where="label >= 0") == [(399, "zumba")]


def test_two_lists_of_one_split(tmp_path, place):
    write(place(tmp_path, "a.mp4") / "val.txt", "a.mp4 399\n")
    write(tmp_path / "val.csv", "path,label\na.mp4,zumba\n")
    assert labelled(tmp_path) == [(399, "zumba")]
    write(tmp_path / "val.csv", "path,label\na.mp4,398\n")
    with pytest.raises(zoo.OptionError, match="val.csv and .*val.txt differ.*annotations="):
        labelled(tmp_path)
    assert labelled(tmp_path, annotations="val.csv") == [(398, "yoga")]


def test_bare_paths_are_labelled_by_their_folders(tmp_path, place):
    write(
        place(tmp_path, "val/zumba/a.mp4", "val/yoga/a.mp4") / "val.txt", "zumba/a.mp4\nyoga/a.mp4"
    )
    assert labelled(tmp_path) == [(399, "zumba"), (398, "yoga")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("long 2 4 7\nlong 8 4 9\n", [([2, 6], 7), ([8, 12], 9)]),
        ("take 2 0 4 7\n", [([0, 4], 7)]),
        ("take 2 12 7\nlong 12 9\n", [([0, 12], 7), ([0, 12], 9)]),
        ("long\t2\t4\t7\nlong\t8\t4\t9\n", [([2, 6], 7), ([8, 12], 9)]),
    ],
)
def test_lists_of_frames_with_offsets(tmp_path, text, expected):
    for name in ("long", "take 2"):
        frame_folder(tmp_path / "rawframes_val" / name, range(12))
    write(tmp_path / "val_list_rawframes.txt", text)
    table = zoo.load("kinetics400", tmp_path).table
    assert list(zip(table["frame_range"], table["label"])) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a 6 1 3 5\nb 6 2\n", [[1, 3, 5], [2]]),
        ("a 6 1 3\nb 6 2 4\n", [[1, 3], [2, 4]]),
        ("a.mp4 1 3 5\nb.mp4 2\n", [[1, 3, 5], [2]]),
    ],
)
def test_several_labels(tmp_path, place, text, expected):
    for name in "ab":
        frame_folder(tmp_path / name, range(6))
    write(place(tmp_path, "a.mp4", "b.mp4") / "val.txt", text)
    with one_warning("several labels"):
        dataset = zoo.load("kinetics400", tmp_path, scale=32, size=32)
    (batch,) = zoo.loader(dataset, 2)
    assert batch["label"] == expected
    assert batch["label_name"][1][0] == "answering questions"
    with one_warning("several labels"):
        assert zoo.load("kinetics400", tmp_path, classes=2).table["label"].tolist() == expected[:1]


def test_a_tables_frame_range(tmp_path, place):
    write(place(tmp_path, "a.mp4") / "val.csv", 'path,label,frame_range\na.mp4,3,"[10, 14]"\n')
    whole = zoo.sampler("uniform", num_frames=4)
    assert zoo.load("kinetics400", tmp_path, sampler=whole)[0]["frame_indices"].tolist() == [
        10,
        11,
        12,
        13,
    ]


def test_a_count_above_the_folders_is_an_error(tmp_path):
    frame_folder(tmp_path / "a", range(4))
    dataset = zoo.load(
        "kinetics400", write(tmp_path / "val.txt", "a 60 3\n").parent, scale=32, size=32
    )
    with pytest.raises(zoo.MetadataError, match="frames 0 to 60, but it has 4"):
        dataset[0]
