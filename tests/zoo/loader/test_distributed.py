"""Real processes under torchrun, on gloo. This file is also the script that they run."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import zoo

EXAMPLE = Path(__file__).parents[3] / "docs/examples/train.py"


def torchrun(count):
    return ["-m", "torch.distributed.run", "--nproc-per-node", str(count), "--rdzv-backend", "c10d",
            "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]  # fmt: skip


def run(*arguments):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def on_each_rank(root, out):
    def load(**options):
        return zoo.load("kinetics400", root, num_frames=1, scale=16, size=16, **options)

    def batches(loader):
        return [batch["index"].tolist() for batch in loader]

    rank = int(os.environ["RANK"])
    torch.manual_seed(rank)
    shuffled = zoo.loader(load(limit=11), 2)  # Before the group exists.
    early, alone = len(shuffled), zoo.loader(load(limit=11), 2, seed=0)
    seen = {"first": next(iter(alone))["index"].tolist()}
    alone.load_state_dict({**alone.state_dict(), "batches": 1})
    dist.init_process_group("gloo")
    if rank == 0:  # These must not wait for the other ranks.
        len(shuffled), shuffled.state_dict()
    seen["epochs"] = [batches(shuffled) for _ in range(3)]
    seen["lengths"] = [early, len(shuffled)]
    seen["rest"] = batches(alone)
    seen["in order"] = batches(zoo.loader(load(limit=11, augment=False), 2))
    seen["few"] = batches(zoo.loader(load(limit=2, augment=False), 2))
    with pytest.raises(zoo.OptionError, match="no batches"):
        batches(zoo.loader(load(limit=2), 2))
    try:
        batches(zoo.loader(load(limit=11 if rank == 2 else 12), 2))
    except zoo.MetadataError as error:
        seen["error"] = str(error)
    # Torch 2.6 can deadlock if a group is destroyed right after a collective: it joins gloo's
    # threads with the GIL held, and they need the GIL to free their tensors. Dropping the backend
    # by itself, as is done here, releases the GIL.
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    dist.destroy_process_group()
    del backend
    seen["world_size"] = shuffled.state_dict()["world_size"]
    Path(out, f"{rank}.json").write_text(json.dumps(seen))


@pytest.mark.slow
def test_three_ranks(kinetics, tmp_path):
    run(*torchrun(3), __file__, kinetics, tmp_path)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(3)]
    assert [(rank["lengths"], rank["world_size"]) for rank in ranks] == [([6, 2], 3)] * 3
    rest = [i for rank in ranks for batch in rank["rest"] for i in batch]
    assert sorted(ranks[0]["first"] + rest) == list(range(11))
    used = []
    for epoch in range(3):
        assert [len(rank["epochs"][epoch]) for rank in ranks] == [2, 2, 2]
        used.append(
            frozenset(i for rank in ranks for batch in rank["epochs"][epoch] for i in batch)
        )
    assert [len(indices) for indices in used] == [9, 9, 9]
    assert len(set(used)) > 1
    assert sorted(i for rank in ranks for batch in rank["in order"] for i in batch) == list(
        range(11)
    )
    assert [rank["few"] for rank in ranks] == [[[0]], [[1]], []]
    assert all("rank 2 has (kinetics400, 11 samples" in rank["error"] for rank in ranks)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    from zoo._tools.demo import write

    return write(tmp_path_factory.mktemp("demo"), "kinetics400")


def score(output):
    return float(re.search(r"held-out clips: ([\d.]+)%", output)[1])


@pytest.mark.slow
def test_the_example_learns_and_resumes_after_a_kill(demo, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = [str(EXAMPLE), str(demo), "--checkpoint", str(tmp_path / "a.pt")]
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as process:
        before = [process.stdout.readline() for _ in range(3)]
        early = (tmp_path / "a.pt").read_bytes()
        before += [process.stdout.readline() for _ in range(4)]
        process.send_signal(signal.SIGKILL)
    (tmp_path / "a.pt").write_bytes(early)  # So that both runs make some of the same steps.
    resumed = run(*command)
    assert resumed.startswith("resuming after step")
    assert before[-1] in resumed
    assert before[0] not in resumed
    assert score(resumed) > 90


@pytest.mark.slow
def test_the_example_under_torchrun(demo, tmp_path):
    assert score(run(*torchrun(2), EXAMPLE, demo, "--checkpoint", tmp_path / "a.pt")) > 90


if __name__ == "__main__":
    on_each_rank(*sys.argv[1:])
