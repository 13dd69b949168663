"""The reader's contract, as tests."""

import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from zoo._clip.opener import open_video
from zoo._stored.encode import Track, encode
from zoo.testing import _checks as checks
from zoo.testing._frames import (
    X264,
    Pixels,
    frame_numbers,
    numbered_frames,
    patch_channels,
    write_video,
)
from zoo_core import DecodeError, Reader, VideoInfo, View
from zoo_core._registry import installed
from zoo_kit.check import keywords
from zoo_kit.pixels import apply_view, to_array, to_tensor

_COUNT, _HEIGHT, _WIDTH = 40, 96, 128
_AUDIO_RATE = 16_000
_ORDERS = {
    "all": list(range(_COUNT)),
    "backwards": list(range(_COUNT))[::-1],
    "scattered": [25, 3, 39, 12, 0, 11, 38],
    "repeated": [7, 7, 30, 7, 30, 30],
    "none": [],
}
_WHOLE = View.whole(_HEIGHT, _WIDTH)
_VIEWS = {
    "cropped": _WHOLE.cropped(13, 27, 70, 51),
    "cropped and scaled": _WHOLE.cropped(13, 27, 70, 51).scaled(40, 60, "bicubic"),
    "scaled and cropped": _WHOLE.scaled(60, 80).cropped(9, 5, 41, 64),
}


