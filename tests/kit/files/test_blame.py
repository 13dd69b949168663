"""A file is called damaged only if its bytes are, and no other failure gets it excluded."""

import errno
import io
import multiprocessing
import os
import signal
import tarfile
import threading
import time
import wave
from fractions import Fraction

import av
import pandas as pd
import pytest
import torch

import zoo
from tests.archives import pack
from tests.servers import Handler, WebServer
from tests.support import write
from zoo._clip.video import blaming_the_file
from zoo._processes import parallel
from zoo.layouts import Download
from zoo_kit import files
from zoo_kit.files import _local
from zoo_plugins.readers._pyav.source import Demuxer

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")

SMALL = {"num_frames": 2, "size": 8, "on_error": "skip"}
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 123456\n"
PLACES = ["a.mp4", "a.tar/video/0.mp4", "a.zip/video/0.mp4", "a.parquet/video/0.mp4"]


@pytest.fixture
def stored(tmp_path, clip, place):
    """A folder with the same clip in each of `PLACES`."""
    for kind in ("tar", "zip"):
        pack({"video/0.mp4": clip.read_bytes()}, tmp_path / f"a.{kind}")
    pd.DataFrame({"video": [clip.read_bytes()]}).to_parquet(tmp_path / "a.parquet")
    return place(tmp_path, "a.mp4")


def failure_of(path, **options):
    with pytest.raises(zoo.DecodeError) as caught, zoo.open_video(path, **options) as video:
        video.read([0, 70])
    return caught.value


def failures(dataset, **options):
    loader = zoo.loader(dataset, shuffle=False, **options)
    list(loader)
    return loader.failures


def fail_reads(monkeypatch, code, after=0):
    """Makes each local file give an error in place of its bytes from some position on."""

    class Failing(io.FileIO):
        def read(self, size=-1):
            if size < 0 or self.tell() + size > after:
                raise OSError(code, os.strerror(code))
            return super().read(size)

    monkeypatch.setattr(_local, "open", lambda path, mode: Failing(path), raising=False)


@pytest.mark.parametrize("name", PLACES)
@pytest.mark.parametrize(
    ("code", "after"), [(errno.EIO, 0), (errno.ESTALE, 600), (errno.EACCES, 0), (errno.ENOMEM, 600)]
)
@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_failing_disk(stored, monkeypatch, name, code, after, is_indexed):
    if is_indexed:
        files.exists(f"{stored}/{name}")
    with monkeypatch.context() as patch:
        fail_reads(patch, code, after)
        error = failure_of(stored / name)
    assert (error.kind, os.strerror(code).lower() in str(error)) == ("unreachable", True)
    with zoo.open_video(stored / name) as video:
        assert video.info.num_frames == 80


def test_a_failure_that_a_row_wraps_is_not_excluded(tmp_path, place):
    def finish(sample, row, rng):
        try:
            raise OSError(errno.EMFILE, "no more")
        except OSError:
            raise zoo.MetadataError("its labels cannot be read") from None

    root = place(tmp_path, "a.mp4")
    found = failures(zoo.load("video-folder", root, finish=finish, **SMALL))
    assert [x.kind for x in found] == ["unreachable"]
    assert len(zoo.load("video-folder", root, exclude=found)) == 1


@pytest.mark.parametrize("ending", ["mp4", "mkv"])
def test_ffmpeg_runs_out_of_memory(tmp_path, clip, monkeypatch, ending):
    def refuse(*arguments, **options):
        raise av.error.MemoryError(errno.ENOMEM, "Cannot allocate memory")

    path = write(tmp_path / f"a.{ending}", clip.read_bytes())
    for owner, name in ((Demuxer, "_demux"), (av, "open")):
        monkeypatch.setattr(owner, name, refuse)
        assert failure_of(path, threads=1).kind == "unreachable"


def fail_stat(monkeypatch, name, code):
    real = os.stat

    def stat(path, **options):
        if str(path).endswith(name):
            raise OSError(code, os.strerror(code))
        return real(path, **options)

    monkeypatch.setattr(os, "stat", stat)


def test_a_stale_handle_is_no_absence(tmp_path, place, monkeypatch):
    root = place(tmp_path, "a.mp4", "b.mp4")
    fail_stat(monkeypatch, "b.mp4", errno.ESTALE)
    with pytest.raises(zoo.MetadataError, match="b.mp4.*stale file handle"):
        zoo.load("clips", root, metadata=[{"path": "a.mp4"}, {"path": "b.mp4"}])


@pytest.mark.parametrize("status", [202, 204, 304, 400, 402, 405, 407, 418, 451, 501])
def test_any_status_is_the_servers_fault(web, status):
    web.answer = lambda handler: status
    error = failure_of(f"{web.url}/a.mp4", storage_options={"retry_seconds": 0})
    assert (error.kind, str(status) in str(error)) == ("unreachable", True)


class Gate(Handler):
    """It answers with the server's `page`, where there is one, for the files that exist."""

    def send_file(self, path):
        return self.reply(200, *self.server.page) if self.server.page else super().send_file(path)


@pytest.mark.parametrize("name", PLACES)
@pytest.mark.parametrize(
    "page",
    [
        (b"<!DOCTYPE html><form>Log in</form>", {"Content-Type": "text/html"}),
        (b'\n{"error": "quota"}', {}),
        (b"Too many downloads", {"Content-Type": "text/plain"}),
    ],
)
def test_a_page_in_place_of_a_file(stored, name, page):
    with WebServer(stored, Gate) as server:
        url, server.page = f"{server.url}/{name}", page
        error = failure_of(url, cache_dir=stored / "cache")
        assert (error.kind, "login or error page" in str(error)) == ("unreachable", True)
        server.page = None
        zoo.open_video(url, cache_dir=stored / "cache").close()


def test_a_page_in_place_of_a_table(tmp_path):
    write(tmp_path / "a.csv", "path\na.mp4\n")
    with WebServer(tmp_path, Gate) as server:
        server.page = b"<html>\n<body>Log in</body>\n</html>", {}
        with pytest.raises(zoo.MetadataError, match="login or error page"):
            zoo.read_labels(f"{server.url}/a.csv")


def test_a_page_that_was_saved_as_a_video_is_damaged(tmp_path, web):
    path = write(tmp_path / "a.mp4", "<html>Not found</html>")
    pack({"a.mp4": path.read_bytes()}, tmp_path / "a.tar")
    assert failure_of(path).kind == failure_of(f"{web.url}/a.tar/a.mp4").kind == "damaged"


@pytest.mark.parametrize(
    ("name", "refused", "status"),
    [("clips", "b.mp4", 403), ("t2v", "é.mp4", 400), ("unified", "b.tar/a.mp4", 403)],
)
@pytest.mark.parametrize("root_is_a_url", [False, True])
@pytest.mark.slow
def test_one_refused_url_does_not_stop_check(
    tmp_path, web, place, name, refused, status, root_is_a_url
):
    place(tmp_path, "a.mp4")
    url = files.join(web.url, refused)
    whole = url.removesuffix("/a.mp4")
    web.answer = lambda handler: status if web.url + handler.path == whole else None
    cells = ["a.mp4", refused] if root_is_a_url else [f"{web.url}/a.mp4", url]
    write(tmp_path / "metadata.csv", "video,prompt\n" + "".join(f"{x},a cat\n" for x in cells))
    root = web.url if root_is_a_url else tmp_path
    report = zoo.check(name, root, workers=1, quick=True)
    assert [(x.path, x.kind) for x in report.problems if x.kind != "too-short"] == [
        (url, "unreachable")
    ]
    assert len(zoo.load(name, root, exclude=[x for x in report.problems if x.path == url])) == 2


def test_a_load_stops_if_every_url_is_refused(tmp_path, web):
    web.answer = lambda handler: 403
    with pytest.raises(zoo.MetadataError, match="a.mp4.*access is denied"):
        zoo.load("clips", tmp_path, metadata=[{"path": f"{web.url}/{x}.mp4"} for x in "ab"])


