"""Something-Something V2."""

from zoo import Recipe, layouts
from zoo.layouts import ClassMap, Download, Labels, Recognition, Table

_OLD = "something-something-v2-"


@layouts.stores_rows
@layouts.options(labels=Labels(), clip=Recognition(stride=None))
def ssv2(download: Download, labels: Labels, clip: Recognition) -> Recipe:
    """Short clips of hands doing 174 things to everyday objects. Direction matters, so none is flipped.

    Layouts:
        videos:       20bn-something-something-v2/<id>.webm, videos/<id>.mp4, or <id>/ with frames
        annotations:  labels/train.json, validation.json, test.json and perhaps test-answers.csv;
                      or something-something-v2-train.json and so on

    Sample:
        video       float32 (C, T, H, W): 16 frames spread over the clip
        label       the class's id in labels.json; -1 in test without test-answers.csv
        label_name  such as "Holding something"
        caption     such as "holding a cup"; empty in test

    Size: 168,913, 24,777 and 27,157 clips in train, val and test.

    Credit: Goyal et al. (2017) and Mahdisoltani et al. (2018), TwentyBN; filmed and labelled by
    crowd workers.

    Get the data: https://www.qualcomm.com/developer/software/something-something-v-2-dataset
    """
    name = "validation" if download.split == "val" else download.split
    path = download.file(f"{name}.json", f"{_OLD}{name}.json")
    rows = layouts.json_table(path, layouts.read_json(path))
    names, ids = ClassMap.in_package(__package__, "classes/ssv2.txt"), rows.text("id")
    table = download.videos("20bn-something-something-v2/" + ids + ".webm")
    table = table.assign(label=-1, caption=rows.text("label") if rows.find("label") else "")
    if name != "test" or rows.find("template"):  # Names match without their square brackets.
        table["label"] = names.ids_in(Table(path, rows.text("template").to_frame("label")))
    elif found := download.find("test-answers.csv", f"{_OLD}test-answers.csv"):
        answers = layouts.read_lines(found, r"(?P<id>\d+) (?P<label>.+)", "1420;Holding something")
        by_id = dict(zip(answers.text("id"), names.ids_in(answers)))
        table["label"] = [by_id.get(x, -1) for x in ids]
    table, classes = labels.apply(download.root, table, names)
    return clip.recipe(table, download, flip=False, classes=classes, folder_fps=12)
