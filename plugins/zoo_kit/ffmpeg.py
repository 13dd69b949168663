"""Opens a media file with PyAV, in such a way that the file cannot make FFmpeg open another."""

from typing import Any, BinaryIO

import av
from av.container import InputContainer

from zoo_core import DecodeError
from zoo_kit import limits
from zoo_kit._blame import outside_kind
from zoo_kit._callbacks import Callbacks, file_errors
from zoo_kit.errors import CutOff
from zoo_kit.files import sparing

__all__ = ["decoder_pixel_limit", "file_errors", "is_mp4", "open_container", "reason"]

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
# With no protocol allowed, a playlist under a video's name cannot make FFmpeg open anything.
_NOTHING_ELSE = {"protocol_whitelist": "none"}
# With no decoder allowed, probing reads one packet and decodes nothing.
_NO_PROBING = {"codec_whitelist": "none", "probesize": "32", "analyzeduration": "1"}
_NO_PARSER = {"fflags": "+noparse+nofillin"}
# HMDB51's tags are not UTF-8. av 18 has to be told to put up with that; av 19 always does.
_LENIENT_TAGS: Any = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


def open_container(
    path: str, file: BinaryIO, *, probe: bool = True, format: str | None = None
) -> InputContainer:
    """Open any media file. The only way in which FFmpeg is given input."""
    file.seek(0)
    options = {**_NOTHING_ELSE, "max_pixels": decoder_pixel_limit()}
    if format := format or (None if probe else "mov"):
        options |= _NO_PROBING | (_NO_PARSER if format == "mov" else {})
    source: Any = Callbacks(file)
    try:
        with file_errors():
            container: InputContainer = av.open(source, "r", format, options, **_LENIENT_TAGS)
    except (av.FFmpegError, EOFError) as error:
        with sparing(path):
            detail = reason(error)
        file.seek(0)
        kind, cause = DecodeError, "it is not a media file, or its header is damaged"
        if is_mp4(file.read(8)):
            kind = CutOff
            cause = "its MP4 index (moov) is missing or damaged; the file may be cut short"
        raise kind(f"{path}: {cause} ({detail})") from None
    return container


def decoder_pixel_limit() -> str:
    """Twice the limit, as FFmpeg counts its padding. The exact limit is checked on frames."""
    return str(min(2 * limits.max_frame_pixels() + 2**16, 2**31 - 1))


def reason(error: Exception) -> str:
    """The damage that an error reports. One that shows no damage, as a lack of memory, is raised."""
    if outside_kind(error):
        raise error
    return str(getattr(error, "strerror", None) or error)


def is_mp4(header: bytes) -> bool:
    return header[4:8] in _FIRST_BOXES
