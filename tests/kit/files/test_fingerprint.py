"""Every kind of path has a fingerprint that changes with its content, and every cache has a bound."""

import os
import shutil
import time

import pytest

import zoo
from tests.kit.files.test_archives import pack
from tests.support import encode, write
from zoo_kit import files


def write_as(kind, root, text):
    """Write `text` so that sizes and modification times stay the same. Return the path to ask for."""
    time.sleep(0.02)  # The change time goes by the ticks of the kernel's clock.
    if kind in ("member", "folder in an archive"):
        os.utime(pack({"clip/0.png": text}, root / "a.tar"), (1e9, 1e9))
        return f"{root}/a.tar/clip" + ("/0.png" if kind == "member" else "")
    os.utime(write(root / "clip/0.png", text), (1e9, 1e9))
    return f"{root}/clip" + ("/0.png" if kind == "file" else "")


@pytest.mark.parametrize("kind", ["file", "folder", "member", "folder in an archive"])
def test_a_change_under_the_same_size_and_date(tmp_path, kind):
    path = write_as(kind, tmp_path / "a", "old")
    before = files.fingerprint(path), files.content_hash(path)
    assert files.fingerprint(path) == before[0]
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    assert files.content_hash(path.replace(f"{tmp_path}/a", f"{tmp_path}/b", 1)) == before[1]
    write_as(kind, tmp_path / "a", "new")
    assert files.fingerprint(path) != before[0]
    assert files.content_hash(path) != before[1]
    assert files.fingerprint(f"{path}x") is None


@pytest.mark.parametrize("name", ["clip/0.png", "clip"])
def test_a_url_changes_with_its_files(tmp_path, web, name):
    os.utime(write(tmp_path / "clip/0.png", "old"), (1e9, 1e9))
    first = files.fingerprint(f"{web.url}/{name}")
    assert (first.size, files.fingerprint(f"{web.url}/{name}")) == (3, first)
    write(tmp_path / "clip/0.png", "new")
    assert files.fingerprint(f"{web.url}/{name}") != first


def test_archives_and_shapes_share_the_bound(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("ZOO_INDEX_BYTES", str(5 * 4096))
    video = encode(tmp_path / "a.mp4", 8).read_bytes()
    for number in range(4):
        shard = pack({"a.mp4": video}, tmp_path / f"{number}.tar")
        assert len(zoo.load("video-folder", shard, window_frames=4)) == 2
        assert 3 <= len(list(tmp_path.glob("cache/zoo/*/*/*"))) <= 5


def test_the_least_recently_used_entry_goes_first(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("ZOO_INDEX_BYTES", str(2 * 4096))
    entries = [files.CacheEntry(name, "1") for name in "abc"]
    for step in (0, 1, "read", 2):
        time.sleep(0.02)
        if step == "read":
            entries[0].read()
        else:
            entries[step].write(b"data")
    assert [x.exists() for x in entries] == [True, False, True]


def test_a_large_entry_replaces_its_earlier_version(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    data = bytes(range(256)) * 1024
    for version in "12":
        files.CacheEntry("a", version).write(data)
    assert (files.CacheEntry("a", "1").read(), files.CacheEntry("a", "2").read()) == (None, data)
