"""The type of a column of text."""

from typing import Any

import pandas as pd

TEXT: Any = (
    "string[pyarrow_numpy]"
    if pd.__version__.startswith("2.2.")
    else pd.StringDtype("pyarrow", na_value=float("nan"))
)
"""What pandas 3 calls `str`. In pandas 2 that name would turn an empty cell into `"nan"`."""
