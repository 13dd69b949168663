"""A dataset's own columns, as they are stored beside what was made of its rows."""

import os
from collections.abc import Callable
from typing import Any

import torch

from zoo_kit import files


def portable_under(root: str) -> Callable[[Any], Any]:
    """Make the function that gives a cell without the place of the root."""
    start = root.partition("?")[0]

    def portable(cell: Any) -> Any:
        if isinstance(cell, list):
            return [portable(item) for item in cell]
        if isinstance(cell, os.PathLike):
            cell = os.fspath(cell)
        if not isinstance(cell, str):
            return cell.tolist() if isinstance(cell, torch.Tensor) else cell
        inside = files.relative(cell, root) if cell.startswith(start) else None
        return inside or cell

    return portable
