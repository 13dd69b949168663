"""`zoo.export`."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from zoo._dataset.dataset import Dataset
from zoo._dataset.load import Given
from zoo._processes import parallel
from zoo._processes.progress import Progress
from zoo._rows.ids import portable_name
from zoo._rows.problems import Problem
from zoo._stored.digest import digest_of
from zoo._stored.exported.clips import Cutter, Piece
from zoo._stored.exported.folder import COMMAND, PIECES, WORK, Folder, Pieces
from zoo._stored.exported.metadata import Columns
from zoo._stored.exported.rows import Planned, Planner
from zoo._stored.job import Job, Task, refuse_outside_failures
from zoo._stored.prepared.prepare import Result
from zoo._stored.results import JournalLine
from zoo._stored.sources import earlier_manifest, refuse_overlap, sources_and_out
from zoo_core import DecodeError, OptionError
from zoo_core._registry import installed
from zoo_kit import check, files
from zoo_kit.errors import warn
from zoo_kit.readers import opening
from zoo_kit.writers import Example, Media

VERSION = 1
MANIFEST = ".zoo-export.json"
_TIMEOUT_SECONDS = 120


def export(
    dataset: Given,
    root: files.PathLike | None = None,
    out: files.PathLike | None = None,
    *,
    format: str = "folder",
    side: check.Count | None = None,
    fps: check.Positive | None = None,
    quality: Annotated[float, check.Rule(check.number, most=51)] = 18,
    workers: int | None = None,
    ray: bool | str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Write each row's own segment and crop as H.264 with its audio, for other tools.

    Call it as `export(dataset, out)`, or with a dataset's name, root and options as for `prepare`.
    `format` names a writer. `side` is the short side, and never enlarges. `fps` is the clips'
    rate; by default they keep their frames and times. `quality` is x264's CRF, where lower is
    better. `ray` is `True` or a cluster's address. `progress` is called with the numbers of clips
    done and in all. Called again, it encodes only what is new or has changed.
    """
    check.arguments(export, {"side": side, "fps": fps, "quality": quality})
    writer = installed().get("writers", format)
    write = writer.load()
    runner = parallel.Runner(workers, ray, progress, _TIMEOUT_SECONDS)
    sources, out = sources_and_out(COMMAND, dataset, root, out, options)
    sources = {name: source for name, source in sources.items() if len(source.rows)}
    if not sources:
        raise OptionError("export needs rows, and the dataset has none")
    earlier = _check_folder(out, sources.values())
    openers = {name: x.on_one_thread().builder.pipeline.opener for name, x in sources.items()}
    cutter = Cutter(openers, side and int(side), fps and float(fps), float(quality))
    rows, problems = _planned(sources)
    columns = Columns(sources)
    roots = sorted({digest_of(files.without_credentials(x.root)) for x in sources.values()})
    settings = {"side": cutter.side, "fps": cutter.fps, "quality": cutter.quality}
    manifest = {"version": VERSION, "format": writer.name, **settings, "roots": roots}

    folder = Folder(out)
    with folder.locked(), ExitStack() as stack:
        if earlier is None:
            folder.write(MANIFEST, _as_bytes(manifest, complete=False))
        inputs = _Inputs(out, sources, rows)
        stack.enter_context(inputs.job.locked())
        if earlier and set(roots).isdisjoint(earlier["roots"]) and inputs.are_all_new():
            raise OptionError(f"{out} holds an export of other files; give a new or empty folder")
        folder.write(MANIFEST, _as_bytes(manifest, complete=False))
        folder.drop_damaged()
        versions, unreadable = inputs.versions(replace(runner, progress=None))
        _refuse_outside_failures(out, [*problems, *unreadable], sources)

        rows = [x for x in rows if all((y.source, y.path) in versions for y in x.pieces)]
        job = Pieces(COMMAND, files.join(out, WORK), [PIECES], None)
        job.folder = folder
        stack.enter_context(job.locked())
        with closing(cutter):
            records, failed = job.run(cutter, _tasks(rows, versions, cutter, settings), runner)
        _refuse_outside_failures(out, failed, sources)
        problems = sorted({*problems, *unreadable, *failed})
        rows = [x for x in rows if all(piece.name in records for piece in x.pieces)]
        if not rows:
            raise DecodeError(f"none of the rows could be exported: {problems[0].message}")

        size = folder.publish(write(_examples(rows, records, columns, folder)), writer)
        job.drop_second_copies()
        job.keep_only({x.name: records[x.name] for row in rows for x in row.pieces})
        folder.write(MANIFEST, _as_bytes(manifest, complete=True, rows=len(rows)))
    if problems:
        skipped = sum(len(source.rows) for source in sources.values()) - len(rows)
        warn(f"{skipped:,} row(s) could not be read and are not exported: {problems[0].message}")
    return Result(out, sum(len(row.pieces) for row in rows), problems, size)


def _check_folder(out: str, sources: Iterable[Dataset]) -> dict[str, Any] | None:
    """Refuse a folder that is not for this export. Return the manifest of an earlier run."""
    for source in sources:
        refuse_overlap(out, source.root, has_pattern=bool(source.request.pattern))
    return earlier_manifest(COMMAND, out, MANIFEST, "the export", VERSION)


