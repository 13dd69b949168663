"""Several ranks share one run."""

import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
import pytest
import torch
import torch.distributed as dist

import zoo
from tests.zoo.stored.cached.ranks import on_ranks, outcome
from tests.zoo.stored.cached.support import Counted, latent, samples, source, text
from zoo._processes import team

pytestmark = pytest.mark.slow
FUNCTIONS = {"latent": latent, "text": text}


def test_ranks_share_whole_files_and_return_everything(root, out, tmp_path):
    table = pd.read_csv(root / "metadata.csv")
    halves = [table.assign(frame_idx=half) for half in ("0:12", "12:24")]
    pd.concat(halves).to_csv(root / "metadata.csv", index=False)
    (root / "videos/3.mp4").write_bytes(b"junk")
    score = {"mean": lambda video: video.flatten(1).mean(1)}

    def run(folder):
        warnings.simplefilter("ignore", zoo.ZooWarning)
        dataset, counted = source(root, on_error="skip", seed=0), Counted()
        cached = zoo.cache(dataset, counted.functions, folder / "a", batch_size=2, num_workers=1)
        videos = list(counted.videos)
        again = zoo.cache(dataset, counted.functions, folder / "a", verify=False)
        assert counted.videos == videos
        scored = zoo.annotate(dataset, score, folder / "b")
        return videos, [(samples(x), x.failures) for x in (cached, again, scored)]

    (first, of_first), (second, of_second) = on_ranks(2, lambda rank: run(out))
    videos, expected = run(tmp_path)
    assert of_first == of_second == expected
    assert [len(failures) for _, failures in expected] == [2, 2, 2]
    assert first
    assert second
    assert not set(first) & set(second)
    assert sorted(first + second) == sorted(videos)


def test_mistakes_are_errors_on_every_rank(root, out, tmp_path):
    def run(rank):
        dataset = source(root)
        zoo.cache(dataset, FUNCTIONS, out)
        zoo.cache(dataset, FUNCTIONS, tmp_path / "other")
        mixed = zoo.mix({"a": dataset, "b": dataset})
        calls = [
            (dataset, FUNCTIONS | {"latent": lambda video: latent(video) * 2}, out),
            (dataset, FUNCTIONS | {"latent": lambda video: latent(video) * (1 + rank)}, out),
            (dataset.select(list(range(rank, 6, 2))), FUNCTIONS, out),
            (source(root, stride=1 + rank), FUNCTIONS, out),
            ([dataset, mixed][rank], FUNCTIONS, out),
            (dataset, FUNCTIONS, [out, tmp_path / "other"][rank]),
            ([dataset, None][rank], FUNCTIONS, out),
        ]
        errors = [outcome(zoo.cache, *call) for call in calls]
        return errors, len(zoo.cache(dataset, FUNCTIONS, out))

    causes = [
        *["'latent' no longer gives"] * 2,
        *["different rows"] * 3,
        "one folder",
        "takes a dataset",
    ]
    for errors, length in on_ranks(2, run):
        assert length == 6
        for error, cause in zip(errors, causes, strict=True):
            assert error.startswith("OptionError")
            assert cause in error


@pytest.mark.parametrize("victim", [0, 1])
def test_an_error_stops_the_other_ranks_and_they_keep_their_work(root, out, victim):
    def run(rank):
        counted = Counted()

        def function(video, path):
            time.sleep(0.1)
            if rank == victim and counted.videos:
                raise ValueError("no good")
            return counted.latent(video, path)

        dataset = source(root)
        error = outcome(zoo.cache, dataset, {"latent": function}, out, draws=20)
        early = len(counted.videos)
        zoo.cache(dataset, {"latent": counted.latent}, out, draws=20, verify=False)
        return error, early, len(counted.videos)

    errors, early, in_all = zip(*on_ranks(3, run))
    assert all("'latent' failed" in error and "no good" in error for error in errors)
    assert max(early) < 40
    assert sum(in_all) == 6 * 20


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_error_that_is_not_ours_hangs_no_rank(root, out, kind):
    def run(rank):
        def progress(done, total):
            if rank == 1:
                raise kind("mine")

        try:
            zoo.cache(source(root), FUNCTIONS, out, progress=progress)
        except BaseException as error:
            dist.barrier()  # The rank lives on, and so does the script's own group.
            return type(error).__name__

    assert on_ranks(2, run) == ["RankFailed", kind.__name__]


def test_a_rank_that_calls_alone_is_told_why_it_waits(root, out, monkeypatch):
    monkeypatch.setattr(team, "_WARNING_SECONDS", 0.1)

    def run(rank):
        warning = outcome(zoo.cache, source(root), FUNCTIONS, out) if rank == 0 else None
        dist.barrier()
        return warning

    assert "ZooWarning: 1 of 2 ranks have made this call" in on_ranks(2, run)[0]


def under_torchrun(root, out):
    counted = Counted()
    results = [samples(zoo.cache(source(root), counted.functions, out / "a"))]
    videos = list(counted.videos)
    error = outcome(zoo.cache, source(root), {"bad": lambda video: 1 / 0}, out / "b")
    results.append(samples(zoo.cache(source(root), counted.functions, out / "a")))
    assert not dist.is_initialized()
    dist.init_process_group("gloo")
    results.append(samples(zoo.cache(source(root), FUNCTIONS, out / "c", num_workers=1)))
    total = torch.tensor(len(videos))
    dist.all_reduce(total)
    torch.save((results, error, len(videos), int(total)), out / f"{dist.get_rank()}.pt")
    dist.destroy_process_group()


def test_under_torchrun(root, out, tmp_path):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d",
              "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]  # fmt: skip
    command = [sys.executable, *launch, "-m", "tests.zoo.stored.cached.test_ranks", root, out]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, cwd=Path(__file__).parents[4], env=environment, timeout=200, check=True)
    expected = samples(zoo.cache(source(root), FUNCTIONS, tmp_path / "alone"))
    for rank in range(2):
        results, error, own, total = torch.load(out / f"{rank}.pt")
        assert results == [expected] * 3
        assert "'bad' failed" in error
        assert (own, total) == (3, 6)


if __name__ == "__main__":
    under_torchrun(*map(Path, sys.argv[1:]))
