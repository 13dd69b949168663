"""`zoo demo`: writes a small synthetic copy of each dataset of media, and shows a sample of each."""

from dataclasses import replace
from pathlib import Path
from textwrap import shorten

import torch

import zoo
from zoo._cli.terminal import say
from zoo._tools.demo import WRITERS, write
from zoo._tools.preview import strips_of
from zoo._tools.sheets import overview
from zoo_core import OptionError

_MARKER = ".zoo-demo"
_SHEET = "contact-sheet.png"
_USUAL_KEYS = ("frame_indices", "path", "index", "replaced")


def run(folder: Path) -> None:
    _claim(folder)
    width = max(map(len, WRITERS))
    say(f"{'dataset':{width}}  samples  {'clip':17}  other keys", bold=True)
    strips = []
    for name in WRITERS:
        dataset = zoo.load(name, write(folder, name), seed=0)
        sample = dataset[0]
        # A conversation has a list of clips.
        values = {key: x[0] if isinstance(x, list) and x else x for key, x in sample.items()}
        clip = next(key for key, x in values.items() if torch.is_tensor(x) and x.ndim == 4)
        others = ", ".join(key for key in sample if key not in (clip, *_USUAL_KEYS))
        others = shorten(others, 55, placeholder=" ...")
        shape = str(tuple(values[clip].shape))
        say(f"{name:{width}}  {len(dataset):7}  {shape:17}  {others}")
        strips.append(replace(strips_of(dataset, sample)[0], title=name))
    overview(strips).save(folder / _SHEET)
    say(f"\nThe contact sheet is {folder / _SHEET}. To load one of these datasets:")
    say(f"  zoo.load('kinetics400', {str(folder / 'kinetics400')!r})")


def _claim(folder: Path) -> None:
    """Mark the folder as the demo's, so that a real dataset of the same name is never overwritten."""
    taken = [name for name in (*WRITERS, _SHEET) if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise OptionError(f"{folder / taken[0]} exists and is not the demo's; give another folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
