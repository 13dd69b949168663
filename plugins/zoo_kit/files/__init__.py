"""Files and folders: local, remote or in archives.

`_lookup` has the operations, and chooses a `Backend` for each path: `_local`, `_remote` or
`_archives`. `_bulk` asks about many files at once. `_access` holds the options in force.
"""

# isort: skip_file
from zoo_kit.files._access import Settings, access, current_access, standing_in
from zoo_kit.files._archives import CHAINED, COMPRESSED_TARS, archive_extensions, archive_pattern
from zoo_kit.files._archives import cell, holds_files, is_a_cell, is_archive, is_damaged
from zoo_kit.files._archives import is_table_archive, is_unreadable, locate, table_versions
from zoo_kit.files._backend import Fingerprint
from zoo_kit.files._bulk import Pattern, as_spelled, each, exist, index_all
from zoo_kit.files._credentials import as_stored, without_credentials, without_signature
from zoo_kit.files._disk_cache import CacheEntry
from zoo_kit.files._errors import AccessDenied, FileError, fault_summary, looking_at
from zoo_kit.files._errors import reporting_faults, sparing
from zoo_kit.files._fingerprint import content_hash, fingerprint, fingerprints
from zoo_kit.files._local import Readable, is_readable, named
from zoo_kit.files._lookup import exists, is_folder, is_plain, listing, local_copy, members_in
from zoo_kit.files._lookup import open_binary, walk
from zoo_kit.files._paths import HIDDEN, PATH_TYPES, PathLike, absolute, is_http, is_url, join
from zoo_kit.files._paths import join_all, name, parent, relative, stem
from zoo_kit.files._remote import key_of

__all__ = [
    "PathLike",
    "each",
    "is_a_cell",
    "is_folder",
    "join",
    "listing",
    "name",
    "parent",
    "stem",
]
