"""`zoo.check`: finds all that would go wrong in a run, before it starts."""

import json
import statistics
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import compress
from typing import Any

from zoo._dataset.dataset import Dataset
from zoo._dataset.load import Given, build, requests_of
from zoo._dataset.translate import clip_length
from zoo._processes import parallel
from zoo._processes.progress import Progress
from zoo._processes.worker import WorkerLost
from zoo._request.request import Request
from zoo._rows.exclude import IdleExclusion
from zoo._rows.problems import REPORT_VERSION, ROW_KINDS, Problem, problem_with, warn_of_files
from zoo._rows.recipe import FAULT
from zoo._sample.conversation import conversation_column
from zoo._tools.duplicates import duplicates
from zoo._tools.examine import Examiner, Finding
from zoo._tools.leaks import LeakFinder, Use
from zoo.layouts._captions import EmptyCaptions
from zoo_core import MetadataError, OptionError
from zoo_core._errors import without_secrets
from zoo_kit import files
from zoo_kit.cells import is_blank

_SPLITS = ("test", "val", "train")
"""Of duplicates, the one in the earliest of these is kept."""

Splits = dict[str, Dataset]


@dataclass(frozen=True, repr=False)
class Report:
    """What `check` found. Give it to `zoo.load` as `exclude=` to drop the bad files and rows."""

    dataset: str
    root: str
    problems: list[Problem]
    summary: dict[str, Any]

    def to_json(self) -> str:
        return json.dumps({"version": REPORT_VERSION, **asdict(self)}, indent=1)

    def __repr__(self) -> str:
        kinds = Counter(problem.kind for problem in self.problems).most_common()
        found = ", ".join(f"{count:,} {kind}" for kind, count in kinds) or "no problems"
        return f"<check of {self.dataset}: {self.summary['files']:,} files, {found}>"


