"""Points at archives that cannot be read in place: compressed ones, and those that are in pieces."""

import re
from collections.abc import Iterable

from zoo_kit import files, media

_TO_UNPACK = (".rar", ".7z", *files.COMPRESSED_TARS)
_PIECE = re.compile(
    r"""(?ix)
      (?P<archive> .*\.(?:tar|t?gz|zip|7z|xz|bz2|zst) ) [._-]? (?:part[._-]?)? (?:\d+|a[a-z]{1,2})
    | (?P<named> .+? ) (?: [._-]part[._-]?(?:\d+|[a-z]{2}) | \.z\d\d )
    | (?P<bare> [^.]+ ) [._-] \d{2,3}
    """
)
"""As `a.tar.gz.00`, `a.zip.001`, `a_part_aa`, `a.z01` and, with no extension at all, `a-00`."""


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
