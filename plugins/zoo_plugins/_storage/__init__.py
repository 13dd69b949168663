"""Every look at a file or a folder goes through here."""

from zoo_plugins._storage.files import (
    exist,
    exists,
    is_folder,
    listing,
    open_binary,
    read_bytes,
    versions,
    walk,
)
from zoo_plugins._storage.paths import (
    PathLike,
    absolute,
    join,
    join_all,
    name,
    parent,
    stem,
    without_secrets,
)

__all__ = [
    "PathLike",
    "absolute",
    "exist",
    "exists",
    "is_folder",
    "join",
    "join_all",
    "listing",
    "name",
    "open_binary",
    "parent",
    "read_bytes",
    "stem",
    "versions",
    "walk",
    "without_secrets",
]
