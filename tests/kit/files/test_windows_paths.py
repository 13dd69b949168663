"""The path functions, with Windows' rules in place of this system's."""

import ntpath
import os
from types import SimpleNamespace

import pandas as pd
import pytest

from zoo_kit.files import _paths as paths


@pytest.fixture(autouse=True)
def _windows(monkeypatch):
    monkeypatch.setattr(paths, "os", SimpleNamespace(path=ntpath, sep="\\", fspath=os.fspath))


@pytest.mark.parametrize(
    "spelling",
    [r"C:\my data\k400", "C:/my data/k400/", r"C:\my data\x\..\k400", "file:///C:/my%20data/k400"],
)
def test_every_spelling_of_a_folder_is_one_path(spelling):
    assert paths.absolute(spelling) == "C:/my data/k400"


@pytest.mark.parametrize("root", [r"C:\data", r"\\server\share\data"])
def test_every_spelling_of_a_file_is_found_under_its_root(root):
    names = ["a/b.mp4", r"a\b.mp4", r".\a\b.mp4", rf"{root}\a\b.mp4"]
    folder = paths.absolute(root)
    joined = [paths.join(folder, name) for name in names]
    assert paths.join_all(folder, pd.Series(names)).tolist() == joined
    for path in (*joined, paths.absolute(names[-1])):
        assert paths.relative(path, folder) == "a/b.mp4"
        assert (paths.name(path), paths.parent(path)) == ("b.mp4", f"{folder}/a")
