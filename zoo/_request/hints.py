"""Hints for errors about a wrong root: what the dataset's docstring says, and what to unpack."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from zoo_kit import files, media
from zoo_kit.errors import RootError

_TO_UNPACK = (".rar", ".7z", *files.COMPRESSED_TARS)
_PIECE = re.compile(
    r"""(?ix)
      (?P<archive> .*\.(?:tar|t?gz|zip|7z|xz|bz2|zst) ) [._-]? (?:part[._-]?)? (?:\d+|a[a-z]{1,2})
    | (?P<named> .+? ) (?: [._-]part[._-]?(?:\d+|[a-z]{2}) | \.z\d\d )
    | (?P<bare> [^.]+ ) [._-] \d{2,3}
    """
)
"""As `a.tar.gz.00`, `a.zip.001`, `a_part_aa`, `a.z01` and, with no extension at all, `a-00`."""


class NothingFound(RootError):
    """The root holds no such dataset. `zoo.load` adds `what_a_root_holds` to the message."""


def sections(dataset: Callable[..., Any]) -> dict[str, str]:
    """The paragraphs that start with a title and a colon, such as `Layouts:`, by that title."""
    paragraphs = (inspect.getdoc(dataset) or "").split("\n\n")
    found = (re.fullmatch(r"(?s)(?:.*\n)??([A-Z][a-z ]+):[ \n](.*)", x) for x in paragraphs)
    return {match[1]: textwrap.dedent(match[2]) for match in found if match}


def what_a_root_holds(dataset: Callable[..., Any]) -> str:
    """The end of an error about a wrong root: the accepted layouts, and where to get the data."""
    found, text = sections(dataset), ""
    if found.get("Layouts"):
        text += f" The accepted layouts are:\n{textwrap.indent(found['Layouts'], '  ')}"
    if found.get("Get the data"):
        text += f"\nGet the data: {' '.join(found['Get the data'].split())}"
    return text


def whole_of(name: str) -> str | None:
    """The name of the archive that a file is a piece of, if it is named as one."""
    match = _PIECE.fullmatch(name)
    return match and (match["archive"] or match["named"] or match["bare"])


def unpacking_hint(names: Iterable[str]) -> str:
    """Sentences for an error about absent files, or nothing if none of these files may hold them."""
    names = list(names)
    packed = [name for name in names if media.is_a(name, _TO_UNPACK)]
    pieces = [name for name in names if whole_of(name)]
    hint = ""
    if pieces:
        hint += (
            f" {_first_of(pieces)} may be an archive in pieces: join them in order, as with cat, "
            "and unpack the result."
        )
    if packed:
        hint += f" Unpack {_first_of(packed)} first, and then any archives that come out of that."
    return hint


def _first_of(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