def test_a_refused_archive_does_not_make_its_members_missing(stored, web):
    web.answer = lambda handler: 403 if handler.path.endswith(".tar") else None
    assert failure_of(f"{web.url}/{PLACES[1]}").kind == "unreachable"


@pytest.mark.parametrize("name", [*PLACES, "a.jpg", "a.gif"])
def test_a_git_lfs_pointer(tmp_path, web, name):
    write(tmp_path / name.partition("/")[0], POINTER)
    for root in (tmp_path, web.url):
        error = failure_of(f"{root}/{name}")
        assert (error.kind, "git lfs pull" in str(error)) == ("unreachable", True)


@pytest.mark.parametrize(
    ("dataset", "name"),
    [
        ("t2v", "metadata.csv"),
        ("t2v", "metadata.jsonl"),
        ("t2v", "data/train-00000-of-00001.parquet"),
        ("t2v", "0.tar"),
        ("video-folder", "0.zip"),
        ("clips", "0.tar"),
        ("clips", "metadata.parquet"),
    ],
)
def test_a_clone_without_git_lfs(tmp_path, dataset, name):
    write(tmp_path / name, POINTER)
    with pytest.raises(zoo.ZooError, match="Git LFS pointer"):
        zoo.load(dataset, tmp_path)


def test_a_timeout_that_is_spent_on_the_store_is_no_hang(tmp_path, web, place):
    place(tmp_path, "a.mp4")
    dataset = zoo.load("video-folder", web.url, **SMALL)
    web.answer = lambda handler: 503
    found = failures(dataset, num_workers=1, sample_timeout=1, multiprocessing_context="fork")
    assert [x.kind for x in found] == ["unreachable"]


def stop_itself(item):
    time.sleep(0.15)
    os.kill(os.getpid(), signal.SIGSTOP)
    return item


@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="needs /proc")
def test_a_worker_that_is_suspended_does_not_hang():
    earlier, done = set(multiprocessing.active_children()), threading.Event()

    def wake():
        while not done.wait(1.5):
            for child in set(multiprocessing.active_children()) - earlier:
                os.kill(child.pid, signal.SIGCONT)

    threading.Thread(target=wake, daemon=True).start()
    try:
        assert list(parallel.run(stop_itself, ["a"], timeout=0.8)) == [(0, "a")]
    finally:
        done.set()


def test_a_daemon_works_without_children(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert list(parallel.run(lambda item: os.getpid(), ["a"])) == [(0, os.getpid())]


def test_check_allows_what_short_allows(tmp_path, place):
    root, options = place(tmp_path, "a.mp4"), {"num_frames": 99, "quick": True}
    assert [x.kind for x in zoo.check("video-folder", root, **options).problems] == ["too-short"]
    assert zoo.check("video-folder", root, short="allow", **options).problems == []


@pytest.mark.parametrize(
    "query", ["api_key", "apiKey", "key", "auth", "jwt", "X-Auth-Token", "code"]
)
def test_a_failure_holds_no_secret(tmp_path, stored, web, query):
    url = web.url.replace("//", "//user:dummy@") + f"/a.mp4?v=3&{query}=dummy"
    rows = [{"path": url}, {"path": f"tar://a.mp4::{url.replace('a.mp4', 'a.tar')}"}]
    dataset = zoo.load("clips", tmp_path, metadata=rows, missing="unchecked", **SMALL)
    web.answer = lambda handler: 403
    found = failures(dataset)
    assert (found[0].path, len(found)) == (f"{web.url}/a.mp4?v=3", 2)
    assert "dummy" not in repr(found)


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://u:p@ss@h:8/a@b.mp4", "https://h:8/a@b.mp4"),
        ("HTTPS://ghp_x@h/a.mp4?Token=x", "HTTPS://h/a.mp4"),
        ("s3://AKIA:se/cr+et@bucket/a.mp4", "s3://bucket/a.mp4"),
        ("simplecache::ftp://u:p@h/a.mp4", "simplecache::ftp://h/a.mp4"),
        ("zip://a.mp4::https://u:p@h/a.zip?token=x", "zip://a.mp4::https://h/a.zip"),
        ("az://c/a.mp4?sv=2020&se=2030-01-01&sp=r&sig=x", "az://c/a.mp4"),
        ("https://h/a.mp4#access_token=x", "https://h/a.mp4"),
        ("https://h/a.mp4;jsessionid=x?id=7", "https://h/a.mp4?id=7"),
        ("https://h/a.mp4?v=3;token=x", "https://h/a.mp4?v=3"),
        ("https://h/a.mp4?t=Zx81kPq0&oh=00_AfB3&9f8e7d6c5b4a", "https://h/a.mp4"),
        ("https://h/a.mp4?OSSAccessKeyId=x&q-ak=x&temp_url_sig=x&tempauth=x", "https://h/a.mp4"),
        ("https://h/a.mp4?%74oken=x&PHPSESSID=x&__token__=x&sign=x&username=x", "https://h/a.mp4"),
        ("https://h/get?url=https%3A%2F%2Fg%2Fa.mp4%3Fsig%3Dx", "https://h/get"),
        ("https://h/watch?v=dQw4w9W-XcQ&seq=12&quality=high&f=a%20b.mp4", None),
        ("https://h/get?asset_id=550e8400-e29b-41d4-a716-446655440000", None),
        ("abfs://container@account.dfs.core.windows.net/a.mp4", None),
        ("hf://datasets/lab/clips@v1/a.mp4", None),
        ("s3://bucket/why?.mp4", None),
        ("/data/a:b@c?token=x.mp4", None),
    ],
)
def test_a_url_without_its_credentials(url, public):
    assert files.without_credentials(url) == (public or url)


