"""Kinetics-400, -600 and -700, with the sampling and crops of ModelScope's pipeline."""

import inspect
import logging
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import cache
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo import MetadataError, OptionError, Recipe, layouts
from zoo.layouts import SPLITS, ClassMap, Folder, Labels, Recognition, Split, Table
from zoo_kit import files, text
from zoo_kit.files import PathLike
from zoo_kit.tables import PATH_COLUMNS, TEXT, strings

_REPLACEMENTS = "replacement/replacement_for_corrupted_k400"
_Flat = Callable[[], list[str] | None]
_CLASS_MAP = re.compile(r".*(class|label.?map).*\.(json|txt|csv)|labels\.(txt|csv)", re.IGNORECASE)


def _version(count: int, *, size: str, authors: str, more: str = "") -> Callable[..., Recipe]:
    name = f"kinetics{count}"
    # Kinetics-400 is often kept under the name of a subset, such as `k200_val`.
    number = r"\d+" if count == 400 else count

    @layouts.options(labels=Labels(), clip=Recognition())
    def kinetics(
        root: str,
        *,
        labels: Labels,
        clip: Recognition,
        split: Annotated[
            str | None, "train, val or test; by default train, or the only one"
        ] = None,
        annotations: Annotated[PathLike | None, "the table; by default found in root"] = None,
    ) -> Recipe:
        """Ten-second YouTube clips of {count} human actions.

        Layouts:
            CVDF:         <split>/<id>_<start>_<end>.mp4 and annotations/<split>.csv
            torchvision:  <split>/<class>/*.mp4; root may also be one split's folder
            mmaction2:    videos_<split>/ and {name}_<split>_list_videos.txt ('path id'), or
                          rawframes_<split>/ and ..._list_rawframes.txt ('folder count id')
            SlowFast:     <split>.csv ('path id')
            tab lists:    *<split>*.txt ('path<TAB>class name')

        Sample:
            video       float32 (C, T, H, W), or (clips·crops, C, T, H, W) with several views
            label       the class's id, the same in every copy; -1 if unknown
            label_name  the class's name; empty if unknown

        Notes:
            - Class folders win over a table, unless `annotations=` names it. Their clips are the rows,
              so an absent one gives no warning.
            - Each version sorts its own classes, so ids differ between 400, 600 and 700.

        Size: {size} clips in train, val and test{more}.

        Credit: {authors} at DeepMind, with labels from crowd workers.

        Get the data: https://github.com/cvdfoundation/kinetics-dataset
        """
        folder = Folder(root)
        inner = [] if count == 400 else [x for x in folder.folders() if _is_of_cvdf(x, count)]
        if inner:
            if annotations is not None and folder.has([os.fspath(annotations)])[0]:
                annotations = folder.locate(annotations)
            folder /= inner[-1]
        found = Split(folder, split, annotations, words=f"kinetics({number})?|k{number}")
        official = ClassMap.in_package(__package__, f"classes/{name}.txt")
        flat = cache(lambda: _flat_videos(found))
        tables = _find_tables(found, flat, widely=count != 400 and annotations is None)
        if labels.classmap is None:
            names = _find_classes(folder, tables, official)
        else:
            names = ClassMap.read(folder, labels.classmap)
        table, theirs = _find_clips(found, flat, tables, names, is_users=annotations is not None)
        if table.empty:
            raise folder.not_found(kinetics, f"no clips of the split {found.name!r}")
        table = table.assign(path=folder.locate_all(table["path"]))
        table, classes = replace(labels, classmap=None).apply(folder, table, names)
        if table["label"].dtype == object:
            named = table["label"].map(lambda ids: [[*classes, ""][x] for x in ids])
            table = table.assign(label_name=named)
        return clip.recipe(table, found.name, user_table=theirs, classes=classes, picture="stored")

    @layouts.from_rows(kinetics, fixed=["classmap"])
    def from_rows(
        stored: dict[str, Any], root: str, labels: Labels, clip: Recognition, split: str | None
    ) -> Recipe:
        if split is not None and layouts.split_name(split) != stored["split"]:
            raise OptionError(f"the copy has no split {split!r}, only {stored['split']!r}")
        return clip.recipe(**labels.applied_to(stored, root))

    facts = {"count": count, "name": name, "size": size, "authors": authors, "more": more}
    kinetics.__doc__ = (inspect.getdoc(kinetics) or "").format(**facts)
    kinetics.__name__ = kinetics.__qualname__ = name
    return kinetics


def _is_of_cvdf(folder: str, count: int) -> bool:
    return bool(re.fullmatch(f"k{count}(-2020)?", folder))


