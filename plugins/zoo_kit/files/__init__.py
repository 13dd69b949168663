"""Files and folders: local, remote or in archives.

`_lookup` has the operations, and chooses a `Backend` for each path: `_local`, `_remote` or
`_archives`. `_bulk` asks about many files at once. `_access` holds the options in force.
"""

# isort: skip_file
from zoo_kit.errors import AccessDenied, FileError, looking_at, sparing
from zoo_kit.files._access import Settings, access, current_access, fault_summary
from zoo_kit.files._access import reporting_faults, standing_in
from zoo_kit.files._archives import CHAINED, COMPRESSED_TARS, archive_extensions, archive_pattern
from zoo_kit.files._archives import cell, holds_files, is_a_cell, is_archive, is_damaged
from zoo_kit.files._archives import is_table_archive, is_unreadable, locate, table_versions
from zoo_kit.files._backend import Fingerprint
from zoo_kit.files._bulk import Pattern, as_spelled, exist, fingerprints, index_all
from zoo_kit.files._disk_cache import CacheEntry
from zoo_kit.files._frames import frames_in
from zoo_kit.files._local import Readable, is_readable, named
from zoo_kit.files._lookup import content_hash, each, each_lazily, exists, fingerprint, is_folder
from zoo_kit.files._lookup import is_plain, read_bytes
from zoo_kit.files._lookup import listing, local_copy, members_in, open_binary, walk
from zoo_kit.files._paths import HIDDEN, PATH_TYPES, PathLike, absolute, as_stored, is_http, is_url
from zoo_kit.files._paths import join, join_all, name, parent, relative, stem
from zoo_kit.files._paths import without_credentials, without_signature
from zoo_kit.files._remote import key_of

__all__ = [
    "PathLike", "each", "each_lazily", "frames_in", "is_a_cell", "is_archive", "is_folder",
    "join", "listing", "name", "parent", "stem",
]  # fmt: skip
