"""What the scan of an archive finds."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from zoo_kit import media
from zoo_kit.files._ranges import ReadRange

STORED, ENCRYPTED, SPARSE, IN_A_ROW_GROUP = 0, -1, -2, -3
AMBIGUOUS = "ambiguous"
"""The kind of a fault for which a dataset is refused."""
_MOST_LINKS = 8
_IS_HIDDEN = re.compile(r"(?:^|/)\.")
_LEADS_OUT = re.compile(r"(?:^|[/\\])\.\.(?:[/\\]|$)|^[./]*(?:[A-Za-z]:[/\\]|\\)")


class Member(NamedTuple):
    start: int
    stop: int
    """Where its bytes are. In a zip they start with a header."""
    size: int
    """Unpacked."""
    method: int = STORED
    """A zip's number for its compression. Those below zero are our own."""
    crc: int = 0


class Fault(NamedTuple):
    kind: str
    cause: str


def plain_name(name: str) -> str:
    """Without `./`, or a slash at either end. The archive itself has the name `""`."""
    name = posixpath.normpath(name.lstrip("/"))
    return "" if name == "." else name


def _escaped(name: str) -> str:
    """The name with `%E9` for a byte such as 0xE9 that is not part of any UTF-8."""
    if name.isascii():
        return name
    return re.sub("[\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)


def _are_equal(one: Member, other: Member, read: ReadRange | None) -> bool:
    if (one.size, one.crc) != (other.size, other.crc):
        return False
    return read is None or read(one.start, one.stop) == read(other.start, other.stop)


@dataclass
class Scan:
    members: dict[str, Member] = field(default_factory=dict)
    texts: dict[str, bytes] = field(default_factory=dict)
    """The content of small members that may hold a caption or a label."""
    damage: Fault | None = None
    """Why the scan ended early."""
    _repeated: list[str] = field(default_factory=list)
    _links: dict[str, str] = field(default_factory=dict)
    _left_out: dict[str, list[str]] = field(default_factory=dict)

    def add(
        self,
        name: str,
        member: Member,
        text: Callable[[], bytes] | None = None,
        read: ReadRange | None = None,
    ) -> None:
        """A member replaces an earlier one of its name. `read` is for archives with no checksums."""
        if name := self._checked(name):
            if earlier := self.members.get(name):
                is_sample = media.is_a(name, media.ANY) and not _IS_HIDDEN.search(name)
                if is_sample and not _are_equal(earlier, member, read):
                    self._repeated.append(name)
                self.texts.pop(name, None)
            self.members[name] = member
            if text:
                self.texts[name] = text()

    def add_link(self, name: str, target: str, *, symbolic: bool) -> None:
        if name := self._checked(name):
            target = posixpath.join(posixpath.dirname(name), target) if symbolic else target
            target = _escaped(target)
            is_outside = symbolic and target.startswith("/")
            self._links[name] = ".." if is_outside else plain_name(target)

    def _checked(self, name: str) -> str:
        """Empty if it is left out. No other can lead out of a folder that it is joined to."""
        if _LEADS_OUT.search(name):
            self._leave_out(name, "the name leads outside the archive")
            return ""
        return plain_name(_escaped(name))

    def _leave_out(self, name: str, why: str) -> None:
        self._left_out.setdefault(why, []).append(name)

    def finish(self) -> Fault | None:
        """Gives each link the bytes of its target, and tells all that is wrong."""
        for name, target in self._links.items():
            for _ in range(_MOST_LINKS):
                target = target if target in self.members else self._links.get(target, target)
            if target not in self.members:
                self._leave_out(name, "it is a link to no file in the archive")
                continue
            self.members[name] = self.members[target]
            if target in self.texts:
                self.texts[name] = self.texts[target]
        if self._repeated:
            return Fault(
                AMBIGUOUS,
                f"{len(self._repeated):,} media file(s) are hidden by a later member of the same "
                f"name, such as {self._repeated[0]!a:.200}; pack them under different names, or "
                "unpack the archive to keep only the last of each",
            )
        causes = [self.damage.cause] if self.damage else []
        causes += (
            f"{len(names):,} member(s), such as {names[0]!a:.200}, are left out, as {why}"
            for why, names in self._left_out.items()
        )
        kind = self.damage.kind if self.damage else "damaged"
        return Fault(kind, "; ".join(causes)) if causes else None
