"""Datasets whose samples are only their rows, so that tests of order need no video."""

import pandas as pd

import zoo


def rows(count, name="a", **options):
    """Each sample has `id`, such as `a3`, and a random `draw`. Lists among the options are columns."""
    columns = {key: options.pop(key) for key in list(options) if isinstance(options[key], list)}
    ids = [f"{name}{number}" for number in range(count)]
    table = pd.DataFrame({"path": ids, "id": ids, **columns})
    recipe = zoo.Recipe(table=table, sampler=_first, transform=None, media=(), finish=_with_a_draw)
    return zoo.load(recipe, "/", missing="unchecked", **options)


def _first(info, rng):
    return [0]


def _with_a_draw(sample, row, rng):
    return {**sample, "draw": rng.random()}


def ids(batches, key="id"):
    return [
        value if isinstance(value, str) else value.item()
        for batch in batches
        for value in batch[key]
    ]
