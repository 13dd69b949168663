"""A contact sheet: a row of frames for each strip."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from zoo._preview.strips import Strip

_COLUMNS, _CELL, _GAP, _LINE = 8, 120, 6, 18
_PAPER, _INK, _FAINT = "#ffffff", "#16181d", "#5c6370"


def contact_sheet(strips: list[Strip]) -> Image.Image:
    font = ImageFont.load_default(13)
    rows = [_thumbnails(strip) for strip in strips]
    heights = [row[0][0].height + 3 * _LINE + 2 * _GAP for row in rows]
    sheet = Image.new("RGB", (_COLUMNS * (_CELL + _GAP) + _GAP, sum(heights) + _GAP), _PAPER)
    draw = ImageDraw.Draw(sheet)
    top = _GAP
    for strip, row, height in zip(strips, rows, heights):
        draw.text((_GAP, top), strip.title, _FAINT, font)
        draw.text((_GAP, top + _LINE), strip.text, _INK, font)
        for column, (frame, note) in enumerate(row):
            left = _GAP + column * (_CELL + _GAP)
            sheet.paste(frame, (left, top + 2 * _LINE))
            draw.text((left, top + 2 * _LINE + frame.height + 1), note, _FAINT, font)
        top += height
    return sheet


def _thumbnails(strip: Strip) -> list[tuple[Image.Image, str]]:
    count = len(strip.frames)
    width, height = strip.frames[0].size
    scale = _CELL / max(width, height)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    chosen = np.linspace(0, count - 1, min(count, _COLUMNS)).round().astype(int)
    return [(strip.frames[number].resize(size), strip.notes[number]) for number in chosen]
