"""`zoo.load`."""

from dataclasses import replace
from typing import Any

from zoo import _overrides, _selection
from zoo._dataset import ClipDataset
from zoo._recipe import Recipe
from zoo._request import Request
from zoo._rows import Rows
from zoo._samples import SampleMaker
from zoo_core import _options as check
from zoo_plugins._storage import PathLike


def load(name: str, root: PathLike, **options: Any) -> ClipDataset:
    """A map-style dataset of the files under `root`. No video is opened until a sample is read.

    `options` are the dataset's own and the common ones; `python -m zoo info NAME` lists both.
    """
    request = Request.checked(name, root, options)
    return build(request, request.recipe())


def build(request: Request, recipe: Recipe) -> ClipDataset:
    name, root = request.entry.name, request.root
    maker = SampleMaker(
        root,
        _overrides.pipeline(request, recipe),
        _overrides.output(request, recipe),
        recipe.finish,
        None if recipe.media is None else tuple(recipe.media),
        dict(recipe.operators),
        check.integer("stills", recipe.stills, least=0),
        _still_rows(request, recipe),
    )
    rows = _selection.rows_of(name, recipe.table, root, recipe.media)
    rows = _selection.select(name, rows, recipe, root, request.common)
    return ClipDataset(request, recipe, rows, maker)


def _still_rows(request: Request, recipe: Recipe) -> Rows | None:
    if recipe.still_table is None:
        return None
    name = f"the stills of {request.entry.name}"
    rows = _selection.rows_of(name, recipe.still_table, request.root)
    return _selection.select(name, rows, None, request.root, replace(request.common, limit=None))
