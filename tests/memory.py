"""Measures this process's memory, for the tests that look for leaks."""

import ctypes
import os
import platform
from pathlib import Path

import pytest

needs_glibc = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="needs /proc and malloc_trim"
)


def resident_bytes():
    ctypes.CDLL(None).malloc_trim(0)  # Or freed memory counts, more of it on a busy machine.
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
