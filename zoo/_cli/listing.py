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
        report = {kind: list(map(_as_json, entries)) for kind, entries in found.items()}
        if registry.broken:
            report["broken"] = [asdict(plugin) for plugin in registry.broken]
        print(json.dumps(report, indent=2))
        return
    for title, entries in found.items():
        table(title.replace("_", " ").capitalize(), _rows(entries))
    if registry.broken:
        broken = [(x.package, x.module, f"broken: {x.cause}") for x in registry.broken]
        table("Broken plugins", broken)


def _as_json(entry: Entry) -> dict[str, str]:
    described = {"name": entry.name, "summary": entry.summary, "package": entry.package}
    if entry.kind == "datasets":
        described["task"] = entry.task
    return described


def _rows(entries: list[Entry]) -> list[tuple[str, ...]]:
    """A row for each entry, under a heading for each task if any entry has one."""
    tasks = sorted({entry.task for entry in entries}, key=lambda task: (not task, task))
    if not any(tasks):
        return [(x.name, x.summary, x.package) for x in entries]
    rows: list[tuple[str, ...]] = []
    for task in tasks:
        rows.append((f"{task or 'other'}:",))
        rows += [(f"  {x.name}", x.summary, x.package) for x in entries if x.task == task]
    return rows


def _kind(word: str) -> str:
    plural = word.lower().replace("-", "_").removesuffix("s") + "s"
    if plural == "labels":
        return "label_loaders"
    if plural not in KINDS:
        raise unknown("kind", word, KINDS)
    return plural
