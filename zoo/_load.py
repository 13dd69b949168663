"""`zoo.load`."""

from dataclasses import replace
from typing import Any

import pandas as pd

from zoo import _overrides, _selection
from zoo._dataset import ClipDataset
from zoo._prepare.loading import Prepared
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
    return described(Request.checked(name, root, options))[0]


def described(request: Request, *, lenient: bool = False) -> tuple[ClipDataset, Recipe]:
    """A dataset, and the recipe that it was built from. See `build` for `lenient`."""
    with request.access():
        prepared = Prepared.at(request)
        if prepared:
            request = prepared.request(request)
        recipe = prepared.recipe(request.recipe()) if prepared else request.recipe()
        return build(request, recipe, prepared, lenient=lenient), recipe


def build(
    request: Request, recipe: Recipe, prepared: Prepared | None = None, *, lenient: bool = False
) -> ClipDataset:
    """With `lenient`, rows that the recipe knows to be faulty are kept, for `check` to report."""
    name, root, common = request.entry.name, request.root, request.common
    pipeline = _overrides.pipeline(request, recipe, prepared.copy if prepared else None)
    output = _overrides.output(request, recipe)

    def rows_of(owner: str, table: pd.DataFrame, of: Recipe | None) -> Rows:
        rows = _selection.rows_of(owner, table, root, of.media if of else None)
        rows = prepared.rows(rows, of) if prepared else rows
        chosen = common if of else replace(common, limit=None)
        return _selection.select(owner, rows, of, root, chosen, pipeline.opener.locate)

    rows = rows_of(name, recipe.table, recipe)
    stills = recipe.still_table
    if not lenient:
        _selection.refuse_faulty(rows)
    _overrides.refuse_if_local(request, rows, recipe)
    if prepared:
        prepared.warn_if_too_small(rows, pipeline)
    maker = SampleMaker(
        root,
        pipeline,
        output,
        recipe.finish,
        None if recipe.media is None else tuple(recipe.media),
        dict(recipe.operators),
        check.integer("stills", recipe.stills, least=0),
        None if stills is None else rows_of(f"the stills of {name}", stills, None),
    )
    return ClipDataset(request, recipe, rows, maker, prepared.copy.root if prepared else root)
