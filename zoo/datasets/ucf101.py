"""UCF101."""

from typing import Annotated, Literal

from zoo import Recipe, layouts
from zoo.layouts import ClassMap, Download, Labels, Recognition

_Fold = Annotated[Literal[1, 2, 3], "which of the three official splits"]
_LINE = r"(?P<path>(?P<label>[^\s/\\]+)[/\\][^\s/\\]+\.\w+)(?: \d+)?"


@layouts.stores_rows
@layouts.options(labels=Labels(), clip=Recognition())
def ucf101(download: Download, labels: Labels, clip: Recognition, fold: _Fold = 1) -> Recipe:
    """Short YouTube clips of 101 actions: sports, instruments and everyday tasks.

    Layouts:
        as downloaded:  UCF-101/<Class>/v_<Class>_g08_c01.avi and ucfTrainTestlist/trainlist01.txt
        mmaction2:      videos/ or rawframes/<Class>/<stem>/img_00001.jpg, and annotations/

    Sample:
        video       float32 (C, T, H, W): 16 frames at stride 4
        label       the class's id in classInd.txt, less one
        label_name  such as ApplyEyeMakeup

    Size: 13,320 clips; fold 1 has 9,537 for training and 3,783 for both val and test.

    Credit: Soomro, Zamir and Shah (2012), University of Central Florida.

    Get the data: https://www.crcv.ucf.edu/data/UCF101.php
    """
    path = download.file(f"{'train' if download.split == 'train' else 'test'}list0{fold}.txt")
    # The folder in a line is its label, as the test lists have no numbers.
    rows = layouts.read_lines(path, _LINE, "Archery/v_Archery_g08_c01.avi 3")
    names = ClassMap.in_package(__package__, "classes/ucf101.txt")
    table = download.videos("UCF-101/" + rows.text("path")).assign(label=names.ids_in(rows))
    table, classes = labels.apply(download.root, table, names)
    # The clips of a group, such as v_Archery_g08, are cut from one long video.
    sources = rows.text("path").str.replace(r"^.*/|(_c\d+)?\.\w+$", "", regex=True)
    theirs = sources.to_frame("source_video")
    return clip.recipe(
        table, download, classes=classes, folder_fps=25, user_table=theirs, split_by="source_video"
    )
