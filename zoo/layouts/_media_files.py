"""The rows of a folder that has no table: its media files, and their captions or class folders."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import compress

import pandas as pd

from zoo.layouts._captions import captioned_folders, read_caption_files, sidecars
from zoo.layouts._classes import class_folders
from zoo.layouts._find import Policy, lists_in
from zoo.layouts._folder import (
    Folder,
    are_numbered,
    clips,
    peeking,
    some_of,
    video_extensions,
    videos,
)
from zoo.layouts._table import Table, is_table
from zoo_kit import content, files, media
from zoo_kit.errors import RootError, warn
from zoo_kit.tables import TEXT

_COVER = re.compile(r"(?<![a-z])(cover|poster|thumb|preview|folder\.|logo\.)", re.IGNORECASE)
_NEVER_CLIPS = (
    ".bak", ".braw", ".crdownload", ".download", ".lrf", ".lrv", ".m4b", ".m4s", ".mka", ".part",
    ".partial", ".temp", ".tmp", ".weba",
)  # fmt: skip
"""Unfinished downloads, cameras' previews and audio, which start as videos do."""
_START_OF_A_VIDEO = re.compile(
    rb"""(?sx)
      .{4} (ftyp(?!M4[ABP]|hei|mif1|msf1|avi[fs]|crx) | moov | mdat | wide)    # MP4, QuickTime
    | \x1aE\xdf\xa3 | RIFF.{4}A[VM][IV] | 0&\xb2u | FLV\x01 | DHAV | IMKH | DKIF | YUV4MPEG2 | nut/
    | \0\0\x01[\xba\xb3\xb0]                                                   # MPEG-1, -2 and -4
    | \0\0\0\x01[\x06\x09\x27\x40\x46\x47\x67] .* \0\0\x01                     # H.264, H.265
    | (G.{187}){3} | (.{4}G.{187}){3}                                          # transport streams
    """
)
_BYTES_TRIED, _FILES_TRIED = 1024, 16


class MediaFiles:
    """The files and folders of frames under a root that a policy takes as rows."""

    def __init__(self, root: Folder, policy: Policy) -> None:
        self._root, self._policy = root, policy

    @cached_property
    def names(self) -> list[str]:
        root = self._root
        walk = root.walk()
        unusual = _videos_with_other_extensions(root, walk)
        if self._policy.captions is None:
            return clips(walk, [*animations(root, walk), *unusual])
        folders = set(captioned_folders(root))
        if self._policy.all_media:
            endings = (*video_extensions(), *media.STILL, *media.SOUND)
            loose = [name for name in walk if name.rpartition("/")[0] not in folders]
            found = [name for name in loose if media.is_a(name, endings)]
        else:
            # An animated image is a clip if it has a caption, and may otherwise be a preview.
            animated = animations(root, walk)
            found = [*videos(walk), *compress(animated, sidecars(root, animated))]
        return sorted([*found, *unusual, *folders])

    @cached_property
    def class_folders(self) -> list[str] | None:
        return class_folders(self.names)

    @cached_property
    def _caption_files(self) -> list[str | None]:
        return sidecars(self._root, self.names)

    def have_captions(self) -> bool:
        return any(self._caption_files)

    def have_classes(self) -> bool:
        return len(set(self.class_folders or ())) > 1

    def table(self) -> Table:
        """Return `path`, and `caption` if there can be any. It is missing where a file has none."""
        rows = pd.DataFrame({"path": self.names}, dtype=TEXT)
        policy = self._policy
        if policy.captions is not None or (not policy.every_clip and self.have_captions()):
            captions = read_caption_files(self._root, self._caption_files)
            rows["caption"] = pd.Series(captions, dtype=TEXT)
        return Table(self._root.path, rows)

    def audio_files(self) -> list[str] | None:
        """Return for each clip the audio file with its stem, or `None` if no clip has one."""
        audio = [name for name in self._root.walk() if media.is_a(name, media.SOUND)]
        if not audio:
            return None
        by_stem = {name.rpartition(".")[0]: name for name in audio}
        found = [by_stem.get(name.rpartition(".")[0], name) for name in self.names]
        found = [other if other != name else "" for name, other in zip(self.names, found)]
        return found if any(found) else None


def animations(root: Folder, names: Iterable[str]) -> list[str]:
    """Return the animated WebP and PNG files. Numbered files are skipped if the first is a still."""
    by_folder = defaultdict(list)
    for name in names:
        if media.is_a(name, (".png", ".webp")):
            by_folder[name.rpartition("/")[0]].append(name)

    def animated(tried: list[str]) -> list[str]:
        return list(compress(tried, files.each(_is_animated, list(map(root.locate, tried)))))

    first_numbered = {group[0] for group in by_folder.values() if are_numbered(group)}
    first_stills = first_numbered - set(animated(list(first_numbered)))
    groups = [group for group in by_folder.values() if group[0] not in first_stills]
    return animated([name for group in groups for name in group])


