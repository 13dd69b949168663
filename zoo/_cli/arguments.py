"""Reads a command's dataset, and its `key=value` words as that dataset's options."""

import ast
import importlib
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from zoo._dataset.options import Common, options_of
from zoo._dataset.request import TOOL_OPTIONS, Dataset, Request, entry_of
from zoo_core import OptionError, PluginError
from zoo_kit import check
from zoo_kit.errors import describe

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def request_of(name: str, root: str, words: Sequence[str]) -> Request:
    dataset = dataset_named(name)
    return Request.of(dataset, root, parse_options(dataset, words))


def dataset_named(name: str) -> Dataset:
    """A registered name stays as it is, and `file.py:function` gives that function."""
    if not (match := re.fullmatch(r"(.+\.py)(?::(\w*))?", name)):
        return name
    path = Path(match[1]).expanduser().absolute()
    if not path.is_file() or not match[2]:
        cause = f"write {match[1]}:FUNCTION" if path.is_file() else f"{path} does not exist"
        raise OptionError(f"{name} names no dataset: {cause}")
    # By name and from the path, because a worker that is not forked has to import it too.
    sys.path.insert(0, str(path.parent))
    try:
        module = importlib.import_module(path.stem)
    except Exception as error:
        raise PluginError(f"{path} cannot be imported: {describe(error)}") from error
    if getattr(module, "__file__", None) != str(path):
        raise OptionError(f"{path} has the name of another module, {path.stem}; rename the file")
    own = [k for k, v in vars(module).items() if getattr(v, "__module__", "") == path.stem]
    if not hasattr(module, match[2]):
        raise OptionError(f"{path}: {check.unknown('function', match[2], own)}")
    dataset: Dataset = getattr(module, match[2])
    return dataset


def parse_options(dataset: Dataset, words: Sequence[str]) -> dict[str, Any]:
    function = entry_of(dataset).load()
    known = options_of(Common) | options_of(function)
    options: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        key = key.replace("-", "_")
        if not equals or not key:
            raise OptionError(f"expected an option as key=value, not {word!r}")
        if key in options:
            raise OptionError(f"the option {key!r} is given twice")
        if key in TOOL_OPTIONS and key not in known and not check.takes_any_keyword(function):
            raise OptionError(f"{key} is an option of the command: write --{key} {text}")
        is_a_query = key == "where" and key not in options_of(function)  # Its commas make no list.
        options[key] = (
            text if is_a_query else _value(text, known[key].annotation if key in known else Any)
        )
    return options


def _value(text: str, kind: Any) -> Any:
    """A Python or JSON literal, a list with commas, or else text. The annotation settles doubts."""
    kinds: set[Any] = set()
    for member, _ in check.alternatives(kind):
        if get_origin(member) is Literal:
            kinds.update(map(type, get_args(member)))
        else:
            kinds.add(get_origin(member) or member)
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
