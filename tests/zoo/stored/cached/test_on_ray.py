"""`zoo.cache` on a real local Ray. Its actors cannot import tests, so all that they run is local."""

import os
import time

import pytest
import torch

import zoo
from tests.zoo.processes.test_ray import address  # noqa: F401
from tests.zoo.stored.cached.support import samples, source
from zoo._stored.cached import store

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("address")]


def test_the_same_as_a_local_run(root, out, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "COMMIT_SECONDS", -1)
    built, journal = tmp_path / "built", out / "zoo-job.jsonl"

    class Model:
        def __init__(self):
            self.calls = 0
            with built.open("a") as file:
                file.write(f"{os.getpid()}\n")

        def __call__(self, video):
            self.calls += 1
            deadline = time.monotonic() + 20
            while self.calls == 9 and b"safetensors" not in journal.read_bytes():
                assert time.monotonic() < deadline, "earlier results have not reached the store"
                time.sleep(0.05)
            return video[:, :, ::2, ::4, ::4].to(torch.bfloat16)

    (root / "videos/3.mp4").write_bytes(b"junk")
    dataset = source(root, on_error="skip")
    with pytest.warns(zoo.ZooWarning, match=r"3\.mp4"):
        result = zoo.cache(dataset, {"latent": Model}, out, draws=2, ray=True, num_workers=1)
    (builder,) = built.read_text().split()
    assert builder != str(os.getpid())
    with pytest.warns(zoo.ZooWarning, match=r"3\.mp4"):
        local = zoo.cache(dataset, {"latent": Model}, tmp_path / "local", draws=2)
    assert samples(result) == samples(local)
    assert result.failures == local.failures
    assert result[0]["latent"].dtype == torch.bfloat16

    changed = {"latent": lambda video: video[:, :, ::2, ::4, ::4].to(torch.bfloat16) * 2}
    with pytest.raises(zoo.OptionError, match="'latent' no longer gives"):
        zoo.cache(dataset, changed, out, draws=2, ray=True)


def crash_on_the_first(sample, row, rng):
    if row["path"].endswith("0.mp4"):
        os._exit(3)
    return sample


def test_a_crash_is_a_bad_row_and_an_error_names_its_function(root, out):
    dataset = source(root, finish=crash_on_the_first, on_error="skip").select([0, 1])
    with pytest.raises(zoo.PluginError, match=r"'bad' failed on row 1 .*ZeroDivisionError"):
        zoo.cache(dataset, {"bad": lambda video: 1 / 0}, out, ray=True)


def test_a_function_that_always_kills_its_actor_ends_in_an_error(root, out, tmp_path):
    calls = tmp_path / "calls"

    def fatal(video):
        with calls.open("a") as file:
            file.write("x")
        os._exit(3)

    words = r"'fatal' failed on row 0 \(.*0\.mp4\), row 1 \(.*1\.mp4\): its Ray worker died 3 times"
    with pytest.raises(zoo.PluginError, match=words):
        zoo.cache(source(root).select([0, 1]), {"fatal": fatal}, out, ray=True)
    assert calls.read_text() == "xxx"
