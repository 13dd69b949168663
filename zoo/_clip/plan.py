"""Decides which frames a clip has and which part of each, without touching a pixel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from zoo._clip.components import Steps, frames_needed, offers, plan_view
from zoo._clip.frame_numbers import indices_between
from zoo._clip.video import Video
from zoo_core import DecodeError, MetadataError, OptionError, Sampler, VideoInfo, View


@dataclass(frozen=True)
class ClipPlan:
    """Which frames of a file make a clip, and which part of each frame at which size."""

    path: str
    info: VideoInfo
    indices: NDArray[np.int64]
    """The frames, `(T,)` or `(clips, T)`, counted from the start of the file."""
    view: View
    segment: Sequence[float] | None = None
    """The start and end of the row in this file, in seconds, if it has those."""

    @property
    def timestamps(self) -> NDArray[np.float64]:
        """Seconds from the file's first frame, in the shape of `indices`."""
        return self.info.timestamps[self.indices]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClipPlan) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def _values(self) -> tuple[object, ...]:
        return self.path, self.info, self.indices.shape, self.indices.tobytes(), self.view


class FileFacts(NamedTuple):
    """All that a plan needs to know of a file, for planning without opening it."""

    path: str
    info: VideoInfo
    is_still: bool = False
    from_pictures: bool = False
    lacks_rate: bool = False
    """Whether it is a prepared copy of a folder of frames whose rate was not given."""


class Cut(NamedTuple):
    """The part of a video that a row stands for. Ends are excluded."""

    frames: Sequence[int] | None = None
    box: Sequence[int] | None = None
    """The crop, as `[x0, x1, y0, y1]`."""
    seconds: Sequence[float] | None = None
    times: Sequence[float] | None = None
    """Times in seconds. If they are set, the nearest frames replace the sampler's choice."""
    may_be_cut: bool = False
    """Whether the file may hold only `seconds` of a longer video, to which those times refer."""
    lookup: "Callable[[VideoInfo], Cut] | None" = None
    """A function that gives the real cut, where that depends on the file's frames."""
    first_number: int | None = None
    """If set, `frames` go by the numbers in a folder's names, and frame 0 has this number."""

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Cut":
        return cls(row.get("frame_range"), row.get("crop"))

    def for_file(self, info: VideoInfo) -> "Cut":
        """Return this cut, without its seconds if the file was already cut to them."""
        if self.lookup:
            return self.lookup(info)
        if self.may_be_cut and self.seconds:
            return self.for_duration(info.duration)
        return self

    def for_duration(self, duration: float) -> "Cut":
        """Like `for_file`, for a file that lasts so many seconds."""
        if not (self.may_be_cut and self.seconds):
            return self
        start, end = self.seconds
        mismatch = abs(end - start - duration)
        is_as_long = mismatch <= max(_CUT_SLACK_SECONDS, _CUT_SLACK_SHARE * duration)
        # A segment that starts near 0 is about as long as the whole video too, but it fits in that.
        overshoot = end - duration
        was_cut = is_as_long and overshoot > mismatch + SAME_TIME
        return self._replace(seconds=None if was_cut else self.seconds, may_be_cut=False)


WHOLE = Cut()
SAME_TIME = 1e-6
"""Times that are closer than this many seconds differ only by the rounding of floats."""
_MILLISECOND = 1e-3
_FRAMES_TO_JUDGE_A_CLOCK = 64
_CUT_SLACK_SECONDS, _CUT_SLACK_SHARE = 0.25, 0.1
"""How far the length of a cut file may be from that of its segment, as tools cut at keyframes."""


class TooShort(DecodeError):
    kind = "too-short"


def lacks_rate(file: Video | FileFacts, folder_fps: object) -> bool:
    """Whether a file is a folder of frames, or a copy of one, whose rate nobody gave."""
    is_a_folder = file.from_pictures and not file.is_still and file.info.clock is None
    return (is_a_folder and folder_fps is None) or getattr(file, "lacks_rate", False)


def require_rate(file: Video | FileFacts, folder_fps: object) -> None:
    """Refuse to count seconds in a file that has no times."""
    if lacks_rate(file, folder_fps):
        raise OptionError(
            f"{file.path}: a folder of frames has no times, so seconds cannot be found in it. Give "
            "its rate with folder_fps=, as a number or a column's name, also to prepare; or count "
            "frames, with frame_range or window_frames"
        )


