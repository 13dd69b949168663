"""`discover` finds a root's rows, their files, their splits and their labels, for any dataset."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from zoo._rows.recipe import FAULT
from zoo._sample.timed import AUDIO_COLUMN
from zoo.layouts import _file_labels as file_labels
from zoo.layouts._bases import located, with_paths_of_ids
from zoo.layouts._classes import LABEL_COLUMNS, ClassMap
from zoo.layouts._columns import path_column
from zoo.layouts._find import (
    Metadata,
    Policy,
    TableSearch,
    any_sheets,
    is_empty,
    joined,
    other_tables,
    read_metadata,
    tables_in,
)
from zoo.layouts._folder import Folder, relative_names
from zoo.layouts._labels import NumberedLabels, label_columns, labels_of, words_in
from zoo.layouts._media_files import MediaFiles, warn_of_passed_over
from zoo.layouts._shards import other_shards, shards_table
from zoo.layouts._splits import (
    HELD_OUT,
    held_out,
    matching_split,
    normal_split,
    role_of,
    splits_of_rows,
)
from zoo.layouts._table import MEMBER, Table
from zoo_core import MetadataError, OptionError, ZooWarning
from zoo_kit import check, files, media
from zoo_kit.files import PathLike
from zoo_kit.tables import TEXT

_LABELS_FILE = re.compile(r"(?i).*label.*|metadata|annotations?|train|val|test")


@dataclass(frozen=True, kw_only=True)
class Found:
    """The rows that `discover` found."""

    root: Folder
    table: Table
    """The user's table or the shards' rows. Otherwise it has `path`, and any `caption` or `label`."""
    has_table: bool = True
    """False if the rows are the files under the root."""
    is_evaluation: bool = False
    """Whether every row is of a validation or test split."""
    hidden_columns: dict[str, Any] = field(default_factory=dict)
    """For the recipe's table: which rows are faulty or held out, and their audio files."""
    _labels: Callable[[Folder, Table, ClassMap | None], NumberedLabels] | None = None
    """Gives the labels of the table, unless they are simply in its column."""

    def locate(self, names: "pd.Series[str]", kind: str = "video") -> "pd.Series[str]":
        """Return the paths for a column of `table`. They are absolute, or relative to the root."""
        if not self.has_table:
            return names
        parts = Table(self.table.path, names.to_frame("name")).parts()
        return pd.concat([located(self.root, part, part.rows["name"], kind) for part in parts])

    def labels(
        self, classmap: PathLike | Mapping[Any, Any] | Sequence[str] | None = None
    ) -> NumberedLabels:
        """Return the `columns` `label` and `label_name`, the `classes`, and any `finish` for them.

        Without a `classmap`, names get their ids in sorted order over all splits.
        """
        classes = None if classmap is None else ClassMap.read(self.root, classmap)
        return (self._labels or _labels_in_column)(self.root, self.table, classes)


def discover(
    root: Folder,
    policy: Policy,
    *,
    metadata: Metadata | Table | None = None,
    split: str | None = None,
) -> Found | None:
    """Return the rows under `root`, or `None` if it has none.

    They come from `metadata`, or else from shards, a table or the media files themselves. `split`
    keeps the rows of one split.
    """
    split = None if split is None else normal_split(split)
    if policy.every_clip:
        found = _clips_on_disk(root, policy, metadata)
    elif metadata is None:
        found = _search(root, policy, split)
    elif isinstance(metadata, Table):
        found = _of_table(root, policy, metadata)
    else:
        found = _of_table(root, policy, read_metadata(root, metadata, policy.captions))
    return None if found is None else _with_splits(found, split)


def _search(root: Folder, policy: Policy, split: str | None) -> Found | None:
    search, media_files = TableSearch(root, policy, split), MediaFiles(root, policy)
    loose = (*media.ANY, *media.TENSORS) if policy.all_media else ()
    # A dataset with labels needs the shards of all splits, to number the classes.
    only = (split or policy.default_split) if policy.default_split else None
    shards = shards_table(root, loose, search, only)
    # Archives of bare videos may hold the files of a list beside them.
    if shards is not None and (shards.member_columns is None or _describes_its_clips(shards)):
        return _on_disk(root, shards, media_files)

    has_captions = policy.captions is not None
    paths = search.find(lambda: has_captions and media_files.have_captions())
    is_described = media_files.have_captions if has_captions else media_files.have_classes
    if not paths and shards is None and policy.strict and not is_described():
        paths = (search.rejected or any_sheets(root, policy.ignored))[:1]
    if paths:
        found = _of_table(root, policy, joined(files.each(search.read, paths)))
        return replace(found, _labels=partial(_labels_in_column, others=search.of_other_splits))

    if shards is None and not media_files.names:
        return None
    if shards is None and not policy.ignored:
        # A table of numbers, such as scores, holds no captions that would be missed.
        of_numbers = [x for x in search.rejected if sum(search.read(x).rows.dtypes == TEXT) < 2]
        warn_of_passed_over(root, media_files.names + relative_names(root, of_numbers), "metadata=")
    found = _on_disk(root, shards, media_files)
    folders = [] if has_captions else _class_folders(shards, media_files)
    return _with_class_folders(found, folders) if len(set(folders)) > 1 else found


