"""The `opencv` reader."""

import numpy as np

from zoo_kit.readers import Pixels

from ._verified import Inexact, VerifiedReader

try:
    import cv2
except ImportError as error:
    raise ImportError(
        f"{error}. Install it with `pip install opencv-python-headless`. "
        "reader='pyav' works without it"
    ) from error

_SEEK_MARGIN = 16
"""OpenCV seeks to the keyframe before the frame that is this many earlier."""
_SAME_TIME = 1e-4


class OpenCVReader(VerifiedReader):
    library = "OpenCV"
    errors = (cv2.error,)
    _capture: cv2.VideoCapture | None = None

    @property
    def _video(self) -> cv2.VideoCapture:
        assert self._capture is not None
        return self._capture

    def _open(self) -> None:
        options = [cv2.CAP_PROP_N_THREADS, self._threads]
        self._capture = cv2.VideoCapture(self._file, cv2.CAP_FFMPEG, options)
        if not self._capture.isOpened():
            raise Inexact("it does not open the file")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)  # It would rotate, but not mirror.
        self._start_milliseconds: float | None = None

    def _step(self) -> None:
        if not self._video.grab():
            raise Inexact("it runs out of frames too soon")
        if self._start_milliseconds is None:
            self._start_milliseconds = self._video.get(cv2.CAP_PROP_POS_MSEC)

    def _seek_towards(self, index: int) -> int:
        stream = self._reference.stream
        frame_index = None if stream.full_decode else stream.index
        if frame_index is None or frame_index.seeks_by_dts or self._start_milliseconds is None:
            return self._position
        (keyframe,) = frame_index.keyframes_for([max(index - _SEEK_MARGIN, 0)])
        if keyframe == 0 or frame_index.frame_of[keyframe] <= self._position <= index:
            return self._position
        self._video.set(cv2.CAP_PROP_POS_FRAMES, index)
        self._step()
        # OpenCV seeks by the average rate. In a still scene only the time shows that it missed.
        time = (self._video.get(cv2.CAP_PROP_POS_MSEC) - self._start_milliseconds) / 1000
        if abs(time - self.info.timestamps[index]) > _SAME_TIME:
            raise Inexact(f"its seek misses frame {index}")
        return index

    def _pixels(self) -> Pixels:
        found, bgr = self._video.retrieve()
        if not found:
            raise Inexact("it cannot convert a frame to RGB")
        stored = np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)
        orientation = self._reference.orientation
        if not any(orientation):
            return stored
        shown = (stored.swapaxes(0, 1) if orientation.transposed else stored).copy()
        orientation.stored_array(shown)[:] = stored
        return shown

    def _release(self) -> None:
        if self._capture is not None:
            self._capture.release()
            self._capture = None
