"""How long `list` takes, and `zoo.load` on 240,000 files.

python -m tests.benchmarks.startup
"""

import statistics
import tempfile
import time
from pathlib import Path

import zoo
from tests.benchmarks import measure
from tests.support import REPO, cli

FILES = 240_000


def write_layouts(folder):
    names = (REPO / "zoo/datasets/classes/kinetics400.txt").read_text().splitlines()
    table, listed = ["label,youtube_id,time_start,time_end,split"], []
    for place in ("CVDF/train", "CVDF/annotations", *(f"folders/train/{name}" for name in names)):
        (folder / place).mkdir(parents=True)
    for number in range(FILES):
        name, file = names[number % 400], f"v{number:010}_000000_000010.mp4"
        (folder / "CVDF/train" / file).touch()
        (folder / "folders/train" / name / file).touch()
        table.append(f"{name},v{number:010},0,10,train")
        listed.append(f"{folder}/CVDF/train/{file} {number % 400}")
    (folder / "CVDF/annotations/train.csv").write_text("\n".join(table))
    (folder / "list").mkdir()
    (folder / "list/train.csv").write_text("\n".join(listed))


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_layouts(Path(folder))
        ways = {"python -m zoo list": lambda _: cli("list", check=True)}
        for layout in ("CVDF", "folders", "list"):
            root = Path(folder, layout)
            assert len(zoo.load("kinetics400", root)) == FILES
            ways[f"{FILES:,} files, {layout}"] = lambda _, root=root: zoo.load("kinetics400", root)
        times = measure.interleaved(ways, 3, time.perf_counter)
    print(measure.hardware(), "\n")
    measure.print_table(
        ["", "seconds"], [(n, f"{statistics.median(t):.2f}") for n, t in times.items()]
    )


if __name__ == "__main__":
    main()
