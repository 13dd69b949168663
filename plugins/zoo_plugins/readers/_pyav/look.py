"""How a stream asks to be shown, beyond the pixels that a plain decode gives."""

from typing import NamedTuple

import av

from .bitstream import NEARLY_SQUARE
from .source import Source

HDR_TRANSFERS = (16, 18)
"""PQ and HLG, as ITU-T H.273 numbers them."""
_WIDEST_PIXEL = 16
_FLAG_EACH_FRAME = ("h264", "hevc", "mpeg2video", "mpeg4", "vc1", "dvvideo", "prores")
_PARITIES = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}
"""By FFmpeg's `AVFieldOrder`."""
_WITH_ALPHA = ("yuva", "gbrap", "rgba", "bgra", "argb", "abgr", "ya", "ayuv", "vuya", "uyva")


class Look(NamedTuple):
    hdr: bool = False
    pixel_aspect: float = 1.0
    """The width of a pixel, over its height."""
    interlaced: bool = False
    alpha: bool = False
    parity: str | None = None
    """Which field comes first, if only the container knows of the interlacing."""

    @classmethod
    def of(cls, source: Source, first: av.VideoFrame | None) -> "Look":
        """Without the first frame, this is what the container says."""
        # The container's ratio wins. Without probing, only the decoder knows the bitstream's.
        aspect = float(source.stream.sample_aspect_ratio or source.decoder.sample_aspect_ratio or 1)
        if abs(aspect - 1) < NEARLY_SQUARE or max(aspect, 1 / aspect) > _WIDEST_PIXEL:
            aspect = 1.0
        if first is None:
            return cls(pixel_aspect=aspect)
        alpha = source.has_side_alpha or has_alpha(first)
        is_told = first.interlaced_frame or source.codec in _FLAG_EACH_FRAME
        parity = None if is_told else _PARITIES.get(source.decoder.field_order)
        interlaced = first.interlaced_frame or parity is not None
        return cls(first.color_trc in HDR_TRANSFERS, aspect, interlaced, alpha, parity)

    def left_out(self, *, shown: bool, composited: bool) -> tuple[str, ...]:
        """What a player would do to these frames, and the reader does not."""
        undone = {
            "HDR": self.hdr and not shown,
            "non-square pixels": self.pixel_aspect != 1 and not shown,
            "interlacing": self.interlaced and not shown,
            "transparency": self.alpha and not composited,
        }
        return tuple(name for name, applies in undone.items() if applies)


def has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.name.startswith(_WITH_ALPHA)
