"""Finds the tars, zips or Parquet files that hold a root's media, and reads them as one table."""

import json
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Collection
from itertools import chain, filterfalse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pa_json
from numpy.typing import NDArray

from zoo._request.hints import unpacking_hint, whole_of
from zoo._rows.recipe import FAULT
from zoo._rows.rows import Numbers
from zoo._stored.prepared.layout import stored_shards
from zoo.layouts._captions import captioned_folders, sidecar_captions, sidecars
from zoo.layouts._find import (
    Policy,
    TableSearch,
    joined,
    lists_captions,
    lists_samples,
    tables_among,
)
from zoo.layouts._folder import Folder, clips, video_extensions
from zoo.layouts._media_files import is_a_cover
from zoo.layouts._splits import sibling_splits, splits_of_files, without_other_splits
from zoo.layouts._table import MEMBER, Table
from zoo_core import MetadataError, OptionError, ZooWarning
from zoo_kit import files, limits, media, tables, text
from zoo_kit.cells import is_blank, plain
from zoo_kit.errors import warn
from zoo_kit.tables import TEXT, column_option

_ARCHIVE_ENDING = re.compile(r"(?i)\.(tar|zip|tgz|tbz2|txz)[^/]*$")
_NUMBERED_PART = re.compile(r"(?i)(\d|-of-\d+-[0-9a-f]+)\.\w+$")
_TEXTS = {"txt": "caption", "cls": "label", "json": "json"}
_NO_SAMPLE = rf"{files.HIDDEN}|^__[^/]*__/|(?:^|/)[^/.]*$"
_NAMES_A_FILE = ("path", "video", "image", "input_audio", "control_video")
_FRAMES = "frames"
"""The suffix of the one member that stands for a group's numbered images."""
_NUMBERED_SUFFIX = re.compile(r"(|.*[._-]|frame|img|image)(\d.*)")
_JSON_AT_ONCE = 2**9
_ARROW_TYPES = {
    str: pa.large_string(),
    type(None): pa.large_string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
}


class Shards(NamedTuple):
    names: list[str]
    rows: pd.DataFrame | None = None
    """`None` for Parquet files, which are tables themselves."""
    member_columns: Collection[str] = ("path",)


def read_shards(
    root: Folder, *, loose: tuple[str, ...] = (), tables: bool = True, every_split: bool = False
) -> Table | None:
    """Return one table of the shards that `root` names or holds, or `None` for another layout.

    A folder has another if it holds a video, a file with one of the endings `loose`, or, with
    `tables`, a table of samples. Of a folder's several splits only `train` is read, unless
    `every_split` is true; then the column `_split` says which each row is of.
    """
    search = TableSearch(root, Policy()) if tables else None
    return shards_table(root, loose, search, None if every_split else "train")


def shards_table(
    root: Folder, loose: tuple[str, ...], search: TableSearch | None, split: str | None
) -> Table | None:
    """Do what `read_shards` does. A table that `search` finds comes first; no `split` reads all."""
    shards = _shards_in(root, loose, search, split)
    if shards is None:
        return None
    sys.audit("zoo.read_shards", *shards)  # `prepare` learns from this what a dataset reads.
    return _as_table(root, shards)


def other_shards(root: Folder) -> list[Table]:
    """Read the shards that are named like those of `root` but for their split or their number."""
    own = ["."] if _packed([files.name(root.path)]) else _packed(root.walk())
    by_folder = defaultdict(list)
    for path in sibling_splits(list(map(root.locate, own))):
        by_folder[files.parent(path)].append(files.name(path))
    found = []
    # What is odd in another split is reported when that split is loaded.
    with warnings.catch_warnings(action="ignore", category=ZooWarning):
        for path, names in by_folder.items():
            shards = _of_archives(ShardMembers(Folder(path), names), (), with_splits=False)
            if shards:
                found.append(_as_table(Folder(path), shards))
    return found


