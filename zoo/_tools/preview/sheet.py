"""Renders strips as a contact sheet, or as the frames of an animation."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from zoo._tools.preview.strips import Strip

_COLUMNS, _CELL, _GAP, _LINE = 8, 120, 6, 18
_TILES_ACROSS, _TILE, _MOST_LINES = 4, 224, 3
_PAPER, _INK, _FAINT = "#ffffff", "#16181d", "#5c6370"
# Pillow's own font has Latin letters only.
_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "DejaVuSans.ttf", "arial.ttf")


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
        count = len(strip.frames)
        chosen = np.linspace(0, count - 1, min(count, _COLUMNS)).round().astype(int)
        for column, number in enumerate(chosen):
            frame, left = _fitted(strip.frames[number], _CELL), _GAP + column * (_CELL + _GAP)
            sheet.paste(frame, (left, top))
            note = _wrapped(strip.notes[number], _CELL, 1)
            _write(sheet, left, top + frame.height + 1, note, _FAINT)
        top += frame.height + _LINE + 2 * _GAP
    return sheet.crop((0, 0, width, top - _GAP))


def overview(strips: list[Strip]) -> Image.Image:
    """A grid with three small frames of each strip. Two dozen strips fit a screen."""
    across, shown, side = 4, 3, 88
    width, height = shown * side + 2 * _GAP, side + _LINE + _GAP
    down = math.ceil(len(strips) / across)
    sheet = Image.new("RGB", (across * width, down * height + _GAP), _PAPER)
    for number, strip in enumerate(strips):
        row, column = divmod(number, across)
        left, top = _GAP + column * width, _GAP + row * height
        title = f"{strip.title}: {strip.text}" if strip.text else strip.title
        top = _write(sheet, left, top, _wrapped(title, shown * side, 1), _INK)
        chosen = np.linspace(0, len(strip.frames) - 1, shown).round().astype(int)
        for place, index in enumerate(chosen):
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