def snapped(info: VideoInfo, times: ArrayLike) -> NDArray[np.float64]:
    """Move each time to that of its nearest frame, if only rounding keeps the two apart.

    Tables round to a millisecond. If the file's clock does too, the two errors can add up.
    """
    times = np.asarray(times, np.float64)
    frames = info.timestamps
    after = frames.searchsorted(times)
    earlier, later = frames.take(after - 1, mode="clip"), frames.take(after, mode="clip")
    nearest = np.where(times - earlier < later - times - SAME_TIME, earlier, later)
    tolerance = _MILLISECOND if _has_a_rounded_clock(info) else _MILLISECOND / 2
    return np.where(np.abs(nearest - times) < tolerance + SAME_TIME, nearest, times)


def _has_a_rounded_clock(info: VideoInfo) -> bool:
    """Whether the frames are an uneven number of whole milliseconds apart, as in Matroska."""
    steps = np.diff(info.timestamps[:_FRAMES_TO_JUDGE_A_CLOCK]) / _MILLISECOND
    whole = steps.round()
    return bool((whole != whole[:1]).any() and np.abs(steps - whole).max() < 0.01)


def frame_ranges(info: VideoInfo, segments: ArrayLike) -> NDArray[np.int64]:
    """For each `[start, end]` in seconds, find the first frame and the one after the last.

    Those are the frames with `start ≤ t < end`, or if there is none, the one showing at `start`.
    """
    segments = snapped(info, segments)
    ranges = info.timestamps.searchsorted(segments)
    showing = info.timestamps.searchsorted(segments[:, :1], "right") + np.array([-1, 0])
    return np.where(ranges[:, :1] == ranges[:, 1:], showing, ranges)


def frames_between(info: VideoInfo, start: float, end: float) -> range:
    return range(*frame_ranges(info, [[start, end]])[0].tolist())


def end_of(info: VideoInfo, index: int) -> float:
    """Return the time at which a frame stops being shown."""
    return float(info.timestamps[index + 1]) if index + 1 < info.num_frames else info.duration


def row_frames(path: str, info: VideoInfo, cut: Cut) -> range:
    """Find the frames that a row stands for."""
    cut = cut.for_file(info)
    start, end = 0, info.num_frames
    if cut.frames is not None and cut.first_number is not None and info.frame_numbers is not None:
        first, stop = (frame + cut.first_number for frame in cut.frames)
        numbered = indices_between(path, info.frame_numbers, first, stop)
        start, end = numbered.start, numbered.stop
    elif cut.frames is not None:
        start, end = cut.frames[0], min(cut.frames[1], info.num_frames)
        if start >= end or cut.frames[1] > end + 1:  # Tools disagree by one on a video's length.
            raise MetadataError(
                f"{path}: its row asks for frames {start} to {cut.frames[1]}, but it has "
                f"{info.num_frames}. Correct the row or the file, or skip it with on_error='skip'"
            )
    if cut.seconds is not None:
        starts = f"{path}: its row starts at {cut.seconds[0]:.10g} s"
        if cut.seconds[0] > info.duration - SAME_TIME:
            raise MetadataError(
                f"{starts}, past the video's end at {info.duration:.3f} s. If the files are cut "
                "already, columns={'_start': ...} with the column of starts ignores the times"
            )
        timed = frames_between(info, *cut.seconds)
        start, end = max(start, timed.start), min(end, timed.stop)
        if start >= end:
            raise MetadataError(f"{starts}, and shares no frame with its frame_range, {cut.frames}")
    return range(start, end)


def for_audio(cut: Cut, video: FileFacts | ClipPlan) -> Cut:
    """Translate a cut for an audio file beside a video: a range of its frames becomes seconds."""
    if cut.frames is None or video.info.num_frames == 1:
        return cut
    frames = row_frames(video.path, video.info, cut)
    if cut.seconds and frames == row_frames(video.path, video.info, cut._replace(frames=None)):
        return cut
    start, end = float(video.info.timestamps[frames[0]]), end_of(video.info, frames[-1])
    return Cut(seconds=(start, end))


