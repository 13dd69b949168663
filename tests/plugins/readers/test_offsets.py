"""Packets that are read by offset, and decoders that serve many files."""

import itertools
import shutil

import av
import numpy as np
import pytest

import zoo
from tests.plugins.readers.test_pyav_kinds import coding
from tests.support import encode, pattern, plain_decode, remux, write
from zoo_plugins.readers._pyav import offsets

KINDS = {
    "h264.mkv": "libx264", "hevc.mp4": "libx265", "hevc.mkv": "libx265", "vp8.webm": "libvpx",
    "vp9.webm": "libvpx-vp9", "av1.mp4": "libsvtav1", "mpeg4.mp4": "mpeg4", "mpeg4.avi": "mpeg4",
}  # fmt: skip


@pytest.fixture(autouse=True)
def _as_in_a_large_dataset(monkeypatch):
    monkeypatch.setenv("SVT_LOG", "1")
    monkeypatch.setenv("ZOO_KEPT_READER_BYTES", "0")
    offsets._idle_decoders.clear()


def read(path, indices):
    with zoo.open_video(path, threads=1) as video:
        return video.read(indices)


def video(path, codec, seed=0, size=(64, 64), **options):
    settings = coding(codec, 12, 2, True)
    return encode(path, pattern(30, *size, seed), codec=codec, fps=25, options=settings, **options)


@pytest.mark.parametrize(("name", "codec"), KINDS.items())
def test_like_files_share_a_decoder_and_need_no_container(tmp_path, monkeypatch, name, codec):
    paths = [video(tmp_path / f"{seed}-{name}", codec, seed) for seed in range(2)]
    frames = {path: plain_decode(path) for path in paths}
    for path in paths:
        read(path, [0])
    monkeypatch.delattr(av, "open")
    monkeypatch.delattr(offsets.OffsetSource, "_new_decoder")
    for indices, path in itertools.product(([29], [13, 14, 25], [0, 11], [12]), paths):
        assert np.array_equal(read(path, indices), frames[path][indices])


@pytest.mark.parametrize(("name", "codec"), KINDS.items())
def test_no_setting_passes_from_one_file_to_the_next(tmp_path, name, codec):
    def tagged(matrix, color_range):
        def prepare(output, stream):
            stream.codec_context.colorspace, stream.codec_context.color_range = matrix, color_range

        return prepare

    paths = [
        video(tmp_path / f"plain-{name}", codec),
        video(tmp_path / f"709-{name}", codec, 1, prepare=tagged(1, 1)),
        video(tmp_path / f"full-{name}", codec, 2, prepare=tagged(6, 2)),
        video(tmp_path / f"wide-{name}", codec, 3, size=(64, 96)),
    ]
    frames = {path: plain_decode(path) for path in paths}
    for path in itertools.chain(*itertools.permutations(paths, 2)):
        assert np.array_equal(read(path, [14, 27]), frames[path][[14, 27]]), path


def test_frames_that_an_edit_list_hides(tmp_path, clip):
    def earlier(number, packet):
        packet.pts, packet.dts = packet.pts - 7 * 512, packet.dts - 7 * 512
        return packet

    path = remux(clip, tmp_path / "a.mp4", earlier)
    with zoo.open_video(path, threads=1) as opened:
        assert np.array_equal(opened.read([0, 1, 40]), plain_decode(path, [0, 1, 40]))
        assert opened.stream.reads_by_offset


def test_packets_between_those_of_audio(tmp_path):
    def with_audio(output, stream):
        audio = output.add_stream("aac", rate=16000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 32000), np.float32), "fltp", "mono")
        silence.sample_rate = 16000
        output.mux(audio.encode(silence))

    path = encode(tmp_path / "a.mp4", 60, prepare=with_audio)
    with zoo.open_video(path, threads=1) as opened:
        assert np.array_equal(opened.read(range(60)), plain_decode(path))
        assert opened.stream.reads_by_offset


@pytest.mark.parametrize("end", ["mp4", "mkv"])
def test_parameters_that_change_are_left_to_the_demuxer(tmp_path, end):
    parts = [
        encode(tmp_path / f"{n}.ts", pattern(20, 48, 64, n), options={"g": "10", "crf": f"{crf}"})
        for n, crf in enumerate((18, 35))
    ]
    joined = write(tmp_path / "joined.ts", b"".join(part.read_bytes() for part in parts))

    def retimed(number, packet):
        shift = 20 * 3000 * (number >= 20)
        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
        return packet

    path = remux(joined, tmp_path / f"a.{end}", retimed)
    frames = plain_decode(path)
    for index in (35, 5, 22, 15, 39):
        assert np.array_equal(read(path, [index])[0], frames[index])


def test_a_decoder_that_met_damage_is_not_kept(tmp_path):
    path = video(tmp_path / "a.mp4", "libx264", muxer={"movflags": "faststart"})
    cut = write(tmp_path / "b.mp4", path.read_bytes()[:-400])
    read(path, [3])
    assert offsets._idle_decoders
    with pytest.raises(zoo.DecodeError, match="cut short"):
        read(cut, [29])
    assert not offsets._idle_decoders


def test_wrong_offsets_give_no_wrong_frame(tmp_path, monkeypatch):
    path = video(tmp_path / "a.webm", "libvpx-vp9")
    monkeypatch.setitem(offsets._BYTES_BEFORE_DATA, "matroska", 5)
    assert np.array_equal(read(path, [20]), plain_decode(path, [20]))


def test_few_decoders_are_kept(tmp_path):
    for number in range(12):
        path = encode(tmp_path / "a.mp4", pattern(2, 16, 16 + 2 * number))
        read(shutil.copy(path, tmp_path / f"{number}.mp4"), [1])
    assert len(offsets._idle_decoders) == 8
