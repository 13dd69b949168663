"""The base class of operators, which lets them chain with `>>`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

Function = Callable[[Any], Any]


class Operator(ABC):
    """Subclass it and write `__call__`. `a >> b` applies `a` first; either may be any callable."""

    @abstractmethod
    def __call__(self, data: Any) -> Any: ...

    def __rshift__(self, other: Function) -> "Operator":
        return DataProcessingPipeline([self, other]) if callable(other) else NotImplemented

    def __rrshift__(self, other: Function) -> "Operator":
        return DataProcessingPipeline([other, self]) if callable(other) else NotImplemented

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name[:1] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"


class DataProcessingPipeline(Operator):
    """Applies `operators` in turn. `>>` makes one."""

    def __init__(self, operators: Iterable[Function] | None = None) -> None:
        self.operators: list[Function] = []
        for step in operators or ():
            if type(step) is DataProcessingPipeline:
                self.operators += step.operators
            else:
                self.operators.append(step)

    def __call__(self, data: Any) -> Any:
        for step in self.operators:
            data = step(data)
        return data

    def __repr__(self) -> str:
        names = (getattr(step, "__name__", None) or repr(step) for step in self.operators)
        return " >> ".join(names) or "DataProcessingPipeline()"
