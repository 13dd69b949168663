"""The index that a first open leaves in the cache folder."""

import os
import pickle
import shutil
import tarfile
from fractions import Fraction

import av
import numpy as np
import pytest

import zoo
from tests.plugins.readers.test_pyav_kinds import CONTAINERS, coding
from tests.support import (
    REPO,
    encode,
    pattern,
    plain_decode,
    plain_frames,
    python,
    real,
    real_videos,
    remux,
)
from zoo_plugins.readers._pyav import indexed, stream

KINDS = [(codec, end) for codec, ends in CONTAINERS.items() for end in ends]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SVT_LOG", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("ZOO_KEPT_READER_BYTES", "0")
    return tmp_path / "cache/zoo/indexes-v1"


@pytest.fixture
def passes(monkeypatch):
    """The files whose frames had to be found."""
    paths, find = [], stream.FrameStream.find_frames
    monkeypatch.setattr(
        stream.FrameStream, "find_frames", lambda x: paths.append(x.path) or find(x)
    )
    return paths


@pytest.fixture
def mkv(tmp_path):
    return encode(tmp_path / "a.mkv", 40, options={"g": "10"})


def read(path, indices, **options):
    with zoo.open_video(path, threads=1, **options) as video:
        return video.read(indices)


def told(path, **options):
    with zoo.open_video(path, **options) as video:
        facts = video.codec, video.comment, video.looks_different, str(video.fault)
        return video.info, video.info.stored_size, video.info.timestamps.tolist(), facts


@pytest.mark.parametrize(("codec", "end"), KINDS)
@pytest.mark.slow
def test_later_opens_give_every_frame_of_a_plain_decode(tmp_path, passes, codec, end):
    options = coding(codec, 8, 2, True)
    path = encode(tmp_path / f"a.{end}", pattern(26, 64, 64), codec=codec, fps=25, options=options)
    first = told(path)
    for index, expected in enumerate(plain_decode(path)):
        assert np.array_equal(read(path, [index])[0], expected), index
    assert told(path) == first
    assert len(passes) == 1 or (codec == "libx264" and end in ("mp4", "mov"))


