"""The page that shows a table of shots."""

import base64
import io
import json
from decimal import ROUND_FLOOR
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from PIL import Image

from zoo._stored.curated.spread import MOST_EXAMPLES, Spread, rounded
from zoo._stored.html_page import html_page

BARS = "_bars"
"""The column with the share of each shot's frames that is black bars."""
THUMBNAIL = ("_thumbnail_file", "_thumbnail_start", "_thumbnail_size")
"""The columns that say where each shot's JPEG is: a file under `out`, an offset and a length."""

_GROUP, _DUPLICATE = "duplicate_group", "duplicate"
_LAST = {"duration": "seconds", "height": "pixels", "width": "pixels", "fps": "frames per second"}
"""The columns that come after the measures, with their units."""
_PERCENTILES = {"min": 0, "1%": 1, "5%": 5, "25%": 25, "median": 50, "75%": 75, "95%": 95}
_PERCENTILES |= {"99%": 99, "max": 100}
_STRIP, _MOST_GROUPS, _MOST_WITH_BARS = 5, 8, 10
_JPEG_BYTES = 1_100_000
"""What all thumbnails may take together, before base64 adds a third."""
_SMALLEST_SIDE, _LONGEST_NAME = 32, 48
_STYLE = """
body { font-size: 14px; line-height: 1.4; overflow-wrap: anywhere; }
main { max-width: 1160px; }
section { border-top: 1px solid #8885; margin-top: 24px; }
h2 { font-size: 17px; margin: 16px 0 8px; }
h3 { font-size: 13px; margin: 16px 0 6px; }
a { color: #3b7dd8; }
nav, dl { display: flex; flex-wrap: wrap; gap: 6px 22px; margin: 12px 0; }
dd { margin: 0; font-weight: 600; }
dt, small { opacity: 0.7; font-size: 12px; font-weight: normal; }
.summary dd { font-size: 22px; }
svg { display: block; width: 100%; height: 72px; fill: #3b7dd8; border-bottom: 1px solid #888; }
.axis { display: flex; justify-content: space-between; }
.strip { display: grid; gap: 14px 10px; grid-template-columns: repeat(5, minmax(200px, 1fr)); }
.strip { overflow-x: auto; }
figure { margin: 0; }
img { display: block; width: 100%; aspect-ratio: 16/9; object-fit: contain; background: #8881; }
figcaption > * { display: block; margin-top: 2px; }
code { font-size: 12px; background: #8882; padding: 1px 3px; user-select: all; }
.kept img { outline: 3px solid #2e9e5b; outline-offset: -3px; }
.kept b { color: #2e9e5b; }
"""


