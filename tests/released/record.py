"""Wrote the `.json` files of this folder. They are what users rely on, so do not record them again.

It ran in a checkout of each released commit, into which this folder and `tests/support.py` were
copied. Commit 663a481 wrote the files here, and 59ec32b those in `second/`.

    python -m tests.released.record
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import zoo
from tests.released import data as files
from tests.released import names, programs
from tests.released.second import data as second_files
from tests.released.second import programs as second
from tests.support import REPO, install_plugin

HERE = Path(__file__).parent
NOT_SHOWN = {"loader.batch_sampler", "loader.collate_fn", "loader.prefetch_factor"}
NOT_SHOWN |= {"zoo.Row.copy", "zoo.Row.get"}
NOT_SHOWN |= {f"zoo_core.Span.{name}" for name in ("count", "index", "whole", "on_copy")}
NOT_SHOWN |= {"zoo_kit.pixels.apply_view(resize)"}
"""The manual has these words only in other senses."""


def save(name, records):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in records.items())
    (HERE / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def samples(release, data):
    return {case: release.samples(data, case) for case in release.datasets(data)}


def states(release, data):
    records = {}
    for case, make in release.loaders(data).items():
        state, loader = release.interrupted(data, case), make()
        loader.load_state_dict(state)
        records[case] = {"state": state, "batches": release.batches(data, loader)}
    return records


def record_first(scratch):
    install_plugin(scratch, "first-plugin", (HERE / "first_plugin.py").read_text())
    sys.path.append(str(scratch))
    data = files.write_all(scratch)
    save("samples.json", samples(programs, data))
    save("states-v1.json", states(programs, data))
    save("names.json", names.public(data, scratch))
    report = programs.report(data).to_json().replace(str(data), "/data")
    (HERE / "report-v1.json").write_text(report + "\n")


def in_the_manual(public):
    """The names, and the optional parameters, that the manual has in its code."""
    pages = [REPO / "README.md", *(REPO / "docs").rglob("*.md")]
    manual = "".join(x.read_text("utf-8") for x in pages if x.name != "architecture.md")
    code = " ".join(re.findall(r"(?s)```.*?```|`.*?`", manual))
    words = set(re.findall(r"\w+", code))
    shown = {}
    for title, parameters in public.items():
        owner, _, name = title.rpartition(".")
        is_attribute = re.fullmatch(r"[\w.]+", title)
        is_an_option = name in (x[0] for x in public.get(owner) or ())
        if is_attribute and (name not in words or is_an_option or title in NOT_SHOWN):
            continue
        if parameters is not None:
            parameters = [x for x in parameters if x[2] is None or x[0] in words]
            parameters = [x for x in parameters if f"{title}({x[0]})" not in NOT_SHOWN]
        shown[title] = parameters
    return shown


def record_second(scratch):
    data = second_files.write_all(scratch)
    save("second/samples.json", samples(second, data))
    save("second/states.json", states(second, data))
    shown = in_the_manual(names.public(data, scratch))
    # The stored pixels were the wrong default for a user's own dataset.
    next(x for x in shown["zoo.Recipe"] if x[0] == "picture")[2] = None
    pinned = json.loads((HERE / "names.json").read_text())
    save("second/names.json", {k: x for k, x in shown.items() if k not in pinned or pinned[k] != x})


if __name__ == "__main__":
    source = Path(zoo.__file__).parent
    head = subprocess.check_output(["git", "-C", source, "rev-parse", "HEAD"], text=True)
    record = {"663a481": record_first, "59ec32b": record_second}.get(head[:7])
    assert record, f"{source} is not a released commit"
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
