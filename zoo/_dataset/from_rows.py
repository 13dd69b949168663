"""The half of a dataset's function that needs no file, for prepared copies that store their rows."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from zoo._dataset.recipe import Recipe
from zoo_kit import check

MakesRecipe = Callable[..., Recipe]


def from_rows(
    dataset: MakesRecipe, *, fixed: Collection[str] = (), **groups: Any
) -> Callable[[MakesRecipe], MakesRecipe]:
    """A decorator for a function that gives the recipe of `dataset` from stored rows.

    The function's first parameter gets a dict of the recipe's `table`, `classes` and `still_table`,
    and of its `facts`. Its other parameters get the dataset's options of those names, the `groups`
    of options, or `root`. With `**options` it gets all options but those in `fixed`.
    """

    def decorate(function: MakesRecipe) -> MakesRecipe:
        vars(dataset)["from_rows"] = FromRows(dataset, function, groups, fixed)
        return function

    return decorate


@dataclass(frozen=True)
class FromRows:
    """A function that was marked with `from_rows`."""

    dataset: MakesRecipe
    function: MakesRecipe
    groups: Mapping[str, Any]
    fixed: Collection[str]

    @staticmethod
    def of(dataset: MakesRecipe) -> "FromRows | None":
        found = getattr(dataset, "from_rows", None)
        # `functools.wraps` copies the attribute to a wrapper, which may change the recipe.
        return found if isinstance(found, FromRows) and found.dataset is dataset else None

    def takes(self, option: str) -> bool:
        """Whether the option may have another value at each load."""
        if check.takes_any_keyword(self.function):
            return option not in self.fixed
        of_groups = [field.name for group in self.groups.values() for field in fields(group)]
        return option in of_groups or option in self._parameters

    def __call__(self, stored: dict[str, Any], root: str, values: Mapping[str, Any]) -> Recipe:
        """`values` has each of the dataset's options, given or not."""
        arguments = {name: value for name, value in values.items() if self.takes(name)}
        for key, group in self.groups.items():
            chosen = {field.name: arguments.pop(field.name) for field in fields(group)}
            arguments[key] = replace(group, **chosen)
            getattr(arguments[key], "_check", lambda: None)()
        if "root" in self._parameters:
            arguments["root"] = root
        return self.function(stored, **arguments)

    @property
    def _parameters(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)[1:]
