"""The base class, which gives `>>`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

Function = Callable[[Any], Any]


class Operator(ABC):
    """Subclass it and write `__call__`. `a >> b` applies `a` first; either may be any callable."""

    @abstractmethod
    def __call__(self, data: Any) -> Any: ...

    def __rshift__(self, other: Function) -> "Operator":
        return _Sequence(self, other) if callable(other) else NotImplemented

    def __rrshift__(self, other: Function) -> "Operator":
        return _Sequence(other, self) if callable(other) else NotImplemented

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name[:1] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"


class _Sequence(Operator):
    def __init__(self, *steps: Function) -> None:
        self.steps: list[Function] = []
        for step in steps:
            self.steps += step.steps if isinstance(step, _Sequence) else [step]

    def __call__(self, data: Any) -> Any:
        for step in self.steps:
            data = step(data)
        return data

    def __repr__(self) -> str:
        return " >> ".join(getattr(step, "__name__", None) or repr(step) for step in self.steps)
