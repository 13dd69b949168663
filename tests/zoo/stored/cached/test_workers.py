"""A run whose rows are loaded by workers."""

import multiprocessing
import os
import sys
from pathlib import Path

import pytest

import zoo
from tests.zoo.stored.cached.ranks import on_ranks
from tests.zoo.stored.cached.support import latent, samples, source


@pytest.mark.slow
def test_spawned_workers_need_no_pickle_of_the_functions(root, out, tmp_path):
    functions = {"latent": lambda video: latent(video)}

    def run(rank):
        multiprocessing.set_start_method("spawn", force=True)
        return samples(zoo.cache(source(root), functions, out, num_workers=1, batch_size=2))

    assert on_ranks(1, run) == [samples(zoo.cache(source(root), functions, tmp_path / "alone"))]


def buffers():
    """The inode of each mapping of a worker's buffer, by its addresses."""
    lines = [
        x.split() for x in Path("/proc/self/maps").read_text().splitlines() if "zoo-batch" in x
    ]
    return {range(*(int(x, 16) for x in line[0].split("-"))): line[4] for line in lines}


@pytest.mark.skipif(sys.platform != "linux", reason="buffers are lent only on Linux")
@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_function_gets_the_workers_buffer_which_is_then_reused(root, out, tmp_path, batch_size):
    dataset = source(root, sizes=[(128, 128)])
    inodes, descriptors, mapped_before = [], [], buffers()

    def function(video):
        inodes.extend(inode for where, inode in buffers().items() if video.data_ptr() in where)
        descriptors.append(len(os.listdir("/proc/self/fd")))
        return latent(video)

    options = {"draws": 12, "batch_size": batch_size}
    result = zoo.cache(dataset, {"latent": function}, out, num_workers=1, **options)
    assert len(inodes) == 6 * 12 // batch_size
    assert len(set(inodes)) <= 4
    # The count may also fall, when the garbage of earlier tests is collected.
    assert max(descriptors) - descriptors[0] <= 8
    assert buffers().items() <= mapped_before.items()
    alone = zoo.cache(dataset, {"latent": latent}, tmp_path / "alone", **options)
    assert (out / "table.parquet").read_bytes() == (tmp_path / "alone/table.parquet").read_bytes()
    assert len(result) == len(alone)
