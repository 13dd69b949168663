"""The manual's examples, run on the demo's data. `docs/plugins.md` has a test of its own."""

import re
import shlex

import pytest

import zoo
from tests import gallery, qwen
from tests.support import REPO, python, started_by, write
from zoo._request.request import Common
from zoo._tools import demo

PAGES = [
    REPO / "README.md",
    *sorted((REPO / "docs").glob("*.md")),
    *sorted((REPO / "docs/datasets").glob("*.md")),
    *sorted((REPO / "docs/how-to").glob("*.md")),
]
QWEN = "Qwen/Qwen3-VL-2B-Instruct"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


def with_its_models(code, folder):
    """Skip code whose model cannot run here, and put a tiny model in place of Qwen's."""
    if "import timm" in code:
        pytest.importorskip("timm", reason="the example needs timm, which needs torchvision")
    if QWEN in code:
        pytest.importorskip("torchvision", reason="Qwen's video processors need torchvision")
        processor = qwen.processor("3")
        processor.save_pretrained(folder / "qwen")
        qwen.model(processor).save_pretrained(folder / "qwen")
    return code.replace(QWEN, str(folder / "qwen"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name in demo.WRITERS:
        demo.write(folder, name)
    return folder


COMMENTED_VALUE = re.compile(r"(?m)^( *)(\w+ = )?(\S.*?)  # (?:(\w+), )?([(\[].*[)\]])$")
COMPARE = """
def compared(value, dtype, expected):
    import numpy as np
    assert not dtype or str(value.dtype).endswith(dtype), value.dtype
    is_shape = isinstance(expected, tuple)
    found = tuple(getattr(value, "shape", value)) if is_shape else np.asarray(value).tolist()
    assert found == expected, found
    return value
"""


def script(code, data):
    """A comment such as `# float32, (3, 4)` or `# [1, 2]` is compared with its line's value."""
    code = COMMENTED_VALUE.sub(r'\1\2compared(\3, "\4", \5)', code)
    assert re.findall(r"(?m)  # (?![A-Za-z][a-z ]+[,.:( ]).*", code) == [], (
        "neither prose nor a value"
    )
    return COMPARE + code.replace('"/data/', f'"{data}/')


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.stem != "plugins"],
    ids=lambda page: page.stem,
)
@pytest.mark.slow
def test_python_examples(page, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    code = with_its_models(code, tmp_path)
    exec(script(code, data), {"__name__": "__main__"})


@pytest.mark.parametrize(
    "line", ["np.ones(2)  # (3,)", "x = np.ones(2)  # int64, (2,)", "[1]  # [2]"]
)
def test_a_wrong_value_in_a_comment_would_be_noticed(line):
    with pytest.raises(AssertionError):
        exec(script(f"import numpy as np\n{line}", ""), {})


WITH_WORKERS = [
    pytest.param(block, id=page.stem)
    for page in PAGES
    for block in blocks(page, "python")
    if re.search(r"num_workers|buckets=True|zoo\.check|zoo\.prepare", block)
]


@pytest.mark.slow
@pytest.mark.parametrize("block", WITH_WORKERS)
def test_examples_with_workers_run_as_scripts(block, data, tmp_path):
    """Spawning asks the most of a script. The platform's own method runs in the test above."""
    block = with_its_models(block, tmp_path)
    block = block.replace("num_workers=2", "num_workers=1")  # Each takes seconds to start.
    path = write(tmp_path / "example.py", script(block, data))
    result = python(*started_by("spawn", path), cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_the_tutorials_commands(data, tmp_path):
    lines = "".join(blocks(REPO / "docs/tutorial.md", "sh")).splitlines()
    commands = [line for line in lines if " /data/" in line]
    assert len(commands) == 5
    for line in commands:
        line = (
            line.replace(" /data/", f" {data}/")
            .replace(" /fast/", " ")
            .replace("> report.json", "")
        )
        words = [
            *shlex.split(line, comments=True)[1:],
            "limit=2",
            *["reader=pyav"] * (" bench " in line),
            *["--seconds=0.05"] * (" bench " in line),
        ]
        result = python(*words, cwd=tmp_path)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]


def test_the_datasets_pages_say_what_their_docstrings_say():
    stale = [path.name for path, text in gallery.pages().items() if path.read_text("utf-8") != text]
    assert stale == [], "run: python -m tests.gallery"


def test_the_reference_is_complete():
    text = (REPO / "docs/api.md").read_text("utf-8")
    names = [
        *(f"zoo.{name}" for name in zoo.__all__),
        *vars(Common()),
        *zoo.Recipe.__dataclass_fields__,
    ]
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []
