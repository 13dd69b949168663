"""Reads `key=value` words as a dataset's options."""

import ast
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from types import UnionType
from typing import Any, Union, get_args, get_origin

from zoo._common import Common
from zoo._request import options_of
from zoo_core import OptionError
from zoo_core._registry import installed

_OF_COMMANDS = ("out", "side", "quality", "workers", "ray", "quick", "timeout", "count")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_options(name: str, words: Sequence[str]) -> dict[str, Any]:
    known = options_of(Common) | options_of(installed().get("datasets", name).load())
    options: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        key = key.replace("-", "_")
        if not equals or not key:
            raise OptionError(f"expected an option as key=value, not {word!r}")
        if key in options:
            raise OptionError(f"the option {key!r} is given twice")
        if key in _OF_COMMANDS and key not in known:
            raise OptionError(f"{key} is an option of the command: write --{key} {text}")
        options[key] = _value(text, known[key].kind if key in known else Any)
    return options


def _value(text: str, kind: Any) -> Any:
    """A Python or JSON literal, a list with commas, or else text. The annotation settles doubts."""
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    kinds = {get_origin(member) or member for member in members}
    if kinds == {str}:
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if kinds <= {str, os.PathLike, type(None)}:
        return text
    with suppress(ValueError):
        if text.startswith(("{", "[")):
            return json.loads(text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        is_list = "," in text and not os.path.exists(text)
        return [item.strip() for item in text.split(",")] if is_list else text
