"""Forked ranks, which need not import torch again."""

import multiprocessing
import os
import pickle
import tempfile
from pathlib import Path

import torch.distributed as dist


def on_ranks(size, function):
    """Call `function(rank)` in a gloo group. Return each result or error, or None after a kill."""

    def run(rank, folder):
        if size > 1:
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
        try:
            result = function(rank)
        except Exception as error:
            result = error
        Path(folder, str(rank)).write_bytes(pickle.dumps(result))

    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        processes = [context.Process(target=run, args=(rank, folder)) for rank in range(size)]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(40)
                assert not process.is_alive(), "a rank hangs"
        finally:
            for process in processes:
                process.kill()
        paths = [Path(folder, str(rank)) for rank in range(size)]
        return [pickle.loads(path.read_bytes()) if path.exists() else None for path in paths]


def outcome(function, *arguments, **options):
    """The error of a call as text, or else its result."""
    try:
        return function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
