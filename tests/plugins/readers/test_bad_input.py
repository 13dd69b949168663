"""Damage is an error that names the file, never a wrong frame, and nothing leaks."""

import contextlib
import gc
import itertools
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import zoo
from tests.memory import needs_glibc, resident_bytes
from tests.plugins.readers.test_pyav_kinds import coding
from tests.support import encode, pattern, plain_decode, plain_open, python, remux, write

READERS = [None, "pyav", "gif", "image"]
KINDS = [
    ("libx264", "mp4"), ("libx265", "mp4"), ("mpeg4", "mp4"), ("libx264", "mkv"), ("libx264", "flv"),
    ("libx264", "ts"), ("libvpx-vp9", "webm"), ("mpeg4", "avi"), ("mpeg2video", "mpg"), ("mpeg2video", "ts"),
]  # fmt: skip


@pytest.mark.parametrize("reader", READERS)
def test_what_is_no_video(tmp_path, clip, reader):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe.mp4")
    write(tmp_path / "empty.mp4")
    write(tmp_path / "text.mp4", "<html>Not found</html>\n" * 50)
    write(tmp_path / "cut.mp4", clip.read_bytes()[:2000])
    causes = {
        "missing.mp4": "does not exist",
        "empty.mp4": "is empty",
        "text.mp4": "is not a",
        "cut.mp4": "cut short|is not a",
        "folder": "no frames|is a folder",
        "pipe.mp4": "cannot open",
    }
    for name, cause in causes.items():
        with pytest.raises(zoo.DecodeError, match=f"{name}: .*({cause})"):
            zoo.open_video(tmp_path / name, reader)


@pytest.fixture(scope="module", params=KINDS, ids="-".join)
def sound(request, tmp_path_factory):
    codec, end = request.param
    noise = np.random.default_rng(0).integers(30, size=(72, 48, 64, 1), dtype=np.uint8)
    path = tmp_path_factory.mktemp("sound") / f"a.{end}"
    muxer = {"movflags": "faststart"} if end == "mp4" else None
    options = {"g": "12", "b": "400k"}
    encode(path, pattern(72) + noise, codec=codec, fps=25, options=options, muxer=muxer)
    return path, plain_decode(path)


def outcomes(path, expected, threads):
    """For each frame, whether it was given. One that is given must be the intact file's."""
    given = []
    with zoo.open_video(path, threads=threads) as video:
        for index in np.random.default_rng(0).permutation(video.info.num_frames):
            try:
                assert np.array_equal(video.read([index])[0], expected[index]), index
                given.append((index, True))
            except zoo.DecodeError as error:
                assert str(path) in str(error)  # noqa: PT017
                given.append((index, False))
    return [ok for _, ok in sorted(given)]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
@pytest.mark.parametrize("where", [0.4, 0.63])
def test_a_hole(tmp_path, sound, threads, fill, where):
    data = sound[0].read_bytes()
    start, length = int(len(data) * where), len(data) // 15
    path = write(tmp_path / sound[0].name, data[:start] + fill * length + data[start + length :])
    given = outcomes(path, sound[1], threads)
    assert given[0]
    assert not all(given)
    if path.suffix == ".mp4":  # Its index still says where the later frames are.
        assert given[-1]


