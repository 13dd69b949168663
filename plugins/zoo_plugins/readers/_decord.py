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
_ITS_OWN_ERRORS = (decord.DECORDError, decord.DECORDLimitReachedError)


class DecordReader(VerifiedReader):
    """Uses only `seek` and `next`: decord's ways to skip frames wait for ever if some are missing."""

    library = "decord"
    errors = (*_ITS_OWN_ERRORS, AssertionError, RuntimeError, StopIteration)
    _video: Any = None
    _picture: Any = None

    def _unsupported(self) -> str | None:
        if (codec := self._reference.stream.source.codec) not in _CODECS:
            return f"it has no decoder for {codec} that is known to work"
        if self._reference.stream.source.format == "mpegts":
            return "it misses the first keyframe of an MPEG-TS file"
        if min(self.info.height, self.info.width) < _SHORTEST_SIDE:
            return f"it fails on frames as small as {self.info.width}x{self.info.height}"
        return super()._unsupported()

    def _open(self) -> None:
        # Without `fault_tol`, it repeats the last frame for those that are missing.
        self._video = decord.VideoReader(self._file, num_threads=self._threads, fault_tol=1)
        self._keys = self._safe_keys()

    def _safe_keys(self) -> list[int]:
        """decord numbers packets, so a keyframe will do only if that is its frame's number too."""
        index = self._reference.stream.index
        if index is None or self._reference.stream.survey:
            return []
        if not len(index.pts) == len(self._video) == self.info.num_frames:
            return []
        keys = index.keys[index.frame_of[index.keys] == index.keys].tolist()
        return sorted(set(keys) & set(self._video.get_key_indices()) - {0})

    def _step(self) -> None:
        self._picture = self._video.next()

    def _jump(self, index: int) -> int:
        place = bisect_right(self._keys, index)
        if not place or self._keys[place - 1] <= self._at <= index:
            return self._at
        self._video.seek(self._keys[place - 1])
        self._step()
        return self._keys[place - 1]

    def _pixels(self) -> Pixels:
        picture = self._picture  # A tensor, if the user has set decord's global bridge.
        pixels = np.asarray(picture.asnumpy() if hasattr(picture, "asnumpy") else picture)
        height, width = pixels.shape[:2]
        # At some small widths, it takes the padding of each row for further channels.
        return pixels.reshape(height, -1)[:, : 3 * width].reshape(height, width, 3)

    def _release(self) -> None:
        self._picture = self._video = None