def check(
    name: Given,
    root: files.PathLike | None = None,
    *,
    quick: bool = False,
    timeout: float = parallel.TIMEOUT_SECONDS,
    workers: int | None = None,
    ray: bool | str | None = None,
    progress: Progress | None = None,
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
    others: Splits = {}
    if isinstance(name, Dataset):
        checked, min_frames, problems = {}, {}, []
        for source, dataset in name.by_name().items():
            split = source or requests[source].own.get("split") or "all"
            checked[split] = dataset.without_windows()
            min_frames[split] = _min_frames(requests[source], dataset)
            problems += dataset.archive_problems
    else:
        checked, others, problems = _load_splits(requests[""])
        min_frames = {split: _min_frames(requests[""], x) for split, x in checked.items()}
    checked = {split: dataset.on_one_thread() for split, dataset in checked.items()}

    uses = _uses(checked)
    leaks = None if quick else _leak_finder(others | checked)
    compared = _uses(leaks.splits) if leaks else {}
    jobs = [(path, rows, compared.get(path, [])) for path, rows in uses.items()]
    findings = []
    examiner = Examiner(checked, min_frames, quick, leaks)
    for path, finding in zip(uses, runner.map(examiner, jobs)):
        if isinstance(finding, WorkerLost):
            finding = Finding([problem_with(path, finding.kind, finding.cause)])
        findings.append(finding)
        problems += finding.problems
    warn_of_files([notice for finding in findings for notice in finding.notices])

    if not quick:
        unread = {problem.path for problem in problems if problem.kind not in ROW_KINDS}
        readable = {path: x for path, x in (uses | _uses(others)).items() if path not in unread}
        problems += duplicates(readable, set(uses), checked | others, _SPLITS, runner)
    if leaks:
        problems += _near_duplicates(leaks, dict(zip(uses, findings)), compared, problems, runner)
    for split, dataset in checked.items():
        problems += _missing_annotations(dataset, split)
        problems += _bad_conversations(dataset)

    # The captions of one short clip are several rows with one problem.
    distinct = {(x.path, x.kind, x.row or x.message): x for x in reversed(problems)}
    title, place = "mix", ""
    if "" in requests:
        title, place = requests[""].entry.name, without_secrets(requests[""].root)
    return Report(title, place, sorted(distinct.values()), _summary(checked, findings))


def _min_frames(request: Request, dataset: Dataset) -> int:
    """The frames that a row must have. Short rows are reported unless the caller allows them."""
    if request.given_common.get("short") == "allow":
        return 0
    return clip_length(request, dataset.builder.pipeline.sampler)


def _load_splits(request: Request) -> tuple[Splits, Splits, list[Problem]]:
    """Return the splits to check, those to look for duplicates in, and the problems of archives."""
    request = request.without_windows().with_common(missing="unchecked", on_error="raise")
    if isinstance(request.common.exclude, Iterator):  # Each split reads it again.
        request = request.with_common(exclude=list(request.common.exclude))
    with warnings.catch_warnings(record=True) as caught, request.access():
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", EmptyCaptions)  # Each is listed in the report.
        asked, found = _load_each_split(request)
        faults = files.current_access().faults
    for warning in {str(x.message): x for x in caught}.values():  # Splits may warn alike.
        warnings.warn(warning.message, stacklevel=3)
    problems = [problem_with(path, *fault) for path, fault in faults.items()]

    others = {split: x for split, x in found.items() if not _has_the_same_rows(x, asked)}
    if request.own.get("split"):
        return {request.own["split"]: asked}, others, problems
    is_one_of_several = len(found) > 1 and len(others) < len(found)
    if is_one_of_several:
        return found, {}, problems
    return {"all": asked}, found, problems


def _load_each_split(request: Request) -> tuple[Dataset, Splits]:
    """Load the dataset that was asked for, and each distinct one of its usual splits."""
    refusals: list[IdleExclusion | None] = []

    def load(request: Request) -> Dataset:
        """It is enough that `exclude` fits one of the splits."""
        try:
            dataset, refusal = build(request, keep_faulty=True), None
        except IdleExclusion as error:
            dataset, refusal = build(request.with_common(exclude=None), keep_faulty=True), error
        refusals.append(refusal)
        return dataset

    asked = load(request)
    found: Splits = {}
    names_a_table = any(key in request.own for key in ("annotations", "metadata"))
    has_splits = "split" in request.options and not names_a_table
    for split in _SPLITS if has_splits else ():
        try:
            dataset = asked
            if split != request.values["split"]:
                dataset = load(replace(request, own={**request.own, "split": split}))
        except OptionError:  # It has no such split.
            continue
        except MetadataError:
            if not request.own.get("split"):
                raise
            continue  # A fault in a split that was not asked for does not matter.
        if not any(_has_the_same_rows(dataset, other) for other in found.values()):
            found[split] = dataset
    if refusals[0] and all(refusals):
        raise refusals[0]
    return asked, found


def _has_the_same_rows(one: Dataset, other: Dataset) -> bool:
    return one.identity == other.identity and one.row_digest == other.row_digest


def _leak_finder(datasets: Splits) -> LeakFinder | None:
    """Only splits are compared: the sources of a mix may well share footage."""
    return LeakFinder.of({x: datasets[x].on_one_thread() for x in _SPLITS if x in datasets})


def _uses(splits: Splits) -> dict[str, list[Use]]:
    """For each file, the rows that name it."""
    uses = defaultdict(list)
    for split, dataset in splits.items():
        with dataset.builder.pipeline.opener.access():
            for path, rows, row in dataset.media_files():
                uses[path].append(Use(split, row if rows is dataset.rows else None))
    return uses


def _near_duplicates(
    leaks: LeakFinder,
    findings: dict[str, Finding],
    compared: dict[str, list[Use]],
    known: list[Problem],
    runner: parallel.Runner,
) -> list[Problem]:
    """Report footage that is also in another split, unless its file is dropped already."""
    dropped = {problem.path for problem in known if not problem.row}
    footage = []
    for path, finding in findings.items():
        if files.without_credentials(path) not in dropped:
            footage += finding.footage
    unseen = [(path, uses) for path, uses in compared.items() if path not in findings]
    if footage and unseen:
        for found in runner.map(leaks.read, unseen):
            if not isinstance(found, WorkerLost):
                footage += found
    return list(leaks.problems(footage, findings))


def _missing_annotations(dataset: Dataset, split: str) -> Iterator[Problem]:
    """Report the rows that lack a label or a caption, unless the split withholds them all."""
    rows = dataset.rows
    causes: dict[tuple[int, str], str] = {}
    if "label" in rows.names:
        lacking = [is_blank(label) or str(label) == "-1" for label in rows.column("label")]
        if not all(lacking):
            for number in compress(range(len(rows)), lacking):
                causes[number, "no-label"] = "its row has no label"
    faults = rows.column(FAULT) if FAULT in rows.names else [""] * len(rows)
    for column in sorted({"caption", "prompt"}.intersection(rows.names)):
        lacking = list(map(is_blank, rows.column(column)))
        is_withheld = split == "test" and all(lacking)
        for number in compress(range(len(rows)), lacking):
            if faults[number] or not is_withheld:
                causes[number, "no-caption"] = faults[number] or f"its {column} is empty"
    if causes:
        bad = rows.take([number for number, _ in causes])
        for ((_, kind), cause), path, row in zip(
            causes.items(), bad.column("path"), dataset.ids.of(bad)
        ):
            yield problem_with(path, kind, cause, row)


def _bad_conversations(dataset: Dataset) -> Iterator[Problem]:
    """Read the turns of every row, as one with no file is not examined."""
    column = conversation_column(dataset.builder)
    if column is None:
        return
    for number, row in enumerate(dataset.rows):
        try:
            with dataset.blaming(number):
                column.read_row(row)
        except MetadataError as error:
            yield dataset.problem(number, error)


def _summary(splits: Splits, findings: list[Finding]) -> dict[str, Any]:
    facts = [finding.facts for finding in findings if finding.facts]
    lengths = [fact["frames"] for fact in facts]
    spread: dict[str, Any] = {"min": min, "median": statistics.median, "max": max}
    summary = {
        "files": len(findings),
        "rows": {split: len(dataset.rows) for split, dataset in splits.items()},
        "sizes": _counted(fact["size"] for fact in facts),
        "rates": _counted(f"{fact['fps']:g}" for fact in facts if fact["fps"]),
        "codecs": _counted(fact["codec"] for fact in facts),
        "frames": {name: function(lengths) for name, function in spread.items() if lengths},
        "classes": {split: _classes(x) for split, x in splits.items() if "label" in x.rows.names},
    }
    different = _counted(cause for fact in facts for cause in fact["looks_different"])
    if different:
        summary["looks_different"] = different
    return summary


def _counted(values: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(values).items(), key=lambda pair: (-pair[1], pair[0])))


def _classes(dataset: Dataset) -> dict[str, int]:
    names = {-1: "no label", **dict(enumerate(dataset.classes or ()))}
    cells = dataset.rows.column("label")
    labels = (x for cell in cells for x in (cell if isinstance(cell, list) else [cell]))
    return _counted(names.get(x, str(x)) if isinstance(x, int) else str(x) for x in labels)
