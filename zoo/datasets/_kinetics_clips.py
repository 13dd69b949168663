"""The clips of one Kinetics split: from a list, from CVDF's table, or from class folders."""

import logging
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo import layouts
from zoo.layouts import ClassMap, Split, Table
from zoo_kit import files, text
from zoo_kit.tables import TEXT, strings

_REPLACEMENTS = "replacement/replacement_for_corrupted_k400"


def find_tables(split: Split, *, widely: bool) -> list[Table]:
    """Lists of paths come before CVDF's tables.

    `widely` also finds DeepMind's tables in their own folder, and CVDF's `annotations/<split>.txt`.
    That has no settled form. It comes first if it has the header of a CSV, and else last.
    """
    name = f"annotations/{split.name}.txt"
    tables = split.tables(other_than=[name] * widely)
    tables.sort(key=lambda table: table.find("youtube_id") is not None)
    if not widely or (split.folders and split.folder.folders()):
        return tables
    if split.root.has([name])[0]:
        if "youtube_id" in text.read_text(path := split.root.locate(name)).partition("\n")[0]:
            return [Table.read(path, "csv"), *tables]
        return tables or [Table.read(path)]
    names = [f"{word}.csv" for word, meant in layouts.SPLITS.items() if meant == split.name]
    found = None if tables else layouts.Download(split.root).find(*names)
    return [Table.read(found)] if found else tables


def find_clips(
    split: Split, tables: list[Table], classes: ClassMap, *, chosen_by_user: bool
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """`path` and `label`, and any `frame_range` or `crop`; and the table that those are from."""
    if lists := [table for table in tables if not table.find("youtube_id")]:
        best = layouts.best_list(split, lists)
        return layouts.read_list(split, [best], classes), best.rows
    # Half a million names are handled in Arrow, which is quicker than lists.
    names = strings(split.videos())
    if not split.folders:
        names = names.filter(pc.invert(pc.starts_with(names, "replacement/")))
    tops = _before(names.filter(pc.match_substring(names, "/")), "/").unique().to_pylist()
    by_class = any(classes.id_of(top) is not None for top in tops)
    more: dict[str, list[Any]] = {}
    theirs = None
    if tables and (chosen_by_user or not by_class):
        table = _rows_of_split(tables[0], split.name)
        theirs = table.rows
        names, labels = _by_youtube_id(table, names), classes.ids_in(table)
        more = {x: table.bounds(x, x).tolist() for x in ("frame_range", "crop") if x in table.rows}
    else:
        labels = classes.ids_by_folder(split.folder, listed := names.to_pylist())
        if split.folders:
            layouts.warn_of_passed_over(split.folder, listed)
        if -1 in labels and split.name != "test":
            fault = (
                "{} is in no class folder and no table, so it has no label; annotations= names a "
                "table, where='label >= 0' leaves such clips out, and the dataset 'clips' needs none"
            )
            rows = zip(split.folder.locate_all(listed), labels)
            more["_fault"] = [fault.format(path) if label == -1 else "" for path, label in rows]
    prefix = f"{split.folders[0]}/" if split.folders else ""
    paths = prefix + pd.Series(names, dtype=TEXT)
    if (folder := split.root / _REPLACEMENTS).exists():  # CVDF's repairs of corrupted files.
        repaired = {files.stem(x): f"{_REPLACEMENTS}/{x}" for x in layouts.videos(folder.files())}
        paths = paths.map(lambda x: repaired.get(x.rpartition("/")[2].rpartition(".")[0], x))
    index = None if theirs is None else theirs.index
    return pd.DataFrame({"path": paths.array, "label": labels, **more}, index=index), theirs


def _rows_of_split(table: Table, split: str) -> Table:
    if (column := table.find("split")) and table.rows[column].nunique() > 1:
        named = table.rows[column].astype(TEXT).str.lower().map(layouts.SPLITS)
        return Table(table.path, table.rows[named == split])
    return table


def _by_youtube_id(table: Table, found: pa.Array) -> pa.Array:
    """For each row its file among those found, or else the name that it should have."""
    ids = pa.array(table.text("youtube_id"), found.type)
    is_flat = not pc.any(pc.match_substring(found, "/")).as_py()
    stems = _before(found if is_flat else pc.replace_substring_regex(found, "^.*/", ""), ".")
    times = (pa.array(table.integers(name)).cast(found.type) for name in ("time_start", "time_end"))
    usual = _joined(ids, *(pc.ascii_lpad(x, 6, "0") for x in times), separator="_")
    places = pc.index_in(usual, stems)
    places = pc.coalesce(places, pc.index_in(ids, stems)) if places.null_count else places
    if unlisted := len(found) - len(places.drop_null().unique()):
        logging.getLogger("zoo").info("%d clips are not in %s, and left out", unlisted, table.path)
    absent = _joined(usual, pa.scalar("mp4", found.type), separator=".")
    return pc.coalesce(found.take(places), absent)


def _before(names: pa.Array, mark: str) -> pa.Array:
    return pc.list_element(pc.split_pattern(names, mark, max_splits=1), 0)


def _joined(*columns: pa.Array, separator: str) -> pa.Array:
    return pc.binary_join_element_wise(*columns, pa.scalar(separator, pa.large_string()))
