"""A prepared copy: where its files are, and how one stands in for its source."""

import hashlib
import json
import posixpath
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from zoo._clip import frame_numbers
from zoo._clip.video import Video
from zoo_core import DecodeError, VideoInfo, View
from zoo_kit import files
from zoo_kit import media as kinds
from zoo_kit.readers import Indices, Pixels

DATA, CONVERTED = "data", "converted"
_KEPT_AS_THEY_ARE = (*kinds.STILL, *kinds.SOUND, *kinds.TENSORS)


def is_encoded(path: str) -> bool:
    """Whether a media file becomes an MP4. Stills, sound and tensors are copied."""
    return not kinds.is_a(files.name(path), _KEPT_AS_THEY_ARE)


@dataclass(frozen=True)
class Copy:
    """`data/` mirrors the source, so a dataset's own function finds its rows there.

    A video that was not called `.mp4`, and any file from outside the source, is in `converted/`.
    """

    root: str
    source: str
    recoded_columns: tuple[str, ...] = ()
    """Those of fields whose videos are recoded. The files of other fields are as they were."""
    by_query: bool = False
    """Whether it has files whose URLs differ only in their queries."""
    bare_urls: bool = False
    """Whether a URL names its file without its query; or, `by_query`, without its credentials."""

    @property
    def data(self) -> str:
        return files.join(self.root, DATA)

    def relative(self, path: str) -> str | None:
        """A path of the source or of the mirror, relative to either. It may start with `..`."""
        for base in sorted((self.data, self.root, self.source), key=len, reverse=True):
            if (inside := files.relative(path, base)) is not None:
                return posixpath.normpath(inside)
        return None

    def name_of(self, path: str, *, encoded: bool | None = None) -> str:
        """Where a file is in the copy, relative to its root."""
        if (inside := files.relative(path, files.join(self.root, CONVERTED))) is not None:
            return f"{CONVERTED}/{inside}"
        name = self.relative(path)
        if self.bare_urls and name is None and files.is_url(path):
            path = files.without_credentials(path if self.by_query else path.partition("?")[0])
        ending = ".mp4" if (is_encoded(path) if encoded is None else encoded) else ""
        if self.by_query and "?" in files.without_signature(path):
            name = None
        if name is None or name.startswith("../"):
            whole = path if name is None else posixpath.normpath(f"{self.source}/{name}")
            whole = files.without_signature(whole) if self.by_query else files.as_stored(whole)
            digest = hashlib.sha256(whole.encode()).hexdigest()[:16]
            return f"{CONVERTED}/outside/{digest}/{files.name(path).removesuffix(ending)}{ending}"
        if files.is_a_cell(name):  # In the mirror, the Parquet file has the name of its folder.
            return f"{CONVERTED}/{DATA}/{name}".removesuffix(ending) + ending
        if name.lower().endswith(ending):
            return f"{DATA}/{name}"
        return f"{CONVERTED}/{DATA}/{name}".removesuffix("/.") + ending

    def recodes(self, column: str, path: str) -> bool:
        """Of a field's file. A folder stays one, as it goes by index and a video goes by time."""
        return column in self.recoded_columns and kinds.is_a(files.name(path), kinds.VIDEO)

    def in_mirror(self, path: str) -> str:
        """What the dataset's function sees in place of a converted file."""
        inside = files.relative(path, files.join(self.root, f"{CONVERTED}/{DATA}"))
        return files.join(self.data, inside.removesuffix(".mp4")) if inside else path

    def locate(self, path: str) -> str:
        return files.join(self.root, self.name_of(path)) if path else path


@dataclass(frozen=True)
class Tag:
    """The facts about its source that an MP4 of a copy keeps, as JSON in its comment."""

    frames: int
    fps: float
    height: int
    width: int
    """Of the source, as displayed."""
    picture: tuple[int, int]
    """The part of a frame, from its top left, that holds the picture. The rest makes sides even."""
    made_from: str
    """The source's size and time of change, and any options that changed its pixels."""
    stored_size: tuple[int, int] | None = None
    looks_different: tuple[str, ...] = ()
    last_duration: float | None = None
    """These three are as the source's reader gave them, and are written only if they say something."""
    lacks_rate: bool = False
    """Whether the source is a folder of frames whose rate was not given."""
    numbers: str | None = None
    """The packed numbers in the names of the source's frames, if that is a folder."""

    def comment(self) -> str:
        return json.dumps({"zoo": 1, **{k: x for k, x in asdict(self).items() if x}})

    @classmethod
    def of(cls, path: str, comment: str | None) -> "Tag":
        try:
            fields: dict[str, Any] = json.loads(comment or "")
            del fields["zoo"]
            fields |= {key: tuple(x) for key, x in fields.items() if isinstance(x, list)}
            return cls(**fields)
        except (ValueError, KeyError, TypeError):
            cause = "`prepare` did not write this file, or it was changed"
            raise DecodeError(f"{path}: {cause}") from None


class CopyReader:
    """Reads a video of a copy as if it had its source's size, so that every plan stays the same."""

    def __init__(self, video: Video, tag: Tag) -> None:
        self._video, self._picture = video, tag.picture
        self.info: VideoInfo = replace(
            video.info,
            fps=tag.fps,
            height=tag.height,
            width=tag.width,
            stored_size=tag.stored_size,
            last_duration=tag.last_duration,
            numbering=partial(frame_numbers.unpacked, tag.numbers),
        )
        self.lacks_rate = tag.lacks_rate
        self.looks_different = tag.looks_different

    def read_view(self, indices: Indices, view: View) -> Pixels:
        return self.read_views([(indices, view)])[0]

    def read_views(self, clips: Sequence[tuple[Indices, View]]) -> list[Pixels]:
        stored = self._video.info.height, self._video.info.width
        return self._video.read_views([(x, y.on_copy(stored, self._picture)) for x, y in clips])

    def read(self, indices: Indices, size: tuple[int, int] | None = None) -> Pixels:
        view = View.whole(self.info.height, self.info.width)
        return self.read_view(indices, view.scaled(*size) if size else view)

    def close(self) -> None:
        self._video.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._video, name)
