"""Kinds of file that the real ones lack, made here and compared with a plain decode."""

import io
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import zoo
from tests.plugins.readers.test_pyav_exact import assert_exact
from tests.support import encode, floats, pattern, plain_decode, remux, write

CONTAINERS = {
    "libx264": ["mp4", "mov", "mkv", "ts", "flv", "avi", "h264"],
    "libx265": ["mp4", "mkv", "ts"],
    "mpeg4": ["mp4", "avi", "mkv", "ts"],
    "mpeg2video": ["ts", "mpg", "mkv", "mov"],
    "libvpx": ["webm"],
    "libvpx-vp9": ["webm", "mp4"],
    "libsvtav1": ["mp4", "mkv"],
    "wmv2": ["wmv"],
    "ffv1": ["mkv", "avi"],
}


@pytest.fixture(autouse=True)
def _quiet_encoder(monkeypatch):
    monkeypatch.setenv("SVT_LOG", "1")


def coding(codec, interval, b_frames, open_groups):
    options = {"g": str(interval)}
    if codec in ("libx264", "libx265"):
        key = f"{codec[3:]}-params"
        options[key] = f"bframes={b_frames}:open-gop={int(open_groups)}:b-adapt=0:scenecut=0"
    elif codec.startswith("mpeg"):
        options |= {"bf": str(b_frames), "sc_threshold": "1000000000"}
        options |= {} if open_groups else {"flags": "+cgop"}
    return options


@settings(max_examples=70)
@given(
    kind=st.sampled_from([(codec, end) for codec, ends in CONTAINERS.items() for end in ends]),
    count=st.integers(2, 60),
    interval=st.sampled_from([1, 5, 12, 250]),
    b_frames=st.sampled_from([0, 1, 3]),
    open_groups=st.booleans(),
)
def test_random_reads_equal_a_plain_decode(
    tmp_path_factory, kind, count, interval, b_frames, open_groups
):
    path = tmp_path_factory.mktemp("kind") / f"a.{kind[1]}"
    count = max(count, 8) if kind[1] == "ts" else count  # FFmpeg cannot open a tiny one.
    options = coding(kind[0], interval, b_frames, open_groups)
    assert_exact(encode(path, pattern(count, 64, 64), codec=kind[0], fps=25, options=options))


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video", "mpeg4"])
@pytest.mark.parametrize("end", ["mov", "ts", "mkv"])
def test_open_groups_keep_the_quick_way_and_every_frame(tmp_path, codec, end):
    path = encode(
        tmp_path / f"a.{end}", 50, codec=codec, fps=25, options=coding(codec, 12, 3, True)
    )
    for index, expected in enumerate(plain_decode(path)):
        with zoo.open_video(path, threads=1) as video:
            assert np.array_equal(video.read([index])[0], expected), index
            assert video.stream.index is not None


def test_mpeg2_in_a_program_stream(tmp_path):
    options = coding("mpeg2video", 12, 2, True)
    assert_exact(
        encode(tmp_path / "a.vob", 100, codec="mpeg2video", fps=25, options=options), reads=20
    )


def test_hevc_with_temporal_layers(tmp_path):
    options = {"x265-params": "temporal-layers=3:bframes=3:keyint=24"}
    assert_exact(encode(tmp_path / "a.mp4", 60, codec="libx265", options=options), reads=20)


def test_gradual_refresh_has_no_real_keyframes(tmp_path):
    assert_exact(
        encode(tmp_path / "a.mp4", options={"x264-params": "intra-refresh=1:keyint=12"}), reads=10
    )


def test_interlaced(tmp_path):
    assert_exact(encode(tmp_path / "a.mp4", options={"x264-params": "interlaced=1:keyint=24"}))


