"""Operators that convert a cell, or route it to another operator."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from zoo.ops._operator import Function, Operator
from zoo_core import MetadataError
from zoo_kit import files


class Identity(Operator):
    def __call__(self, data: Any) -> Any:
        return data


class ToInt(Operator):
    def __call__(self, data: Any) -> int:
        return int(data)


class ToFloat(Operator):
    def __call__(self, data: Any) -> float:
        return float(data)


@dataclass
class ToStr(Operator):
    none_value: str = ""

    def __call__(self, data: Any) -> str:
        return str(self.none_value if data is None else data)


class ToList(Operator):
    """Wraps one value in a list."""

    def __call__(self, data: Any) -> list[Any]:
        return [data]


@dataclass
class ToAbsolutePath(Operator):
    """Puts `base_path` before a path that is not absolute."""

    base_path: files.PathLike = ""

    def __call__(self, data: files.PathLike) -> str:
        if not isinstance(data, str | os.PathLike):
            raise MetadataError(
                f"ToAbsolutePath takes a path, not {data!r}; RouteByType can send empty cells "
                "(None) and lists elsewhere"
            )
        base, path = os.fspath(self.base_path), os.fspath(data)
        return files.join(base, path) if base else path


@dataclass
class SequentialProcess(Operator):
    """Applies an operator to each item of a list."""

    operator: Function

    def __call__(self, data: Iterable[Any]) -> list[Any]:
        if isinstance(data, str | bytes) or not isinstance(data, Iterable):
            raise MetadataError(f"SequentialProcess takes a list, not {data!r}")
        return [self.operator(item) for item in data]


@dataclass
class RouteByType(Operator):
    """Applies the first operator whose type, or types, the value has. `None` matches anything."""

    operator_map: Sequence[tuple[type | Sequence[type] | None, Function]]

    def __call__(self, data: Any) -> Any:
        for types, operator in self.operator_map:
            accepted: Any = tuple(types) if isinstance(types, Sequence) else types
            if accepted is None or isinstance(data, accepted):
                return operator(data)
        known = [types for types, _ in self.operator_map]
        raise MetadataError(
            f"no operator takes {data!r}, a {type(data).__name__}; there are {known}"
        )


@dataclass
class RouteByExtensionName(Operator):
    """Applies the first operator whose extension, or extensions, the path has, in any case.

    `None` matches anything.
    """

    operator_map: Sequence[tuple[str | Sequence[str] | None, Function]]

    def __call__(self, data: files.PathLike) -> Any:
        name, known = files.name(os.fspath(data)).lower(), []
        for extensions, operator in self.operator_map:
            listed = [extensions] if isinstance(extensions, str) else extensions or []
            ends = ["." + extension.lower().lstrip(".") for extension in listed]
            if extensions is None or name.endswith(tuple(ends)):
                return operator(data)
            known += ends
        raise MetadataError(
            f"{data}: no operator takes this kind of file; they take {' '.join(known)}"
        )
