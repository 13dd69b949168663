"""A reader of `.npy` files that hold uint8 RGB frames `(N, H, W, 3)`."""

import numpy as np
import zoo
from zoo_kit.readers import STILL_FPS, BaseReader, Pixels, Slot, write_view


class NpyReader(BaseReader):
    reads_urls = False  # A memory map needs a local file.
    codec = "npy"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        # zoo turns whatever this raises into a DecodeError that names the file.
        self._frames: Pixels = np.load(path, mmap_mode="r")
        shape, dtype = self._frames.shape, self._frames.dtype
        if len(shape) != 4 or shape[3] != 3 or dtype != np.uint8:
            raise ValueError(f"it holds {dtype} {shape}, not uint8 (N, H, W, 3)")
        self.info = zoo.VideoInfo(shape[0], STILL_FPS, shape[1], shape[2])

    def write_frames(self, wanted: list[int], view: zoo.View, slot: Slot) -> None:
        for index in wanted:
            write_view(self._frames[index], view, slot(index))

    def close(self) -> None:
        super().close()
        self._frames = np.empty(0, np.uint8)  # Dropping the memory map closes the file.
