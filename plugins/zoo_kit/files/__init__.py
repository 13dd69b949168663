"""Files and folders: local, remote or in archives. URLs get the options of the dataset that is being loaded."""

# isort: skip_file
from zoo_kit.files._access import Settings, access, current_access
from zoo_kit.files._archives.contents import ARCHIVE, cell, holds_files, is_a_cell, members_in
from zoo_kit.files._archives.contents import is_damaged, is_unreadable, reporting_faults
from zoo_kit.files._archives.contents import fault_summary, table_versions
from zoo_kit.files._archives.locate import CHAINED, COMPRESSED_TARS, locate
from zoo_kit.files._cache import key_of
from zoo_kit.files._disk_cache import CacheEntry
from zoo_kit.files._errors import AccessDenied, FileError, looking_at, sparing
from zoo_kit.files._fingerprint import content_hash, fingerprint, fingerprints
from zoo_kit.files._given import Readable, is_readable, named
from zoo_kit.files._lookup import HIDDEN, exists, is_folder, is_plain, listing, local_copy
from zoo_kit.files._lookup import open_binary, walk
from zoo_kit.files._many import as_spelled, each, exist, index_all
from zoo_kit.files._paths import PATH_TYPES, PathLike, absolute, is_http, is_url, join, join_all
from zoo_kit.files._paths import name, parent, relative, stem
from zoo_kit.files._patterns import Pattern
from zoo_kit.files._signatures import as_stored, without_credentials, without_signature

__all__ = ["PathLike", "each", "is_folder", "join", "listing", "name", "parent", "stem"]
