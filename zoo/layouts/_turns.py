"""Reads the turns of a conversation, in any of the usual forms, and matches marks with files."""

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from zoo_core import MetadataError
from zoo_kit import media
from zoo_kit.cells import holds_bytes, is_blank, shown

KINDS = ("video", "image", "audio")
Name = str | list[str]
"""A file or a folder, or else the frames of one video."""
Part = dict[str, Any]

_ROLES = {"human": "user", "gpt": "assistant"}
_MARK = re.compile(f"<({'|'.join(KINDS)})>")
_KIND_OF_TYPE = {f"{kind}{ending}": kind for kind in KINDS for ending in ("", "_url")}
_SPELLINGS = ("from", "role", "value", "content")


def names_in_cell(cell: Any, kind: str) -> list[Name]:
    """Return what a cell of a column such as `videos` names. Raise `ValueError` for anything else."""
    if type(cell) is str:  # This is the usual cell, and a table may have millions.
        return [cell.removeprefix("file://")] if cell.strip() else []
    if cell is None or is_blank(cell):
        return []
    items = cell if isinstance(cell, list | tuple) else [cell]
    names = [_name(item, kind) for item in items if not is_blank(item)]
    stills = [name for name in names if isinstance(name, str) and media.is_a(name, media.STILL)]
    are_frames = kind == "video" and len(stills) == len(names) > 1
    return [stills] if are_frames else names


def names_in_turns(turns: Any) -> Iterator[tuple[str, Name]]:
    """Yield the kind and the name of each file that a part of some turn names."""
    for turn in turns if isinstance(turns, list) else ():
        content = _content(turn) if isinstance(turn, dict) else None
        for part in content if isinstance(content, list) else ():
            kind, name = _media_of(part)
            if kind and name:
                yield kind, name


def read_turns(turns: Any, system: Any, files: Mapping[str, list[Name]]) -> list[dict[str, Any]]:
    """Return messages whose content is parts. Each part with media has its file under `name`.

    `files` are the row's, for each kind that its table has a column of. Marks take them in order, and the rest go first
    in the first user turn.
    """
    if not (isinstance(turns, list) and turns):
        raise MetadataError(f"the conversation must be a list of turns, not {shown(turns)}")
    unused = {kind: deque(files.get(kind, ())) for kind in KINDS}
    kind_of_mark = {kind: kind for kind in KINDS}
    if unused["video"] and not unused["image"]:
        kind_of_mark["image"] = "video"  # LLaVA-Video marks its videos in this way.

    # A row whose column of files is empty has lost them, unless its parts name their own.
    has_marks = any(files.values()) or (bool(files) and not any(names_in_turns(turns)))
    messages = [_message(turn, has_marks=has_marks) for turn in turns]
    for part in (part for message in messages for part in message["content"]):
        if part.get("type") in KINDS and not part.get("name"):
            mark, kind = part["type"], kind_of_mark[part["type"]]
            if not unused[kind]:
                count = len(files.get(kind, ()))
                raise MetadataError(
                    f"a mark <{mark}> has no file; the row names {count} {kind} file(s)"
                )
            part.update(type=kind, name=unused[kind].popleft())

    unmarked = [{"type": kind, "name": name} for kind in KINDS for name in unused[kind]]
    if unmarked:
        first = next((message for message in messages if message["role"] == "user"), None)
        if first is None:
            raise MetadataError(
                f"{shown(unmarked[0]['name'])} has no mark, and no turn is a user's"
            )
        first["content"][:0] = unmarked
    if not is_blank(system) and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": [_text(system)]})
    return messages


def _message(turn: Any, *, has_marks: bool) -> dict[str, Any]:
    role = (turn.get("role") or turn.get("from")) if isinstance(turn, dict) else None
    if not isinstance(role, str):
        raise MetadataError(f"a turn needs role and content, or from and value: {shown(turn)}")
    others = {key: x for key, x in turn.items() if key not in _SPELLINGS and x is not None}
    content = _content(turn)
    if isinstance(content, list):
        parts = [x for item in content for x in _parts(item, has_marks=has_marks)]
    elif isinstance(content, str | int | float):
        parts = _split_at_marks(str(content))
    elif content is None and "tool_calls" in others:
        parts = []
    else:
        raise MetadataError(f"a turn's content must be text or a list of parts: {shown(turn)}")
    role = role.strip().lower()
    return {"role": _ROLES.get(role, role), "content": parts, **others}


def _content(turn: Mapping[str, Any]) -> Any:
    content = turn.get("content")
    return turn.get("value") if content is None else content


def _parts(item: Any, *, has_marks: bool) -> list[Part]:
    """Read an item of a content list. Without `has_marks`, a `<video>` in its text is only text."""
    if isinstance(item, str):
        item = {"type": "text", "text": item}
    if not isinstance(item, dict):
        raise MetadataError(f"a part must be text or an object, not {shown(item)}")
    part = {key: value for key, value in item.items() if value is not None}  # Parquet adds nulls.
    kind, name = _media_of(part)
    if kind:
        return [{**part, "type": kind, "name": name}]
    if part.get("type", "text") != "text":
        return [part]
    text = part.get("text", part.get("value"))
    if text is None:
        raise MetadataError(f"a part has neither text nor media: {shown(item)}")
    return _split_at_marks(str(text)) if has_marks else [_text(text)]


def _media_of(part: Any) -> tuple[str | None, Name | None]:
    """Return a part's kind of media, and its file unless the part is only a mark."""
    if not isinstance(part, dict):
        return None, None
    written = part.get("type") or next((key for key in _KIND_OF_TYPE if part.get(key)), None)
    kind = _KIND_OF_TYPE.get(str(written))
    for key in (kind, f"{kind}_url", "value", "url", "path") if kind else ():
        if not is_blank(part.get(key)):
            return kind, _name(part[key], kind)
    return kind, None


def _name(item: Any, kind: str | None) -> Name:
    if isinstance(item, list | tuple) and kind == "video":
        return [str(_name(frame, "image")) for frame in item]
    if holds_bytes(item):
        raise ValueError("embedded media are read only from a Parquet column such as `images`")
    if isinstance(item, dict):
        item = item.get("url") or item.get("path") or item
    if not isinstance(item, str | os.PathLike):
        raise ValueError(f"{shown(item)} is not the path of a file")
    name: str = os.fspath(item)
    return name.removeprefix("file://")


def _split_at_marks(text: str) -> list[Part]:
    pieces = _MARK.split(text)
    if len(pieces) == 1:
        return [_text(text)]
    parts = []
    for position, piece in enumerate(pieces):
        if position % 2:
            parts.append({"type": piece})
        elif piece.strip():
            parts.append(_text(piece.strip()))
    return parts


def _text(text: Any) -> Part:
    return {"type": "text", "text": str(text)}
