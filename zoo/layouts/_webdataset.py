"""The rows of WebDataset shards. Members that share a name up to its first dot are one row.

All members of all shards are grouped at once, in Arrow and NumPy, as there may be millions.
"""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from zoo.layouts._folder import Folder, video_extensions
from zoo_core import MetadataError
from zoo_kit import files, limits, media, tables, text
from zoo_kit.errors import warn

Numbers = NDArray[np.int64]

_TEXTS = {"txt": "caption", "cls": "label", "json": "json"}
_NO_SAMPLE = rf"{files.HIDDEN}|^__[^/]*__/|(?:^|/)[^/.]*$"
_NAMES_A_FILE = ("path", "video", "image", "input_audio", "control_video")
_JSON_AT_ONCE = 2**9


class Members:
    """Those of some shards, with names that are relative to the root."""

    def __init__(self, root: Folder, shards: Sequence[str]) -> None:
        self.root = root
        paths = [root.locate(shard) for shard in shards]
        files.index_all(paths)
        parts = files.each(files.members_in, paths)
        self.cut_shards = [n for n, part in enumerate(parts) if part.is_cut_off]
        owners = np.repeat(np.arange(len(parts)), [len(part.table) for part in parts])
        table = pa.concat_tables(part.table for part in parts).append_column("shard", [owners])
        table = table.filter(pc.invert(_matches(table["name"], _NO_SAMPLE))).combine_chunks()
        self.shards, self.starts = (table[x].to_numpy() for x in ("shard", "start"))
        self._texts = table["text"]
        prefixes = tables.strings(["" if shard == "." else f"{shard}/" for shard in shards])
        nothing = pa.scalar("", pa.large_string())
        self.names = pc.binary_join_element_wise(prefixes.take(self.shards), table["name"], nothing)
        keys, suffixes = _keys_and_suffixes(self.names)
        self.groups, _ = _numbered(keys)
        self.kinds, spellings = _numbered(pc.utf8_lower(suffixes))
        self.suffixes: list[str] = spellings.to_pylist()

    def are(self, endings: tuple[str, ...]) -> NDArray[np.bool_]:
        return np.array([media.is_a(f".{x}", endings) for x in self.suffixes], bool)[self.kinds]

    @property
    def are_texts(self) -> NDArray[np.bool_]:
        return self.are(tuple(f".{ending}" for ending in _TEXTS))

    def path(self, member: int) -> str:
        return self.root.locate(self.names[member].as_py())

    def texts(self, members: Numbers) -> pa.ChunkedArray:
        """Plain UTF-8 comes from the index. Anything else is read as a file of text would be."""
        data = self._texts.take(members)
        try:
            texts = data.cast(pa.large_string())
            is_odd = _matches(texts, "[\\x00\r\ufeff]").fill_null(True).to_numpy()
        except pa.ArrowInvalid:
            texts, is_odd = tables.strings([""] * len(members)), np.ones(len(members), bool)
        with text.reading() as reading:
            if len(odd := np.flatnonzero(is_odd | bool(reading.encoding))):
                held = dict(zip(map(self.path, members[odd]), data.take(odd).to_pylist()))

                def read(path: str) -> str:
                    content = held[path]
                    return text.read_text(path) if content is None else text.as_text(path, content)

                found = files.each(read, list(held))
                mask = pa.array(is_odd | bool(reading.encoding))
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
    """`v1.2.mp4` beside `v1.2.txt`, with no `v1.txt`, has a dot in its name and not a long suffix."""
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
    with_text = keys.filter(pc.is_in(pc.utf8_lower(suffixes), pa.array(list(_TEXTS))))
    is_whole = pc.and_not(pc.is_in(stems, pairs), pc.is_in(keys, with_text))
    return [pc.if_else(is_whole, stems, keys), pc.if_else(is_whole, endings, suffixes)]


def described(members: Members) -> float:
    """The share of the media that have a caption, a label or JSON beside them."""
    of_media = members.groups[members.are((*video_extensions(), *media.ANY))]
    return (
        float(np.isin(of_media, members.groups[members.are_texts]).mean()) if len(of_media) else 0
    )


def rows(members: Members, source: str, *, with_sound: bool) -> tuple[pd.DataFrame, Numbers]:
    """The rows in the order of the shards, and each one's shard. `attrs["files"]` lists the columns of members."""
    mains = _main_members(members, source, with_sound)
    row_of_group = np.full(len(members.groups), -1)
    row_of_group[members.groups[mains]] = np.arange(len(mains))
    owners = row_of_group[members.groups]
    owners[mains] = -1
    others = np.flatnonzero(owners >= 0)
    others = others[np.argsort(members.kinds[others], kind="stable")]
    kinds, firsts = np.unique(members.kinds[others], return_index=True)
    limits.check_cells(source, len(kinds), len(mains), len(others))
    by_suffix = dict(zip((members.suffixes[kind] for kind in kinds), np.split(others, firsts[1:])))

    columns: dict[str, Any] = {"path": pd.Series(members.names.take(mains), dtype=tables.TEXT)}
    of_files, of_json = ["path"], {}
    spread = min((x for x in by_suffix if x.rpartition(".")[2] == "json"), key=len, default=None)
    for suffix, found in sorted(by_suffix.items()):
        prefix, _, ending = suffix.rpartition(".")
        places = np.full(len(mains), -1)
        places[owners[found]] = np.arange(len(found))
        name = prefix or _TEXTS.get(ending, ending)
        name = suffix if name in columns else name
        if suffix == spread:
            of_json = _json_columns(members, found, pa.array(places, mask=places < 0), source)
            continue
        is_text = ending in ("txt", "cls")
        cells = members.texts(found) if is_text else members.names.take(found)
        cells = cells.take(pa.array(places, mask=places < 0)).fill_null("")
        columns[name] = pd.Series(cells, dtype=tables.TEXT)
        if ending == "cls":
            columns[name] = tables.typed_column(source, name, cells, range(1, len(mains) + 1))
        of_files += [name] * (not is_text)
    _add_json(columns, of_json)
    table = pd.DataFrame(columns)
    table.attrs["files"] = of_files
    return table, members.shards[mains]