def test_vp8_with_hidden_frames(tmp_path):
    def hide(number, packet):
        if number % 5 != 3:
            return packet
        data = bytearray(bytes(packet))
        data[0] &= ~16  # show_frame
        hidden = av.Packet(bytes(data))
        hidden.pts, hidden.dts, hidden.time_base = packet.pts, packet.dts, packet.time_base
        return hidden

    source = encode(tmp_path / "all.webm", 40, codec="libvpx", options={"g": "10"})
    assert assert_exact(remux(source, tmp_path / "a.webm", hide), reads=10).num_frames == 32


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video", "mpeg4"])
@pytest.mark.parametrize("first", [5, 9])
def test_a_stream_that_starts_without_a_keyframe(tmp_path, codec, first):
    source = encode(
        tmp_path / "all.ts", 50, codec=codec, fps=25, options=coding(codec, 12, 3, True)
    )
    path = remux(
        source, tmp_path / "a.ts", lambda number, packet: packet if number >= first else None
    )
    with av.open(str(path)) as container:
        expected = []
        for packet in container.demux():
            try:
                expected += [frame.to_ndarray(format="rgb24") for frame in packet.decode()]
            except av.InvalidDataError:
                assert not expected
    assert assert_exact(path, expected=expected).num_frames < 50


def test_times_in_decoding_order(tmp_path, clip):
    def careless(number, packet):
        packet.pts = packet.dts = number * 512
        return packet

    assert_exact(remux(clip, tmp_path / "a.mp4", careless), reads=20)


def test_an_edit_list_that_hides_the_start(tmp_path, clip):
    def earlier(number, packet):
        packet.pts, packet.dts = packet.pts - 7 * 512, packet.dts - 7 * 512
        return packet

    assert assert_exact(remux(clip, tmp_path / "a.mp4", earlier), reads=10).num_frames == 73


