"""Spreads work over a Ray cluster."""

import logging
import pickle
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from zoo._processes.worker import WorkerLost
from zoo_core import OptionError, ZooError
from zoo_kit.errors import KILLED, require

_MOST_IN_A_SHARE, _SHARES_WANTED = 32, 64
_MOST_ATTEMPTS = 3

_fetched: dict[str, Any] = {}


def connect(address: bool | str = True) -> Any:
    """The module `ray`, connected. `True` takes the cluster that Ray finds, or starts a local one."""
    ray = require("ray", "working on Ray", "ray")
    require("ray.data", "working on Ray", "ray")
    if not ray.is_initialized():
        try:
            target = None if address is True else address
            ray.init(target, log_to_driver=False, logging_level=logging.WARNING)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise OptionError(f"cannot reach the Ray cluster at {address!r}: {error}") from None
    return ray


def share(value: Any) -> Any:
    """Store a value once for the whole cluster. `fetched` gives it back on a worker."""
    return connect().put(value)


def fetched(reference: Any) -> Any:
    """A worker keeps the last value, so that a large table is unpacked once and not for each task."""
    key = reference.hex()
    if key not in _fetched:
        _fetched.clear()
        _fetched[key] = connect().get(reference)
    return _fetched[key]


class Actors(NamedTuple):
    """Asks for workers that last, for a function that is costly to set up and has large results."""

    gpus: int
    """For each of them."""


def map_shares(
    function: Callable[[list[Any]], list[Any]],
    items: Sequence[Any],
    workers: int | None,
    actors: Actors | None = None,
) -> Generator[tuple[int, Any], None, None]:
    """The position and result of each item.

    Ray runs a share again if its worker dies. After a few deaths, each result is a `WorkerLost`.
    """
    ray, shared = connect(), share(function)
    size = 1 if actors else min(len(items) // _SHARES_WANTED + 1, _MOST_IN_A_SHARE)
    shares = [
        {"start": start, "items": pickle.dumps(list(items[start : start + size]))}
        for start in range(0, len(items), size)
    ]

    # Ray's own limit on attempts also counts those of shares that only waited, and names no share.
    class Attempts:
        def __init__(self) -> None:
            self._counts: Counter[int] = Counter()

        def begin(self, start: int) -> int:
            self._counts[start] += 1
            return self._counts[start]

    attempts = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Attempts).remote()
    lost = WorkerLost(KILLED, f"its Ray worker died {_MOST_ATTEMPTS} times")

    class Run:
        def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
            own = pickle.loads(row["items"])
            results: Any = [lost] * len(own)
            if connect().get(attempts.begin.remote(int(row["start"]))) <= _MOST_ATTEMPTS:
                try:
                    results = fetched(shared)(own)
                except ZooError as error:
                    results = error
            return {"start": row["start"], "results": pickle.dumps(results)}

    work = ray.data.from_items(shares, override_num_blocks=len(shares))
    work.context.enable_progress_bars = work.context.print_on_execution_start = False
    if actors:
        pool = ray.data.ActorPoolStrategy(
            min_size=1, max_size=min(workers or len(shares), len(shares))
        )
        work = work.map(Run, compute=pool, num_cpus=1, num_gpus=actors.gpus)
    else:
        limit = {"compute": ray.data.TaskPoolStrategy(size=workers)} if workers else {}
        work = work.map(lambda row: Run()(row), **limit)
    for row in work.iter_rows():
        results = pickle.loads(row["results"])
        if isinstance(results, ZooError):
            raise results
        yield from enumerate(results, int(row["start"]))
