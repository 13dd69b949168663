"""Tracks the loader's position when passes are nested or broken off.

A peek, `next(iter(loader))`, must not move it. A loop that always breaks off, as over
`islice(loader, steps)`, must not get the same batches again and again.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from zoo._loader.state.progress import Progress

_MOST_PEEKS = 3
"""After so many broken passes in a row, they are taken for a training loop and not for peeks."""


class Passes:
    def __init__(self, seed: int) -> None:
        self.position = Progress(seed)
        self._open: list[Progress] = []
        self._peeks: Counter[Progress | None] = Counter()
        """The broken passes in a row, by the pass that was open around them."""
        self._next_epoch: int | None = None
        """Set when a broken pass has used its epoch up. The position stays, for a state."""

    def move_to(self, position: Progress) -> None:
        """Passes that are still open go on, but no longer move the loader."""
        self.position, self._open, self._peeks = position, [], Counter()
        self._next_epoch = None

    def upcoming(self) -> Progress:
        """Where a new pass would start."""
        if self._next_epoch is None:
            return self.position.next_pass()
        return Progress(self.position.seed, self._next_epoch)

    def announce(self) -> None:
        """`iter` was called. Inside another pass, that alone changes nothing."""
        if not self._open or self.position.complete:
            self._start()

    def _start(self) -> Progress:
        if self.position.complete:
            self._peeks.clear()
        self.position, self._next_epoch = self.upcoming(), None
        return self.position

    @contextmanager
    def running(self, *, shuffled: bool) -> Iterator[Progress]:
        self._open.append(progress := self._start())
        try:
            yield progress
        except GeneratorExit:
            self._broken_off(progress, shuffled)
            raise
        else:
            if progress in self._open:
                self.move_to(progress.at(progress.epoch + 1))
        finally:
            self._open = [other for other in self._open if other is not progress]

    def delivered(self, progress: Progress, length: int) -> None:
        progress.delivered += 1
        progress.complete = progress.delivered == length
        if progress not in self._open:
            return
        if progress.delivered > self.position.delivered or self.position not in self._open:
            self.position = progress
        if self._peeks.pop(progress, None):  # It goes on, so those inside it were peeks.
            self._next_epoch = None

    def _broken_off(self, progress: Progress, shuffled: bool) -> None:
        if progress not in self._open or (progress.complete and len(self._open) == 1):
            return
        count, at = progress.delivered - progress.start, self._open.index(progress)
        outer = self._open[at - 1] if at else None
        if outer and self.position is progress:
            is_further = outer.epoch == progress.epoch and outer.delivered >= progress.delivered
            self.position = outer if count == 1 or is_further else progress
        self._peeks[outer] += 1
        is_a_loop = (count > 1 and outer is None) or self._peeks[outer] >= _MOST_PEEKS
        if shuffled and is_a_loop:
            self._next_epoch = progress.epoch + 1

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_open": []}
