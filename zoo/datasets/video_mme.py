"""Video-MME."""

from string import ascii_uppercase as LETTERS
from typing import Annotated, Any

from zoo import Recipe, layouts
from zoo.layouts import Chat, Table
from zoo_kit.files import PathLike

from . import _questions
from ._questions import Annotations, WithSubtitles

_TABLE = "test-00000-of-00001.parquet"


@layouts.options(chat=Chat())
def video_mme(
    root: PathLike,
    chat: Chat,
    split: Annotated[str, "test, or val for the same"] = "test",
    annotations: Annotations = None,
    subtitles: WithSubtitles = False,
) -> Recipe:
    """Questions with four options, on YouTube videos from a few seconds to an hour long.

    Layouts:
        videos:       data/<videoID>.mp4, or the zips that hold them
        annotations:  videomme/test-00000-of-00001.parquet
        subtitles:    subtitle/<videoID>.srt, or subtitle.zip

    Sample:
        messages        a user's turn with the video, the question and its options
        videos          a list of one uint8 (T, C, H, W), with timestamps and video_metadata as in chat
        question_id     such as 001-1
        question        its text
        options         a list, without letters
        answer          a letter
        duration_group  short, medium or long
        domain, sub_category, task_type  the other groups that scores are given for

    Notes:
        - `subtitles=True` puts the lines that are shown at the clip's frames before the question, and
          lists them under the key `subtitles`. 744 videos have some, and the others stay as they are.

    Size: 2,700 questions on 900 videos.

    Credit: Fu et al. (2024), with questions from their annotators.

    Get the data: https://huggingface.co/datasets/lmms-lab/Video-MME
    """
    download = _questions.evaluation(root, split, annotations)
    rows = Table.read(download.file(f"videomme/{_TABLE}", _TABLE))
    options = [
        [option.strip().removeprefix(f"{letter}.") for letter, option in zip(LETTERS, lettered)]
        for lettered in rows.captions("options")
    ]
    answers = rows.parsed("answer", _position).tolist()
    table = _questions.questions(rows, rows.text("question_id"), options, answers)
    table["duration_group"] = rows.text("duration")
    for group in ("domain", "sub_category", "task_type"):
        table[group] = rows.text(group)
    # `video_id` is only a number, and `Table` matches names in any case and without separators.
    names = Table(rows.path, rows.rows.drop(columns="video_id", errors="ignore")).text("videoID")
    videos = download.videos("data/" + names + ".mp4").assign(
        video_id=rows.rows.get("video_id", names)
    )
    table["_subtitles"] = _questions.subtitle_files(download, "subtitle", names + ".srt")
    return _questions.recipe(chat, download, table, videos, subtitles)


def _position(letter: Any) -> int:
    if layouts.is_blank(letter):
        return -1
    if str(letter).strip() not in list(LETTERS):
        raise ValueError(f"expected a letter such as 'A', not {letter!r}")
    return LETTERS.index(letter.strip())


layouts.from_rows(video_mme)(_questions.from_rows)