@pytest.mark.parametrize("picture", ["stored", "shown"])
@pytest.mark.parametrize("row", real_videos("awkward"))
def test_real_files_are_the_same_at_a_later_open(row, picture):
    if row["frames"] != "0":
        path, middle = real(row["path"]), [int(row["frames"]) // 2]
        assert told(path, picture=picture) == told(path, picture=picture)
        if picture == "stored":
            assert np.array_equal(read(path, middle, picture=picture), plain_decode(path, middle))


@pytest.mark.parametrize("name", ["RATRACE*", "TrumanShow*"])
def test_every_frame_of_packed_mpeg4_is_found_with_no_plain_decode(name):
    (path,) = real("awkward").glob(name)
    for index, expected in enumerate(plain_decode(path)):
        with zoo.open_video(path, threads=1 + index % 2) as video:
            assert np.array_equal(video.read([index])[0], expected), index
            assert video.stream.index
            assert not video.stream.doubts_index


@pytest.mark.parametrize(
    ("codec", "end", "b_frames"),
    [("mpeg4", "avi", 2), ("libx264", "avi", 2), ("mpeg2video", "avi", 2),
     ("msmpeg4", "avi", 0), ("wmv2", "wmv", 0), ("flv", "flv", 0)],
)  # fmt: skip
def test_streams_that_need_a_decode_to_count_still_seek(
    tmp_path, monkeypatch, codec, end, b_frames
):
    options = coding(codec, 10, b_frames, True) if b_frames else {"g": "10"}
    path = encode(tmp_path / f"a.{end}", 60, codec=codec, fps=25, options=options)
    expected, starts, feed = plain_decode(path), [], indexed._feed
    told(path)
    monkeypatch.setattr(indexed, "_feed", lambda *x: starts.append(x[2]) or feed(*x))
    for index, frame in enumerate(expected):
        assert np.array_equal(read(path, [index])[0], frame), index
    assert len(starts) == len(expected)
    assert starts[-1] >= 45


def test_a_file_that_changes_under_the_same_size_and_time(tmp_path):
    """Its first bytes stay the same too."""
    frames = np.random.default_rng(0).integers(256, size=(30, 48, 64, 3), dtype=np.uint8)
    path = encode(tmp_path / "a.ts", frames, options={"g": "10", "qp": "1"})
    status, data = path.stat(), path.read_bytes()
    assert told(path)[0].num_frames == 30
    short = data[: 188 * (len(data) // 376)]
    null_cell = b"\x47\x1f\xff\x10".ljust(188, b"\xff")
    path.write_bytes(short + null_cell * ((len(data) - len(short)) // 188))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert told(path) == told(shutil.copy(path, tmp_path / "b.ts"))
    assert told(path)[0].num_frames < 30


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[:-3], lambda x: x[:-9] + bytes([x[-9] ^ 1]) + x[-8:], bytes.upper],
)
def test_a_damaged_index_is_built_again(mkv, cache, passes, damage):
    told(mkv)
    (kept,) = cache.glob("*/*")
    kept.write_bytes(damage(kept.read_bytes()))
    for _ in range(2):
        assert np.array_equal(read(mkv, [33, 5]), plain_decode(mkv, [33, 5]))
    assert len(passes) == 2


def test_the_index_of_another_file_is_not_used(tmp_path, mkv, cache):
    told(mkv)
    (first,) = cache.glob("*/*")
    told(other := encode(tmp_path / "b.mkv", 25))
    (second,) = set(cache.glob("*/*")) - {first}
    shutil.copy(first, second)
    assert told(other)[0].num_frames == 25


def test_the_folder_may_be_deleted_or_unwritable(mkv, cache):
    first = told(mkv)
    shutil.rmtree(cache)
    cache.write_text("in the way")
    assert told(mkv) == first
    assert np.array_equal(read(mkv, [33]), plain_decode(mkv, [33]))


def test_a_write_that_fails_leaves_no_file(mkv, cache):
    told(mkv)
    (index,) = cache.glob("*/*")
    index.unlink()
    index.mkdir()
    assert np.array_equal(read(mkv, [33]), plain_decode(mkv, [33]))
    assert list(cache.glob("*/*")) == [index]


def test_the_folder_stays_within_its_bound(tmp_path, mkv, cache, passes, monkeypatch):
    monkeypatch.setenv("ZOO_INDEX_BYTES", str(10 * 4096))
    for number in range(30):
        told(path := shutil.copy(mkv, tmp_path / f"{number}.mkv"))
        assert min(number, 7) < len(list(cache.glob("*/*"))) <= 10
    told(path)
    assert len(passes) == 30


def test_a_bound_of_zero_keeps_nothing(mkv, cache, monkeypatch):
    monkeypatch.setenv("ZOO_INDEX_BYTES", "0")
    told(mkv)
    assert not cache.exists()


def test_a_damaged_file_is_looked_at_again(mkv, cache):
    mkv.write_bytes(mkv.read_bytes()[:-1500])
    for _ in range(2):
        with pytest.raises(zoo.DecodeError, match="cut short"):
            read(mkv, [39])
    assert not list(cache.glob("*/*"))


def test_members_and_urls_are_kept_and_bytes_are_not(tmp_path, mkv, web, passes):
    with tarfile.open(tmp_path / "a.tar", "w") as shard:
        shard.add(mkv, "b.mkv")
    for source in (tmp_path / "a.tar/b.mkv", f"{web.url}/a.mkv", mkv.read_bytes()):
        for _ in range(2):
            assert np.array_equal(read(source, [33]), plain_decode(mkv, [33]))
    assert [path.rpartition("/")[2] for path in passes] == ["b.mkv", "a.mkv", "<bytes>", "<bytes>"]


def test_check_fills_it(tmp_path, mkv, passes):
    """In a process of its own, as a running fork server would keep an earlier cache folder."""
    python(
        "-m", "zoo", "check", "clips", tmp_path, "metadata=*.mkv", "size=32", "scale=32", check=True
    )
    zoo.load("clips", tmp_path, metadata=["a.mkv"], size=32, scale=32)[0]
    assert passes == []


def assert_exact_at_every_open(path):
    for index, expected in enumerate(plain_decode(path)):
        assert np.array_equal(read(path, [index])[0], expected), index


def test_packed_mpeg4_with_two_b_frames():
    """Skipping one of these loses the next, whose bytes are held back by a packet.

    The file is FFmpeg's `testsrc2`, encoded with `-c:v libxvid -bf 2 -g 12`.
    """
    assert_exact_at_every_open(REPO / "tests/golden/packed-xvid.avi")


def written(path, source, packets, *, sound_lead=0):
    """Packets of `source`'s kind, each its bytes and whether it is a keyframe."""
    with av.open(str(source)) as container, av.open(str(path), "w") as output:
        video = output.add_stream_from_template(container.streams.video[0])
        video.codec_context.extradata, video.time_base = None, Fraction(1, 25)
        sound = output.add_stream("mp2", 48000, layout="mono") if sound_lead else None
        for start in range(0, 48000 * 3 * bool(sound), 1152):
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 1152), np.int16), "s16", "mono")
            frame.sample_rate, frame.pts = 48000, start
            output.mux(sound.encode(frame))
        for number, (data, is_keyframe) in enumerate(packets, 25 * sound_lead):
            packet = av.Packet(data)
            packet.pts = packet.dts = number
            packet.time_base, packet.is_keyframe, packet.stream = (
                Fraction(1, 25),
                is_keyframe,
                video,
            )
            output.mux(packet)
    return path


