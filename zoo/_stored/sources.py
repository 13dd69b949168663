"""The arguments that `curate` and `export` share: a dataset in any form, and a folder."""

from collections.abc import Mapping
from typing import Any

from zoo._dataset.dataset import Dataset
from zoo._dataset.load import Given, build, requests_of
from zoo_core import OptionError
from zoo_kit import files


def sources_and_out(
    command: str,
    given: Given,
    root: files.PathLike | None,
    out: files.PathLike | None,
    options: Mapping[str, Any],
) -> tuple[dict[str, Dataset], str]:
    """Return the datasets as `by_name` gives them, and `out`, which follows a loaded dataset directly."""
    if out is None and isinstance(given, Dataset):
        root, out = None, root
    if out is None:
        raise OptionError(f"{command} needs out, the folder for its results")
    out = files.absolute(out, "out")
    if files.is_url(out):
        raise OptionError(f"out must be a local folder, not {out}; upload the finished results")
    requests = requests_of(given, root, options)
    sources = given.by_name() if isinstance(given, Dataset) else {"": build(requests[""])}
    for source in sources.values():
        if not source.builder.media:
            raise OptionError(f"{command} needs videos, and the dataset {source.name} holds none")
    return sources, out
