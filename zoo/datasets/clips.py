"""A table of your own: videos or segments of them, with labels and any other columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import pandas as pd

from zoo import MetadataError, Recipe, layouts
from zoo.layouts import Folder, Metadata, Policy, Recognition, Table
from zoo_kit.files import PathLike

_Classes = PathLike | Mapping[Any, Any] | Sequence[str] | None
_OUR_KEYS = ("path", "video", "frame_indices", "index", "replaced")


@dataclass(frozen=True, kw_only=True)
class _ClipOptions(Recognition):
    def is_random(self, split: str) -> bool:
        return self.augment is not False and split == "train" and self.crops == 1


@layouts.options(clip=_ClipOptions())
def clips(
    root: str,
    *,
    clip: _ClipOptions,
    metadata: Annotated[Metadata | None, "the table; by default found in root"] = None,
    split: Annotated[str | None, "keep the rows of this split; by default all"] = None,
    classmap: Annotated[_Classes, "the classes' ids: a file, a mapping or names"] = None,
) -> Recipe:
    """Your own table, with the sampling and crops of Kinetics.

    Layouts:
        a table:      path, and perhaps label, start and end (seconds or HH:MM:SS.ff) and split
        one a split:  train.csv and val.csv, or train/metadata.csv and val/metadata.csv
        shards:       WebDataset tars of clip.mp4 and clip.cls, or Parquet that holds the videos
        no table:     videos or folders of frames, perhaps in a folder for each class

    Sample:
        video       float32 (C, T, H, W), or (views, C, T, H, W)
        label       an id, -1 if the cell is empty; for lists of labels, float32 (classes,)
        label_name  with one label for each row, and classes that have names
        any other column

    Get the data: bring your own.
    """
    folder = Folder(root)
    policy = Policy(accepts=_names_clips, strict=True)
    found = layouts.discover(folder, policy, metadata=metadata, split=split)
    if found is None:
        raise folder.not_found(clips, "no table and no videos")
    table, labels = found.table, found.labels(classmap)
    column, times = layouts.path_column(table), layouts.time_ranges(table)

    ours = {"path": folder.locate_all(found.locate(table.text(column))), **labels.columns}
    ours |= layouts.cuts(table, timed=True)
    if times is not None:
        ours["time_range"] = times
    used = {column, *filter(None, map(table.find, (*ours, "start", "end")))}
    used -= {table.find("path")} - {column}
    if split is not None:
        used.add(table.find("split") or column)
    others = table.rows.drop(columns=list(used)).rename(columns={x: f"{x}_" for x in _OUR_KEYS})
    if not found.has_table:
        others = others.fillna("")
    stored = {
        "table": pd.concat([pd.DataFrame(ours), others], axis=1).assign(**found.hidden_columns),
        "user_table": table.rows,
        "classes": labels.classes,
        "is_evaluation": found.is_evaluation,
        "multi_hot": labels.finish.length if labels.finish else None,
    }
    return replace(
        _from_rows(stored, clip),
        time_range=None if times is None else "time_range",
        may_be_cut=not table.find("start", "end", "time_range"),
    )


@layouts.from_rows(clips)
def _from_rows(stored: dict[str, Any], clip: _ClipOptions) -> Recipe:
    facts = {key: stored.pop(key) for key in ("is_evaluation", "multi_hot")}
    stored["split"] = "val" if facts["is_evaluation"] and not clip.augment else "train"
    finish = layouts.MultiHot(facts["multi_hot"]) if facts["multi_hot"] else None
    recipe = clip.recipe(**stored, train=clip.is_random(stored["split"]), finish=finish)
    return replace(recipe, facts=facts, held_out=layouts.held_out)


def _names_clips(table: Table) -> bool:
    try:
        layouts.path_column(table)
    except MetadataError:
        return False
    return True