def _is_animated(path: str) -> bool:
    try:
        with files.open_binary(path) as file:
            return content.of_file(file) == "animation"
    except OSError:
        return False  # Reading it as a sample names the cause.


def _videos_with_other_extensions(root: Folder, names: list[str]) -> list[str]:
    """Return the files that no reader claims by extension, but that start as a video does.

    A few files speak for all with their extension, so that a million `.npy` files are not opened.
    """
    known = (*video_extensions(), *media.ANY, *media.TENSORS, *_NEVER_CLIPS, ".txt", ".json")
    unknown = [name for name in names if not media.is_a(name, known) and not is_table(name)]
    stems = {name.rpartition(".")[0] for name in videos(names)} if unknown else set()
    by_extension = defaultdict(list)
    for name in unknown:
        stem, extension = os.path.splitext(name)
        # `a.dav` beside `a.mp4` was converted already, and `a.mp4.old` is a leftover.
        if stem not in stems and not media.is_a(stem, media.VIDEO):
            by_extension[extension.lower()].append(name)

    def are_videos(tried: list[str]) -> list[bool]:
        return files.each(_starts_as_a_video, list(map(root.locate, tried)))

    found: list[str] = []
    for group in by_extension.values():
        if any(are_videos(group[:: len(group) // _FILES_TRIED + 1])):
            found += compress(group, are_videos(group))
    return found


def _starts_as_a_video(path: str) -> bool:
    try:
        with peeking(path), files.open_binary(path, fills_cache=False) as file:
            return bool(_START_OF_A_VIDEO.match(file.read(_BYTES_TRIED)))
    except OSError:
        return False


def is_a_cover(name: str) -> bool:
    return bool(_COVER.search(name.rpartition("/")[2]))


def warn_of_passed_over(root: Folder, taken: Collection[str], option: str | None = None) -> None:
    """Give one warning that counts the media under `root` that are not among the names `taken`.

    With the `option` that names a table, it counts tables too. Covers do not count, and nor do files
    with the stem of a clip, such as its audio. A video, or an image with a caption, that no reader
    takes is an error.
    """
    taken = set(taken)
    skipped = _skipped_media(root, taken)
    _refuse_unreadable(root, skipped)
    parts = []
    if skipped:
        endings = Counter("." + name.rpartition(".")[2].lower() for name in skipped)
        counts = ", ".join(f"{count:,} {ending}" for ending, count in endings.most_common())
        hint = "they are not clips, or of a kind that no reader takes; convert or move them"
        if not endings.keys().isdisjoint({*media.HEIF} - {*media.STILL}):
            hint += ". HEIC needs the extra 'heic'"
        parts.append(f"{len(skipped):,} media file(s) ({counts}), such as {skipped[0]}: {hint}")
    tables = [name for name in lists_in(root) if name not in taken] if option else []
    if tables:
        parts.append(f"{len(tables):,} table(s) ({some_of(tables)}): {option} takes a table")
    if parts:
        warn(f"{root}: skipped {'; and '.join(parts)}")


def _skipped_media(root: Folder, taken: set[str]) -> list[str]:
    others = [name for name in root.walk() if name not in taken]
    if not others:
        return []
    owners = {name.rpartition(".")[0] for name in taken} - {""}
    stems = {name.rpartition("/")[2] for name in owners}
    endings = (*media.ANY, *media.UNREAD, *video_extensions())

    def is_skipped(name: str) -> bool:
        if not media.is_a(name, endings) or is_a_cover(name):
            return False
        is_a_frame = media.is_a(name, media.STILL) and (name.rpartition("/")[0] or ".") in taken
        is_its_audio = media.is_a(name, media.SOUND) and files.stem(name) in stems
        stem = name.rpartition(".")[0]
        return not (is_a_frame or is_its_audio or stem in owners or stem in taken)

    return list(filter(is_skipped, others))


def _refuse_unreadable(root: Folder, skipped: list[str]) -> None:
    readable = (*media.ANY, *video_extensions())
    unreadable = [name for name in skipped if not media.is_a(name, readable)]
    for name, caption in zip(unreadable, sidecars(root, unreadable)):
        if caption or media.is_a(name, media.UNREAD_VIDEO):
            hint = ". HEIC needs the extra 'heic'" if media.is_a(name, media.HEIF) else ""
            raise RootError(
                f"{root.locate(name)}: no reader takes files with this extension, so its row would "
                f"be lost; convert such files, or move them away{hint}"
            )
