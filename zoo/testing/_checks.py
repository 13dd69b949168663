"""Checks that hold for several kinds of component."""

import gc
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
import pytest
import torch

from zoo._clip.random import global_states

T = TypeVar("T")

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


@contextmanager
def untouched_global_generators() -> Iterator[None]:
    before = global_states()
    yield
    used = [name for name, state in global_states().items() if state != before[name]]
    assert not used, f"it used the global generator of {' and '.join(used)}; draw from rng alone"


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
