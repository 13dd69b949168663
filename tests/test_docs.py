"""The manual's examples, run on the demo's data. `docs/plugins.md` has a test of its own."""

import re
import shlex

import pytest

import zoo
from tests.support import REPO, python
from zoo._common import RESERVED
from zoo._demo import layouts

PAGES = [
    REPO / "README.md",
    *sorted((REPO / "docs").glob("*.md")),
    *sorted((REPO / "docs/datasets").glob("*.md")),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name in layouts.WRITERS:
        layouts.write(folder, name)
    return folder


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.stem != "plugins"],
    ids=lambda page: page.stem,
)
def test_python_examples(page, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")).replace('"/data/', f'"{data}/'), {})


def test_the_quick_starts_commands(data, tmp_path):
    lines = "".join(blocks(REPO / "docs/quickstart.md", "sh")).splitlines()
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


def test_the_reference_is_complete():
    text = (REPO / "docs/api.md").read_text("utf-8")
    names = [*(f"zoo.{name}" for name in zoo.__all__), *RESERVED, *zoo.Recipe.__dataclass_fields__]
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []
