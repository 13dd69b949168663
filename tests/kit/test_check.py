"""Options are checked against their annotations."""

from typing import Annotated, Any, Literal

import numpy as np
import pytest

import zoo
from zoo_kit import check

SIDE = check.Count | Annotated[tuple[float, float], check.Rule(check.interval)]
SHARE = Annotated[float | None, "some help", check.Rule(check.number, most=0.5)]


def call_with(annotation, value):
    def target(option="unset"):
        return option

    target.__annotations__["option"] = annotation
    return check.call("mine", target, {"option": value})


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (check.Count, [1, np.int64(3)]),
        (check.Count | None, [None, 2]),
        (check.Count | Literal["all"], ["all", 2]),
        (check.Positive | str, [1, 0.5, np.float32(2), "rate"]),
        (check.Size, [8, (8, 4), [8, 4], np.array([8, 4])]),
        (SIDE, [8, (1, 2.5), [1, 2]]),
        (SHARE, [None, 0, 0.5]),
        (Literal[1, 3], [1, np.int64(3)]),
        (bool | Literal["shards"] | None, [True, np.False_, "shards", None]),
        (bool | Any, ["anything"]),
        (bool | int | bytes, [{"a": 1}]),
        (int, ["a bare type is not checked"]),
        ("NotImportedAtRunTime", [3]),
    ],
)
def test_right_values_arrive_unchanged(annotation, values):
    for value in values:
        assert call_with(annotation, value) is value


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (check.Count, 0, "option must be an integer of at least 1, not 0"),
        (check.Count, True, "an integer"),
        (check.Count, None, "an integer"),
        (check.Count, np.ones(2), "an integer"),
        (check.Count | None, 2.0, "an integer"),
        (check.Positive | str, float("nan"), "above 0"),
        (check.Probability, 1.5, "from 0 to 1, not 1.5"),
        (SIDE, 0, "at least 1"),
        (SIDE, [1, 2, 3], r"must be \(low, high\)"),
        (SHARE, 0.6, "from 0 to 0.5"),
        (Literal["float", "uint8"], "unit8", "did you mean 'uint8'"),
        (Literal[1, 3], 2, "choose from: 1, 3"),
        (Literal[1, 3], 1.0, "an integer"),
        (bool | None, "false", "must be True or False"),
        (bool | Literal["shards"], "shard", "choose from: True, False, shards"),
        ("check.Count | None", 0, "at least 1"),
    ],
)
def test_a_wrong_value_names_the_owner_and_the_option(annotation, value, message):
    with pytest.raises(zoo.OptionError, match=f"^mine: .*{message}"):
        call_with(annotation, value)


def test_a_default_is_accepted_whatever_the_annotation():
    assert call_with(bool, "unset") == "unset"
