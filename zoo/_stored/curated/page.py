"""The page that shows a table of shots."""

import pandas as pd

THUMBNAIL = ("_thumbnail_file", "_thumbnail_start", "_thumbnail_size")
"""The columns that say where each shot's JPEG is: a file under `out`, an offset and a length."""


def html(title: str, shots: pd.DataFrame, out: str, problems: int) -> str:
    """Return the page. `shots` has `path`, `frame_range`, the measures' columns and `THUMBNAIL`."""
    return ""
