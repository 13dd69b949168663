"""Checks of options, with errors that say what to write instead.

An option's annotation says which values it takes: a `Literal`, a `bool`, or a type with a `Rule`,
such as `Count`. `arguments` is the one function that reads those annotations.
"""

import inspect
import math
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from zoo_core._errors import NoEffect, OptionError, unknown
from zoo_core._view import INTERPOLATIONS

__all__ = [
    "INTERPOLATIONS", "Count", "CountOrZero", "NonNegative", "Positive", "Probability", "Rule",
    "Size", "call", "channels", "choice", "flag", "from_environment", "integer", "interval",
    "no_effect", "number", "pair", "positive", "unknown",
]  # fmt: skip

T = TypeVar("T")

_ALSO_ACCEPTED: dict[Any, Any] = {int: Integral, float: Real, tuple: (tuple, list)}


class Rule:
    """A note in `Annotated`, which checks an option by calling `function(name, value, **bounds)`."""

    def __init__(self, function: Callable[..., object], **bounds: Any) -> None:
        self._check = partial(function, **bounds)

    def __call__(self, name: str, value: object) -> None:
        self._check(name, value)


def keywords(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters of `target` that can be given by name."""
    parameters = inspect.signature(target).parameters.values()
    return {p.name: p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}


def takes_any_keyword(target: Callable[..., Any]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(target).parameters.values())


def annotation_of(target: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """The parameter's annotation as an object, or `Any` if it cannot be evaluated."""
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    try:
        scope = getattr(inspect.unwrap(target), "__globals__", None)  # A class has none.
        return eval(parameter.annotation, scope or vars(sys.modules[target.__module__]))
    except Exception:  # It may need a name that is imported only under `TYPE_CHECKING`.
        return Any


def alternatives(annotation: Any, rule: Rule | None = None) -> list[tuple[Any, Rule | None]]:
    """Split an annotation into the types that it allows, each with the rule that applies to it."""
    origin = get_origin(annotation)
    if origin is Annotated:
        kind, *notes = get_args(annotation)
        rules = (note for note in notes if isinstance(note, Rule))
        return alternatives(kind, next(rules, rule))
    if origin in (Union, UnionType):
        return [x for member in get_args(annotation) for x in alternatives(member, rule)]
    return [(annotation, rule)]


def arguments(target: Callable[..., Any], values: Mapping[str, Any]) -> None:
    """Check `values` against the annotations of `target`. A name that it lacks is ignored."""
    for name, parameter in keywords(target).items():
        if name in values and values[name] is not parameter.default:
            _check_value(name, values[name], annotation_of(target, parameter))


def _check_value(name: str, value: object, annotation: Any) -> None:
    """Only rules, literals and `bool` refuse a value, so a bare `int` takes anything."""
    rules: list[Rule] = []
    choices: list[Any] = []
    has_bare_type = False
    for kind, rule in alternatives(annotation):
        if rule is not None and kind is not NoneType:
            if _is_instance(value, kind):
                rule(name, value)
                return
            rules.append(rule)
        elif get_origin(kind) is Literal:
            choices += get_args(kind)
        elif kind is bool:
            choices += [True, False]
        elif _is_instance(value, kind):
            return
        elif kind is not NoneType:
            has_bare_type = True

    types = {type(allowed) for allowed in choices}
    if rules and value not in choices:
        rules[0](name, value)
    elif types == {bool}:
        if not has_bare_type:  # Among other types, as in NumPy's `ArrayLike`, `bool` is no flag.
            flag(name, value)
    elif choices:
        choice(name, value, choices)
        if types == {int}:  # Otherwise `1.0` and `True` would pass for 1.
            integer(name, value, least=min(choices))


def _is_instance(value: object, kind: Any) -> bool:
    kind = get_origin(kind) or kind
    try:
        return isinstance(value, _ALSO_ACCEPTED.get(kind, kind))
    except TypeError:  # `Any`, a type variable or a protocol rules nothing out.
        return True


def names(owner: str, options: Collection[str], accepted: Mapping[str, inspect.Parameter]) -> None:
    """Refuse options that `owner` does not take, and ask for those that it needs."""
    for name in options:
        if name not in accepted:
            raise OptionError(f"{owner}: {unknown('option', name, list(accepted))}")
    needed = [n for n, p in accepted.items() if p.default is p.empty and n not in options]
    if needed:
        raise OptionError(f"{owner} needs a value for {' and '.join(needed)}")


def call(owner: str, target: Callable[..., T], options: Mapping[str, Any]) -> T:
    """Check the options' names and values, and call `target`. Errors name `owner`."""
    accepted = keywords(target)
    names(owner, options.keys() & accepted if takes_any_keyword(target) else options, accepted)
    try:
        arguments(target, options)
        return target(**options)
    except OptionError as error:
        raise OptionError(f"{owner}: {error}") from None


def no_effect(name: str, why: str) -> NoEffect:
    """The error for an option that was given but cannot apply. `why` is like "beside size"."""
    error = NoEffect(f"the option {name!r} has no effect {why}; remove it")
    error.option = name
    return error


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
    wanted = "a number"
    if most < math.inf:
        wanted += f" from {least:g} to {most:g}"
    elif least > -math.inf:
        wanted += f" of at least {least:g}"
    raise OptionError(f"{name} must be {wanted}, not {value!r}")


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


Count = Annotated[int, Rule(integer)]
CountOrZero = Annotated[int, Rule(integer, least=0)]
Positive = Annotated[float, Rule(positive)]
NonNegative = Annotated[float, Rule(number)]
Probability = Annotated[float, Rule(number, most=1)]
Size = Annotated[int | tuple[int, int], Rule(pair)]
