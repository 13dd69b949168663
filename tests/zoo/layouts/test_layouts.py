"""`zoo.layouts`, as the author of a dataset calls it. The datasets' tests cover the layouts."""

from pathlib import Path

import pytest

import zoo
from tests.support import write
from zoo.layouts import ClassMap, Folder, Split, Table, best_folder, read_list


def test_paths_and_lists_are_taken(tmp_path):
    write(tmp_path / "videos/a.mp4")
    table = Table.read(write(tmp_path / "t.csv", "path,Score\na.mp4,3\n"))
    assert table.parsed("SCORE", str).tolist() == ["3"]
    root = Folder(tmp_path)
    best = best_folder([root, root / "absent", root / Path("videos")], ["a.mp4"])
    assert best.locate_all(["a.mp4"]).tolist() == [str(tmp_path / "videos/a.mp4")]
    assert best_folder([root], ["b.mp4"]) is None
    assert Path(root) == tmp_path


def test_a_split_with_its_own_words_and_a_chosen_list(tmp_path):
    write(tmp_path / "mine_val/a.mp4")
    write(tmp_path / "lists/val.txt", "a.mp4 1\n")
    split = Split(Folder(tmp_path), None, "lists/val.txt", words="mine")
    assert (split.name, split.videos()) == ("val", ["a.mp4"])
    clips = read_list(split, split.tables(), ClassMap(["no", "yes"]))
    assert clips.to_dict("records") == [{"path": str(tmp_path / "mine_val/a.mp4"), "label": 1}]
    with pytest.raises(zoo.MetadataError, match="no list of the split 'val'"):
        read_list(split, [], ClassMap(["no"]))


@pytest.mark.parametrize("names", [[], ["a", "b", "a"]])
def test_classes_that_cannot_be_numbered(names):
    with pytest.raises(zoo.OptionError, match="each name only once"):
        ClassMap(names)
