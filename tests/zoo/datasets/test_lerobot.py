import io
import json
import pickle
import shutil
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode, one_warning, plain_decode, real, write
from zoo.testing import frame_numbers, numbered_frames

LENGTHS, FPS = [7, 40, 5], 30
FIRSTS = np.cumsum([0, *LENGTHS])
CAMERAS = {"front": (0, 48, 64), "observation.wrist": (100, 24, 32)}
"""For each, what it adds to a step's number in its frames, and their size."""
PIXELS = {"output": "uint8", "layout": "T H W C"}
VERSIONS = ["v2.0", "v2.1", "v3.0"]


def frames_of(camera):
    first, height, width = CAMERAS[camera]
    return numbered_frames(first + FIRSTS[-1], height, width)[first:]


def png(frame):
    Image.fromarray(frame).save(file := io.BytesIO(), "png")
    return {"bytes": file.getvalue(), "path": "frame.png"}


def write_robot(root, version, kind="video"):
    """`action` is a step's number in the dataset, and its negative. In v3 two episodes share files."""
    steps = np.concatenate([np.arange(length) for length in LENGTHS])
    numbers, owners = np.arange(len(steps)), np.repeat(range(3), LENGTHS)
    rows = {"timestamp": np.float32(steps / FPS), "frame_index": steps, "episode_index": owners}
    rows |= {"index": numbers + 1000, "task_index": owners % 2, "next.done": steps == 6}
    rows["action"] = list(np.float32([numbers, -numbers]).T)
    rows |= {x: list(map(png, frames_of(x))) for x in CAMERAS if kind == "image"}
    features = {x: {"dtype": kind, "shape": [1, 1, 3]} for x in CAMERAS}
    features["action"] = {"dtype": "float32", "shape": [2]}
    features |= {"next.done": {"dtype": "bool", "shape": [1]}, "index": {"dtype": "int64"}}
    episodes = pd.DataFrame({"episode_index": range(3), "length": LENGTHS})
    tasks = pd.DataFrame({"task_index": [1, 0]}, ["Stack.", "Wave."])
    if version == "v3.0":
        name, groups = "chunk-{chunk_index}/file-{file_index}", [(0, 2), (2, 3)]
        names = ["chunk-0/file-0", "chunk-0/file-1"]
        for prefix in ("data", *(f"videos/{x}" for x in CAMERAS)):
            episodes[f"{prefix}/chunk_index"], episodes[f"{prefix}/file_index"] = 0, [0, 0, 1]
            episodes[f"{prefix}/from_timestamp"] = [0, LENGTHS[0] / FPS, 0]
        (root / "meta/episodes/chunk-000").mkdir(parents=True)
        for number, (first, stop) in enumerate(groups):
            episodes[first:stop].to_parquet(root / f"meta/episodes/chunk-000/file-{number}.parquet")
        tasks.to_parquet(root / "meta/tasks.parquet")
    else:
        name, groups = "chunk-{episode_chunk}/{episode_index}", [(0, 1), (1, 2), (2, 3)]
        names = ["chunk-0/0", "chunk-0/1", "chunk-1/2"]
        for file, table in (("episodes", episodes), ("tasks", tasks.assign(task=tasks.index))):
            write(root / f"meta/{file}.jsonl", table.to_json(orient="records", lines=True))
    for file, (first, stop) in zip(names, groups):
        part = slice(FIRSTS[first], FIRSTS[stop])
        pq.write_table(pa.table(rows)[part], write(root / f"data/{file}.parquet"))
        for camera in CAMERAS if kind == "video" else ():
            encode(
                root / f"videos/{camera}/{file}.mp4", frames_of(camera)[part], options={"g": "4"}
            )
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "splits": {"train": "0:3"}}
    info |= {"data_path": f"data/{name}.parquet", "video_path": f"videos/{{video_key}}/{name}.mp4"}
    write(root / "meta/info.json", json.dumps({**info, "features": features}))
    return root


