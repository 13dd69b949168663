"""Examines one file, in a worker process."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np

from zoo import _media as media
from zoo._dataset import ClipDataset
from zoo._opener import Opener
from zoo._parts import is_from_a_transform
from zoo._problems import Problem
from zoo._recipe import Row
from zoo._samples import cut_of
from zoo._video import Video
from zoo_core import DecodeError, MetadataError, ZooError
from zoo_core._view import View
from zoo_plugins import _storage as storage
from zoo_plugins._heartbeat import beat
from zoo_plugins.readers._base import open_media
from zoo_plugins.transforms._geometry import FrameTooSmall


@dataclass(frozen=True)
class Use:
    """A row of one of the datasets names this file."""

    dataset: int
    row: int | None
    """`None` for a row of stills."""


@dataclass
class Finding:
    problems: list[Problem] = field(default_factory=list)
    facts: dict[str, object] | None = None


@dataclass(frozen=True)
class Examiner:
    datasets: list[ClipDataset]
    clip_length: int
    quick: bool

    def __call__(self, job: tuple[str, list[Use]]) -> Finding:
        path, uses = job
        finding = Finding()
        pipeline = self.datasets[uses[0].dataset]._maker.pipeline
        try:
            with pipeline.opener.access():
                if media.is_visual(path):
                    with pipeline.opener.open(path) as video:
                        self._examine(video, uses, finding)
                elif self.quick:
                    open_media(path).close()
                elif not path.lower().endswith(media.TENSORS) or self.datasets[0]._maker.media:
                    media.load_file(pipeline, path, np.random.default_rng(0))
                for use in [] if finding.problems or self.quick else uses:
                    self._try_the_rest(use, path)
        except (DecodeError, MetadataError, FrameTooSmall) as error:
            if is_from_a_transform(error):
                raise
            finding.problems.append(Problem.of(path, error))
        return finding

    def _examine(self, video: Video, uses: list[Use], finding: Finding) -> None:
        info, is_still = video.info, getattr(video, "is_still", False)
        codec = getattr(
            video, "codec", "pictures" if getattr(video, "from_pictures", False) else "other"
        )
        finding.facts = {
            "size": f"{info.width}x{info.height}",
            "fps": None if is_still else round(float(info.fps), 2),
            "frames": int(info.num_frames),
            "codec": str(codec),
        }
        if fault := getattr(video, "fault", None):
            raise DecodeError(f"{video.path}: {fault}")
        corner = View.whole(info.height, info.width).cropped(0, 0, 1, 1)
        for indices in () if self.quick else video._in_chunks((info.height, info.width)):
            video._read_view(indices, corner)
            beat()
        for use in uses:
            dataset = self.datasets[use.dataset]
            if use.row is not None:
                cut, rng = cut_of(dataset._rows[use.row]), np.random.default_rng(0)
                strict = replace(
                    dataset._maker.pipeline, least_frames=0 if is_still else self.clip_length
                )
                strict.choose(video.path, info, rng, cut)
                try:
                    strict.plan(video.path, info, rng, cut)
                except FrameTooSmall as error:
                    raise MetadataError(f"{video.path}: {error}") from None

    def _try_the_rest(self, use: Use, path: str) -> None:
        """Operators and `finish` read more, such as actions. Only a whole sample shows their errors."""
        dataset = self.datasets[use.dataset]
        maker = replace(dataset._maker, stills=0)
        if use.row is None or not (maker.finish or maker.operators):
            return
        row = Row(dataset._rows[use.row])
        if row["path"] == path:
            maker(row, use.row, False, np.random.default_rng(0))
            beat()


@dataclass(frozen=True)
class Hasher:
    opener: Opener

    def __call__(self, path: str) -> str | None:
        digest = hashlib.sha256()
        try:
            with self.opener.access(), storage.open_binary(path) as file:
                while chunk := file.read(2**22):
                    digest.update(chunk)
                    beat()
        except (OSError, ZooError):  # A folder of frames, or a file that is reported already.
            return None
        return digest.hexdigest()
