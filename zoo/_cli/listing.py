"""`zoo list`."""

import json
from dataclasses import asdict

from zoo._cli.terminal import table
from zoo_core._registry import KINDS, Entry, installed
from zoo_kit.check import unknown


def show(kind: str | None, *, as_json: bool) -> None:
    kinds = KINDS if kind is None else (_kind(kind),)
    registry = installed()
    found = {kind: sorted(registry.of_kind(kind), key=lambda entry: entry.name) for kind in kinds}
    if as_json:
        report: dict[str, list[dict[str, str]]] = {
            kind: [
                {"name": e.name, "summary": e.summary, "package": e.package, **_task(e)}
                for e in entries
            ]
            for kind, entries in found.items()
        }
        if registry.broken:
            report["broken"] = [asdict(plugin) for plugin in registry.broken]
        print(json.dumps(report, indent=2))
        return

    for title, entries in found.items():
        rows: list[tuple[str, ...]] = []
        tasks = sorted({entry.task for entry in entries}, key=lambda task: (not task, task))
        for task in tasks:
            rows += [(f"{task or 'other'}:",)] if any(tasks) else []
            indent = "  " * any(tasks)
            rows += ((indent + e.name, e.summary, e.package) for e in entries if e.task == task)
        table(title.replace("_", " ").capitalize(), rows)
    if broken := [(p.package, p.module, f"broken: {p.cause}") for p in registry.broken]:
        table("Broken plugins", broken)


def _task(entry: Entry) -> dict[str, str]:
    return {"task": entry.task} if entry.kind == "datasets" else {}


def _kind(word: str) -> str:
    plural = word.lower().replace("-", "_").removesuffix("s") + "s"
    plural = "label_loaders" if plural == "labels" else plural
    if plural not in KINDS:
        raise unknown("kind", word, KINDS)
    return plural
