"""List files: lines of `path id`, `path<TAB>class name` or `folder count id`."""

import pandas as pd

from zoo.layouts._classes import ClassMap
from zoo.layouts._folder import Folder, best_folder
from zoo.layouts._splits import Split
from zoo.layouts._table import Table
from zoo_kit import files
from zoo_kit.errors import RootError, warn

_PATHS = ("path", "video", "video_path", "file_name", "filename", "file")


def read_list(split: Split, tables: list[Table], classes: ClassMap) -> pd.DataFrame:
    """`path` and `label`, and `frame_range` for a list of frames, from the first list whose files exist."""

    def bases(table: Table) -> list[Folder]:
        folders = split.folders[::-1] if table.find("num_frames") else split.folders
        return [*(split.root / x for x in folders), split.root, Folder(files.parent(table.path))]

    if not tables:
        raise RootError(f"{split.root} has no list of the split {split.name!r}")
    located = [(table, best_folder(bases(table), table.text(*_PATHS))) for table in tables]
    table, base = max(located, key=lambda pair: pair[1] is not None)
    if table.find("column_3"):
        raise table.error(0, "expected 'path id', 'folder count id' or 'path<TAB>class name'")
    paths, labels = table.text(*_PATHS), classes.ids_in(table)
    _compare_with_folders(table, paths.tolist(), labels, classes)
    clips = pd.DataFrame({"path": (base or bases(table)[0]).locate_all(paths), "label": labels})
    if table.find("num_frames"):
        counts = table.integers("num_frames")
        table.refuse(counts < 1, "a folder needs at least one frame", counts)
        clips["frame_range"] = [[0, count] for count in counts.tolist()]
    return clips


def _compare_with_folders(
    table: Table, paths: list[str], labels: list[int], classes: ClassMap
) -> None:
    """A list whose author numbered the folders on disk has other ids, and only this shows it."""
    folders = [path.rpartition("/")[0].rpartition("/")[2] for path in paths]
    ids = {folder: classes.id_of(folder) for folder in set(folders)}
    for row, (folder, label) in enumerate(zip(folders, labels)):
        if ids[folder] is not None and label not in (ids[folder], -1):
            cause = f"the id is {label}, but the folder {folder!r} is class {ids[folder]}"
            warn(f"{table.error(row, cause)}. The list's ids are kept; classmap= names them")
            return
