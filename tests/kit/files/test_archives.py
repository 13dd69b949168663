"""Paths through tars and zips. The reference is always the same files, unpacked."""

import gzip
import io
import os
import struct
import tarfile
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from tests.archives import members_of, pack
from tests.support import (
    assert_same,
    encode,
    frame_folder,
    noisy_clip,
    one_warning,
    plain_decode,
    python,
    write,
)
from tests.zoo.clip.test_audio import film
from zoo._tools import demo
from zoo_kit import files
from zoo_kit.files import _archives
from zoo_plugins.archives._tar import Tar

SMALL = {"num_frames": 2, "size": 24, "seed": 0}
KINETICS = {**SMALL, "scale": 32}
LONG = "ü 50% #1/" + "deep/" * 40 + "x" * 120 + ".mp4"


def frames_of(source, *reader, **options):
    with zoo.open_video(source, *reader, **options) as video:
        return video.read([60, 3])


@pytest.fixture
def forget():
    """What this process remembers of indexes, so that only the cache folder is left."""
    return _archives._index_of.cache_clear


@pytest.mark.parametrize("name", list(demo.WRITERS))
@pytest.mark.slow
def test_every_dataset_in_an_archive(tmp_path, web, name):
    root = demo.write(tmp_path, name)
    plain = zoo.load(name, root, seed=0)
    for packed in (
        pack(root, tmp_path / "a.zip", compression=zipfile.ZIP_DEFLATED),
        pack({"README.md": "x", **members_of(root, "./the data/")}, tmp_path / "b.tar"),
    ):
        assert_same(zoo.load(name, packed, seed=0), plain)
        assert_same(zoo.load(name, f"{web.url}/{packed.name}?sig=1", seed=0), plain)
    assert_same(zoo.load(name, tmp_path / "b.tar/the data", seed=0), plain)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pax.tar", {}),
        ("gnu.TAR", {"format": tarfile.GNU_FORMAT}),
        ("stored.zip", {}),
        ("deflated.zip", {"compression": zipfile.ZIP_DEFLATED}),
        ("bzip2.zip", {"compression": zipfile.ZIP_BZIP2}),
        ("lzma.zip", {"compression": zipfile.ZIP_LZMA}),
    ],
)
def test_kinds_of_archives(tmp_path, web, clip, name, options):
    path = pack({"first": "x", LONG: clip.read_bytes(), "last": "y"}, tmp_path / name, **options)
    expected = plain_decode(clip, [60, 3])
    assert np.array_equal(frames_of(path / LONG), expected)
    assert np.array_equal(frames_of(path / LONG, "opencv"), frames_of(clip, "opencv"))
    assert np.array_equal(frames_of(files.join(f"{web.url}/{name}", LONG)), expected)
    with pytest.raises(zoo.DecodeError, match=f"{name}/none.mp4: the file does not exist"):
        zoo.open_video(path / "none.mp4")
    assert [x.name for x in tmp_path.iterdir()] == [name]


