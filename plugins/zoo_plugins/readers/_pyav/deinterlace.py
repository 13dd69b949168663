"""Deinterlaces frames as FFmpeg's `bwdif` does for the whole stream, from their two neighbours."""

from collections import deque
from contextlib import suppress
from itertools import takewhile

import av
from av.filter.graph import Graph

from .indexed import Sink
from .stream import FrameStream


class Deinterlacer:
    """With a `parity` it deinterlaces every frame, and else those that are flagged as interlaced."""

    def __init__(self, stream: FrameStream, parity: str | None) -> None:
        self._stream = stream
        self._options = f"deint=all:parity={parity}" if parity else "deint=interlaced"
        self._last_two: dict[int, av.VideoFrame] = {}
        """The last frames that were decoded. The next read often needs them, and seeking is slow."""

    def decode(self, wanted: list[int], sink: Sink, *, continues: bool) -> None:
        with_neighbours = {number + step for number in wanted for step in (-1, 0, 1)}
        needed = sorted(with_neighbours - {-1, self._stream.num_frames})
        # Cached frames are of use only if they come before all that must be decoded.
        cached = {x: self._last_two[x] for x in takewhile(self._last_two.__contains__, needed[:2])}
        to_decode = needed[len(cached) :]
        is_wanted = set(wanted).__contains__

        def pass_on(number: int, frame: av.VideoFrame) -> None:
            if is_wanted(number):
                sink(number, frame)

        bwdif = _Bwdif(self._options, pass_on)

        def feed(number: int, frame: av.VideoFrame) -> None:
            if number == to_decode[0]:  # The stream also starts here again after a failed attempt.
                bwdif.restart(cached)
            bwdif.push(number, frame)
            self._last_two = {n: x for n, x in self._last_two.items() if n == number - 1}
            self._last_two[number] = frame

        if to_decode:
            self._stream.decode(to_decode, feed, continues=continues)
        else:
            bwdif.restart(cached)
        bwdif.finish()


class _Bwdif:
    """The filter, which is set up again whenever the frames' size or format changes."""

    def __init__(self, options: str, sink: Sink) -> None:
        self._options = options
        self._sink = sink
        self._graph: Graph | None = None
        self._input_settings = ""
        self._pending: deque[int] = deque()
        """The numbers of the frames that have gone in and have not come out."""

    def restart(self, first_frames: dict[int, av.VideoFrame]) -> None:
        self._graph = None
        self._pending.clear()
        for number, frame in first_frames.items():
            self.push(number, frame)

    def push(self, number: int, frame: av.VideoFrame) -> None:
        settings = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
            f":colorspace={frame.colorspace}:range={frame.color_range}"
        )
        if self._graph is None or settings != self._input_settings:
            self.finish()
            self._graph = _graph(settings, self._options)
            self._input_settings = settings
        self._pending.append(number)
        self._send(self._graph, frame)

    def finish(self) -> None:
        if self._graph is not None:
            self._send(self._graph, None)
        self._graph = None

    def _send(self, graph: Graph, frame: av.VideoFrame | None) -> None:
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):  # The filter has no more frames ready.
            while self._pending:
                result = graph.vpull()
                self._sink(self._pending.popleft(), result)


def _graph(input_settings: str, options: str) -> Graph:
    graph = Graph()
    graph.threads = 1
    bwdif = graph.add("bwdif", f"mode=send_frame:{options}")
    source, sink = graph.add("buffer", input_settings), graph.add("buffersink")
    graph.link_nodes(source, bwdif, sink).configure()
    return graph
