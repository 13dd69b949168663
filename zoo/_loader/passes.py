"""Which of a loader's passes says where it is. A peek must not take that from the pass around it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from zoo._loader.progress import Progress
from zoo_kit.errors import warn

_LOOKS_BEFORE_A_WARNING = 6
"""A pass that is broken off counts 2 if it gave one batch, which may be only a look, and else 3."""


class Passes:
    def __init__(self, seed: int) -> None:
        self.position = Progress(seed)
        self._open: list[Progress] = []
        self._looks: Counter[Progress | None] = Counter()
        """Of this epoch, by the pass that was open around them."""

    def move_to(self, position: Progress) -> None:
        """Passes that are still open go on, but no longer move the loader."""
        self.position, self._open, self._looks = position, [], Counter()

    def announce(self) -> None:
        """`iter` was called. Inside another pass, that alone changes nothing."""
        if not self._open or self.position.complete:
            self._start()

    def _start(self) -> Progress:
        if self.position.complete:
            self._looks.clear()
        self.position = self.position.next_pass()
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
        self._looks.pop(progress, None)  # It goes on, so those inside it were peeks.

    def _broken_off(self, progress: Progress, shuffled: bool) -> None:
        if progress not in self._open or (progress.complete and len(self._open) == 1):
            return
        count, at = progress.delivered - progress.start, self._open.index(progress)
        outer = self._open[at - 1] if at else None
        if outer and self.position is progress:
            is_further = outer.epoch == progress.epoch and outer.delivered >= progress.delivered
            self.position = outer if count == 1 or is_further else progress
        before = self._looks[outer]
        self._looks[outer] += 2 if count == 1 else 3
        if shuffled and before < _LOOKS_BEFORE_A_WARNING <= self._looks[outer]:
            warn(
                "passes over this loader keep breaking off, so it is still in epoch "
                f"{progress.epoch} and each gets the same batches; call loader.set_epoch(epoch) "
                "before each pass"
            )

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_open": []}
