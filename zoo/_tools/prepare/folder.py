"""The folder of a copy: which may be one, the lock on it, and what must leave it."""

import os
import shutil
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from zoo._clip.prepared import CONVERTED, DATA
from zoo._dataset.request import Request
from zoo._stored.prepared.manifest import MANIFEST, OPTIONS, ROWS, Manifest
from zoo._tools.prepare.writer import SCRATCH, CannotWrite, atomically
from zoo_core import OptionError
from zoo_kit import files

_LOCK = ".lock"


def checked(request: Request, out: files.PathLike) -> str:
    """The absolute path of `out`, if a copy may be written there."""
    path = files.absolute(out, "out")
    if files.is_url(path):
        raise OptionError(f"out must be a local folder, not {path}; upload the finished copy")
    if not files.is_url(root := request.root):
        ours, theirs = Path(path).resolve(), Path(root).resolve()
        if (ours.is_relative_to(theirs) and not request.pattern) or theirs.is_relative_to(ours):
            raise OptionError(f"out, {path}, must be outside the source, {root}, and not hold it")
    if os.path.lexists(path) and not Manifest.under(path):
        names = set(os.listdir(path)) if os.path.isdir(path) else {path}
        if held := sorted(names - {_LOCK, SCRATCH, "lost+found"}):
            hint = "give a new or empty folder"
            raise OptionError(f"{path} holds other data, such as {held[0]}; {hint}")
    return path


@contextmanager
def claimed(root: str, manifest: Manifest) -> Iterator[None]:
    """Locks `root` against other runs, and marks the copy as unfinished."""
    try:
        Path(root, SCRATCH).mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(Path(root, _LOCK)).acquire(timeout=5)
    except filelock.Timeout:
        raise OptionError(f"another prepare is writing to {root}") from None
    except OSError as error:
        raise CannotWrite.to(root, error) from None
    with lock:
        try:
            if earlier := Manifest.under(root):
                _refuse_another_call(root, earlier, manifest)
            write(root, MANIFEST, manifest.text())
            Path(root, DATA).mkdir(exist_ok=True)  # It stays empty if every file is from elsewhere.
            yield
        finally:
            shutil.rmtree(Path(root, SCRATCH), ignore_errors=True)


def _refuse_another_call(root: str, earlier: Manifest, manifest: Manifest) -> None:
    """A run removes what its rows do not need, so a mistaken `out` would lose another copy."""
    # Each file says how it was made. A copy may lack a setting, or be of another default picture.
    settings = manifest.settings | earlier.settings | {"picture": manifest.settings["picture"]}
    pairs: dict[str, tuple[Any, Any]] = {
        "dataset": (earlier.dataset, manifest.dataset),
        "source": (earlier.source, manifest.source),
        "options": (earlier.options, manifest.options),
        "option_files": (earlier.option_files, manifest.option_files),
        "settings": (settings, manifest.settings),
    }
    if manifest.stored and not earlier.stored:  # The two kinds write some options in other ways.
        unlike = earlier.option_files.keys() | (manifest.stored.digests.keys() - manifest.options)
        was, now = ({k: x for k, x in y.items() if k not in unlike} for y in pairs["options"])
        pairs["options"] = was, now
        del pairs["option_files"]
    for key, (was, now) in pairs.items():
        if was != now:
            raise OptionError(
                f"{root} holds another copy: its {key} were {was!r:.300}, and are now {now!r:.300}; "
                "give a new or empty folder"
            )


def write(root: str, name: str, text: str) -> None:
    with atomically(root, name) as path:
        path.write_bytes(text.encode())


def remove_all_but(root: str, names: Collection[str]) -> None:
    """Removes what earlier runs wrote and this one does not need. Other files of `root` stay."""
    wanted = {Path(root, name) for name in names}
    by_spelling = {_folded(path): path for path in wanted}

    def is_wanted(path: Path) -> bool:
        # Some file systems list a name in another case or Unicode form than it was written in.
        twin = by_spelling.get(_folded(path))
        return path in wanted or (twin is not None and path.lstat() == twin.lstat())

    try:
        for top in (DATA, CONVERTED, OPTIONS, ROWS):
            for folder, _, found in os.walk(Path(root, top), topdown=False):
                for path in (Path(folder, name) for name in found):
                    if not is_wanted(path):
                        path.unlink()
                if Path(folder) != Path(root, DATA) and not os.listdir(folder):
                    os.rmdir(folder)
    except OSError as error:
        raise CannotWrite.to(root, error) from None


def _folded(path: Path) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold()
