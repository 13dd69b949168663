"""`zoo demo`."""

import sys
from pathlib import Path

from torch.utils.data import DataLoader

from zoo._cli.info import shapes_of
from zoo._cli.terminal import say, table
from zoo._dataset.load import load
from zoo._tools.demo.layouts import WRITERS, write
from zoo._tools.preview.sheet import contact_sheet
from zoo._tools.preview.strips import strips_of
from zoo_core import OptionError

_MARKER, _SHEET = ".zoo-demo", "contact-sheet.png"


def run(folder: Path) -> None:
    _claim(folder)
    strips = []
    for name in WRITERS:
        print(f"writing {folder / name}", file=sys.stderr)
        root = write(folder, name)
        dataset = load(name, root, seed=0)
        batch = next(iter(DataLoader(dataset, batch_size=2)))
        call = f"zoo.load({name!r}, root={str(root)!r})"
        table(f"{call} has {len(dataset)} samples. A batch of 2:", shapes_of(batch))
        strips += strips_of(dataset, dataset[0])
    contact_sheet(strips).save(folder / _SHEET)
    say(f"The contact sheet is {folder / _SHEET}")


def _claim(folder: Path) -> None:
    """Never write into a real dataset that has the same name."""
    taken = [name for name in (*WRITERS, _SHEET) if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise OptionError(f"{folder / taken[0]} exists and is not the demo's; give another folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
