"""The `decord` reader."""

from bisect import bisect_right
from typing import Any

import numpy as np
import torch  # noqa: F401  # decord makes its symbols global, which breaks a torch loaded later.

from zoo_kit.readers import Pixels

from ._verified import VerifiedReader

try:
    import decord
except ImportError as error:
    raise ImportError(
        f"{error}. Install it with `pip install decord`; it has wheels only for x86-64 Linux and "
        "Windows. reader='pyav' works without it"
    ) from error

_CODECS = (
    "flv1", "h263", "h264", "hevc", "mjpeg", "mpeg1video", "mpeg2video", "mpeg4", "msmpeg4v2",
    "msmpeg4v3", "prores", "theora", "vp8", "vp9", "wmv1", "wmv2", "wmv3",
)  # fmt: skip
_SHORTEST_SIDE = 16
_DECORD_ERRORS = (decord.DECORDError, decord.DECORDLimitReachedError)


class DecordReader(VerifiedReader):
    """Reads with `seek` and `next` alone, as decord's ways to skip frames hang if some are missing."""

    library = "decord"
    errors = (*_DECORD_ERRORS, AssertionError, RuntimeError, StopIteration)
    _video: Any = None
    _decoded: Any = None

    def _reason_to_refuse(self) -> str | None:
        codec = self._reference.stream.source.codec
        if codec not in _CODECS:
            return f"it has no decoder for {codec} that is known to work"
        if self._reference.stream.source.format == "mpegts":
            return "it misses the first keyframe of an MPEG-TS file"
        if min(self.info.height, self.info.width) < _SHORTEST_SIDE:
            return f"it fails on frames as small as {self.info.width}x{self.info.height}"
        return super()._reason_to_refuse()

    def _open(self) -> None:
        # Without `fault_tol`, it repeats the last frame for those that are missing.
        self._video = decord.VideoReader(self._file, num_threads=self._threads, fault_tol=1)
        self._keyframes = self._safe_keyframes()

    def _safe_keyframes(self) -> list[int]:
        """List the keyframes whose packet and frame have the same number, as decord counts packets."""
        index = self._reference.stream.index
        if index is None or self._reference.stream.full_decode:
            return []
        if not len(index.pts) == len(self._video) == self.info.num_frames:
            return []
        keyframes = [packet for packet in index.keyframes if index.frame_of[packet] == packet]
        return sorted(set(keyframes) & set(self._video.get_key_indices()) - {0})

    def _step(self) -> None:
        self._decoded = self._video.next()

    def _seek_towards(self, index: int) -> int:
        earlier = bisect_right(self._keyframes, index)
        if not earlier or self._keyframes[earlier - 1] <= self._position <= index:
            return self._position
        self._video.seek(self._keyframes[earlier - 1])
        self._step()
        return self._keyframes[earlier - 1]

    def _pixels(self) -> Pixels:
        decoded = self._decoded  # This is a tensor if the user has set decord's global bridge.
        pixels = np.asarray(decoded.asnumpy() if hasattr(decoded, "asnumpy") else decoded)
        height, width = pixels.shape[:2]
        # At some small widths, it takes the padding of each row for further channels.
        return pixels.reshape(height, -1)[:, : 3 * width].reshape(height, width, 3)

    def _release(self) -> None:
        self._decoded = self._video = None
