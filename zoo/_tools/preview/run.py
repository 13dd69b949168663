"""`zoo.preview`."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from zoo._dataset.dataset import Dataset
from zoo._dataset.load import build
from zoo._dataset.mix import Mix
from zoo._request.request import DatasetName, Request
from zoo._sample.fetch import Fetch
from zoo._tools.preview import page, sheet
from zoo._tools.preview.strips import FPS, Strip, strips_of
from zoo_core import DecodeError, MetadataError, OptionError
from zoo_kit import check
from zoo_kit.errors import warn
from zoo_kit.files import PathLike

_FORMATS = (".png", ".gif", ".html", ".htm")


def preview(
    name: DatasetName | Request | Dataset,
    root: PathLike | None = None,
    out: PathLike | None = None,
    *,
    count: int = 8,
    **options: Any,
) -> "Preview":
    """Show `count` samples from all over a dataset, as the model sees them, also in a notebook.

    Give a dataset's `name`, `root` and `options`, or a dataset from `zoo.load`. `out` is a `.png`,
    `.gif` or `.html` file to write. A dataset's own `count` or `out` goes in `options={...}`.
    """
    check.integer("count", count)
    if out is not None:
        _format_of(out)
    if isinstance(name, Dataset) and root is None and not options:
        dataset = name
    elif not isinstance(name, Dataset) and root is not None:
        request = Request.of(name, root, options)
        dataset = build(request.with_common(seed=request.given_common.get("seed", 0)))
    else:
        raise OptionError("give zoo.preview a name and a root, or only a dataset and out=")
    rows = len(dataset) if isinstance(dataset, Mix) else dataset.row_count
    indices = np.linspace(0, rows - 1, min(count, rows)).round().astype(int).tolist()
    strips = [strip for index in indices for strip in _strips_at(dataset, index)]
    if not strips:
        raise OptionError(f"the samples of {dataset.name} hold no frames to show")
    result = Preview(f"{dataset.name}: {len(indices)} of {len(dataset):,} samples", strips)
    if out is not None:
        result.save(out)
    return result


def _strips_at(dataset: Dataset, index: int) -> list[Strip]:
    source, *_ = dataset.locate(index, Fetch(dataset.epoch))
    try:
        sample = dataset[index]
    except (DecodeError, MetadataError) as error:
        if source.on_error != "skip" or error.from_transform:
            raise
        warn(f"{error}; its sample is skipped")
        return []
    is_mixed = isinstance(sample, dict) and isinstance(dataset, Mix)
    return strips_of(replace(source, name=sample["source"]) if is_mixed else source, sample)


def _format_of(out: PathLike) -> str:
    suffix = Path(out).suffix.lower()
    if suffix not in _FORMATS:
        raise OptionError(f"out must end in .png, .gif or .html, not {str(out)!r}")
    return suffix


class Preview:
    """What `zoo.preview` returns. A notebook shows it, and `save` writes it to a file."""

    def __init__(self, title: str, strips: list[Strip]) -> None:
        self._title, self._strips = title, strips

    def save(self, out: PathLike) -> None:
        """Write a contact sheet (`.png`), an animation (`.gif`) or a page with playing clips (`.html`)."""
        kind, path = _format_of(out), Path(out)
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == ".png":
            path.write_bytes(self._repr_png_())
        elif kind == ".gif":
            first, *rest = sheet.animation(self._strips)
            first.save(path, "GIF", save_all=True, append_images=rest, duration=1000 // FPS, loop=0)
        else:
            path.write_text(page.document(self._title, self._strips), "utf-8")

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        sheet.contact_sheet(self._strips).save(file, "PNG")
        return file.getvalue()

    def _repr_html_(self) -> str:
        return page.fragment(self._strips)

    def __repr__(self) -> str:
        return f"<preview of {self._title}>"


def captions_of(preview: Preview) -> list[tuple[str, str]]:
    return [(strip.title, strip.text[:100]) for strip in preview._strips]  # noqa: SLF001
