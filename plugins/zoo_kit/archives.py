"""What an archive format implements, so that a path can pass through its files."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, BinaryIO, ClassVar, NamedTuple

from zoo_core import DecodeError

__all__ = ["Archive", "Link", "Member", "names_need"]


class Member(NamedTuple):
    """A file in an archive. All its fields are cached, and `Archive.read` gets them back."""

    name: str
    """Its path inside the archive, with forward slashes."""
    size: int | None
    """The length of its content, or `None` if only reading it would tell."""
    offset: int | None = None
    """Where the content starts, if it lies in the archive unchanged and in one piece."""
    record: range = range(0)
    """Without an offset: the bytes of the archive that hold it, if they are known."""
    method: int = 0
    """A number of the format's own, such as the kind of compression."""
    checksum: int = 0
    """Of the content, if the archive has one. It shows that two members are copies."""


class Link(NamedTuple):
    """Another name for a member."""

    name: str
    target: str
    is_symbolic: bool = False
    """Whether `target` is relative to the link's folder, and not to the archive."""


class Archive(ABC):
    """One version of one archive. A process keeps the object, so it may cache what it has read.

    Each method gets the archive as a seekable binary file, which is open only during the call.
    Errors need not name the archive or the member: those are added.
    """

    version: ClassVar[int] = 1
    """Raise it when `scan` changes, so that cached indexes are not used."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.path = path
        self.encoding = encoding
        """The dataset's option, for names whose encoding the archive does not record."""

    @abstractmethod
    def scan(self, file: BinaryIO) -> Iterable[Member | Link | DecodeError]:
        """Yield the members. If some are lost, yield or raise an error that says why.

        Raising `Unsupported` refuses the whole archive.
        """

    def find_offset(self, file: BinaryIO, member: Member) -> int | None:
        """Return the offset of a member, if there is one that `scan` could not cheaply give."""
        return None

    def read(self, file: BinaryIO, member: Member) -> bytes:
        """Return the content of a member that has no offset."""
        raise NotImplementedError(f"{type(self).__name__} must define read(self, file, member)")

    def cell(self, file: BinaryIO, member: Member) -> Any:
        """For a table: return the cell that holds a member, as a label loader would give it."""
        if member.offset is None:
            return self.read(file, member)
        file.seek(member.offset)
        return file.read(member.size or 0)


def names_need(encoding: str, names: Iterable[bytes]) -> bool:
    """Whether the names of an archive are in `encoding`: they all fit it, and are not all UTF-8.

    The names are judged together, because a short name in GBK may be valid UTF-8 by chance.
    """
    joined = b"/".join(names)
    is_ascii_compatible = codecs.encode("/", encoding) == b"/"
    return is_ascii_compatible and _decodes(joined, encoding) and not _decodes(joined, "utf-8")


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeError:
        return False
    return True
