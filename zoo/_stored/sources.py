"""The arguments that `curate` and `export` share: a dataset in any form, and a folder."""

import json
from collections.abc import Mapping
from typing import Any

from zoo._dataset.dataset import Dataset
from zoo._dataset.load import Given, build, requests_of
from zoo._stored import tables
from zoo._stored.results import other_data_in
from zoo_core import MetadataError, OptionError
from zoo_core._errors import later_version
from zoo_kit import files
from zoo_kit.text import read_bytes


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


def earlier_manifest(
    command: str, out: str, name: str, subject: str, version: int
) -> dict[str, Any] | None:
    """Return the manifest `name` of an earlier run. Refuse other data, or another version."""
    others = other_data_in(out)
    if not others:
        return None
    if name not in others:
        raise OptionError(
            f"{out} holds other data, such as {others[0]}; give a new or empty folder"
        )
    path = files.join(out, name)
    with tables.reading(path, command):
        manifest: dict[str, Any] = json.loads(read_bytes(path))
        found = manifest["version"]
    if found != version:
        raise MetadataError(later_version(f"{path}: {subject}", found, version))
    return manifest
