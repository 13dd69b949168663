"""Finds a dataset's table among the other files, and tells what a search has passed over."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable

from zoo._dataset import column_names
from zoo.layouts._caption_lists import captions_beside, file_ending
from zoo.layouts._captions import read_captions, sidecars
from zoo.layouts._folder import Folder, some_of, video_extensions
from zoo.layouts._splits import SPLITS
from zoo.layouts._table import is_table, is_workbook
from zoo_core import MetadataError, PluginError
from zoo_kit import files, media, tables
from zoo_kit.errors import RootError, warn

_TEXT = (".txt", ".list", ".lst")
_BYTES_TRIED = 1 << 16
_TELLING_COLUMNS = (*tables.PATH_COLUMNS, "videoid", "prompt", "caption")
_COVER = re.compile(r"cover|poster|thumb|preview|folder\.|logo|contact.sheet", re.IGNORECASE)


def find_table(root: Folder, other_than: Collection[str] = (), *, deep: bool = False) -> str | None:
    """The one table of samples in `root`, or else the `metadata` file of one of its splits.

    With `deep` it may be anywhere below, and a CSV or JSON Lines file of any columns will do.
    """

    def the_only_one(names: Iterable[str]) -> str | None:
        if len(found := [name for name in names if root.locate(name) not in other_than]) > 1:
            hint = "choose one with metadata="
            raise RootError(f"{root} has several tables: {some_of(found)}; {hint}")
        return root.locate(found[0]) if found else None

    def of_samples(names: list[str]) -> list[str]:
        return [x for x in names if not is_workbook(x) and _is_of_samples(root.locate(x))]

    names = _tables_among(root.walk()) if deep else _tables_in(root)
    if path := the_only_one(of_samples(names)):
        if not deep:
            stem = files.stem(path)
            others = [
                x for x in names if files.stem(x) != stem and root.locate(x) not in other_than
            ]
            _warn(root, [], [x for x in others if _is_a_second_choice(root.locate(x))], "metadata=")
        return path
    if deep:
        sheets = (root.locate(name) for name in names if media.is_a(name, (".csv", ".jsonl")))
        return next((path for path in sheets if path not in other_than), None)
    splits = [name for name in root.folders() if name.lower() in SPLITS]
    inside = (f"{split}/{name}" for split in splits for name in (root / split).files())
    named = [name for name in inside if is_table(name) and _is_metadata(name)]
    named = [name for name in named if name.lower().startswith("train")] or named
    if path := the_only_one(of_samples(named)):
        return path
    others = [name for name in (*names, *named) if _is_a_second_choice(root.locate(name))]
    if not others or any(sidecars(root, [x for x in root.walk() if media.is_a(x, media.ANY)])):
        return None
    of_videos = [x for x in others if media.is_a(x, _TEXT) and "video" in x.lower()]
    return the_only_one([name for name in others if _is_metadata(name)] or of_videos or others)


def _tables_in(root: Folder) -> list[str]:
    return _tables_among([*root.files(), *(f"{name}/" for name in root.folders())])


def _tables_among(names: list[str]) -> list[str]:
    """The tables that do not belong to one media file or one folder. A folder's name has a slash."""
    of_media = [name for name in names if media.is_a(name, media.ANY)]
    owners = {*of_media, *(name.rpartition(".")[0] for name in of_media)}
    # A downloader leaves `00000.parquet` and `00000_stats.json` beside each folder of clips.
    folders = {name.rpartition("/")[0] for name in names}
    shards = (name for name in folders if name.rpartition("/")[2].isdecimal())
    owners |= {name + end for name in shards for end in ("", "_stats")}
    free = (name for name in names if name.rpartition(".")[0] not in owners)
    return [name for name in free if is_table(name) or is_workbook(name)]


def _head(path: str) -> str:
    """The start of a file, well enough to see names of files in it whatever its encoding."""
    with files.open_binary(path) as file:
        return file.read(_BYTES_TRIED).replace(b"\0", b"").decode("latin-1").lower()


