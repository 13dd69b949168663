"""`zoo.load`."""

from typing import Any

from zoo._dataset.build import build
from zoo._dataset.dataset import Dataset
from zoo._dataset.request import DatasetName, Request
from zoo_kit.files import PathLike


def load(name: DatasetName, root: PathLike, **options: Any) -> Dataset:
    """A map-style dataset of the files under `root`. It opens no video, unless it makes windows.

    `name` is a registered name, a dataset's function, or a `zoo.Recipe`. `options` are the
    dataset's own and the common ones; `python -m zoo info NAME` lists both.
    """
    return build(Request.of(name, root, options))
