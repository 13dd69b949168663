"""The four benchmarks of questions. Video-MME's rows are invented, as its terms demand."""

import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import zoo
from tests.archives import members_of, pack
from tests.support import encode, frame_folder, greys, one_warning, real, write
from zoo._tools import demo

NAMES = ["video-mme", "mvbench", "next-qa", "longvideobench"]
ASK = "Answer with the letter of the correct option alone."
HEADER = "video,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4\n"
TINY = {"max_pixels": 56 * 56}


def prompt(sample):
    video, text = sample["messages"][0]["content"]
    assert (video, text["type"]) == ({"type": "video"}, "text")
    return text["text"]


def level(sample):
    return round(float(sample["videos"][0].float().mean()) / 10) * 10


def grey(path, value):
    return encode(path, greys([value] * 8), fps=2)


def task(root, name, *rows):
    plain = {"question": "Why?", "candidates": ["No", "Yes "], "answer": "Yes"}
    write(root / f"json/{name}.json", json.dumps([plain | row for row in rows]))


@pytest.fixture
def next_qa(tmp_path):
    lines = []
    for video in ("0012", "34", "56"):
        grey(tmp_path / f"NExTVideo/1/{video}.mp4", 50)
        lines += [
            f"{video},8,1,1, Is <video> on? ,{n},{n},TP,none,NA, null,007,1\n" for n in range(3)
        ]
    for split in ("train", "val"):
        write(tmp_path / f"{split}.csv", HEADER + "".join(lines[:-2]))
    return tmp_path


def test_a_question_is_one_turn_and_only_train_has_the_answer(next_qa):
    train, val = (zoo.load("next-qa", next_qa, split=x, **TINY)[1] for x in ("train", "val"))
    assert prompt(val) == f"Is <video> on?\nA. none\nB. NA\nC. null\nD. 007\nE. 1\n{ASK}"
    answer = {"role": "assistant", "content": [{"type": "text", "text": "B"}]}
    assert train["messages"] == [*val["messages"], answer]
    assert [val[key] for key in ("question_id", "answer", "type")] == ["0012_1", "B", "TP"]
    assert val["options"] == ["none", "NA", "null", "007", "1"]
    assert [key for key in val if key.startswith("_")] == []


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
def test_the_ranks_see_each_question_once(next_qa, world_size):
    dataset, seen = zoo.load("next-qa", next_qa, split="val", **TINY), []
    for rank in range(world_size):
        batches = zoo.loader(dataset, 2, rank=rank, world_size=world_size, num_workers=0)
        ids = [x for batch in batches for x in batch["question_id"]]
        assert ids == sorted(ids)
        seen += ids
    assert sorted(seen) == ["0012_0", "0012_1", "0012_2", "34_0", "34_1", "34_2", "56_0"]


def test_a_split_keeps_the_questions_on_a_video_together(next_qa):
    for seed in range(5):
        sides = zoo.load("next-qa", next_qa).split(0.5, 0.5, seed=seed)
        first, second = ({x.partition("_")[0] for x in side.table["question_id"]} for side in sides)
        assert (first & second, first | second) == (set(), {"0012", "34", "56"})


def test_row_ids_tell_questions_apart_and_survive_a_move(next_qa, tmp_path_factory):
    ids = list(map(zoo.load("next-qa", next_qa).row_id, range(7)))
    moved = shutil.copytree(next_qa, tmp_path_factory.mktemp("moved") / "copy")
    header, *lines = (moved / "train.csv").read_text().splitlines(keepends=True)
    write(moved / "train.csv", header + "".join(reversed(lines)))
    assert len(set(ids)) == 7
    assert list(map(zoo.load("next-qa", moved).row_id, range(7))) == ids[::-1]


def test_an_answer_that_is_no_option_names_its_line(tmp_path):
    write(tmp_path / "train.csv", HEADER + "1,8,1,1,Why?,5,0,CW,a,b,c,d,e\n")
    with pytest.raises(zoo.MetadataError, match="train.csv, line 2: the answer is none"):
        zoo.load("next-qa", tmp_path)


@pytest.mark.parametrize("name", ["video-mme", "mvbench", "longvideobench"])
def test_there_is_no_training_split(name, tmp_path):
    with pytest.raises(zoo.OptionError, match="train"):
        zoo.load(name, demo.write(tmp_path, name), split="train")