@pytest.mark.parametrize("user", ["u:p@ss", "AKIA:se/cr+et", "token", "DOMAIN\\u:p"])
def test_a_message_and_a_path_lose_the_same_user(user):
    url = f"smb://{user}@h:8/a@b.mp4"
    assert files.without_credentials(url) == "smb://h:8/a@b.mp4"
    assert str(zoo.ZooError(f"{url}: ask me@lab")) == "smb://h:8/a@b.mp4: ask me@lab"


def test_a_file_that_may_not_be_looked_at_is_not_absent(tmp_path, place, monkeypatch):
    root = place(tmp_path, "a.mp4", "b.mp4")
    fail_stat(monkeypatch, "b.mp4", errno.EACCES)
    dataset = zoo.load("clips", root, metadata=[{"path": "a.mp4"}, {"path": "b.mp4"}], **SMALL)
    assert [x.kind for x in failures(dataset)] == ["unreachable"]


def test_a_folder_behind_a_login_is_not_empty(tmp_path, web, place):
    place(tmp_path, "x/a.mp4", "y/b.mp4")
    page = 200, {"Content-Type": "text/html"}
    web.answer = lambda handler: page if handler.path.startswith("/y") else None
    with pytest.raises(zoo.MetadataError, match="/y: the server sent a login"):
        zoo.load("video-folder", web.url)


def test_an_outage_hides_no_file_from_a_search(tmp_path, place, monkeypatch):
    root, real = place(tmp_path, "videos/x/a.mp4", "videos/y/b.mp4"), os.scandir

    def found():
        return Download(root).videos(["a.avi", "b.avi"])["path"].tolist()

    assert found() == ["videos/x/a.mp4", "videos/y/b.mp4"]

    def scandir(path):
        if str(path).rstrip("/").endswith("/y"):
            raise OSError(errno.EIO, "failed")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(zoo.MetadataError, match="/y: .*input/output error"):
        found()


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.txt"])
def test_a_table_that_is_out_of_reach_is_not_passed_over(tmp_path, web, place, name):
    write(place(tmp_path, "a.mp4") / name, "unread")
    write(tmp_path / "a.txt", "a caption that the table may overrule")
    web.answer = lambda handler: 400 if handler.path.endswith(name) else None
    with pytest.raises(zoo.MetadataError, match=f"{name}: .*answered 400"):
        zoo.load("t2v", web.url)