def _flat_videos(split: Split) -> list[str] | None:
    """Return the videos in a split's folder, or `None` if there is none or it has folders in it.

    They are in no order, as half a million names take long to sort, and a table gives the order.
    """
    if not split.folders:
        return None
    inner, names = files.listing(split.folder.path, ordered=False)
    return None if inner else layouts.videos(names)


def _find_tables(split: Split, flat: _Flat, *, widely: bool) -> list[Table]:
    """Return the split's tables, with lists of paths before CVDF's tables.

    `widely` also finds DeepMind's tables in their own folder, and CVDF's `annotations/<split>.txt`.
    That has no settled form. It comes first if it has the header of a CSV, and else last.
    """
    name = f"annotations/{split.name}.txt"
    with ThreadPoolExecutor(1) as pool:
        # The listing is needed next. `flat` remembers it, or else raises its error again.
        if widely:
            pool.submit(copy_context().run, flat)
        tables = split.tables(other_than=[name] if widely else [])
    tables.sort(key=lambda table: table.find("youtube_id") is not None)
    if not widely or (split.folders and flat() is None):
        return tables
    if split.root.has([name])[0]:
        path = split.root.locate(name)
        if "youtube_id" in text.read_text(path).partition("\n")[0]:
            return [Table.read(path, "csv"), *tables]
        return tables or [Table.read(path)]
    names = [f"{word}.csv" for word, meant in layouts.SPLITS.items() if meant == split.name]
    found = None if tables else layouts.Download(split.root).find(*names)
    return [Table.read(found)] if found else tables