@pytest.mark.parametrize("packed", [False, True])
def test_video_mme(tmp_path, packed):
    root = demo.write(tmp_path, "video-mme")
    (root / "data/ball_two000.mp4").rename(root / "data/ball_two000.MP4")
    for folder, name in [("data", "videos_chunked_01.zip"), ("subtitle", "subtitle.zip")] * packed:
        pack(members_of(root / folder, f"{folder}/"), root / name)
        shutil.rmtree(root / folder)
    plain, subtitled = (zoo.load("video-mme", root, subtitles=x, **TINY) for x in (False, True))
    first = plain[0]
    assert (first["question_id"], first["duration_group"]) == ("001-1", "short")
    assert first["options"] == ["It sinks.", "It rises.", "It runs sideways.", "It swells."]
    assert prompt(first).startswith("What does the ball do?\nA. It sinks.\nB. It rises.\n")
    for _ in range(2):
        assert prompt(subtitled[0]) == f"The video's subtitles:\nWatch the ball.\n\n{prompt(first)}"
    assert (prompt(subtitled[1]), subtitled[1]["subtitles"]) == (prompt(plain[1]), [])


def test_subtitles_that_were_not_downloaded_give_a_warning(tmp_path):
    root = demo.write(tmp_path, "video-mme")
    shutil.rmtree(root / "subtitle")
    with one_warning("no subtitle file"):
        assert len(zoo.load("video-mme", root, subtitles=True)) == 2


@pytest.mark.parametrize("packed", [False, True])
def test_longvideobench_has_the_lines_at_its_frames(tmp_path, packed):
    root = demo.write(tmp_path, "longvideobench")
    times = {"early": [0, 9], "first": [9.5, 10.1], "between": [10.1, 10.2], "last": [12, None]}
    cues = [{"timestamp": pair, "text": text} for text, pair in times.items()]
    write(root / "subtitles/ball_one_en.json", json.dumps(cues))
    for folder in ("videos", "subtitles") * packed:
        pack(members_of(root / folder, f"{folder}/"), root / f"{folder}.tar")
        shutil.rmtree(root / folder)
    sample = zoo.load("longvideobench", root, subtitles=True, **TINY)[0]
    assert sample["subtitles"] == ["first", "last"]


def test_longvideobench_says_to_join_its_pieces(tmp_path):
    root = demo.write(tmp_path, "longvideobench")
    shutil.rmtree(root / "videos")
    write(root / "videos.tar.part.aa", "x")
    with pytest.raises(zoo.MetadataError, match="videos.tar.part.aa .* join them"):
        zoo.load("longvideobench", root)


def test_longvideobench_withholds_the_answers_of_test(tmp_path):
    root = demo.write(tmp_path, "longvideobench")
    rows = pd.read_json(root / "lvb_val.json").drop(columns="correct_choice")
    options = {f"option{n}": x for n, x in enumerate(["a", "N/A", "c", "N/A", "N/A"])}
    filled = rows.drop(columns=["candidates", "level"]).assign(**options, correct_choice=-1)
    filled.to_parquet(root / "test-00000-of-00001.parquet")
    sample = zoo.load("longvideobench", root, split="test", **TINY)[0]
    assert (sample["options"], sample["answer"], sample["level"]) == (["a", "N/A", "c"], "", "")
    rows.to_json(root / "lvb_test_wo_gt.json", orient="records")
    sample = zoo.load("longvideobench", root, split="test", **TINY)[0]
    assert (len(sample["options"]), sample["answer"], len(sample["messages"])) == (4, "", 1)


@pytest.mark.parametrize("packed", ["", "zip", "tar"])
def test_mvbench_finds_a_video_only_in_its_own_folder(tmp_path, packed):
    levels = {
        "perception/videos/a.mp4": 20,
        "clevrer/video_validation/a.mkv": 40,
        "data0613/clevrer/video_validation/a.mp4": 200,
        "data0613/clevrer/video_validation/b.mp4": 60,
        "vlnqa/left/a.mp4": 80,
        "vlnqa/right/a.mp4": 100,
    }
    for name, value in levels.items():
        grey(tmp_path / "video" / name, value)
    for folder in list((tmp_path / "video").iterdir()) if packed else ():
        pack(members_of(folder, f"{folder.name}/"), folder.with_suffix(f".{packed}"))
        shutil.rmtree(folder)
    task(tmp_path, "moving_count", {"video": "a.mp4"}, {"video": "b.mp4"})
    task(tmp_path, "action_count", {"video": "a.mp4"}, {"video": "b.mp4"})
    task(tmp_path, "egocentric_navigation", {"video": "right/a.mp4"}, {"video": "left/a.webm"})
    with one_warning("1 of 6 files are absent, such as .*perception/videos/b.mp4"):
        dataset = zoo.load("mvbench", tmp_path, **TINY)
    assert [
        (x["question_id"], level(x), x["answer"]) for x in map(dataset.__getitem__, range(5))
    ] == [
        ("action_count_0", 20, "B"),
        ("egocentric_navigation_0", 100, "B"),
        ("egocentric_navigation_1", 80, "B"),
        ("moving_count_0", 40, "B"),
        ("moving_count_1", 60, "B"),
    ]
    assert len(zoo.load("mvbench", tmp_path, annotations="json/moving_count.json")) == 2


