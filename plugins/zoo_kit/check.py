"""Checks of names and option values, with errors that say what to write instead."""

import inspect
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

from zoo_core._errors import OptionError, unknown
from zoo_core._view import INTERPOLATIONS

__all__ = [
    "INTERPOLATIONS", "call", "channels", "choice", "flag", "from_environment", "integer",
    "interval", "number", "pair", "positive", "unknown",
]  # fmt: skip

T = TypeVar("T")


def keywords(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters of `target` that can be given by name."""
    parameters = inspect.signature(target).parameters.values()
    return {p.name: p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}


def takes_any_keyword(target: Callable[..., Any]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(target).parameters.values())


def names(owner: str, options: Collection[str], accepted: Mapping[str, inspect.Parameter]) -> None:
    """Refuse options that `owner` does not take, and ask for those that it needs."""
    for name in options:
        if name not in accepted:
            raise OptionError(f"{owner}: {unknown('option', name, list(accepted))}")
    needed = [n for n, p in accepted.items() if p.default is p.empty and n not in options]
    if needed:
        raise OptionError(f"{owner} needs a value for {' and '.join(needed)}")


def call(owner: str, target: Callable[..., T], options: Mapping[str, Any]) -> T:
    """`target(**options)`, with errors that name `owner` and the option."""
    accepted = keywords(target)
    names(owner, options.keys() & accepted if takes_any_keyword(target) else options, accepted)
    try:
        return target(**options)
    except OptionError as error:
        raise OptionError(f"{owner}: {error}") from None


def choice(name: str, value: T, allowed: Collection[object]) -> T:
    if value not in list(allowed):
        raise unknown(name, value, allowed)
    return value


def integer(name: str, value: object, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def number(name: str, value: object, *, least: float = 0, most: float = math.inf) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        result = float(value)
        if math.isfinite(result) and least <= result <= most:
            return result
    bounds = f" from {least:g} to {most:g}" if most < math.inf else f" of at least {least:g}"
    raise OptionError(f"{name} must be a number{bounds * (least > -math.inf)}, not {value!r}")


def interval(
    name: str, value: object, *, least: float = 0, most: float = math.inf
) -> tuple[float, float]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise OptionError(f"{name} must be (low, high), not {value!r}")
    low = number(name, value[0], least=least, most=most)
    return low, number(name, value[1], least=low, most=most)


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise OptionError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


def from_environment(name: str, default: int) -> int:
    """A whole number from an environment variable."""
    text = os.environ.get(name)
    try:
        return int(float(text)) if text else default
    except (ValueError, OverflowError):
        raise OptionError(f"the variable {name} must be a number, not {text!r}") from None


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise OptionError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def pair(name: str, value: object) -> tuple[int, int]:
    """One integer twice, or two integers."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = (value, value)
    items = list(value)
    if len(items) != 2:
        raise OptionError(f"{name} must be an integer or (height, width), not {value!r}")
    return integer(name, items[0]), integer(name, items[1])


def channels(name: str, value: Any, *, above_zero: bool = False) -> tuple[float, ...]:
    """One number for all three colour channels, or one for each."""
    value = value.tolist() if hasattr(value, "tolist") else value
    items = list(value) if isinstance(value, list | tuple) else [value]
    if len(items) not in (1, 3):
        raise OptionError(f"{name} must be one number or three, not {value!r}")
    checked = [positive(name, x) if above_zero else number(name, x, least=-math.inf) for x in items]
    return tuple(checked * (3 // len(checked)))