@pytest.fixture(params=[*VERSIONS, "v2.1 image", "v3.0 image"])
def robot(request, tmp_path):
    return write_robot(tmp_path / "robot", *request.param.split())


@pytest.fixture
def v3(tmp_path):
    return write_robot(tmp_path / "robot", "v3.0")


def change_info(root, **changes):
    path = root / "meta/info.json"
    write(path, json.dumps(json.loads(path.read_text()) | changes))


def test_every_step_has_its_own_frames_and_features(robot):
    dataset = zoo.load("lerobot", robot, **PIXELS)
    assert len(dataset) == sum(LENGTHS)
    for number, sample in enumerate(dataset):
        episode = FIRSTS.searchsorted(number, "right") - 1
        for camera, (first, *size) in CAMERAS.items():
            assert frame_numbers(sample[camera]) == [first + number]
            assert sample[camera].shape == (1, *size, 3)
        assert (sample["index"], sample["action"].tolist()) == (number, [number, -number])
        assert (sample["episode_index"], sample["task"]) == (
            episode,
            ["Wave.", "Stack."][episode % 2],
        )
        assert sample["frame_index"] == number - FIRSTS[episode]
        assert not [key for key in sample if key.endswith("_is_pad") or key.startswith("_")]
    assert (sample["next.done"].dtype, sample["next.done"].shape) == (torch.bool, ())


def test_a_camera_is_from_zero_to_one(v3):
    plain = plain_decode(v3 / "videos/front/chunk-0/file-0.mp4", [9])
    video = zoo.load("lerobot", v3)[9]["front"]
    np.testing.assert_allclose(video.permute(1, 2, 3, 0), plain / 255, atol=1e-6)


def test_offsets_stay_in_their_episode(robot):
    offsets = {"action": [-0.1, 0, 0.2], "front": [-2 / FPS, 0, 1 / FPS]}
    dataset = zoo.load("lerobot", robot, offsets=offsets, **PIXELS)
    for number in (0, 6, 7, 20, 46, 47, 51):
        sample, episode = dataset[number], FIRSTS.searchsorted(number, "right") - 1
        found = {"action": sample["action"][:, 0].tolist(), "front": frame_numbers(sample["front"])}
        for key, steps in (("action", [-3, 0, 6]), ("front", [-2, 0, 1])):
            wanted = number + np.array(steps)
            within = wanted.clip(FIRSTS[episode], FIRSTS[episode + 1] - 1)
            assert found[key] == within.tolist()
            assert sample[f"{key}_is_pad"].tolist() == (wanted != within).tolist()
        assert frame_numbers(sample["observation.wrist"]) == [100 + number]
        assert "observation.wrist_is_pad" not in sample


def test_a_rows_neighbours_are_there_whatever_is_selected(robot):
    dataset = zoo.load("lerobot", robot, offsets={"action": [0.1]}, where="frame_index == 1")
    dataset = pickle.loads(pickle.dumps(dataset))
    assert [sample["action"][0, 0] for sample in dataset] == [4, 11, 51]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"offsets": {"action": [0.05]}}, "not a whole number of rows"),
        ({"offsets": {"acton": [0]}}, "did you mean 'action'"),
        ({"offsets": {"action": 0}}, "a list of seconds"),
        ({"offsets": {"front": [0]}, "cameras": []}, "front"),
        ({"cameras": [], "sampler": "head"}, "no effect"),
        ({"features": ["state"]}, "state"),
        ({"cameras": ["back"]}, "back"),
        ({"episodes": [3]}, "no episode 3"),
        ({"split": "val"}, "train"),
        ({"window_frames": 4}, "names its own frames"),
    ],
)
def test_wrong_options(v3, options, words):
    with pytest.raises(zoo.OptionError, match=words):
        zoo.load("lerobot", v3, **options)