def test_joined_streams_of_two_sizes(tmp_path):
    parts = [
        encode(tmp_path / f"{h}.ts", pattern(20, h, 2 * h), options={"g": "8"}) for h in (32, 48)
    ]
    path = write(tmp_path / "a.ts", b"".join(part.read_bytes() for part in parts))
    assert assert_exact(path, reads=10).num_frames == 40
    with zoo.open_video(path) as video:
        expected = F.interpolate(
            floats(plain_decode(path, [30])), (16, 32), mode="bilinear", antialias=True
        )
        assert (floats(video.read([30], (16, 32))) - expected).abs().mean() < 6


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("end", ["mp4", "mkv"])
def test_rotation(tmp_path, degrees, mirror, end):
    def turn(output, stream):
        stream.set_display_rotation(degrees, hflip=mirror)

    frames = pattern(4, 96, 160)
    path = encode(tmp_path / f"val/yoga/a.{end}", frames, prepare=turn)
    assert_exact(path)
    upright = np.rot90(frames, degrees // 90, (1, 2))
    assert (
        np.abs(plain_decode(path) - (upright[:, :, ::-1] if mirror else upright).astype(int)).mean()
        < 5
    )
    crop = zoo.transform("random-crop", size=80) >> zoo.transform("resize", size=(50, 60))
    chain = crop >> zoo.transform("flip", p=1) >> zoo.transform("random-crop", size=(31, 40))
    fast, exact = (
        zoo.load(
            "kinetics400", tmp_path, transform=chain, seed=degrees, output="uint8", resize=resize
        )[0]
        for resize in ("decoder", "reference")
    )
    assert (fast["video"].float() - exact["video"]).abs().mean() < 2.5


@pytest.mark.parametrize("end", ["mkv", "ts", "mov"])
def test_an_empty_second_track(tmp_path, end):
    def add(output, stream):
        empty = output.add_stream("libx264", rate=30).codec_context
        empty.width, empty.height, empty.bit_rate = 640, 480, 10**7

    expected = plain_decode(encode(tmp_path / f"alone.{end}", 20))
    assert_exact(encode(tmp_path / f"a.{end}", 20, prepare=add), expected=expected)


def test_audio_with_only_cover_art(tmp_path):
    cover = io.BytesIO()
    Image.new("RGB", (16, 16)).save(cover, "PNG")
    with av.open(str(tmp_path / "a.mp4"), "w") as output:
        sound = output.add_stream("aac", rate=16000, layout="mono")
        art = output.add_stream("png", width=16, height=16)
        art.codec_context.pix_fmt, art.disposition = "rgb24", av.stream.Disposition.attached_pic
        picture = av.Packet(cover.getvalue())
        picture.stream = art
        output.mux(picture)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        silence.sample_rate = 16000
        output.mux(sound.encode(silence) + sound.encode(None))
    with pytest.raises(zoo.DecodeError, match="no video stream, only audio and cover art"):
        zoo.open_video(tmp_path / "a.mp4")


@pytest.mark.parametrize("end", ["mp4", "avi", "mkv"])
def test_tags_that_are_not_utf8(tmp_path, end):
    def tag(output, stream):
        output.metadata["title"] = stream.metadata["title"] = stream.metadata["handler_name"] = (
            "TAG12345"
        )

    path = encode(tmp_path / f"a.{end}", 10, prepare=tag)
    assert b"TAG12345" in path.read_bytes()
    assert_exact(write(path, path.read_bytes().replace(b"TAG12345", b"caf\xe9 \xff\xfe!")))


def test_a_header_that_lies_about_the_size(tmp_path, clip):
    data = clip.read_bytes()
    at = data.rindex(b"avc1") + 28
    assert data[at : at + 4] == bytes([0, 64, 0, 48])
    assert_exact(write(tmp_path / "a.mp4", data[:at] + bytes([0, 96, 0, 96]) + data[at + 4 :]))


def test_uneven_times_that_start_late(tmp_path):
    times = [90 + tick for tick in (0, 1, 2, 10, 11, 30, 31, 32, 33, 45)]
    info = assert_exact(encode(tmp_path / "a.mkv", 10, times=times))
    assert np.allclose(info.timestamps, (np.array(times) - 90) / 30, atol=1e-3)
    assert info.fps == pytest.approx(6, rel=0.01)


def test_the_rate_of_the_header_is_kept_when_it_is_right(tmp_path):
    with zoo.open_video(encode(tmp_path / "a.mp4", 10, fps=Fraction(30000, 1001))) as video:
        assert video.info.fps == 30000 / 1001


@pytest.mark.parametrize(
    "name", ["a b.mp4", "видео 動画.mp4", "http:a.mp4", "-i.mp4", "a%03d.mp4", "a?b#c.mp4"]
)
def test_odd_names(tmp_path, clip, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    shutil.copy(clip, name)
    with zoo.open_video(name) as video:
        assert np.array_equal(video.read([5]), plain_decode(clip, [5]))


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuv422p", "yuv444p", "gray"])
@pytest.mark.parametrize("matrix", [1, 2, 9])
def test_whole_frames_are_rgb24_at_any_width(tmp_path, pix_fmt, matrix):
    """FFmpeg's planar RGB, which is quicker, differs from that at some widths."""

    def tag(output, stream):
        stream.codec_context.colorspace = matrix

    for width in (16, 34, 70, 96, 340, 352):
        noise = np.random.default_rng(width).integers(0, 256, (2, 18, width, 3), np.uint8)
        path = encode(tmp_path / f"{width}.mp4", noise, pix_fmt=pix_fmt, prepare=tag)
        with zoo.open_video(path) as video:
            assert np.array_equal(video.read([0, 1]), plain_decode(path)), width


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_an_avi_with_b_frames_and_two_ticks_for_each_frame(tmp_path, codec):
    """`ffmpeg -c copy` writes such files."""

    def finer_clock(output, stream):
        stream.time_base = Fraction(1, 50)

    options = coding(codec, 12, 2, False)
    path = encode(tmp_path / "a.avi", 75, codec=codec, fps=25, options=options, prepare=finer_clock)
    with av.open(str(path)) as container:
        assert container.streams.video[0].time_base == Fraction(1, 50)
    with zoo.open_video(path) as video:
        assert video.info.fps == 25
        assert video.info.timestamps == pytest.approx(np.arange(75) / 25)


def test_interlaced_mpeg4_is_the_same_on_any_number_of_threads(tmp_path):
    frames = pattern(31, 96, 160)
    woven = np.where(np.arange(96)[:, None, None] % 2, frames[1:], frames[:-1])
    options = {"g": "8", "bf": "2", "flags": "+ildct+ilme"}
    path = encode(tmp_path / "a.mp4", woven, codec="mpeg4", options=options)
    for _ in range(2):
        with zoo.open_video(path, threads=2) as video:
            assert np.array_equal(video.read(range(30)), plain_decode(path))
