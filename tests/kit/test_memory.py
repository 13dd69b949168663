"""The reuse of freed clips' memory."""

import numpy as np

from zoo_kit._memory import empty

SAMPLE, VIEW = (2**25,), (2**22,)


def test_a_samples_memory_outlasts_that_of_its_views():
    sample = empty(SAMPLE)
    sample[:] = 7  # Pages that are new from the system hold zeros.
    del sample
    views = [empty(VIEW) for _ in range(10)]
    del views
    assert (empty(SAMPLE) == 7).all()


def test_memory_is_not_reused_while_a_part_of_it_is_held():
    part = empty(VIEW)[100:]
    assert not any(np.shares_memory(part, other) for other in [empty(VIEW) for _ in range(3)])