def choose_frames(
    path: str, info: VideoInfo, cut: Cut, sampler: Sampler, rng: np.random.Generator, least: int
) -> NDArray[np.int64]:
    """Run the sampler on the row's frames. Unless `least` is 0, there must be enough for a clip."""
    if cut.times is not None:
        return _frames_at(path, info, np.asarray(cut.times), must_fit=bool(least))
    whole = info
    frames = row_frames(path, whole, cut)
    start, end = frames.start, frames.stop
    if len(frames) < info.num_frames:
        info = replace(
            info, num_frames=len(frames), clock=lambda: whole.timestamps[start:end], numbering=None
        )
        info = replace(info, first_index=start)
        if whole.clock or whole.last_duration:
            info = replace(info, last_duration=end_of(whole, end - 1) - whole.timestamps[end - 1])
    if cut.seconds and frames == frames_between(whole, *cut.seconds):
        # Segments of one length must have one duration, wherever their frames fall in them.
        length = min(cut.seconds[1], whole.duration) - cut.seconds[0]
        info = replace(info, last_duration=length - info.timestamps[-1])
    needed = frames_needed(sampler, info, least) if least else 0
    if info.num_frames < needed:
        raise TooShort(
            f"{path}: it is too short: {info.num_frames} frames, and a clip needs {needed}; "
            "short='allow' takes such videos"
        )
    indices = np.asarray(sampler(info, rng))
    if indices.dtype.kind not in "iu" or indices.ndim not in (1, 2) or not indices.size:
        raise OptionError(
            f"the sampler {sampler!r} must give integers of the shape (T,) or (clips, T), "
            f"not {indices.dtype} {indices.shape}"
        )
    if indices.min() < 0 or indices.max() >= info.num_frames:
        raise OptionError(
            f"the sampler {sampler!r} chose frames from {indices.min()} to {indices.max()} in "
            f"{path}, which has {info.num_frames}"
        )
    indices = indices.astype(np.int64) + start
    indices.flags.writeable = False
    return indices


def _frames_at(
    path: str, info: VideoInfo, times: NDArray[np.float64], *, must_fit: bool
) -> NDArray[np.int64]:
    """Find the frame nearest to each time. The middle time, at least, must be inside the video."""
    half_a_frame = 0.5 / info.fps
    latest = max(info.timestamps[-1] + half_a_frame, info.duration - half_a_frame)
    outside = (times < -half_a_frame) | (times > latest)
    extent = f"the video has frames from 0 to {info.timestamps[-1]:.3f} s"
    if outside[len(times) // 2]:
        raise MetadataError(f"{path}: its row is at {times[len(times) // 2]:.3f} s, and {extent}")
    if must_fit and outside.any():
        raise TooShort(
            f"{path}: it is too short: a clip needs the frame at {times[outside][-1]:.3f} s, and "
            f"{extent}; short='allow' repeats the nearest"
        )
    indices = info.nearest(times)
    indices.flags.writeable = False
    return indices


def row_view(path: str, info: VideoInfo, cut: Cut) -> View:
    """Return the whole frame, or the row's crop of it. A crop counts stored pixels, square or not."""
    view = View.whole(info.height, info.width)
    if cut.box:
        view = view.cropped(*_shown_box(path, info, cut.box))
    return replace(view, stored_size=info.stored_size) if info.stored_size else view


def _shown_box(path: str, info: VideoInfo, box: Sequence[int]) -> tuple[int, int, int, int]:
    """Scale a crop to the displayed size, rounded outwards. Return its top, left, height and width."""
    height, width = info.stored_size or (info.height, info.width)
    left, right, top, bottom = box
    if right > width or bottom > height:
        raise MetadataError(
            f"{path}: its row's crop [x0, x1, y0, y1] = {[left, right, top, bottom]} is not "
            f"inside its frames, which are {width} wide and {height} high"
        )
    top, bottom = top * info.height // height, -(-bottom * info.height // height)
    left, right = left * info.width // width, -(-right * info.width // width)
    return top, left, bottom - top, right - left


def fold(
    steps: Steps, view: View, rng: np.random.Generator, *, scale_once: bool = False
) -> tuple[View, Steps]:
    """Add the leading steps that have `plan_view` to the view. Return it and the other steps.

    With `scale_once`, it also stops at a step that would scale again, and undoes its draws.
    """
    for position, step in enumerate(steps):
        if not offers(step.function, "plan_view"):
            return view, steps[position:]
        state = rng.bit_generator.state if scale_once and view.scales else None
        planned = plan_view(step, view, rng)
        if state and planned.before is not view.before:
            rng.bit_generator.state = state
            return view, steps[position:]
        view = planned
    return view, ()
