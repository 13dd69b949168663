"""Finds a dataset's table among the other files, and tells what a search has passed over."""

import re
from collections import Counter
from collections.abc import Callable, Collection

from zoo.layouts import _table_kinds as kinds
from zoo.layouts._captions import sidecars
from zoo.layouts._folder import Folder, some_of, video_extensions
from zoo.layouts._splits import SPLITS
from zoo.layouts._table import is_table
from zoo_kit import files, media
from zoo_kit.errors import RootError, warn

_COVER = re.compile(r"(?<![a-z])(cover|poster|thumb|preview|folder\.|logo\.)", re.IGNORECASE)


def find_table(root: Folder, other_than: Collection[str] = (), *, deep: bool = False) -> str | None:
    """The one table of samples in `root`, or else the `metadata` file of one of its splits.

    With `deep` it may be anywhere below, and a CSV or JSON Lines file of any columns will do.
    """

    def those(names: list[str], test: Callable[[str], bool]) -> list[str]:
        return [x for x in names if root.locate(x) not in other_than and test(root.locate(x))]

    def the_only_one(names: list[str]) -> str | None:
        if len(names) > 1:
            raise RootError(
                f"{root} has several tables: {some_of(names)}; choose one with metadata="
            )
        return root.locate(names[0]) if names else None

    if deep:
        names = kinds.tables_among(root.walk())
        sheets = those(names, lambda path: media.is_a(path, (".csv", ".jsonl")))
        return the_only_one(those(names, kinds.is_a_first_choice) or sheets[:1])
    names = kinds.tables_in(root)
    if path := the_only_one(those(names, kinds.is_a_first_choice)):
        others = [name for name in names if files.stem(name) != files.stem(path)]
        _warn(root, [], those(others, kinds.is_a_second_choice), "metadata=")
        return path
    splits = [name for name in root.folders() if name.lower() in SPLITS]
    inside = (f"{split}/{name}" for split in splits for name in (root / split).files())
    named = [name for name in inside if is_table(name) and kinds.is_metadata(name)]
    named = [name for name in named if name.lower().startswith("train")] or named
    if path := the_only_one(those(named, kinds.is_a_first_choice)):
        return path
    others = those(names + named, kinds.is_a_second_choice)
    if not others or any(sidecars(root, [x for x in root.walk() if media.is_a(x, media.ANY)])):
        return None
    # `images.txt`, of first frames, often lies beside `videos.txt`.
    of_videos = [x for x in others if media.is_a(x, kinds.LISTS) and "video" in x.lower()]
    return the_only_one(list(filter(kinds.is_metadata, others)) or of_videos or others)


def is_a_cover(name: str) -> bool:
    return bool(_COVER.search(name.rpartition("/")[2]))


def warn_of_passed_over(root: Folder, taken: Collection[str], option: str | None = None) -> None:
    """One warning that counts the media under `root` that are not among the names `taken`.

    With the `option` that names a table, it counts tables too. What has the stem of a clip, such
    as its sound, belongs to that clip, and covers do not count. A video, or an image with a caption,
    that no reader takes is an error.
    """
    taken = set(taken)
    owners = {name.rpartition(".")[0] for name in taken} - {""}
    stems = {name.rpartition("/")[2] for name in owners}
    endings = (*media.ANY, *media.UNREAD, *video_extensions())

    def is_lost(name: str) -> bool:
        if name in taken or not media.is_a(name, endings) or is_a_cover(name):
            return False
        is_a_frame = media.is_a(name, media.STILL) and (name.rpartition("/")[0] or ".") in taken
        stem = name.rpartition(".")[0]
        is_its_sound = media.is_a(name, media.SOUND) and files.stem(name) in stems
        return not (is_a_frame or is_its_sound or stem in owners or stem in taken)

    lost = list(filter(is_lost, root.walk()))
    _refuse_unread(root, lost)
    lost_tables = [name for name in kinds.lists_in(root) if name not in taken] if option else []
    _warn(root, lost, lost_tables, option or "")


def _refuse_unread(root: Folder, lost: list[str]) -> None:
    readable = (*media.ANY, *video_extensions())
    unread = [name for name in lost if not media.is_a(name, readable)]
    for name, caption in zip(unread, sidecars(root, unread)):
        if caption or media.is_a(name, media.UNREAD_VIDEO):
            hint = ". HEIC needs the extra 'heic'" if media.is_a(name, media.HEIF) else ""
            raise RootError(
                f"{root.locate(name)}: no reader takes files with this extension, so its row would "
                f"be lost; convert such files, or move them away{hint}"
            )


def _warn(root: Folder, lost: list[str], lost_tables: list[str], option: str) -> None:
    parts = []
    if lost:
        endings = Counter("." + name.rpartition(".")[2].lower() for name in lost)
        counts = ", ".join(f"{count:,} {ending}" for ending, count in endings.most_common())
        hint = "they are not clips, or of a kind that no reader takes; convert or move them"
        if not endings.keys().isdisjoint({*media.HEIF} - {*media.STILL}):
            hint += ". HEIC needs the extra 'heic'"
        parts.append(f"{len(lost):,} media file(s) ({counts}), such as {lost[0]}: {hint}")
    if lost_tables:
        parts.append(
            f"{len(lost_tables):,} table(s) ({some_of(lost_tables)}): {option} takes a table"
        )
    if parts:
        warn(f"{root}: passed over {'; and '.join(parts)}")