def test_zip64_and_names_that_are_not_marked_as_utf8(tmp_path, clip, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    data = pack({"first": "x" * 99, "XX/a.mp4": clip.read_bytes()}, tmp_path / "a.zip").read_bytes()
    assert b"PK\6\6" in data
    write(tmp_path / "a.zip", data.replace(b"XX/a.mp4", "é\\a.mp4".encode()))
    assert np.array_equal(frames_of(tmp_path / "a.zip/é/a.mp4"), plain_decode(clip, [60, 3]))


def test_links_joined_tars_and_an_archive_in_an_archive(tmp_path, clip):
    with tarfile.open(pack({"d/a.mp4": clip.read_bytes()}, tmp_path / "1.tar"), "a") as packed:
        for name, kind, target in (
            ("hard.mp4", tarfile.LNKTYPE, "d/a.mp4"),
            ("d/soft.mp4", tarfile.SYMTYPE, "../hard.mp4"),
        ):
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            packed.addfile(info)
    inner = pack({"b.mp4": clip.read_bytes()}, tmp_path / "in.zip").read_bytes()
    second = pack({"in.zip": inner}, tmp_path / "2.tar").read_bytes()
    joined = write(tmp_path / "all.tar", (tmp_path / "1.tar").read_bytes() + second)
    for name in ("hard.mp4", "d/soft.mp4", "in.zip/b.mp4"):
        assert np.array_equal(frames_of(joined / name), plain_decode(clip, [60, 3]))


def test_an_incremental_gnu_tar(tmp_path):
    data = bytearray(
        pack({"d/a.txt": "x"}, tmp_path / "a.tar", format=tarfile.GNU_FORMAT).read_bytes()
    )
    data[345:369] = b"15314201566\0" * 2
    data[148:156] = b"%06o\0 " % tarfile.calc_chksums(bytes(data[:512]))[0]
    assert files.walk(str(write(tmp_path / "b.tar", bytes(data)))) == ["d/a.txt"]


def test_a_folder_that_is_only_named_like_an_archive(tmp_path, web, clip, place):
    place(tmp_path, "a.zip/b.tar/c.mp4")
    for root in (tmp_path, web.url):
        assert np.array_equal(frames_of(f"{root}/a.zip/b.tar/c.mp4"), plain_decode(clip, [60, 3]))
        assert len(zoo.load("video-folder", f"{root}/a.zip")) == 1


def test_frames_fields_and_tables_in_an_archive(tmp_path, place):
    root = place(tmp_path / "d", "a.mp4")
    frame_folder(root / "masks", range(80))
    np.save(root / "actions.npy", np.arange(80.0))
    table = {"path": ["a.mp4"], "frames": ["masks"], "actions": ["actions.npy"]}
    pd.DataFrame(table).to_excel(root / "rows.xlsx", index=False)
    fields = {"second": zoo.fields.Frames("frames"), "action": zoo.fields.PerFrame("actions")}
    options = {"metadata": "rows.xlsx", "fields": fields, **KINETICS}
    packed = pack(root, tmp_path / "d.zip")
    assert_same(zoo.load("clips", packed, **options), zoo.load("clips", root, **options))
    with zoo.open_video(pack(root / "masks", tmp_path / "frames.tar")) as video:
        assert video.read([9, 70])[:, 0, 0, 0].tolist() == [9, 70]


@pytest.mark.parametrize("name", ["t2v", "clips", "unified"])
def test_a_table_finds_its_files_in_the_zips_beside_it(tmp_path, clip, name):
    """OpenVid's table has bare names, and its zips have long folders."""
    other = encode(tmp_path / "other.mp4", 30)
    root = write(tmp_path / "d/rows.csv", "video,caption\nb.mp4,two\na.mp4,one\n").parent
    pack({"mnt/x/a.mp4": clip.read_bytes()}, root / "part0.zip")
    pack({"b.mp4": other.read_bytes()}, root / "part1.zip")
    expected = [f"{root}/part1.zip/b.mp4", f"{root}/part0.zip/mnt/x/a.mp4"]
    assert [sample["path"] for sample in zoo.load(name, root)] == expected
    copy = zoo.load(name, zoo.prepare(name, root, tmp_path / "copy"))
    assert [sample["caption"] for sample in copy] == ["two", "one"]
    pack({"y/a.mp4": clip.read_bytes()}, root / "part2.zip")
    assert zoo.load(name, root).table["path"].tolist() == expected
    pack({"z/a.mp4": other.read_bytes()}, root / "part3.zip")
    with pytest.raises(zoo.MetadataError, match="'a.mp4' fits several files that differ"):
        zoo.load(name, root)


def test_an_outside_table_may_name_the_archives_one_folder(tmp_path, clip):
    packed = pack({"mine/a.mp4": clip.read_bytes()}, tmp_path / "d.zip")
    for path in ("a.mp4", "mine/a.mp4"):
        dataset = zoo.load("clips", packed, metadata=[{"path": path}])
        assert dataset.with_options(seed=1)[0]["path"] == f"{packed}/mine/a.mp4"


def by_zipfile(root):
    with zipfile.ZipFile(root) as packed:
        paths = [f"zip://{name}::{root}" for name in packed.namelist()]
    sampler = zoo.sampler("uniform", num_frames=2)
    return zoo.Recipe(table=pd.DataFrame({"path": paths}), sampler=sampler, transform=None)


def test_a_dataset_that_opens_its_archive_itself(tmp_path, clip):
    packed = pack({"mine/a.mp4": clip.read_bytes()}, tmp_path / "d.zip")
    assert zoo.load(by_zipfile, packed)[0]["frame_indices"].tolist() == [0, 40]


def by_fsspec(root):
    sampler = zoo.sampler("uniform", num_frames=2)
    table = pd.DataFrame({"path": [f"tar://a.mp4::{root}"]})
    return zoo.Recipe(table=table, sampler=sampler, transform=None)


def test_a_dataset_whose_root_is_a_compressed_tar(tmp_path, clip):
    data = pack({"a.mp4": clip.read_bytes()}, tmp_path / "a.tar").read_bytes()
    packed = write(tmp_path / "a.tar.gz", gzip.compress(data))
    assert zoo.load(by_fsspec, packed)[0]["frame_indices"].tolist() == [0, 40]


def test_a_cut_explains_why_nothing_is_found(tmp_path, clip):
    data = pack({"notes": "x", "a.mp4": clip.read_bytes()}, tmp_path / "a.tar").read_bytes()
    with pytest.raises(zoo.MetadataError, match="(?s)found no videos.*cut off inside 'a.mp4'"):
        zoo.load("video-folder", write(tmp_path / "cut.tar", data[:3000]))


def test_the_urls_of_fsspec_use_the_index(tmp_path, web, clip, monkeypatch):
    expected = plain_decode(clip, [60, 3])
    path = pack({"d/a.mp4": clip.read_bytes()}, tmp_path / "a.tar")
    write(tmp_path / "a.tar.gz", gzip.compress(path.read_bytes()))
    assert np.array_equal(frames_of(f"tar://d/a.mp4::{path}.gz"), expected)
    urls = [f"tar://d/a.mp4::{outer}" for outer in (path, path.as_uri(), f"{web.url}/a.tar")]
    assert all(np.array_equal(frames_of(url), expected) for url in urls)
    monkeypatch.setattr(tarfile, "TarFile", None)
    monkeypatch.setattr(tarfile, "open", None)
    assert all(np.array_equal(frames_of(url), expected) for url in urls)
    dataset = zoo.load("video-folder", "tar://d", storage_options={"fo": str(path)}, **SMALL)
    assert dataset[0]["path"] == "tar://d/a.mp4"


@pytest.mark.parametrize("name", ["my data.tar.gz", "a.tgz", "misnamed.tar"])
def test_a_compressed_tar_is_refused_with_the_command(tmp_path, clip, name):
    data = pack({"a.mp4": clip.read_bytes()}, tmp_path / "plain.tar").read_bytes()
    path = write(tmp_path / "d" / name, gzip.compress(data))
    command = f"compressed tar.*tar -xf '?{path}'?$"
    with pytest.raises(zoo.DecodeError, match=command):
        zoo.open_video(path / "a.mp4")
    for root in (path, path.parent):
        with pytest.raises(zoo.MetadataError, match=command):
            zoo.load("video-folder", root)


def test_an_index_is_cached_until_its_archive_changes(tmp_path, clip, monkeypatch, forget):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    scans, scan = [], Tar.scan
    monkeypatch.setattr(Tar, "scan", lambda *x: scans.append(1) or scan(*x))
    path = pack({"a.mp4": clip.read_bytes(), "b": "x"}, tmp_path / "a.tar")

    def scans_for_a_read():
        forget(), scans.clear()
        assert np.array_equal(frames_of(path / "a.mp4"), plain_decode(clip, [60, 3]))
        return len(scans)

    assert [scans_for_a_read(), scans_for_a_read()] == [1, 0]
    pack({"b": "x", "a.mp4": clip.read_bytes()}, path)
    os.utime(path, ns=(5, 5))
    assert [scans_for_a_read(), scans_for_a_read()] == [1, 0]
    (kept,) = (x for x in (tmp_path / "cache").glob("zoo/*/*/*") if b"a.mp4" in x.read_bytes())
    data = bytearray(kept.read_bytes())
    data[-40] ^= 1
    for damaged in (data, data[:50], b""):
        kept.write_bytes(damaged)
        assert [scans_for_a_read(), scans_for_a_read()] == [1, 0]
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # No folder can be made there.
    assert scans_for_a_read() == 1


MANY_AT_ONCE = """
import multiprocessing, sys, time
from zoo_kit import files
from zoo_plugins.archives._tar import Tar
scan = Tar.scan
def slowly(*arguments):
    print("scan", flush=True), time.sleep(0.5)
    return scan(*arguments)
Tar.scan = slowly
with multiprocessing.get_context("fork").Pool(4) as pool:
    print(pool.map(files.walk, [sys.argv[1]] * 4, 1))
"""


def test_of_many_processes_one_builds_the_index(tmp_path):
    result = python("-c", MANY_AT_ONCE, pack({"a": "x"}, tmp_path / "a.tar"))
    assert result.stdout.splitlines() == ["scan", str([["a"]] * 4)], result.stderr


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_a_remote_member_fetches_little_more_than_a_plain_file(tmp_path, web, name):
    data = noisy_clip(tmp_path / "a.mp4").read_bytes()
    pack({f"{n}.mp4": data for n in range(5)}, tmp_path / name)
    frames_of(f"{web.url}/{name}/0.mp4")
    assert web.sent < len(data)
    costs = []
    for path in ("a.mp4", f"{name}/3.mp4"):
        web.sent, web.requests = 0, []
        frames_of(f"{web.url}/{path}")
        costs.append((web.sent, len(web.requests)))
    assert costs[1][0] <= 1.1 * costs[0][0]
    assert costs[1][1] <= costs[0][1]
    web.ranges = False
    assert np.array_equal(frames_of(f"{web.url}/{name}/3.mp4"), frames_of(tmp_path / "a.mp4"))


def test_a_cached_archive_outlasts_its_store(tmp_path, web, clip, forget):
    pack({"a.mp4": clip.read_bytes()}, tmp_path / "a.tar")
    first = frames_of(f"{web.url}/a.tar/a.mp4", cache_dir=tmp_path / "c")
    web.answer = lambda handler: 503
    forget()
    assert np.array_equal(frames_of(f"{web.url}/a.tar/a.mp4", cache_dir=tmp_path / "c"), first)


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_no_name_leads_prepare_outside_its_folder(tmp_path, clip, kind):
    names = ["../../up.mp4", "a/../../up.txt", "b\\..\\..\\up.mp4", f"{tmp_path}/abs.mp4", "ok.mp4"]
    path = pack(dict.fromkeys(names, clip.read_bytes()), tmp_path / f"in/a.{kind}")
    with pytest.raises(zoo.MetadataError, match="3 member.*leads outside the archive"):
        zoo.prepare("video-folder", path, tmp_path / "x/y/out", **SMALL)
    with one_warning("3 member.*leads outside the archive"):
        result = zoo.prepare("video-folder", path, tmp_path / "x/y/out", missing="drop", **SMALL)
    assert result.files == 2
    written = {x for x in tmp_path.rglob("*") if x.is_file()} - {path}
    assert all(x.is_relative_to(tmp_path / "x/y/out") for x in written)
    assert len(zoo.load("video-folder", result, **SMALL)) == 2


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
@pytest.mark.parametrize("lies", [False, True])
@pytest.mark.slow
def test_a_member_that_unpacks_past_the_limit(tmp_path, monkeypatch, method, lies):
    size = 2**28
    path = pack({"a.mp4": bytes(size)}, tmp_path / "a.zip", compression=method)
    if lies:
        write(path, path.read_bytes().replace(struct.pack("<I", size), struct.pack("<I", 999)))
    monkeypatch.setenv("ZOO_MAX_READ_BYTES", "1000000")
    tracemalloc.start()
    try:
        with pytest.raises(
            zoo.DecodeError,
            match="a.zip/a.mp4: " + ("it is damaged" if lies else ".*over the limit"),
        ):
            zoo.open_video(path / "a.mp4")
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()


def test_broken_zips_say_what_is_wrong(tmp_path, clip):
    data = pack({"a.mp4": clip.read_bytes()}, tmp_path / "a.zip").read_bytes()
    at = data.index(b"PK\1\2")
    for number, (content, cause) in enumerate(
        [
            (data[:-30], "may be cut off"),
            (b"<html>", "not a zip"),
            (data[:-18] + b"\1" + data[-17:], "one part of"),
            (data[: at + 8] + b"\1" + data[at + 9 :], "it is encrypted"),
            (data[: at + 10] + b"\x09" + data[at + 11 :], "method deflate64"),
            (b"??" + data[2:], "its place in the zip is damaged"),
        ]
    ):
        with pytest.raises(zoo.DecodeError, match=f"{number}.zip/a.mp4: .*{cause}"):
            zoo.open_video(write(tmp_path / f"{number}.zip", content) / "a.mp4")
    with pytest.raises(zoo.MetadataError, match="0.zip: .*may be cut off"):
        zoo.load("kinetics400", tmp_path / "0.zip")


CONTENTS = {"a.txt": b"one" * 400, "d/" + "n" * 150: b"two" * 300, "z.json": b"{}"}


def test_a_tar_that_is_cut_anywhere_gives_its_whole_members(tmp_path):
    data = pack(CONTENTS, tmp_path / "a.tar").read_bytes()
    ends = {name: data.index(content) + len(content) for name, content in CONTENTS.items()}
    for size in range(0, max(ends.values()) + 1000, 97):
        found = []
        with pytest.raises(zoo.DecodeError) as caught:
            found.extend(Tar("a.tar").scan(io.BytesIO(data[:size])))
        assert [x.name for x in found] == [name for name, end in ends.items() if end <= size]
        assert caught.value.kind == "cut-off" or size < 512


@settings(max_examples=150)
@given(
    st.sampled_from(["tar", "zip"]),
    st.lists(st.tuples(st.integers(0, 6000), st.integers(0, 255)), max_size=4),
)
def test_damage_to_an_archive_is_an_error_of_ours(tmp_path_factory, kind, changes):
    path = pack(CONTENTS, tmp_path_factory.mktemp("damaged") / f"a.{kind}", compression=8)
    data = bytearray(path.read_bytes())
    for at, value in changes:
        data[at % len(data)] = value
    write(path, bytes(data))
    with suppress(zoo.ZooError):
        for name in files.walk(str(path)):
            with files.open_binary(f"{path}/{name}") as file:
                content = file.read()
            assert kind == "tar" or content in CONTENTS.values()


@pytest.mark.parametrize("reader", [None, "opencv"])
def test_bytes_and_open_files(clip, reader):
    data, expected = clip.read_bytes(), frames_of(clip, reader)
    with clip.open("rb", buffering=0) as file:
        file.seek(77)
        for source in (data, bytearray(data), memoryview(data), io.BytesIO(data), file):
            assert np.array_equal(frames_of(source, reader), expected)
        assert not file.closed
    assert zoo.read_views(data).equal(zoo.read_views(clip))


def test_sound_and_stills_from_bytes(tmp_path):
    path = film(tmp_path / "a.mp4")
    assert np.array_equal(
        zoo.read_audio(path.read_bytes(), 8000, 2, 3), zoo.read_audio(path, 8000, 2, 3)
    )
    frame_folder(tmp_path / "f", [7])
    with zoo.open_video((tmp_path / "f/img_00001.png").read_bytes()) as still:
        assert still.read([0]).mean() == 7


def test_what_is_no_video_in_memory(tmp_path):
    with pytest.raises(zoo.DecodeError, match="<bytes>: it is not a media file") as caught:
        zoo.open_video(b"secret" * 99)
    assert "secret" not in str(caught.value)
    with pytest.raises(zoo.DecodeError, match="<bytes>: the file is empty"):
        zoo.open_video(b"")
    read, written = os.pipe()
    with open(read, "rb") as pipe, open(written, "wb"):
        for file in (pipe, io.StringIO("text")):
            with pytest.raises(zoo.OptionError, match="must be open, binary and seekable"):
                zoo.open_video(file)