def test_splits_and_episodes(robot):
    change_info(robot, splits={"train": "0:2", "validation": "2:3"})
    assert zoo.load("lerobot", robot, split="val")[0]["action"][0] == 47
    second = zoo.load("lerobot", robot, episodes=[1], **PIXELS)
    assert (len(second), frame_numbers(second[0]["front"])) == (40, [7])


def test_only_the_chosen_cameras_are_needed(v3):
    shutil.rmtree(v3 / "videos/front")
    sample = zoo.load("lerobot", v3, cameras=["observation.wrist"], **PIXELS)[8]
    assert ("front" in sample, frame_numbers(sample["observation.wrist"])) == (False, [108])
    shutil.rmtree(v3 / "videos")
    batch = next(iter(zoo.loader(zoo.load("lerobot", v3, cameras=[]), 4, shuffle=False)))
    assert batch["action"][:, 0].tolist() == [0, 1, 2, 3]
    assert zoo.check("lerobot", v3, cameras=[], workers=1).problems == []


def test_features_that_are_odd(tmp_path):
    root = write_robot(tmp_path, "v2.1")
    odd = {
        "word": [["up"]] * 5,
        "force": [None, 1.0, 2.0, 3.0, 4.0],
        "points": [[1], [], [], [], []],
        "notes": [[{"role": "user", "text": "Stop."}], [], [], [], []],
    }
    rows = pq.read_table(path := root / "data/chunk-1/2.parquet")
    pq.write_table(pa.table({**rows.to_pydict(), **odd}), path)
    features = {"word": {"dtype": "string", "shape": [1]}, "force": {"dtype": "float32"}}
    features["notes"] = {"dtype": "language"}
    change_info(root, features={**features, "points": {"dtype": "int64", "shape": [None]}})
    with pytest.raises(zoo.MetadataError, match="'points' differ in length.*features= chooses"):
        zoo.load("lerobot", root, episodes=[2])
    sample = zoo.load("lerobot", root, episodes=[2], features=list(features))[0]
    assert (sample["word"], sample["force"].isnan(), "points" in sample) == ("up", True, False)
    assert sample["notes"] == [{"role": "user", "text": "Stop."}]


def test_an_episode_without_its_rows_follows_missing(robot):
    (lost := sorted(robot.glob("data/*/*"))[-1]).unlink()
    with one_warning(rf"1 of \d+ files are absent, such as {lost}"):
        assert len(zoo.load("lerobot", robot)) == 47
    with pytest.raises(zoo.MetadataError, match="absent"):
        zoo.load("lerobot", robot, missing="error")
    with pytest.raises(zoo.ZooError, match=lost.name):
        zoo.load("lerobot", robot, missing="unchecked")[50]


def test_a_video_that_ends_early_gives_no_wrong_frame(v3):
    encode(path := v3 / "videos/front/chunk-0/file-0.mp4", frames_of("front")[:30])
    with pytest.raises(zoo.ZooError, match=r"file-0\.mp4: its row is at 1\.000 s"):
        zoo.load("lerobot", v3)[30]
    assert {x.path for x in zoo.check("lerobot", v3, workers=1).problems} == {str(path)}


def change_rows(path, change):
    pq.write_table(pa.Table.from_pandas(change(pq.read_table(path).to_pandas())), path)


def change_episodes(root, column, values):
    """Of the first two episodes of v3, which share their files."""
    path = root / "meta/episodes/chunk-000/file-0.parquet"
    change_rows(path, lambda rows: rows.assign(**{column: values}))


def shown(root, **options):
    """For each step that gives a sample, the number of its frame."""
    dataset, found = zoo.load("lerobot", root, cameras=["front"], **PIXELS, **options), {}
    for index in range(len(dataset)):
        with suppress(zoo.MetadataError):
            sample = dataset[index]
            found[int(sample["action"][0])] = frame_numbers(sample["front"])[-1]
    return found


def own_frames(*steps):
    return {number: number for numbers in steps for number in numbers}