def _shards_in(
    root: Folder, loose: tuple[str, ...], search: TableSearch | None, split: str | None
) -> Shards | None:
    if files.is_table_archive(files.name(root.path)) and not files.is_folder(root.path):
        return _of_tables(root, ["."])
    options = {
        "with_splits": split is None,
        "every_row": bool(search and search.policy.optional_media),
    }
    with files.looking_at(root.path):
        inside = files.locate(root.path, itself=True)
    if inside and inside.archive.kind == "tar":
        # One tar is a shard if it looks like WebDataset, and otherwise a packed folder.
        members = ShardMembers(root, ["."])
        is_described = members.share_described() >= 0.5
        if is_described and not any(
            map(lists_samples, map(root.locate, tables_among(root.walk())))
        ):
            return _of_archives(members, loose, **options)
    stored = stored_shards(root.path, root.files())
    if stored:
        names, cells, member_columns = stored
        columns = {name: _json_column(root.path, name, x) for name, x in cells.items()}
        return Shards(names, pd.DataFrame(columns) if columns else None, member_columns)
    if root.pattern:
        names = root.walk()
    else:
        names = without_other_splits(root, _names_of_shards(root, loose, search), split)
    if not names:
        return None
    if files.is_table_archive(names[0]):
        return _of_tables(root, names)
    return _of_archives(ShardMembers(root, names), loose, **options)


def _of_tables(root: Folder, names: list[str]) -> Shards:
    """Take Parquet files as shards. One that is cut off has no rows left, and the load reports it."""
    are_damaged = files.each(files.is_damaged, list(map(root.locate, names)))
    return Shards([name for name, is_damaged in zip(names, are_damaged) if not is_damaged] or names)


def _packed(names: list[str]) -> list[str]:
    """Return the names of archives, even of those that must be unpacked first."""
    endings = (*files.archive_extensions(), *files.COMPRESSED_TARS)
    return [name for name in names if media.is_a(name, endings)]


def _names_of_shards(root: Folder, loose: tuple[str, ...], search: TableSearch | None) -> list[str]:
    """Return the names of a folder's shards, unless it has another layout."""
    if _has_a_table(search, root.files()):
        return []
    walk, endings = root.walk(), (*video_extensions(), *loose)
    archives = _packed(walk)
    tars = [name for name in archives if media.is_a(name, (".tar",))]
    outside = (name for name in walk if media.is_a(name, endings))
    if tars:
        others = list(filterfalse(is_a_cover, outside))
        if others and not _has_a_table(search, walk):
            _refuse_two_layouts(root, tars, others)
        if others:
            return []
    elif any(outside):
        return []
    shards = _holding_media(root, walk) or archives
    if not shards or _has_a_table(search, walk):
        return []
    images = [name for name in walk if media.is_a(name, media.STILL)]
    if any(sidecars(root, images)) or captioned_folders(root):
        return []
    return _readable(root, shards, walk)


def _refuse_two_layouts(root: Folder, tars: list[str], outside: list[str]) -> None:
    """Raise an error for tars beside loose media, unless those were unpacked from them."""
    stems = set(map(files.stem, outside))
    for tar in dict.fromkeys([tars[0], tars[-1]]):
        if files.is_unreadable(root.locate(tar)):
            continue
        inside = [name for name in (root / tar).walk() if media.is_a(name, media.ANY)]
        if clips(inside) and stems.isdisjoint(map(files.stem, inside)):
            raise OptionError(
                f"{root} has media both in tars, such as {tar}, and outside them, such as "
                f"{outside[0]}; a root such as '.../*.tar' reads the tars, and a folder without "
                "them, or metadata='**/*.mp4', the others"
            )


