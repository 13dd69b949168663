import numpy as np
import pytest

from zoo._stored.encode import encode
from zoo._stored.prepared.writer import Encoding


@pytest.mark.parametrize("codec", ["mpeg4", "h264"])
def test_the_same_frames_give_the_same_bytes_whatever_the_heap_held_before(tmp_path, codec):
    """Left to itself, x264 on a CPU with AVX-512 gives several different files here."""
    random, files = np.random.default_rng(0), set()
    noise = random.integers(0, 255, (80, 48, 3), np.uint8)
    frames = [np.roll(noise, shift, 1) for shift in range(64)]
    encoder, options = Encoding(None, 20, codec).encoder((80, 48), "yuv420p")
    for _ in range(20):
        litter = [random.bytes(size) for size in random.integers(10, 200_000, 100)]
        del litter[::2]
        encode(tmp_path / "a.mp4", frames, 30, options, codec=encoder)
        files.add((tmp_path / "a.mp4").read_bytes())
    assert len(files) == 1