def _describes_its_clips(shards: Table) -> bool:
    return any(name != "path" and not name.startswith("_") for name in shards.rows.columns)


def _of_table(root: Folder, policy: Policy, table: Table) -> Found:
    table.require_rows()
    return Found(root=root, table=policy.with_paths(root, table))


def _on_disk(root: Folder, shards: Table | None, media_files: MediaFiles) -> Found:
    """Return the rows of the shards, or else the loose files, with the audio file of each."""
    hidden: dict[str, Any] = {}
    if shards is None:
        audio = media_files.audio_files()
        if audio is not None:
            hidden[AUDIO_COLUMN] = np.array(audio, object)
        return Found(root=root, table=media_files.table(), has_table=False, hidden_columns=hidden)
    # video2dataset keeps a row's audio in a member of its own.
    for name in shards.member_columns or ():
        if name == "audio" or media.is_a(f".{name}", media.SOUND):
            earlier = hidden.get(AUDIO_COLUMN, "")
            hidden[AUDIO_COLUMN] = np.where(earlier == "", shards.rows[name], earlier)
    return Found(root=root, table=shards, hidden_columns=hidden)


def _class_folders(shards: Table | None, media_files: MediaFiles) -> list[str]:
    folders = media_files.class_folders if shards is None else file_labels.class_folders_in(shards)
    return folders or []


def _with_class_folders(found: Found, folders: list[str]) -> Found:
    table = replace(found.table, rows=found.table.rows.assign(label=folders))
    return replace(found, table=table, _labels=_labels_of_folders)


def _clips_on_disk(root: Folder, policy: Policy, given: Metadata | Table | None) -> Found | None:
    """Return every clip, with the labels of its shard, its class folder or the tables that list it."""
    shards, media_files = shards_table(root, media.STILL, None, None), MediaFiles(root, policy)
    if shards is None and not media_files.names:
        return None
    found = _on_disk(root, shards, media_files)
    has_labels = shards is not None and (
        shards.member_columns is None or shards.find(*LABEL_COLUMNS, "category")
    )
    if has_labels and given is None:
        return found
    clips = found.table.text(path_column(found.table)).tolist()

    if given is not None:
        if shards is None:
            warn_of_passed_over(root, clips)
        table = given if isinstance(given, Table) else read_metadata(root, given)
        listed = file_labels.listed(root, clips, with_paths_of_ids(root, table))
        is_theirs = file_labels.of_other_splits(root, clips, listed)
        return _only(_with_lists(found, clips, [listed], faults=True), np.logical_not(is_theirs))

    folders = _class_folders(shards, media_files)
    has_classes = len(set(folders)) > 1
    lists = _lists_of_labels(root, policy, clips, has_classes=has_classes)
    agreeing = [x for x in lists if folders and file_labels.agrees_with_folders(root, folders, x)]
    # A single folder, such as `videos/`, is a class only if no list says otherwise.
    if has_classes or (folders and len(agreeing) == len(lists)):
        lists = agreeing
        found = _with_class_folders(_with_lists(found, clips, lists, faults=False), folders)
    else:
        found = _with_lists(found, clips, lists, faults=True)
    if shards is None:
        used = relative_names(root, [x.table.path for x in lists])
        warn_of_passed_over(root, clips + used, "annotations=")
    return found


def _lists_of_labels(
    root: Folder, policy: Policy, clips: list[str], *, has_classes: bool
) -> list[file_labels.Listed]:
    """Without class folders, a file that is named as a list of labels must give some."""
    search = TableSearch(root, replace(policy, accepts=file_labels.lists_labels))
    lists = []
    for path in search.find(lambda: has_classes):
        try:
            lists.append(file_labels.listed(root, clips, search.read(path)))
        except MetadataError:
            if not has_classes:
                raise
    matching = [found for found in lists if len(found.rows)]
    if matching or has_classes:
        return matching
    for path in map(root.locate, tables_in(root)):
        if _LABELS_FILE.fullmatch(files.stem(path)) and is_empty(path):
            raise MetadataError(
                f"{path}: it is empty, so the clips have no labels; fill or remove it"
            )
    return [found for found in lists if _LABELS_FILE.fullmatch(files.stem(found.table.path))]


def _with_lists(
    found: Found, clips: list[str], lists: list[file_labels.Listed], *, faults: bool
) -> Found:
    if not lists:
        return found
    columns = file_labels.columns_from(found.root, clips, lists)
    if not faults:
        columns = columns.drop(columns=FAULT, errors="ignore")
    rows = found.table.rows.assign(**{str(name): cells.array for name, cells in columns.items()})
    labels = partial(_labels_in_column, lists=[x.table for x in lists])
    return replace(found, table=replace(found.table, rows=rows), _labels=labels)


