"""What an editor and a type checker know about `zoo.load`."""

import re
import zipfile

import pytest

from tests import stubs
from tests.support import python, write

PROGRAM = """\
from pathlib import Path
from typing import Any

import zoo

def mine(root: str, *, side: int = 8) -> zoo.Recipe:
    raise NotImplementedError

config: dict[str, Any] = {}
zoo.load("kinetics400", "/data", split="val", size=(8, 8), crops=3, output="uint8", seed=0)
zoo.load("ucf101", root=Path("/data"), fold=2, **config)
zoo.load("t2v", "/data", caption="random", augment=False, where=lambda table: table.n > 1)
zoo.load("of-a-plugin", "/data", caption="long", crops=5, output="pil")
zoo.load(mine, "/data", side=4, limit=1)
zoo.load(mine("/data"), "/data", **config)
zoo.load("kinetics400", "/data", output="unit8")  # call-overload
zoo.load("of-a-plugin", "/data", output="unit8")  # call-overload
zoo.load(mine, "/data", side=4, on_error="ignore")  # call-overload
zoo.load("kinetics400", "/data", crops=2)  # deprecated
zoo.load("kinetics400", "/data", num_frame=8)  # deprecated
zoo.load("t2v", "/data", fold=1)  # deprecated
zoo.load("t2v", "/data", **config).no_such_attribute  # attr-defined
"""


def test_the_overloads_are_fresh():
    assert stubs.PATH.read_text("utf-8") == stubs.stub(), "run: python -m tests.stubs"


@pytest.mark.slow
def test_mypy_refuses_just_the_wrong_calls(tmp_path):
    pytest.importorskip("mypy")
    program = write(tmp_path / "program.py", PROGRAM)
    # With the project's settings and cache, so that torch is not analysed again.
    result = python("-m", "mypy", program)
    found = re.findall(r"(?m)program.py:(\d+): error: .*\[([\w-]+)\]$", result.stdout)
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = [(str(number), line.split("# ")[1]) for number, line in lines if "# " in line]
    assert found == expected, result.stdout + result.stderr


def test_the_wheel_has_the_stubs(tmp_path):
    result = python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    assert result.returncode == 0, result.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"zoo/py.typed", "zoo/__init__.pyi", "zoo/_load.pyi"} <= set(wheel.namelist())
