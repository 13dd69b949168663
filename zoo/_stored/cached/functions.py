"""The user's functions: which keys they read, how they are called, and what they may give."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from typing import Any

import numpy as np
import torch

from zoo._clip.random import Purpose, generator, restoring_globals, seed_globals
from zoo._rows.normalise import KEYS
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.cells import CUT_COLUMNS

Given = Callable[..., Any] | tuple[str | Sequence[str], Callable[..., Any]]
Outputs = dict[str, Any]
"""What a function gave for one sample, by name: tensors on the CPU, and cells of columns."""

_TOLERANCE, _TOLERANCE_OF_BFLOAT16 = 0.01, 0.03
"""The size of a difference, as a share of the values' own, that another GPU may cause."""
_DIFFERENT_INTEGERS = 0.05
"""The share of tokens or classes that such a difference may flip."""


class WrongOutput(Exception):
    """A function gave what cannot be stored. The message says what, but names no function."""

    def __init__(self, cause: str, place: int | None = None) -> None:
        super().__init__(cause)
        self.place = place
        """The sample at fault, if it is one of the batch."""


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    version: str
    target: Callable[..., Any]
    """The function, or a class whose instances are the function."""
    keys: tuple[str, ...]
    optional: frozenset[str] = frozenset()
    by_position: int = 0
    """How many of the keys are passed by position."""

    @cached_property
    def _built(self) -> Callable[..., Any]:
        target: Any = self.target
        built: Callable[..., Any] = target() if isinstance(target, type) else target
        return built

    def __call__(self, batch: Mapping[str, Any], count: int, seed: int) -> list[Outputs]:
        """Return the outputs for each of a batch's `count` samples."""
        function = self._built
        by_position = [batch[key] for key in self.keys[: self.by_position]]
        by_name = {key: batch[key] for key in self.keys[self.by_position :] if key in batch}
        with torch.no_grad(), restoring_globals(), ExitStack() as stack:
            if torch.get_device_module() is not torch.cpu:
                _seed_the_accelerator(seed, stack)
            seed_globals(generator(seed, Purpose.GLOBALS))
            result = function(*by_position, **by_name)
        return _for_each_sample(self.name, result, count)


def _seed_the_accelerator(seed: int, stack: ExitStack) -> None:
    if torch.cuda.is_initialized():
        stack.enter_context(torch.random.fork_rng([torch.cuda.current_device()]))
    torch.manual_seed(seed)


def checked_functions(
    functions: Mapping[str, Given], version: str | Mapping[str, str]
) -> dict[str, Function]:
    if not isinstance(functions, Mapping) or not functions:
        example = '{"latent": lambda video: vae(video)}'
        raise OptionError(f"functions must be a dict such as {example}, not {functions!r:.80}")
    versions = dict(version) if isinstance(version, Mapping) else dict.fromkeys(functions, version)
    for name, text in versions.items():
        if name not in functions:
            raise check.unknown("function in version,", name, list(functions))
        if not isinstance(text, str):
            raise OptionError(f"version must be text, or a dict of texts, not {text!r}")
    return {name: _checked(name, x, versions.get(name, "")) for name, x in functions.items()}


def _checked(name: str, given: Given, version: str) -> Function:
    if not isinstance(name, str) or name[:1] in ("", "_") or name in (*KEYS, *CUT_COLUMNS):
        raise OptionError(
            f"an output cannot be called {name!r}: its name must be text that does not start with "
            f"an underscore, and none of {', '.join((*KEYS, *CUT_COLUMNS))}"
        )
    if isinstance(given, tuple | list) and len(given) == 2 and callable(given[1]):
        keys = (given[0],) if isinstance(given[0], str) else given[0]
        if isinstance(keys, tuple | list) and keys and all(isinstance(x, str) for x in keys):
            return Function(name, version, given[1], tuple(keys), by_position=len(keys))
    if not callable(given):
        raise OptionError(
            f"the function {name!r} must be a callable, or (keys, callable), not {given!r:.80}"
        )
    parameters = _parameters(given)
    if not parameters:
        raise OptionError(
            f"the function {name!r} has no parameter that names a key of the batch; give "
            '(keys, function), as in (["video"], function)'
        )
    by_position = sum(x.kind is Parameter.POSITIONAL_ONLY for x in parameters)
    optional = [x.name for x in parameters[by_position:] if x.default is not Parameter.empty]
    keys = tuple(x.name for x in parameters)
    return Function(name, version, given, keys, frozenset(optional), by_position)


def _parameters(target: Any) -> list[Parameter]:
    """The named parameters of a function, or of the one that a class or a module stands for."""
    kind = target if inspect.isclass(target) else type(target)
    method = "forward" if issubclass(kind, torch.nn.Module) else "__call__"
    try:
        if target is kind:
            parameters = list(inspect.signature(getattr(kind, method)).parameters.values())[1:]
        else:
            function = target.forward if method == "forward" else target
            parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # It is compiled, and has no signature.
        return []
    return [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]


def _for_each_sample(name: str, result: Any, count: int) -> list[Outputs]:
    if isinstance(result, Mapping):
        samples: list[Outputs] = [{} for _ in range(count)]
        for key, value in result.items():
            for outputs, part in zip(samples, _for_each_sample(f"{name}.{key}", value, count)):
                outputs.update(part)
        return samples
    if not isinstance(result, torch.Tensor | np.ndarray | list):
        raise WrongOutput(
            f"gave {type(result).__name__} as {name!r}, and must give a tensor or an array with the "
            "batch's axis first, a list with an entry for each sample, or a dict of those"
        )
    shape = [len(result)] if isinstance(result, list) else list(result.shape)
    if shape[:1] != [count]:
        found = (
            f"{len(result)} entries" if isinstance(result, list) else f"the shape {tuple(shape)}"
        )
        raise WrongOutput(f"gave {found} as {name!r}, for a batch of {count}")
    if isinstance(result, torch.Tensor):
        result = result.cpu()
    return [_outputs(name, value, place) for place, value in enumerate(result)]


def _outputs(name: str, value: Any, place: int) -> Outputs:
    """Name the parts of what one sample got. `None` leaves an output out."""
    if isinstance(value, Mapping):
        parts = (_outputs(f"{name}.{key}", item, place) for key, item in value.items())
        return {key: item for part in parts for key, item in part.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        value = torch.from_numpy(np.array(value, order="C"))
    if not (isinstance(value, torch.Tensor) and value.ndim):
        return {} if value is None else {name: _cell(name, value, place)}
    if value.is_floating_point() and value.to(torch.float32).isnan().any():
        raise WrongOutput(f"gave NaN as {name!r}", place)
    # A copy, as the model may use its memory again, or it may be the batch's own.
    own = torch.empty(value.shape, dtype=value.dtype, device="cpu")
    return {name: own.copy_(value.detach())}


def _cell(name: str, value: Any, place: int) -> Any:
    """Return a number, a boolean or a text as Python's own, or a list of those."""
    if isinstance(value, np.ndarray | np.generic) or (torch.is_tensor(value) and not value.ndim):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_cell(name, item, place) for item in value]
    if isinstance(value, float) and math.isnan(value):
        raise WrongOutput(f"gave NaN as {name!r}", place)
    if not isinstance(value, int | float | str | None):
        raise WrongOutput(
            f"gave {type(value).__name__} inside {name!r}, where a sample's entry must be one "
            "tensor or array, a number, a text, a list of numbers or texts, or a dict of those",
            place,
        )
    return value


def have_same_shapes(stored: Sequence[Outputs], new: Sequence[Outputs]) -> bool:
    def shapes(outputs: Outputs) -> dict[str, Any]:
        return {name: getattr(value, "shape", None) for name, value in outputs.items()}

    return list(map(shapes, stored)) == list(map(shapes, new))


def difference(stored: Sequence[Outputs], new: Sequence[Outputs]) -> str | None:
    """Describe how a batch's outputs differ, if that is by more than another GPU would explain."""
    if not have_same_shapes(stored, new):
        return "its outputs have other names or shapes"
    for name in dict.fromkeys(name for outputs in stored for name in outputs):
        pairs = [(x[name], y[name]) for x, y in zip(stored, new) if name in x]
        old, now = (_numbers(side) for side in zip(*pairs))
        if old is None or now is None or old.shape != now.shape:
            if any(x != y for x, y in pairs):
                return f"{name!r} has other values"
        elif old.dtype != now.dtype and torch.is_tensor(pairs[0][0]):
            return f"{name!r} was {old.dtype} and is {now.dtype}"
        elif old.is_floating_point() or old.is_complex():
            share = _relative_difference(old, now)
            if share > (_TOLERANCE_OF_BFLOAT16 if old.dtype == torch.bfloat16 else _TOLERANCE):
                return f"{name!r} differs by {share:.1%}"
        elif (old != now).sum() > _DIFFERENT_INTEGERS * len(old):
            return f"{name!r} has other values"
    return None


def _numbers(values: Sequence[Any]) -> torch.Tensor | None:
    """Join an output's values for a batch, or return `None` if they are not all numbers."""
    if all(map(torch.is_tensor, values)):
        return torch.cat([value.flatten() for value in values])
    try:
        return torch.from_numpy(np.concatenate([np.ravel(value) for value in values]))
    except (TypeError, ValueError):
        return None


def _relative_difference(old: torch.Tensor, now: torch.Tensor) -> float:
    wide = torch.complex128 if old.is_complex() else torch.float64
    old, now = old.to(wide), now.to(wide)
    if not torch.equal(old.isinf(), now.isinf()):
        return math.inf
    is_finite = old.isfinite()
    distance = float((old - now)[is_finite].norm())
    return distance / max(float(old[is_finite].norm()), 1e-6)
