"""The arguments that the commands which store results share: a dataset in any form, and a folder."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from zoo._dataset.dataset import Dataset
from zoo._dataset.load import Given, build, requests_of
from zoo._stored import tables
from zoo._stored.results import other_data_in
from zoo_core import MetadataError, OptionError
from zoo_core._errors import later_version
from zoo_kit import files
from zoo_kit.text import read_bytes


def checked_out(command: str, out: files.PathLike | None) -> str:
    if out is None:
        raise OptionError(f"{command} needs out, the folder for its results")
    out = files.absolute(out, "out")
    if files.is_url(out):
        raise OptionError(f"out must be a local folder, not {out}; upload the finished results")
    return out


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
    out = checked_out(command, out)
    requests = requests_of(given, root, options)
    sources = given.by_name() if isinstance(given, Dataset) else {"": build(requests[""])}
    for source in sources.values():
        if not source.builder.media:
            raise OptionError(f"{command} needs videos, and the dataset {source.name} holds none")
    return sources, out


def refuse_overlap(out: str, root: str, *, has_pattern: bool) -> None:
    """Refuse an `out` that holds the source, or lies in it where no pattern chooses its files."""
    if files.is_url(root):
        return
    ours, theirs = Path(out).resolve(), Path(root).resolve()
    is_inside = ours.is_relative_to(theirs) and not has_pattern
    if is_inside or theirs.is_relative_to(ours):
        raise OptionError(f"out, {out}, must be outside the source, {root}, and not hold it")


def refuse_other_data(out: str, has_manifest: Callable[[], object]) -> None:
    others = other_data_in(out)
    if others and not has_manifest():
        raise OptionError(
            f"{out} holds other data, such as {others[0]}; give a new or empty folder"
        )


def earlier_manifest(
    command: str, out: str, name: str, subject: str, version: int
) -> dict[str, Any] | None:
    """Return the manifest `name` of an earlier run. Refuse other data, or another version."""
    path = files.join(out, name)
    refuse_other_data(out, lambda: os.path.lexists(path))
    if not os.path.lexists(path):
        return None
    with tables.reading(path, command):
        manifest: dict[str, Any] = json.loads(read_bytes(path))
        found = manifest["version"]
    if found != version:
        raise MetadataError(later_version(f"{path}: {subject}", found, version))
    return manifest
