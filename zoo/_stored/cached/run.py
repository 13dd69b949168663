"""`zoo.cache` and `zoo.annotate`."""

from collections.abc import Mapping
from contextlib import ExitStack
from os.path import realpath
from typing import Any, Literal

import numpy as np
import torch

from zoo._dataset.dataset import Dataset
from zoo._dataset.load import load
from zoo._dataset.mix import Mix
from zoo._loader.device import checked_device
from zoo._processes.progress import Progress
from zoo._processes.team import joined_team
from zoo._stored.cached.compute import Computer
from zoo._stored.cached.folder import Folder
from zoo._stored.cached.functions import Function, Given, checked_functions
from zoo._stored.cached.opening import StoredOutputs, annotated
from zoo._stored.cached.plan import CAPTION_KEYS, Plan
from zoo._stored.cached.source import Source
from zoo._stored.cached.update import Settings, Update
from zoo._stored.sources import checked_out
from zoo_core import DecodeError, OptionError
from zoo_kit import check, files
from zoo_kit.check import Count, CountOrZero
from zoo_kit.errors import warn


def cache(
    dataset: Dataset,
    functions: Mapping[str, Given],
    out: files.PathLike,
    *,
    version: str | Mapping[str, str] = "",
    draws: Count = 1,
    verify: bool = True,
    batch_size: Count = 1,
    num_workers: CountOrZero = 0,
    device: str | int | torch.device | None = None,
    ray: bool | str | None = None,
    progress: Progress | Literal[False] | None = None,
) -> Dataset:
    """Run functions over a dataset once, store their outputs in `out`, and load them as `cache`.

    A function's parameters name the keys of the batch that it reads. Called again, it computes
    only the outputs whose inputs or `version` have changed. `verify` first repeats one stored batch,
    to notice a changed model. `draws` is the number of random draws that are stored for each row.
    `device` is where the batches are moved. `ray` is `True` or a cluster's address. `progress` is
    called with the rows done and in all, in place of the display on stderr.
    """
    return _run("zoo.cache", locals())


def annotate(
    dataset: Dataset,
    functions: Mapping[str, Given],
    out: files.PathLike,
    *,
    version: str | Mapping[str, str] = "",
    draws: Count = 1,
    verify: bool = True,
    batch_size: Count = 1,
    num_workers: CountOrZero = 0,
    device: str | int | torch.device | None = None,
    ray: bool | str | None = None,
    progress: Progress | Literal[False] | None = None,
) -> Dataset:
    """Like `zoo.cache`, but return the dataset itself, still decoded, with the outputs added."""
    return _run("zoo.annotate", locals())


def _run(command: str, given: dict[str, Any]) -> Dataset:
    """Bring the folder up to date and open it, given the arguments of a call."""
    dataset, annotates = given["dataset"], command == "zoo.annotate"
    # The lock outlasts the team, so that every rank has committed and read before another run.
    with ExitStack() as lock, joined_team() as team:
        settings = _checked_settings(command, given)
        functions = checked_functions(given["functions"], given["version"])
        out, device = checked_out(command, given["out"]), _checked_device(given["device"], settings)
        _refuse_own_folder(dataset, out)
        if annotates:
            dataset.refuse_reserved(functions)
            _refuse_random_captions(dataset, functions)
        elif any(map(_drops_captions, dataset.sources)):
            warn(
                "a cache holds every caption, and the caption_dropout of its source does not carry "
                "over; pass caption_dropout to zoo.load('cache', ...)"
            )
        leaves = dataset.leaves(0) if isinstance(dataset, Mix) else [((), dataset, 0)]
        sources = [Source(_with_every_caption(source), names) for names, source, _ in leaves]
        plan = Plan(sources, functions, int(given["draws"]))
        folder = Folder(command, out, team, lock)
        update = Update(settings, plan, Computer(sources, functions, device), folder, team)
        update.run()

        is_kept = np.ones(dataset.row_count, bool)
        is_kept[list(update.failures)] = False
        failures = [update.failures[row] for row in sorted(update.failures)]
        if not is_kept.any():
            first = failures[0].message
            raise DecodeError(f"none of the {len(is_kept):,} rows could be loaded: {first}")
        team.on_first_rank(lambda: folder.finish(dataset, plan, is_kept))
        result = annotated(dataset, out, is_kept) if annotates else load("cache", out)
    result.failures = failures
    if failures and team.rank == 0:
        left_out = f"{len(failures):,} row(s) could not be loaded, and are left out"
        warn(f"{left_out}; the next run tries them again: {failures[0].message}")
    return result


def _checked_settings(command: str, given: dict[str, Any]) -> Settings:
    dataset, progress = given["dataset"], given["progress"]
    if not isinstance(dataset, Dataset):
        raise OptionError(
            f"{command} takes a dataset from zoo.load or zoo.mix, not a "
            f"{type(dataset).__name__}; dataset.select(rows) takes the place of a Subset"
        )
    if not dataset.row_count:
        raise OptionError(f"{command} needs a dataset with rows, and this one is empty")
    check.arguments(cache, {x: given[x] for x in ("draws", "verify", "batch_size", "num_workers")})
    if not (progress is None or progress is False or callable(progress)):
        raise OptionError(f"progress must be a function, or False, not {progress!r}")
    batch_size, num_workers = int(given["batch_size"]), int(given["num_workers"])
    return Settings(command, bool(given["verify"]), batch_size, num_workers, given["ray"], progress)


def _checked_device(
    device: str | int | torch.device | None, settings: Settings
) -> torch.device | None:
    if device is None:
        return None
    if settings.ray:  # This machine need not have the device.
        return torch.device(device)
    return checked_device(device)


def _refuse_own_folder(dataset: Dataset, out: str) -> None:
    for source in dataset.sources:
        for field in source.builder.aligned.values():
            if isinstance(field, StoredOutputs) and realpath(field.root) == realpath(out):
                raise OptionError(
                    f"the dataset reads outputs from {out}, which this call would remove; give "
                    "another out, or pass all functions in one call on their source"
                )


def _refuse_random_captions(dataset: Dataset, functions: Mapping[str, Function]) -> None:
    """An annotated sample chooses its caption anew, so an output would be that of another one."""
    if any(source.origin.option("caption") == "random" for source in dataset.sources):
        for name, function in functions.items():
            if not set(function.keys).isdisjoint(CAPTION_KEYS):
                raise OptionError(
                    f"the function {name!r} reads the caption, which caption='random' chooses anew "
                    "for each sample; load with caption='each', or use zoo.cache with draws="
                )


def _drops_captions(source: Dataset) -> bool:
    return bool(source.origin.option("caption_dropout"))


def _with_every_caption(source: Dataset) -> Dataset:
    """A caption that was dropped here would stay dropped in every epoch."""
    return source.with_options(caption_dropout=0) if _drops_captions(source) else source