def _readable(root: Folder, shards: list[str], walk: list[str]) -> list[str]:
    """Return the readable shards. A compressed one is an error, unless it was unpacked beside it."""
    readable = [name for name in shards if files.is_archive(name) or files.is_table_archive(name)]
    if not readable:
        return shards
    stems = {_ARCHIVE_ENDING.sub("", name) for name in readable}
    others = [name for name in walk if media.is_a(name, files.COMPRESSED_TARS)]
    others += [name for name in walk if _packed([whole_of(name) or ""])]
    lost = [name for name in others if _ARCHIVE_ENDING.sub("", name) not in stems]
    if lost and not files.is_table_archive(readable[0]):
        raise OptionError(
            f"{root} has archives among its shards that cannot be read in place."
            f"{unpacking_hint(lost)} A root such as '.../*.tar' reads only the others"
        )
    return readable


def _holding_media(root: Folder, names: list[str]) -> list[str]:
    """Return the Parquet files among the names, if the first or the second has files in its cells."""
    parts = [name for name in names if files.is_table_archive(name)]
    return parts if any(files.holds_files(root.locate(name)) for name in parts[:2]) else []


def _has_a_table(search: TableSearch | None, names: list[str]) -> bool:
    """Return whether a table of samples is among the names. Parquet files with media are none."""
    if search is None:
        return False
    root, found = search.root, tables_among(names)
    numbered = [name for name in found if _NUMBERED_PART.search(name)]
    shards = set(_holding_media(root, numbered))
    paths = search.candidates([name for name in found if name not in shards])
    return any(search.is_regular(path) or lists_captions(path) for path in paths)


def _of_archives(
    members: "ShardMembers", loose: tuple[str, ...], *, with_splits: bool, every_row: bool = False
) -> Shards | None:
    root, names = members.root, members.shard_names
    if members.share_described():
        members.join_numbered_images()
        with_audio = media.SOUND[0] in loose
        mains = _main_members(members, _source(root, names), with_audio, every_row)
        rows, member_columns = _rows_of_groups(members, mains, _source(root, names))
        owners = members.shards[mains]
    else:  # These are plain videos or folders of frames, and no rows of WebDataset.
        inside = members.names.to_pylist()
        found = clips(inside) or [name for name in inside if media.is_a(name, loose)]
        of_files = dict(zip(inside, members.shards.tolist()))
        of_folders = {name.rpartition("/")[0]: shard for name, shard in of_files.items()}
        rows, member_columns = pd.DataFrame({"path": found}, dtype=TEXT), ["path"]
        if members.are((".txt",)).any():
            rows["caption"] = [x or "" for x in sidecar_captions(_Unpacked(root, inside), found)]
        owners = np.array([of_files.get(x, of_folders.get(x)) for x in found], np.int64)
    if rows.empty:
        return None
    if with_splits and "split" not in rows:
        splits = splits_of_files(Folder(files.parent(root.path)), list(map(root.locate, names)))
        if None not in splits:
            rows["_split"] = pd.Series(splits, dtype=TEXT).take(owners).array
    return Shards(names, rows, member_columns)


class _Unpacked(Folder):
    """A folder as if its shards were folders."""

    def __init__(self, root: Folder, names: list[str]) -> None:
        super().__init__(root.path)
        self._names = names

    def walk(self, skip: Collection[str] = ()) -> list[str]:
        return self._names


def _source(root: Folder, shards: list[str]) -> str:
    first = root.locate(shards[0])
    return first if len(shards) == 1 else f"{first} and {len(shards) - 1:,} more"


def _as_table(root: Folder, shards: Shards) -> Table:
    if shards.rows is None:
        return joined(files.each(Table.read, list(map(root.locate, shards.names))))
    source = _source(root, shards.names)
    rows = shards.rows.set_axis(pd.Index(shards.rows["path"], name=MEMBER))
    renamed = column_option().apply(source, rows)
    # `columns=` may give a column of members another name.
    of_files = [rows[name] for name in shards.member_columns]
    member_columns = [str(k) for k, x in renamed.items() if any(map(x.equals, of_files))]
    return Table(source, renamed, member_columns=member_columns)


