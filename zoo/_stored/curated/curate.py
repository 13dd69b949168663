"""`zoo.curate`."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa

from zoo._clip.opener import Opener
from zoo._clip.plan import Cut, require_rate, row_frames, row_view
from zoo._clip.video import Video
from zoo._dataset.dataset import Dataset
from zoo._dataset.load import Given
from zoo._processes import parallel
from zoo._processes.progress import Progress
from zoo._rows.ids import portable_name
from zoo._rows.problems import Problem
from zoo._rows.where import PROBED
from zoo._stored import columns, tables
from zoo._stored.curated import page
from zoo._stored.curated import shots as detection
from zoo._stored.curated.measuring import CROP, Measures
from zoo._stored.curated.reading import Found, Segment, shots_in
from zoo._stored.digest import Digester, digest_of
from zoo._stored.job import Job, Task, refuse_outside_failures
from zoo._stored.prepared.videos import CopyOpener
from zoo._stored.sources import earlier_manifest, sources_and_out
from zoo_core import DecodeError, MetadataError, OptionError
from zoo_kit import check, files
from zoo_kit.errors import warn
from zoo_kit.readers import Pixels

VERSION = 1
MANIFEST, TABLE, PAGE, THUMBNAILS = "zoo-curated.json", "shots.parquet", "shots.html", "thumbnails"
_TIMEOUT_SECONDS = 120
_THUMBNAIL_SIDE, _JPEG_QUALITY = 256, 70


def curate(
    name: Given,
    root: files.PathLike | None = None,
    out: files.PathLike | None = None,
    *,
    shots: bool = True,
    min_seconds: Annotated[float, check.Rule(check.number)] = 0.5,
    measures: Sequence[str] | None = None,
    workers: int | None = None,
    ray: bool | str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Decode each file of a dataset once, and return a table of its shots with their measures.

    The table is also `shots.parquet` in `out`, beside a page that shows it. Shots under
    `min_seconds` are dropped. With `shots=False` the rows are measured as they are. `measures`
    are names, by default all. `ray` is `True` or a cluster's address. `progress` is called with
    the numbers of files done and in all. Called again, it decodes only new and changed files.
    `name` may also be a loaded dataset, with no `root`.
    """
    check.arguments(curate, {"shots": shots, "min_seconds": min_seconds})
    chosen = Measures.named(measures)
    runner = parallel.Runner(workers, ray, progress, _TIMEOUT_SECONDS)
    sources, out = sources_and_out("curate", name, root, out, options)
    if len(sources) > 1:
        raise OptionError("curate gives paths under one root; call it on each source of the mix")
    (dataset,) = sources.values()
    if isinstance(dataset.builder.pipeline.opener, CopyOpener):
        raise OptionError(
            f"{dataset.root} is a prepared copy; curate its source, then prepare that"
        )
    earlier_manifest("curate", out, MANIFEST, "the table", VERSION)

    opener = dataset.on_one_thread().builder.pipeline.opener
    measurer = _Measurer(opener, chosen, bool(shots), float(min_seconds) if shots else 0)
    by_file = _rows_by_file(dataset)
    tasks = [measurer.task(dataset.root, path, rows.cuts) for path, rows in by_file.items()]
    job = Job("curate", out, [THUMBNAILS], opener.settings)
    with job.locked():
        job.write(MANIFEST, _manifest(complete=False))
        records, problems = job.run(measurer, tasks, runner)
        refuse_outside_failures("curate", out, problems, dataset.request.common.missing)
        if not records:
            cause = problems[0].message if problems else "its rows name no video"
            raise DecodeError(f"none of the {len(tasks):,} files could be read: {cause}")
        done = [(path, records.get(task.name)) for path, task in zip(by_file, tasks)]
        values = {path: record.value for path, record in done if record}
        found, row_problems = _table_of_shots(dataset, by_file, values)
        problems = sorted([*problems, *row_problems])

        measured = chosen.across(found)
        table = _with_source_columns(dataset, found["_row"].to_numpy(), measured)
        job.write(TABLE, _as_parquet(table))
        shown = pd.concat([measured, found.filter([page.BARS, *page.THUMBNAIL])], axis=1)
        job.write(PAGE, page.html(dataset.name, shown, out, len(problems)).encode())
        job.remove_leftovers()
        job.write(MANIFEST, _manifest(complete=True, problems=problems, root=dataset.root))
    if problems:
        first = problems[0].message
        warn(f"{len(problems):,} files or rows could not be read, and have no shots: {first}")
    return table


