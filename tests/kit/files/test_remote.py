import re
import shutil
import socket
import subprocess
import sys
import time
import traceback

import fsspec
import numpy as np
import pytest
from torch.utils.data import DataLoader

import zoo
from tests.archives import pack
from tests.support import assert_same, cli, encode, noisy_clip, pattern, plain_decode, write
from zoo._tools import demo

SMALL = {"num_frames": 2, "scale": 32, "size": 24, "seed": 0}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """moto's server, with its options for fsspec and the file of its log."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("s3") / "log"
    command = [sys.executable, "-u", "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            while process.poll() is None and "Running on" not in log.read_text():
                time.sleep(0.1)
            options = {
                "key": "testing",
                "secret": "hunter2",
                "endpoint_url": f"http://127.0.0.1:{port}",
            }
            fsspec.filesystem("s3", **options).mkdir("bucket")
            yield options, log
        finally:
            process.kill()


def upload(s3, folder, name):
    fsspec.filesystem("s3", **s3[0]).put(f"{folder}/", f"bucket/{name}/", recursive=True)
    return f"s3://bucket/{name}"


@pytest.mark.parametrize("name", list(demo.WRITERS))
@pytest.mark.slow
def test_every_dataset_over_http_and_s3(tmp_path, web, s3, name):
    root = demo.write(tmp_path, name)
    local = zoo.load(name, root, seed=0)
    assert_same(zoo.load(name, root.as_uri(), seed=0), local)
    assert_same(zoo.load(name, f"{web.url}/{name}/", seed=0), local)
    assert_same(zoo.load(name, upload(s3, root, name), seed=0, storage_options=s3[0]), local)


def test_odd_names_and_a_signed_root(tmp_path, web, place):
    place(tmp_path, "val/hurling (sport)/50% a#b?é.mp4")
    web.answer = lambda handler: None if handler.path.endswith("?sig=a%2Fb") else 403
    remote = zoo.load("kinetics400", f"{web.url}?sig=a%2Fb", **SMALL)
    assert_same(remote, zoo.load("kinetics400", tmp_path, **SMALL))
    assert "sig" not in repr(remote)


def test_a_server_that_lists_nothing(tmp_path, web, place):
    web.lists = False
    write(place(tmp_path, "a b.mp4") / "metadata.csv", "video,prompt\na b.mp4,one\ngone.mp4,two\n")
    for options in ({}, {"metadata": f"{web.url}/metadata.csv"}):
        with pytest.warns(zoo.ZooWarning, match="1 of 2 files"):
            assert zoo.load("t2v", web.url, **options)[0]["caption"] == "one"


def test_urls_in_a_local_table_with_storage_options(tmp_path, web, place):
    web.answer = lambda handler: None if handler.headers.get("X-Key") == "k" else 403
    write(place(tmp_path, "a.mp4") / "rows/rows.csv", f"video,prompt\n{web.url}/a.mp4,one\n")
    options = {"storage_options": {"headers": {"X-Key": "k"}}}
    for name in ("t2v", "unified"):
        assert zoo.load(name, tmp_path / "rows", **options)[0]["path"] == f"{web.url}/a.mp4"
    assert zoo.read_views(f"{web.url}/a.mp4", **options).equal(zoo.read_views(tmp_path / "a.mp4"))
    assert zoo.read_labels(f"{web.url}/rows/rows.csv", **options).prompt[0] == "one"
    with zoo.open_video(f"{web.url}/a.mp4", "opencv", **options) as video:
        assert video.info.num_frames == 80
    with pytest.raises(zoo.OptionError, match="'storage_options' has no effect"):
        zoo.load("video-folder", tmp_path, **options)


@pytest.mark.parametrize("muxer", [None, {"movflags": "faststart"}])
@pytest.mark.slow
def test_a_clip_fetches_a_small_part_of_a_long_file(tmp_path, web, muxer):
    frames = pattern(1800) + np.random.default_rng(0).integers(
        30, size=(1800, 48, 64, 1), dtype=np.uint8
    )
    path = encode(
        tmp_path / "a.mp4",
        frames,
        options={"g": "30", "preset": "superfast", "crf": "12"},
        muxer=muxer,
    )
    wanted = range(900, 964, 4)
    for web.ranges, most in ((True, 0.2), (False, 1)):
        web.sent = 0
        with zoo.open_video(f"{web.url}/a.mp4") as video:
            assert np.array_equal(video.read(wanted), plain_decode(path, wanted))
        assert web.sent <= most * path.stat().st_size


def test_a_prefix_is_listed_once(tmp_path, s3, place):
    names = zoo.load("kinetics400", place(tmp_path, "train/yoga/a.mp4")).classes[:20]
    url = upload(
        s3, place(tmp_path, *(f"train/{name}/{n}.mp4" for name in names for n in "ab")), "many"
    )
    before = len(s3[1].read_text())
    assert len(zoo.load("kinetics400", url, storage_options=s3[0])) == 41
    assert len(re.findall(r"(GET|HEAD) /", s3[1].read_text()[before:])) <= 12


@pytest.mark.parametrize("failure", [503, "silence"])
@pytest.mark.slow
def test_failures_of_the_server_are_retried_for_a_while(tmp_path, web, place, failure):
    url, options = f"{web.url}/a.mp4", {"storage_options": {"timeout": 0.2}}
    place(tmp_path, "a.mp4")
    web.answer = lambda handler: failure if len(web.requests) in (1, 2, 4, 5) else None
    assert zoo.read_views(url, **options).equal(zoo.read_views(tmp_path / "a.mp4"))
    web.answer = lambda handler: failure
    web.requests.clear()
    options["storage_options"]["retry_seconds"] = 1
    cause = r"a.mp4.*(503|timed out), in each of (\d) attempts.*retry_seconds"
    with pytest.raises(zoo.DecodeError, match=cause) as caught:
        zoo.open_video(url, **options)
    assert caught.value.kind == "unreachable"
    assert 3 <= len(web.requests) <= 6


def test_a_failure_in_the_middle_of_a_read(tmp_path, web):
    noisy_clip(tmp_path / "a.mp4")
    with zoo.open_video(f"{web.url}/a.mp4") as video:
        web.answer = lambda handler: 403
        with pytest.raises(zoo.DecodeError, match="a.mp4.*403"):
            video.read([100])
        web.answer = lambda handler: None
        assert np.array_equal(video.read([100]), plain_decode(tmp_path / "a.mp4", [100]))


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.slow
def test_a_refusal_names_the_url_and_no_secret(web, status):
    web.answer = lambda handler: status
    url = (
        web.url.replace("//", "//user:" + "hunter" + "2@")
        + "/a.mp4?X-Amz-Signature="
        + "hunter"
        + "2"
    )
    with pytest.raises(zoo.DecodeError, match=f"{web.url}/a.mp4: .*{status}") as caught:
        zoo.open_video(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert len(web.requests) <= 2
    result = cli("info", "kinetics400", url.replace("a.mp4", "data"))
    assert (result.returncode, f"{web.url}/data" in result.stderr) == (2, True)
    assert "hunter2" not in result.stderr


def test_an_absent_object(s3):
    with pytest.raises(zoo.DecodeError, match="s3://bucket/no.mp4: the file does not exist"):
        zoo.open_video("s3://bucket/no.mp4", storage_options=s3[0])
    with pytest.raises(zoo.ZooError, match="s3://bucket/none does not exist"):
        zoo.load("video-folder", "s3://bucket/none", storage_options=s3[0])


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.slow
def test_workers(kinetics, tmp_path, web, s3, start):
    shutil.copytree(kinetics, tmp_path / "k")
    over_http = zoo.load("kinetics400", f"{web.url}/k", cache_dir=tmp_path / "cache", **SMALL)
    on_s3 = zoo.load("kinetics400", upload(s3, kinetics, start), storage_options=s3[0], **SMALL)
    over_http[0], on_s3[0]  # The parent has connections open when the workers start.
    batches = DataLoader(
        over_http + on_s3, 6, num_workers=2, multiprocessing_context=start, timeout=120
    )
    expected = list(DataLoader(zoo.load("kinetics400", kinetics, **SMALL), 6))
    for ours, theirs in zip(batches, 2 * expected, strict=True):
        assert ours["video"].equal(theirs["video"])


@pytest.mark.slow
def test_the_cache(kinetics, tmp_path, web, monkeypatch):
    shutil.copytree(kinetics, tmp_path / "k")
    dataset = zoo.load("kinetics400", f"{web.url}/k", cache_dir=tmp_path / "cache", **SMALL)
    first = [sample["video"] for sample in dataset]
    web.sent = 0
    assert all(sample["video"].equal(video) for sample, video in zip(dataset, first))
    assert web.sent == 0

    encode(tmp_path / "k/train/abseiling/00.mp4", 3)
    assert dataset[0]["frame_indices"].max() == 2
    web.answer = lambda handler: 503
    assert dataset[1]["video"].equal(first[1])

    web.answer = lambda handler: None
    monkeypatch.setenv("ZOO_CACHE_BYTES", "20000")
    small = zoo.load("kinetics400", f"{web.url}/k", cache_dir=tmp_path / "small", **SMALL)
    # A fork server that is already running would not see the variable.
    assert (
        len(list(DataLoader(small + small, num_workers=2, multiprocessing_context="spawn"))) == 24
    )
    assert 0 < sum(path.stat().st_size for path in (tmp_path / "small").rglob("*.*")) <= 20000


def test_check_prepare_and_a_remote_copy(kinetics, tmp_path, web, s3):
    url, options = upload(s3, kinetics, "source"), {"split": "val", "scale": 32, "size": 24}
    assert zoo.check("kinetics400", url, quick=True, storage_options=s3[0]).summary["codecs"] == {
        "h264": 15
    }
    out = zoo.prepare("kinetics400", url, tmp_path / "copy", storage_options=s3[0], **options)
    assert "hunter2" not in (tmp_path / "copy/zoo-prepared.json").read_text()
    assert_same(
        zoo.load("kinetics400", f"{web.url}/copy", **options),
        zoo.load("kinetics400", out, **options),
    )


def test_a_playlist_makes_no_request(tmp_path, web, place):
    text = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:3,\n{web.url}/secret.mp4\n#EXT-X-ENDLIST\n"
    write(place(tmp_path, "secret.mp4") / "a.mp4", text)
    for reader in (None, "opencv"):
        for path in (tmp_path / "a.mp4", f"{web.url}/a.mp4"):
            with pytest.raises(zoo.DecodeError):
                zoo.open_video(path, reader)
    assert {path for _, path in web.requests} == {"/a.mp4"}


def test_an_object_that_is_replaced_while_it_is_open(tmp_path, s3):
    data = noisy_clip(tmp_path / "a.mp4").read_bytes()
    system = fsspec.filesystem("s3", **s3[0])
    system.pipe("bucket/changing.mp4", data)
    with zoo.open_video("s3://bucket/changing.mp4", storage_options=s3[0]) as video:
        system.pipe("bucket/changing.mp4", data[:-1] + b"?")
        with pytest.raises(zoo.DecodeError, match="changing.mp4: the file changed"):
            video.read([100])


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_archives_on_s3(kinetics, tmp_path, s3, kind):
    pack(kinetics, tmp_path / f"k.{kind}")
    url = f"{upload(s3, tmp_path, kind)}/k.{kind}"
    remote = zoo.load("kinetics400", url, storage_options=s3[0], **SMALL)
    assert_same(remote, zoo.load("kinetics400", kinetics, **SMALL))