@pytest.mark.parametrize("end", [None, 4 / FPS, 7 / FPS], ids=["absent", "right", "by its rows"])
def test_an_episode_that_lacks_frames_borrows_none(v3, end):
    encode(v3 / "videos/front/chunk-0/file-0.mp4", frames_of("front")[np.r_[:4, 7:47]])
    change_episodes(v3, "videos/front/from_timestamp", [0, 4 / FPS])
    change_episodes(v3, "videos/front/to_timestamp", [end, 44 / FPS])
    assert shown(v3) == own_frames(range(4), range(7, 52))
    assert shown(v3, episodes=[0], offsets={"front": [0, 1 / FPS]}) == {0: 1, 1: 2, 2: 3}
    last = shown(v3, episodes=[0], sampler=lambda info, rng: [info.num_frames - 1])
    assert last == dict.fromkeys(range(4), 3)
    with pytest.raises(zoo.MetadataError, match="file-0.mp4.*episode 0 .* only its first 4 rows"):
        zoo.load("lerobot", v3)[4]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize(
    "clock",
    [lambda x: 0.7 * x, lambda x: 2 * x, lambda x: x + 1.7e9, lambda x: x * np.nan],
    ids=["fast", "slow", "since 1970", "absent"],
)
def test_a_frame_for_each_row_goes_by_order_whatever_the_clock(tmp_path, version, clock):
    root = write_robot(tmp_path, version)
    for path in root.glob("data/*/*"):
        change_rows(path, lambda rows: rows.assign(timestamp=clock(rows["timestamp"])))
    assert shown(root, episodes=[0, 2]) == own_frames(range(7), range(47, 52))
    assert shown(root, episodes=[0], offsets={"front": [0.1]})[1] == 4
    assert shown(root, episodes=[0], sampler=zoo.sampler("head", num_frames=1))[5] == 5


@pytest.mark.parametrize(
    ("frames", "rate", "times", "expected"),
    [
        (np.arange(21), 90, np.arange(7), range(0, 21, 3)),
        (np.arange(12), FPS, [0, 1, 4, 5, 6, 9, 10], [0, 1, 4, 5, 6, 9, 10]),
        (np.arange(8), FPS, np.arange(7) * 0.7, []),
        (np.arange(6), FPS, np.arange(7) * 2, []),
        (np.arange(8), FPS, np.zeros(7), []),
        (np.arange(4), 15, np.arange(7), []),
    ],
    ids=["a faster camera", "dropped rows", "fast", "slow", "no clock", "a slower camera"],
)
def test_other_counts_go_by_exact_times_or_not_at_all(tmp_path, frames, rate, times, expected):
    root, times = write_robot(tmp_path, "v2.1"), np.float32(times) / FPS
    encode(root / "videos/front/chunk-0/0.mp4", frames_of("front")[frames], fps=rate)
    change_rows(root / "data/chunk-0/0.parquet", lambda rows: rows.assign(timestamp=times))
    assert shown(root, episodes=[0]) == dict(enumerate(expected))


@pytest.mark.parametrize("key", ["again", "observation.wrist"])
def test_a_field_on_a_camera_has_that_cameras_frames(v3, key):
    wrist = "observation.wrist"
    encode(v3 / f"videos/{wrist}/chunk-0/file-0.mp4", frames_of(wrist)[np.r_[7:47, :7]])
    change_episodes(v3, f"videos/{wrist}/from_timestamp", [40 / FPS, 0])
    options = {"offsets": {"front": [-0.1, 0, 0.1]}, "fields": {key: zoo.fields.Frames(wrist)}}
    dataset = zoo.load("lerobot", v3, **options, **PIXELS)
    assert frame_numbers(dataset[5][key]) == [102, 105, 106]
    assert frame_numbers(dataset[8][key]) == [107, 108, 111]


