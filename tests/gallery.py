"""Writes the manual's gallery and the published datasets' pages from what `zoo info` prints.

python -m tests.gallery
"""

import inspect
import re
from itertools import groupby

from tests.support import REPO
from zoo._request.hints import sections
from zoo._request.request import options_of
from zoo._tools import demo
from zoo_core._registry import installed

FOLDER = REPO / "docs/datasets"
MARK = "<!-- Written by `python -m tests.gallery` from the docstrings in zoo/datasets. -->"
INTRODUCTION = """\
Each loads with `zoo.load(name, root)` from its files as they were downloaded, and opens no video to do
so. `zoo` downloads nothing, and of the annotations it ships only the names of classes. Each dataset has its
own licence. `python -m zoo info NAME` prints what its page says."""
RULES = """\
## What the published datasets share

- **`split`** is `train`, `val` or `test`, and only that split's files are needed. A dataset with one
  held-out split gives it under both names.
- **Annotations** are found by name, in any case, in `root` or up to two folders below it.
  `annotations=` names another folder, or the split's file. Two that differ, equally near, are an error.
- **Videos** that are not in their usual place are found by stem, with any extension, up to six folders
  down; or else a folder of frames with that name. Of two copies, the one nearer to `root` wins.
- **Archives.** What is not there unpacked is read from zips, and videos also from tars. Other archives
  must be unpacked, and one that came in pieces must first be joined; the error names them.
- **A partial download** gives the rows whose files are there, with one warning; see
  [`missing`](../api.md#options-of-every-dataset).
- **Class ids** are fixed, whatever is on disk, and a label that was withheld is -1. They are those of
  mmaction2's and torchvision's checkpoints. UniFormer's and V-JEPA's number the classes in other orders:
  pass their class list as `classmap=`.
- **Pixels** are [as they are stored](../readers.md#shown-or-stored), which is what a plain decode with FFmpeg gives.
- **`dataset.split`** keeps the clips of one source video on one side, and a fake with the video that it
  was made from. In `ucf101`, `hmdb51`, `msvd` and the forgery datasets, that video is the column
  `source_video`, for `where=` and the like. `msr-vtt` knows it only with `protocol="full"`.
- **Clips** are cut as for [`kinetics400`](kinetics400.md#options), or with captions alone as for
  [`t2v`](t2v.md#options), or for forgeries as for [`faceforensics`](faceforensics.md#options). Frames
  that are spread come from the sampler [`segments`](../components.md#samplers).
- **Questions** are conversations, with the sample and the options of [`chat`](chat.md). A row is a question: the
  video, then its text, a line `A. ...` for each option, and a line that asks for the letter alone. Only in `train`
  does the answer follow. Neither options nor an evaluation are shuffled, and `dataset.split` keeps a
  video's questions together.

The three Kinetics and `lerobot` find their files as their pages say."""


def entries():
    return [x for x in installed().of_kind("datasets") if x.package == "video-zoo"]


def prose(text):
    """On one line, with links, and with a name such as `<key>` kept from being a tag."""
    text = re.sub(r"\S*<\w+>\w*", r"`\g<0>`", " ".join(text.split())).replace("|", r"\|")
    return re.sub(r"https?://[^\s,]+", r"<\g<0>>", text)


def table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def keys(said):
    return [re.split(r"\s{2,}", f"{line}  ")[:2] for line in said["Sample"].splitlines()]


def gallery():
    parts = ["# Datasets", INTRODUCTION]
    for task, group in groupby(entries(), lambda entry: entry.task):
        facts = ["Size", "Get the data", "Credit"] * (task != "your own data")
        rows = []
        for entry in group:
            said = sections(entry.load())
            name = f"[`{entry.name}`]({entry.name}.md)<br>{entry.summary}"
            sample = prose(", ".join(key for key, _ in keys(said)))
            rows.append([name, sample, *(prose(said.get(x, "")) for x in facts)])
        parts += [
            f"## {task.capitalize()}",
            table(["dataset", "sample", *map(str.lower, facts)], rows),
        ]
    return [*parts, RULES]


def page(entry):
    said = sections(function := entry.load())
    example = said.get(
        "Example", f'train = zoo.load("{entry.name}", "/data/{entry.name}")\nsample = train[0]'
    )
    options = [(f"`{x.name}`", f"`{x.default!r}`", x.help) for x in options_of(function).values()]
    facts = [f"- **{x}:** {prose(said[x])}" for x in ("Size", "Get the data", "Credit")]
    return [
        f"# {entry.name}",
        inspect.getdoc(function).partition("\n\n")[0],
        "\n".join(facts),
        f"```python\nimport zoo\n\n{example}\n```",
        "## Layouts",
        f"```text\n{said['Layouts']}\n```",
        "## Sample",
        table(["key", "value"], [map(prose, row) for row in keys(said)]),
        "It also has `frame_indices`, `path`, `index` and `replaced`.",
        *(["## Notes", said["Notes"]] if "Notes" in said else []),
        "## Options",
        "The [common options](../api.md#options-of-every-dataset) apply too, and the "
        "[gallery](README.md#what-the-published-datasets-share) says how files are found.",
        table(["option", "default", "meaning"], options),
    ]


def pages():
    parts = {x.name: page(x) for x in entries() if x.name in demo.PUBLISHED}
    parts["README"] = gallery()
    return {FOLDER / f"{name}.md": "\n\n".join([MARK, *x]) + "\n" for name, x in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
