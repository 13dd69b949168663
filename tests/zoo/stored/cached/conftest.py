import pandas as pd
import pytest

from tests.support import encode, pattern

SIZES = [(48, 64), (64, 48), (48, 64), (48, 64), (64, 48), (48, 64)]


@pytest.fixture
def root(tmp_path):
    """Six different clips of two shapes, each with a caption and a score."""
    root = tmp_path / "source"
    for number, size in enumerate(SIZES):
        encode(root / f"videos/{number}.mp4", pattern(24, *size, seed=number))
    table = {
        "video": [f"videos/{number}.mp4" for number in range(6)],
        "caption": [f"clip {'very ' * number}good" for number in range(6)],
        "score": range(6),
    }
    pd.DataFrame(table).to_csv(root / "metadata.csv", index=False)
    return root


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