def _find_clips(
    split: Split, flat: _Flat, tables: list[Table], classes: ClassMap, *, is_users: bool
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return `path`, `label` and any `frame_range` or `crop`, and the table that they come from."""
    lists = [table for table in tables if not table.find("youtube_id")]
    if lists:
        best = layouts.best_list(split, lists)
        return layouts.read_list(split, [best], classes), best.rows
    # Half a million names are handled in Arrow, which is quicker than lists.
    names = strings((flat() if tables else None) or split.videos())
    if not split.folders:
        names = names.filter(pc.invert(pc.starts_with(names, "replacement/")))
    tops = _before(names.filter(pc.match_substring(names, "/")), "/").unique().to_pylist()
    by_class = any(classes.id_of(top) is not None for top in tops)
    more: dict[str, list[Any]] = {}
    theirs = None
    if tables and (is_users or not by_class):
        table = _rows_of_split(tables[0], split.name)
        theirs = table.rows
        names, labels = _by_youtube_id(table, names), classes.ids_in(table)
        more = {x: table.bounds(x, x).tolist() for x in ("frame_range", "crop") if x in table.rows}
    else:
        listed = names.to_pylist()
        labels = classes.ids_by_folder(split.folder, listed)
        if split.folders:
            layouts.warn_of_passed_over(split.folder, listed)
        if -1 in labels and split.name != "test":
            fault = (
                "{} is in no class folder and no table, so it has no label; annotations= names a "
                "table, where='label >= 0' drops such clips, and the dataset 'clips' needs none"
            )
            rows = zip(split.folder.locate_all(listed), labels)
            more["_fault"] = [fault.format(path) if label == -1 else "" for path, label in rows]
    prefix = f"{split.folders[0]}/" if split.folders else ""
    paths = prefix + pd.Series(names, dtype=TEXT)
    folder = split.root / _REPLACEMENTS
    if folder.exists():  # CVDF publishes repaired copies of corrupted files.
        repaired = {files.stem(x): f"{_REPLACEMENTS}/{x}" for x in layouts.videos(folder.files())}
        paths = paths.map(lambda x: repaired.get(x.rpartition("/")[2].rpartition(".")[0], x))
    index = None if theirs is None else theirs.index
    columns = {"path": paths.array, "label": np.array(labels, np.int64), **more}
    return pd.DataFrame(columns, index=index), theirs


def _rows_of_split(table: Table, split: str) -> Table:
    column = table.find("split")
    if column and table.rows[column].nunique() > 1:
        named = table.rows[column].astype(TEXT).str.lower().map(layouts.SPLITS)
        return Table(table.path, table.rows[named == split])
    return table


def _by_youtube_id(table: Table, found: pa.Array) -> pa.Array:
    """Return each row's file among those found, or else the name that it should have."""
    ids = pa.array(table.text("youtube_id"), found.type)
    times = (pa.array(table.integers(name)).cast(found.type) for name in ("time_start", "time_end"))
    usual = _joined(ids, *(pc.ascii_lpad(x, 6, "0") for x in times), separator="_")

    def places_in(names: pa.Array) -> pa.Array:
        is_flat = not pc.any(pc.match_substring(names, "/")).as_py()
        stems = _before(names if is_flat else pc.replace_substring_regex(names, "^.*/", ""), ".")
        places = pc.index_in(usual, stems)
        return pc.coalesce(places, pc.index_in(ids, stems)) if places.null_count else places

    places = places_in(found)
    unlisted = len(found) - np.count_nonzero(np.bincount(places.drop_null()))
    if unlisted:
        found = found.sort()  # Of two files with one stem, the first by name counts.
        places = places_in(found)
        logging.getLogger("zoo").info(
            "%d clips are not in %s, so are skipped", unlisted, table.path
        )
    if not places.null_count:
        return found.take(places)
    absent = _joined(usual, pa.scalar("mp4", found.type), separator=".")
    return pc.coalesce(found.take(places), absent)


def _before(names: pa.Array, mark: str) -> pa.Array:
    return pc.list_element(pc.split_pattern(names, mark, max_splits=1), 0)


def _joined(*columns: pa.Array, separator: str) -> pa.Array:
    return pc.binary_join_element_wise(*columns, pa.scalar(separator, pa.large_string()))


def _find_classes(root: Folder, tables: list[Table], official: ClassMap) -> ClassMap:
    """Return Kinetics' classes, or those of a class map beside a list that plainly has others."""
    if not tables:
        return official
    table, column = tables[0], tables[0].find("label")
    if column and table.rows[column].dtype == TEXT:
        names = table.rows[column].unique().tolist()
        is_foreign = any(name and official.id_of(name) is None for name in names)
        path = _map_beside(root, table) if is_foreign else None
        return ClassMap.read(root, path) if path else official
    folders = _class_folders(table)
    if any(official.id_of(name) is not None for name in folders):
        return official
    path = _map_beside(root, table)
    theirs = _readable_map(root, path) if path else None
    if path and theirs:
        if folders and all(theirs.id_of(name) is not None for name in folders):
            return ClassMap.read(root, path)
        if column and any(
            official.id_of(x) not in (at, at - 1) for at, x in enumerate(theirs.names) if x
        ):
            raise OptionError(
                f"{path} has other classes than Kinetics; pass it as classmap= if the ids of "
                f"{table.path} go with it, and else move it away"
            )
    if column and folders:
        raise OptionError(
            f"{table.path}: its ids go with folders such as {folders[0]!r}, which are not classes of "
            "Kinetics; classmap= gives their names"
        )
    return official


def _map_beside(root: Folder, table: Table) -> str | None:
    folders = [x for x in (root, Folder(files.parent(table.path))) if x.exists()]
    paths = {x.locate(name) for x in folders for name in filter(_CLASS_MAP.fullmatch, x.files())}
    maps = [path for path in paths if path != table.path]
    maps = [path for path in maps if path.endswith(".json")] or maps
    return maps[0] if len(maps) == 1 else None


def _readable_map(root: Folder, path: str) -> ClassMap | None:
    with suppress(MetadataError), text.only_looking():
        return ClassMap.read(root, path)
    return None


def _class_folders(table: Table) -> list[str]:
    """Return the folders that a list's files are in, if those look like its classes."""
    paths, label = table.find(*PATH_COLUMNS), table.find("label")
    if not paths or not len(table) or (label and table.rows[label].dtype == object):
        return []
    folders = [str(path).rpartition("/")[0] for path in table.rows[paths].tolist()]
    above, _, names = zip(*(folder.rpartition("/") for folder in dict.fromkeys(folders)))
    pairs = set(zip(folders, table.rows[label].tolist() if label else folders))
    one_each = len(pairs) == len(names) == len({number for _, number in pairs}) > 1
    are_words = all(re.fullmatch(r"\D{3,}", x) and x.lower() not in SPLITS for x in names)
    return list(names) if one_each and are_words and len(set(above)) == 1 else []


kinetics400 = _version(400, size="about 240,000, 20,000 and 40,000", authors="Kay et al. (2017)")
kinetics600 = _version(
    600, size="about 392,000, 30,000 and 72,924", authors="Carreira et al. (2018)"
)
kinetics700 = _version(
    700,
    size="about 545,000, 35,000 and 70,000",
    more="; in 700-2020, about 540,000, 34,198 and 67,767",
    authors="Carreira et al. (2019) and Smaira et al. (2020)",
)
