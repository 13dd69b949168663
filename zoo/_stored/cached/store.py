"""The outputs that are stored already, by their keys, and the shards that hold their tensors."""

import time
from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from zoo._stored.cached import layout
from zoo._stored.cached.functions import Outputs
from zoo._stored.cached.layout import Location
from zoo._stored.digest import digest_of
from zoo._stored.results import COMMIT_SECONDS, JournalLine, Results

SHARD_BYTES = 2**28
_MOST_IN_A_SHARD = 2**16
"""This bounds a shard's header."""
_LEAST_IN_USE = 0.5
"""A shard in which a smaller share of the bytes is still needed is written again."""
_RECORD = "outputs"


class Provenance(NamedTuple):
    """The batch in which some outputs were computed, so that `verify` can repeat it."""

    seed: int
    place: int
    size: int
    clip: tuple[int, int, int] | None
    """`(T, H, W)` of the row's first clip, if the function's inputs came from that."""

    @property
    def is_last(self) -> bool:
        return self.place == self.size - 1


NO_BATCH = Provenance(0, 0, 0, None)


class Computed(NamedTuple):
    """What one function gave for one sample."""

    function: str
    key: str
    provenance: Provenance
    outputs: Outputs


class Entry(NamedTuple):
    """`Computed`, once it is stored."""

    provenance: Provenance
    cells: dict[str, Any]
    tensors: dict[str, Location]


class Store:
    """Each commit is a line of the journal, with one function's entries and at most one shard."""

    def __init__(self, results: Results) -> None:
        self.entries: dict[str, Entry] = {}
        self.committed: list[JournalLine] = []
        """The lines that this process has added."""
        self._results = results
        self._lines: dict[str, JournalLine] = {}
        self._line_of: dict[str, str] = {}
        self._waiting: dict[str, list[Computed]] = defaultdict(list)
        self._waiting_bytes: dict[str, int] = defaultdict(int)
        self._last_commit = time.monotonic()
        for name, record in results.records.items():
            if name.startswith(_RECORD):
                self.take_in(record)

    def take_in(self, record: JournalLine) -> None:
        self._lines[record.name] = record
        for key, (provenance, cells, tensors) in record.value["entries"].items():
            locations = {name: Location(*location) for name, location in tensors.items()}
            self.entries[key] = Entry(Provenance(*provenance), cells, locations)
            self._line_of[key] = record.name

    def forget(self, functions: Container[str]) -> None:
        """Drop the entries of some functions, so that they are computed again."""
        lines = {name for name, line in self._lines.items() if line.value["function"] in functions}
        if lines:
            self.entries = {x: y for x, y in self.entries.items() if self._line_of[x] not in lines}

    def outputs(self, key: str) -> Outputs:
        _, cells, tensors = self.entries[key]
        root = str(self._results.root)
        return cells | {name: location.read(root) for name, location in tensors.items()}

    def add(self, computed: Computed) -> None:
        """Add outputs to the next commit. A shard that has no room for them is committed first."""
        function = computed.function
        size = sum(x.nbytes for x in computed.outputs.values() if torch.is_tensor(x))
        is_full = len(self._waiting[function]) >= _MOST_IN_A_SHARD
        if is_full or self._waiting_bytes[function] + size > SHARD_BYTES:
            self._commit(function)
        self._waiting[function].append(computed)
        self._waiting_bytes[function] += size

    def commit_if_due(self) -> None:
        if time.monotonic() - self._last_commit > COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        for function in list(self._waiting):
            self._commit(function)
        self._last_commit = time.monotonic()

    def _commit(self, function: str) -> None:
        waiting = self._waiting.pop(function)
        self._waiting_bytes.pop(function, None)
        if not waiting:
            return
        tensors = {
            f"{x.key}/{name}": value
            for x in waiting
            for name, value in x.outputs.items()
            if torch.is_tensor(value)
        }
        data, locations = layout.shard_of(tensors) if tensors else (b"", {})
        entries = {}
        for _, key, provenance, outputs in waiting:
            cells = {name: x for name, x in outputs.items() if not torch.is_tensor(x)}
            own = {name: locations[f"{key}/{name}"] for name in outputs if name not in cells}
            entries[key] = Entry(provenance, cells, own)
        name = f"{_RECORD} {digest_of(' '.join(entries))}"
        shard = {location.file: data for location in locations.values()}
        size = sum(location.nbytes for location in locations.values())
        value = {"function": function, "bytes": size, "entries": entries}
        record = self._results.add(name, value, shard)
        self.committed.append(record)
        self.take_in(record)

    def compact(self, needed: Container[str]) -> None:
        """Commit, and move the needed tensors out of shards that hold mostly others."""
        for record in self.lines_with(needed).values():
            entries = [self.entries[key] for key in record.value["entries"]]
            in_use = sum(x.nbytes for entry in entries for x in entry.tensors.values())
            if in_use < _LEAST_IN_USE * record.value["bytes"]:
                for key, entry in zip(record.value["entries"], entries):
                    function = record.value["function"]
                    self.add(Computed(function, key, entry.provenance, self.outputs(key)))
        self.commit()

    def lines_with(self, needed: Container[str]) -> dict[str, JournalLine]:
        """Return the journal's lines, with only the entries that are needed."""
        kept: dict[str, dict[str, Entry]] = defaultdict(dict)
        for key, entry in self.entries.items():
            if key in needed:
                kept[self._line_of[key]][key] = entry
        lines = {}
        for name, entries in kept.items():
            line = self._lines[name]
            lines[name] = replace(line, value=line.value | {"entries": entries})
        return lines
