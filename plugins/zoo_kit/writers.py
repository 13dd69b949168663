"""What a writer of `zoo.export` is given, and what it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

__all__ = ["Example", "File", "Media"]


@dataclass(frozen=True)
class Media:
    """A finished clip, image or other file of a row."""

    extension: str
    """With its dot, such as `".mp4"`."""
    size: int
    digest: str
    """The SHA-256 of its bytes."""
    read: Callable[[], bytes] = field(compare=False, repr=False)
    """Returns its bytes. A writer that names it as a part of a `File` does not need them."""


@dataclass(frozen=True)
class Example:
    """One row, as it is exported."""

    key: str
    """A unique name of ASCII letters, digits, `_` and `-`, which does not depend on other rows."""
    media: Media
    """The row's clip, or its image if it has no clip."""
    caption: str | None
    """The row's text, or the first of its texts."""
    metadata: Mapping[str, Any]
    """Its columns, as plain data for JSON. All of its captions are here."""
    other_media: Mapping[str, Media | Sequence[Media]] = field(default_factory=dict)
    """By column, its further files, such as a control video. The names are as safe as `key`."""


@dataclass(frozen=True)
class File:
    """A file that an export is to have."""

    name: str
    """Its path in the export, with `/` between folders. No part of that starts with a dot."""
    parts: Sequence[bytes | Media]
    """Its content, one part after another."""
