"""A reader of `.npy` files that hold uint8 RGB frames `(N, H, W, 3)`."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
import zoo
from numpy.typing import NDArray

FPS = 30.0  # The format keeps no rate.


class NpyReader:
    def __init__(self, path: str) -> None:
        # zoo turns whatever this raises into a DecodeError that names the file.
        self._frames: NDArray[np.uint8] = np.load(path, mmap_mode="r")
        shape, dtype = self._frames.shape, self._frames.dtype
        if len(shape) != 4 or shape[3] != 3 or dtype != np.uint8:
            raise ValueError(f"it holds {dtype} {shape}, not uint8 (N, H, W, 3)")
        self.info = zoo.VideoInfo(shape[0], FPS, shape[1], shape[2])

    def read(
        self, indices: Sequence[int], size: tuple[int, int] | None = None
    ) -> NDArray[np.uint8]:
        wanted = np.asarray(indices, dtype=np.int64)
        if (wanted < 0).any():  # NumPy would count from the end. It refuses large ones itself.
            raise IndexError(f"there is no frame {wanted.min()}")
        frames = self._frames[wanted]  # A copy, which outlives the file.
        if size is None:
            return frames
        planes = torch.from_numpy(frames).permute(0, 3, 1, 2)
        scaled = F.interpolate(planes, size, mode="bilinear", antialias=True)
        return scaled.permute(0, 2, 3, 1).numpy()

    def close(self) -> None:
        self._frames = np.empty(0, np.uint8)  # Dropping the memory map closes the file.
