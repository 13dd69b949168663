"""LongVideoBench."""

from typing import Annotated, Any

from zoo import Recipe, layouts
from zoo.layouts import Chat, Table
from zoo_kit.files import PathLike

from . import _questions
from ._questions import Annotations, WithSubtitles

_FILES = {
    "val": ("lvb_val.json", "validation-00000-of-00001.parquet"),
    "test": ("lvb_test_wo_gt.json", "test-00000-of-00001.parquet"),
}


@layouts.options(chat=Chat())
def longvideobench(
    root: PathLike,
    chat: Chat,
    split: Annotated[str, "val or test"] = "val",
    annotations: Annotations = None,
    subtitles: WithSubtitles = False,
) -> Recipe:
    """Questions that refer to a moment in a web video of up to an hour, each with 3 to 5 options.

    Layouts:
        videos:       videos/<name>.mp4, from videos.tar.part.*, which must first be joined
        annotations:  lvb_val.json and lvb_test_wo_gt.json
        or else:      validation-00000-of-00001.parquet and test-00000-of-00001.parquet
        subtitles:    subtitles/<name>_en.json, or subtitles.tar

    Sample:
        messages        a user's turn with the video, the question and its options
        videos          a list of one uint8 (T, C, H, W), with timestamps and video_metadata as in chat
        question_id     such as 86CxyhFV9MI_0
        question        its text
        options         a list, without letters
        answer          a letter; empty in test
        duration_group  15, 60, 600 or 3600
        question_category, topic_category, level  the other groups; level is empty from Parquet

    Notes:
        - `subtitles=True` puts the lines that are shown at the clip's frames before the question, and
          lists them under the key `subtitles`. Many of the questions quote a subtitle.

    Size: 1,337 and 5,341 questions in val and test.

    Credit: Wu, Li, Chen and Li (2024), with questions from their annotators.

    Get the data: https://huggingface.co/datasets/longvideobench/LongVideoBench
    """
    download = _questions.evaluation(root, split, annotations)
    rows = Table.read(download.file(*_FILES[download.split]))
    answers = [-1] * len(rows)
    if rows.find("correct_choice") and rows.column("correct_choice").notna().any():
        answers = rows.integers("correct_choice").tolist()
    if rows.find("option0"):
        columns = (rows.column(f"option{number}").fillna("") for number in range(5))
        options = list(map(_without_filler, zip(*columns), answers))
    else:
        options = rows.captions("candidates").tolist()
    table = _questions.questions(rows, rows.text("id"), options, answers)
    table["duration_group"] = rows.integers("duration_group")
    for group in ("question_category", "topic_category", "level"):
        table[group] = rows.column(group).fillna("") if rows.find(group) else ""
    videos = download.videos("videos/" + rows.text("video_path"))
    videos["video_id"] = rows.text("video_id")
    names = rows.column("subtitle_path").fillna("")
    table["_subtitles"] = _questions.subtitle_files(download, "subtitles", names)
    table["_offset"] = rows.column("starting_timestamp_for_subtitles")
    return _questions.recipe(chat, download, table, videos, subtitles)


def _without_filler(cells: tuple[Any, ...], answer: int) -> list[Any]:
    """Drop the `N/A` that fills a Parquet row up to five options."""
    options = list(cells)
    while len(options) > answer + 1 and options[-1] == "N/A":
        options.pop()
    return options


layouts.from_rows(longvideobench)(_questions.from_rows)
