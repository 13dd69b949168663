"""The built-in parts have nothing that a plugin lacks."""

import ast
import importlib
import json
import pkgutil
import re
import shutil
from types import ModuleType

import pytest

import zoo
import zoo_kit
from tests.released import data as files
from tests.released.test_released import SAMPLES, differences
from tests.support import REPO, python

PARTS = [*(REPO / "plugins/zoo_plugins").rglob("*.py"), *(REPO / "zoo/datasets").glob("*.py")]
KIT = [x.name for x in pkgutil.iter_modules(zoo_kit.__path__) if not x.name.startswith("_")]
RELEASED = {("zoo_kit.limits", "check_table"), ("zoo_kit.text", "read_bytes")}
RELEASED |= {("zoo_kit.text", "tab_rows"), ("zoo_kit.tables", "FILE_ENDING")}
RELEASED |= {("zoo_kit.tables", "CAPTION_COLUMNS"), ("zoo_kit.pixels", "to_images")}
RELEASED |= {("zoo_kit.errors", "describe"), ("zoo_kit.errors", "require")}
RELEASED |= {
    ("zoo.layouts", name)
    for name in (
        "animations", "best_folder", "captioned_folders", "class_folders", "find_table", "lists_in",
        "read_captions", "read_metadata", "read_shards", "sidecar_captions",
    )
}  # fmt: skip
"""Plugins may use these, so they stay, though built-ins reach them only through shared code."""

WITH_THE_COPIES_ALONE = """
import json, pathlib, sys, warnings
sys.modules["zoo_plugins"] = sys.modules["zoo.datasets"] = None
from zoo_core import _registry
from theirs import sets
from theirs.parts import archives, labels, readers, samplers, transforms

_registry._installed = _registry.Registry()
for module in (sets, archives, labels, readers, samplers, transforms):
    _registry._installed.add(module, "theirs")

from tests.released import programs
warnings.simplefilter("ignore")
data = pathlib.Path(sys.argv[1])
print(json.dumps({case: programs.samples(data, case) for case in sys.argv[2:]}))
"""


@pytest.mark.slow
def test_copies_in_an_outside_package_give_the_same_samples(tmp_path):
    shutil.copytree(REPO / "zoo/datasets", tmp_path / "theirs/sets")
    shutil.copytree(REPO / "plugins/zoo_plugins", tmp_path / "theirs/parts")
    cases = [case for case in SAMPLES if not case.startswith("plugin")]
    arguments = ("-c", WITH_THE_COPIES_ALONE, files.write_all(tmp_path), *cases)
    result = python(*arguments, env={"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert list(differences(json.loads(result.stdout), {x: SAMPLES[x] for x in cases})) == []


def names_used(source):
    """The `(module, name)` of all that some code takes from `zoo`, `zoo_core` and `zoo_kit`."""
    nodes, modules = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            modules |= {x.asname or x.name: x.name for x in node.names if x.name.startswith("zoo")}
        elif isinstance(node, ast.ImportFrom) and not node.level and node.module.startswith("zoo"):
            for alias in node.names:
                owner = __import__(node.module, fromlist=[alias.name])
                if isinstance(value := getattr(owner, alias.name), ModuleType):
                    modules[alias.asname or alias.name] = value.__name__
                else:
                    yield node.module, alias.name
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            yield modules[node.value.id], node.attr


def private_names(source):
    return [
        f"{module}.{name}"
        for module, name in names_used(source)
        if "._" in module or name not in getattr(importlib.import_module(module), "__all__", ())
    ]


def test_built_in_parts_use_only_public_names():
    assert [name for path in PARTS for name in private_names(path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    "source",
    [
        "from zoo._clip.components import sampler",
        "from zoo_kit import files; files.local_copy",
        "from zoo_kit.pixels import REFERENCES",
    ],
)
def test_a_private_name_would_be_noticed(source):
    assert len(private_names(source)) == 1


@pytest.mark.parametrize("module", ["zoo.layouts", *(f"zoo_kit.{name}" for name in KIT)])
def test_every_public_name_is_used_by_a_built_in_and_is_in_the_manual(module):
    names = importlib.import_module(module).__all__
    used = {pair for path in PARTS for pair in names_used(path.read_text("utf-8"))}
    assert [name for name in names if (module, name) not in used | RELEASED] == []
    page = (REPO / "docs" / ("kit.md" if "kit" in module else "layouts.md")).read_text("utf-8")
    assert [name for name in names if not re.search(rf"`{name}\b", page)] == []


def test_the_layouts_methods_are_in_the_manual():
    page = (REPO / "docs/layouts.md").read_text("utf-8")
    layouts = zoo.layouts
    owners = (layouts.Folder, layouts.Table, layouts.Split, layouts.ClassMap, layouts.Download)
    names = [name for owner in owners for name in vars(owner) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []
