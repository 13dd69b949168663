import json
import os

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from tests.support import REPO, cli, python, write
from zoo._cli import app
from zoo._cli.arguments import parse_options


def test_list_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "zoo", "list")
    imported = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "zoo_core" in imported
    assert not imported & {"torch", "av", "cv2", "decord", "pandas", "numpy", "pyarrow", "PIL"}
    assert result.stdout.index("kinetics400") < result.stdout.index("pyav")


def test_list_groups_datasets_by_task():
    words = [line.split()[0] for line in cli("list", "datasets").stdout.splitlines() if line]
    assert words[words.index("forgery") :][:5] == [
        "forgery",
        "celeb-df",
        "dfdc",
        "faceforensics",
        "robots",
    ]


def test_list_as_json():
    listed = json.loads(cli("list", "--json").stdout)
    kinds = ["datasets", "readers", "samplers", "transforms", "label_loaders", "archives"]
    assert list(listed) == [*kinds, "measures", "writers", "presets"]
    for kind, entries in listed.items():
        keys = {"name", "summary", "package", *["task"] * (kind == "datasets")}
        assert all(set(entry) == keys for entry in entries)
    assert list(json.loads(cli("list", "samplers", "--json").stdout)) == ["samplers"]


def test_info(kinetics):
    text = cli("info", "kinetics400", kinetics, "split=val", "num_frames=4").stdout
    for part in (
        "CVDF",
        "label_name",
        "https://",
        "per_class=None",
        "3 of 400",
        "(3, 4, 224, 224)",
    ):
        assert part in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["info", "kinetic400"], "did you mean 'kinetics400'"),
        (["info", "kinetics400", "/no/such/root"], "does not exist"),
        (["info", "kinetics400", ".", "size"], "key=value"),
        (["list", "reeders"], "did you mean 'readers'"),
        (["lsit"], "lsit"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_one_message_and_exit_2(words, message):
    result = cli(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_options_are_read_by_their_annotation():
    words = [
        "classes=yoga,air drumming",
        "size=112,96",
        "augment=false",
        "annotations=2024",
        "seed=none",
    ]
    assert parse_options("kinetics400", words) == {
        "classes": ["yoga", "air drumming"],
        "size": (112, 96),
        "augment": False,
        "annotations": "2024",
        "seed": None,
    }


@pytest.mark.slow
def test_demo(tmp_path):
    result = cli("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    listed = json.loads(cli("list", "--json").stdout)["datasets"]
    names = [entry["name"] for entry in listed if entry["package"] == "video-zoo"]
    names.remove("cache")  # It has no frames.
    lines = result.stdout.splitlines()
    assert sorted(line.split()[0] for line in lines[1:-3]) == sorted(names)
    assert max(map(len, lines)) <= 120
    sheet = np.asarray(Image.open(tmp_path / "zoo-demo/contact-sheet.png"))
    assert sheet.shape[0] <= 720
    assert sheet.shape[1] <= 1280
    assert (sheet.max(-1) < 200).mean() > 0.3


def test_demo_leaves_other_data_alone(tmp_path):
    write(tmp_path / "kinetics400/annotations/train.csv", "mine")
    assert cli("demo", tmp_path).returncode == 2
    assert (tmp_path / "kinetics400/annotations/train.csv").read_text() == "mine"


def test_info_shows_a_caches_outputs():
    words = ["info", "cache", str(REPO / "tests/cache-v1/cache")]
    lines = CliRunner().invoke(app, words, catch_exceptions=False).stdout.splitlines()
    assert ["latent", "bfloat16", "(3,", "4,", "2,", "4)"] in map(str.split, lines)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["bench"], "cache holds no media"),
        (["preview", "--out=out.png"], "no frames to show"),
        (["prepare", "--out=out"], "no videos to prepare"),
    ],
)
def test_commands_for_media_refuse_a_cache(tmp_path, monkeypatch, command, cause):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, [*command, "cache", str(REPO / "tests/cache-v1/cache")])
    assert cause in result.output + str(result.exception)
    assert result.exit_code
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
def test_bench_measures_and_restores_the_environment(tmp_path, place, monkeypatch):
    monkeypatch.setenv("ZOO_KEPT_READER_BYTES", "1000")
    root = place(tmp_path, "a.mp4")
    words = ["bench", "video-folder", str(root), "size=16", "reader=pyav", "--seconds=0.01"]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    for part in ("0 workers", "decoding and scaling", "a prepared copy loads"):
        assert part in result.stdout
    assert os.environ["ZOO_KEPT_READER_BYTES"] == "1000"
