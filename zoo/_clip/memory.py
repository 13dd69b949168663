"""Frames that are already decoded, behind the reader's interface."""

from typing import Any

import numpy as np

from zoo_core import OptionError, VideoInfo, View
from zoo_kit.readers import BaseReader, Pixels, Slot, write_view


class MemoryReader(BaseReader):
    def __init__(self, frames: Any, fps: float) -> None:
        super().__init__("the frames in memory")
        if not hasattr(frames, "__len__") or not len(frames):
            raise OptionError("expected a list of frames or an array (N, H, W, 3), with N above 0")
        self._frames = frames
        self.info = VideoInfo(len(frames), fps, *self._frame(0).shape[:2])

    def _frame(self, index: int) -> Pixels:
        frame = np.asarray(self._frames[index])
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
            found = f"frame {index} is {frame.dtype} {frame.shape}"
            raise OptionError(f"frames must be uint8 RGB (H, W, 3); {found}")
        return frame

    def write_frames(self, wanted: list[int], view: View, slot: Slot) -> None:
        for index in wanted:
            write_view(self._frame(index), view, slot(index))