def _manifest(*, complete: bool, problems: Sequence[Problem] = (), root: str = "") -> bytes:
    unreadable = [asdict(x) | {"path": files.relative(x.path, root) or x.path} for x in problems]
    fields = {"version": VERSION, "complete": complete, "unreadable": unreadable}
    return json.dumps(fields, indent=1).encode() + b"\n"


class _Rows(NamedTuple):
    """The rows of one file."""

    cuts: list[Cut]
    """Each distinct one, in an order that does not depend on that of the rows."""
    numbers: list[list[int]]
    """For each cut, its rows."""


def _rows_by_file(dataset: Dataset) -> dict[str, _Rows]:
    """Group the rows by their first video. A row with none has no shots."""
    builder, digest = dataset.builder, Digester(dataset.root)
    if builder.timing:
        raise OptionError(
            f"each row of {dataset.name} names single frames, so it has no shots; curate its "
            "videos as the dataset video-folder"
        )
    found: dict[str, dict[str, tuple[Cut, list[int]]]] = {}
    for number, row in enumerate(dataset.rows):
        for path in builder.clip_files(row)[:1]:
            cut = builder.cut_of(row)
            found.setdefault(path, {}).setdefault(digest.text(cut), (cut, []))[1].append(number)
    by_file = {}
    for path, by_cut in found.items():
        pairs = [by_cut[key] for key in sorted(by_cut)]
        by_file[path] = _Rows([cut for cut, _ in pairs], [numbers for _, numbers in pairs])
    return by_file


class _File(NamedTuple):
    path: str
    cuts: list[Cut]
    thumbnails: str
    """The name of the file that holds a JPEG of each of its shots."""


