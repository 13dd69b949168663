"""`zoo check`: runs `zoo.check` and prints its report."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from zoo._cli.terminal import say, show_progress, table
from zoo._request.request import Request
from zoo._tools.check import check
from zoo_kit.errors import is_files_fault

_MOST_VALUES, _MOST_PROBLEMS = 6, 50


def run(request: Request, as_json: bool, settings: dict[str, Any]) -> int:
    with show_progress("checking") as progress:
        report = check(request, request.root, progress=progress, **settings)
    if as_json:
        print(report.to_json())
        return int(bool(report.problems))
    table(f"{report.dataset} in {report.root}", _summary(report.summary))
    messages = defaultdict(list)
    for problem in report.problems:
        messages[problem.kind].append(problem.message)
    for kind, found in sorted(messages.items()):
        table(f"{kind}: {len(found):,}", [[line] for line in _shortened(found, _MOST_PROBLEMS)])
    if report.problems:
        say("To drop these rows, save --json to report.json and pass exclude=report.json.")
        spared = [kind for kind in sorted(messages) if not is_files_fault(kind)]
        if spared:
            say(f"Files that are {' or '.join(spared)} may be intact, so exclude keeps them.")
    elif settings["quick"]:
        say("No problems. Only indexes were read.")
    else:
        say("No problems.")
    return int(bool(report.problems))


def _summary(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "files", f"{summary['files']:,}"
    for key in ("rows", "sizes", "rates", "codecs", "frames", "looks_different"):
        if summary.get(key):
            yield key.replace("_", " "), _listed(list(summary[key].items()))
    for split, counts in summary["classes"].items():
        items = list(counts.items())
        if len(items) > _MOST_VALUES:
            ends = f"{_listed(items[:3])} ... {_listed(items[-3:])}"
        else:
            ends = _listed(items)
        yield f"classes, {split}", f"{len(items):,} in use; {ends}"


def _listed(items: list[tuple[str, float]]) -> str:
    return ", ".join(_shortened([f"{name}: {count:,}" for name, count in items], _MOST_VALUES))


def _shortened(lines: list[str], most: int) -> list[str]:
    if len(lines) <= most:
        return lines
    return [*lines[:most], f"and {len(lines) - most:,} more"]
