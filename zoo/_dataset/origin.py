"""What a dataset remembers of its `zoo.load`, so that its function need not be called again."""

import pickle
from contextlib import suppress
from dataclasses import replace
from multiprocessing.context import get_spawning_popen
from typing import Any, Generic, Self, TypeVar, cast

import pandas as pd

from zoo._request.request import Request
from zoo._rows.recipe import Recipe
from zoo._rows.rows import ArrowTable
from zoo._rows.where import joined
from zoo_core import OptionError

T = TypeVar("T")


class Origin:
    """The call, its options in force, and its recipe, whose tables are held in Arrow."""

    def __init__(self, request: Request, applied: Request, recipe: Recipe) -> None:
        """`applied` is the request with any options that a prepared copy remembers."""
        tables = {}
        for name in ("table", "user_table", "still_table"):
            if isinstance(getattr(recipe, name), pd.DataFrame):
                tables[name] = ArrowTable.of(getattr(recipe, name))
        self.tables = _IfItPickles(tables)
        self.request = _IfItPickles(request)
        self.options = _IfItPickles(applied.options_in_force(recipe))
        without_tables: dict[str, Any] = dict.fromkeys(tables)
        self._recipe = _IfItPickles(replace(recipe, **without_tables))
        self._renamed = dict(applied.common.columns or {})

    def recipe(self) -> Recipe:
        """The recipe as the dataset's function gave it."""
        frames: dict[str, Any] = {name: x.to_pandas() for name, x in self.tables.get().items()}
        return replace(self._recipe.get(), **frames)

    def every_column(self) -> pd.DataFrame:
        """The columns that `where` sees, for all rows of the recipe."""
        tables = self.tables.get()
        theirs = tables["user_table"].to_pandas() if "user_table" in tables else None
        return joined(tables["table"].to_pandas(), theirs, self._renamed)


class _IfItPickles(Generic[T]):
    """Holds a value that no sample needs, so that it cannot keep a dataset from being pickled.

    A worker does not get the value. Any other copy gets it as bytes, and unpickles those only on
    use, so that it loads even where the dataset's function cannot be imported.
    """

    def __init__(self, value: T | bytes | None) -> None:
        self._value = value

    @property
    def is_lost(self) -> bool:
        return self._value is None

    def get(self) -> T:
        if self._value is None:
            raise OptionError(
                "this copy of the dataset has lost its options, as they do not pickle or were not "
                "sent to this process; use the dataset that zoo.load gave, or call that here"
            )
        return cast(T, pickle.loads(self._value)) if isinstance(self._value, bytes) else self._value

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._value, bytes | None):
            return type(self), (self._value,)
        if get_spawning_popen() is None:
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                return type(self), (pickle.dumps(self._value),)
        return type(self), (None,)