def _with_splits(found: Found, split: str | None) -> Found:
    """Keep the rows of `split`, or else mark those that are for validation or testing."""
    table = found.table
    if FAULT in table.rows:
        found.hidden_columns[FAULT] = table.rows[FAULT].to_numpy()
    rows = splits_of_rows(found.root, table)
    if split is None:
        is_held_out = rows["held_out"].to_numpy()
        is_evaluation = bool(is_held_out.all())
        if not is_evaluation and is_held_out.any() and (held_out(table.rows) != is_held_out).any():
            found.hidden_columns[HELD_OUT] = is_held_out
        return replace(found, is_evaluation=is_evaluation)

    available = sorted(set(rows["split"].unique()) - {""})
    if not available:
        raise OptionError(
            f"split={split!r} needs a column 'split', which {table.path} lacks, or files or folders "
            "that are named after splits"
        )
    if "split" in table.rows and found.has_table:
        table.refuse(rows["split"] == "", "the column 'split' is empty")
    chosen = check.choice("split", matching_split(split, available) or split, available)
    is_chosen = (rows["split"] == chosen).to_numpy()

    def labels(root: Folder, part: Table, classes: ClassMap | None) -> NumberedLabels:
        # The classes are numbered over all splits, so that a class has one id.
        whole = (found._labels or _labels_in_column)(root, table, classes)  # noqa: SLF001
        columns = {k: x[is_chosen].set_axis(part.rows.index) for k, x in whole.columns.items()}
        return whole._replace(columns=columns)

    is_evaluation = role_of(chosen) != "train"
    return replace(_only(found, is_chosen), is_evaluation=is_evaluation, _labels=labels)


def _only(found: Found, is_kept: Any) -> Found:
    hidden = {name: cells[is_kept] for name, cells in found.hidden_columns.items()}
    table = replace(found.table, rows=found.table.rows[is_kept])
    return replace(found, table=table, hidden_columns=hidden)


def _labels_of_folders(root: Folder, table: Table, classes: ClassMap | None) -> NumberedLabels:
    if classes is None:
        names, in_shards = set(table.rows["label"].unique()), table.rows.index.name == MEMBER
        classes = ClassMap(file_labels.folder_classes(root, names, in_shards=in_shards))
    ids = pd.Series(classes.ids_in(table), table.rows.index)
    return NumberedLabels(label_columns(ids, classes.names), classes.names)


def _labels_in_column(
    root: Folder,
    table: Table,
    classes: ClassMap | None,
    *,
    lists: Sequence[Table] = (),
    others: Sequence[str] = (),
) -> NumberedLabels:
    """Read the table's column of labels, which `lists` may have filled.

    `others` are the paths of the tables that `split=` did not choose.
    """
    own = _label_column(table)

    def words_of_other_splits() -> set[str]:
        # What is odd in another split is reported when that split is loaded.
        with warnings.catch_warnings(action="ignore", category=ZooWarning):
            if not lists and table.rows.index.name == MEMBER:
                tables = other_shards(root)
            else:
                tables = [other for one in lists or [table] for other in other_tables(one)]
        return {word for _, words in _with_words(tables, own) for word in words}

    if others:
        # A split without labels, or without lists of them, must give what the others give.
        labelled = [other for other, _ in _with_words(other_tables(table, others), own)]
        if labelled:
            own = joined([*own.parts(), *labelled])
    elif lists:
        own = replace(own, path=lists[0].path)
    found = labels_of(own, classes, set if others else words_of_other_splits)
    columns = {k: x.iloc[: len(table)].set_axis(table.rows.index) for k, x in found.columns.items()}
    return found._replace(columns=columns)


def _label_column(table: Table) -> Table:
    """Return a table of only the column of labels, then called `label`, and any `label_name`."""
    # In a table of one's own, `category` often describes a video and is no class to predict.
    others = ["category"] if table.rows.index.name == MEMBER else []
    column = table.find(*LABEL_COLUMNS, *others)
    rows = table.rows[[]] if column is None else table.rows[column].to_frame("label")
    names = table.find("label_name")
    if names is not None and names != column:
        rows = rows.assign(label_name=table.rows[names].array)
    return replace(table, rows=rows)


def _with_words(tables: list[Table], own: Table) -> list[tuple[Table, set[str]]]:
    """Return the label columns of other splits that have labels like ours, and their words."""
    if not tables:
        return []
    own_words, found = words_in(own), []
    for table in map(_label_column, tables):
        try:
            words = words_in(table)
        except MetadataError:
            continue
        if words and (not own_words or _are_ids(words) == _are_ids(own_words)):
            found.append((table, words))
    return found


def _are_ids(words: set[str]) -> bool:
    return all(map(str.isdecimal, words))
