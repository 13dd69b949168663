"""Which of a call's options a copy remembers."""

import json
import os
from typing import Any

from zoo import _overrides
from zoo._dataset import ClipDataset
from zoo._parts import Chain
from zoo._prepare.copy import DATA, Copy
from zoo._prepare.jobs import Job
from zoo._prepare.manifest import OPTIONS, Manifest
from zoo._recipe import Recipe
from zoo._request import Request
from zoo_plugins import _storage as storage


def manifest_for(
    request: Request,
    recipe: Recipe,
    dataset: ClipDataset,
    copy: Copy,
    side: int | None,
    quality: float,
) -> tuple[Manifest, list[Job]]:
    """The manifest, and the files that its options name.

    Options that shape a clip are not kept: they are the caller's choice at each load.
    """
    options, files, copies = {}, {}, []
    for key in sorted(request.own.keys() - _overrides.shaping_options(request, recipe)):
        value = request.own[key]
        if path := _file_named(request.root, value):
            inside = storage.relative(path, request.root)
            files[key] = f"{DATA}/{inside}" if inside else f"{OPTIONS}/{key}/{storage.name(path)}"
            copies.append(Job(path, files[key]))
        elif value is not None and (plain := _as_json(value)) is not None:
            options[key] = plain
    steps = tuple(step for step in dataset._maker.pipeline.steps if step.name)
    settings = {"side": side, "quality": quality, "transform": None if side else repr(Chain(steps))}
    manifest = Manifest(dataset.name, copy.source, options, files, settings, dataset.classes)
    return manifest, copies


def _file_named(root: str, value: object) -> str | None:
    if not isinstance(value, storage.PATH_TYPES) or "." not in storage.name(os.fspath(value)):
        return None
    paths = storage.join(root, os.fspath(value)), storage.absolute(value)
    return next(
        (path for path in paths if storage.exists(path) and not storage.is_folder(path)), None
    )


def _as_json(value: object) -> Any:
    try:
        return json.loads(json.dumps(value, default=os.fspath))
    except (TypeError, ValueError):
        return None
