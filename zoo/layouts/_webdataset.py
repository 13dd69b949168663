"""The rows of WebDataset shards: for each key a media file, and a column for each other suffix.

Members that share a name up to its first dot are one group. All members of all shards are grouped
at once, in Arrow and NumPy, as there may be millions.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pa_json
from numpy.typing import NDArray

from zoo._rows.recipe import FAULT
from zoo._rows.rows import Numbers
from zoo.layouts._folder import Folder, video_extensions
from zoo_core import MetadataError
from zoo_kit import files, limits, media, tables, text
from zoo_kit.cells import is_blank, plain
from zoo_kit.errors import warn
from zoo_kit.tables import column_option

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


class Members:
    """The members of some shards, with names that are relative to the root.

    For each member, `groups` has the number of its key, `kinds` that of its suffix in `suffixes`,
    `shards` that of its shard, and `starts` its offset there.
    """

    def __init__(self, root: Folder, shards: Sequence[str]) -> None:
        self.root = root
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


def described(members: Members) -> float:
    """Return the share of the media that have a caption, a label or JSON beside them."""
    of_media = members.groups[members.are((*video_extensions(), *media.ANY))]
    if not len(of_media):
        return 0
    return float(np.isin(of_media, members.groups[members.are_texts]).mean())


class Rows(NamedTuple):
    table: pd.DataFrame
    shards: Numbers
    """The number of each row's shard."""
    member_columns: list[str]
    """The columns whose cells are the paths of members."""


def rows_of(members: Members, source: str, *, with_audio: bool) -> Rows:
    """Return the rows in the order of the shards. `with_audio` lets audio alone be a row."""
    mains = _main_members(members, source, with_audio)
    columns: dict[str, Any] = {"path": pd.Series(members.names.take(mains), dtype=tables.TEXT)}
    member_columns, of_json = ["path"], JsonColumns({}, {})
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
            columns[name] = pd.Series(cells, dtype=tables.TEXT)
        if not is_text:
            member_columns.append(name)
    _add_json(columns, of_json.columns)
    if of_json.faults:
        faults = [of_json.faults.get(row, "") for row in range(len(mains))]
        columns[FAULT] = pd.Series(faults, dtype=tables.TEXT)
    return Rows(pd.DataFrame(columns), members.shards[mains], member_columns)


def _other_members(
    members: Members, mains: Numbers, source: str
) -> dict[str, tuple[Numbers, pa.Array]]:
    """Return for each suffix its members, and for each row which of those is its own, or null."""
    row_of_group = np.full(members.groups.max() + 1, -1)
    row_of_group[members.groups[mains]] = np.arange(len(mains))
    rows = row_of_group[members.groups]
    # A main member is also a column of its own if `columns=` asks for its suffix.
    asked = set(map(plain, column_option().given.values()))
    is_asked = np.array([plain(x.rpartition(".")[0]) in asked for x in members.suffixes], bool)
    rows[mains[~is_asked[members.kinds[mains]]]] = -1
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


def _main_members(members: Members, source: str, with_audio: bool) -> Numbers:
    """Return each row's media file: a video, else an image, else audio, and a plain suffix first."""
    takes = [(*video_extensions(), f".{_FRAMES}"), media.STILL]
    if with_audio:
        takes.append(media.SOUND + media.TENSORS)

    def rank(suffix: str) -> tuple[int, bool, str]:
        kind = next(
            (n for n, ends in enumerate(takes) if media.is_a(f".{suffix}", ends)), len(takes)
        )
        return kind, suffix.rpartition(".")[0] not in ("", "video", "rgb"), suffix

    ranks = list(map(rank, members.suffixes))
    places = np.argsort(sorted(range(len(ranks)), key=ranks.__getitem__))
    order = np.lexsort((places[members.kinds], members.groups))
    firsts = order[np.diff(members.groups[order], prepend=-1) != 0]
    # A suffix that mostly comes with a better file, as a thumbnail does, cannot replace that file.
    times_first = np.bincount(members.kinds[firsts], minlength=len(ranks))
    times_in_all = np.bincount(members.kinds, minlength=len(ranks))
    is_plain_video = np.array([x[:2] == (0, False) for x in ranks], bool)
    is_media = np.array([x[0] < len(takes) for x in ranks], bool)
    is_main = (is_media & ((2 * times_first > times_in_all) | is_plain_video))[
        members.kinds[firsts]
    ]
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
    alike = np.array([x[0] for x in ranks])[members.kinds]
    counts = np.bincount(members.groups, alike == alike[firsts][members.groups])
    is_named = np.array([x[1] for x in ranks], bool)[members.kinds[mains]]
    _refuse_rivals(members, mains[is_named & (counts[members.groups[mains]] > 1)])
    return mains


