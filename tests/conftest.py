import multiprocessing
import os
import shutil
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.servers import WebServer
from tests.support import encode, install_plugin, pattern
from zoo_core import _registry
from zoo_plugins.readers._pyav import indexed

settings.register_profile(
    "zoo", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("zoo")
torch.set_num_threads(1)
if "forkserver" in multiprocessing.get_all_start_methods():  # Saves each worker some seconds.
    multiprocessing.set_forkserver_preload(
        [
            *("pytest", "hypothesis", "zoo._loader.loader", "zoo._stored.prepared.prepare"),
            *("zoo._tools.check", "zoo.layouts", "zoo_plugins.readers._pyav.reader"),
        ]
    )


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv(
        "HF_HOME", os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def web(tmp_path):
    server = WebServer(tmp_path)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """80 frames of 48×64 in H.264, with B-frames and a keyframe every 24."""
    return encode(tmp_path_factory.mktemp("clip") / "clip.mp4", options={"g": "24", "bf": "3"})


@pytest.fixture
def place(clip):
    """Copies `clip` to each of some paths under a root."""

    def place(root, *names):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(clip, root / name)
        return root

    return place


@pytest.fixture(scope="session")
def kinetics(tmp_path_factory):
    """A root with 12 different clips for training and 3 for validation. Leave it unchanged."""
    root = tmp_path_factory.mktemp("kinetics")
    for split, count in (("train", 12), ("val", 3)):
        for number in range(count):
            folder = ("abseiling", "yoga", "zumba")[number % 3]
            frames = pattern(72, seed=number)
            encode(root / split / folder / f"{number:02}.mp4", frames, options={"g": "24"})
    return root


@pytest.fixture
def plugin(tmp_path_factory, monkeypatch):
    """Installs a plugin's source for one test, in this process and in its children."""
    folder = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    modules = []

    def install(package, source):
        install_plugin(folder, package, source)
        modules.append(package.replace("-", "_"))
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setattr(_registry, "_installed", None)

    yield install
    _registry._resolve.cache_clear()
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def decoded(monkeypatch):
    """The packets whose frames came out of the decoder."""
    numbers, feed = [], indexed._feed

    def counting(*arguments):
        for frame in feed(*arguments):
            numbers.append(frame.pts)
            yield frame

    monkeypatch.setattr(indexed, "_feed", counting)
    return numbers