def _main_members(members: Members, source: str, with_sound: bool) -> Numbers:
    """Each row's media file: a video before a picture before sound, and a plain suffix first."""
    takes = [video_extensions(), media.STILL, *[media.SOUND + media.TENSORS] * with_sound]

    def rank(suffix: str) -> tuple[int, bool, str]:
        kind = next(
            (n for n, ends in enumerate(takes) if media.is_a(f".{suffix}", ends)), len(takes)
        )
        return kind, suffix.rpartition(".")[0] not in ("", "video", "rgb"), suffix

    ranks = list(map(rank, members.suffixes))
    places = np.argsort(sorted(range(len(ranks)), key=ranks.__getitem__))
    order = np.lexsort((places[members.kinds], members.groups))
    firsts = order[np.diff(members.groups[order], prepend=-1) != 0]
    # What mostly stands beside a better file, as a thumbnail does, cannot stand in for it.
    leads, all_told = (
        np.bincount(x, minlength=len(ranks)) for x in (members.kinds[firsts], members.kinds)
    )
    is_plain_video = np.array([x[:2] == (0, False) for x in ranks], bool)
    is_media = np.array([x[0] < len(takes) for x in ranks], bool)
    is_main = (is_media & ((2 * leads > all_told) | is_plain_video))[members.kinds[firsts]]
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
            f"that of {members.path(lost[0])}; they are left out"
        )
    alike = np.array([x[0] for x in ranks])[members.kinds]
    counts = np.bincount(members.groups, alike == alike[firsts][members.groups])
    is_guessed = np.array([x[1] for x in ranks], bool)[members.kinds[mains]]
    if len(guessed := mains[is_guessed & (counts[members.groups[mains]] > 1)]):
        warn(
            f"{source}: {len(guessed):,} rows have several media files, and the first, such as "
            f"{members.path(guessed[0])}, is taken; columns={{'path': ...}} chooses another by its suffix"
        )
    return mains


def _without_cut_rows(members: Members, mains: Numbers) -> Numbers:
    """The last row of a cut-off shard may have lost its caption or its label."""
    if not members.cut_shards or len(mains) < 2:
        return mains
    sizes, shards = np.bincount(members.groups)[members.groups[mains]], members.shards[mains]
    is_last = np.isin(shards, members.cut_shards) & (np.diff(shards, append=-1) != 0)
    return mains.compress(~(is_last & (sizes < np.bincount(sizes).argmax())))


def _json_columns(
    members: Members, found: Numbers, places: pa.Array, source: str
) -> dict[str, Any]:
    """`places` says which of the members `found` belongs to each row."""
    texts = members.texts(found).take(places)
    cells: dict[str, list[Any]] = {}
    filled = 0
    for start in range(0, len(texts), _JSON_AT_ONCE):
        part = [x or "{}" for x in texts[start : start + _JSON_AT_ONCE].to_pylist()]
        try:
            values = json.loads(f"[{','.join(part)}]")
        except (ValueError, RecursionError):
            values = []
        if len(values) != len(part):
            owners = (found[place.as_py() or 0] for place in places[start : start + len(part)])
            values = [_parsed(members.path(owner), x) for owner, x in zip(owners, part)]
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
    return {tables.column_name(key): column(source, key, values) for key, values in cells.items()}


def _parsed(path: str, document: str) -> Any:
    try:
        return json.loads(document)
    except (ValueError, RecursionError) as error:
        raise MetadataError(f"{path}: not valid JSON: {error}") from None


def column(source: str, name: str, cells: list[Any]) -> "pd.Series[Any]":
    """No spreadsheet has touched this text, so a title such as `#NAME?` stays."""
    if set(map(type, cells)) <= {str, type(None)}:
        return pd.Series(tables.strings(cells).fill_null(""), dtype=tables.TEXT)
    return tables.object_column(source, name, cells, range(1, len(cells) + 1))


def _add_json(columns: dict[str, Any], of_json: dict[str, Any]) -> None:
    """A member wins over a key of the same name, which fills its gaps or gets `json_` in front."""
    for name, cells in of_json.items():
        ours = columns.get("caption" if name == "prompt" else name)
        if name == "caption" and ours is not None and cells.dtype == tables.TEXT:
            ours = columns[name] = ours.where(ours != "", cells)
        if ours is None or not ours.equals(cells):
            columns["json_" * (ours is not None or name in _NAMES_A_FILE) + name] = cells