def _refuse_rivals(members: Members, mains: Numbers) -> None:
    """Raise an error for rows with `a.left.mp4` and `a.right.mp4`, as only the user can choose."""
    if not len(mains) or not column_option().given.keys().isdisjoint(tables.PATH_COLUMNS):
        return
    name = members.suffixes[members.kinds[mains[0]]].rpartition(".")[0]
    raise MetadataError(
        f"{members.path(mains[0])}: {len(mains):,} row(s) have several media files, and none is "
        f"plainly the main one; choose by the suffix, as in columns={{'path': {name!r}}}"
    )


def _without_cut_rows(members: Members, mains: Numbers) -> Numbers:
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
        if name == "caption" and ours is not None and cells.dtype == tables.TEXT:
            ours = columns[name] = ours.where(ours != "", cells)
        if ours is None and name not in _NAMES_A_FILE:
            columns[name] = cells
        elif ours is None or not ours.equals(cells):
            columns[f"json_{name}"] = cells


def _describes_the_row(members: Members, suffix: str, first: int) -> bool:
    """Return whether a further JSON member holds a few keys, and not data for each frame."""
    if re.search(r"(^|[._-])\d+\.", suffix) or not (members.is_short(first) or "info" in suffix):
        return False
    return str(members.texts(np.array([first]))[0]).startswith("{")


def _merge_json(earlier: "JsonColumns", more: "JsonColumns", prefix: str, source: str) -> None:
    """Add the keys of a further JSON member. They fill gaps, and get a prefix where they differ."""
    earlier.faults.update(more.faults)
    for name, cells in more.columns.items():
        if name not in earlier.columns:
            earlier.columns[name] = cells
            continue
        pairs = list(zip(earlier.columns[name].tolist(), cells.tolist()))
        merged = [new if is_blank(old) else old for old, new in pairs]
        merged = [None if is_blank(cell) else cell for cell in merged]
        earlier.columns[name] = json_column(source, name, merged)
        if any(not (is_blank(old) or is_blank(new)) and old != new for old, new in pairs):
            earlier.columns[f"{prefix}_{name}"] = cells


class JsonColumns(NamedTuple):
    columns: dict[str, Any]
    faults: dict[int, str]
    """What is wrong with the rows whose JSON cannot be read."""


def _json_columns(members: Members, found: Numbers, places: pa.Array, source: str) -> JsonColumns:
    """Return a column for each key. `places` says which of the members `found` is each row's."""
    texts = members.texts(found).take(places)
    flat = _flat_columns(texts, source)
    if flat is not None:
        return JsonColumns(flat, {})
    cells: dict[str, list[Any]] = {}
    filled, broken = 0, {}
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
                    broken[start + number] = str(error)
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
    faults = {
        row: f"{members.path(found[places[row].as_py()])}: not valid JSON: {cause}; exclude= with "
        "the row's media file drops the row"
        for row, cause in broken.items()
    }
    columns = {tables.column_name(key): json_column(source, key, x) for key, x in cells.items()}
    return JsonColumns(columns, faults)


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
            columns[name] = pd.Series(cells.fill_null(""), dtype=tables.TEXT)
        elif cells.null_count:
            columns[name] = json_column(source, key, cells.to_pylist())
        else:
            columns[name] = pd.Series(cells.to_numpy())
    return columns if len(table) == len(texts) else None


def json_column(source: str, name: str, cells: list[Any]) -> "pd.Series[Any]":
    """Return JSON values as a column. No spreadsheet made them, so a title `#NAME?` may stay."""
    if set(map(type, cells)) <= {str, type(None)}:
        return pd.Series(tables.strings(cells).fill_null(""), dtype=tables.TEXT)
    return tables.object_column(source, name, cells, range(1, len(cells) + 1))