class ShardMembers:
    """The members of some shards, with names that are relative to the root.

    Members that share a name up to its first dot are a group, which is a row of WebDataset. All
    are grouped at once, in Arrow and NumPy, as there may be millions.

    For each member, `groups` has the number of its key, `kinds` that of its suffix in `suffixes`,
    `shards` that of its shard, and `starts` its offset there.
    """

    def __init__(self, root: Folder, shards: list[str]) -> None:
        self.root, self.shard_names = root, shards
        paths = [root.locate(shard) for shard in shards]
        files.index_all(paths)
        parts = files.each(files.members_in, paths)
        self.cut_shards = [n for n, part in enumerate(parts) if part.is_cut_off]
        owners = np.repeat(np.arange(len(parts)), [len(part.table) for part in parts])
        table = pa.concat_tables(part.table for part in parts).append_column("shard", [owners])
        table = table.combine_chunks()
        is_no_sample = _matches(table["name"], _NO_SAMPLE)
        if pc.any(is_no_sample).as_py():
            table = table.filter(pc.invert(is_no_sample))
        self.shards, self.starts = (table[x].to_numpy() for x in ("shard", "start"))
        self._texts = table["text"]
        prefixes = tables.strings(["" if shard == "." else f"{shard}/" for shard in shards])
        nothing = pa.scalar("", pa.large_string())
        self.names = pc.binary_join_element_wise(prefixes.take(self.shards), table["name"], nothing)
        keys, suffixes = _keys_and_suffixes(self.names)
        self.groups, _ = _numbered(keys)
        self.kinds, spellings = _numbered(pc.utf8_lower(suffixes))
        self.suffixes: list[str] = spellings.to_pylist()

    def join_numbered_images(self) -> None:
        """Replace `walk.000.jpg`, `walk.001.jpg` and so on by one member, the folder `walk.*`."""
        kinds_by_prefix = defaultdict(list)
        for kind, suffix in enumerate(self.suffixes):
            match = _NUMBERED_SUFFIX.fullmatch(suffix)
            if match and media.is_a(suffix, media.STILL):
                kinds_by_prefix[match[1]].append(kind)
        if not kinds_by_prefix:
            return
        has_a_video = np.isin(self.groups, self.groups[self.are(video_extensions())])
        is_kept, is_a_folder = np.ones(len(self.groups), bool), np.zeros(len(self.groups), bool)
        for prefix, kinds in kinds_by_prefix.items():
            # The folder would mix `000.rgb.jpg` with `000.depth.png`.
            endings = {self.suffixes[x].removeprefix(prefix).lstrip("0123456789") for x in kinds}
            if len(endings) > 1 or endings.pop().count(".") > 1:
                continue
            frames = np.flatnonzero(np.isin(self.kinds, kinds) & ~has_a_video)
            frames = frames[np.bincount(self.groups[frames])[self.groups[frames]] > 1]
            firsts = frames[np.unique(self.groups[frames], return_index=True)[1]]
            is_kept[frames] = False
            is_kept[firsts] = is_a_folder[firsts] = True
            self.kinds[firsts] = len(self.suffixes)
            self.suffixes.append(f"{prefix.rstrip('._-')}.{_FRAMES}".removeprefix("."))
        folders = pc.replace_substring_regex(self.names, r"\d+\.\w+$", "*")
        self.names = pc.if_else(is_a_folder, folders, self.names).filter(is_kept)
        self._texts = self._texts.filter(is_kept)
        self.shards, self.starts = self.shards[is_kept], self.starts[is_kept]
        self.groups, self.kinds = self.groups[is_kept], self.kinds[is_kept]

    def is_short(self, member: int) -> bool:
        """Return whether a member is a text that is short enough for the archive's index."""
        return bool(self._texts[member].is_valid)

    def are(self, endings: tuple[str, ...]) -> NDArray[np.bool_]:
        """Mark the members that have one of these extensions."""
        by_suffix = np.array([media.is_a(f".{x}", endings) for x in self.suffixes], bool)
        by_member: NDArray[np.bool_] = by_suffix[self.kinds]
        return by_member

    @property
    def are_texts(self) -> NDArray[np.bool_]:
        return self.are(tuple(f".{ending}" for ending in _TEXTS))

    def share_described(self) -> float:
        """Return the share of the media that have a caption, a label or JSON beside them."""
        of_media = self.groups[self.are((*video_extensions(), *media.ANY))]
        return float(np.isin(of_media, self.groups[self.are_texts]).mean()) if len(of_media) else 0

    def path(self, member: int) -> str:
        return self.root.locate(self.names[member].as_py())

    def texts(self, members: Numbers) -> pa.ChunkedArray:
        """Return the members' texts. Plain UTF-8 comes from the index, and the rest from the shard."""
        data = self._texts.take(members)
        try:
            texts = data.cast(pa.large_string())
            is_odd = _matches(texts, "[\\x00\r\ufeff]").fill_null(True).to_numpy()
        except pa.ArrowInvalid:
            texts, is_odd = tables.strings([""] * len(members)), np.ones(len(members), bool)
        with text.reading() as encoding:
            odd = np.flatnonzero(is_odd | bool(encoding))
            if len(odd):
                cached = dict(zip(map(self.path, members[odd]), data.take(odd).to_pylist()))

                def read(path: str) -> str:
                    content = cached[path]
                    return text.read_text(path) if content is None else text.as_text(path, content)

                found = files.each(read, list(cached))
                mask = pa.array(is_odd | bool(encoding))
                texts = pc.replace_with_mask(texts, mask, pa.array(found, pa.large_string()))
        return pc.utf8_trim_whitespace(texts)


