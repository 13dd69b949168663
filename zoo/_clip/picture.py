"""The options `picture` and `background`, which say how a reader renders frames."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.readers import WHITE, Colour

PICTURES = ("shown", "stored")


@dataclass(frozen=True)
class Picture:
    kind: str = "stored"
    background: Colour | None = WHITE
    """`None` ignores the alpha of videos, as a plain decode does. Stills are then over white."""
    stored_on_purpose: bool = False
    """Whether "stored" was asked for by name, which turns off the warning about it."""

    @classmethod
    def checked(cls, named: str | None, background: Any, default: str = "stored") -> "Picture":
        kind = check.choice("picture", default if named is None else named, PICTURES)
        on_purpose = named == "stored"
        if background is None:
            return cls(kind, None if on_purpose else WHITE, on_purpose)
        levels = list(background) if isinstance(background, Iterable) else []
        are_bytes = all(isinstance(x, Integral) and 0 <= int(x) <= 255 for x in levels)
        if len(levels) != 3 or not are_bytes:
            raise OptionError(
                f"background must be (red, green, blue), each from 0 to 255, not {background!r}"
            )
        red, green, blue = map(int, levels)
        return cls(kind, (red, green, blue), on_purpose)

    def reader_options(self) -> dict[str, Any]:
        """Return the options that differ from a reader's defaults."""
        options = {"picture": self.kind, "background": self.background}
        return {name: value for name, value in options.items() if value not in ("stored", WHITE)}


AS_STORED = Picture()
EXACT = Picture("stored", None, stored_on_purpose=True)
"""This is for masks and depth, whose pixels are values that must not change."""


def looks_different(path: str, causes: Iterable[str]) -> str:
    """Word the warning for a file whose stored pixels are not what a player shows."""
    return (
        f"{path} has {' and '.join(causes)}, so a player shows other pixels than its samples have. "
        "With the default reader, picture='shown' gives what a player shows; picture='stored' "
        "keeps the stored pixels without this warning"
    )
