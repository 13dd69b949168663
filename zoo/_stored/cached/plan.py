"""All outputs that a cache is to hold, and which of them a run must compute or repeat."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from zoo._loader.grouped import ranks_of_groups
from zoo._rows.recipe import Sample
from zoo._stored.cached.compute import EMPTY_CAPTION, Unit, Work
from zoo._stored.cached.contents import Contents
from zoo._stored.cached.functions import Function
from zoo._stored.cached.keys import Planned, Planner, Wanted, key_of_cells
from zoo._stored.cached.opening import CAPTIONS
from zoo._stored.cached.source import NOTHING, Draw, Source
from zoo._stored.cached.store import NO_BATCH, Computed, Entry
from zoo._stored.digest import Digester, digest_of
from zoo_core import OptionError
from zoo_kit.errors import suggestion

CAPTION_KEYS = (*CAPTIONS, "input_ids", "attention_mask")
"""The keys that depend on the caption alone."""


class Repetition(NamedTuple):
    """A stored batch of one function, to be computed again."""

    work: Work
    keys: dict[int, str]
    """By their places, the samples that are still needed. Others are filled with one of these."""

    @property
    def is_whole(self) -> bool:
        return len(self.keys) == len(self.work.units)


@dataclass
class Plan:
    sources: list[Source]
    functions: dict[str, Function]
    draws: int
    planned: list[Planned] = field(default_factory=list)
    """Each draw of each row, in the order of the table."""
    empty: Planned | None = None
    """The functions that read only the caption, on an empty one."""
    no_dropout: str | None = None
    """Why captions cannot be dropped, if they cannot."""

    def __post_init__(self) -> None:
        self._first_rows = [0, *accumulate(len(x.dataset.rows) for x in self.sources)]
        self._digester = Digester("\0")

    def add(self, planner: Planner, contents: Contents) -> None:
        """Add the rows of the next source."""
        first = len(self.planned)
        self.planned += planner.planned(self.draws, contents)
        intact = (x.draw for x in self.planned[first:] if x.wanted)
        draw = next(intact, None)
        if draw:
            self._refuse_unknown_keys(planner, draw)

    def _refuse_unknown_keys(self, planner: Planner, draw: Draw) -> None:
        source = planner.source
        cells = source.named(draw.cells)
        for function in self.functions.values():
            for key in function.keys:
                if not (key in cells or key in function.optional or planner.knows(key)):
                    known = [*source.dataset.builder.keys, *cells]
                    raise OptionError(
                        f"the function {function.name!r} reads {key!r}, which the samples of "
                        f"{'/'.join(source.names) or source.dataset.name} lack"
                        f"{suggestion(key, known)}; their keys are: {', '.join(known)}"
                    )

    def add_empty_caption(self) -> None:
        """Plan what `caption_dropout` needs."""
        examples: dict[int, Draw] = {}
        for draw, _, _ in self.planned:
            if draw.source not in examples and not draw.cells.keys().isdisjoint(CAPTIONS):
                examples[draw.source] = draw
        if not examples:
            self.no_dropout = "its rows have no caption"
            return
        cells: Sample = {}
        known: set[str] = set()
        for draw in examples.values():
            source = self.sources[draw.source]
            cells = _with_empty_caption(source, draw) | cells
            known.update(draw.cells, source.dataset.builder.keys)
        wanted = {}
        for name, function in self.functions.items():
            keys = {x for x in function.keys if x in known or x not in function.optional}
            if keys and keys <= cells.keys():
                wanted[name] = Wanted(key_of_cells(function, cells, self._digester), NOTHING)
        self.empty = Planned(Draw(min(examples), EMPTY_CAPTION, 0, 0, cells), wanted, None)

    def row_of(self, draw: Draw) -> int:
        """The number of a draw's row among those of all sources."""
        return self._first_rows[draw.source] + draw.row

    # What is stored

    @property
    def _with_empty(self) -> list[Planned]:
        return [*self.planned, self.empty] if self.empty else self.planned

    def key_of_tensor(self, draw: Draw, name: str) -> str | None:
        """The key of a cell that is a tensor, such as tokens. It is stored as outputs are."""
        cell = draw.cells[name]
        if not isinstance(cell, torch.Tensor):
            return None
        if name in self.sources[draw.source].dataset.builder.lists_as_tensors:
            return None
        return self._digester((name, cell))

    def tensors_of_cells(self) -> Iterator[Computed]:
        for draw, _, _ in self._with_empty:
            for name, cell in draw.cells.items():
                key = self.key_of_tensor(draw, name)
                if key:
                    yield Computed(name, key, NO_BATCH, {name: cell.contiguous().clone()})

    def keys(self) -> list[str]:
        return [x.key for planned in self._with_empty for x in planned.wanted.values()]

    def digest(self) -> str:
        return digest_of(" ".join(self.keys()))

    # What is to be done

    def missing(
        self, stored: Container[str], bad_rows: Container[int], *, each_once: bool = True
    ) -> list[Unit]:
        """The outputs that are not stored. With `each_once`, rows that share one do not repeat it.

        Those that need no file come first, and in units of their own, which no bad file can fail.
        """
        from_cells, from_files = [], []
        seen: set[str] = set()
        for draw, wanted, _ in self.planned:
            absent = {x: y for x, y in wanted.items() if y.key not in stored and y.key not in seen}
            if not absent or self.row_of(draw) in bad_rows:
                continue
            if each_once:
                seen.update(x.key for x in absent.values())
            light = {name: x for name, x in absent.items() if x.needs == NOTHING}
            if light:
                from_cells.append(Unit(draw, light))
            if len(light) < len(absent):
                from_files.append(Unit(draw, {x: y for x, y in absent.items() if x not in light}))
        return from_cells + from_files

    def share(self, units: list[Unit], rank: int, size: int) -> list[Unit]:
        """A rank's units. It gets whole files, so that a decoder goes on from window to window."""
        if size == 1 or not units:
            return units
        paths = pd.concat([x.dataset.rows.to_pandas(["path"])["path"] for x in self.sources])
        rows = [self.row_of(unit.draw) for unit in units]
        files, _ = pd.factorize(paths.iloc[rows])
        is_own = ranks_of_groups(np.bincount(files), size)[files] == rank
        return [unit for unit, own in zip(units, is_own.tolist()) if own]

    def repetitions(
        self, entries: Mapping[str, Entry], bad_rows: Collection[int]
    ) -> dict[str, Repetition]:
        """For each function that has stored outputs, the batch that `verify` repeats."""
        batches: dict[str, dict[tuple[int, int], dict[int, Unit]]] = defaultdict(dict)
        whole: dict[str, tuple[int, int]] = {}
        for draw, wanted, _ in self.planned:
            if len(whole) == len(self.functions):
                break
            for name, own in wanted.items():
                entry = entries.get(own.key)
                if entry and name not in whole and self.row_of(draw) not in bad_rows:
                    seed, place, size, _ = entry.provenance
                    units = batches[name].setdefault((seed, size), {})
                    units[place] = Unit(draw, {name: own})
                    if len(units) == size:
                        whole[name] = seed, size
        empty, wanted, _ = self.empty or (None, {}, None)
        for name, own in wanted.items():
            if empty and name not in batches and own.key in entries:  # It alone would be stale.
                batches[name][entries[own.key].provenance.seed, 1] = {0: Unit(empty, {name: own})}
        repetitions = {}
        for name, of_function in batches.items():
            seed, size = whole.get(name) or next(iter(of_function))
            units = of_function[seed, size]
            filler = next(iter(units.values()))
            work = Work([units.get(place, filler) for place in range(size)], size, seed)
            keys = {place: unit.wanted[name].key for place, unit in units.items()}
            repetitions[name] = Repetition(work, keys)
        return repetitions


def _with_empty_caption(source: Source, like: Draw) -> Sample:
    """Return the keys of a sample that depend on its caption alone, for an empty one."""
    row = source.dataset.rows[like.row]
    row |= {key: "" for key in CAPTIONS if key in row}
    cells = source.cells(row, like.row, like.identity, 0)
    cells = {key: cell for key, cell in cells.items() if key in CAPTION_KEYS}
    for stored in source.stored:
        cells |= stored.loaded(stored.empty_caption)
    return cells | {key: "" for key in CAPTIONS if key in cells}
