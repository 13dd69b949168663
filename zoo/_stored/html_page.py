"""The frame of the pages that `preview` and `curate` write. It allows no script and no request."""

from html import escape

_POLICY = "default-src 'none'; media-src data:; img-src data:; style-src 'unsafe-inline'"


def html_page(title: str, body: str) -> str:
    """Return a whole page. `title` is text, and `body` is HTML."""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{escape(title)}</title>
<body style="margin: min(24px, 4vw); font-family: system-ui, sans-serif">
<h1 style="font-size: 18px; overflow-wrap: anywhere">{escape(title)}</h1>
{body}
</body>
</html>
"""
