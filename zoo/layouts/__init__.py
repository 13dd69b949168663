"""Building blocks for a dataset's function. `docs/layouts.md` describes them.

They work on local folders and on URLs, and none opens a video.
"""

from zoo._dataset.cells import is_blank, names_in
from zoo.layouts._captions import find_table, read_captions, sidecar_captions, warn_of_empty
from zoo.layouts._classes import ClassMap, class_folders
from zoo.layouts._folder import Folder, best_folder, clips, video_extensions, videos
from zoo.layouts._lists import read_list
from zoo.layouts._splits import SPLITS, Split, split_name
from zoo.layouts._table import Table

__all__ = [
    "SPLITS", "ClassMap", "Folder", "Split", "Table", "best_folder", "class_folders", "clips",
    "find_table", "is_blank", "names_in", "read_captions", "read_list", "sidecar_captions",
    "split_name", "video_extensions", "videos", "warn_of_empty",
]  # fmt: skip