def html(title: str, shots: pd.DataFrame, out: str, problems: int) -> str:
    """Return the page. `shots` has `path`, `frame_range`, the measures' columns and `THUMBNAIL`."""
    sections = {}
    if len(shots):
        names = _measures(shots)
        most_tiles = len(names) * MOST_EXAMPLES + _MOST_GROUPS * _STRIP + _MOST_WITH_BARS
        tiles = _Tiles(shots, out, _JPEG_BYTES // most_tiles)
        for name in names:
            values = shots[name].to_numpy(np.float64, na_value=np.nan)
            sections[name] = _measure(Spread(name, values), tiles)
        if BARS in shots:
            sections["black bars"] = _bars(shots, tiles)
        if _GROUP in shots and _DUPLICATE in shots:
            sections["groups of duplicates"] = _duplicates(shots, tiles)

    links, body = "", ""
    for number, (name, content) in enumerate(sections.items()):
        links += f'<a href="#s{number}">{escape(name)}</a>'
        unit = f" <small>{_LAST[name]}</small>" if name in _LAST else ""
        body += f'<section id="s{number}"><h2>{escape(name)}{unit}</h2>\n{content}</section>\n'
    main = f"{_summary(shots, problems)}<nav>{links}</nav>\n{body or '<p>There are no shots.</p>'}"
    page = html_page(f"Shots of {title}", f"<style>{_STYLE}</style>\n<main>{main}</main>")
    # The name of a file may hold bytes that are no text.
    return page.encode(errors="replace").decode()


class _Tiles:
    """Draws shots, each as a thumbnail with a caption."""

    def __init__(self, shots: pd.DataFrame, out: str, most_bytes: int) -> None:
        self._shots = shots
        self._out = out
        self._most_bytes = most_bytes

    def tile(self, number: int, heading: str, details: str = "", *, is_kept: bool = False) -> str:
        """`heading` is text, and `details` is HTML."""
        shot = self._shots.iloc[number]
        jpeg = base64.b64encode(self._jpeg(*shot[list(THUMBNAIL)])).decode()
        path = str(shot["path"])
        name = path if len(path) <= _LONGEST_NAME else f"…{path[-_LONGEST_NAME:]}"
        start, end = shot["frame_range"]
        opening = '<figure class="kept">' if is_kept else "<figure>"
        return (
            f'{opening}<img alt="" src="data:image/jpeg;base64,{jpeg}"><figcaption>'
            f'<b>{escape(heading)}</b>{details}<small title="{escape(path)}">{escape(name)}, '
            f"frames&nbsp;{start}–{end}</small></figcaption></figure>\n"
        )

    def _jpeg(self, name: str, start: int, size: int) -> bytes:
        """Read a thumbnail, and shrink it to its share of the page. A lost one leaves a blank."""
        try:
            with Path(self._out, name).open("rb") as file:
                file.seek(start)
                jpeg = file.read(size)
            image = Image.open(io.BytesIO(jpeg))
            side = max(image.size)
            while len(jpeg) > self._most_bytes and side > _SMALLEST_SIDE:
                side = side * 7 // 8
                smaller, buffer = image.copy(), io.BytesIO()
                smaller.thumbnail((side, side))
                smaller.save(buffer, "JPEG", quality=60, optimize=True)
                jpeg = buffer.getvalue()
        except OSError:
            return b""
        return jpeg


def _summary(shots: pd.DataFrame, problems: int) -> str:
    facts = {
        "shots": f"{len(shots):,}",
        "files": f"{shots['path'].nunique():,}",
        "hours": rounded(shots["duration"].sum() / 3600),
        "unreadable": f"{problems:,}",
    }
    return f'<div class="summary">{_facts(facts)}</div>'


def _measures(shots: pd.DataFrame) -> list[str]:
    numeric = [x for x in shots if is_numeric_dtype(shots[x]) and not is_bool_dtype(shots[x])]
    names = [str(x) for x in numeric if x not in (*THUMBNAIL, _GROUP, *_LAST)]
    return names + [name for name in _LAST if name in numeric]


def _measure(spread: Spread, tiles: _Tiles) -> str:
    total, known = len(spread.values), len(spread.ordered)
    if not known:
        return "<p>No shot has a value.</p>"
    note = f"<p>{_share(total - known, total)} have no finite value.</p>" if known < total else ""
    examples = spread.examples()
    if len(examples) == 1:
        return f"<p>It is {rounded(spread.percentile(0))} in {_share(known, total)}.</p>{note}"

    percentiles = {name: rounded(spread.percentile(x)) for name, x in _PERCENTILES.items()}
    content = _histogram(spread) + _facts(percentiles) + note
    strips = {"From low to high": examples}
    if len(examples) > _STRIP:
        thirds = (part.tolist() for part in np.array_split(examples, 3))
        strips = dict(zip(("Low", "Middle", "High"), thirds))
    for heading, shots in strips.items():
        figures = []
        for shot in shots:
            query, kept = spread.threshold(shot, at_most=heading == "High")
            details = f"{_where(query)}<small>keeps {_share(kept, total, unit='')}</small>"
            figures.append(tiles.tile(shot, rounded(spread.values[shot]), details))
        content += _strip(heading, figures)
    return content


def _histogram(spread: Spread) -> str:
    counts, edges, is_log = spread.histogram()
    bars = ""
    for place in np.flatnonzero(counts):
        height = max(100 * counts[place] / counts.max(), 2)  # A single shot must show too.
        words = f"{rounded(edges[place])} to {rounded(edges[place + 1])}: {counts[place]:,}"
        bars += (
            f'<rect x="{place}" y="{100 - height:.0f}" width="0.9" height="{height:.0f}">'
            f"<title>{words}</title></rect>"
        )
    ticks = [rounded(edge) for edge in edges[:: len(counts) // 4]]
    if edges[0] > spread.percentile(0):
        ticks[0] = f"≤ {ticks[0]}"
    if edges[-1] < spread.percentile(100):
        ticks[-1] = f"≥ {ticks[-1]}"
    if is_log:
        ticks[2] += " (log scale)"
    axis = "".join(f"<small>{tick}</small>" for tick in ticks)
    return (
        f'<svg viewBox="0 0 {len(counts)} 100" preserveAspectRatio="none">{bars}</svg>'
        f'<div class="axis">{axis}</div>'
    )


def _bars(shots: pd.DataFrame, tiles: _Tiles) -> str:
    crops = shots["crop"].tolist()
    margins = shots[BARS].to_numpy()
    cropped = np.flatnonzero(margins)
    if not len(cropped):
        return "<p>No shot has bars.</p>"
    cropped = cropped[np.argsort(-margins[cropped], kind="stable")]
    places = np.linspace(0, len(cropped) - 1, min(len(cropped), _MOST_WITH_BARS))
    figures = []
    for shot in cropped[places.round().astype(int)]:
        left, right, top, bottom = crops[shot]
        sides = [f"{size} px {side}" for side, size in (("left", left), ("above", top)) if size]
        details = f"<small>crop [{left}, {right}, {top}, {bottom}]</small>"
        figures.append(tiles.tile(shot, ", ".join(sides), details))
    text = f"Bars were cut from {_share(len(cropped), len(shots))}. These show what is left."
    return f"<p>{text}</p>{_strip('From the widest bars to the narrowest', figures)}"


def _duplicates(shots: pd.DataFrame, tiles: _Tiles) -> str:
    sizes = shots[_GROUP].value_counts()
    sizes = sizes[sizes > 1]
    if sizes.empty:
        return "<p>No duplicates were found.</p>"
    is_duplicate = shots[_DUPLICATE].to_numpy(bool, na_value=False)
    kept = _share(len(shots) - int(is_duplicate.sum()), len(shots))
    content = f"<p>Groups: {len(sizes):,}. {_where('not duplicate')} keeps {kept}.</p>"
    for group, size in sizes.iloc[:_MOST_GROUPS].items():
        members = np.flatnonzero(shots[_GROUP].isin([group]))
        members = members[np.argsort(is_duplicate[members], kind="stable")]
        figures = []
        for shot in members[:_STRIP]:
            row, is_kept = shots.iloc[shot], not is_duplicate[shot]
            facts = f"<small>{row['width']}×{row['height']}, {rounded(row['duration'])} s</small>"
            heading = "kept" if is_kept else "duplicate"
            figures.append(tiles.tile(shot, heading, facts, is_kept=is_kept))
        content += _strip(f"Group {group}: {size:,} shots", figures)
    return content


def _strip(heading: str, figures: list[str]) -> str:
    return f'<h3>{escape(heading)}</h3><div class="strip">\n{"".join(figures)}</div>'


def _facts(facts: dict[str, str]) -> str:
    items = (f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in facts.items())
    return f"<dl>{''.join(items)}</dl>"


def _where(query: str) -> str:
    return f"<code>where={escape(json.dumps(query, ensure_ascii=False))}</code>"


def _share(count: int, total: int, unit: str = " shots") -> str:
    return f"{count:,} of {total:,}{unit} ({rounded(100 * count / total, ROUND_FLOOR)}%)"
