"""HMDB51."""

import re
from typing import Annotated, Literal

import pandas as pd

from zoo import Recipe, layouts
from zoo.layouts import ClassMap, Download, Labels, Recognition
from zoo_kit import files

_Fold = Annotated[Literal[1, 2, 3], "which of the three official splits"]
_LINE = r"(?P<path>.+\.\w+) (?P<use>[012])"


@layouts.stores_rows
@layouts.options(labels=Labels(), clip=Recognition())
def hmdb51(download: Download, labels: Labels, clip: Recognition, fold: _Fold = 1) -> Recipe:
    """Clips of 51 human motions, from films and web videos.

    Layouts:
        as downloaded:  <class>/*.avi, in root, hmdb51_org/ or videos/, from a RAR of 51 RARs; and
                        testTrainMulti_7030_splits/<class>_test_split1.txt
        mmaction2:      rawframes/<class>/<stem>/img_00001.jpg, and annotations/

    Sample:
        video       float32 (C, T, H, W): 16 frames at stride 4
        label       the class's place among the sorted names
        label_name  such as brush_hair

    Size: 6,766 clips; each fold has 3,570 for training and 1,530 for both val and test.

    Credit: Kuehne, Jhuang, Garrote, Poggio and Serre (2011), with labels from students.

    Get the data: https://serre.lab.brown.edu/hmdb51.html
    """
    names = ClassMap.in_package(__package__, "classes/hmdb51.txt")
    lists = {name: download.find(f"{name}_test_split{fold}.txt") for name in names.names}
    if not any(lists.values()):
        raise download.not_found(f"no lists such as brush_hair_test_split{fold}.txt")
    use = "1" if download.split == "train" else "2"  # A clip with 0 is in neither.
    clips: dict[str, int] = {}
    for label, (name, path) in enumerate(lists.items()):
        rows = layouts.read_lines(path, _LINE, "a_0.avi 1").rows.values if path else ()
        clips |= {f"{name}/{file}": label for file, its_use in rows if its_use == use}
    table = download.videos(clips).assign(label=list(clips.values()))
    unlisted = [_unlisted(download, name, fold, names) for name, path in lists.items() if not path]
    table = pd.concat([table, *(x for x in unlisted if len(x))], ignore_index=True)
    table, classes = labels.apply(download.root, table, names)
    sources = table["path"].map(_source).to_frame("source_video")
    return clip.recipe(
        table, download, classes=classes, user_table=sources, split_by="source_video"
    )


def _unlisted(download: Download, name: str, fold: int, names: ClassMap) -> pd.DataFrame:
    """Return the clips of a class that has no list as faulty rows, as their split is unknown."""
    folder = download.folder(name)
    paths = [folder.locate(clip) for clip in layouts.clips(folder.walk())] if folder else []
    fault = (
        f"{folder} has no list {name}_test_split{fold}.txt; add it, or keep only other classes "
        "with classes="
    )
    return pd.DataFrame({"path": paths, "label": names.id_of(name), "_fault": fault})


def _source(path: str) -> str:
    """Return the video that a clip was cut from. Its name goes on with a class, five tags and a number."""
    stem = files.stem(path) if layouts.videos([path]) else files.name(path)
    name = re.escape(files.name(files.parent(path)))
    return re.sub(rf"_{name}(_[a-z0-9]+){{6}}$", "", stem)
