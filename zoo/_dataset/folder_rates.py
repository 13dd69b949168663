"""The option `folder_fps`: the frame rate of folders of frames."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zoo._dataset.recipe import Recipe
from zoo._dataset.request import Request
from zoo._rows.cells import column_among, names_in
from zoo._rows.where import every_column
from zoo_core import MetadataError
from zoo_kit import check, files, media

_WITHOUT_A_ROW = 30.0
"""The rate of stills, and of folders that only fields name. Those go by index, and not by time."""


@dataclass(frozen=True)
class _RateByFolder:
    rates: dict[str, float]

    def __call__(self, path: str) -> float:
        return self.rates.get(path, _WITHOUT_A_ROW)


def folder_rate(request: Request, recipe: Recipe) -> float | Callable[[str], float] | None:
    """The rate, or a function from a folder to its rate. It is `None` if nobody gave one."""
    given = request.common.folder_fps
    if not isinstance(given, str):
        return recipe.folder_fps if given is None else float(given)
    table = every_column(recipe, request.common.columns)
    column = column_among(given, list(map(str, table.columns)))
    if column is None:
        raise check.unknown("column for folder_fps,", given, list(table.columns))
    numbers = pd.to_numeric(table[column], errors="coerce").to_numpy(float, na_value=np.nan)
    rates: dict[str, float] = {}
    for name in recipe.media or ["path"]:
        for cell, written, rate in zip(recipe.table[name], table[column], numbers.tolist()):
            for folder in _folders(request.root, cell):
                if not 0 < rate < np.inf:
                    raise MetadataError(f"{folder}: its {column}, {written!r}, is not a frame rate")
                if rates.setdefault(folder, rate) != rate:
                    both = f"{rates[folder]:g} and {rate:g}"
                    raise MetadataError(f"{folder}: its rows give two values of {column}, {both}")
    return _RateByFolder(rates)


def _folders(root: str, cell: object) -> list[str]:
    kinds = media.ANY + media.TENSORS
    return [files.join(root, name) for name in names_in(cell) if not media.is_a(name, kinds)]
