"""`zoo.check`."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

from zoo._dataset.build import build
from zoo._dataset.dataset import Dataset
from zoo._dataset.overrides import clip_length
from zoo._dataset.recipe import FAULT
from zoo._dataset.request import Request
from zoo._dataset.requests import Given, requests_of
from zoo._processes import parallel
from zoo._processes.child import WorkerLost
from zoo._rows.cells import is_blank
from zoo._rows.exclude import IdleExclusion
from zoo._rows.problems import Problem, problem_with
from zoo._sample.fetch import Kind
from zoo._tools.check.files import Examiner, Finding, Hasher, Use
from zoo._tools.check.report import Report, summary
from zoo.layouts._captions import EmptyCaptions
from zoo_core import MetadataError, OptionError
from zoo_core._errors import without_secrets
from zoo_kit import files
from zoo_kit.errors import warn

_SPLITS = ("test", "val", "train")
"""Of identical files, the one in the earliest of these is kept."""

Splits = dict[str, Dataset]


def check(
    name: Given,
    root: files.PathLike | None = None,
    *,
    quick: bool = False,
    timeout: float = parallel.TIMEOUT_SECONDS,
    workers: int | None = None,
    ray: bool | str | None = None,
    progress: parallel.Progress | None = None,
    **options: Any,
) -> Report:
    """Decode every file of a dataset, and report what is wrong with the files and the rows.

    `name` may also be a loaded dataset or a mix, with no `root`.

    Without a `split` among the `options`, every split is checked. `quick` reads only indexes. A
    file counts as hung after `timeout` seconds without progress. `ray` is `True` or a cluster's
    address. `progress` is called with the numbers of files done and in all. A dataset's option
    that has the name of one of these goes in `options={...}`.
    """
    runner = parallel.Runner(workers, ray, progress, timeout)
    requests = requests_of(name, root, options)
    checked: Splits = {}
    uses: dict[str, list[Use]] = defaultdict(list)
    elsewhere: dict[str, list[Use]] = {}
    min_frames: dict[str, int] = {}
    problems: list[Problem] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", EmptyCaptions)  # Each is listed in the report.
        for source, request in requests.items():
            request = request.without_windows().with_common(missing="unchecked", on_error="raise")
            with request.access():
                own, others = _splits(request, source)
                for path, found in _uses(own).items():
                    uses[path] += found
                checked, elsewhere = checked | own, elsewhere | _uses(others)
                faults = files.current_access().faults.items()
                problems += (problem_with(path, *fault) for path, fault in faults)
            allows_short = request.given_common.get("short") == "allow"
            for split, loaded in own.items():
                sampler = loaded.builder.pipeline.sampler
                min_frames[split] = 0 if allows_short else clip_length(request, sampler)
    for warning in {str(x.message): x for x in caught}.values():  # A split may be loaded twice.
        warnings.warn(warning.message, stacklevel=2)
    checked = {split: loaded.on_one_thread() for split, loaded in checked.items()}
    pipeline = next(iter(checked.values())).builder.pipeline

    examiner = Examiner(checked, min_frames, quick)
    facts = []
    notices: defaultdict[Kind, list[str]] = defaultdict(list)
    for path, finding in zip(uses, runner.map(examiner, list(uses.items()))):
        if isinstance(finding, WorkerLost):
            finding = Finding([problem_with(path, finding.kind, finding.cause)])
        problems += finding.problems
        facts += [finding.facts] if finding.facts else []
        for kind, message in finding.notices.items():
            notices[kind].append(message)
    for first, *others_alike in notices.values():
        warn(first + f" ({len(others_alike) + 1:,} files are like this)" * bool(others_alike))
    if not quick:
        unread = {x.path for x in problems if x.kind not in ("too-short", "metadata")}
        splits = {path: x[0].split for path, x in (uses | elsewhere).items() if path not in unread}
        problems += _duplicates(splits, set(uses), Hasher(pipeline.opener), runner)
    problems += (
        problem for split, loaded in checked.items() for problem in _of_rows(loaded, split)
    )
    totals = summary(checked, len(uses), facts)
    title, place = (request.entry.name, request.root) if "" in requests else ("mix", "")
    return Report(title, without_secrets(place), sorted(set(problems)), totals)


def _splits(request: Request, source: str) -> tuple[Splits, Splits]:
    """The splits to check, and those to look for identical files in."""
    given = request.own.get("split")
    if request.chosen:
        return {source or given or "all": build(request, keep_faulty=True)}, {}
    if isinstance(request.common.exclude, Iterator):  # Each split reads it again.
        request = request.with_common(exclude=list(request.common.exclude))
    refusals: list[IdleExclusion | None] = []

    def built(request: Request) -> Dataset:
        """It is enough that `exclude` fits one of the splits."""
        try:
            loaded, refusal = build(request, keep_faulty=True), None
        except IdleExclusion as error:
            loaded, refusal = build(request.with_common(exclude=None), keep_faulty=True), error
        refusals.append(refusal)
        return loaded

    asked = built(request)
    found: Splits = {}
    names_a_table = any(key in request.own for key in ("annotations", "metadata"))
    for split in _SPLITS if "split" in request.options and not names_a_table else ():
        try:
            other = built(replace(request, own={**request.own, "split": split}))
        except OptionError:  # It has no such split.
            continue
        except MetadataError:
            if not given:
                raise
            continue  # A fault in a split that was not asked for does not matter.
        if all(other.identity != loaded.identity for loaded in found.values()):
            found[split] = other
    if refusals[0] and all(refusals):
        raise refusals[0]
    others = {split: other for split, other in found.items() if other.identity != asked.identity}
    if given:
        return {given: asked}, others
    is_one_of_several = len(found) > 1 and len(others) < len(found)
    return (found, {}) if is_one_of_several else ({"all": asked}, found)


def _uses(splits: Splits) -> dict[str, list[Use]]:
    uses = defaultdict(list)
    for split, loaded in splits.items():
        for path, rows, row in loaded.media_files():
            uses[path].append(Use(split, row if rows is loaded.rows else None))
    return uses


def _duplicates(
    splits: dict[str, str], checked: set[str], hasher: Hasher, runner: parallel.Runner
) -> Iterator[Problem]:
    """Only files of equal size are read. Of each set of identical ones, one is not reported."""
    with hasher.opener.access():
        versions = files.fingerprints(list(splits))
    sizes = {path: x.size for path, x in zip(splits, versions) if x and x.size}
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
            is_a_leak = splits[kept] != splits[path] and splits[kept] in rank
            where = f", which is in the split {splits[kept]}" * is_a_leak
            yield problem_with(path, "duplicate", f"it has the same bytes as {kept}{where}")


def _of_rows(loaded: Dataset, split: str) -> Iterator[Problem]:
    rows = loaded.rows
    paths = rows.column("path")
    faults = rows.column(FAULT) if FAULT in rows.names else [""] * len(rows)
    if "label" in rows.names:
        lacking = [is_blank(label) or str(label) == "-1" for label in rows.column("label")]
        for path in () if all(lacking) else compress(paths, lacking):  # A test split has none.
            yield problem_with(path, "no-label", "its row has no label")
    for column in {"caption", "prompt"}.intersection(rows.names):
        lacking = list(map(is_blank, rows.column(column)))
        is_withheld = split == "test" and all(lacking)
        for path, is_lacking, fault in zip(paths, lacking, faults):
            if is_lacking and (fault or not is_withheld):
                yield problem_with(path, "no-caption", fault or f"its {column} is empty")
