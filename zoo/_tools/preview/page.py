"""Renders strips as HTML that needs no other file and runs no script."""

import base64
import tempfile
from html import escape
from pathlib import Path

import numpy as np

from zoo._stored.encode import encode
from zoo._tools.preview.strips import FPS, Strip

_LONGEST_SIDE = 512
_VP9 = {"crf": "20", "b": "0", "deadline": "realtime", "cpu-used": "6"}
_STYLE = """
.zoo-preview { display: flex; flex-wrap: wrap; gap: 20px; font: 14px/1.4 system-ui, sans-serif; }
.zoo-preview figure { margin: 0; width: 256px; overflow-wrap: anywhere; }
.zoo-preview video { display: block; width: 256px; max-height: 340px; background: #000; }
.zoo-preview p { margin: 6px 0 0; white-space: pre-wrap; }
.zoo-preview .faint { opacity: 0.65; font-size: 12px; }
"""


def fragment(strips: list[Strip]) -> str:
    figures = "".join(map(_figure, strips))
    return f'<style>{_STYLE}</style>\n<div class="zoo-preview">\n{figures}</div>'


def document(title: str, strips: list[Strip]) -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; media-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{escape(title)}</title>
<body style="margin: 24px; font-family: system-ui, sans-serif">
<h1 style="font-size: 18px">{escape(title)}</h1>
{fragment(strips)}
</body>
</html>
"""


def _figure(strip: Strip) -> str:
    notes = ", ".join(filter(None, strip.notes))
    width, height = strip.frames[0].size
    facts = f"{width}×{height}"
    if notes:
        facts += f", frames {notes}"
    return (
        f'<figure><video autoplay loop muted playsinline src="data:video/webm;base64,{_clip(strip)}"></video>'
        f'<figcaption><p>{escape(strip.text)}</p><p class="faint">{escape(strip.title)}</p>'
        f'<p class="faint">{escape(facts)}</p></figcaption></figure>\n'
    )


def _clip(strip: Strip) -> str:
    """Encode a strip as WebM in base64. The codec needs even sides."""
    width, height = strip.frames[0].size
    scale = min(_LONGEST_SIDE / max(width, height), 1)
    size = max(round(width * scale / 2), 1) * 2, max(round(height * scale / 2), 1) * 2
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.webm")
        frames = (np.asarray(frame.resize(size)) for frame in strip.frames)
        encode(path, frames, FPS, _VP9, codec="libvpx-vp9")
        return base64.b64encode(path.read_bytes()).decode()
