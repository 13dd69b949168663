"""What the commands that store results ask of their folder."""

import re

import pandas as pd
import pytest

import zoo
from tests.support import encode, greys


@pytest.mark.parametrize("command", [zoo.prepare, zoo.export])
@pytest.mark.parametrize("name", ["data/source", "data/source/out", "data", "link/out"])
def test_out_must_lie_apart_from_the_source(command, name, tmp_path):
    root, out = tmp_path / "data/source", tmp_path / name
    encode(root / "a.mp4", greys(range(4)))
    (tmp_path / "link").symlink_to(root)
    message = f"out, {out}, must be outside the source, {root}, and not hold it"
    with pytest.raises(zoo.OptionError, match=re.escape(message)):
        command("clips", root, out, metadata=pd.DataFrame({"path": ["a.mp4"]}))
    assert [path.name for path in root.iterdir()] == ["a.mp4"]
