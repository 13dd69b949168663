"""A fork of the host program is left alone unless it may inherit a decoder's threads."""

import os

import pytest

from tests.support import python

PROGRAM = """
import gc, os, sys, zoo

def child_is_frozen():
    pid = os.fork()
    if not pid:
        os._exit(gc.get_freeze_count() > before)
    return bool(os.waitpid(pid, 0)[1])

before = gc.get_freeze_count()
gc.disable()
zoo.load("video-folder", sys.argv[1], size=16, threads=2)[0]
print(child_is_frozen())
cycle = [zoo.open_video(f"{sys.argv[1]}/a.mp4", threads=2)]
cycle[0].read([0])
cycle.append(cycle)
del cycle
print(child_is_frozen())
gc.collect()
print(child_is_frozen())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_only_a_child_that_may_inherit_a_decoder_is_frozen(tmp_path, place):
    result = python("-c", PROGRAM, place(tmp_path, "a.mp4"), timeout=60)
    assert result.stdout.split() == ["False", "True", "False"], result.stderr