def test_reading_goes_on_after_a_refused_frame(tmp_path, sound):
    data = sound[0].read_bytes()
    with zoo.open_video(write(tmp_path / sound[0].name, data[: len(data) * 3 // 4])) as video:
        for index in range(12):
            assert np.array_equal(video.read([index])[0], sound[1][index])
            with pytest.raises(zoo.DecodeError):
                video.read([video.info.num_frames - 1])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.slow
def test_a_file_cut_short(tmp_path, sound, threads):
    data = sound[0].read_bytes()
    path = write(tmp_path / sound[0].name, data[: int(len(data) * 0.61)])
    given = outcomes(path, sound[1], threads)
    assert given[0]
    assert not given[-1]
    if path.suffix == ".mp4":
        assert len(given) == 72


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile secret.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:3,\n{}\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_nothing(tmp_path, place, monkeypatch, text):
    monkeypatch.chdir(place(tmp_path, "secret.mp4"))
    for name in ("a.mp4", "a.m3u8"):
        with pytest.raises(zoo.DecodeError, match=name):
            zoo.open_video(write(tmp_path / name, text.format(tmp_path / "secret.mp4")))


def test_the_limit_on_a_read(clip, monkeypatch):
    with zoo.open_video(clip) as video:
        with pytest.raises(zoo.DecodeError, match="ZOO_MAX_READ_BYTES"):
            video.read([0] * 10**5, (4000, 4000))
        with pytest.raises(zoo.DecodeError, match="ZOO_MAX_FRAME_PIXELS"):
            video.read([0], (20000, 20000))
        monkeypatch.setenv("ZOO_MAX_READ_BYTES", str(2 * 48 * 64 * 3))
        assert len(video.read([0, 1])) == 2
        with pytest.raises(zoo.DecodeError, match="ZOO_MAX_READ_BYTES"):
            video.read([0, 1, 2])


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_the_limit_on_a_frame(tmp_path, clip, monkeypatch, mode):
    Image.new(mode, (4, 4)).save(tmp_path / "a.png")
    data = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 20000, 20000) + data[24:29]
    huge = write(
        tmp_path / "a.png", data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    with pytest.raises(zoo.DecodeError, match="ZOO_MAX_FRAME_PIXELS"):
        zoo.open_video(huge)
    monkeypatch.setenv("ZOO_MAX_FRAME_PIXELS", "1000")
    with pytest.raises(zoo.DecodeError, match="48×64 is over the limit"):
        zoo.open_video(clip)
    if mode == "RGB":
        monkeypatch.setenv("ZOO_MAX_FRAME_PIXELS", "4e8")
        assert zoo.open_video(huge).info.height == 20000


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.gif"])
def test_a_raised_limit_does_not_change_pillows(tmp_path, monkeypatch, name):
    Image.new("L", (64, 48), 200).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    monkeypatch.setenv("ZOO_MAX_FRAME_PIXELS", "4e8")
    with zoo.open_video(tmp_path / name) as video:
        assert np.array_equal(video.read([0]), np.full((1, 48, 64, 3), 200))
    assert Image.MAX_IMAGE_PIXELS == 100


def leaks(folder):
    """Runs in a process of its own, where nothing else has grown the heap."""

    def resident():
        return resident_bytes(), len(os.listdir("/proc/self/fd"))

    paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder))]
    gc.disable()
    for number in range(2300):
        if number == 300:
            before = resident()
        try:
            with zoo.open_video(paths[number % len(paths)], threads=1 + number % 2) as video:
                video.read([video.info.num_frames - 1, video.info.num_frames // 2], (24, 24))
        except zoo.DecodeError:
            pass
    print(*(b - a for a, b in zip(before, resident())))


@needs_glibc
@pytest.mark.slow
def test_memory_and_descriptors_stay_level(tmp_path):
    frames = pattern(8, 96, 128)
    turn = lambda output, stream: stream.set_display_rotation(90)  # noqa: E731
    data = encode(tmp_path / "a.mp4", frames, muxer={"movflags": "faststart"}).read_bytes()
    encode(tmp_path / "turned.mp4", frames, prepare=turn)
    encode(tmp_path / "a.wmv", frames, codec="wmv2")
    encode(tmp_path / "a.mkv", frames, options={"bf": "0"})
    write(tmp_path / "cut.mp4", data[:-300])
    write(tmp_path / "hole.mp4", data[:-600] + bytes(300) + data[-300:])
    write(tmp_path / "text.mp4", "text" * 100)
    write(tmp_path / "empty.mp4")
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / "a.png")
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest[:2])
    write(tmp_path / "cut.gif", (tmp_path / "a.gif").read_bytes()[:-900])
    code = f"from tests.plugins.readers.test_bad_input import leaks; leaks({str(tmp_path)!r})"
    grown, descriptors = map(int, python("-c", code, check=True).stdout.split())
    assert descriptors == 0
    assert grown < 8 * 2**20


def right_or_refused(path, truth):
    """How many frames are given. Each must be the one with its number in `truth`."""
    given = 0
    with zoo.open_video(path) as video:
        for index in range(video.info.num_frames):
            with contextlib.suppress(zoo.DecodeError):
                assert np.array_equal(video.read([index])[0], truth[index]), index
                given += 1
    return given


