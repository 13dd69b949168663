"""Remote files and folders. A folder is listed once, and answers for all that is in it."""

import html
import os
import posixpath
import re
from contextlib import suppress
from itertools import takewhile
from typing import Any, BinaryIO
from urllib.parse import unquote, urljoin, urlsplit

from zoo_kit.files._access import current_access
from zoo_kit.files._disk_cache import digest
from zoo_kit.files._download import Download
from zoo_kit.files._errors import StoreDown
from zoo_kit.files._local import Entries, Fingerprint
from zoo_kit.files._paths import is_http, join, name, parent, relative
from zoo_kit.files._ranges import Blocks, range_file
from zoo_kit.files._requests import request
from zoo_kit.files._stand_ins import sent_a_page
from zoo_kit.files._stores import details_of, fetcher, file_system
from zoo_kit.files._web import Details, stamps_of

Folder = dict[str, Details]

_FOLDER: Details = {"type": "directory"}
_FOLDERS_WORTH_A_TREE = 8
_LINK = re.compile(r"""<a\s[^>]*?href=["']([^"']+)""", re.IGNORECASE)
# What to ask a web server for when it does not list its folders.
_USUAL_TABLES = [f"metadata.{end}" for end in ("csv", "json", "jsonl", "parquet")]
_USUAL_TABLES += ["train.csv", "val.csv", "test.csv"]


def _fresh(url: str, method: str) -> Any:
    """A listing that does not come from the file system's own memory."""
    system, path = file_system(url)

    def call() -> Any:
        system.invalidate_cache(path)
        return getattr(system, method)(path, detail=True)

    return request(url, call), path


def _in_a_tree(folder: str) -> bool:
    """Whether it was listed with a whole prefix, so that no listing means an empty folder."""
    return any(relative(folder, tree) is not None for tree in current_access().trees)


def _known(url: str) -> Details | bool | None:
    """From the listing of its folder: its details, `False` if it is absent, `None` if unknown."""
    access, folder = current_access(), parent(url)
    listed = access.listings.get(folder, {} if _in_a_tree(folder) else None)
    if listed is None or ".." in url.split("/"):
        return None
    details: Details | None = listed.get(name(url))
    return details or (None if is_http(url) else False)  # An index page need not be complete.


def _details(url: str, *, once: bool = False) -> Details:
    known = _known(url)
    if known is False:
        raise FileNotFoundError(2, "not found")
    if isinstance(known, dict) and known.get("size") is not None:
        return known
    access = current_access()
    details: Details = access.details.get(url) or access.again(
        "details", url, lambda: request(url, lambda: details_of(url), once=once)
    )
    if url in access.details:
        access.details[url] = details
    return details


def fingerprint(url: str, *, once: bool = False) -> Fingerprint:
    details = _details(url, once=once)
    size = details.get("size") or 0
    etag_or_date = next(iter(stamps_of(details).values()), "")
    return Fingerprint(size, digest(f"{size} {etag_or_date}")[:12], bool(etag_or_date))


def is_file(url: str) -> bool:
    """A web server answers for a folder with a page."""
    details = _details(url)
    return details.get("type") != "directory" and not details.get("is_a_page")


def download(url: str) -> Download:
    def begin() -> Download:
        if (details := _details(url)).get("type") == "directory":
            raise IsADirectoryError(21, "a folder")
        return Download(url, details)

    return current_access().again("download", url, begin)


def open_ranges(url: str) -> BinaryIO:
    source = download(url)
    blocks = current_access().again("blocks", url, lambda: Blocks(source, source.size))
    return range_file(blocks, source.size)


def exists(url: str) -> bool:
    if (known := _known(url)) is not None:
        return bool(known)
    try:
        _details(url)
    except FileNotFoundError:
        return is_folder(url)
    except PermissionError:  # Stores that may not be listed say this of absent files too.
        try_listing(parent(url))
        if (known := _known(url)) is None:
            raise
        return bool(known)
    return True


def is_folder(url: str) -> bool:
    if (known := _known(url)) is not None:
        return isinstance(known, dict) and known.get("type") == "directory"
    if is_http(url) and os.path.splitext(name(url))[1] and url.count("/") > 2:
        return False
    return bool(try_listing(url))


def try_listing(folder: str) -> Folder | None:
    """`None` where the store will not list it."""
    listings = current_access().listings
    if folder not in listings:
        try:
            listings[folder] = _list(folder)
        except StoreDown:
            raise
        except OSError as error:
            is_absent = isinstance(error, FileNotFoundError) and not is_http(folder)
            listings[folder] = {} if is_absent else None
    listed: Folder | None = listings[folder]
    return listed


def _list(folder: str) -> Folder:
    if not is_http(folder):
        found, path = _fresh(folder, "ls")
        inside = (item for item in found if item["name"].strip("/") != path.strip("/"))
        return {posixpath.basename(item["name"].rstrip("/")): item for item in inside}
    page = request(folder, lambda: fetcher(join(folder, ""), {})(0, None))
    links = page.data.decode(errors="replace")
    return _links(join(folder, ""), links)


def _links(folder: str, page: str) -> Folder:
    """The entries of an index page: its links that lead one step down."""
    entries: Folder = {}
    here = unquote(urlsplit(folder).path)
    for link in _LINK.findall(page):
        target = urlsplit(urljoin(folder, html.unescape(link)))
        above, _, entry = unquote(target.path).rstrip("/").rpartition("/")
        if entry and f"{above}/" == here and target.hostname == urlsplit(folder).hostname:
            entries[entry] = _FOLDER if target.path.endswith("/") else {"type": "file"}
    return entries


def entries(folder: str) -> Entries:
    access = current_access()
    listed = access.listings.get(folder, {}) if _in_a_tree(folder) else try_listing(folder)
    if listed is None and not is_http(folder):
        listed = _list(folder)  # For its error.
    if not listed and is_http(folder):
        found, pages = [], 0
        for table in _USUAL_TABLES:
            with suppress(FileNotFoundError, PermissionError):
                pages += not is_file(join(folder, table))
                found.append(table)
        if pages == len(_USUAL_TABLES):  # The folder is not empty, but behind a login.
            raise sent_a_page(folder)
        if listed is None and not found:
            with suppress(FileNotFoundError):
                _list(folder)  # For a 403.
        return dict.fromkeys(found, False)
    return {entry: details.get("type") == "directory" for entry, details in (listed or {}).items()}


def list_tree(root: str) -> None:
    """Object stores list a whole prefix as cheaply as one folder."""
    access = current_access()
    if is_http(root) or _in_a_tree(root):
        return
    tree, path = _fresh(root, "find")
    folders: dict[str, Folder] = {root: {}}
    for found, details in tree.items():
        *above, last = found.strip("/").removeprefix(path.strip("/")).strip("/").split("/")
        folder = root
        for part in above:
            folders[folder][part] = _FOLDER
            folder = join(folder, part)
            folders.setdefault(folder, {})
        if last:
            folders[folder].setdefault(last, _FOLDER if found.endswith("/") else details)
    access.listings.update(folders)
    access.trees.append(root)


def still_to_list(folders: list[str]) -> list[str]:
    """Of folders whose content is wanted, those that need a request of their own."""
    left = [folder for folder in folders if not _in_a_tree(folder)]
    stores = [folder for folder in left if not is_http(folder)]
    levels = zip(*(folder.split("/") for folder in stores))
    common = "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))
    if len(stores) > _FOLDERS_WORTH_A_TREE and common.partition("://")[2]:
        with suppress(PermissionError):
            list_tree(common)
            left = [folder for folder in left if is_http(folder)]
    return left