def test_a_start_that_does_not_say_which_frames_are_meant(v3):
    change_episodes(v3, "videos/front/from_timestamp", [0, 6.6 / FPS])
    with pytest.raises(zoo.MetadataError, match="episode 1 has 40 rows.*timestamps"):
        zoo.load("lerobot", v3)[7]
    change_episodes(v3, "videos/front/from_timestamp", [0, 0])
    with pytest.raises(zoo.MetadataError, match="same file and from_timestamp of front"):
        zoo.load("lerobot", v3)
    assert shown(v3, episodes=[2]) == own_frames(range(47, 52))


def test_rows_that_say_another_episode_than_their_file(tmp_path):
    root = write_robot(tmp_path, "v2.1")
    change_rows(root / "data/chunk-0/1.parquet", lambda rows: rows.assign(episode_index=0))
    for episodes in (None, [1]):
        with pytest.raises(zoo.MetadataError, match=r"1\.parquet.*the episode_index 0"):
            zoo.load("lerobot", root, episodes=episodes)


def test_small_files_that_are_converted_together(tmp_path):
    def write_rows(episode, **changes):
        rows = {"timestamp": [0.0, 0.1], "frame_index": [0, 1], "task_index": [0, 0]}
        rows |= {"episode_index": [episode] * 2, "action": [[episode, 0], [episode, 1]]}
        pq.write_table(pa.table(rows | changes), write(tmp_path / f"data/{episode}.parquet"))

    for episode in range(200):
        write_rows(episode)
    lines = (json.dumps({"episode_index": episode, "length": 2}) for episode in range(200))
    write(tmp_path / "meta/episodes.jsonl", "\n".join(lines))
    write(tmp_path / "meta/tasks.jsonl", '{"task_index": 0, "task": "Wave."}')
    write(tmp_path / "meta/info.json", '{"codebase_version": "v2.1", "fps": 10}')
    features = {"action": {"dtype": "float32", "shape": [2]}}
    change_info(tmp_path, features=features, data_path="data/{episode_index}.parquet")
    write_rows(4, action=[[4.0, 0.0], [4.0, 1.0]])  # This has another schema than its neighbours.
    actions = [sample["action"].tolist() for sample in zoo.load("lerobot", tmp_path)]
    assert actions == [[episode, step] for episode in range(200) for step in (0, 1)]
    for changes in ({"episode_index": [7, 7]}, {"action": [[6, 0], None]}):
        write_rows(6, **changes)
        with pytest.raises(zoo.MetadataError, match=r"data/6\.parquet: "):
            zoo.load("lerobot", tmp_path)


def test_an_episode_that_lacks_rows(robot):
    change_rows(min(robot.glob("data/*/*")), lambda rows: rows.drop(3).reset_index(drop=True))
    with pytest.raises(zoo.MetadataError, match="6 rows have the episode_index 0.*length of 7"):
        zoo.load("lerobot", robot)


@pytest.mark.parametrize("episodes", [None, [2]])
def test_an_episode_that_is_listed_in_another_data_file(v3, episodes):
    listed = v3 / "meta/episodes/chunk-000/file-1.parquet"
    change_rows(listed, lambda rows: rows.assign(**{"data/file_index": 0}))
    assert shown(v3, episodes=episodes) == own_frames(range(47 if episodes else 0, 52))


def test_splits_that_are_out_of_date(v3):
    for train in ("0:2", "0:9"):
        change_info(v3, splits={"train": train})
        assert len(zoo.load("lerobot", v3)) == 52
    change_info(v3, splits={"train": "0:1", "test": "1:2"})
    with pytest.raises(zoo.MetadataError, match="none of its splits.*the episode 2"):
        zoo.load("lerobot", v3)
    assert len(zoo.load("lerobot", v3, episodes=[0, 2])) == 12
    change_info(v3, splits={"train": "0:3"})
    (v3 / "meta/episodes/chunk-000/file-1.parquet").unlink()
    with pytest.raises(zoo.MetadataError, match=r"file-1\.parquet has rows of the episode 2"):
        zoo.load("lerobot", v3)