def packets_of(path):
    with av.open(str(path)) as container:
        return [(bytes(x), x.is_keyframe) for x in container.demux(video=0) if x.size]


def test_a_recording_that_starts_with_sound_and_between_keyframes(tmp_path):
    source = encode(tmp_path / "whole.ts", 40, codec="mpeg4", fps=25, options={"g": "12"})
    assert_exact_at_every_open(
        written(tmp_path / "a.ts", source, packets_of(source)[5:], sound_lead=1)
    )


def test_a_mask_in_a_stream_that_starts_with_sound(tmp_path):
    source = encode(tmp_path / "whole.ts", 20, fps=25, pix_fmt="gray", options={"qp": "0"})
    path, ids = written(tmp_path / "a.ts", source, packets_of(source), sound_lead=1), []
    for _ in range(2):
        with zoo.open_video(path) as video:
            ids.append(video.read_ids([3])[0])
    (luma, *_) = list(plain_frames(source))[3].frame.planes
    assert np.array_equal(ids, [np.frombuffer(luma, np.uint8).reshape(48, -1)[:, :64]] * 2)


def test_joined_parts_whose_parameters_come_once(tmp_path):
    def bare(data):
        units = data.split(b"\0\0\1")[1:]
        return b"".join(b"\0\0\0\1" + x.rstrip(b"\0") for x in units if x[0] & 31 not in (7, 8))

    packets = []
    for quality in ("18", "35"):
        options = coding("libx264", 12, 2, False) | {"crf": quality}
        first, *rest = packets_of(source := encode(tmp_path / "a.ts", 36, fps=25, options=options))
        packets += [first, *((bare(data), is_keyframe) for data, is_keyframe in rest)]
    assert_exact_at_every_open(written(tmp_path / "a.avi", source, packets))


@pytest.mark.parametrize("first", [0, 2**30 - 20_000, 2**31 - 20_000])
def test_times_around_the_limits_of_32_bits(tmp_path, passes, first):
    def later(number, packet):
        packet.pts, packet.dts = packet.pts + first, packet.dts + first
        return packet

    source = encode(tmp_path / "source.ts", 40, fps=25, options={"g": "10"})
    path = remux(source, tmp_path / "a.ts", later)
    for _ in range(2):
        assert told(path)[2] == pytest.approx(np.arange(40) / 25)
        assert np.array_equal(read(path, [3, 37]), plain_decode(source, [3, 37]))
    assert len(passes) == 1


def test_a_transport_stream_whose_clock_wraps(tmp_path):
    def later(number, packet):
        packet.pts, packet.dts = (time + 2**33 - 200_000 for time in (packet.pts, packet.dts))
        return packet

    source = encode(tmp_path / "source.ts", 80, fps=25, options={"g": "10"})
    assert_exact_at_every_open(remux(source, tmp_path / "a.ts", later))


def test_a_transport_stream_is_probed_only_once(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.ts", 40, fps=25, options={"g": "10"})
    expected, options, open_container = plain_decode(path, [27]), [], av.open
    read(path, [0])
    monkeypatch.setattr(av, "open", lambda *x, **y: options.append(x[3]) or open_container(*x, **y))
    assert np.array_equal(read(path, [27]), expected)
    assert [x.get("codec_whitelist") for x in options] == ["none"]


def test_a_recording_with_streams_that_come_and_go(tmp_path):
    """They are too far from both ends for probing to find them, as a programme's audio may be."""

    def add_audio(output, video):
        for audio in [output.add_stream("mp2", 48000, layout="mono") for _ in range(40)]:
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 4608), np.int16), "s16", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            output.mux(audio.encode(frame))

    noise = np.random.default_rng(0).integers(0, 256, (200, 48, 64, 3), np.uint8)
    plain = encode(tmp_path / "plain.ts", noise, fps=25, options={"qp": "1"})
    other = encode(tmp_path / "other.ts", noise[:10], fps=25, prepare=add_audio)
    path = tmp_path / "a.ts"
    path.write_bytes(b"".join(x.read_bytes() for x in (plain, other, plain)))
    for _ in range(2):
        assert np.array_equal(read(path, [0, 409]), plain_decode(plain, [0, 199]))


def test_the_info_of_a_later_open_can_be_pickled(mkv):
    for _ in range(2):
        with zoo.open_video(mkv) as video:
            info = pickle.loads(pickle.dumps(video.info))
        assert info.timestamps == pytest.approx(np.arange(40) / 30, abs=1e-3)
