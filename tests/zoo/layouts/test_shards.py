"""WebDataset shards as datasets, and `shuffle="shards"`."""

import json
import shutil
from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import webdataset
from PIL import Image

import zoo
from tests.archives import pack
from tests.support import REPO, encode, frame_folder, greys, noisy_clip, one_warning, write
from zoo_kit.files import _bulk

SMALL = {"num_frames": 2, "size": 24, "seed": 0}
OPTIONS = {
    "t2v": SMALL,
    "clips": {**SMALL, "scale": 32},
    "video-folder": SMALL,
    "unified": {"num_frames": 5},
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """The bytes of six videos. Number `n` is a plain grey of `40·n`."""
    folder = tmp_path_factory.mktemp("videos")
    return [encode(folder / f"{n}.mp4", greys([40 * n] * 9)).read_bytes() for n in range(6)]


@pytest.fixture
def shards(tmp_path, videos):
    (root := tmp_path / "shards").mkdir()
    with webdataset.ShardWriter(f"{root}/train-%03d.tar", maxcount=2, verbose=0) as writer:
        for n in (5, 0, 4, 1, 3, 2):
            facts = {"score": n / 2, "file_name": "gone.mp4", "video": "#NAME?", "tags": {"n": [n]}}
            writer.write(
                {"__key__": f"k/{n}", "mp4": videos[n], "txt": f"é {n}\n", "cls": n, "json": facts}
            )
    return root


def levels(name, root, **options):
    """Which of the six videos each sample shows."""
    dataset = zoo.load(name, root, output="uint8", **OPTIONS[name], **options)
    return [round(sample["video"].float().mean().item() / 40) for sample in dataset]


@pytest.mark.parametrize("name", list(OPTIONS))
def test_the_rows_are_those_of_the_webdataset_package(shards, web, name):
    theirs = list(webdataset.WebDataset(f"{shards}/train-{{000..002}}.tar", shardshuffle=False))
    numbers = [int(sample["cls"]) for sample in theirs]
    for root in (
        shards,
        shards / "train-{000..002}.tar",
        shards / "*.tar",
        f"{web.url}/shards/train-{{000..002}}.tar?sig=1",
    ):
        assert levels(name, root) == numbers
    assert levels(name, shards / "train-001.tar") == numbers[2:4]
    assert levels(name, shards / "train-{002,000}.tar", where="score > 1") == [3, 5]
    for ours, sample in zip(zoo.load(name, shards, **OPTIONS[name]), theirs, strict=True):
        assert ours["path"] == f"{sample['__url__']}/{sample['__key__']}.mp4"
        caption, label, facts = (
            sample["txt"].decode().strip(),
            int(sample["cls"]),
            json.loads(sample["json"]),
        )
        expected = {
            "t2v": {"caption": caption},
            "video-folder": {"label": label},
            "clips": {
                "label": label,
                "caption": caption,
                "tags": facts["tags"],
                "json_video": "#NAME?",
            },
            "unified": {"prompt": caption, "score": facts["score"], "file_name": "gone.mp4"},
        }[name]
        assert {key: ours[key] for key in expected} == expected


@pytest.mark.parametrize("name", list(OPTIONS))
@pytest.mark.parametrize("root", ["", "train-{001..002}.tar", "train-001.tar"])
@pytest.mark.slow
def test_a_prepared_copy_needs_no_shard(shards, tmp_path, name, root):
    options = {"where": "score != 2", **OPTIONS[name]}
    expected = list(zoo.load(name, shards / root, **options))
    out = zoo.prepare(name, shards / root, tmp_path / "copy", workers=1, **options)
    shutil.rmtree(shards)
    for ours, theirs in zip(zoo.load(name, out, **OPTIONS[name]), expected, strict=True):
        assert (ours.pop("video") - theirs.pop("video")).abs().max() < 0.1
        assert all(np.array_equal(ours[key], theirs[key]) for key in theirs.keys() - {"path"})
        assert ours.keys() == theirs.keys()


def test_a_copy_of_version_3_always_opens():
    copy = REPO / "tests/prepared-v3"
    dataset = zoo.load("t2v", copy / "shards", keep=["score"], **SMALL)
    assert [(x["caption"], x["score"]) for x in dataset] == [("b", 2), ("a", 1)]
    assert levels("t2v", copy / "shards") == levels("t2v", copy / "cells") == [2, 1]


def test_a_downloaders_folder(tmp_path, videos):
    """video2dataset leaves a table and statistics beside each shard."""
    for n in range(2):
        pack({f"{n}.mp4": videos[n], f"{n}.txt": "a"}, tmp_path / f"0000{n}.tar")
        pd.DataFrame({"url": ["http://x/a.mp4"], "caption": ["a"]}).to_parquet(
            tmp_path / f"0000{n}.parquet"
        )
        write(tmp_path / f"0000{n}_stats.json", '{"count": 1}')
    assert [levels(name, tmp_path) for name in OPTIONS] == [[0, 1]] * 4


def test_other_layouts_come_before_a_folders_shards(shards, videos):
    write(shards / "more/loose.mp4", videos[1]), write(shards / "more/loose.txt", "a")
    for name in ("t2v", "unified", "video-folder"):
        with pytest.raises(zoo.OptionError, match="media both in tars.*more/loose.mp4"):
            levels(name, shards)
    assert levels("t2v", shards, metadata="**/*.mp4") == [1]
    shutil.rmtree(shards / "more")
    write(shards / "metadata.csv", "video,caption\ntrain-002.tar/k/3.mp4,a\n")
    assert [levels(name, shards) for name in ("t2v", "unified", "clips")] == [[3]] * 3


def test_a_preview_or_an_unpacked_copy_beside_a_tar(tmp_path, videos):
    pack({"a.mp4": videos[1], "a.txt": "a"}, tmp_path / "0.tar")
    write(tmp_path / "preview.mp4", videos[5])
    assert levels("t2v", tmp_path) == levels("video-folder", tmp_path) == [1]
    (tmp_path / "preview.mp4").rename(tmp_path / "a.mp4")
    assert levels("video-folder", tmp_path) == [5]


def test_a_table_comes_before_the_captions_in_one_tar(tmp_path, videos):
    members = {"train/a.mp4": videos[1], "train/a.txt": "beside it"}
    for name, table in [
        ("train/metadata.csv", "video,caption\na.mp4,listed"),
        ("all.json", '[{"path": "train/a.mp4", "cap": "listed"}]'),
        ("captions.json", '{"train/a.mp4": "listed"}'),
    ]:
        assert (
            zoo.load("t2v", pack({**members, name: table}, tmp_path / f"{len(name)}.tar"))[0][
                "caption"
            ]
            == "listed"
        )


def test_a_numbered_table_that_is_no_shards_twin(shards):
    pd.DataFrame({"video": ["k/3.mp4"], "caption": ["a"]}).to_parquet(
        shards / "captions_v2.parquet"
    )
    assert levels("t2v", shards) == [3]


@pytest.mark.parametrize("name", list(OPTIONS))
def test_shards_with_nothing_in_them(tmp_path, name):
    pack({}, tmp_path / "0.tar"), write(tmp_path / "1.tar", "<html>" * 999)
    with pytest.raises(zoo.MetadataError, match="(?s)found no.*1.tar: it is not a tar"):
        zoo.load(name, tmp_path)
    with pytest.raises(zoo.MetadataError, match="1.tar: it is not a tar"):
        zoo.load(name, tmp_path / "1.tar")


def test_shards_of_several_kinds(tmp_path, videos):
    for n, name in enumerate(["0.tar", "1.zip"]):
        pack({"a.mp4": videos[n], "a.txt": "a"}, tmp_path / name)
    write(tmp_path / "0.tar.gz", "x"), write(tmp_path / "1.zip.001", "x")
    assert levels("t2v", tmp_path) == [0, 1]
    for name in ("2.tar.gz", "3.tar.aa"):
        write(tmp_path / name, "x")
        with pytest.raises(zoo.OptionError, match=f"cannot be read in place.*{name}"):
            levels("t2v", tmp_path)
    assert levels("t2v", tmp_path / "*.tar") == [0]


def test_a_shard_that_is_denied(shards, web):
    web.answer = lambda handler: 403 if "001" in handler.path else None
    with pytest.raises(zoo.MetadataError, match="train-001.tar.*access is denied"):
        zoo.load("t2v", f"{web.url}/shards")


def test_splits(tmp_path, videos):
    for n, (split, label) in enumerate([("train", "dog"), ("val", "cat")]):
        pack({"a.mp4": videos[n], "a.cls": label, "a.txt": "a"}, tmp_path / split / "0.tar")
    assert [x["label"] for x in zoo.load("clips", tmp_path, split="train")] == [1]
    assert levels("clips", tmp_path, split="val") == [1]
    assert levels("t2v", tmp_path) == [0]
    assert levels("t2v", tmp_path, split="val") == [1]


def test_shards_of_plain_videos_and_frames(tmp_path, videos):
    frame_folder(tmp_path / "f", [80, 80])
    frames = {f"dog/b/{x.name}": x.read_bytes() for x in (tmp_path / "f").iterdir()}
    pack({"cat/a.mp4": videos[1], "cat/._a.mp4": "litter"}, tmp_path / "d/0.tar")
    pack(frames, tmp_path / "d/1.tar")
    assert levels("video-folder", tmp_path / "d") == [1, 2]
    pack({**frames, "dog/b.txt": "a dog"}, tmp_path / "e/0.tar")
    assert zoo.load("t2v", tmp_path / "e")[0]["caption"] == "a dog"
    assert zoo.load("video-folder", tmp_path / "d").table["label_name"].tolist() == ["cat", "dog"]


def test_several_media_in_a_row(tmp_path, videos):
    members = {
        "a.depth.mp4": videos[4],
        "a.MP4": videos[1],
        "a.jpg": "thumbnail",
        "a.long.txt": "long",
        "a.txt": "a",
    }
    path = pack(members, tmp_path / "0.tar")
    fields = {"second": zoo.fields.Frames("depth")}
    (sample,) = zoo.load("clips", path, fields=fields, output="uint8", **OPTIONS["clips"])
    assert [round(sample[key].float().mean().item() / 40) for key in ("video", "second")] == [1, 4]
    assert (sample["caption"], sample["long"]) == ("a", "long")
    assert levels("t2v", path, columns={"path": "depth"}) == [4]
    path = pack(
        {"a.left.mp4": videos[1], "a.right.mp4": videos[2], "a.txt": "a"}, tmp_path / "1.tar"
    )
    with pytest.raises(zoo.MetadataError, match="several media files.*columns={'path': 'left'}"):
        levels("t2v", path)
    assert [levels("t2v", path, columns={"path": x}) for x in ("left", "right")] == [[1], [2]]


@pytest.mark.parametrize("form", ["{}.jpg", "frame_{:03}.png", "rgb.{:02}.jpg"])
def test_the_numbered_images_of_a_key_are_a_clip(tmp_path, form):
    members = {}
    for key, first in (("walk", 0), ("walk2", 100)):
        for number in range(12):
            path = tmp_path / form.format(number)
            Image.new("L", (32, 32), first + 10 * number).save(path)
            members[f"{key}.{path.name}"] = path.read_bytes()
        members[f"{key}.txt"] = key
    shard = pack(members, tmp_path / "shards/0.tar")
    copy = zoo.prepare("t2v", shard, tmp_path / "copy", workers=1)
    for root in (shard, copy):
        dataset = zoo.load("t2v", root, num_frames=12, stride=1, size=16, output="uint8")
        assert [sample["caption"] for sample in dataset] == ["walk", "walk2"]
        for sample, first in zip(dataset, (0, 100)):
            found = sample["video"].float().mean((0, 2, 3)).tolist()
            assert found == pytest.approx(range(first, first + 120, 10), abs=3)


def test_every_json_member_gives_its_keys(tmp_path, videos):
    members = {
        "a.mp4": videos[0],
        "a.json": {"fps": 8, "title": "short"},
        "a.info.json": {"label": "run", "title": "long"},
        "b.mp4": videos[0],
        "b.info.json": {"label": "hop", "title": "only", "fps": 30},
    }
    table = zoo.load("clips", pack(members, tmp_path / "0.tar")).table
    assert table[["label_name", "fps", "title", "info_title"]].values.tolist() == [
        ["run", 8, "short", "long"],
        ["hop", 30, "only", "only"],
    ]


def test_dots_in_names(tmp_path, videos):
    members = {"v1.0.mp4": videos[0], "v1.0.txt": "a", "v1.5.mp4": videos[5], "v1.5.txt": "b"}
    path = pack({**members, "c.video.mp4": videos[2], "c.txt": "c"}, tmp_path / "0.tar")
    assert zoo.load("t2v", path).table["caption"].tolist() == ["a", "b", "c"]
    assert levels("t2v", path) == [0, 5, 2]
    members = {"a.mp4": videos[0], "a.txt": "a", "a.1.mp4": videos[1], "a.1.txt": "b"}
    assert zoo.load("t2v", pack(members, tmp_path / "1.tar")).table["caption"].tolist() == [
        "a",
        "b",
    ]
    assert (
        zoo.load("t2v", pack({"a.mp4": videos[0], "a.mp4.txt": "a"}, tmp_path / "2.tar"))[0][
            "caption"
        ]
        == "a"
    )


@pytest.mark.parametrize("single", [False, True])
def test_rows_without_their_media_are_counted(tmp_path, videos, single):
    members = {
        f"{n}.{end}": x
        for n in range(3)
        for end, x in (("mp4", videos[n]), ("jpg", "x"), ("txt", "a"))
    }
    path = pack(
        {**members, "8.jpg": "x", "8.txt": "b", "9.json": {"caption": "c"}}, tmp_path / "0.tar"
    )
    with one_warning("2 of 5 rows have no media file, such as .*0.tar/8"):
        assert levels("t2v", path if single else tmp_path) == [0, 1, 2]


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 2**62 + 1],
        [1, 2.5, 3],
        [0.1, 2, 1e300],
        [1, 2**70, 3],
        [True, None, False],
        ["2020-01-01", 'é\n"', "😀"],
        [None, 5, 6],
        [1, "one", [1]],
    ],
    ids=str,
)
def test_json_values_are_those_of_python(tmp_path, videos, values):
    members = {}
    for n, value in enumerate(values):
        members |= {f"{n}.mp4": videos[0], f"{n}.json": json.dumps({"x": value}, indent=2)}
    dataset = zoo.load("clips", pack(members, tmp_path / "0.tar"), **OPTIONS["clips"])
    assert [sample["x"] for sample in dataset] == values


