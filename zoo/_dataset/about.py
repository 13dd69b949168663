"""What a dataset's docstring says of it. `zoo info`, errors and the manual all read it there."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

from zoo_kit.errors import RootError


class NothingFound(RootError):
    """`zoo.load` adds the dataset's layouts to its message, and where to get the data."""


def sections(dataset: Callable[..., Any]) -> dict[str, str]:
    """The paragraphs that start with a title and a colon, such as `Layouts:`, by that title."""
    paragraphs = (inspect.getdoc(dataset) or "").split("\n\n")
    found = (re.fullmatch(r"(?s)(?:.*\n)??([A-Z][a-z ]+):[ \n](.*)", x) for x in paragraphs)
    return {match[1]: textwrap.dedent(match[2]) for match in found if match}


def what_a_root_holds(dataset: Callable[..., Any]) -> str:
    """The end of an error about a wrong root."""
    said, words = sections(dataset), ""
    if layouts := said.get("Layouts"):
        words += f" The accepted layouts are:\n{textwrap.indent(layouts, '  ')}"
    if source := said.get("Get the data"):
        words += f"\nGet the data: {' '.join(source.split())}"
    return words
