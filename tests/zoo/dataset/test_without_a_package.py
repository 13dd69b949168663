"""A dataset as a function, a recipe or a file, and whose option is whose."""

import json
import pickle
import sys
from functools import partial

import pandas as pd
import pytest

import zoo
from tests.support import cli, python, started_by, write

FILE = """
import pandas as pd
import zoo

print("a stray line")

def finish(sample, row, rng):
    return sample

def mine(root, *, side=16, quality="good", count=2, workers="many"):
    "Each row says what it was given."
    caption = f"{side} {quality} {count} {workers}"
    return zoo.Recipe(
        table=pd.DataFrame({"path": ["a.mp4"] * count, "caption": caption}),
        sampler=zoo.sampler("uniform", num_frames=2),
        transform=zoo.transform("resize", size=side),
        finish=finish,
    )
"""


def mine(root, *, side=16, quality="good", count=2):
    return zoo.Recipe(
        table=pd.DataFrame({"path": ["a.mp4"] * count, "caption": quality}),
        sampler=zoo.sampler("uniform", num_frames=2),
        transform=zoo.transform("resize", size=side),
    )


@pytest.fixture
def root(tmp_path, place):
    return place(tmp_path / "data", "a.mp4")


def test_a_function_or_a_recipe_takes_the_common_options(root):
    for dataset, name in ((mine, "mine"), (partial(mine, count=3), "mine"), (mine(root), "recipe")):
        loaded = pickle.loads(pickle.dumps(zoo.load(dataset, root, layout="T H W C", limit=1)))
        assert (loaded.name, len(loaded), loaded[0]["video"].shape) == (name, 1, (2, 16, 16, 3))
    with pytest.raises(zoo.OptionError, match="mine: unknown option 'sides' .did you mean 'side'"):
        zoo.load(mine, root, sides=8)
    with pytest.raises(zoo.OptionError, match="name, its function or a zoo.Recipe, not 3"):
        zoo.load(3, root)
    with pytest.raises(zoo.PluginError, match="gave NoneType, not a zoo.Recipe"):
        zoo.load(lambda root: None, root)


def test_the_tools_take_a_function_and_keep_its_options_apart(root, tmp_path):
    own = {"side": 24, "quality": "best", "count": 3}
    assert zoo.check(mine, root, options=own).summary["rows"] == {"all": 3}
    assert "mine: 1 of 3 samples" in repr(zoo.preview(mine, root, count=1, options=own))
    copy = zoo.prepare(mine, root, tmp_path / "copy", side=32, quality=30, options=own)
    manifest = json.loads((tmp_path / "copy/zoo-prepared.json").read_text())
    assert (manifest["settings"]["side"], manifest["settings"]["quality"]) == (32, 30)
    sample = zoo.load(mine, copy)[2]
    assert (sample["caption"], sample["video"].shape) == ("best", (3, 2, 24, 24))
    with pytest.raises(zoo.OptionError, match="repeats no option"):
        zoo.check(mine, root, limit=1, options={"limit": 2})


def test_a_datasets_own_option_wins_over_a_common_one(root):
    def declares(root, *, seed="a", layout="b", short="c", missing="d"):
        return mine(root, quality=seed + layout + short + missing)

    own = {"seed": "w", "layout": "x", "short": "y", "missing": "z"}
    sample = zoo.load(declares, root, output="pil", **own)[0]
    assert (sample["caption"], len(sample["video"])) == ("wxyz", 2)
    assert "1 of 2 samples" in repr(zoo.preview(declares, root, count=1, **own))


def test_a_function_that_takes_any_option_has_all_the_common_ones(root):
    def forwards(root, **options):
        return mine(root, **options)

    dataset = zoo.load(forwards, root, side=8, limit=1, views=2)
    assert (len(dataset), dataset[0]["video"].shape) == (1, (2, 3, 2, 8, 8))


def test_a_datasets_own_option_may_be_called_options(root):
    def takes_options(root, *, options):
        return mine(root, count=options["rows"])

    assert zoo.check(takes_options, root, options={"rows": 4}).summary["rows"] == {"all": 4}


def test_a_function_that_takes_any_option_keeps_options_too(root):
    seen = []

    def takes_any(root, **options):
        seen.append(options)
        return mine(root)

    for options in ("fast", {"a": 1}, {"side": 8}):
        zoo.preview(takes_any, root, options=options)
    assert seen == [{"options": "fast"}, {"options": {"a": 1}}, {"side": 8}]


@pytest.mark.slow
def test_the_commands_take_a_file(root, tmp_path):
    name = f"{write(tmp_path / 'my-data.py', FILE)}:mine"
    words = ["side=24", "quality=best", "count=3", "workers=few"]
    assert "Each row says" in cli("info", name, check=True).stdout
    shown = cli("preview", name, root, *words, "--count=1", "--out", tmp_path / "a.png", check=True)
    assert shown.stdout.count("24 best 3 few") == 1
    out = ["--out", tmp_path / "copy", "--side=32", "--quality=30", "--workers=1"]
    assert "zoo.load(mine, root=" in cli("prepare", name, root, *words, *out, check=True).stdout
    assert "'24 best 3 few'" in cli("info", name, tmp_path / "copy", check=True).stdout

    command = write(
        tmp_path / "run/cli.py", "from zoo._cli import main\nif __name__ == '__main__': main()"
    )
    result = python(*started_by("spawn", command), "check", name, root, *words, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["summary"]["rows"] == {"all": 3}


@pytest.mark.parametrize(
    ("file", "source", "name", "message"),
    [
        ("a.py", FILE, "b.py:mine", "b.py does not exist"),
        ("a.py", FILE, "a.py", "write a.py:FUNCTION"),
        ("a.py", FILE, "a.py:mien", "did you mean 'mine'"),
        ("a.py", "1 / 0", "a.py:mine", "cannot be imported: ZeroDivisionError"),
        ("json.py", FILE, "json.py:mine", "rename the file"),
    ],
)
def test_a_wrong_file(tmp_path, monkeypatch, file, source, name, message):
    from zoo._cli.arguments import dataset_named

    monkeypatch.chdir(write(tmp_path / file, source).parent)
    monkeypatch.syspath_prepend(tmp_path / "unused")  # So that the path is restored.
    try:
        with pytest.raises(zoo.ZooError, match=message):
            dataset_named(name)
    finally:
        sys.modules.pop("a", None)


LAMBDAS = """
import zoo

@zoo.hookimpl
def register_samplers(register):
    register("every", lambda step: lambda info, rng: list(range(0, info.num_frames, step)))

@zoo.hookimpl
def register_transforms(register):
    register("corner", lambda side: lambda frames, rng: frames[..., :side, :side])
"""


@pytest.mark.slow
def test_parts_that_are_lambdas_reach_a_spawned_worker(plugin, root):
    plugin("lambdas", LAMBDAS)
    parts = {"sampler": zoo.sampler("every", step=30), "transform": zoo.transform("corner", side=5)}
    dataset = zoo.load("video-folder", root, **parts)
    (batch,) = zoo.loader(dataset, num_workers=1, multiprocessing_context="spawn")
    assert (batch["frame_indices"].tolist(), batch["video"].shape) == (
        [[0, 30, 60]],
        (1, 3, 3, 5, 5),
    )


def test_a_part_keeps_its_mode_when_pickled():
    chain = zoo.transform("movie-scene")
    chain.eval()
    assert not pickle.loads(pickle.dumps(chain)).is_train
