"""Digests of options and cells, which are the same in another process and under a moved root.

A pickle would not do: it differs with the identity of objects, names a function without its code,
and refuses a lambda.
"""

import copyreg
import dataclasses
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_128_hexdigest

from zoo_kit import files

_OUR_PACKAGES = ("zoo", "zoo_core", "zoo_kit", "zoo_plugins")
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(x) for x in ("stdlib", "purelib", "platlib")})


def digest_of(text: str) -> str:
    return xxh3_128_hexdigest(text.encode(errors="surrogatepass"))


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """The bytes of a tensor of any type, in the order of its axes."""
    flat = tensor.detach().cpu().contiguous().reshape(-1)
    return flat.view(torch.uint8).numpy().data if len(flat) else memoryview(b"")


class Digester:
    """Describes any value by what it holds, and the user's functions and classes by their code."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._start_of_paths = root.partition("?")[0]
        self._known: dict[int, tuple[object, str]] = {}
        """By id, the objects that have a digest. They are held, so that no other gets their id."""

    def __call__(self, value: Any) -> str:
        return digest_of(self.text(value))

    def text(self, value: Any) -> str:
        match value:
            case str() if value.startswith(self._start_of_paths):
                return repr(files.relative(value, self._root) or str(value))
            case np.generic():
                return self.text(value.item())
            case float() if (
                value.is_integer()
            ):  # One new row may turn a column's integers to floats.
                return str(int(value))
            case None | str() | int() | float() | complex() | bytes():
                return repr(value)
            case list() | tuple():
                return f"[{','.join(map(self.text, value))}]"
            case set() | frozenset():
                return f"{{{','.join(sorted(map(self.text, value)))}}}"
            case dict():
                return self.text(list(value.items()))
            case os.PathLike():
                return self.text(os.fspath(value))
            case np.ndarray() if value.dtype == object:
                return self.text(value.tolist())
            case np.ndarray():
                return f"{value.dtype}{value.shape}{xxh3_128_hexdigest(value.tobytes())}"
            case torch.Tensor():
                return f"{value.dtype}{tuple(value.shape)}{xxh3_128_hexdigest(bytes_of(value))}"
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"  # The object may refer to itself.
            self._known[id(value)] = value, self(_parts(value))
        return self._known[id(value)][1]


def is_library_code(definition: object) -> bool:
    """Whether a function or a class is Python's, ours or an installed package's."""
    return _is_library(getattr(definition, "__module__", None) or "")


@cache
def _is_library(module: str) -> bool:
    if module.partition(".")[0] in (*_OUR_PACKAGES, *sys.stdlib_module_names):
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module != "__main__" and file.startswith(_LIBRARY_FOLDERS)


def _parts(value: Any) -> Any:
    """What an object is made of."""
    match value:
        case ModuleType():
            return value.__name__
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
        case FunctionType():
            return _parts_of_function(value)
        case MethodType():
            return value.__func__, value.__self__
        case property():
            return value.fget
        case staticmethod() | classmethod():
            return value.__func__
        case type() if is_library_code(value):
            return value.__qualname__
        case type():
            members = {name: x for name, x in vars(value).items() if _is_behaviour(name, x)}
            return value.__qualname__, value.__bases__, members
        case Mapping():
            return dict(value)
    if dataclasses.is_dataclass(value) and is_library_code(type(value)):
        names = [field.name for field in dataclasses.fields(value) if field.compare]
        return type(value), {name: getattr(value, name) for name in names}
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # It does not pickle, as a lock or an open file.
        return type(value), getattr(value, "__dict__", None)
    if isinstance(reduced, str):
        return reduced, getattr(value, "__wrapped__", None)
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _is_behaviour(name: str, member: object) -> bool:
    """Whether a member of a class is the user's, and not a note that Python keeps there."""
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _parts_of_function(function: FunctionType) -> Any:
    closure = []
    for cell in function.__closure__ or ():
        try:
            closure.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            closure.append(None)
    if is_library_code(function):
        return function.__qualname__, closure
    names = _names_in(function.__code__)
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    # A function of the user's own module may be called through that module.
    modules = [
        x for x in used.values() if isinstance(x, ModuleType) and not _is_library(x.__name__)
    ]
    members = [vars(module).get(name) for module in modules for name in names]
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, closure, defaults, used, members


def _names_in(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for nested in inner for name in _names_in(nested))]
