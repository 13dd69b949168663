"""Which of a call's options a copy remembers."""

import json
import os
from typing import Any

from zoo._clip.parts import Chain
from zoo._clip.prepared import DATA, Copy
from zoo._dataset.request import Request
from zoo._stored.prepared.manifest import OPTIONS, Stored
from zoo._stored.prepared.opening import digest_of
from zoo._tools.prepare import metadata
from zoo._tools.prepare.jobs import Job
from zoo._tools.prepare.reduce import Reducer
from zoo._tools.prepare.secrets import Secrets
from zoo._tools.prepare.source import Source
from zoo.layouts._folder import Folder
from zoo_kit import files


def settings_of(source: Source, copy: Copy, side: int | None, quality: float) -> dict[str, Any]:
    """What shapes the copy's videos."""
    loaded = source.loaded
    steps = tuple(step for step in loaded.builder.pipeline.steps if step.name)
    settings: dict[str, Any]
    settings = {"side": side, "quality": quality, "transform": None if side else repr(Chain(steps))}
    picture = loaded.builder.pipeline.opener.picture
    settings |= {"picture": picture.kind, "background": _as_json(picture.background)}
    if rate := loaded.builder.audio_rate:
        settings["audio"] = rate
    if rate := source.request.common.folder_fps:
        settings["folder_fps"] = rate if isinstance(rate, str) else float(rate)
    if copy.recoded_columns:
        settings["recoded"] = list(copy.recoded_columns)
    return settings


def of_stored_rows(source: Source, copy: Copy, secrets: Secrets) -> tuple[dict[str, Any], Stored]:
    """The options that a copy with stored rows shows, and the digests of those that chose its rows.

    Options that shape a clip are not kept: they are the caller's choice at each load.
    """
    assert source.from_rows is not None
    options, digests = _of_tables(source.request), {}
    for key, value in sorted((source.request.own | options).items()):
        is_fixed = key in options or not source.from_rows.takes(key) or _is_for_good(key, value)
        if is_fixed and value is not None:
            digests[key] = digest_of(value, copy)
        # A list or a mapping may hold rows, and is needed only if the recipe is made from it.
        is_shown = not is_fixed or isinstance(value, (int, float, *files.PATH_TYPES))
        if is_shown and key not in source.loaded.clip_options and _as_json(value) is not None:
            options[key] = json.loads(secrets.removed_from(json.dumps(_as_json(value))))
    return options, Stored(digests)


def _is_for_good(key: str, value: Any) -> bool:
    """Whether an option that also applies to stored rows has removed or multiplied some."""
    return key in ("classes", "per_class") or (key == "caption" and value == "each")


def of_a_mirror(
    source: Source, reducer: Reducer
) -> tuple[dict[str, Any], dict[str, str | list[str]], list[Job]]:
    """The options that the dataset's function gets again, those that name files, and the files."""
    request, loaded = source.request, source.loaded
    named: dict[str, str | list[str]] = {}
    copies: list[Job] = []
    options = _of_tables(request)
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
        elif key == "metadata" and (kept := metadata.kept(request.root, value, reducer)):
            named[key] = kept.names
            copies += kept.jobs
        elif value is not None and (plain := _as_json(value)) is not None:
            is_a_table = isinstance(plain, list) and any(isinstance(x, dict) for x in plain)
            options[key] = reducer.of_json(plain) if is_a_table else reducer.without_secrets(plain)
    return options, named, copies


def _of_tables(request: Request) -> dict[str, Any]:
    """The common options that say how tables are read."""
    given = {"columns": dict(request.common.columns or {}), "encoding": request.common.encoding}
    return {key: value for key, value in given.items() if value}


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
