"""NExT-QA."""

from zoo import Recipe, layouts
from zoo.layouts import Chat, Download, Table
from zoo_kit.tables import TEXT

from . import _questions
from ._questions import WithSubtitles


@layouts.options(chat=Chat())
def next_qa(download: Download, chat: Chat, subtitles: WithSubtitles = False) -> Recipe:
    """Questions on the causes and the order of events in everyday videos, each with five options.

    Layouts:
        videos:       NExTVideo/<folder>/<video>.mp4, or all in one folder
        annotations:  train.csv, val.csv and test.csv

    Sample:
        messages     a user's turn with the video, the question and its options; in train, also the answer
        videos       a list of one uint8 (T, C, H, W), with timestamps and video_metadata as in chat
        question_id  <video>_<qid>
        question     its text
        options      a list, without letters
        answer       a letter
        type         CW, CH, TN, TP, TC, DC, DL or DO

    Notes:
        - Published scores go by the first letter of `type`, and count `TP` as `TN`.
        - It has no subtitles, so `subtitles=True` leaves the questions as they are.

    Size: 34,132, 4,996 and 8,564 questions in train, val and test.

    Credit: Xiao, Shang, Yao and Chua (2021), with questions from their annotators.

    Get the data: https://github.com/doc-doc/NExT-QA
    """
    rows = Table.read(download.file(f"{download.split}.csv"))
    names = rows.text("video").str.strip()
    ids = names + "_" + rows.integers("qid").astype(str)
    columns = (rows.column(f"a{number}").astype(TEXT).fillna("") for number in range(5))
    options = list(zip(*columns))
    table = _questions.questions(rows, ids, options, rows.integers("answer").tolist())
    table["type"] = rows.text("type").str.strip()
    videos = download.videos("NExTVideo/" + names + ".mp4").assign(video_id=names)
    return _questions.recipe(chat, download, table, videos, subtitles)


layouts.from_rows(next_qa)(_questions.from_rows)