def _matches(names: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(names, pattern, ignore_case=True)


def _numbered(values: pa.ChunkedArray) -> tuple[Numbers, Any]:
    coded = values.combine_chunks().dictionary_encode()
    return coded.indices.to_numpy().astype(np.int64), coded.dictionary


def _split(names: pa.ChunkedArray, mark: str, *, reverse: bool = False) -> list[pa.ChunkedArray]:
    halves = pc.split_pattern(names, mark, max_splits=1, reverse=reverse)
    return [pc.list_element(halves, 0), pc.list_element(halves, 1)]


def _keys_and_suffixes(names: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """Split each name at its first dot.

    `v1.2.mp4` beside `v1.2.txt` is split at its last, unless it is the only video of `v1.txt`.
    """
    slash = pa.scalar("/", pa.large_string())
    folders, lasts = _split(pc.binary_join_element_wise(slash, names, slash), "/", reverse=True)
    firsts, suffixes = _split(lasts, ".")
    keys = pc.binary_join_element_wise(folders, firsts, slash)
    is_dotted_text = _matches(suffixes, rf"\.(?:{'|'.join(_TEXTS)})$")
    if not pc.any(is_dotted_text).as_py():
        return [keys, suffixes]
    stems, endings = _split(pc.binary_join_element_wise(folders, lasts, slash), ".", reverse=True)
    is_video = pc.is_in(pc.utf8_lower(endings), pa.array([x[1:] for x in video_extensions()]))
    pairs = stems.filter(pc.and_(is_video, pc.is_in(stems, stems.filter(is_dotted_text))))
    plain = pc.equal(suffixes, endings)
    with_text = keys.filter(pc.is_in(pc.utf8_lower(suffixes), pa.array(list(_TEXTS))))
    with_text = with_text.filter(
        pc.invert(pc.is_in(with_text, keys.filter(pc.and_(plain, is_video))))
    )
    is_whole = pc.and_not(pc.is_in(stems, pairs), pc.is_in(keys, with_text))
    return [pc.if_else(is_whole, stems, keys), pc.if_else(is_whole, endings, suffixes)]


def _rows_of_groups(
    members: ShardMembers, mains: Numbers, source: str
) -> tuple[pd.DataFrame, list[str]]:
    """Return a row for each main member, with a column for each other suffix and each key of JSON.

    Also return the columns whose cells are the paths of members.
    """
    columns: dict[str, Any] = {"path": pd.Series(members.names.take(mains), dtype=TEXT)}
    member_columns, of_json = ["path"], {}
    by_suffix = _other_members(members, mains, source)
    json_suffixes = sorted((x for x in by_suffix if x.rpartition(".")[2] == "json"), key=len)
    for number, suffix in enumerate(json_suffixes):
        found, places = by_suffix[suffix]
        if number == 0:
            of_json = _json_columns(members, found, places, source)
            del by_suffix[suffix]
        elif _describes_the_row(members, suffix, found[0]):
            more = _json_columns(members, found, places, source)
            _merge_json(of_json, more, suffix.rpartition(".")[0], source)

    for suffix, (found, places) in sorted(by_suffix.items()):
        name, ending = _column_name(suffix), suffix.rpartition(".")[2]
        if name in columns:
            name = suffix
        is_text = ending in ("txt", "cls")
        cells = members.texts(found) if is_text else members.names.take(found)
        cells = cells.take(places).fill_null("")
        if ending == "cls":
            columns[name] = tables.typed_column(source, name, cells, range(1, len(mains) + 1))
        else:
            columns[name] = pd.Series(cells, dtype=TEXT)
        if not is_text:
            member_columns.append(name)
    _add_json(columns, of_json)
    return pd.DataFrame(columns), member_columns


def _other_members(
    members: ShardMembers, mains: Numbers, source: str
) -> dict[str, tuple[Numbers, pa.Array]]:
    """Return for each suffix its members, and for each row which of those is its own, or null."""
    row_of_group = np.full(members.groups.max() + 1, -1)
    row_of_group[members.groups[mains]] = np.arange(len(mains))
    rows = row_of_group[members.groups]
    # A main member is also a column of its own if it is JSON, or `columns=` asks for its suffix.
    asked = set(map(plain, column_option().given.values()))
    is_asked = np.array([plain(x.rpartition(".")[0]) in asked for x in members.suffixes], bool)
    is_column = is_asked[members.kinds] | members.are((".json",))
    rows[mains[~is_column[mains]]] = -1
    others = np.flatnonzero(rows >= 0)
    others = others[np.argsort(members.kinds[others], kind="stable")]
    kinds, firsts = np.unique(members.kinds[others], return_index=True)
    limits.check_cells(source, len(kinds), len(mains), len(others))
    by_suffix = {}
    for kind, found in zip(kinds, np.split(others, firsts[1:])):
        places = np.full(len(mains), -1)
        places[rows[found]] = np.arange(len(found))
        by_suffix[members.suffixes[kind]] = found, pa.array(places, mask=places < 0)
    return by_suffix


def _column_name(suffix: str) -> str:
    """Return `depth` for `depth.mp4`, `m4a` for `m4a`, and `caption` for `txt` and `mp4.txt`."""
    prefix, _, ending = suffix.rpartition(".")
    if not prefix or (ending in _TEXTS and media.is_a(f".{prefix}", media.ANY)):
        return _TEXTS.get(ending, ending)
    return prefix


def _main_members(members: ShardMembers, source: str, with_audio: bool, every_row: bool) -> Numbers:
    """Return each row's media file: a video, else an image, else audio, and a plain suffix first.

    With `every_row`, a row that has JSON needs no such file, and may have several.
    """
    takes = [(*video_extensions(), f".{_FRAMES}"), media.STILL]
    if with_audio:
        takes.append(media.SOUND + media.TENSORS)

    def medium(suffix: str) -> int:
        fitting = (at for at, endings in enumerate(takes) if media.is_a(f".{suffix}", endings))
        return next(fitting, len(takes))

    # These arrays have an item for each suffix.
    mediums = np.array(list(map(medium, members.suffixes)))
    is_named = np.array(
        [x.rpartition(".")[0] not in ("", "video", "rgb") for x in members.suffixes]
    )
    ranks = np.lexsort((np.array(members.suffixes), is_named, mediums)).argsort()
    order = np.lexsort((ranks[members.kinds], members.groups))
    firsts = order[np.diff(members.groups[order], prepend=-1) != 0]
    # A suffix that mostly comes with a better file, as a thumbnail does, cannot replace that file.
    times_first = np.bincount(members.kinds[firsts], minlength=len(ranks))
    is_mostly_first = 2 * times_first > np.bincount(members.kinds, minlength=len(ranks))
    is_plain_video = (mediums == 0) & ~is_named
    may_be_main = is_plain_video | ((mediums < len(takes)) & is_mostly_first)
    is_main = may_be_main[members.kinds[firsts]]
    if every_row:
        is_main |= np.isin(members.groups[firsts], members.groups[members.are((".json",))])
    mains = firsts[is_main]
    mains = mains[np.lexsort((members.starts[mains], members.shards[mains]))]
    mains = _without_cut_rows(members, mains)

    lost = firsts[~is_main]
    for shard in members.cut_shards:  # The cut explains its last row, and has a warning of its own.
        own = np.flatnonzero(members.shards == shard)
        last = members.groups[own[members.starts[own].argsort()[-1:]]]
        lost = lost[~np.isin(members.groups[lost], last)]
    lost = lost[np.isin(members.groups[lost], members.groups[members.are_texts])]
    if len(lost):
        warn(
            f"{source}: {len(lost):,} of {len(lost) + len(mains):,} rows have no media file, such as "
            f"that of {members.path(lost[0])}; they are dropped"
        )

    # Only the user can choose between `a.left.mp4` and `a.right.mp4`.
    of_members = mediums[members.kinds]
    counts = np.bincount(members.groups, of_members == of_members[firsts][members.groups])
    unclear = mains[is_named[members.kinds[mains]] & (counts[members.groups[mains]] > 1)]
    is_chosen = every_row or not column_option().given.keys().isdisjoint(tables.PATH_COLUMNS)
    if len(unclear) and not is_chosen:
        name = members.suffixes[members.kinds[unclear[0]]].rpartition(".")[0]
        raise MetadataError(
            f"{members.path(unclear[0])}: {len(unclear):,} row(s) have several media files, and none "
            f"is plainly the main one; choose by the suffix, as in columns={{'path': {name!r}}}"
        )
    return mains


def _without_cut_rows(members: ShardMembers, mains: Numbers) -> Numbers:
    """Drop the last row of a cut-off shard if it seems to have lost its caption or its label."""
    if not members.cut_shards or len(mains) < 2:
        return mains
    sizes, shards = np.bincount(members.groups)[members.groups[mains]], members.shards[mains]
    is_last = np.isin(shards, members.cut_shards) & (np.diff(shards, append=-1) != 0)
    usual = np.bincount(sizes[~is_last], minlength=1).argmax()
    return mains.compress(~(is_last & (sizes < usual)))


def _add_json(columns: dict[str, Any], of_json: dict[str, Any]) -> None:
    """Add the JSON's keys. One named like a member fills its gaps or gets `json_` in front."""
    for name, cells in of_json.items():
        ours = columns.get("caption" if name == "prompt" else name)
        if name == "caption" and ours is not None and cells.dtype == TEXT:
            ours = columns[name] = ours.where(ours != "", cells)
        if ours is None and name not in _NAMES_A_FILE:
            columns[name] = cells
        elif ours is None or not ours.equals(cells):
            columns[f"json_{name}"] = cells


def _describes_the_row(members: ShardMembers, suffix: str, first: int) -> bool:
    """Return whether a further JSON member holds a few keys, and not data for each frame."""
    if re.search(r"(^|[._-])\d+\.", suffix) or not (members.is_short(first) or "info" in suffix):
        return False
    return str(members.texts(np.array([first]))[0]).startswith("{")


def _merge_json(earlier: dict[str, Any], more: dict[str, Any], prefix: str, source: str) -> None:
    """Add the keys of a further JSON member. They fill gaps, and get a prefix where they differ."""
    for name, cells in more.items():
        if name not in earlier:
            earlier[name] = cells
            continue
        pairs = list(zip(earlier[name].tolist(), cells.tolist()))
        merged = [new if is_blank(old) else old for old, new in pairs]
        merged = [None if is_blank(cell) else cell for cell in merged]
        earlier[name] = _json_column(source, name, merged)
        differs = any(not (is_blank(old) or is_blank(new)) and old != new for old, new in pairs)
        if differs and name != FAULT:
            earlier[f"{prefix}_{name}"] = cells


def _json_columns(
    members: ShardMembers, found: Numbers, places: pa.Array, source: str
) -> dict[str, Any]:
    """Return a column for each key, and any faults. `places` says which of `found` is each row's."""
    texts = members.texts(found).take(places)
    flat = _flat_columns(texts, source)
    if flat is not None:
        return flat
    cells: dict[str, list[Any]] = {}
    filled, faults = 0, [""] * len(texts)
    for start in range(0, len(texts), _JSON_AT_ONCE):
        part = [x or "{}" for x in texts[start : start + _JSON_AT_ONCE].to_pylist()]
        try:
            values = json.loads(f"[{','.join(part)}]")
        except (ValueError, RecursionError):
            values = []
        if len(values) != len(part):
            values = [{}] * len(part)
            for number, document in enumerate(part):
                try:
                    values[number] = json.loads(document)
                except (ValueError, RecursionError) as error:
                    path = members.path(found[places[start + number].as_py()])
                    hint = "exclude= with the row's media file drops the row"
                    faults[start + number] = f"{path}: not valid JSON: {error}; {hint}"
        objects = [x if isinstance(x, dict) else {"json": x} for x in values]
        filled += sum(map(len, objects))
        shapes = list(dict.fromkeys(map(tuple, objects)))
        keys = dict.fromkeys(chain(cells, *shapes))
        limits.check_cells(source, len(keys), start + len(part), filled)
        is_regular = shapes == [tuple(keys)]
        by_key = zip(*(x.values() if is_regular else map(x.get, keys) for x in objects))
        for key, more in zip(keys, by_key):
            if key not in cells:
                cells[key] = [None] * start
            cells[key] += more
    columns = {tables.column_name(key): _json_column(source, key, x) for key, x in cells.items()}
    if any(faults):
        columns[FAULT] = pd.Series(faults, dtype=TEXT)
    return columns


def _flat_columns(texts: pa.ChunkedArray, source: str) -> dict[str, Any] | None:
    """Parse on all cores. Return `None` unless all rows have the first one's keys and plain types."""
    try:
        first = json.loads(texts[0].as_py())
        schema = pa.schema((key, _ARROW_TYPES[type(value)]) for key, value in first.items())
        rules = pa_json.ParseOptions(
            schema, newlines_in_values=True, unexpected_field_behavior="error"
        )
        whole = pa.LargeListArray.from_arrays(
            [0, len(texts)], texts.fill_null("{}").combine_chunks()
        )
        lines = pc.binary_join(whole, pa.scalar("\n", pa.large_string()))[0].as_buffer()
        table = pa_json.read_json(pa.BufferReader(lines), parse_options=rules)
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError, pa.ArrowException):
        return None
    limits.check_cells(source, table.num_columns)
    columns = {}
    for key, cells in zip(table.column_names, table.columns):
        name = tables.column_name(key)
        if cells.type == pa.large_string():
            columns[name] = pd.Series(cells.fill_null(""), dtype=TEXT)
        elif cells.null_count:
            columns[name] = _json_column(source, key, cells.to_pylist())
        else:
            columns[name] = pd.Series(cells.to_numpy())
    return columns if len(table) == len(texts) else None


def _json_column(source: str, name: str, cells: list[Any]) -> "pd.Series[Any]":
    """Return JSON values as a column. No spreadsheet made them, so a title `#NAME?` may stay."""
    if set(map(type, cells)) <= {str, type(None)}:
        return pd.Series(tables.strings(cells).fill_null(""), dtype=TEXT)
    return tables.object_column(source, name, cells, range(1, len(cells) + 1))
