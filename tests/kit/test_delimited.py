from unittest import mock

from hypothesis import example, given
from hypothesis import strategies as st

from zoo_core import MetadataError
from zoo_kit import delimited

CELLS = st.sampled_from(["", " ", "a", "b", "7", " é ", '"a"', '"x,""y"""', '"p\nq"', 'r"', '"s"t'])
ROWS = st.lists(st.lists(CELLS, min_size=1, max_size=3), max_size=4)


def outcome(text, delimiter):
    try:
        table = delimited.Layout("t.csv", text, delimiter, (2, ["a", "b"])).table()
    except MetadataError as error:
        return str(error)
    return table.to_json(), list(map(str, table.dtypes))


@given(ROWS, st.sampled_from(",;\t"), st.sampled_from(["", "\n", "\n\n"]))
@example([["7", '"x,""y"""'], ["b", ""]], ",", "\n")
@example([["7", "7"], [""], ["b", "7"]], ",", "")
@example([["7", "7"], ['"a"', "b"]], ",", "")
def test_arrow_splits_a_table_as_the_tokenizer_does(rows, delimiter, end):
    text = "\n".join(map(delimiter.join, [["Title"], ["a", "b"], *rows])) + end
    found = outcome(text, delimiter)
    with mock.patch.object(delimited, "_plain_columns", return_value=None):
        assert found == outcome(text, delimiter)
