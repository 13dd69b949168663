"""The rows of WebDataset shards: for each key a media file, and a column for each other suffix."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from zoo._dataset.recipe import FAULT
from zoo._rows import column_names
from zoo._rows.table import Numbers
from zoo.layouts._folder import video_extensions
from zoo.layouts._member_json import JsonColumns, json_columns
from zoo.layouts._members import TEXTS, Members
from zoo_core import MetadataError
from zoo_kit import limits, media, tables
from zoo_kit.cells import plain
from zoo_kit.errors import warn

_NAMES_A_FILE = ("path", "video", "image", "input_audio", "control_video")


def rows(
    members: Members, source: str, *, with_sound: bool
) -> tuple[pd.DataFrame, Numbers, list[str]]:
    """Return the rows in the order of the shards, each one's shard, and the columns of members."""
    mains = _main_members(members, source, with_sound)
    row_of_group = np.full(len(members.groups), -1)
    row_of_group[members.groups[mains]] = np.arange(len(mains))
    owners = row_of_group[members.groups]
    # A main member is also a column of its own if `columns=` asks for its suffix.
    asked = set(map(plain, column_names.current().given.values()))
    is_asked = np.array([plain(x.rpartition(".")[0]) in asked for x in members.suffixes], bool)
    owners[mains[~is_asked[members.kinds[mains]]]] = -1
    others = np.flatnonzero(owners >= 0)
    others = others[np.argsort(members.kinds[others], kind="stable")]
    kinds, firsts = np.unique(members.kinds[others], return_index=True)
    limits.check_cells(source, len(kinds), len(mains), len(others))
    by_suffix = dict(zip((members.suffixes[kind] for kind in kinds), np.split(others, firsts[1:])))

    columns: dict[str, Any] = {"path": pd.Series(members.names.take(mains), dtype=tables.TEXT)}
    of_files, of_json = ["path"], JsonColumns({}, {})
    spread = min((x for x in by_suffix if x.rpartition(".")[2] == "json"), key=len, default=None)
    for suffix, found in sorted(by_suffix.items()):
        prefix, _, ending = suffix.rpartition(".")
        places = np.full(len(mains), -1)
        places[owners[found]] = np.arange(len(found))
        is_named = prefix and not (
            ending in TEXTS and media.is_a(f".{prefix}", media.ANY)
        )  # As in a.mp4.txt.
        name = prefix if is_named else TEXTS.get(ending, ending)
        name = suffix if name in columns else name
        if suffix == spread:
            of_json = json_columns(members, found, pa.array(places, mask=places < 0), source)
            continue
        is_text = ending in ("txt", "cls")
        cells = members.texts(found) if is_text else members.names.take(found)
        cells = cells.take(pa.array(places, mask=places < 0)).fill_null("")
        columns[name] = pd.Series(cells, dtype=tables.TEXT)
        if ending == "cls":
            columns[name] = tables.typed_column(source, name, cells, range(1, len(mains) + 1))
        of_files += [name] * (not is_text)
    _add_json(columns, of_json.columns)
    if of_json.faults:
        faults = [of_json.faults.get(row, "") for row in range(len(mains))]
        columns[FAULT] = pd.Series(faults, dtype=tables.TEXT)
    return pd.DataFrame(columns), members.shards[mains], of_files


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
    is_named = np.array([x[1] for x in ranks], bool)[members.kinds[mains]]
    _refuse_rivals(members, mains[is_named & (counts[members.groups[mains]] > 1)])
    return mains


def _refuse_rivals(members: Members, mains: Numbers) -> None:
    """Of `a.left.mp4` and `a.right.mp4`, only the user can say which is the row's."""
    if not len(mains) or not column_names.current().given.keys().isdisjoint(tables.PATH_COLUMNS):
        return
    name = members.suffixes[members.kinds[mains[0]]].rpartition(".")[0]
    raise MetadataError(
        f"{members.path(mains[0])}: {len(mains):,} row(s) have several media files, and none is "
        f"plainly the main one; choose by the suffix, as in columns={{'path': {name!r}}}"
    )


def _without_cut_rows(members: Members, mains: Numbers) -> Numbers:
    """The last row of a cut-off shard may have lost its caption or its label."""
    if not members.cut_shards or len(mains) < 2:
        return mains
    sizes, shards = np.bincount(members.groups)[members.groups[mains]], members.shards[mains]
    is_last = np.isin(shards, members.cut_shards) & (np.diff(shards, append=-1) != 0)
    usual = np.bincount(sizes[~is_last], minlength=1).argmax()
    return mains.compress(~(is_last & (sizes < usual)))


def _add_json(columns: dict[str, Any], of_json: dict[str, Any]) -> None:
    """A member wins over a key of the same name, which fills its gaps or gets `json_` in front."""
    for name, cells in of_json.items():
        ours = columns.get("caption" if name == "prompt" else name)
        if name == "caption" and ours is not None and cells.dtype == tables.TEXT:
            ours = columns[name] = ours.where(ours != "", cells)
        if ours is None or not ours.equals(cells):
            columns["json_" * (ours is not None or name in _NAMES_A_FILE) + name] = cells
