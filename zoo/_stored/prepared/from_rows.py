"""The half of a dataset's function that needs no file, for prepared copies that store their rows."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from zoo._rows.recipe import Recipe
from zoo_kit import check

MakesRecipe = Callable[..., Recipe]


def from_rows(
    dataset: MakesRecipe, *, fixed: Collection[str] = ()
) -> Callable[[MakesRecipe], MakesRecipe]:
    """A decorator for a function that gives the recipe of `dataset` from stored rows.

    The function's first parameter gets a dict of the recipe's `table`, `user_table`, `still_table`
    and `classes`, and of its `facts`. Its other parameters get the dataset's options or groups of
    those names, or `root`. `**options` gets all options. Those in `fixed` keep their defaults.
    """

    def decorate(function: MakesRecipe) -> MakesRecipe:
        vars(dataset)["from_rows"] = FromRows(dataset, function, fixed)
        return function

    return decorate


@dataclass(frozen=True)
class FromRows:
    """A function that was decorated with `from_rows`."""

    dataset: MakesRecipe
    function: MakesRecipe
    fixed: Collection[str]

    @staticmethod
    def of(dataset: MakesRecipe) -> "FromRows | None":
        found = getattr(dataset, "from_rows", None)
        # `functools.wraps` copies the attribute to a wrapper, which may change the recipe.
        return found if isinstance(found, FromRows) and found.dataset is dataset else None

    def takes(self, option: str) -> bool:
        """Whether the option may have another value at each load."""
        of_groups = [field.name for group in self._groups.values() for field in fields(group)]
        is_named = option in of_groups or option in self._parameters
        return option not in self.fixed and (is_named or check.takes_any_keyword(self.function))

    def __call__(self, stored: dict[str, Any], root: str, values: Mapping[str, Any]) -> Recipe:
        """Make the recipe. `values` has each of the dataset's options, given or not."""
        arguments = {name: value for name, value in values.items() if self.takes(name)}
        for key, group in self._groups.items():
            names = [field.name for field in fields(group) if field.name in arguments]
            arguments[key] = replace(group, **{name: arguments.pop(name) for name in names})
            getattr(arguments[key], "_check", lambda: None)()
        if "root" in self._parameters:
            arguments["root"] = root
        return self.function(stored, **arguments)

    @property
    def _parameters(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)[1:]

    @property
    def _groups(self) -> dict[str, Any]:
        """The groups of `layouts.options` that the function takes."""
        groups = getattr(self.dataset, "groups", {})
        return {key: group for key, group in groups.items() if key in self._parameters}
