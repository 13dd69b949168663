"""Draws clips with their text: as a contact sheet, an animation, or HTML that runs no script."""

import base64
import math
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from zoo._stored.encode import encode

FPS = 8
"""The rate at which clips are played."""

_COLUMNS, _CELL, _GAP, _LINE = 8, 120, 6, 18
_TILES_ACROSS, _TILE, _MOST_LINES = 4, 224, 3
_PAPER, _INK, _FAINT = "#ffffff", "#16181d", "#5c6370"
# Pillow's own font has Latin letters only.
_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "DejaVuSans.ttf", "arial.ttf")
_LONGEST_SIDE = 512
_VP9 = {"crf": "20", "b": "0", "deadline": "realtime", "cpu-used": "6"}
_STYLE = """
.zoo-preview { display: flex; flex-wrap: wrap; gap: 20px; font: 14px/1.4 system-ui, sans-serif; }
.zoo-preview figure { margin: 0; width: 256px; overflow-wrap: anywhere; }
.zoo-preview video { display: block; width: 256px; max-height: 340px; background: #000; }
.zoo-preview p { margin: 6px 0 0; white-space: pre-wrap; }
.zoo-preview .faint { opacity: 0.65; font-size: 12px; }
"""


@dataclass(frozen=True)
class Strip:
    """One view of one clip of a sample."""

    frames: list[Image.Image]
    title: str
    text: str
    notes: list[str]
    """A few words for each frame."""


def spread(length: int, most: int) -> list[int]:
    """Return up to `most` indices, evenly spaced from the first to the last."""
    return [round(x) for x in np.linspace(0, length - 1, min(length, most))]


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, 12)
    return ImageFont.load_default(13)


def _wrapped(text: str, width: int, most: int) -> list[str]:
    """Wrap text, at spaces where there are any. What does not fit in `most` lines is cut off."""
    rest = " ".join("".join(c if c.isprintable() else " " for c in text[:2000]).split())
    lines: list[str] = []
    while rest and len(lines) < most:
        end = min(len(rest), width // 3)
        while end > 1 and _font().getlength(rest[:end]) > width:
            end -= 1
        if end < len(rest) and len(lines) == most - 1:
            return [*lines, rest[: max(end - 3, 0)] + "..."]
        if end < len(rest) and " " in rest[1 : end + 1]:
            end = rest.rindex(" ", 1, end + 1)
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return lines


def _write(image: Image.Image, left: int, top: int, lines: list[str], colour: str) -> int:
    """Draw lines of text, and return the top of the next line."""
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((left, top + number * _LINE), line, colour, _font())
    return top + len(lines) * _LINE


def _fitted(frame: Image.Image, side: int) -> Image.Image:
    scale = side / max(frame.size)
    return frame.resize((max(round(frame.width * scale), 1), max(round(frame.height * scale), 1)))


def contact_sheet(strips: list[Strip]) -> Image.Image:
    """Draw a row for each strip, with up to eight of its frames."""
    width = _COLUMNS * (_CELL + _GAP) + _GAP
    sheet = Image.new("RGB", (width, len(strips) * (_CELL + (_MOST_LINES + 3) * _LINE)), _PAPER)
    top = _GAP
    for strip in strips:
        top = _write(sheet, _GAP, top, _wrapped(strip.title, width - 2 * _GAP, 1), _FAINT)
        top = _write(sheet, _GAP, top, _wrapped(strip.text, width - 2 * _GAP, _MOST_LINES), _INK)
        for column, number in enumerate(spread(len(strip.frames), _COLUMNS)):
            frame, left = _fitted(strip.frames[number], _CELL), _GAP + column * (_CELL + _GAP)
            sheet.paste(frame, (left, top))
            note = _wrapped(strip.notes[number], _CELL, 1)
            _write(sheet, left, top + frame.height + 1, note, _FAINT)
        top += frame.height + _LINE + 2 * _GAP
    return sheet.crop((0, 0, width, top - _GAP))


def overview(strips: list[Strip]) -> Image.Image:
    """Draw a grid with three small frames of each strip. Three dozen strips fit a screen."""
    across, shown, side = 5, 3, 76
    width, height = shown * side + 2 * _GAP, side + _LINE + _GAP
    down = math.ceil(len(strips) / across)
    sheet = Image.new("RGB", (across * width, down * height + _GAP), _PAPER)
    for number, strip in enumerate(strips):
        row, column = divmod(number, across)
        left, top = _GAP + column * width, _GAP + row * height
        title = f"{strip.title}: {strip.text}" if strip.text else strip.title
        top = _write(sheet, left, top, _wrapped(title, shown * side, 1), _INK)
        for place, index in enumerate(spread(len(strip.frames), shown)):
            sheet.paste(_fitted(strip.frames[index], side - 2), (left + place * side, top))
    return sheet


def animation(strips: list[Strip]) -> Iterator[Image.Image]:
    """Yield frames that show all strips side by side. A shorter strip loops."""
    across = min(len(strips), _TILES_ACROSS)
    frame_height = max(_fitted(strip.frames[0], _TILE).height for strip in strips)
    texts = [_wrapped(strip.text, _TILE, _MOST_LINES) for strip in strips]
    step = _TILE + _GAP, frame_height + (max(map(len, texts)) + 2) * _LINE + 2 * _GAP
    places = (divmod(number, across) for number in range(len(strips)))
    corners = [(_GAP + column * step[0], _GAP + row * step[1]) for row, column in places]
    page = Image.new("RGB", (across * step[0] + _GAP, corners[-1][1] + step[1]), _PAPER)
    for strip, text, (left, top) in zip(strips, texts, corners):
        _write(page, left, top, _wrapped(strip.title, _TILE, 1), _FAINT)
        _write(page, left, top + frame_height + 2 * _LINE, text, _INK)
    for time in range(max(len(strip.frames) for strip in strips)):
        image = page.copy()
        for strip, (left, top) in zip(strips, corners):
            number = time % len(strip.frames)
            image.paste(_fitted(strip.frames[number], _TILE), (left, top + _LINE))
            note = _wrapped(strip.notes[number], _TILE, 1)
            _write(image, left, top + _LINE + frame_height + 1, note, _FAINT)
        yield image


def html_fragment(strips: list[Strip]) -> str:
    figures = "".join(map(_figure, strips))
    return f'<style>{_STYLE}</style>\n<div class="zoo-preview">\n{figures}</div>'


def _figure(strip: Strip) -> str:
    notes = ", ".join(filter(None, strip.notes))
    width, height = strip.frames[0].size
    facts = f"{width}×{height}"
    if notes:
        facts += f", frames {notes}"
    return (
        f'<figure><video autoplay loop muted playsinline src="data:video/webm;base64,{_webm(strip)}"></video>'
        f'<figcaption><p>{escape(strip.text)}</p><p class="faint">{escape(strip.title)}</p>'
        f'<p class="faint">{escape(facts)}</p></figcaption></figure>\n'
    )


def _webm(strip: Strip) -> str:
    """Encode a strip as WebM in base64. The codec needs even sides."""
    width, height = strip.frames[0].size
    scale = min(_LONGEST_SIDE / max(width, height), 1)
    size = max(round(width * scale / 2), 1) * 2, max(round(height * scale / 2), 1) * 2
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.webm")
        frames = (np.asarray(frame.resize(size)) for frame in strip.frames)
        encode(path, frames, FPS, _VP9, codec="libvpx-vp9")
        return base64.b64encode(path.read_bytes()).decode()
