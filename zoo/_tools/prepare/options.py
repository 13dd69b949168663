"""Which of a call's options a copy remembers."""

import json
import os
from typing import Any

from zoo._clip.parts import Chain
from zoo._clip.prepared import DATA, Copy
from zoo._dataset.loaded import Loaded
from zoo._dataset.manifest import OPTIONS, Manifest
from zoo._dataset.request import Request
from zoo._tools.prepare import metadata
from zoo._tools.prepare.jobs import Job
from zoo.layouts._folder import Folder
from zoo_kit import files


def manifest_for(
    request: Request, loaded: Loaded, copy: Copy, side: int | None, quality: float
) -> tuple[Manifest, list[Job]]:
    """The manifest, and the files that its options name.

    Options that shape a clip are not kept: they are the caller's choice at each load.
    """
    named: dict[str, str | list[str]] = {}
    copies: list[Job] = []
    options = {}
    for key in sorted(request.own.keys() - loaded.clip_options):
        value = request.own[key]
        if found := _annotations_in(request.root, value, loaded.annotations):
            named[key] = f"{OPTIONS}/{key}"
            copies += (Job(path, f"{OPTIONS}/{key}/{name}") for path, name in found.items())
        elif path := _file_named(request.root, value):
            inside = files.relative(path, request.root)
            named[key] = name = (
                f"{DATA}/{inside}" if inside else f"{OPTIONS}/{key}/{files.name(path)}"
            )
            copies.append(Job(path, name))
            if not inside:  # The mirror lacks the annotations that were read beside it.
                beside = _annotations_in(request.root, files.parent(path), loaded.annotations)
                copies += (Job(x, f"{OPTIONS}/{key}/{other}") for x, other in beside.items())
        elif key == "metadata" and (kept := metadata.kept(request.root, value)):
            named[key] = kept.names
            copies += kept.jobs
        elif value is not None and (plain := _as_json(value)) is not None:
            options[key] = plain
    if request.common.columns:
        options["columns"] = dict(request.common.columns)
    if request.common.encoding:
        options["encoding"] = request.common.encoding
    steps = tuple(step for step in loaded.builder.pipeline.steps if step.name)
    settings: dict[str, Any]
    settings = {"side": side, "quality": quality, "transform": None if side else repr(Chain(steps))}
    picture = loaded.builder.pipeline.opener.picture
    settings |= {"picture": picture.kind, "background": _as_json(picture.background)}
    if audio := loaded.builder.additions.audio:
        settings["audio"] = audio.rate
    if copy.recoded_columns:
        settings["recoded"] = list(copy.recoded_columns)
    manifest = Manifest(loaded.name, copy.source, options, named, settings, loaded.classes)
    return manifest, copies


def _annotations_in(root: str, value: object, annotations: tuple[str, ...]) -> dict[str, str]:
    """If an option names a folder that annotations were read from: their names in that."""
    if not (annotations and isinstance(value, files.PATH_TYPES) and os.fspath(value)):
        return {}
    folder = Folder(root).option_file("annotations", value)
    names = {path: files.relative(path, folder) for path in annotations}
    return {path: name for path, name in names.items() if name and name != "."}


def _file_named(root: str, value: object) -> str | None:
    if not isinstance(value, files.PATH_TYPES) or "." not in files.name(os.fspath(value)):
        return None
    paths = files.join(root, os.fspath(value)), files.absolute(value)
    return next((x for x in paths if files.exists(x) and not files.is_folder(x)), None)


def _as_json(value: object) -> Any:
    try:
        return json.loads(json.dumps(value, default=os.fspath))
    except (TypeError, ValueError):
        return None
