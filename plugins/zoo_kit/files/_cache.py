"""`cache_dir`: whole remote files on a local disk, within a bound, shared by many processes."""

import hashlib
import logging
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from zoo_kit.check import from_environment
from zoo_kit.files import _remote as remote
from zoo_kit.files._access import current_access
from zoo_kit.files._paths import without_signature
from zoo_kit.files._requests import ATTEMPTS, Unreachable

_log = logging.getLogger("zoo")

_FOLDER, _DEFAULT_BYTES = "zoo-files-v1", 50 * 2**30
_ABANDONED_SECONDS = 3600


def open_cached(url: str) -> BinaryIO | None:
    """`None` without a cache, or for a file that it cannot hold."""
    settings = current_access().settings
    if settings.cache_dir is None:
        return None
    cache = Path(settings.cache_dir, _FOLDER)
    options = settings.options
    store = options.get("endpoint_url") or options.get("client_kwargs", {}).get("endpoint_url")
    key = _digest(f"{store} {without_signature(url)}")
    held = list((cache / key[:3]).glob(f"{key}.*"))
    try:
        version = remote.version(url, 1 if held else ATTEMPTS)
    except Unreachable:  # Use the cached copy, though it may be out of date.
        if held and (file := _open(held[0])):
            return file
        raise
    path = cache / key[:3] / f"{key}.{_digest(str(version))[:12]}"
    bound = from_environment("ZOO_CACHE_BYTES", _DEFAULT_BYTES)
    if version.size > bound:
        return None
    return _open(path) or _download(url, path, cache, bound, stale=held)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def _open(path: Path) -> BinaryIO | None:
    """Once it is open, another process cannot take it away."""
    try:
        file = path.open("rb")
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return file


def _download(url: str, path: Path, cache: Path, bound: int, stale: list[Path]) -> BinaryIO | None:
    with remote.open_ranges(url) as source:
        scratch = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=cache, suffix=".part", delete=False) as file:
                scratch = Path(file.name)
                shutil.copyfileobj(source, file, 2**23)
            scratch.chmod(0o644)
            with FileLock(cache / "lock"):
                for old in set(stale) - {path}:
                    _remove(old)
                if not path.exists():
                    _make_room(cache, scratch.stat().st_size, bound)
                    scratch.replace(path)
                return _open(path)
        except OSError as error:
            if not error.errno:  # The store failed, not the local disk.
                raise
            _log.warning("cannot use the cache in %s: %s", cache, error)
            return None
        finally:
            if scratch:
                scratch.unlink(missing_ok=True)


def _remove(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except PermissionError:  # Windows refuses while any process has it open.
        return False
    return True


def _make_room(cache: Path, size: int, bound: int) -> None:
    """A running total saves a scan for each file. Past the bound, the longest unused go first."""
    counter = cache / "bytes"
    try:
        total = int(counter.read_text()) + size
    except (OSError, ValueError):
        total = bound + 1
    if total > bound:
        files = sorted((x.stat().st_mtime, x.stat().st_size, x) for x in cache.glob("*/*"))
        total = size + sum(held for _, held, _ in files)
        for _, held, path in files if total > bound else ():
            if total > 0.9 * bound and _remove(path):
                total -= held
        for part in cache.glob("*.part"):
            with suppress(FileNotFoundError):
                if part.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    part.unlink()
    counter.write_text(str(total))
