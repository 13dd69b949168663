"""The rows in Arrow's buffers."""

import pandas as pd
import pytest

from zoo._rows.rows import ArrowColumn, ArrowTable, Rows

COUNT = 10_000


@pytest.mark.parametrize(
    ("cells", "first", "most_read"),
    [
        (range(COUNT), None, 0),
        ([[[0.5, 1.5]]] * COUNT, None, 0),
        ([[], [[""], ["a"]], *[[["b"]]] * COUNT], "a", COUNT // 2),
        ([1, ["a", 2], *["b"] * COUNT], "a", COUNT // 2),
        (pd.Categorical(["", "b", *["a"] * COUNT]), "b", COUNT // 2),
        ([*[[]] * COUNT, ["last"]], "last", COUNT + 1),
    ],
)
def test_the_first_name_is_found_without_reading_on(cells, first, most_read, monkeypatch):
    rows, read = Rows(ArrowTable.of(pd.DataFrame({"x": cells}))), []
    to_list = ArrowColumn.to_list
    monkeypatch.setattr(ArrowColumn, "to_list", lambda x: read.append(len(x.cells)) or to_list(x))
    assert rows.first_name("x") == first
    assert sum(read) <= most_read
