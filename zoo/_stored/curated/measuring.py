"""Runs the measures on a shot, and on the table of all shots."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zoo._stored.digest import Digester
from zoo_core import OptionError, PluginError
from zoo_core._registry import Entry, installed
from zoo_kit.errors import describe
from zoo_kit.measures import Shot

CROP = "crop"
_OF_EVERY_SHOT = ("path", "frame_range", "duration", "fps", "height", "width")


@dataclass(frozen=True)
class Measures:
    """The chosen measures. That of the crop is first, as the others look only inside it."""

    entries: tuple[Entry, ...]

    @classmethod
    def named(cls, names: str | Sequence[str] | None) -> "Measures":
        """By default, all that are installed."""
        if names is None:
            names = [entry.name for entry in installed().of_kind("measures")]
        if isinstance(names, str):
            names = [name.strip() for name in names.split(",") if name.strip()]
        if not isinstance(names, list | tuple | set):
            raise OptionError(f"measures must be a list of names, not {names!r}")
        chosen = {installed().get("measures", name).name for name in names}
        entries = [entry for entry in installed().of_kind("measures") if entry.name in chosen]
        for entry in entries:
            entry.load()
        return cls(tuple(sorted(entries, key=lambda entry: entry.name != CROP)))

    @property
    def identity(self) -> list[Any]:
        """What stored results must have been measured with."""
        digest = Digester("\0")
        return [[x.name, digest((x.load(), getattr(x.load(), "version", 0)))] for x in self.entries]

    def of_shot(self, shot: Shot, subject: str) -> tuple[dict[str, Any], Shot]:
        """Return a shot's values, and the shot inside its crop. `subject` names it in errors."""
        values: dict[str, Any] = {}
        for entry in self.entries:
            try:
                own = json.loads(json.dumps(dict(entry.load()(shot)), default=_plain))
                if CROP in own:
                    shot = shot.cropped(*_checked_box(own[CROP], shot))
            except Exception as error:
                raise PluginError(f"{entry} failed on {subject}: {describe(error)}") from error
            for name in own.keys() & {*values, *_OF_EVERY_SHOT}:
                raise PluginError(f"{entry} gives the column {name!r}, which is there already")
            values |= own
        return values, shot

    def across(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the columns that compare shots, and drop the hidden ones that those came from."""
        for entry in self.entries:
            across = getattr(entry.load(), "across", None)
            if across and len(table):
                columns: Mapping[str, Any] = across(table)
                table = table.assign(**columns)
        return table.drop(columns=[name for name in table if str(name).startswith("_")])


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a value must be a number, a text or a list of those, not {value!r:.60}")


def _checked_box(box: Sequence[int], shot: Shot) -> Sequence[int]:
    left, right, top, bottom = box
    height, width = shot.frames[0].shape[:2]
    if not (0 <= left < right <= width and 0 <= top < bottom <= height):
        raise ValueError(f"the crop {box} is not inside frames of {height}×{width}")
    return box
