"""Tells whether a path passes through an archive. A folder that is only named like one is none."""

import os
import re
import stat
from typing import TYPE_CHECKING, NamedTuple, cast
from urllib.parse import unquote

from zoo_kit.files import _cache as cache
from zoo_kit.files import _local as local
from zoo_kit.files import _remote as remote
from zoo_kit.files._access import current_access
from zoo_kit.files._archives.members import plain_name
from zoo_kit.files._errors import FileError, StoreDown, Unreachable
from zoo_kit.files._paths import absolute, is_http, is_url, split_query
from zoo_kit.files._stand_ins import sent_a_page

if TYPE_CHECKING:
    from zoo_kit.files._archives.archive import Archive

CHAINED = ("tar://", "zip://")
COMPRESSED_TARS = (".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tgz", ".tbz2", ".txz")
_ENDING = re.compile(
    rf"\.(tar|zip|parquet|{'|'.join(re.escape(x[1:]) for x in COMPRESSED_TARS)})(?=/|$)",
    re.IGNORECASE,
)


class Inside(NamedTuple):
    archive: "Archive"
    name: str
    """Of a member or a folder. It is empty for the archive itself."""


def may_be_inside(path: str) -> bool:
    return bool(_ENDING.search(split_query(path)[0]))


def locate(path: str, *, itself: bool = False) -> Inside | None:
    """With `itself`, the path of a tar or a zip stands for the folder that it holds."""
    if path.startswith(CHAINED):
        return _chained(path)
    (base, query), found = split_query(path), None
    for match in _ENDING.finditer(base):
        kind, rest = match[1].lower(), base[match.end() :]
        if not rest and (not itself or kind == "parquet"):
            break
        name = plain_name(unquote(rest) if is_http(path) else rest)
        if archive := _archive(base[: match.end()] + query, kind, is_a_member=bool(found)):
            found = Inside(archive, name)
    return found


def _archive(path: str, kind: str, *, is_a_member: bool) -> "Archive | None":
    known = current_access().archives
    if path not in known:
        from zoo_kit.files._archives.archive import Archive

        outer, tag = locate(path) if is_a_member else None, None
        if outer:
            tag = outer.archive.tag if outer.archive.index.find(outer.name) else None
        elif is_url(path):
            tag = _remote_tag(path)
        elif (status := local.status(path)) and stat.S_ISREG(status.st_mode):
            tag = local.Fingerprint.of(status).stamp
        # A `chmod` during training must not end it, so the change time does not count here.
        at_load = current_access().tables.get(path, tag or "")
        if tag and local.without_change_time(at_load) != local.without_change_time(tag):
            cause = "it has changed since the dataset was loaded; load it again"
            raise Unreachable.of(path, cause)
        key = cache.key_of(path)
        known[path] = Archive(path, kind, key, tag, outer) if tag else None
    return cast("Archive | None", known[path])


def _remote_tag(url: str) -> str | None:
    access = current_access()
    try:
        access.details.setdefault(url, None)
        tag = cache.fingerprint(url).stamp
        if cache.holds(url) or remote.is_file(url):
            return tag
        if is_http(url):
            access.refusals[url] = str(sent_a_page(url))
    except StoreDown:
        raise
    except Unreachable as error:  # Some stores refuse a folder, and give the files in it.
        access.refusals[url] = str(error)
    except FileNotFoundError:
        pass
    return None


def _chained(url: str) -> Inside | None:
    """fsspec's `tar://member::archive`. What it alone can read, such as a compressed tar, is left to it."""
    kind, (name, _, outer) = url[:3], url[len("tar://") :].partition("::")
    options = current_access().settings.for_fsspec()
    outer = outer or options.pop("fo", "")
    if options or not isinstance(outer, str | os.PathLike) or not outer or "::" in str(outer):
        return None
    try:
        # A name that was joined to the URL stands after the archive's.
        found = locate(outer := absolute(outer), itself=True)
        archive = found.archive if found else _archive(outer, kind, is_a_member=False)
        if not archive or archive.kind != kind or not len(archive.index.names):
            return None
    except Unreachable:
        raise
    except FileError:
        return None
    return Inside(archive, plain_name(f"{name}/{found.name if found else ''}"))
