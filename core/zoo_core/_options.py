"""Checks of names and option values, with errors that say what to write instead."""

import difflib
import inspect
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

from zoo_core._errors import OptionError

T = TypeVar("T")
_MOST_LISTED = 40


def suggestion(name: object, known: Iterable[object]) -> str:
    """` (did you mean 'x'?)` when one of `known` is close to `name`, else nothing."""
    spelled = {str(item).lower(): item for item in known}
    word = str(name).lower()
    close = difflib.get_close_matches(word, spelled, n=1) or [
        other for other in spelled if len(word) > 2 and (word in other or other in word.split("_"))
    ]
    return f" (did you mean {spelled[close[0]]!r}?)" if close else ""


def unknown(what: str, name: object, known: Collection[object]) -> OptionError:
    message = f"unknown {what} {name!r}{suggestion(name, known)}"
    if len(known) <= _MOST_LISTED:
        message += f"; choose from: {', '.join(map(str, known)) or 'none'}"
    return OptionError(message)


def keywords(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters of `target` that can be given by name."""
    return {
        name: parameter
        for name, parameter in inspect.signature(target).parameters.items()
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    }


def check_names(
    owner: str,
    options: Mapping[str, Any],
    accepted: Mapping[str, inspect.Parameter],
    *,
    accepts_any: bool = False,
) -> None:
    """Refuse options that `owner` does not take, and ask for those that it needs."""
    for name in options:
        if name not in accepted and not accepts_any:
            raise OptionError(f"{owner}: {unknown('option', name, list(accepted))}")
    needed = [n for n, p in accepted.items() if p.default is p.empty and n not in options]
    if needed:
        raise OptionError(f"{owner} needs a value for {' and '.join(needed)}")


def takes_any_keyword(target: Callable[..., Any]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(target).parameters.values())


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
