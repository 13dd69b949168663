"""The example package and the tutorial, installed by pip and used as their readers would."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest

from tests.support import REPO, python, write
from tests.test_one_api import private_names
from zoo.testing import numbered_frames

EXAMPLE = REPO / "docs" / "examples" / "plugin"


def succeed(*arguments, site, cwd):
    result = python(*arguments, env={"PYTHONPATH": str(site), "COLUMNS": "120"}, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pip_install(source, site):
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"]
    command = ["-m", "pip", "install", *offline, "--upgrade", "--target", site, source]
    succeed(*command, site=site, cwd=source)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    pip_install(shutil.copytree(EXAMPLE, folder / "source"), folder / "site")
    return folder / "site"


def test_list_shows_a_part_of_each_kind_and_imports_none(site):
    result = python("-v", "-m", "zoo", "list", "--json", env={"PYTHONPATH": str(site)})
    found = {
        kind: [entry["name"] for entry in entries if entry["package"] == "zoo-lab"]
        for kind, entries in json.loads(result.stdout).items()
    }
    assert {kind: names for kind, names in found.items() if names} == {
        "datasets": ["lab-clips"],
        "readers": ["npy"],
        "samplers": ["lab-segments"],
        "transforms": ["zoom"],
        "label_loaders": ["toml"],
        "archives": ["hdf5"],
    }
    assert re.findall(r"^import '(zoo_lab[^']*|torch|pandas)'", result.stderr, re.M) == ["zoo_lab"]


LOAD = """
import torch, zoo

if __name__ == "__main__":
    dataset = zoo.load("lab-clips", root=".", num_frames=4, size=32, seed=1)
    loader = torch.utils.data.DataLoader(dataset, 2, num_workers=1, multiprocessing_context="spawn")
    (batch,) = loader
    print(tuple(batch["video"].shape), batch["label"].tolist())
    print((batch["frame_indices"] // 5).tolist(), batch["video"][1].equal(dataset[1]["video"]))
"""


@pytest.mark.slow
def test_all_five_parts_work_in_a_spawned_worker(site, tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", numbered_frames(20))
    rows = '[[clips]]\npath = "a.npy"\nlabel = 5\n[[clips]]\npath = "b.npy"\nlabel = 6\n'
    write(tmp_path / "clips.toml", rows)
    output = succeed(write(tmp_path / "train.py", LOAD), site=site, cwd=tmp_path)
    assert output.splitlines() == ["(2, 3, 4, 32, 32) [5, 6]", "[[0, 1, 2, 3], [0, 1, 2, 3]] True"]


@pytest.mark.slow
def test_its_own_tests_pass(site, tmp_path):
    """All but the slow one with a spawned worker, whose ground the test above covers."""
    shutil.copytree(EXAMPLE / "tests", tmp_path / "tests")
    output = succeed("-m", "pytest", "-v", "-k", "not spawned", site=site, cwd=tmp_path)
    passed = set(re.findall(r"::Test(\w+)::.* PASSED", output))
    assert passed == {"Npy", "Segments", "Zoom", "Toml", "Hdf5", "LabClips"}


def test_it_uses_only_public_names():
    sources = [path.read_text("utf-8") for path in (EXAMPLE / "zoo_lab").glob("*.py")]
    assert len(sources) == 7
    assert [name for source in sources for name in private_names(source)] == []


def tutorial_blocks():
    """Each code block of the tutorial: the line before it, its language and its text."""
    tutorial = (REPO / "docs" / "plugins.md").read_text("utf-8").partition("\n## Reference")[0]
    blocks = re.findall(r"^(?:(.+)\n\n)?```(\w+)\n((?s:.*?))^```$", tutorial, re.M)
    assert 2 * len(blocks) == tutorial.count("```") > 0
    return blocks


def run_session(text, project, site):
    """Runs the `$` lines. In the output that they show, `...` stands for anything."""
    pip_install(project, site)  # Each time, because an editable build would download a package.
    for step in text.split("$ ")[1:]:
        command, _, shown = step.partition("\n")
        if command not in ("pip install -e .", "pip install pytest"):
            program, *arguments = shlex.split(command)
            assert program == "python"
            output = succeed(*arguments, site=site, cwd=project)
            parts = [re.escape(" ".join(part.split())) for part in shown.split("...")]
            assert re.fullmatch(".*".join(parts), " ".join(output.split())), output


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    for caption, language, text in tutorial_blocks():
        if language == "console":
            run_session(text, project, site)
            continue
        named = re.fullmatch(r"(Add to )?`(.+)`:", caption)
        assert named, f"a block has no file's name above it:\n{text}"
        path = project / named[2]
        write(path, path.read_text("utf-8") + text if named[1] else text)
