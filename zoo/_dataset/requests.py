"""A tool takes a dataset's name with a root and options, or a dataset that is loaded already."""

from collections.abc import Mapping
from typing import Any

from zoo._dataset.dataset import Dataset
from zoo._dataset.request import DatasetName, Request
from zoo_core import OptionError
from zoo_kit.files import PathLike

Given = DatasetName | Request | Dataset


def requests_of(
    given: Given, root: PathLike | None, options: Mapping[str, Any]
) -> dict[str, Request]:
    """By name, one for each source of a mix. Any other dataset has the name `""`."""
    if not isinstance(given, Dataset):
        if root is None:
            raise OptionError(f"give a root for {given!r:.80}, or a dataset from zoo.load")
        return {"": Request.of(given, root, options)}
    if root is not None or options:
        raise OptionError(
            "a loaded dataset has its root and its options; with_options changes those"
        )
    return {name: source.request for name, source in given.by_name().items()}
