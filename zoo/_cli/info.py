"""`zoo info`: describes a dataset, its options, and what a root holds."""

import inspect
from collections.abc import Iterator, Sequence

import torch

from zoo._cli.arguments import dataset_named, request_of
from zoo._cli.terminal import say, table
from zoo._dataset.dataset import Dataset
from zoo._dataset.load import build
from zoo._request.request import Common, Option, entry_of, options_of
from zoo._rows.recipe import Sample
from zoo_core import OptionError, ZooError
from zoo_core._errors import without_secrets


def show(name: str, root: str | None, words: Sequence[str]) -> None:
    entry = entry_of(dataset_named(name))
    function = entry.load()
    own, common = options_of(function), options_of(Common)
    key, equals, _ = (root or "").partition("=")
    if equals and key in own | common:
        raise OptionError(f"give the root before the options: zoo info {name} ROOT {root}")
    dataset = None if root is None else build(request_of(name, root, words))
    title = f"{entry.name}: {entry.summary}" if entry.summary else entry.name
    say(f"{title} ({entry.package})\n", bold=True)
    description = inspect.getdoc(function)
    if description:
        say(f"{description}\n")
    say("Every clip also has frame_indices, path, index and replaced.\n")
    table("Options", map(_row, own.values()))
    table("Options of every dataset", [_row(x) for x in common.values() if x.name not in own])
    if dataset is not None:
        table(f"In {without_secrets(dataset.root)}", _contents(dataset))


def _row(option: Option) -> tuple[str, str]:
    if option.default is inspect.Parameter.empty:
        return f"{option.name} (required)", option.help
    return f"{option.name}={option.default!r}", option.help


def _contents(dataset: Dataset) -> Iterator[tuple[str, str]]:
    yield "samples", f"{len(dataset):,}"
    rows = dataset.table
    yield "columns", ", ".join(name for name in rows.columns if not name.startswith("_"))
    if dataset.classes and "label" in rows:
        counts = rows["label"].explode().value_counts().drop(-1, errors="ignore")
        spread = f", with {counts.min():,} to {counts.max():,} rows each" if len(counts) else ""
        yield "classes", f"{len(counts)} of {len(dataset.classes)}{spread}"
    try:
        yield from _shapes(dataset[0])
    except ZooError as error:
        yield "first sample", f"fails: {error}"


def _shapes(sample: Sample) -> Iterator[tuple[str, str]]:
    """Each key of a sample, with its shape or the start of its value."""
    for key, value in sample.items():
        if isinstance(value, torch.Tensor):
            yield key, f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}"
        else:
            text = without_secrets(repr(value))
            yield key, text if len(text) <= 70 else f"{text[:30]}...{text[-37:]}"