def _is_of_samples(path: str) -> bool:
    """Tells a table of samples from the settings, statistics and notes that lie beside one."""
    if _is_metadata(path) or media.is_a(path, (".parquet",)):
        return True
    try:
        head = _head(path)
        if media.is_a(path, _TEXT):
            return bool(re.match(rf"\s*+[^\t\n]+{file_ending()} *\t", head))
        if re.search(rf"{file_ending()}|\bvideoid\b", head) and not _is_one_object(path, head):
            return True  # Even if it is damaged: reading it then says where.
        return read_captions(path, ()).find(*_TELLING_COLUMNS) is not None
    except MetadataError:
        return False
    except OSError:
        return True


def _is_a_second_choice(path: str) -> bool:
    """Whether it is a workbook or a list of captions. Files of captions come before those."""
    try:
        if is_workbook(path):
            if _is_metadata(path):
                return True
            rows = read_captions(path, ()).rows.iloc[:1]
            return any(
                media.is_a(str(cell), media.ANY) for cell in rows.to_numpy().ravel()
            ) or not {*rows}.isdisjoint(_TELLING_COLUMNS)
        if not media.is_a(path, _TEXT):
            return False
        lines = [x for x in _head(path).splitlines()[:20] if x.strip() and not x.startswith("# ")]
    except (MetadataError, PluginError, OSError):
        return False
    rests = [re.match(rf"\s*+\S.*?{file_ending()}(.*)", line) for line in lines[1:] or lines]
    if not rests or not all(rests):
        return False
    after = [match[1].strip() for match in rests if match]
    if not any(after):
        return "|||" in lines[0] or captions_beside(path) is not None
    return any(re.match(r'\|\|\||"?[\t ,;|:]*[^\d\s,;|:-]\S*\s+\S', rest) for rest in after)


def _is_one_object(path: str, head: str) -> bool:
    try:
        return media.is_a(path, (".json",)) and isinstance(json.loads(head), dict)
    except (ValueError, RecursionError):
        return False


def _is_metadata(name: str) -> bool:
    return files.stem(name).lower() == "metadata"


def lists_in(root: Folder) -> list[str]:
    """The names of the tables in `root` that name media files, and of any workbooks."""

    def names_media(path: str) -> bool:
        try:
            head = _head(path)
        except OSError:
            return False
        if media.is_a(path, _TEXT):
            lines = [line for line in head.splitlines()[:20] if line.strip()]
            return 2 * sum(bool(re.search(ending, line)) for line in lines) >= max(len(lines), 1)
        with column_names.renaming(None):
            return media.is_a(path, (".parquet",)) or (
                bool(re.search(ending, head)) and _is_of_samples(path)
            )

    ending = file_ending()
    return [
        name for name in _tables_in(root) if is_workbook(name) or names_media(root.locate(name))
    ]


def warn_of_passed_over(root: Folder, taken: Collection[str], option: str | None = None) -> None:
    """One warning that counts the media under `root` that are not among the names `taken`.

    With the `option` that names a table, it counts tables too. What has the stem of a clip, such
    as its sound, belongs to that clip, and covers do not count.
    """
    taken = set(taken)
    owners = {name.rpartition(".")[0] for name in taken} - {""}
    kinds = (*media.ANY, *media.UNREAD, *video_extensions())

    def is_lost(name: str) -> bool:
        if name in taken or not media.is_a(name, kinds) or _COVER.search(name.rpartition("/")[2]):
            return False
        is_a_frame = media.is_a(name, media.STILL) and (name.rpartition("/")[0] or ".") in taken
        stem = name.rpartition(".")[0]
        return not (is_a_frame or stem in owners or stem in taken)

    lost_tables = [name for name in lists_in(root) if name not in taken] if option else []
    _warn(root, list(filter(is_lost, root.walk())), lost_tables, option or "")


def _warn(root: Folder, lost: list[str], lost_tables: list[str], option: str) -> None:
    parts = []
    if lost:
        endings = Counter("." + name.rpartition(".")[2].lower() for name in lost)
        counts = ", ".join(f"{count:,} {ending}" for ending, count in endings.most_common())
        hint = "they are not clips, or of a kind that no reader takes; convert or move them"
        if not endings.keys().isdisjoint({*media.HEIF} - {*media.STILL}):
            hint += ". HEIC needs the extra 'heic'"
        parts.append(f"{len(lost):,} media files ({counts}), such as {lost[0]}: {hint}")
    if lost_tables:
        parts.append(
            f"{len(lost_tables):,} tables ({some_of(lost_tables)}): {option} takes a table"
        )
    if parts:
        warn(f"{root}: passed over {'; and '.join(parts)}")
