"""Turns a command's arguments into a dataset and its options."""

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

from zoo._request.request import TOOL_OPTIONS, Common, DatasetName, Request, entry_of, options_of
from zoo_core import OptionError, PluginError
from zoo_kit import check
from zoo_kit.errors import describe

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def request_of(name: str, root: str, words: Sequence[str]) -> Request:
    dataset = dataset_named(name)
    return Request.of(dataset, root, parse_options(dataset, words))


def dataset_named(name: str) -> DatasetName:
    """Import the function that `file.py:function` names. Any other name is returned as it is."""
    match = re.fullmatch(r"(.+\.py)(?::(\w*))?", name)
    if not match:
        return name
    path = Path(match[1]).expanduser().absolute()
    if not path.is_file():
        raise OptionError(f"{name} names no dataset: {path} does not exist")
    if not match[2]:
        raise OptionError(f"{name} names no dataset: write {match[1]}:FUNCTION")
    # The file is imported through `sys.path`, because a spawned worker has to import it too.
    sys.path.insert(0, str(path.parent))
    try:
        module = importlib.import_module(path.stem)
    except Exception as error:
        raise PluginError(f"{path} cannot be imported: {describe(error)}") from error
    if getattr(module, "__file__", None) != str(path):
        raise OptionError(f"{path} has the name of another module, {path.stem}; rename the file")
    if not hasattr(module, match[2]):
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", "") == path.stem]
        raise OptionError(f"{path}: {check.unknown('function', match[2], own)}")
    dataset: DatasetName = getattr(module, match[2])
    return dataset


def parse_options(dataset: DatasetName, words: Sequence[str]) -> dict[str, Any]:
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
        if key == "where" and key not in options_of(function):
            options[key] = text  # A query may hold commas and is still not a list.
        else:
            options[key] = _value(text, known[key].annotation if key in known else Any)
    return options


def _value(text: str, annotation: Any) -> Any:
    """Parse a Python or JSON literal, or a list with commas, unless the option takes only text."""
    kinds: set[Any] = set()
    for member, _ in check.alternatives(annotation):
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
