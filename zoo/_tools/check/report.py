"""What `check` found."""

import json
import statistics
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from zoo._dataset.dataset import Dataset
from zoo._rows.problems import Problem
from zoo._rows.reports import REPORT_VERSION

_SPREAD: dict[str, Any] = {"min": min, "median": statistics.median, "max": max}


@dataclass(frozen=True, repr=False)
class Report:
    """Give it to `zoo.load` as `exclude=` to leave out the files that are at fault."""

    dataset: str
    root: str
    problems: list[Problem]
    summary: dict[str, Any]

    def to_json(self) -> str:
        return json.dumps({"version": REPORT_VERSION, **asdict(self)}, indent=1)

    def __repr__(self) -> str:
        kinds = Counter(problem.kind for problem in self.problems).most_common()
        found = ", ".join(f"{count:,} {kind}" for kind, count in kinds) or "no problems"
        return f"<check of {self.dataset}: {self.summary['files']:,} files, {found}>"


def summary(splits: dict[str, Dataset], files: int, facts: list[dict[str, Any]]) -> dict[str, Any]:
    lengths = [fact["frames"] for fact in facts]
    different = _counted(cause for fact in facts for cause in fact["looks_different"])
    return {
        "files": files,
        "rows": {split: len(loaded.rows) for split, loaded in splits.items()},
        "sizes": _counted(fact["size"] for fact in facts),
        "rates": _counted(f"{fact['fps']:g}" for fact in facts if fact["fps"]),
        "codecs": _counted(fact["codec"] for fact in facts),
        "frames": {name: of(lengths) for name, of in _SPREAD.items() if lengths},
        "classes": {split: _classes(x) for split, x in splits.items() if "label" in x.rows.names},
        **({"looks_different": different} if different else {}),
    }


def _counted(values: Any) -> dict[str, int]:
    return dict(sorted(Counter(values).items(), key=lambda pair: (-pair[1], pair[0])))


def _classes(loaded: Dataset) -> dict[str, int]:
    names = {-1: "no label", **dict(enumerate(loaded.classes or ()))}
    cells = loaded.rows.column("label")
    labels = (x for cell in cells for x in (cell if isinstance(cell, list) else [cell]))
    return _counted(names.get(x, str(x)) if isinstance(x, int) else str(x) for x in labels)
