"""`zoo.check`."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from zoo import _overrides
from zoo import _parallel as parallel
from zoo._check.files import Examiner, Finding, Hasher, Use
from zoo._check.report import Report, summary
from zoo._dataset import ClipDataset
from zoo._load import described
from zoo._problems import Problem
from zoo._recipe import FAULT, Recipe
from zoo._request import Request
from zoo._selection import files_of
from zoo_core import MetadataError, OptionError, ZooWarning
from zoo_core._errors import without_secrets
from zoo_plugins import _storage as storage

_SPLITS = ("test", "val", "train")
"""Of identical files the first is kept, so it is training that loses a copy."""

Loaded = dict[str, tuple[ClipDataset, Recipe]]


def check(
    name: str,
    root: storage.PathLike,
    *,
    quick: bool = False,
    timeout: float = parallel.PATIENCE_SECONDS,
    workers: int | None = None,
    ray: bool | str | None = None,
    progress: parallel.Progress | None = None,
    **options: Any,
) -> Report:
    """Decode every file of a dataset, and report what is wrong with the files and the rows.

    Without a `split` among the `options`, every split is checked. `quick` reads only indexes. A
    file counts as hung after `timeout` seconds without progress. `ray` is `True` or a cluster's
    address. `progress` is called with the numbers of files done and in all.
    """
    runner = parallel.Runner(workers, ray, progress, timeout)
    request = Request.checked(name, root, options)
    request = replace(
        request, common=replace(request.common, missing="unchecked", on_error="raise")
    )
    with request.access(), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", ".*captions are empty", ZooWarning
        )  # Each is listed below.
        checked, others = _splits(request)
        uses = _uses(checked)
        elsewhere = _uses(others)
    datasets = [dataset._on_one_thread() for dataset, _ in checked.values()]
    pipeline = datasets[0]._maker.pipeline

    examiner = Examiner(datasets, _overrides.clip_length(request, pipeline.sampler), quick)
    problems, facts = [], []
    for path, finding in zip(uses, runner.map(examiner, list(uses.items()))):
        if isinstance(finding, parallel.Lost):
            finding = Finding([Problem.lost(path, finding)])
        problems += finding.problems
        facts += [finding.facts] if finding.facts else []
    if not quick:
        unread = {
            problem.path for problem in problems if problem.kind not in ("too-short", "metadata")
        }
        splits = {path: list(checked)[found[0].dataset] for path, found in uses.items()}
        splits |= {path: list(others)[found[0].dataset] for path, found in elsewhere.items()}
        splits = {path: split for path, split in splits.items() if path not in unread}
        problems += _duplicates(splits, set(uses), Hasher(pipeline.opener), runner)
    problems += (problem for dataset in datasets for problem in _of_rows(dataset))
    totals = summary(dict(zip(checked, datasets)), len(uses), facts)
    return Report(name, without_secrets(request.root), sorted(set(problems)), totals)


def _splits(request: Request) -> tuple[Loaded, Loaded]:
    """The splits to check, and those to look for identical files in."""
    asked = described(request, lenient=True)
    found: Loaded = {}
    names_a_table = any(key in request.own for key in ("annotations", "metadata"))
    for split in _SPLITS if "split" in request.options and not names_a_table else ():
        try:
            other = described(replace(request, own={**request.own, "split": split}), lenient=True)
        except OptionError:  # It has no such split.
            continue
        except MetadataError:
            if not request.own.get("split"):
                raise
            continue  # Another split's table is no concern of this run.
        if all(other[0]._identity != dataset._identity for dataset, _ in found.values()):
            found[split] = other
    if given := request.own.get("split"):
        return {given: asked}, {
            n: x for n, x in found.items() if x[0]._identity != asked[0]._identity
        }
    is_one_of_several = len(found) > 1 and any(
        x[0]._identity == asked[0]._identity for x in found.values()
    )
    return (found, {}) if is_one_of_several else ({"all": asked}, found)


def _uses(loaded: Loaded) -> dict[str, list[Use]]:
    uses = defaultdict(list)
    for number, (dataset, recipe) in enumerate(loaded.values()):
        maker = dataset._maker
        files, owners = files_of(dataset._rows, recipe, maker.root, maker.pipeline.opener.locate)
        for path, row in zip(files, owners.tolist()):
            uses[path].append(Use(number, row))
        for path in maker.still_rows.column("path") if maker.still_rows else ():
            uses[path].append(Use(number, None))
    return uses


def _duplicates(
    splits: dict[str, str], checked: set[str], hasher: Hasher, runner: parallel.Runner
) -> Iterator[Problem]:
    """Only files of equal size are read. Of each set of identical ones, one is not reported."""
    with hasher.opener.access():
        sizes = {
            path: v.size for path, v in zip(splits, storage.versions(list(splits))) if v and v.size
        }
    counts = Counter(sizes.values())
    paths = [path for path, size in sizes.items() if counts[size] > 1]
    groups = defaultdict(list)
    for path, digest in zip(paths, runner.map(hasher, paths) if paths else ()):
        if isinstance(digest, str):
            groups[digest].append(path)
    rank = {split: position for position, split in enumerate(_SPLITS)}
    for group in groups.values():
        kept, *copies = sorted(group, key=lambda p: (p in checked, rank.get(splits[p], 0), p))
        for path in checked.intersection(copies):
            across = f", which is in the split {splits[kept]}" * (
                splits[kept] != splits[path] and splits[kept] in rank
            )
            yield _problem(path, "duplicate", f"it has the same bytes as {kept}{across}")


def _of_rows(dataset: ClipDataset) -> Iterator[Problem]:
    rows = dataset._rows
    paths = rows.column("path")
    faults = rows.column(FAULT) if FAULT in rows.names else [""] * len(rows)
    if "label" in rows.names:
        lacking = [_is_blank(label) or str(label) == "-1" for label in rows.column("label")]
        for path, lacks in (
            zip(paths, lacking) if not all(lacking) else ()
        ):  # A test split has none.
            if lacks:
                yield _problem(path, "no-label", "its row has no label")
    for column in {"caption", "prompt"}.intersection(rows.names):
        for path, caption, fault in zip(paths, rows.column(column), faults):
            if _is_blank(caption):
                yield _problem(path, "no-caption", fault or f"its {column} is empty")


def _is_blank(cell: object) -> bool:
    if isinstance(cell, list):
        return all(map(_is_blank, cell))
    return cell is None or (isinstance(cell, float) and cell != cell) or not str(cell).strip()


def _problem(path: str, kind: str, cause: str) -> Problem:
    return Problem(storage.without_signature(path), kind, without_secrets(f"{path}: {cause}"))
