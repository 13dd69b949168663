"""A cache's folder during a run, written in an order that a kill at any moment does not harm."""

from contextlib import ExitStack

import numpy as np

from zoo._dataset.dataset import Dataset
from zoo._processes.team import Team
from zoo._stored.cached import layout
from zoo._stored.cached.contents import Contents
from zoo._stored.cached.layout import Manifest
from zoo._stored.cached.plan import Plan
from zoo._stored.cached.store import Store
from zoo._stored.cached.table import table_of
from zoo._stored.results import Results
from zoo._stored.sources import refuse_other_data
from zoo_core import OptionError


class Folder:
    """All ranks commit to the folder. Only rank 0 locks it, and calls `begin` and `finish`."""

    def __init__(self, command: str, out: str, team: Team, lock: ExitStack) -> None:
        self.out = out
        self._results = Results(command, out, [layout.SHARDS], team.rank)
        mark = team.on_first_rank(lambda: self._take(lock))
        if not self._results.has_mark(mark):
            raise OptionError(
                f"rank {team.rank} does not see what rank 0 wrote to {out}; out must be one folder "
                "that all ranks share"
            )
        if team.rank:
            self._results.read_journal()
        self.contents, self.store = Contents(self._results), Store(self._results)

    def _take(self, lock: ExitStack) -> str:
        """Lock the folder, drop the results that are damaged, and leave a mark for other ranks."""
        refuse_other_data(self.out, lambda: Manifest.under(self.out))
        results = self._results
        lock.enter_context(results.locked())
        if not Manifest.under(self.out):
            self._mark_unfinished()
        results.records = {x: y for x, y in results.records.items() if results.is_intact(y)}
        results.write_journal(results.records)
        return results.new_mark()

    def begin(self, *, has_forgotten: bool) -> None:
        """Keep readers out while outputs are computed."""
        self._mark_unfinished()
        if has_forgotten:  # After a kill, the next run must not take those outputs for verified.
            self._keep_only(set(self.store.entries))

    def finish(self, dataset: Dataset, plan: Plan, is_kept: np.ndarray) -> None:
        """Write the table and the manifest, and then remove all that those do not need."""
        store, needed = self.store, set(plan.keys())
        for computed in plan.tensors_of_cells():
            if computed.key not in needed and computed.key not in store.entries:
                store.add(computed)
            needed.add(computed.key)
        store.compact(needed)
        table, manifest = table_of(dataset, plan, store.entries, is_kept)
        if Manifest.under(self.out) != manifest:
            self._mark_unfinished()
        self._results.write(layout.TABLE, table)
        self._results.write(layout.MANIFEST, manifest.to_bytes())
        self._keep_only(needed)

    def _mark_unfinished(self) -> None:
        self._results.write(layout.MANIFEST, Manifest().to_bytes())

    def _keep_only(self, keys: set[str]) -> None:
        record = self.contents.record()
        self._results.keep_only({record.name: record, **self.store.lines_with(keys)})
