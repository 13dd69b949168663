"""Decodes the run-length encoding of COCO's masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo.fields._per_frame import as_numbers
from zoo_core import MetadataError
from zoo_kit import limits

_FIRST_CHARACTER = ord("0")
_BITS = 5
_SIGN, _CONTINUES = 1 << (_BITS - 1), 1 << _BITS
_MOST_CHARACTERS = 8
"""So many characters hold a run that is longer than any image."""


def decode(rle: Any, path: str) -> NDArray[np.bool_]:
    """Return the mask `(H, W)` of `{"size": [H, W], "counts": ...}`, for the video at `path`."""
    if not isinstance(rle, Mapping) or not {"size", "counts"} <= rle.keys():
        raise MetadataError(f"{rle!r:.80} is not a COCO RLE, which has a size and counts")
    size = _whole_numbers(rle["size"])
    if size is None or len(size) != 2 or size.min() < 1:
        raise MetadataError(f"an RLE's size must be [height, width], not {rle['size']!r:.80}")
    height, width = size.tolist()
    limits.check_bytes(path, "a mask takes", height * width)

    counts = rle["counts"]
    if isinstance(counts, str):
        counts = counts.encode(errors="replace")
    runs = _decompressed(counts) if isinstance(counts, bytes) else _whole_numbers(counts)
    if runs is None or (runs < 0).any():
        raise MetadataError(f"the counts {rle['counts']!r:.80} are not the lengths of runs")
    if runs.sum() != height * width:
        raise MetadataError(
            f"an RLE's runs cover {runs.sum()} pixels, and its size is {height}×{width}"
        )
    # The runs go down the columns, and the first is of background.
    is_object: NDArray[np.bool_] = np.arange(len(runs)) % 2 == 1
    return is_object.repeat(runs).reshape(width, height).T


def _whole_numbers(items: Any) -> NDArray[np.int64] | None:
    numbers = as_numbers(items)
    if numbers is None or numbers.ndim != 1 or not (np.abs(numbers) < 2**40).all():
        return None
    return None if (numbers % 1).any() else numbers.astype(np.int64)


def _decompressed(text: bytes) -> NDArray[np.int64] | None:
    """Return the runs in compressed counts, or `None` if the text is damaged.

    A character has five bits of a signed number, the lowest first, and a bit that says whether
    the number continues. From the fourth on, a number is relative to the run two before it.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - _FIRST_CHARACTER
    if not len(codes) or codes.min() < 0 or codes.max() >= 2 * _CONTINUES:
        return None
    ends = np.flatnonzero(codes < _CONTINUES) + 1
    lengths = np.diff(ends, prepend=0)
    if codes[-1] >= _CONTINUES or lengths.max() > _MOST_CHARACTERS:
        return None
    starts = ends - lengths
    places = np.arange(len(codes)) - starts.repeat(lengths)
    runs = np.add.reduceat((codes % _CONTINUES) << (_BITS * places), starts)
    is_negative = codes[ends - 1] >= _SIGN
    runs[is_negative] -= 1 << (_BITS * lengths[is_negative])
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs
