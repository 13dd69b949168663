"""Remote reading against what stores really do: outages, changes, proxies, and their own APIs."""

import os
import time
from email.utils import formatdate

import numpy as np
import pandas as pd
import pytest

import zoo
from tests.archives import pack
from tests.servers import CloudStorage, Handler, Hub, WebServer
from tests.support import encode, noisy_clip, pattern, plain_decode, python, write
from zoo_kit import files
from zoo_kit.files import _retries

SMALL = {"num_frames": 2, "size": 24, "seed": 0}
IMPATIENT = {"storage_options": {"retry_seconds": 0}}


class ByQuery(Handler):
    """`clip.mp4?seq=1` is the file `1.mp4`. Nothing in the headers tells the files apart."""

    def serve(self, url):
        data = (self.server.folder / f"{url.query[-1]}.mp4").read_bytes()
        return self.reply(200, data, {})


@pytest.fixture
def by_query(tmp_path):
    for number in (1, 2):
        data = encode(tmp_path / f"{number}.mp4", pattern(8, seed=number)).read_bytes()
        padding = 20_000 - len(data)
        write(tmp_path / f"{number}.mp4", data + padding.to_bytes(4) + b"free" + bytes(padding - 8))
    with WebServer(tmp_path, ByQuery) as server:
        server.folder = tmp_path
        yield server


@pytest.mark.parametrize("name", ["seq", "split", "start", "sp", "token", "signal", "expires"])
def test_a_query_that_is_no_signature_names_another_file(tmp_path, by_query, name):
    for number in (1, 2):
        url = f"{by_query.url}/clip.mp4?{name}={number}"
        with zoo.open_video(url, cache_dir=tmp_path / "cache") as video:
            assert np.array_equal(video.read([0]), plain_decode(tmp_path / f"{number}.mp4", [0]))


def test_exclude_and_prepare_tell_such_files_apart(tmp_path, by_query):
    rows = [{"path": f"{by_query.url}/clip.mp4?seq={number}"} for number in (1, 2)]
    (root := tmp_path / "root").mkdir()
    options = {"metadata": rows, "augment": False, "missing": "unchecked", **SMALL}
    kept = zoo.load("clips", root, exclude=[rows[0]["path"]], **options)
    assert kept.table["path"].tolist() == [rows[1]["path"]]
    source = zoo.load("clips", root, **options)
    copy = zoo.load("clips", zoo.prepare(source, tmp_path / "copy"), augment=False, **SMALL)
    for ours, theirs in zip(copy, source, strict=True):
        assert (ours["video"] - theirs["video"]).abs().mean() < 0.1


@pytest.mark.parametrize(
    "query",
    [
        "X-Amz-Algorithm=A&X-Amz-Credential={0}&X-Amz-Date={0}&X-Amz-Signature={0}",
        "X-Goog-Credential={0}&X-Goog-Expires={0}&X-Goog-Signature={0}",
        "AWSAccessKeyId={0}&Expires={0}&Signature={0}",
        "Policy={0}&Signature={0}&Key-Pair-Id={0}",
        "sv={0}&st={0}&se={0}&sr=b&sp=r&spr=https&skoid={0}&sig={0}",
    ],
)
def test_a_renewed_signature_finds_the_cached_file(tmp_path, web, place, query):
    place(tmp_path, "a.mp4")
    zoo.open_video(f"{web.url}/a.mp4?v=3&{query.format(1)}", cache_dir=tmp_path / "c").close()
    web.sent = 0
    zoo.open_video(f"{web.url}/a.mp4?v=3&{query.format(2)}", cache_dir=tmp_path / "c").close()
    assert web.sent == 0
    assert files.without_signature(f"http://h/a?v=3&{query}") == "http://h/a?v=3"


@pytest.mark.slow
def test_an_outage_of_some_seconds_loses_nothing(tmp_path, web, place):
    place(tmp_path, "a.mp4", "b.mp4")
    loader = zoo.loader(zoo.load("video-folder", web.url, on_error="replace", **SMALL))
    until = time.time() + 2.5
    web.answer = lambda handler: 503 if time.time() < until else None
    assert sorted(int(batch["index"]) for batch in loader) == [0, 1]
    assert loader.failures == []


def test_a_store_that_never_answered_is_not_waited_for(web, monkeypatch):
    monkeypatch.setattr(_retries, "_has_answered", {})  # An earlier server may have had this port.
    monkeypatch.setattr("multiprocessing.parent_process", lambda: None)
    web.answer = lambda handler: 503
    with pytest.raises(zoo.MetadataError, match="503, in each of 4 attempts$"):
        zoo.load("video-folder", web.url)


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (503, lambda: {"Retry-After": "1"}),
        (429, lambda: {"Retry-After": formatdate(time.time() + 2, usegmt=True)}),
        (429, lambda: {"RateLimit": '"resolvers";r=0;t=1'}),
    ],
)
def test_a_server_that_asks_for_a_pause_gets_it(tmp_path, web, place, status, headers):
    place(tmp_path, "a.mp4")
    times = []

    def answer(handler):
        times.append(time.time())
        return (status, headers()) if len(times) == 1 else None

    web.answer = answer
    zoo.open_video(f"{web.url}/a.mp4").close()
    assert times[1] - times[0] >= 0.99


