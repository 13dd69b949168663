"""The parser of lists in cells, against what JSON, Python and NumPy print."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_kit.cells import as_list

NUMBERS = st.integers(-999, 999) | st.integers(-999, 999).map(lambda number: number / 4)
WORDS = st.text("ab ,;'\"\\[]()\né猫", max_size=6)
PAIRS = st.lists(NUMBERS, min_size=2, max_size=2)


@pytest.mark.parametrize(
    "printed",
    [json.dumps, repr, lambda x: str(np.array(x)), lambda x: repr(list(np.array(x))), lambda x: repr(tuple(x))],
    ids=["json", "python", "array", "numpy items", "tuple"],
)  # fmt: skip
@given(
    items=st.lists(NUMBERS, max_size=30) | st.lists(WORDS, max_size=4) | st.lists(PAIRS, max_size=3)
)
def test_a_printed_list_comes_back(printed, items):
    assert as_list(printed(items)) == items


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("[cat, hurling (sport), none]", ["cat", "hurling (sport)", "none"]),
        ("[0:01, 1.5s]", ["0:01", "1.5s"]),
        ("[{'x': 1}, None]", [{"x": 1}, None]),
        ("[ True False]", [True, False]),
        ("array([1., 2.], dtype=float32)", [1, 2]),
        ("[, 5]", [None, 5]),
        ("a dog", None),
        ("[music] a song [loud]", None),
    ],
)
def test_typed_lists(text, items):
    assert as_list(text) == items


@pytest.mark.parametrize(
    ("text", "cause"),
    [("['a]", "not a list"), ("[[1]", "not a list"), ("[1 2 ... 9]", "shortened")],
)
def test_broken_lists(text, cause):
    with pytest.raises(ValueError, match=cause):
        as_list(text)
