"""Files and folders, local or remote. URLs get the options of the dataset that is being loaded."""

# isort: skip_file
from zoo_kit.files._access import Settings, access, current_access
from zoo_kit.files._lookup import AccessDenied, each, exist, exists, is_folder, listing, local_copy
from zoo_kit.files._lookup import as_spelled, open_binary, versions, walk
from zoo_kit.files._paths import PATH_TYPES, PathLike, absolute, is_http, is_url, join, join_all
from zoo_kit.files._paths import name, parent, relative, stem, without_signature

__all__ = ["PathLike", "each", "is_folder", "join", "listing", "name", "parent", "stem"]
