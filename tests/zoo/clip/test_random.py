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