@pytest.mark.parametrize(
    ("folder", "expected"),
    [("video/sta/sta_video", (40, 100)), ("sta/sta_video_segment", (0, 140))],
)
def test_mvbench_takes_a_segment_unless_it_is_cut(tmp_path, folder, expected):
    encode(tmp_path / folder / "A.mp4", greys(range(0, 160, 20)), fps=2)
    times = {"start": 1, "end": 2.5, "accurate_start": 0, "accurate_end": 0.5}
    task(tmp_path, "action_localization", {"video": "A.mp4", **times})
    video = zoo.load("mvbench", tmp_path, **TINY)[0]["videos"][0].float()
    assert (float(video[0].mean()), float(video[-1].mean())) == pytest.approx(expected, abs=4)


def test_mvbench_has_three_frames_a_second_in_a_folder(tmp_path):
    frame_folder(tmp_path / "video/tvqa/frames_fps3_hq/s01_clip_1", range(0, 240, 20))
    row = {"video": "s01_clip_1", "start": 1, "end": 3, "subtitle": "(Ann:)Hi.\n(Bo:)Bye."}
    task(tmp_path, "episodic_reasoning", row)
    sample = zoo.load("mvbench", tmp_path, subtitles=True, **TINY)[0]
    video = sample["videos"][0].float()
    assert (float(video[0].mean()), float(video[-1].mean())) == pytest.approx((60, 180), abs=4)
    assert prompt(sample).startswith("The video's subtitles:\n(Ann:)Hi.\n(Bo:)Bye.\n\nWhy?\n")
    assert "Ann" not in str(zoo.load("mvbench", tmp_path, **TINY)[0]["messages"])


@pytest.mark.parametrize("name", NAMES)
def test_a_prepared_copy_asks_the_same(name, tmp_path):
    root = demo.write(tmp_path, name)
    source = zoo.load(name, root, subtitles=True, **TINY)
    expected = [source[index]["messages"] for index in range(2)]
    zoo.prepare(name, root, tmp_path / "fast", workers=1, **TINY)
    shutil.rmtree(root)
    copy = zoo.load(name, (tmp_path / "fast").rename(tmp_path / "moved"), subtitles=True, **TINY)
    assert [copy[index]["messages"] for index in range(2)] == expected


def real_table(name, **options):
    return zoo.load(
        name, real(f"datasets/{name}"), split="val", missing="unchecked", **options
    ).table


def assert_questions(table, expected):
    """`expected` has for each row its id, its file, its options, and which of those is right."""
    found = zip(table["question_id"], table["path"], table["options"], table["answer"], strict=True)
    for (name, path, options, answer), theirs in zip(found, expected, strict=True):
        ours = name, Path(path).name, list(options), "ABCDE".index(answer)
        assert ours == (*theirs[:2], [x.strip() for x in theirs[2]], theirs[3])


def test_the_real_next_qa():
    with open(real("datasets/next-qa/val.csv"), encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    expected = [(f"{x[0]}_{x[6]}", f"{x[0]}.mp4", x[8:], int(x[5])) for x in rows]
    assert_questions(real_table("next-qa"), expected)


def test_the_real_mvbench():
    expected = []
    for path in sorted(real("datasets/mvbench/json").iterdir()):
        for number, x in enumerate(json.loads(path.read_bytes())):
            answer = x["candidates"].index(x["answer"])
            expected.append(
                (f"{path.stem}_{number}", Path(x["video"]).name, x["candidates"], answer)
            )
    assert_questions(real_table("mvbench"), expected)


def test_the_real_longvideobench_in_both_forms():
    rows = json.loads(real("datasets/longvideobench/lvb_val.json").read_bytes())
    expected = [(x["id"], x["video_path"], x["candidates"], x["correct_choice"]) for x in rows]
    assert_questions(real_table("longvideobench"), expected)
    table = real_table("longvideobench", annotations="validation-00000-of-00001.parquet")
    assert_questions(table, expected)
