"""`zoo list`."""

import json
from dataclasses import asdict

from zoo._cli.terminal import table
from zoo_core._registry import KINDS, installed
from zoo_kit.check import unknown


def show(kind: str | None, *, as_json: bool) -> None:
    kinds = KINDS if kind is None else (_kind(kind),)
    registry = installed()
    found = {kind: sorted(registry.of_kind(kind), key=lambda entry: entry.name) for kind in kinds}
    if as_json:
        report: dict[str, list[dict[str, str]]] = {
            kind: [{"name": e.name, "summary": e.summary, "package": e.package} for e in entries]
            for kind, entries in found.items()
        }
        if registry.broken:
            report["broken"] = [asdict(plugin) for plugin in registry.broken]
        print(json.dumps(report, indent=2))
        return

    for title, entries in found.items():
        rows = [(entry.name, entry.summary, entry.package) for entry in entries]
        table(title.replace("_", " ").capitalize(), rows)
    if broken := [(p.package, p.module, f"broken: {p.cause}") for p in registry.broken]:
        table("Broken plugins", broken)


def _kind(word: str) -> str:
    plural = word.lower().replace("-", "_").removesuffix("s") + "s"
    plural = "label_loaders" if plural == "labels" else plural
    if plural not in KINDS:
        raise unknown("kind", word, KINDS)
    return plural
