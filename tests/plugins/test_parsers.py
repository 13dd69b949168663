"""Any bytes give a result or one of the library's errors."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.plugins import parsers
from tests.support import encode

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")

PIECES = [
    *",;|\t\n\r \"'#[]{}:.\\/01²٣é\0\x1c",
    "|||",
    "a.mp4",
    "path",
    "name",
    "id",
    "sep=",
    "9" * 5000,
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
KEYS = st.sampled_from(
    ["a.mp4", "path", "name", "id", "0", "data", "columns", "database", "classes"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@pytest.mark.parametrize("parser", [parsers.table, parsers.captions, parsers.classes])
@given(
    text=TEXT | VALUES.map(json.dumps), encoding=st.sampled_from(["utf-8", "utf-16-le", "cp1252"])
)
@example(text='{"a": "2\\u001c"}', encoding="utf-8")
def test_any_text(tmp_path, parser, text, encoding):
    parser(tmp_path, text.encode(encoding, "replace"))


@pytest.fixture(scope="module")
def movie(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("movie") / "a.mp4", 6).read_bytes()


@given(changes=st.dictionaries(st.integers(1, 900), st.sampled_from([0, 1, 127, 255]), max_size=4))
@example(changes={339: 0})  # No frame of it decodes.
def test_any_change_to_an_mp4s_index(tmp_path, movie, changes):
    data = bytearray(movie)
    for from_the_end, value in changes.items():
        data[-from_the_end] = value
    parsers.mp4(tmp_path, bytes(data))
