"""Lets datasets share a group of options, without each listing them."""

import inspect
from collections.abc import Callable
from dataclasses import fields, replace
from functools import wraps
from typing import Any

from zoo._rows.recipe import Recipe
from zoo._stored.prepared.from_rows import from_rows
from zoo.layouts._download import Download
from zoo.layouts._labels import Labels

DatasetFunction = Callable[..., Recipe]

_BY_NAME = inspect.Parameter.KEYWORD_ONLY


def options(**groups: Any) -> Callable[[DatasetFunction], DatasetFunction]:
    """A decorator. Each group is a dataclass, whose fields become options of the dataset.

    The group's values are their defaults. The function gets the group, with the user's values,
    as its parameter of the same name. If its first parameter is `download`, it gets a `Download`
    there in place of the root, and the dataset has the options `split` and `annotations`.
    """
    names = {key: [field.name for field in fields(group)] for key, group in groups.items()}

    def decorate(function: DatasetFunction) -> DatasetFunction:
        first, *own = inspect.signature(function).parameters.values()
        root, *of_download = inspect.signature(Download).parameters.values()
        of_download = of_download if first.name == "download" else []

        @wraps(function)
        def dataset(root: str, **given: Any) -> Recipe:
            for key, group in groups.items():
                given[key] = replace(group, **_taken(given, names[key]))
                # Before any table is read. A group with its defaults is made at import, when the
                # samplers may not be registered yet, so `__post_init__` cannot do this.
                getattr(given[key], "_check", lambda: None)()
            if not of_download:
                return function(root, **given)
            download = Download(root, **_taken(given, [x.name for x in of_download]))
            return function(download, **given)

        parameters = [root, *of_download]
        parameters += (x.replace(kind=_BY_NAME) for x in own if x.name not in groups)
        parameters += (
            inspect.Parameter(x.name, _BY_NAME, default=getattr(group, x.name), annotation=x.type)
            for group in groups.values()
            for x in fields(group)
        )
        vars(dataset)["__signature__"] = inspect.Signature(parameters)
        vars(dataset)["groups"] = groups
        return dataset

    return decorate


def stores_rows(dataset: DatasetFunction) -> DatasetFunction:
    """A decorator that lets a prepared copy store the dataset's rows, and none of its tables.

    It is for a dataset of `options(clip=...)` that returns what `clip.recipe` gives for plain data.
    One that passes a function there, or changes the result, needs `from_rows`.
    """
    from_rows(dataset, fixed=["classmap"])(_recipe_of_clip)
    return dataset


def _recipe_of_clip(
    stored: dict[str, Any], root: str, clip: Any, labels: Labels | None = None
) -> Recipe:
    recipe: Recipe = clip.recipe(**(labels or Labels()).applied_to(stored, root))
    return recipe


def _taken(given: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: given.pop(name) for name in names if name in given}