def test_an_outage_drops_no_windows(tmp_path, web, place):
    place(tmp_path, "a.mp4", "b.mp4")
    web.answer = lambda handler: 400 if handler.path == "/b.mp4" else None
    with pytest.raises(zoo.DecodeError, match="b.mp4: the server answered 400"):
        zoo.load("video-folder", web.url, window_frames=8, **SMALL)


def test_a_reader_whose_program_is_absent(tmp_path, place):
    root = place(tmp_path, "a.mp4")
    for name, kind in (("a.mp4", "unsupported"), ("b.mp4", "missing")):
        with pytest.raises(zoo.DecodeError) as caught, blaming_the_file(f"{root}/{name}", "mine"):
            raise FileNotFoundError(errno.ENOENT, "not found", "ffmpeg")
        assert caught.value.kind == kind


def test_a_limit_is_no_damage(tmp_path, place, monkeypatch):
    monkeypatch.setenv("ZOO_MAX_FRAME_PIXELS", "100")
    assert failure_of(place(tmp_path, "a.mp4") / "a.mp4").kind == "unsupported"


def test_an_intact_file_that_cannot_be_read_is_not_damaged(tmp_path, clip):
    unknown = write(tmp_path / "a.mp4", clip.read_bytes().replace(b"avc1", b"zzzz"))
    assert failure_of(unknown).kind == "unsupported"
    with wave.open(str(tmp_path / "b.mp4"), "wb") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(8000))
    assert failure_of(tmp_path / "b.mp4").kind == "metadata"
    torch.save({"rate": Fraction(1, 2)}, tmp_path / "c.pt")
    dataset = zoo.load("unified", tmp_path, metadata=[{"video": "c.pt"}], on_error="skip")
    assert [x.kind for x in failures(dataset)] == ["unsupported"]


@pytest.mark.parametrize("fault", ["absent", "cut", "pointer"])
def test_a_shard_that_is_not_whole_loses_no_rows_unasked(tmp_path, clip, fault):
    for name in "01":
        shard = pack(
            {f"{name}.mp4": clip.read_bytes(), f"{name}.cls": b"0"}, tmp_path / f"{name}.tar"
        )
    if fault == "absent":
        shard.unlink()
    else:
        write(shard, POINTER if fault == "pointer" else shard.read_bytes()[:900])
    root = tmp_path / "{0..1}.tar"
    with pytest.raises(zoo.MetadataError, match="1.tar: .*missing='drop'"):
        zoo.load("clips", root)
    assert len(zoo.load("clips", root, missing="drop")) == 1
    assert len(zoo.load("clips", root, exclude=["1.tar"])) == 1
    for options in ({"exclude": zoo.check("clips", root, quick=True)}, {"on_error": "skip"}):
        if fault == "pointer":
            with pytest.raises(zoo.MetadataError, match="Git LFS"):
                zoo.load("clips", root, **options)
        else:
            assert len(zoo.load("clips", root, **options)) == 1


def test_names_that_are_not_utf8(tmp_path, clip, place):
    name = os.fsdecode(b"caf\xe9")
    pack({f"{name}.mp4": clip.read_bytes()}, tmp_path / "a.tar", format=tarfile.GNU_FORMAT)
    assert zoo.load("video-folder", tmp_path / "a.tar")[0]["path"].endswith("caf%E9.mp4")
    root = place(tmp_path / "plain", "a.mp4")
    write(root / f"{name}.log")
    assert len(zoo.load("video-folder", root)) == 1
    with pytest.raises(zoo.MetadataError, match=r"caf\\xe9.mp4' is not UTF-8"):
        zoo.load("video-folder", place(root, f"{name}.mp4"))


def test_members_of_one_name(tmp_path, clip):
    def joined(name, *contents):
        parts = [pack({"a.mp4": data}, tmp_path / "part.tar").read_bytes() for data in contents]
        return write(tmp_path / name, b"".join(parts))

    data = clip.read_bytes()
    assert len(zoo.load("video-folder", joined("same.tar", data, data))) == 1
    with pytest.raises(zoo.MetadataError, match="hidden by a later member.*a.mp4"):
        zoo.load("video-folder", joined("other.tar", data[::-1], data))