class ReaderTests:
    """Checks a reader. Set `name`; for a format of its own, also `extension` and `write`."""

    name: str
    """The name that the reader is registered under."""
    extension: str = ".mp4"
    """The extension of the path that `write` gets."""
    fps: float = 25
    """The rate that the reader reports for what `write` writes."""
    color: bool = True
    """Whether the format keeps colour."""

    def write(self, path: Path, frames: Pixels) -> None:
        """Write uint8 RGB frames `(T, H, W, 3)` at `self.fps`. By default, as H.264."""
        write_video(path, frames, fps=self.fps)

    def write_with_audio(
        self, path: Path, frames: Pixels, audio: NDArray[np.float32], rate: int
    ) -> None:
        """Like `write`, with mono audio that starts with the first frame. It is for `read_audio`."""
        if type(self).write is not ReaderTests.write:
            name = type(self).__name__
            raise NotImplementedError(f"{name} must define write_with_audio, as it defines write")
        encode(path, frames, self.fps, X264, audio=Track(rate, iter([audio])))

    def _written(self, folder: Path, count: int = _COUNT, stem: str = "video") -> Path:
        path = folder / f"{stem}{self.extension}"
        self.write(path, numbered_frames(count, _HEIGHT, _WIDTH))
        return path

    def _open(self, path: Path, threads: int = 1) -> "closing[Reader]":
        """Open the bare reader, since `open_video` would check and convert on its behalf."""
        target = installed().get("readers", self.name).load()
        options = {"threads": threads} if "threads" in keywords(target) else {}
        return closing(target(str(path), **options))

    def test_info(self, tmp_path: Path) -> None:
        with self._open(self._written(tmp_path)) as reader:
            info = reader.info
        assert isinstance(info, VideoInfo), "info must be a zoo.VideoInfo"
        assert (info.num_frames, info.height, info.width) == (_COUNT, _HEIGHT, _WIDTH)
        assert info.fps == pytest.approx(self.fps, rel=1e-3), "info.fps is not the class's `fps`"

    def test_timestamps(self, tmp_path: Path) -> None:
        with self._open(self._written(tmp_path)) as reader:
            times = reader.info.timestamps.tolist()
            _check_read(reader, [5, 30])
        expected = pytest.approx([index / self.fps for index in range(_COUNT)], abs=0.25 / self.fps)
        assert times == expected, "timestamps must be seconds from the first frame"

    @pytest.mark.parametrize("order", _ORDERS)
    def test_indices_in_any_order(self, tmp_path: Path, order: str) -> None:
        with self._open(self._written(tmp_path)) as reader:
            _check_read(reader, _ORDERS[order])

    def test_indices_as_an_array(self, tmp_path: Path) -> None:
        with self._open(self._written(tmp_path)) as reader:
            _check_read(reader, np.array(_ORDERS["scattered"]))

    def test_a_fresh_reader_finds_any_frame(self, tmp_path: Path) -> None:
        path = self._written(tmp_path)
        for index in (0, 1, 11, 12, 13, 23, _COUNT - 2, _COUNT - 1):
            with self._open(path) as reader:
                _check_read(reader, [index])

    def test_a_used_reader_gives_what_a_fresh_one_does(self, tmp_path: Path) -> None:
        path = self._written(tmp_path)
        with self._open(path) as reader:
            everything = _check_read(reader, _ORDERS["all"]).copy()
        with self._open(path) as reader:
            for indices in ([39], [39], [0], [1], [20, 21], [21], [22], [13, 2], [38, 39], [12]):
                unchanged = np.array_equal(_check_read(reader, indices), everything[indices])
                assert unchanged, f"the pixels of frames {indices} depend on earlier reads"

    def test_two_readers_are_independent(self, tmp_path: Path) -> None:
        path = self._written(tmp_path)
        with self._open(path) as second:
            with self._open(path) as first:
                _check_read(first, [30])
                _check_read(second, [4])
                _check_read(first, [31])
            _check_read(second, [5])

    def test_several_threads(self, tmp_path: Path) -> None:
        with self._open(self._written(tmp_path), threads=3) as reader:
            _check_read(reader, _ORDERS["scattered"])

    def test_a_video_of_one_frame(self, tmp_path: Path) -> None:
        with self._open(self._written(tmp_path, count=1)) as reader:
            assert reader.info.num_frames == 1
            _check_read(reader, [0, 0])

    @pytest.mark.parametrize("size", [(48, 64), (75, 51), (130, 202)], ids=str)
    def test_size_is_height_and_width(self, tmp_path: Path, size: tuple[int, int]) -> None:
        with self._open(self._written(tmp_path)) as reader:
            _check_read(reader, [21, 6, 21], size)
            _check_read(reader, [21])

    def test_pixels_are_rgb(self, tmp_path: Path) -> None:
        written = numbered_frames(4, _HEIGHT, _WIDTH)[3]
        with self._open(self._written(tmp_path)) as reader:
            frame, scaled = _check_read(reader, [3])[0], _check_read(reader, [3], (48, 64))[0]
        if self.color:
            channels = [patch_channels(frame), patch_channels(scaled)]
            assert channels == [[0, 1, 2]] * 2, "channels must be in the order red, green, blue"
        error = float(np.abs(frame.mean(-1) - written.mean(-1)).mean())
        assert error < 16, "the pixels are far from those that were written"

    @pytest.mark.parametrize("view", _VIEWS)
    def test_read_view(self, tmp_path: Path, view: str) -> None:
        with self._open(self._written(tmp_path)) as reader:
            if not hasattr(reader, "read_view"):
                pytest.skip("it has no read_view")
            frames = reader.read_view([21, 6, 21], _VIEWS[view])
            expected = to_array(apply_view(to_tensor(reader.read([21, 6, 21])), _VIEWS[view]))
        assert (frames.dtype, frames.shape) == (np.uint8, expected.shape)
        error = float(np.abs(frames.astype(np.int16) - expected).mean())
        assert error < 4, "read_view gives another part of the frame than the view names"

    def _written_with_audio(self, folder: Path) -> Path:
        with self._open(self._written(folder)) as reader:
            if not hasattr(reader, "read_audio"):
                pytest.skip("it has no read_audio")
        path = folder / f"audio{self.extension}"
        frames = numbered_frames(_COUNT, _HEIGHT, _WIDTH)
        self.write_with_audio(path, frames, _chirp(0, _COUNT / self.fps, _AUDIO_RATE), _AUDIO_RATE)
        return path

    @pytest.mark.parametrize("rate", [_AUDIO_RATE, 8000])
    def test_audio_is_aligned_with_the_frames(self, tmp_path: Path, rate: int) -> None:
        with self._open(self._written_with_audio(tmp_path)) as reader:
            for first, last in ((30, 36), (0, 10), (12, 20)):
                _check_audio(reader, rate, first / self.fps, last / self.fps)
                _check_read(reader, [first])

    def test_audio_stops_at_its_end(self, tmp_path: Path) -> None:
        duration = _COUNT / self.fps
        with self._open(self._written_with_audio(tmp_path)) as reader:
            seconds = len(_audio(reader, _AUDIO_RATE, 0, math.inf)) / _AUDIO_RATE
            past_the_end = _audio(reader, _AUDIO_RATE, duration + 1, duration + 2)
        assert seconds == pytest.approx(duration, abs=0.1), "end=inf must give all of the audio"
        assert not len(past_the_end), "there must be no samples past the end of the audio"

    def test_a_file_without_audio(self, tmp_path: Path) -> None:
        with self._open(self._written(tmp_path)) as reader:
            if not hasattr(reader, "read_audio"):
                pytest.skip("it has no read_audio")
            audio = reader.read_audio(_AUDIO_RATE, 0, 1)
        assert audio is None, "read_audio must give None for a file without audio"

    def test_open_audio(self, tmp_path: Path) -> None:
        target = installed().get("readers", self.name).load()
        if not hasattr(target, "open_audio"):
            pytest.skip("it has no open_audio")
        file = target.open_audio(str(self._written_with_audio(tmp_path)))
        _check_audio(file, _AUDIO_RATE, 12 / self.fps, 20 / self.fps)
        assert file.has_video, "has_video must be true for a video"
        assert file.duration in (0, pytest.approx(_COUNT / self.fps, abs=0.1))

    def test_extras(self, tmp_path: Path) -> None:
        with open_video(self._written(tmp_path), self.name) as video:
            assert not video.is_still, "is_still must be false for a clip"
            assert video.fault is None, "fault must be None for an intact file"
            assert isinstance(video.codec, str), "codec must be a string"
            assert isinstance(video.comment, str | None), "comment must be a string or None"

    @pytest.mark.parametrize("index", [-1, _COUNT])
    def test_an_index_outside_is_an_index_error(self, tmp_path: Path, index: int) -> None:
        with self._open(self._written(tmp_path)) as reader:
            with pytest.raises(IndexError):
                reader.read([3, index])
            _check_read(reader, [4])

    def test_results_belong_to_the_caller(self, tmp_path: Path) -> None:
        with self._open(self._written(tmp_path)) as reader:
            first = _check_read(reader, [8, 9])
            assert first.flags.writeable, "read must give a writable array; copy it"
            second = _check_read(reader, [20, 21])
            assert frame_numbers(first) == [8, 9], "a later read overwrote an earlier result"
            second[:] = 0
            shown = frame_numbers(reader.read([20, 21]))
            assert shown == [20, 21], "changing a result changed what the reader gives"
        assert frame_numbers(first) == [8, 9], "closing the reader changed an earlier result"

    def test_close_twice(self, tmp_path: Path) -> None:
        with self._open(self._written(tmp_path)) as reader:
            _check_read(reader, [2])
            reader.close()

    def test_close_releases_the_file(self, tmp_path: Path) -> None:
        path = self._written(tmp_path)

        def use() -> Reader:
            with self._open(path) as reader:
                reader.read([2])
            return reader

        checks.check_descriptors(use)

    def test_an_odd_path(self, tmp_path: Path) -> None:
        folder = tmp_path / checks.ODD_NAME
        folder.mkdir()
        path = self._written(folder, stem=checks.ODD_NAME)
        with open_video(path, self.name) as video:
            _check_read(video, [17, 2])

    @pytest.mark.parametrize(
        "content", [None, b"", checks.GARBAGE], ids=["absent", "empty", "garbage"]
    )
    def test_a_bad_file_is_a_decode_error(self, tmp_path: Path, content: bytes | None) -> None:
        path = tmp_path / f"unusable{self.extension}"
        if content is not None:
            path.write_bytes(content)
        with pytest.raises(DecodeError, match="unusable"), open_video(path, self.name) as video:
            video.read([0])


