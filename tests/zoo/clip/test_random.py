from types import SimpleNamespace

import numpy as np
import pytest

from zoo._clip import random


@pytest.mark.parametrize("count", [0, 1, 2, 255, 256, 5000])
@pytest.mark.parametrize("highest", [3, 2**14, 2**64])
def test_a_permutation_is_the_stable_order_of_its_bits(monkeypatch, count, highest):
    """Low numbers are alike in their upper bits, as a few among millions always are."""
    bits = np.random.default_rng(0).integers(highest, size=count, dtype=np.uint64)
    generator = SimpleNamespace(bit_generator=SimpleNamespace(random_raw=lambda count: bits.copy()))
    monkeypatch.setattr(random, "generator", lambda *_: generator)
    order = random.permutation(count, 0, random.Purpose.ORDER)
    assert order.tolist() == np.argsort(bits, kind="stable").tolist()


def test_a_clone_draws_and_spawns_as_its_original_does():
    rng = np.random.default_rng(5).spawn(2)[1]
    rng.spawn(1), rng.integers(9, dtype=np.uint32)  # This leaves half of a draw unused.

    def later_draws(rng):
        return rng.integers(2**32, size=3, dtype=np.uint32).tolist(), rng.spawn(1)[0].random()

    assert later_draws(random.clone(rng)) == later_draws(rng)
