"""`zoo.load`."""

from typing import Any

from zoo import _overrides, _selection
from zoo._dataset import ClipDataset
from zoo._request import Request
from zoo._samples import SampleMaker
from zoo_plugins._storage import PathLike


def load(name: str, root: PathLike, **options: Any) -> ClipDataset:
    """A map-style dataset of the files under `root`. No video is opened until a sample is read.

    `options` are the dataset's own and the common ones; `python -m zoo info NAME` lists both.
    """
    request = Request.checked(name, root, options)
    recipe = request.recipe()
    maker = SampleMaker(
        _overrides.pipeline(request, recipe), _overrides.output(request, recipe), recipe.finish
    )
    rows = _selection.rows_of(name, recipe.table, request.root)
    return ClipDataset(
        request, recipe, _selection.select(name, rows, recipe, request.common), maker
    )
