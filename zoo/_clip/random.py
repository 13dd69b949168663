"""Where every random draw comes from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Purpose(IntEnum):
    """Keeps the streams of one seed apart. Stored loader states depend on these values."""

    SAMPLE = 0
    ORDER = 1
    GLOBALS = 2
    WORKERS = 3


def generator(seed: int, purpose: Purpose, *position: int) -> np.random.Generator:
    """A stream for each seed, purpose and position. Nothing is added up, so none coincide."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *position)))


def seed_from_torch(source: torch.Generator | None = None) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=source))


def or_from_torch(rng: np.random.Generator | None) -> np.random.Generator:
    return np.random.default_rng(seed_from_torch()) if rng is None else rng


@contextmanager
def seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's global generators from `rng`, and restore them after."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    seeds = rng.integers(2**32, size=3).tolist()
    random.seed(seeds[0])
    np.random.seed(seeds[1])
    torch.default_generator.manual_seed(seeds[2])
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
