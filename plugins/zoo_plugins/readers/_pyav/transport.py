"""Damage that shows in the 188-byte cells of an MPEG transport stream."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zoo_kit.readers import beat

from .framing import CUT_SHORT, HOLE, borrowed
from .source import Source

_SYNC, _CELL, _STRIDES = 0x47, 188, (188, 192, 204)
_HEADER_BYTES = 6


class Jump(NamedTuple):
    """The video's cells count from 0 to 15 and again. Here the count is broken."""

    position: int
    starts_a_packet: bool
    restarts: bool
    """Whether it and the programme table's count start again, as where two files were joined."""


def inspect(source: Source) -> tuple[tuple[int, str] | None, list[Jump]]:
    """Where the regular cells first break off and why, and the jumps before that."""
    with borrowed(source) as (file, size):
        file.seek(0)
        head = file.read(4096)
        grids = ((at, stride) for at in range(min(len(head), 1024)) for stride in _STRIDES)
        grid = next((g for g in grids if set(head[g[0] :: g[1]]) == {_SYNC}), None)
        if grid is None:
            return None, []
        (start, stride), headers, fault = grid, [np.empty((0, _HEADER_BYTES), np.uint8)], None
        position = file.seek(start)
        while chunk := file.read(4096 * stride):
            cells = np.frombuffer(chunk + bytes(-len(chunk) % stride), np.uint8).reshape(-1, stride)
            wrong = np.flatnonzero(cells[:, 0] != _SYNC)
            headers.append(cells[: wrong[0] if len(wrong) else None, :_HEADER_BYTES].copy())
            if len(wrong):
                rest = chunk[int(wrong[0]) * stride :]
                is_padding = (
                    position + len(chunk) == size and len(set(rest)) == 1 and len(rest) < 4096
                )
                fault = None if is_padding else (position + int(wrong[0]) * stride, HOLE)
                break
            position += len(chunk)
            beat()
        else:
            fault = (size, CUT_SHORT) if 0 < (size - start) % stride < _CELL else None
    return fault, _jumps(np.concatenate(headers), source.stream.id, start, stride)


def _jumps(headers: NDArray[np.uint8], video: int, start: int, stride: int) -> list[Jump]:
    ids = (headers[:, 1].astype(np.uint16) & 31) << 8 | headers[:, 2]
    counts, has_payload = headers[:, 3] & 15, headers[:, 3] & 16 > 0
    cells = np.flatnonzero((ids == video) & has_payload)
    broken = cells[1:][np.diff(counts[cells]) & 15 != 1]
    if 2 * len(broken) > len(cells):  # This muxer does not count.
        return []
    tables, jumps = np.flatnonzero(ids == 0), []
    for cell in broken.tolist():
        _, flags, _, control, length, adaptation = headers[cell].tolist()
        is_announced = control & 32 and length and adaptation & 128
        table = tables[: np.searchsorted(tables, cell)][-1:]
        restarts = is_announced or not (counts[cell] or counts[table].any())
        jumps.append(Jump(start + cell * stride, bool(flags & 64), bool(restarts)))
    return jumps