def test_captions_as_people_save_them(tmp_path, videos):
    texts = ["café".encode("utf-16"), "\ufeffcafé\r\n", "café" + " " * 70_000, ""]
    members = {
        f"{n}.{end}": x
        for n, text in enumerate(texts)
        for end, x in (("mp4", videos[0]), ("txt", text))
    }
    path = pack({**members, "3.json": '\ufeff{"Caption": "café"}'}, tmp_path / "0.tar")
    assert zoo.load("t2v", path).table["caption"].tolist() == ["café"] * 4
    path = pack({"a.mp4": videos[0], "a.txt": "猫".encode("gbk")}, tmp_path / "1.tar")
    assert zoo.load("t2v", path, encoding="gbk")[0]["caption"] == "猫"
    path = pack(
        {"a.mp4": videos[0], "a.json": {}, "b.mp4": videos[0], "b.json": "{'a'"}, tmp_path / "2.tar"
    )
    for name in ("clips", "video-folder"):
        with pytest.raises(zoo.MetadataError, match="2.tar/b.json: not valid JSON.*exclude="):
            zoo.load(name, path)
        rest = zoo.load(name, path, exclude=[f"{path}/b.mp4"])
        assert rest.table["path"].tolist() == [f"{path}/a.mp4"]
    with pytest.raises(zoo.MetadataError, match="3.tar/b.json: not valid JSON"):
        zoo.load("clips", pack({"b.mp4": videos[0], "b.json": "{'a'"}, tmp_path / "3.tar"))


@pytest.mark.parametrize("place", ["in the video", "after the video"])
def test_a_cut_off_shard(shards, videos, place):
    data = (path := shards / "train-001.tar").read_bytes()
    write(path, data[: data.rindex(videos[1]) + len(videos[1]) + (-9 if "in" in place else 600)])
    with one_warning("train-001.tar: it is cut off"):
        assert levels("t2v", shards, missing="drop") == [5, 0, 4, 3, 2]
    with one_warning("cut off"):
        report = zoo.check("t2v", shards, workers=1, **SMALL)
    assert [(x.path, x.kind) for x in report.problems if x.kind != "too-short"] == [
        (str(path), "cut-off")
    ]


def test_patterns_that_miss(shards):
    with one_warning("train-003.tar: the shard does not exist. 6 more"):
        assert len(zoo.load("t2v", shards / "train-{000..009}.tar", missing="drop")) == 6
    for pattern, cause in [
        ("val-{0..3}", "matches no file"),
        ("{0..99999999999}", "the limit"),
        ("{0", "braces"),
    ]:
        with pytest.raises(zoo.MetadataError, match=cause):
            zoo.load("t2v", shards / f"{pattern}.tar")


def test_many_shards_are_indexed_in_processes(tmp_path, videos, monkeypatch):
    for n in range(16):
        pack({"a.mp4": videos[0], "a.txt": str(n)}, tmp_path / f"{n:02}.tar")
    monkeypatch.setattr(_bulk, "_BYTES_WORTH_PROCESSES", 0)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: {0, 1}, raising=False)
    monkeypatch.setattr("zoo_plugins.archives._tar.Tar.scan", None)
    assert zoo.load("t2v", tmp_path).table["caption"].tolist() == [str(n) for n in range(16)]