def _as_bytes(manifest: dict[str, Any], **more: Any) -> bytes:
    return json.dumps(manifest | more, indent=1).encode() + b"\n"


def _planned(sources: Mapping[str, Dataset]) -> tuple[list[Planned], list[Problem]]:
    found: list[Planned | Problem] = []
    for name, source in sources.items():
        with source.builder.pipeline.opener.access():
            found += Planner(name, source).rows()
    rows = [x for x in found if isinstance(x, Planned)]
    return rows, [x for x in found if isinstance(x, Problem)]


def _refuse_outside_failures(
    out: str, problems: list[Problem], sources: Mapping[str, Dataset]
) -> None:
    policies = [source.request.common.missing for source in sources.values()]
    missing = "unchecked" if "unchecked" in policies else policies[0]
    refuse_outside_failures(COMMAND, out, problems, missing)


class _Inputs:
    """The job that tells whether source files have changed. It hashes a file once for all its rows."""

    def __init__(self, out: str, sources: Mapping[str, Dataset], rows: list[Planned]) -> None:
        self._tasks: dict[tuple[str, str], Task[str]] = {}
        settings = {}
        for piece in (piece for row in rows for piece in row.pieces):
            if (piece.source, piece.path) not in self._tasks:
                source = sources[piece.source]
                name = digest_of(f"{piece.source} {portable_name(piece.path, source.root)}")
                self._tasks[piece.source, piece.path] = Task(name, (piece.path,), None, piece.path)
                if files.is_url(piece.path):
                    settings[piece.source] = source.builder.pipeline.opener.settings
        chosen = next(iter(settings.values()), None)
        if any(other != chosen for other in settings.values()):
            raise OptionError(
                "the sources of this mix have different options for URLs; export each by itself"
            )
        self.job = Job(COMMAND, files.join(out, f"{WORK}/sources"), (), chosen)

    def are_all_new(self) -> bool:
        """Whether an earlier run had files, and none of them is among these."""
        tasks = list(self._tasks.values())
        return bool(self.job.records) and not self.job.has_seen_sources_of(tasks)

    def versions(self, runner: parallel.Runner) -> tuple[dict[tuple[str, str], str], list[Problem]]:
        """Return a text for each readable file that changes with its content, and the problems."""
        records, problems = self.job.run(_reach, list(self._tasks.values()), runner)
        self.job.remove_leftovers()
        unknown = str(time.time_ns())  # Nothing shows that such a file is unchanged.
        found = {place: records.get(task.name) for place, task in self._tasks.items()}
        versions = {place: x.hashes[0] or x.stamps[0] or unknown for place, x in found.items() if x}
        return versions, problems


def _reach(path: str, folder: Path) -> None:
    """Fail if a file cannot be opened, before the clips that were made from it are given up."""
    with opening(path):
        if not files.is_folder(path):
            files.open_binary(path).close()


@dataclass(frozen=True)
class _PieceTask(Task[Piece]):
    """It has no sources of its own: the version of its file is among its options."""

    @property
    def blamed_path(self) -> str:
        return self.work.path


def _tasks(
    rows: list[Planned],
    versions: Mapping[tuple[str, str], str],
    cutter: Cutter,
    settings: Mapping[str, Any],
) -> Sequence[Task[Piece]]:
    """Return a task for each piece, in an order in which each file is read from start to end."""
    pieces = {piece.name: piece for row in rows for piece in row.pieces}

    def place(piece: Piece) -> tuple[str, float]:
        return piece.path, (piece.cut.frames or piece.cut.seconds or [0])[0]

    tasks = []
    for piece in sorted(pieces.values(), key=place):
        opener, cut = cutter.openers[piece.source], piece.cut
        rate = opener.folder_fps
        options = {
            "version": VERSION,
            "file": versions[piece.source, piece.path],
            "cut": [cut.may_be_cut and bool(cut.seconds), cut.first_number],
            "reader": opener.reader,
            "background": opener.picture.background,
            "folder_fps": str(rate(piece.path) if callable(rate) else rate),
            **settings,
        }
        tasks.append(_PieceTask(piece.name, (), options, piece))
    return tasks


def _examples(
    rows: list[Planned], records: Mapping[str, JournalLine], columns: Columns, folder: Folder
) -> list[Example]:
    def media(piece: Piece) -> Media:
        return folder.media(records[piece.name])

    examples = []
    for row in rows:
        metadata = columns.of_row(row.source, row.number, records[row.main.name].value)
        others = {
            name: list(map(media, cell)) if isinstance(cell, list) else media(cell)
            for name, cell in row.others.items()
        }
        caption = columns.caption_in(metadata)
        examples.append(Example(row.key, media(row.main), caption, metadata, others))

    # Rows that differ only in their cells are numbered by those, so that their order has no effect.
    by_key = defaultdict(list)
    for position, example in enumerate(examples):
        by_key[example.key].append(position)
    for key, positions in by_key.items():
        if len(positions) > 1:
            positions.sort(key=lambda position: json.dumps(examples[position].metadata))
            for number, position in enumerate(positions[1:], 2):
                examples[position] = replace(examples[position], key=f"{key}-{number}")
    return examples
