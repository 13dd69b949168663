"""All that the first open of a sound file finds out, as bytes for the cache folder."""

import json
from dataclasses import dataclass

import av
import numpy as np

from . import index
from .convert import Orientation
from .facts import Facts
from .in_order import Survey
from .index import Index, Numbers
from .joins import Part
from .look import Look
from .source import Probed

KIND = f"pyav 2, av {av.__version__}, FFmpeg {av.ffmpeg_version_info}"
"""Raise the number with any change to the format, or to what is found."""

_WIDTHS = ("<i1", "<i2", "<i4", "<i8")


@dataclass(frozen=True)
class Findings:
    facts: Facts
    probed: Probed
    index: Index | None
    survey: Survey | None
    parts: tuple[Part, ...]

    def to_bytes(self) -> bytes:
        """A line of JSON, and then each array as its steps, in as few bytes as those need."""
        arrays: dict[str, Numbers | None] = {"times": self.survey.pts if self.survey else None}
        if found := self.index:
            arrays |= {name: getattr(found, name) for name in index.ARRAYS}
            arrays["stamps"] = None if found.stamps is found.pts else found.stamps
        steps = {key: _narrow(np.diff(x, prepend=0)) for key, x in arrays.items() if x is not None}
        header = {
            "facts": self.facts,
            "probed": self.probed,
            "parts": self.parts,
            "index": found and [found.reordered, found.by_dts],
            "surveyed": self.survey and len(self.survey.damaged),
            "arrays": [[key, x.dtype.str, len(x)] for key, x in steps.items()],
        }
        return b"".join([json.dumps(header).encode(), b"\n", *(x.data for x in steps.values())])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Findings":
        position = data.index(b"\n") + 1
        header, arrays = json.loads(data[:position]), {}
        for key, kind, count in header["arrays"]:
            steps = np.frombuffer(data, kind, count, position)
            arrays[key], position = steps.cumsum(dtype=np.int64), position + steps.nbytes
        times, found, survey = arrays.pop("times", None), None, None
        if header["surveyed"]:
            survey = Survey(times, np.zeros(header["surveyed"], bool), None)
        if header["index"]:
            arrays.setdefault("stamps", arrays["pts"])
            reordered, by_dts = header["index"]
            found = Index(**arrays, reordered=reordered, by_dts=by_dts)
        height, width, rate, last_duration, orientation, look = header["facts"]
        facts = Facts(height, width, rate, last_duration, Orientation(*orientation), Look(*look))
        parts = tuple(Part(*part) for part in header["parts"])
        return cls(facts, Probed(*header["probed"]), found, survey, parts)


def _narrow(values: Numbers) -> np.ndarray:
    largest = int(np.abs(values).max(initial=0))
    return values.astype(next(x for x in _WIDTHS if largest <= np.iinfo(x).max))