def test_a_pause_past_the_limit_is_not_waited_for(web):
    web.answer = lambda handler: (429, {"Retry-After": "3600"})
    with pytest.raises(zoo.DecodeError, match="429.*asks to wait 3600 s.*'retry_seconds': 60"):
        zoo.open_video(f"{web.url}/a.mp4")
    assert len(web.requests) == 1
    with pytest.raises(zoo.OptionError, match="retry_seconds"):
        zoo.open_video(f"{web.url}/a.mp4", storage_options={"retry_seconds": "long"})


@pytest.mark.parametrize("status", [503, 403])
@pytest.mark.slow
def test_unreachable_files_are_not_excluded(tmp_path, web, place, status):
    write(place(tmp_path / "d", "a.mp4", "b.mp4") / "c.mp4", "not a video")
    url, options = f"{web.url}/d", SMALL | IMPATIENT
    web.answer = lambda handler: status if handler.path.endswith("a.mp4") else None
    loader = zoo.loader(zoo.load("video-folder", url, on_error="skip", **options), shuffle=False)
    with pytest.warns(zoo.ZooWarning):
        assert len(list(loader)) == 1
    report = zoo.check("video-folder", url, **options)
    for problems in (loader.failures, report.problems):
        assert [(x.path[-5:], x.kind) for x in problems] == [
            ("a.mp4", "unreachable"),
            ("c.mp4", "damaged"),
        ]
    for exclude in (loader.failures, report, write(tmp_path / "r.json", report.to_json())):
        kept = zoo.load("video-folder", url, exclude=exclude)
        assert [path[-5:] for path in kept.table["path"]] == ["a.mp4", "b.mp4"]


@pytest.mark.parametrize("ending", ["mp4", "ts", "mkv"])
def test_an_outage_in_the_middle_of_a_file_is_waited_for_once(tmp_path, web, capfd, ending):
    noisy_clip(tmp_path / f"a.{ending}")
    web.answer = lambda handler: 503 if len(web.requests) > 3 else None
    with (
        pytest.raises(zoo.DecodeError, match=f"a.{ending}: the server answered 503") as caught,
        zoo.open_video(f"{web.url}/a.{ending}", **IMPATIENT) as video,
    ):
        video.read([50, 150])
    assert (caught.value.kind, len(web.requests), capfd.readouterr().err) == ("unreachable", 4, "")


@pytest.mark.parametrize("kind", ["tar", "zip", "parquet"])
def test_an_outage_during_a_scan_leaves_no_index(tmp_path, web, clip, kind):
    if kind == "parquet":
        pd.DataFrame({"video": [clip.read_bytes()]}).to_parquet(tmp_path / "a.parquet")
    else:
        pack({"video/0.mp4": clip.read_bytes()}, tmp_path / f"a.{kind}")
    url = f"{web.url}/a.{kind}/video/0.mp4"
    web.answer = lambda handler: 503 if len(web.requests) == 2 else None
    with pytest.raises(zoo.DecodeError) as caught:
        zoo.open_video(url, **IMPATIENT)
    assert caught.value.kind == "unreachable"
    with zoo.open_video(url) as video:
        assert video.info.num_frames == 80


def test_a_file_that_changes_while_it_is_open(tmp_path, web):
    path = noisy_clip(tmp_path / "a.mp4")
    with zoo.open_video(f"{web.url}/a.mp4") as video:
        os.utime(path, ns=(1, 1))
        with pytest.raises(zoo.DecodeError, match="a.mp4: the file changed while it was read"):
            video.read([100])


@pytest.mark.parametrize("habit", ["compresses if it may", "always compresses", "caps ranges"])
def test_the_habits_of_servers_change_no_byte(tmp_path, web, habit):
    path = noisy_clip(tmp_path / "a.mp4")
    if habit == "caps ranges":
        web.longest_range = 5000
    else:
        is_rude = habit == "always compresses"
        web.compresses = lambda handler: is_rude or "gzip" in handler.headers["Accept-Encoding"]
    with zoo.open_video(f"{web.url}/a.mp4") as video:
        assert np.array_equal(video.read([100]), plain_decode(path, [100]))
    assert habit == "always compresses" or web.sent < path.stat().st_size / 2


