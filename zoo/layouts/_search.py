"""Searches a root for videos and folders of frames, listing each folder once and as few as it can."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import islice

from zoo.layouts._folder import videos
from zoo_core import ZooError
from zoo_kit import files, media
from zoo_kit._blame import is_unreachable

_DEEPEST = 6
_NO_DIGITS = str.maketrans("", "", "0123456789")


class Search:
    """Its results are relative to the root. `bases` are the folders that must be readable."""

    def __init__(self, root: str, bases: list[str]) -> None:
        self._root, self._bases = root, bases
        self._listings: dict[str, tuple[list[str], list[str]]] = {}

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        """What cannot be listed is passed over, such as `lost+found` or half a zip. An outage is not."""
        if folder not in self._listings:
            self._listings[folder] = [], []
            try:
                self._listings[folder] = files.listing(folder)
            except (OSError, ZooError) as error:
                is_an_outage = is_unreachable(error) and folder not in files.current_access().faults
                is_closed = isinstance(error, files.AccessDenied)
                if folder in self._bases or (is_an_outage and not is_closed):
                    raise
        return self._listings[folder]

    def seen(self) -> list[str]:
        """The names of the files that have been listed so far."""
        return [name for _, names in self._listings.values() for name in names]

    def as_named(self, paths: list[str], homes: list[str]) -> dict[str, str]:
        """Those that exist as they are written, from one of `homes` or else from the root."""
        inside = (files.relative(home, self._root) for home in homes)
        prefixes = ["", *(f"{x}/" for x in inside if x and x != ".")]
        by_folder = defaultdict(list)
        found: dict[str, str] = {}
        for path in paths:
            by_folder[path.rpartition("/")[0]].append(path)
        for folder, members in by_folder.items():
            is_full, start = files.join(self._root, folder) == folder, len(folder) + bool(folder)
            for prefix in prefixes[:1] if is_full else prefixes:
                home = files.join(self._root, prefix.rstrip("/") or ".")
                if is_full or not folder or folder.partition("/")[0] in self.listing(home)[0]:
                    there = set(self.listing(files.join(home, folder or "."))[1])
                    found |= {path: prefix + path for path in members if path[start:] in there}
        return found

    def by_stem(
        self, paths: list[str], alias: Callable[[str], str] | None, skipped: re.Pattern[str]
    ) -> dict[str, str]:
        """Archives are entered only for what is not there unpacked."""
        found: dict[str, str] = {}
        for packed in (False, True):
            stems = {x: x.rpartition("/")[2].rpartition(".")[0] for x in paths if x not in found}
            archives = (name for name in self.seen() if files.is_archive(name))
            if not stems or (packed and not any(archives)):
                break
            others = {stem: alias(stem) for stem in stems.values()} if alias else {}
            clips = self._clips({*stems.values(), *others.values()}, skipped, packed=packed)
            for path, stem in stems.items():
                if clip := clips.get(stem) or clips.get(others.get(stem, stem)):
                    found[path] = clip
        return found

    def _clips(self, wanted: set[str], skipped: re.Pattern[str], *, packed: bool) -> dict[str, str]:
        """Paths by stem. Of two copies the one nearer to the root wins, and a video over frames.

        Folders of frames hold millions of files, so once one proves to be such, none beside it is
        listed. They are told by their names, which differ from a wanted one only in digits.
        """
        shapes = {stem.translate(_NO_DIGITS) for stem in wanted}
        found: dict[str, str] = {}
        frames: dict[str, str] = {}
        level = [("", self._root)]
        for _ in range(_DEEPEST + 1):
            below: list[tuple[str, str]] = []
            of_frames = set()  # The names of folders at this depth that hold folders of frames.
            for prefix, folder in level:
                inner, names = self.listing(folder)
                for name in videos(names):
                    found.setdefault(name.rpartition(".")[0], prefix + name)
                if packed:
                    inner = inner + [name for name in names if files.is_archive(name)]
                stems = {x: files.stem(x) if files.is_archive(x) else x for x in inner}
                alike = (x for x, stem in stems.items() if stem.translate(_NO_DIGITS) in shapes)
                tried = (files.join(folder, name) for name in islice(alike, 3))
                if files.name(folder) in of_frames or any(map(self._holds_frames, tried)):
                    of_frames.add(files.name(folder))
                    for name, stem in stems.items():
                        frames.setdefault(stem, prefix + name)
                else:
                    entered = (name for name in inner if not skipped.search(name))
                    below += ((f"{prefix}{name}/", files.join(folder, name)) for name in entered)
            level = [] if wanted <= found.keys() else below
        return frames | found

    def _holds_frames(self, folder: str) -> bool:
        names = self.listing(folder)[1]
        return any(media.is_a(name, media.STILL) for name in names) and not videos(names)
