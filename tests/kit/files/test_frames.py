"""The cached list of a large folder's frames."""

import os
import sys
import time

import pytest

from zoo_kit import files
from zoo_kit.files import _frames

NAMES = [f"frame {number} é.jpg" for number in range(400)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "frames/inner.jpg").mkdir(parents=True)
    for name in (*NAMES, "notes.txt", ".hidden.jpg"):
        (tmp_path / "frames" / name).touch()
    if sys.platform != "linux" or (tmp_path / "frames").stat().st_size <= 4096:
        pytest.skip("folders are not cached on this file system")
    monkeypatch.setattr(os, "major", lambda device: 8)
    return tmp_path / "frames"


@pytest.fixture
def listed(monkeypatch):
    folders, listing = [], _frames.listing
    monkeypatch.setattr(_frames, "listing", lambda x: folders.append(x) or listing(x))
    return folders


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(_frames, "_COARSEST_TICK_SECONDS", -1)


def test_a_folder_is_listed_once(folder, listed, settled):
    assert [files.frames_in(str(folder)) for _ in range(3)] == [NAMES] * 3
    assert len(listed) == 1


def test_a_change_is_seen_though_the_date_is_set_back(folder, settled):
    files.frames_in(str(folder))
    status = folder.stat()
    time.sleep(0.02)
    (folder / NAMES[0]).rename(folder / "frame 400 é.jpg")
    os.utime(folder, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert files.frames_in(str(folder)) == [*NAMES[1:], "frame 400 é.jpg"]


def test_a_folder_that_has_just_changed_is_listed_each_time(folder, listed, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: folder.stat().st_ctime + 1)
    assert [files.frames_in(str(folder)) for _ in range(2)] == [NAMES] * 2
    assert len(listed) == 2


def test_a_mount_without_a_device_is_listed_each_time(folder, listed, settled, monkeypatch):
    monkeypatch.setattr(os, "major", lambda device: 0)
    assert [files.frames_in(str(folder)) for _ in range(2)] == [NAMES] * 2
    assert len(listed) == 2
