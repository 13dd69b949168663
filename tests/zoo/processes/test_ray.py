"""On a real local Ray."""

import json
import sys

import numpy as np
import pytest

import zoo
from tests.support import cli, install_plugin, write
from tests.zoo.stored.test_prepare import contents
from tests.zoo.tools.test_check import ALL, faulty_kinetics, found
from zoo._tools import demo

KILLER = """
import multiprocessing, os, signal, zoo

def reader(path):
    if not os.path.exists(marker := os.path.join(os.path.dirname(path), "..", "killed")):
        open(marker, "w").close()
        os.kill(multiprocessing.parent_process().pid, signal.SIGKILL)  # The Ray worker.
    return zoo.open_video(path, "pyav", threads=1)

@zoo.hookimpl
def register_readers(register):
    register("killer", "killer:reader", extensions=[".kill"])
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install_plugin(site, "killer", KILLER)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv(
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"
        )  # Ray then calls this node 127.0.0.1.
        import ray

        context = ray.init(
            "local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1"
        )
        yield context.address_info["gcs_address"]
        ray.shutdown()


@pytest.mark.parametrize("name", ["kinetics400", "unified"])
@pytest.mark.slow
def test_to_ray_gives_the_same_samples(address, kinetics, tmp_path, name):
    if name == "unified":
        dataset = zoo.load(name, demo.write(tmp_path, name), seed=1)
    else:
        dataset = zoo.load(name, kinetics, seed=1, num_frames=2, scale=32, size=24)
    dataset.set_epoch(3)
    rows = sorted(zoo.to_ray(dataset).take_all(), key=lambda row: row["index"])
    for row, sample in zip(rows, dataset, strict=True):
        assert {key for key, value in row.items() if value is not None} == sample.keys()
        for key, value in sample.items():
            assert np.array_equal(row[key], value), key


@pytest.mark.slow
def test_to_ray_takes_a_mix_and_leaves_out_what_is_skipped(address, kinetics, tmp_path, place):
    root = place(tmp_path, "a.mp4", "b.mp4")
    write(root / "empty.mp4")
    own = zoo.load("video-folder", root, size=8, on_error="skip", seed=1)
    labelled = zoo.load("kinetics400", kinetics, limit=2, num_frames=2, scale=32, size=24, seed=1)
    mixed = zoo.mix({"own": own, "labelled": labelled})
    rows = sorted(zoo.to_ray(mixed).take_all(), key=lambda row: (row["source"], row["index"]))
    for row, sample in zip(rows, [labelled[0], labelled[1], own[0], own[1]], strict=True):
        assert (row["path"], row["label"]) == (sample["path"], sample.get("label"))
        assert np.array_equal(row["video"], sample["video"])


@pytest.mark.slow
def test_check_is_the_same(address, tmp_path):
    report = zoo.check("kinetics400", faulty_kinetics(tmp_path), ray=True)
    assert found(report) == ALL
    assert report == zoo.check("kinetics400", tmp_path)


@pytest.mark.slow
def test_the_same_results_when_a_worker_is_killed(address, tmp_path, place):
    root = place(tmp_path / "source", "a.mp4", "b.kill", "c.mp4")
    write(root / "empty.mp4")
    for command in (["check", "--json"], ["prepare", "--out"]):
        (tmp_path / "killed").unlink(missing_ok=True)
        outputs = []
        for out, flags in (("far", ["--ray", address]), ("near", [])):
            more = [tmp_path / out] * (command[0] == "prepare")
            result = cli(command[0], "video-folder", root, command[1], *more, *flags)
            assert result.returncode == (command[0] == "check"), result.stderr
            assert (tmp_path / "killed").exists()
            outputs.append(result.stdout)
        if command[0] == "check":
            assert json.loads(outputs[0]) == json.loads(outputs[1])
    assert contents(tmp_path / "far") == contents(tmp_path / "near")


def test_without_the_extra(kinetics, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    for call in (
        lambda: zoo.to_ray(zoo.load("kinetics400", kinetics)),
        lambda: zoo.check("t2v", kinetics, ray=True),
    ):
        with pytest.raises(zoo.PluginError, match=r"pip install '\.\[ray\]'"):
            call()