@pytest.mark.parametrize("codec", ["mpeg2video", "libx264"])
@pytest.mark.parametrize("lost", ["a picture", "a cell"])
def test_a_transport_stream_with_lost_cells(tmp_path, codec, lost):
    noise = np.random.default_rng(0).integers(30, size=(40, 48, 64, 1), dtype=np.uint8)
    options = {"g": "10", "bf": "0", "b": "800k"}
    whole = encode(tmp_path / "a.ts", pattern(40) + noise, codec=codec, fps=25, options=options)
    cells = np.frombuffer(whole.read_bytes(), np.uint8).reshape(-1, 188)
    is_video = (cells[:, 1] & 31 == 1) & (cells[:, 2] == 0)
    pictures = np.cumsum(is_video & (cells[:, 1] & 64 > 0))
    # Cells count from 0 to 15, so the loss of exactly 16 does not show.
    of_it = next(
        x for n in range(15, 30) if len(x := np.flatnonzero(is_video & (pictures == n))) % 16
    )
    kept = np.delete(cells, of_it if lost == "a picture" else of_it[1], axis=0)
    assert right_or_refused(write(tmp_path / "b.ts", kept.tobytes()), plain_decode(whole)) >= 9


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg4"])
@pytest.mark.parametrize("late_start", [0, 25])
@pytest.mark.slow
def test_any_transport_packet_may_be_lost_or_sent_twice(tmp_path, codec, late_start):
    """A recording that starts late begins between keyframes, and so is read with no index."""
    noise = np.random.default_rng(0).integers(30, size=(24, 48, 64, 1), dtype=np.uint8)
    options = coding(codec, 6, 2, False)
    whole = encode(tmp_path / "a.ts", pattern(24) + noise, codec=codec, fps=25, options=options)
    packets = np.frombuffer(whole.read_bytes(), np.uint8).reshape(-1, 188)
    packets = np.delete(packets, range(3, 3 + late_start), axis=0)
    truth = plain_decode(write(tmp_path / "start.ts", packets.tobytes()))
    is_video = (packets[:, 1] & 31 == 1) & (packets[:, 2] == 0)
    given = 0
    # No counter shows the loss of the first or the last packet.
    for number, copies in itertools.product(np.flatnonzero(is_video)[1:-1], (0, 2)):
        counts = np.where(np.arange(len(packets)) == number, copies, 1)
        path = write(tmp_path / f"{number}-{copies}.ts", packets.repeat(counts, axis=0).tobytes())
        with contextlib.suppress(zoo.DecodeError):
            given += right_or_refused(path, truth)
    assert given > (0 if late_start else len(truth) * is_video.sum() / 2)


@pytest.mark.parametrize("end", ["mp4", "mkv"])
def test_a_cut_of_intra_refresh_has_the_frames_of_a_plain_decode(tmp_path, end):
    options = {"x264-params": "intra-refresh=1:keyint=10"}
    whole = encode(tmp_path / "a.mp4", pattern(60, 64, 96), fps=25, options=options)
    with plain_open(whole) as container:
        keys = [(n, x.pts) for n, x in enumerate(container.demux(video=0)) if x.is_keyframe]
    first, start = keys[2]

    def cut(number, packet):
        packet.pts, packet.dts = packet.pts - start - 1024, packet.dts - start - 1024
        return packet if number >= first else None

    truth = plain_decode(path := remux(whole, tmp_path / f"cut.{end}", cut))
    assert right_or_refused(path, truth) == len(truth) == zoo.open_video(path).info.num_frames


@pytest.mark.slow
def test_closing_a_damaged_file_does_not_hang_where_ffmpeg_logs_to_python():
    code = "import av, pytest, sys; av.logging.set_level(av.logging.ERROR); sys.exit(pytest.main())"
    result = python("-c", code, f"{__file__}::test_a_hole", "-p", "no:cacheprovider", timeout=120)
    assert result.returncode == 0, result.stdout


def test_an_avi_that_has_lost_bytes_is_refused(tmp_path):
    whole = encode(tmp_path / "a.avi", 40, codec="mpeg4", fps=25, options={"g": "5"})
    data = whole.read_bytes()
    middle = data.index(b"00dc", (data.index(b"movi") + data.index(b"idx1")) // 2)
    path = write(tmp_path / "b.avi", data[: middle - 10] + data[middle + 10 :])
    with pytest.raises(zoo.DecodeError, match="missing in the middle"):
        zoo.open_video(path)
