"""Building blocks for a dataset's function. `docs/layouts.md` describes them.

They work on local folders, on URLs and in archives, and none opens a video.
"""

from zoo._stored.prepared.from_rows import from_rows
from zoo.layouts._bases import best_folder
from zoo.layouts._captioned import Captioned
from zoo.layouts._captions import captioned_folders, read_captions, sidecar_captions, warn_of_empty
from zoo.layouts._chat import Chat
from zoo.layouts._classes import ClassMap, class_folders
from zoo.layouts._columns import caption_columns, cuts, path_column, time_ranges
from zoo.layouts._discover import Found, discover
from zoo.layouts._download import Download, json_table, read_json, read_lines
from zoo.layouts._find import Metadata, Policy, find_table, lists_in, read_metadata
from zoo.layouts._folder import Folder, clips, video_extensions, videos
from zoo.layouts._labels import Labels, MultiHot
from zoo.layouts._lists import best_list, read_list
from zoo.layouts._media_files import animations, warn_of_passed_over
from zoo.layouts._options import Forgery, Recognition, options, stores_rows
from zoo.layouts._shards import read_shards
from zoo.layouts._splits import SPLITS, Split, held_out, split_name
from zoo.layouts._table import Table
from zoo_kit.cells import is_blank, names_in

__all__ = [
    "SPLITS", "Captioned", "Chat", "ClassMap", "Download", "Folder", "Forgery", "Found", "Labels",
    "Metadata", "MultiHot", "Policy", "Recognition", "Split", "Table", "animations", "best_folder",
    "best_list", "caption_columns", "captioned_folders", "class_folders", "clips", "cuts",
    "discover", "find_table", "from_rows", "held_out", "is_blank", "json_table", "lists_in",
    "names_in", "options", "path_column", "read_captions", "read_json", "read_lines", "read_list",
    "read_metadata", "read_shards", "sidecar_captions", "split_name", "stores_rows", "time_ranges",
    "video_extensions", "videos", "warn_of_empty", "warn_of_passed_over",
]  # fmt: skip
