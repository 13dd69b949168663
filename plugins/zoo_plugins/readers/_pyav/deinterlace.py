"""Frames as FFmpeg's `bwdif` gives them for the whole stream, from each one's two neighbours."""

from collections import deque
from contextlib import suppress

import av
from av.filter.graph import Graph

from .planned import Sink
from .stream import FrameStream


class Deinterlacer:
    def __init__(self, stream: FrameStream, parity: str | None) -> None:
        """With a `parity` every frame is deinterlaced, and else those that say they need it."""
        self._stream = stream
        self._which = f"deint=all:parity={parity}" if parity else "deint=interlaced"
        self._recent: dict[int, av.VideoFrame] = {}
        """The last two frames decoded. The next read often needs them, and going back is slow."""

    def decode(self, wanted: list[int], sink: Sink, *, onwards: bool) -> None:
        around = {number + step for number in wanted for step in (-1, 0, 1)}
        needed = sorted(around - {-1, self._stream.num_frames})
        held = [number for number in needed[:2] if number in self._recent]
        held = held if held == needed[: len(held)] else []
        earlier, chosen = {number: self._recent[number] for number in held}, set(wanted)
        run = _Filter(self._which, lambda n, frame: sink(n, frame) if n in chosen else None)

        def feed(number: int, frame: av.VideoFrame) -> None:
            if number == needed[len(held)]:  # The stream starts here again after a failed attempt.
                run.restart(earlier)
            run.push(number, frame)
            self._recent = {n: x for n, x in self._recent.items() if n == number - 1}
            self._recent[number] = frame

        if len(held) < len(needed):
            self._stream.decode(needed[len(held) :], feed, onwards=onwards)
        else:
            run.restart(earlier)
        run.finish()


class _Filter:
    def __init__(self, which: str, sink: Sink) -> None:
        self._which, self._sink = which, sink
        self._graph: Graph | None = None
        self._numbers: deque[int] = deque()
        self._settings = ""

    def restart(self, frames: dict[int, av.VideoFrame]) -> None:
        self._graph, self._numbers = None, deque()
        for number, frame in frames.items():
            self.push(number, frame)

    def push(self, number: int, frame: av.VideoFrame) -> None:
        settings = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
            f":colorspace={frame.colorspace}:range={frame.color_range}"
        )
        if self._graph is None or settings != self._settings:
            self.finish()
            self._graph, self._settings = _graph(settings, self._which), settings
        self._numbers.append(number)
        self._send(self._graph, frame)

    def finish(self) -> None:
        if self._graph is not None:
            self._send(self._graph, None)
        self._graph = None

    def _send(self, graph: Graph, frame: av.VideoFrame | None) -> None:
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):  # It has given all that it has.
            while self._numbers:
                result = graph.vpull()
                self._sink(self._numbers.popleft(), result)


def _graph(settings: str, which: str) -> Graph:
    graph = Graph()
    graph.threads = 1
    bwdif = graph.add("bwdif", f"mode=send_frame:{which}")
    graph.link_nodes(graph.add("buffer", settings), bwdif, graph.add("buffersink")).configure()
    return graph
