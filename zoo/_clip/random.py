"""Derives every random generator from a seed, and seeds the global ones for plain functions."""

import os
import pickle
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray


class Purpose(IntEnum):
    """Keeps the streams of one seed apart. Stored loader states depend on these values."""

    SAMPLE = 0
    ORDER = 1
    GLOBALS = 2
    WORKERS = 3
    SPLIT = 4
    DRAWS = 5


def generator(seed: int, purpose: Purpose, *position: int) -> np.random.Generator:
    """Make an independent generator for each combination of seed, purpose and position."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *position)))


def permutation(count: int, seed: int, purpose: Purpose, *position: int) -> NDArray[np.int64]:
    # NumPy promises the same raw bits in every version, but not the same `permutation`.
    bits = generator(seed, purpose, *position).bit_generator.random_raw(count)
    # This is a stable argsort of the bits, at the far higher speed of a plain sort: each number's
    # lowest bits make room for its position, and the few that are then alike are sorted again.
    width = np.uint64(int(count).bit_length())
    keys = bits >> width
    keys <<= width
    keys |= np.arange(count, dtype=np.uint64)
    keys.sort()
    order = (keys & ((np.uint64(1) << width) - np.uint64(1))).view(np.int64)
    keys >>= width
    pairs = np.flatnonzero(keys[:-1] == keys[1:])
    alike = np.union1d(pairs, pairs + 1)
    order[alike] = order[alike][np.argsort(bits[order[alike]], kind="stable")]
    return order


def for_globals(rng: np.random.Generator) -> np.random.Generator:
    """Make the generator that seeds the global ones for the sample that `rng` was made for."""
    seeds = cast(np.random.SeedSequence, rng.bit_generator.seed_seq)
    return generator(cast(int, seeds.entropy), Purpose.GLOBALS, *seeds.spawn_key[1:])


def for_name(rng: np.random.Generator, name: str) -> np.random.Generator:
    """Derive a stream from the seed of `rng` and a name, whatever `rng` has drawn so far."""
    seeds = cast(np.random.SeedSequence, rng.bit_generator.seed_seq)
    key = (*seeds.spawn_key, int.from_bytes(name.encode()))
    return np.random.default_rng(np.random.SeedSequence(seeds.entropy, spawn_key=key))


def clone(rng: np.random.Generator) -> np.random.Generator:
    """Make a generator that will draw what `rng` will. `deepcopy` is slower, as it pickles."""
    seeds = cast(np.random.SeedSequence, rng.bit_generator.seed_seq)
    bits = np.random.PCG64(np.random.SeedSequence(**seeds.state))
    bits.state = cast(np.random.PCG64, rng.bit_generator).state
    return np.random.Generator(bits)


def branch(rng: np.random.Generator) -> np.random.Generator:
    """Derive another generator from the state of `rng`, without advancing it."""
    return np.random.Generator(cast(np.random.PCG64, rng.bit_generator).jumped())


def global_states() -> dict[str, object]:
    """Return the states of Python's, NumPy's and torch's global generators, for comparison."""
    return {
        "random": random.getstate(),
        "numpy": pickle.dumps(np.random.get_state()),
        "torch": torch.get_rng_state().numpy().tobytes(),
    }


def seed_from_torch(source: torch.Generator | None = None) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=source))


def or_from_torch(rng: np.random.Generator | None) -> np.random.Generator:
    return np.random.default_rng(seed_from_torch()) if rng is None else rng


class _GlobalLocks:
    """Locks for the global generators, which all threads share."""

    def __init__(self) -> None:
        self.of_transforms = threading.RLock()
        self.of_loaders = threading.RLock()
        """This lock is separate, as a dataset that wraps ours may load in threads of its own."""


turns = _GlobalLocks()
if hasattr(os, "register_at_fork"):  # A thread that holds a lock does not exist in the child.
    os.register_at_fork(after_in_child=lambda: vars(turns).update(vars(_GlobalLocks())))


def seed_globals(rng: np.random.Generator) -> None:
    """Seed Python's, NumPy's and torch's global generators from `rng`."""
    seeds = rng.integers(2**32, size=3).tolist()
    with turns.of_transforms:
        random.seed(seeds[0])
        np.random.seed(seeds[1])
        torch.default_generator.manual_seed(seeds[2])


@contextmanager
def restoring_globals() -> Iterator[None]:
    """Put the global generators back as they were after the block. That costs more than seeding."""
    with turns.of_transforms:
        states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        with turns.of_transforms:
            random.setstate(states[0])
            np.random.set_state(states[1])
            torch.set_rng_state(states[2])


@contextmanager
def seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global generators for a block, in which no other thread's transform uses them."""
    with turns.of_transforms, restoring_globals():
        seed_globals(rng)
        yield
