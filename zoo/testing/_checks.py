"""Checks that hold for several kinds of component."""

import gc
import os
import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
import pytest
import torch

T = TypeVar("T")
Draw = Callable[[np.random.Generator], Any]

NO_OPTIONS: Mapping[str, Any] = MappingProxyType({})
ODD_NAME = "a b %03d #1 [é] 視頻"
GARBAGE = bytes(range(256))[::-1] * 8


def same(first: Any, second: Any) -> bool:
    """Whether two samples, or any values in them, are exactly equal. NaN equals NaN."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, torch.Tensor | np.ndarray | float):
        one, other = np.asarray(first), np.asarray(second)
        return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")
    return bool(first == second)


def copied_by_pickle(component: T) -> T:
    try:
        copy: T = pickle.loads(pickle.dumps(component))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        pytest.fail(
            f"{component!r} does not pickle, so it cannot reach a spawned worker ({error}); "
            "use a class or function at the top of a module, not a lambda or a closure"
        )
    return copy


def check_repeats(draw: Draw, copy: Draw, message: str) -> None:
    """Check that both give the same for each seed, though they get the seeds in opposite orders."""
    seeds = range(4)
    results = {seed: draw(np.random.default_rng(seed)) for seed in seeds}
    differing = [s for s in seeds[::-1] if not same(copy(np.random.default_rng(s)), results[s])]
    assert not differing, message


def check_randomness(draw: Draw, declared: bool) -> None:
    first = draw(np.random.default_rng(0))
    varies = any(not same(draw(np.random.default_rng(seed)), first) for seed in range(1, 32))
    if declared:
        assert varies, "the test class has `random = True`, but 32 seeds of rng gave one result"
    else:
        assert not varies, "the result varies; if it should, set `random = True` in the test class"


@contextmanager
def untouched_global_generators() -> Iterator[None]:
    before = _global_states()
    yield
    used = [name for name, state in _global_states().items() if not same(state, before[name])]
    assert not used, f"it used the global generator of {' and '.join(used)}; draw from rng alone"


def _global_states() -> dict[str, Any]:
    return {
        "random": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
    }


def check_descriptors(use: Callable[[], object]) -> None:
    """Check that `use` leaves no file open, even while its result is alive."""
    if not os.path.isdir("/dev/fd"):
        pytest.skip("this system does not list a process's open files")
    results = [use()]  # A library may open something of its own, once.
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    results += [use() for _ in range(4)]
    leaked = len(os.listdir("/dev/fd")) - before
    assert leaked <= 0, f"{leaked} file descriptors were left open by 4 uses"
