"""A cache that the first release of the format wrote, beside the files that it was made from.

`tests/cache-v1/cache` came from `zoo.cache(source(...), FUNCTIONS, ..., draws=2, batch_size=2)`. It
is never written again, so a change to how outputs get their keys fails here.
"""

import json
import shutil

import pyarrow.parquet as pq
import pytest
import torch
from safetensors import safe_open
from xxhash import xxh3_64_intdigest

import zoo
from tests.support import REPO, floats, plain_decode

FIXTURE = REPO / "tests/cache-v1"
CACHE = FIXTURE / "cache"
ROWS = [
    ("wide", "0.mp4", "Waves."),
    ("wide", "1.mp4", "Other waves, wider."),
    ("tall", "0.mp4", "Tall wäves."),
]
CLIPS = {"wide": (4, 16, 32), "tall": (4, 32, 16)}


def source(root):
    options = {"num_frames": 4, "stride": 2, "seed": 3}
    members = {x: zoo.load("t2v", root / x, sizes=[CLIPS[x][1:]], **options) for x in CLIPS}
    return zoo.mix(members, weights={"wide": 1, "tall": 2}, length=6)


FUNCTIONS = {
    "latent": lambda video: video[:, :, :, ::8, ::8].bfloat16(),
    "frames": lambda frame_indices: frame_indices,
    "text": lambda caption: [torch.tensor(list(x.encode()), dtype=torch.uint8) for x in caption],
    "words": lambda caption: [len(x.split()) for x in caption],
}


def assert_is_of_its_row(sample):
    name, path, caption = next(x for x in ROWS if x[:2] == (sample["source"], sample["path"]))
    assert sample["caption"] == caption
    assert bytes(sample["text"].tolist()).decode() == caption
    assert sample["words"] == caption.count(" ") + 1
    offsets = sample["frames"] - sample["frames"][0]
    assert offsets.tolist() == [0, 2, 4, 7]  # `t2v` spreads four frames over a window of eight.
    pixels = floats(plain_decode(FIXTURE / "source" / name / path, sample["frames"]))
    expected = (pixels / 127.5 - 1).transpose(0, 1)[:, :, ::8, ::8]
    assert sample["latent"].dtype == torch.bfloat16
    torch.testing.assert_close(sample["latent"].float(), expected, atol=0.04, rtol=0)


def test_it_loads_as_the_mix_that_it_was():
    cached = zoo.load("cache", CACHE, seed=0)
    assert sorted(sample["source"] for sample in cached) == ["tall"] * 4 + ["wide"] * 2
    draws = set()
    for epoch in range(2):
        cached.set_epoch(epoch)
        for sample in cached:
            assert_is_of_its_row(sample)
            draws.add((sample["source"], sample["path"], int(sample["frames"][0])))
    assert len(draws) == 2 * len(ROWS) - 1  # By chance, one row drew the same start twice.


def test_its_dropped_captions_are_empty():
    sample = zoo.load("cache", CACHE, caption_dropout=1)[0]
    assert (sample["caption"], sample["text"].tolist(), sample["words"]) == ("", [], 0)


def test_its_buckets_are_the_shapes_of_the_clips():
    shapes = set()

    def batch_size(shape):
        shapes.add(shape)
        return 2

    assert len(list(zoo.loader(zoo.load("cache", CACHE), batch_size, buckets=True))) == 3
    assert shapes == set(CLIPS.values())


def test_it_is_as_the_manual_describes_it():
    manifest = json.loads((CACHE / "zoo-cache.json").read_text("utf-8"))
    lines = pq.read_table(CACHE / "table.parquet").to_pylist()
    found = [(x["source"], x["path"], x["_draw"], tuple(x["_clip"])) for x in lines]
    assert found == [(name, path, draw, CLIPS[name]) for name, path, _ in ROWS for draw in (0, 1)]
    for line in lines:
        for name in manifest["tensors"]:
            cell = line[name]
            with safe_open(CACHE / cell["file"], "pt") as shard:
                line[name] = shard.get_tensor(cell["tensor"])
            data = (CACHE / cell["file"]).read_bytes()[cell["offset"] :][: line[name].nbytes]
            assert cell["checksum"] == xxh3_64_intdigest(data) >> 1
            assert cell["shape"] == list(line[name].shape)
        assert_is_of_its_row(line)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_a_later_version_is_refused_and_left_alone(out):
    shutil.copytree(CACHE, out)
    manifest = json.loads((out / "zoo-cache.json").read_text("utf-8"))
    (out / "zoo-cache.json").write_text(json.dumps(manifest | {"version": 2, "new": 0}), "utf-8")
    before = contents(out)
    with pytest.raises(zoo.MetadataError, match="has version 2.*upgrade"):
        zoo.load("cache", out)
    with pytest.raises(zoo.MetadataError, match="has version 2.*upgrade"):
        zoo.cache(source(FIXTURE / "source"), FUNCTIONS, out, draws=2)
    assert contents(out) == before


def test_a_run_over_a_copy_computes_nothing_again(tmp_path):
    copy = shutil.copytree(FIXTURE, tmp_path / "copy")

    def never(value):
        pytest.fail("an output has another key than it had, so users' caches are computed again")

    reads = {"latent": "video", "frames": "frame_indices", "text": "caption", "words": "caption"}
    functions = {name: (key, never) for name, key in reads.items()}
    zoo.cache(source(copy / "source"), functions, copy / "cache", draws=2, verify=False)
    assert contents(copy / "cache/shards") == contents(CACHE / "shards")


def test_its_stored_batches_are_still_what_the_functions_give(tmp_path):
    """The keys would be the same if a draw came out differently, but `verify` would raise."""
    copy = shutil.copytree(FIXTURE, tmp_path / "copy")
    cached = zoo.cache(source(copy / "source"), FUNCTIONS, copy / "cache", draws=2)
    assert contents(copy / "cache/shards") == contents(CACHE / "shards")
    assert_is_of_its_row(cached[0])
