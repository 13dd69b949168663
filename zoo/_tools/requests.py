"""A tool takes a dataset's name with a root and options, or a dataset that is loaded already."""

from collections.abc import Mapping
from typing import Any

from zoo._dataset.load import ClipDataset, request_of
from zoo._dataset.mix import Mix, leaves_of
from zoo._dataset.request import Dataset, Request
from zoo_core import OptionError
from zoo_kit.files import PathLike

Given = Dataset | Request | ClipDataset | Mix


def requests_of(
    given: Given, root: PathLike | None, options: Mapping[str, Any]
) -> dict[str, Request]:
    """By name, one for each source of a mix. Any other dataset has the name `""`."""
    if not isinstance(given, ClipDataset | Mix):
        if root is None:
            raise OptionError(f"give a root for {given!r:.80}, or a dataset from zoo.load")
        return {"": Request.of(given, root, options)}
    if root is not None or options:
        raise OptionError(
            "a loaded dataset has its root and its options; with_options changes those"
        )
    if isinstance(given, ClipDataset):
        return {"": request_of(given)}
    return {"/".join(names): request_of(dataset) for names, dataset, _ in leaves_of(given)}