def _check_read(
    reader: Reader, indices: Sequence[int] | Any, size: tuple[int, int] | None = None
) -> Pixels:
    asked = [int(index) for index in indices]
    frames = reader.read(indices) if size is None else reader.read(indices, size)
    kind = type(frames)
    assert issubclass(kind, np.ndarray), "read must give a NumPy array"
    dtype, shape = frames.dtype, frames.shape
    assert dtype == np.uint8, "read must give uint8"
    assert shape == (len(asked), *(size or (_HEIGHT, _WIDTH)), 3), "read must give (T, H, W, 3)"
    shown = frame_numbers(frames)
    assert shown == asked, f"asked for frames {asked} and got {shown} (-1 is unreadable)"
    return frames


def _chirp(start: float, end: float, rate: int) -> NDArray[np.float32]:
    """A tone whose pitch rises, so that no two time ranges of it are alike."""
    times = start + np.arange(round((end - start) * rate)) / rate
    return np.asarray(np.sin(2 * np.pi * (40 * times + 20 * times**2)) / 2, np.float32)


def _audio(reader: Any, rate: int, start: float, end: float) -> NDArray[np.float32]:
    audio = reader.read_audio(rate, start, end)
    assert audio is not None, "read_audio gave None for a file with audio"
    chunks = [audio] if isinstance(audio, np.ndarray) else list(audio)
    for chunk in chunks:
        assert (chunk.dtype, chunk.ndim) == (np.float32, 1), "audio must be float32 (samples,)"
    return np.concatenate([np.zeros(0, np.float32), *chunks])


def _check_audio(reader: Any, rate: int, start: float, end: float) -> None:
    expected = _chirp(start, end, rate)
    found = _audio(reader, rate, start, end)[: len(expected)]
    assert len(found) == len(expected), f"the audio from {start:g} to {end:g} s is too short"
    error = float(np.abs(found - expected).mean())
    assert error < 0.15, f"the audio from {start:g} s at {rate} Hz is not what was written there"
