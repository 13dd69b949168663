"""What the benchmarks of multiple-choice questions share: the prompt, the answer and subtitles."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase as LETTERS
from typing import Annotated, Any

import pandas as pd

from zoo import OptionOf, Recipe, fields, layouts
from zoo.layouts import Chat, Download, Folder, Table
from zoo_kit import check, files
from zoo_kit.errors import warn
from zoo_kit.files import PathLike

Annotations = Annotated[PathLike | None, "their folder, or the split's file; else found in root"]
WithSubtitles = Annotated[
    bool, "put the subtitles, where there are some, before the question", OptionOf("sample")
]

_INSTRUCTION = "Answer with the letter of the correct option alone."
_FILES_TRIED = 64


def evaluation(root: PathLike, split: str, annotations: PathLike | None) -> Download:
    """Return the download of a benchmark that has no training split."""
    download = Download(root, split=split, annotations=annotations)
    check.choice("split", download.split, ["val", "test"])
    return download


def questions(
    rows: Table, ids: Any, options: Sequence[Sequence[Any]], answers: Sequence[int]
) -> pd.DataFrame:
    """Return the columns that all benchmarks have. An answer counts from 0, and is -1 if withheld."""
    rows.require_rows()
    counts = [len(x) for x in options]
    rows.refuse([not 0 < count <= len(LETTERS) for count in counts], "expected 1 to 26 options")
    is_stray = [not -1 <= answer < count for answer, count in zip(answers, counts)]
    rows.refuse(is_stray, "the answer is none of the options")
    # Row ids take the first column that tells a video's rows apart, so the question's id leads.
    columns = {
        "question_id": list(ids),
        "question": rows.text("question").str.strip().tolist(),
        "options": [[str(option).strip() for option in listed] for listed in options],
        "answer": [LETTERS[answer] if answer >= 0 else "" for answer in answers],
    }
    return pd.DataFrame(columns, index=rows.rows.index)


def subtitle_files(download: Download, folder: str, names: "pd.Series[str]") -> "pd.Series[str]":
    """Return the path of each of these files, or nothing for one that is not there."""
    home = download.folder(folder)
    packed = None if home else download.find(f"{folder}.tar")
    if packed:
        download.annotations.remove(packed)  # A prepared copy takes only the files that rows name.
        home = Folder(packed) / folder if folder in Folder(packed).folders() else Folder(packed)
    if home is None:
        one = download.find(*filter(None, names.unique()[:_FILES_TRIED]))
        home = Folder(files.parent(one)) if one else None
    paths = {name.lower(): home.locate(name) for name in home.files()} if home else {}
    return names.map(lambda name: paths.get(name.lower(), ""))


def recipe(
    chat: Chat,
    download: Download,
    table: pd.DataFrame,
    videos: pd.DataFrame,
    subtitles: bool,
) -> Recipe:
    """Return the recipe for a table of `questions` and their groups.

    `videos` has for each row its `path`, the `video_id` that a split keeps together, and any other
    keys of its video's part. Subtitles are in the table: files in `_subtitles`, with their
    `_offset`, or else lists of lines in `_lines`.
    """
    train = download.split == "train"
    parts = videos.drop(columns="video_id").rename(columns={"path": "video"}).to_dict("records")
    rows = table.to_dict("records")
    messages = [_messages(row, part, train) for row, part in zip(rows, parts)]
    table = table.assign(messages=pd.Series(messages, table.index), videos=videos["path"])
    table = table.reset_index(drop=True)
    user_table = videos[["video_id"]].reset_index(drop=True)
    stored = {"table": table, "user_table": user_table, "split": download.split}
    return from_rows(stored | {"annotations": download.annotations}, chat, subtitles)


def from_rows(stored: dict[str, Any], chat: Chat, subtitles: bool) -> Recipe:
    """Return the recipe for a table that has its `messages`, and their files in `videos`."""
    table = stored["table"]
    others: dict[str, Any] = {}
    if "_subtitles" in table:
        others["files"] = ["_subtitles"]
        if subtitles:
            if not table["_subtitles"].any():
                warn("found no subtitle file for any video, so no question has subtitles")
            offset = "_offset" if "_offset" in table else None
            field = fields.Subtitles("_subtitles", offset, at_frames=True)
            others["fields"] = {"subtitles": field}
    return chat.restored(
        table.drop(columns="path", errors="ignore").assign(images=""),
        train=stored["split"] == "train",
        finish=_with_subtitles if subtitles else None,
        annotations=stored.get("annotations", ()),
        user_table=stored["user_table"],
        split_by="video_id",
        picture="stored",
        facts={"split": stored["split"]},
        **others,
    )


def _messages(row: Mapping[Any, Any], part: Mapping[Any, Any], train: bool) -> list[Any]:
    options = (f"{letter}. {option}" for letter, option in zip(LETTERS, row["options"]))
    prompt = "\n".join([row["question"], *options, _INSTRUCTION])
    video = {"type": "video"} | {key: x for key, x in part.items() if not layouts.is_blank(x)}
    turns = [{"role": "user", "content": [video, {"type": "text", "text": prompt}]}]
    if train:
        turns.append({"role": "assistant", "content": [{"type": "text", "text": row["answer"]}]})
    return turns


def _with_subtitles(sample: dict[str, Any], row: Any, rng: Any) -> dict[str, Any]:
    lines = sample.setdefault("subtitles", list(row.get("_lines", ())))
    if lines:
        part = sample["messages"][0]["content"][-1]
        part["text"] = "\n".join(["The video's subtitles:", *lines, "", part["text"]])
    return sample
