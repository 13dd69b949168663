"""Wrote the `.json` files of this folder. They are what users rely on, so do not record them again.

It ran in a checkout of commit 663a481, into which this folder and `tests/support.py` were copied:

    python -m tests.released.record
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import zoo
from tests.released import data as files
from tests.released import names, programs
from tests.support import install_plugin

HERE = Path(__file__).parent


def save(name, records):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in records.items())
    (HERE / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def state_and_batches(data, case):
    state, loader = programs.interrupted(data, case), programs.loaders(data)[case]()
    loader.load_state_dict(state)
    return {"state": state, "batches": programs.batches(data, loader)}


def record(scratch):
    install_plugin(scratch, "first-plugin", (HERE / "first_plugin.py").read_text())
    sys.path.append(str(scratch))
    data = files.write_all(scratch)
    save("samples.json", {case: programs.samples(data, case) for case in programs.datasets(data)})
    save("states-v1.json", {case: state_and_batches(data, case) for case in programs.loaders(data)})
    save("names.json", names.public(data, scratch))
    report = programs.report(data).to_json().replace(str(data), "/data")
    (HERE / "report-v1.json").write_text(report + "\n")


if __name__ == "__main__":
    source = Path(zoo.__file__).parent
    head = subprocess.check_output(["git", "-C", source, "rev-parse", "HEAD"], text=True)
    assert head.startswith("663a481"), f"{source} is not the released commit"
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
