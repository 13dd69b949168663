"""What the scan of an archive finds."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

STORED, ENCRYPTED, SPARSE, IN_A_ROW_GROUP = 0, -1, -2, -3
_MOST_LINKS = 8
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


@dataclass
class Scan:
    members: dict[str, Member] = field(default_factory=dict)
    texts: dict[str, bytes] = field(default_factory=dict)
    """The content of small members that may hold a caption or a label."""
    damage: Fault | None = None
    """Why the scan ended early."""
    _links: dict[str, str] = field(default_factory=dict)
    _left_out: dict[str, list[str]] = field(default_factory=dict)

    def add(self, name: str, member: Member, text: Callable[[], bytes] | None = None) -> None:
        if name := self._checked(name):
            if name in self.members:
                self._leave_out(name, "a later one has the same name")
                self.texts.pop(name, None)
            self.members[name] = member
            if text:
                self.texts[name] = text()

    def add_link(self, name: str, target: str, *, symbolic: bool) -> None:
        if name := self._checked(name):
            target = posixpath.join(posixpath.dirname(name), target) if symbolic else target
            is_outside = symbolic and target.startswith("/")
            self._links[name] = ".." if is_outside else plain_name(target)

    def _checked(self, name: str) -> str:
        """Empty if it is left out. No other can lead out of a folder that it is joined to."""
        if _LEADS_OUT.search(name):
            self._leave_out(name, "the name leads outside the archive")
        elif not name.isascii() and name != name.encode(errors="replace").decode():
            self._leave_out(name, "the name is not UTF-8")
        else:
            return plain_name(name)
        return ""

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
        causes = [self.damage.cause] if self.damage else []
        causes += (
            f"{len(names):,} member(s), such as {names[0]!a:.200}, are left out, as {why}"
            for why, names in self._left_out.items()
        )
        kind = self.damage.kind if self.damage else "damaged"
        return Fault(kind, "; ".join(causes)) if causes else None