def test_a_file_that_comes_only_whole_is_held_to_the_limit(tmp_path, web, monkeypatch):
    noisy_clip(tmp_path / "a.mp4")
    web.ranges = False
    monkeypatch.setenv("ZOO_MAX_READ_BYTES", "99999")
    with pytest.raises(
        zoo.DecodeError, match="a.mp4: its server sends it only whole.*over the limit"
    ):
        zoo.open_video(f"{web.url}/a.mp4")


def test_a_server_that_knows_no_head(tmp_path, web, clip, place):
    place(tmp_path, "a.mp4")
    web.answer = lambda handler: 501 if handler.command == "HEAD" else None
    with zoo.open_video(f"{web.url}/a.mp4") as video:
        assert np.array_equal(video.read([9]), plain_decode(clip, [9]))


def test_proxies_come_from_the_environment(tmp_path, web, place, monkeypatch):
    place(tmp_path, "a.mp4")
    for name in ("http_proxy", "https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with WebServer(tmp_path) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        zoo.open_video(f"{web.url}/a.mp4").close()
        assert ({path for _, path in proxy.requests}, web.requests) == ({f"{web.url}/a.mp4"}, [])
        with pytest.raises(zoo.DecodeError, match="answered 501"):  # The proxy knows no CONNECT.
            zoo.open_video(f"{web.url.replace('http', 'https')}/a.mp4", **IMPATIENT)
        proxy.requests.clear()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        zoo.open_video(f"{web.url}/a.mp4").close()
        assert (proxy.requests, bool(web.requests)) == ([], True)


def fail_once(server, status, is_due):
    """Gives a list that gets the one request that failed."""
    failed = []

    def answer(handler):
        if is_due(handler.path) and not failed:
            failed.append(handler.path)
            return status
        return None

    server.answer = answer
    return failed


@pytest.mark.parametrize(
    ("status", "part"), [(429, "/resolve/"), (503, "/resolve/"), (503, "/api/")]
)
def test_the_hugging_face_hub(tmp_path, status, part):
    path = noisy_clip(tmp_path / "videos/a.mp4", 600)
    with WebServer(tmp_path, Hub) as hub:
        failed = fail_once(hub, status, lambda path: part in path)
        options = {"storage_options": {"endpoint": hub.url, "token": "hf_test"}}
        with zoo.open_video("hf://datasets/lab/clips/videos/a.mp4", **options) as video:
            hub.answer = lambda handler: (
                handler.headers["Authorization"] != "Bearer hf_test" and 401
            )
            assert np.array_equal(video.read([300]), plain_decode(path, [300]))
            assert failed
            assert hub.sent < path.stat().st_size / 10
            os.utime(path, ns=(1, 1))
            with pytest.raises(zoo.DecodeError, match="the file changed"):
                video.read([100])


def test_shards_on_the_hub(tmp_path, clip):
    for n in range(2):
        pack({f"{n}.mp4": clip.read_bytes(), f"{n}.txt": f"clip {n}"}, tmp_path / f"data/{n}.tar")
    with WebServer(tmp_path, Hub) as hub:
        options = {"storage_options": {"endpoint": hub.url, "token": False}, **SMALL}
        dataset = zoo.load("t2v", "hf://datasets/lab/clips", **options)
        hub.requests.clear()
        assert [sample["caption"] for sample in dataset] == ["clip 0", "clip 1"]
        hub.requests.clear()
        dataset[0]
        assert all("/resolve/" in path for _, path in hub.requests)


READ_FROM_GCS = """
import sys, zoo
options = {"token": "anon", "endpoint_url": sys.argv[1]}
with zoo.open_video("gs://bucket/a.mp4", storage_options=options) as video:
    print(video.read([100]).sum())
"""


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.slow
def test_google_cloud_storage(tmp_path, status):
    path = noisy_clip(tmp_path / "a.mp4")
    with WebServer(tmp_path, CloudStorage) as store:
        failed = fail_once(store, status, lambda path: "alt=media" in path)
        # Its experimental client asks a second service what kind of bucket this is.
        plain = {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}
        result = python("-c", READ_FROM_GCS, store.url, env=plain)
    assert result.stdout.split() == [str(plain_decode(path, [100]).sum())], result.stderr
    assert failed
    assert store.sent < path.stat().st_size / 2


@pytest.mark.parametrize(("code", "attempts"), [(429, 2), (503, 2), (400, 1)])
def test_the_status_in_an_error_of_gcsfs(code, attempts):
    """It tries for half a minute by itself before it raises this."""
    from gcsfs.retry import HttpError

    calls = []

    def call():
        calls.append(code)
        raise HttpError({"code": code}) if len(calls) == 1 else FileNotFoundError

    with pytest.raises(OSError, match="not found" if attempts > 1 else "answered 400"):
        _retries.request("gs://bucket/a.mp4", call)
    assert len(calls) == attempts