@dataclass(frozen=True)
class _Measurer:
    """The function of the job. For each cut of a file it gives the shots, or what is wrong."""

    opener: Opener
    measures: Measures
    detects: bool
    min_seconds: float

    def task(self, root: str, path: str, cuts: list[Cut]) -> Task[_File]:
        name = portable_name(path, root)
        rate = self.opener.folder_fps
        options = {
            "version": VERSION,
            "cuts": cuts,
            "shots": self.detects and [detection.VERSION, self.min_seconds],
            "measures": self.measures.identity,
            "reader": self.opener.reader,
            "fps": rate(path) if callable(rate) else rate,
            **self.opener.picture.reader_options(),
        }
        key = digest_of(name)
        return Task(
            name, (path,), options, _File(path, cuts, f"{THUMBNAILS}/{key[:2]}/{key}.mjpeg")
        )

    def __call__(self, file: _File, folder: Path) -> list[Any]:
        path = folder / file.thumbnails
        path.parent.mkdir(parents=True)
        with self.opener.open(file.path) as video, path.open("wb") as thumbnails:
            require_rate(video, self.opener.folder_fps)
            if video.fault:
                raise video.fault
            results, segments = _segments(video, file.cuts)
            places = list(segments)
            options = {"detects": self.detects, "min_seconds": self.min_seconds}
            for found in shots_in(video, list(segments.values()), **options):  # type: ignore[arg-type]
                place = places[found.segment]
                values, frame = self._measured(video, segments[place], found)
                jpeg = _as_jpeg(frame)
                values |= zip(page.THUMBNAIL, (file.thumbnails, thumbnails.tell(), len(jpeg)))
                thumbnails.write(jpeg)
                results[place].append(values)
        return results

    def _measured(
        self, video: Video, segment: Segment, found: Found
    ) -> tuple[dict[str, Any], Pixels]:
        """Return the columns of a shot, and a frame from its middle."""
        frames, duration = found.frames, found.shot.duration
        subject = f"frames {frames.start} to {frames.stop} of {video.path}"
        values, shot = self.measures.of_shot(found.shot, subject)
        height, width = shot.frames[0].shape[:2]
        if CROP in values:
            values[page.BARS] = 1 - height * width / math.prod(segment.view.shape)
        box = values.pop(CROP, [0, width, 0, height])
        columns = {
            "frame_range": [frames.start, frames.stop],
            "duration": duration,
            "fps": video.info.fps if video.is_still else len(frames) / duration,
            "height": height,
            "width": width,
            CROP: _in_stored_pixels(box, video, segment),
        }
        return columns | values, shot.frames[len(shot.frames) // 2]


def _segments(video: Video, cuts: list[Cut]) -> tuple[list[Any], dict[int, Segment]]:
    """Return an empty list or an error for each cut, and the segments of the former by their places."""
    results: list[Any] = []
    segments = {}
    for place, cut in enumerate(cuts):
        try:
            if video.is_still:
                cut = Cut(box=cut.box)
            frames = row_frames(video.path, video.info, cut)
            segments[place] = Segment(frames, row_view(video.path, video.info, cut))
            results.append([])
        except MetadataError as error:
            results.append(str(error).removeprefix(f"{video.path}: "))
    return results, segments


def _in_stored_pixels(box: Sequence[int], video: Video, segment: Segment) -> list[int]:
    """Turn a box in a segment's frames to a row's `crop`, which counts the file's stored pixels."""
    info, view = video.info, segment.view
    height, width = info.stored_size or (info.height, info.width)
    columns = [round((view.columns.start + x) * width / info.width) for x in box[:2]]
    rows = [round((view.rows.start + y) * height / info.height) for y in box[2:]]
    return [*columns, *rows]


def _as_jpeg(frame: Pixels) -> bytes:
    scale = min(_THUMBNAIL_SIDE / max(frame.shape[:2]), 1)
    size = [max(round(side * scale), 1) for side in frame.shape[1::-1]]
    # Averaging areas is slow, except at a factor of exactly two.
    doubled = cv2.resize(frame, [2 * side for side in size]) if scale < 0.5 else frame
    small = cv2.cvtColor(cv2.resize(doubled, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def _table_of_shots(
    dataset: Dataset, by_file: dict[str, _Rows], values: dict[str, list[Any]]
) -> tuple[pd.DataFrame, list[Problem]]:
    """Return a line for each shot of each row, in the order of the rows, and the rows' problems."""
    portable = columns.portable_under(dataset.root)
    problems = []

    def lines() -> Iterator[dict[str, Any]]:
        for path, results in values.items():
            for numbers, shots in zip(by_file[path].numbers, results):
                for number in numbers:
                    if isinstance(shots, str):
                        problems.append(dataset.problem(number, MetadataError(f"{path}: {shots}")))
                    else:
                        yield from ({"_row": number, "path": portable(path), **x} for x in shots)

    table = pd.DataFrame(lines())
    if table.empty:
        names = "_row", "path", "frame_range", "duration", "fps", "height", "width", CROP
        table = pd.DataFrame(columns=[*names, *page.THUMBNAIL]).astype({"_row": np.int64})
    return table.sort_values("_row", kind="stable", ignore_index=True), problems


def _with_source_columns(
    dataset: Dataset, rows: np.ndarray, measured: pd.DataFrame
) -> pd.DataFrame:
    theirs = columns.without_cuts(dataset).iloc[rows].reset_index(drop=True)
    theirs = theirs.drop(columns=list(PROBED), errors="ignore")
    theirs = theirs.rename(columns={name: f"{name}_" for name in measured})
    return pd.concat([measured, theirs], axis=1)


def _as_parquet(table: pd.DataFrame) -> bytes:
    """A plain table, which any tool reads. A column of mixed types becomes text."""
    arrays = {}
    for name, cells in table.items():
        try:
            arrays[str(name)] = pa.array(cells, from_pandas=True)
        except pa.ArrowException:
            texts = [x if isinstance(x, str | None) else json.dumps(x, default=str) for x in cells]
            arrays[str(name)] = pa.array(texts)
    return tables.as_bytes(pa.table(arrays, metadata={"zoo-curated": str(VERSION)}))
