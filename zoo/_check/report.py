"""What `check` found."""

import json
import statistics
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from zoo._dataset import ClipDataset
from zoo._exclude import REPORT_VERSION
from zoo._problems import Problem


@dataclass(frozen=True, repr=False)
class Report:
    """Give it to `zoo.load` as `exclude=` to leave out every file in `problems`."""

    dataset: str
    root: str
    problems: list[Problem]
    summary: dict[str, Any]

    def to_json(self) -> str:
        return json.dumps({"version": REPORT_VERSION, **asdict(self)}, indent=1)

    def __repr__(self) -> str:
        kinds = Counter(problem.kind for problem in self.problems)
        found = (
            ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common()) or "no problems"
        )
        return f"<check of {self.dataset}: {self.summary['files']:,} files, {found}>"


def summary(
    datasets: dict[str, ClipDataset], files: int, facts: list[dict[str, Any]]
) -> dict[str, Any]:
    lengths = [fact["frames"] for fact in facts]
    return {
        "files": files,
        "rows": {split: len(dataset._rows) for split, dataset in datasets.items()},
        "sizes": _counted(fact["size"] for fact in facts),
        "rates": _counted(f"{fact['fps']:g}" for fact in facts if fact["fps"]),
        "codecs": _counted(fact["codec"] for fact in facts),
        "frames": {"min": min(lengths), "median": statistics.median(lengths), "max": max(lengths)}
        if lengths
        else {},
        "classes": {
            split: _classes(dataset)
            for split, dataset in datasets.items()
            if "label" in dataset._rows.names
        },
    }


def _counted(values: Any) -> dict[str, int]:
    return dict(sorted(Counter(values).items(), key=lambda pair: (-pair[1], pair[0])))


def _classes(dataset: ClipDataset) -> dict[str, int]:
    names = {-1: "no label", **dict(enumerate(dataset.classes or ()))}
    labels = dataset._rows.column("label")
    return _counted(
        names.get(label, str(label)) if isinstance(label, int) else str(label) for label in labels
    )
