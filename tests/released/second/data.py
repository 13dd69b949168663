"""The files that commit 59ec32b read besides the first release's. Changing them voids its records."""

import io
import json
import tarfile

import av
import numpy as np
import pandas as pd
from PIL import Image

from tests.released import data as first
from tests.released.data import still, video, waves
from tests.support import encode, write

RATE = 16_000
CAMERAS = ["observation.images.front", "observation.images.top"]


def lines(path, *texts):
    write(path, "".join(f"{text}\n" for text in texts))


def json_lines(path, *values):
    lines(path, *map(json.dumps, values))


def ids(path, seed):
    """A mask whose ids change every few pixels, so that it shows any move."""
    y, x = np.ogrid[:60, :80]
    mask = Image.fromarray(((x // 3 + y // 5 * 2 + seed) % 4).astype(np.uint8))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 0, 0, 128])
    path.parent.mkdir(parents=True, exist_ok=True)
    mask.save(path)


def with_audio(path, seed):
    """Two seconds at 25 frames a second, with a lossless tone that rises."""
    seconds = np.arange(2 * RATE) / RATE
    tone = 16_000 * np.sin(2 * np.pi * (200 + 30 * seed + 40 * seconds) * seconds)

    def add_tone(output, _):
        stream = output.add_stream("pcm_s16le", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone.astype(np.int16)[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        output.mux(stream.encode(frame) + stream.encode(None))

    options = {"qp": "4", "g": "12", "preset": "ultrafast"}
    encode(path, waves(50, 60, 80, seed), fps=25, options=options, prepare=add_tone)


def clips(root):
    """Each time is that of a frame, or well between two."""
    rows = []
    for number, split in enumerate(("train", "train", "val")):
        with_audio(root / f"videos/{number}.mov", number)
        for start, end, label in ((0, 0.8, "rises"), (0.9, 1.9, "sinks")):
            row = {"path": f"videos/{number}.mov", "start": start, "end": end, "label": label}
            row |= {
                "split": split,
                "score": 1 + number * number,
                "boxes": [[10, 8 + number, 50, 44]],
            }
            rows.append(row | {"depth": "depth.mp4", "mask": "masks", "speed": "speeds.npy"})
    video(root / "depth.mp4", 9, 100, 90, 120, 50)
    for index in range(50):
        ids(root / f"masks/{index:03}.png", index)
    np.save(root / "speeds.npy", np.arange(100).reshape(50, 2))
    json_lines(root / "clips.jsonl", *rows)


def shards(root):
    videos = [video(root / "a.mp4", 0, 12).read_bytes(), video(root / "a.mp4", 1, 20).read_bytes()]
    (root / "a.mp4").unlink()
    for shard in range(5):
        with tarfile.open(root / f"{shard:03}.tar", "w") as archive:
            for number in range(2 + shard % 2):
                for ending, content in (("mp4", videos[number % 2]), ("txt", b"Clip %d" % shard)):
                    member = tarfile.TarInfo(f"{shard}_{number}.{ending}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def later_kinetics(root):
    rows = ["label,youtube_id,time_start,time_end,split"]
    for number, label in enumerate(("jogging", "abseiling")):
        video(root / f"train/abcdefghij{number}_000005_000015.mp4", number)
        rows.append(f"{label},abcdefghij{number},5,15,train")
    lines(root / "annotations/train.csv", *rows)


def ucf101(root):
    names = ["Archery/v_Archery_g08_c01.avi", "YoYo/v_YoYo_g08_c01.avi"]
    for number, name in enumerate(names):
        video(root / "UCF-101" / name, number, fps=25)
    lines(root / "ucfTrainTestlist/trainlist01.txt", f"{names[0]} 3", f"{names[1]} 101")
    lines(root / "ucfTrainTestlist/testlist02.txt", names[1])


def hmdb51(root):
    for number, name in enumerate(("climb", "dive")):
        video(root / f"{name}/a_{name}_0.avi", number)
        uses = f"a_{name}_0.avi 1 ", f"b_{name}_0.avi 2 "
        lines(root / f"testTrainMulti_7030_splits/{name}_test_split1.txt", *uses)


def ssv2(root):
    rows = []
    for number, way in enumerate(("up", "down"), 1):
        path = root / f"20bn-something-something-v2/{number}.webm"
        options = {"lossless": "1", "deadline": "realtime", "cpu-used": "8"}
        encode(path, waves(14, 60, 80, number), codec="libvpx-vp9", fps=12, options=options)
        label, template = f"moving a ball {way}", f"Moving [something] {way}"
        rows.append({"id": str(number), "label": label, "template": template})
    json_lines(root / "labels/train.json", rows)


def epic_kitchens(root):
    video(root / "P01/videos/P01_101.MP4", 0, 60, fps=25)
    lines(
        root / "EPIC_100_train.csv",
        "narration_id,video_id,start_timestamp,stop_timestamp,narration,verb_class,noun_class",
        "P01_101_0,P01_101,00:00:00.10,00:00:01.20,take ball,0,1",
        "P01_101_1,P01_101,00:00:01.00,00:00:02.30,put tap,1,0",
    )
    lines(root / "EPIC_100_verb_classes.csv", "id,key", "0,take", "1,put")
    lines(root / "EPIC_100_noun_classes.csv", "id,key", "0,tap", "1,ball")


def charades(root):
    video(root / "Charades_v1/00607.mp4", 0)
    video(root / "Charades_v1/150E6.mp4", 1)
    rows = "00607,A person runs.,c150 0.0 1.0;c154 0.5 1.3,1.33", "150E6,Nothing happens.,,1.33"
    lines(root / "Charades/Charades_v1_train.csv", "id,script,actions,length", *rows)


def ava(root):
    video(root / "videos_15min/abcdefghijk.mp4", 0, 100, fps=25)
    lines(
        root / "annotations/ava_train_v2.2.csv",
        "abcdefghijk,0902,0.100,0.200,0.600,0.900,10,0",
        "abcdefghijk,0902,0.100,0.200,0.600,0.900,80,0",
        "abcdefghijk,0902,0.500,0.100,0.950,0.700,12,1",
        "abcdefghijk,0903,0.250,0.200,0.700,0.800,14,0",
    )


def activitynet_captions(root):
    video(root / "videos/v_abcdefghijk.mp4", 0, 60, fps=25)
    entry = {"duration": 2.4, "timestamps": [[0, 1.2], [0.9, 2.3]], "sentences": ["One.", " Two."]}
    json_lines(root / "captions/train.json", {"v_abcdefghijk": entry})


def msr_vtt(root):
    videos, sentences = [], []
    for number in range(2):
        video(root / f"TrainValVideo/video{number}.mp4", number)
        videos.append({"video_id": f"video{number}", "split": "train"})
        sentences += [{"video_id": f"video{number}", "caption": f"{x} {number}"} for x in "abc"]
    json_lines(root / "train_val_videodatainfo.json", {"videos": videos, "sentences": sentences})


def msvd(root):
    stems = ["-one_1_3", "two_5_7"]
    for number, stem in enumerate(stems):
        video(root / f"YouTubeClips/{stem}.avi", number)
    lines(root / "train_list.txt", *stems)
    lines(root / "AllVideoDescriptions.txt", *(f"{x} Text {n}" for x in stems for n in range(2)))


def celeb_df(root):
    names = ["Celeb-real/id0_0000", "Celeb-synthesis/id0_id1_0000", "YouTube-real/00170"]
    for number, name in enumerate(names):
        video(root / f"{name}.mp4", number)
    lines(root / "List_of_testing_videos.txt", "1 YouTube-real/00170.mp4")


def dfdc(root):
    part = {"aaaa.mp4": {"label": "REAL"}, "bbbb.mp4": {"label": "FAKE", "original": "aaaa.mp4"}}
    for number, name in enumerate(part):
        video(root / "dfdc_train_part_0" / name, number)
    json_lines(root / "dfdc_train_part_0/metadata.json", part)


def davis(root):
    for number, name in enumerate(("bear", "boat")):
        frames = root / f"DAVIS/JPEGImages/480p/{name}"
        frames.mkdir(parents=True)
        for index, frame in enumerate(waves(7, 60, 80, number)):
            Image.fromarray(frame).save(frames / f"{index:05}.jpg", quality=98)
            ids(root / f"DAVIS/Annotations/480p/{name}/{index:05}.png", number + index)
    lines(root / "DAVIS/ImageSets/2017/train.txt", "bear", "boat")


def _steps(episode):
    steps = np.arange(6)
    action = np.stack([10 * episode + steps, -steps], axis=1).astype(np.float32)
    rows = {"action": list(action), "frame_index": steps, "timestamp": np.float32(steps / 10)}
    return pd.DataFrame(rows | {"episode_index": episode, "task_index": 1 - episode})


def _robot_info(root, version, data_path, video_path):
    features = {key: {"dtype": "video", "shape": [60, 80, 3]} for key in CAMERAS}
    features["action"] = {"dtype": "float32", "shape": [2]}
    info = {"codebase_version": version, "fps": 10, "splits": {"train": "0:2"}}
    paths = {"data_path": data_path, "video_path": video_path}
    json_lines(root / "meta/info.json", {**info, **paths, "features": features})
    (root / "data").mkdir()


def lerobot_v2(root):
    _robot_info(root, "v2.1", "data/{episode_index}.parquet", "{video_key}/{episode_index}.mp4")
    for episode in range(2):
        _steps(episode).to_parquet(root / f"data/{episode}.parquet")
        for number, key in enumerate(CAMERAS):
            video(root / f"{key}/{episode}.mp4", 2 * episode + number, 6, fps=10)
    json_lines(root / "meta/tasks.jsonl", *({"task_index": n, "task": f"Do {n}"} for n in (0, 1)))
    json_lines(root / "meta/episodes.jsonl", *({"episode_index": n, "length": 6} for n in (0, 1)))


def lerobot_v3(root):
    _robot_info(root, "v3.0", "data/{file_index}.parquet", "{video_key}/{file_index}.mp4")
    pd.concat([_steps(0), _steps(1)]).to_parquet(root / "data/0.parquet", index=False)
    episodes = {"episode_index": [0, 1], "length": 6, "data/chunk_index": 0, "data/file_index": 0}
    for number, key in enumerate(CAMERAS):
        video(root / f"{key}/0.mp4", number, 12, fps=10)
        place = {"chunk_index": 0, "file_index": 0}
        place |= {"from_timestamp": [0, 0.6], "to_timestamp": [0.6, 1.2]}
        episodes |= {f"videos/{key}/{name}": value for name, value in place.items()}
    (root / "meta/episodes/chunk-000").mkdir(parents=True)
    pd.DataFrame(episodes).to_parquet(root / "meta/episodes/chunk-000/file-000.parquet")
    tasks = pd.DataFrame({"task_index": [0, 1], "task": ["Do 0", "Do 1"]})
    tasks.to_parquet(root / "meta/tasks.parquet")


def captioned(root):
    """Videos of two shapes and lengths, and stills."""
    for number in range(7):
        video(root / f"{number}.mp4", number, *[(20, 60, 80), (8, 80, 60)][number % 2])
    still(root / "7.png", 7)
    names = [*(f"{number}.mp4" for number in range(7)), "7.png"]
    lines(root / "metadata.csv", "path,caption", *(f"{name},Of {name[0]}" for name in names))


def write_all(folder):
    """These files, and the first release's."""
    writers = [clips, shards, captioned, later_kinetics, ucf101, hmdb51, ssv2, epic_kitchens]
    writers += [charades, ava, activitynet_captions, msr_vtt, msvd, celeb_df, dfdc, davis]
    writers += [lerobot_v2, lerobot_v3]
    for writer in writers:
        (root := folder / writer.__name__).mkdir()
        writer(root)
    return first.write_all(folder)
