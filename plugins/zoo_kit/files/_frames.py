"""Lists the frames of a folder. The list of a large one is cached, as every sample needs it."""

import os
import sys
import time

from zoo_kit import media
from zoo_kit.files._backend import Fingerprint
from zoo_kit.files._disk_cache import CacheEntry
from zoo_kit.files._lookup import listing

_ONE_BLOCK = 4096
"""A folder of this size has at most about 200 names, and is listed as quickly as a cache is read."""
_COARSEST_TICK_SECONDS = 2
"""A folder that changes twice within one tick of its file system's clock keeps its times."""


def frames_in(folder: str) -> list[str]:
    """List the names of a folder's frames, in natural order."""
    entry = _cache_entry(folder)
    cached = entry.read() if entry else None
    if cached:
        return str(cached, "utf-8").split("/")
    frames = media.frames_among(listing(folder).files)
    if entry and frames:
        entry.write("/".join(frames).encode())
    return frames


def _cache_entry(folder: str) -> CacheEntry | None:
    """Return the entry for a large folder, if its times are sure to change when its names do.

    That holds on a local disk. A mounted bucket, which has no device, makes up its folders' times.
    """
    try:
        status = os.stat(folder)
    except (OSError, ValueError):
        return None
    is_on_a_disk = sys.platform == "linux" and os.major(status.st_dev) != 0
    is_settled = time.time() - status.st_ctime > _COARSEST_TICK_SECONDS
    if not (is_on_a_disk and is_settled and status.st_size > _ONE_BLOCK):
        return None
    version = f"{status.st_ino} {Fingerprint.of(status).stamp}"
    return CacheEntry(f"frames 1, of {len(media.STILL)} kinds, in {folder}", version)
