"""HMDB51."""

from typing import Annotated

from zoo import Recipe, layouts
from zoo.layouts import ClassMap, Download, Labels, Recognition
from zoo_kit import check
from zoo_kit.errors import warn

_Fold = Annotated[int, "which of the three official splits"]
_LINE = r"(?P<path>.+\.\w+) (?P<use>[012])"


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

    Get the data: https://serre-lab.clps.brown.edu/resource/hmdb-a-large-human-motion-database/
    """
    check.choice("fold", check.integer("fold", fold), (1, 2, 3))
    names = ClassMap.in_package(__package__, "classes/hmdb51.txt")
    lists = {name: download.find(f"{name}_test_split{fold}.txt") for name in names.names}
    if not any(lists.values()):
        raise download.not_found(f"no lists such as brush_hair_test_split{fold}.txt")
    if lost := [name for name, path in lists.items() if not path and download.folder(name)]:
        warn(f"{download.root}: {len(lost)} class(es) have no list and are left out: {lost}")
    use = "1" if download.split == "train" else "2"  # A clip with 0 is in neither.
    clips: dict[str, int] = {}
    for label, (name, path) in enumerate(lists.items()):
        rows = layouts.read_lines(path, _LINE, "a_0.avi 1").rows.values if path else ()
        clips |= {f"{name}/{file}": label for file, its_use in rows if its_use == use}
    table = download.videos(clips).assign(label=list(clips.values()))
    table, classes = labels.apply(download.root, table, names)
    return clip.recipe(table, download, classes=classes)