def numbered(root, *, shards=60, each=20):
    """Rows that name members, which are never opened."""
    paths = [f"{shard}.tar/{n}.mp4" for shard in range(shards) for n in range(each)]
    table = pd.DataFrame({"path": paths, "weight": 1 + np.arange(len(paths)) % 3})
    return zoo.Recipe(
        table=table, sampler=zoo.sampler("uniform", num_frames=1), transform=None, media=()
    )


def batches(dataset, size=8, state=None, count=None, **options):
    loader = zoo.loader(dataset, size, shuffle="shards", seed=3, **options)
    if state:
        loader.load_state_dict(state)
    return [batch["index"].tolist() for batch in islice(loader, count)], loader.state_dict()


@pytest.fixture
def rows(tmp_path):
    return zoo.load(numbered, tmp_path, missing="unchecked")


def test_a_few_shards_are_mixed_at_a_time(rows):
    loader = zoo.loader(rows, 20, shuffle="shards", seed=0)
    first, second = (np.array([batch["index"].tolist() for batch in loader]) for _ in range(2))
    assert sorted(first.ravel()) == sorted(second.ravel()) == list(range(1200))
    for epoch in (first, second):
        assert {len(set(group)) for group in epoch.reshape(20, 60) // 20} == {3}
        assert min(len(set(batch)) for batch in epoch // 20) > 1
    assert set(first[:3].ravel()) != set(second[:3].ravel())


def test_the_order_never_changes(rows):
    assert batches(rows, count=1)[0] == [[266, 112, 114, 105, 272, 1093, 109, 1094]]


def test_ranks_read_different_shards(rows):
    ranks = [np.ravel(batches(rows, 10, rank=rank, world_size=4)[0]) for rank in range(4)]
    assert sorted(np.concatenate(ranks)) == list(range(1200))
    assert [len(set(indices // 20)) for indices in ranks] == [15] * 4


def test_it_resumes_also_on_other_ranks(rows):
    whole, _ = batches(rows, rank=1, world_size=2)
    done = [batches(rows, count=11, rank=rank, world_size=2) for rank in range(2)]
    state = json.loads(json.dumps(done[0][1]))
    assert batches(rows, state=state, rank=1, world_size=2)[0] == whole[11:]
    rest = [batches(rows, 5, state, rank=rank, world_size=4)[0] for rank in range(4)]
    seen = [index for part in (done[0][0], done[1][0], *rest) for batch in part for index in batch]
    assert sorted(seen) == list(range(1200))
    with pytest.raises(zoo.OptionError, match="shuffle was 'shards'"):
        zoo.loader(rows, 8, shuffle=True).load_state_dict(state)


def test_with_weights_and_mixes(rows):
    drawn = np.ravel(batches(rows, weights="weight")[0])
    assert max(len(set(part // 20)) for part in drawn.reshape(-1, 20)) <= 8
    assert np.bincount(drawn % 3).argsort().tolist() == [0, 1, 2]
    mix = zoo.mix({"a": rows, "b": rows}, weights={"a": 3, "b": 1}, length=400)
    sources = Counter(x for batch in zoo.loader(mix, 8, shuffle="shards") for x in batch["source"])
    assert sources == {"a": 300, "b": 100}
    with pytest.raises(zoo.OptionError, match="shuffle='shards' needs a dataset straight from"):
        zoo.loader(rows + rows, shuffle="shards")
    with pytest.raises(zoo.OptionError, match="did you mean 'shards'"):
        zoo.loader(rows, shuffle="shard")


@pytest.mark.parametrize("buckets", [True, "synced"])
def test_with_buckets(tmp_path, videos, buckets):
    wide = encode(tmp_path / "wide.mp4", greys([0] * 9, 48)).read_bytes()
    for shard in range(8):
        pack({f"{n}.mp4": (videos[0], wide)[n % 2] for n in range(8)}, tmp_path / f"d/{shard}.tar")
    dataset = zoo.load("unified", tmp_path / "d", default_caption="", num_frames=1)
    ranks = [batches(dataset, 2, buckets=buckets, rank=rank, world_size=2)[0] for rank in range(2)]
    assert sorted(np.ravel(ranks)) == list(range(64))
    assert all(len(set(np.ravel(rank[:4]) // 8)) <= 2 for rank in ranks)


@pytest.mark.parametrize(
    ("shuffle", "workers", "held"),
    [("shards", 0, 2), ("shards", 2, 2), ("shards", 2, 6), (True, 2, 2)],
)
@pytest.mark.slow
def test_an_epoch_fetches_its_data_about_once(tmp_path, web, monkeypatch, shuffle, workers, held):
    data = noisy_clip(tmp_path / "a.mp4", 4).read_bytes()
    paths = [
        pack({f"{n}.mp4": data for n in range(8)}, tmp_path / f"d/{shard}.tar")
        for shard in range(20)
    ]
    size = paths[0].stat().st_size
    monkeypatch.setenv("ZOO_CACHE_BYTES", str(held * size))
    dataset = zoo.load("video-folder", f"{web.url}/d", cache_dir=tmp_path / "cache", **SMALL)
    # A fork server that is already running would not see the variable.
    options = {"num_workers": workers, "multiprocessing_context": "spawn"} if workers else {}
    web.sent, web.requests = 0, []
    assert len(list(zoo.loader(dataset, 4, shuffle=shuffle, **options))) == 40
    assert web.sent <= 1.2 * 20 * size
    assert size <= sum(x.stat().st_size for x in (tmp_path / "cache").rglob("*.*")) <= held * size
    if held == 6:
        assert sum(method == "GET" for method, _ in web.requests) < 60