def test_offsets_need_each_rows_image(tmp_path):
    root = write_robot(tmp_path, "v2.1", "image")
    images = [None, *map(png, frames_of("front")[1:7])]
    change_rows(root / "data/chunk-0/0.parquet", lambda rows: rows.assign(front=images))
    with pytest.raises(zoo.MetadataError, match="episode 0 have no image of 'front'"):
        zoo.load("lerobot", root, offsets={"front": [0, 0.1]})


@pytest.mark.parametrize("cameras", [None, []])
@pytest.mark.slow
def test_split_keeps_an_episode_on_one_side(robot, cameras):
    parts = zoo.load("lerobot", robot, cameras=cameras).split(0.8, 0.1, 0.1)
    assert sorted(part.table["episode_index"].unique().tolist() for part in parts) == [
        [0],
        [1],
        [2],
    ]


def test_a_sampler_stays_in_the_episode(v3):
    options = {"sampler": zoo.sampler("uniform", num_frames=4), **PIXELS}
    assert frame_numbers(zoo.load("lerobot", v3, **options)[3]["front"]) == [3, 4, 5, 6]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"codebase_version": "v1.6"}, "the format v1.6 is not read"),
        ({"fps": 0}, "fps"),
        ({"data_path": "{what}.parquet"}, "no path can be made from data_path"),
        ({"features": {"state": {"dtype": "float32"}}}, "lacks the column 'state'"),
    ],
)
def test_a_wrong_description_is_named(v3, changes, words):
    change_info(v3, **changes)
    with pytest.raises(zoo.MetadataError, match=words) as error:
        zoo.load("lerobot", v3)
    assert "info.json" in str(error.value)


@pytest.mark.slow
def test_a_prepared_copy_and_workers(robot, tmp_path):
    zoo.prepare("lerobot", robot, tmp_path / "fast", workers=1)
    shutil.rmtree(robot)
    dataset = zoo.load("lerobot", tmp_path / "fast", offsets={"front": [0, 0.1]}, **PIXELS)
    batch = next(iter(zoo.loader(dataset, 9, shuffle=False, num_workers=1)))
    assert (frame_numbers(batch["front"][8]), batch["action"][8, 0]) == ([8, 11], 8)


def test_real_v2():
    root, camera = real("datasets/lerobot/v2.1"), "observation.images.cam_high"
    with one_warning("99 of 100 files are absent"):
        dataset = zoo.load("lerobot", root, **PIXELS)
    rows = pd.read_parquet(root / "data/chunk-000/episode_000029.parquet")
    numbers = [0, 1, 77, len(rows) - 1]
    frames = plain_decode(root / f"videos/chunk-000/{camera}/episode_000029.mp4", numbers)
    assert [dataset.plan(n).indices[0] for n in range(0, len(dataset), 7)] == [*rows.index[::7]]
    for number, frame in zip(numbers, frames):
        assert np.array_equal(dataset[number][camera][0], frame)
        assert np.array_equal(dataset[number]["action"], rows["action"][number])


def test_real_v3():
    root = real("datasets/lerobot/v3.0")
    rows = pd.read_parquet(root / "data/chunk-000/file-000.parquet")
    dataset = zoo.load("lerobot", root, cameras=[])
    assert np.array_equal(
        [x["observation.state"] for x in dataset], list(rows["observation.state"])
    )
    assert dataset[0]["task"] == pd.read_parquet(root / "meta/tasks.parquet").index[0]


def test_a_copy_of_a_real_episode(tmp_path):
    source = zoo.load("lerobot", real("datasets/lerobot/v2.1"), episodes=[29], size=32)
    zoo.prepare(source, out=tmp_path / "copy", workers=1)
    copy = zoo.load("lerobot", tmp_path / "copy", size=32)
    assert torch.equal(copy[7]["action"], source[7]["action"])
