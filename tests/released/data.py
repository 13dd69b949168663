"""The files on which the released behaviour was recorded. Changing them voids the records."""

import json
import shutil
import wave

import numpy as np
import torch
from PIL import Image

from tests.support import encode, write


def waves(count, height, width, seed):
    """Steep waves, so that moving a crop by one pixel changes far more than rounding does."""
    t, y, x = np.ogrid[:count, :height, :width]
    y, x = y * 60 / min(height, width), x * 60 / min(height, width)
    grey = 50 * np.sin(x / 2.9 + 0.9 * t + seed) + 50 * np.sin(y / 2.3 + x / 17 - 0.4 * t)
    tint = [15 * np.sin(x / 19 + y / 23 + seed + channel * 2) for channel in range(3)]
    return np.stack([128 + grey + colour for colour in tint], -1).astype(np.uint8)


def video(path, seed, count=40, height=60, width=80, fps=30):
    options = {"qp": "4", "g": "12", "preset": "ultrafast"}
    return encode(path, waves(count, height, width, seed), fps=fps, options=options)


def still(path, seed, height=60, width=80):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(waves(1, height, width, seed)[0]).save(path)


def kinetics(root):
    shapes = [(40, 60, 80, 30), (90, 80, 60, 25), (9, 60, 106, 30), (30, 240, 320, 15)]
    for number in range(11):
        name = ("yoga", "abseiling", "hurling_sport")[number % 3]
        video(root / f"train/{name}/{number:02}.mp4", number, *shapes[number % 4])
    for number, name in enumerate(("zumba", "yoga")):
        video(root / f"val/{name}/{number}.mp4", 20 + number, *shapes[number])


def faceforensics(root):
    for number, name in enumerate(("000", "003", "001")):
        video(root / f"original_sequences/youtube/c23/videos/{name}.mp4", number)
    video(root / "manipulated_sequences/Deepfakes/c23/videos/000_003.mp4", 5, 50, 70, 60)
    write(root / "splits/train.json", '[["000", "003"]]')


def t2v(root):
    rows = [
        {"path": "videos/a.mp4", "cap": ["A  dog &amp; a cat", "Two pets"], "frame_idx": "5:35"},
        {"path": "videos/b.mp4", "cap": ["Rain", "A storm", "Wet"], "crop": [10, 70, 4, 50]},
        {"path": "videos/c.mp4", "cap": ["Sun"]},
    ]
    for number, row in enumerate(rows):
        video(root / row["path"], number)
        still(root / f"images/{number}.png", 10 + number, 70, 60)
    write(root / "captions.json", json.dumps(rows))
    write(root / "images/stills.csv", "image,caption\n0.png,One\n1.png,Two\n2.png,Three\n")


def mario(root):
    for clip in range(2):
        for number in range(9):
            still(root / f"clip_{clip}/{number}.png", clip * 9 + number)
        write(root / f"clip_{clip}/actions.txt", "".join(f"{(n + clip) % 7}\n" for n in range(9)))


def unified(root):
    rows = []
    for number in range(9):
        shape = [(17, 64, 80), (9, 80, 64), (17, 64, 80)][number % 3]
        video(root / f"{number}.mp4", number, *shape)
        rows.append({"video": f"{number}.mp4", "prompt": f"Clip {number}", "score": number / 4})
    for number in range(3):
        still(root / f"{number}.png", 30 + number, 64, 80)
        rows.append({"video": f"{number}.png", "prompt": f"Still {number}", "score": 0.5})
    write(root / "metadata.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    with wave.open(str(root / "tone.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes((8000 * np.sin(np.arange(4000) / 8)).astype("<i2").tobytes())
    torch.save({"latent": torch.arange(6).reshape(2, 3)}, root / "latent.pt")
    columns = [
        {"video": "0.mp4", "control_video": "2.mp4", "input_audio": "tone.wav", "index": 7},
        {"video": "3.mp4", "image": ["0.png", "1.png"], "extra": "latent.pt", "index": 8},
        {"video": "1.mp4", "image": "2.png", "control_video": ["4.mp4", "7.mp4"], "index": 9},
    ]
    write(root / "tables/columns.json", json.dumps([{**row, "prompt": "A"} for row in columns]))


def video_folder(root):
    video(root / "cats/a.mp4", 1)
    video(root / "dogs/b.mkv", 2, 25, 80, 60)
    for number in range(5):
        still(root / f"dogs2/c/{number + 8}.png", number)


def faulty(root):
    """A Kinetics with one fault of each usual kind."""
    for number in range(3):
        video(root / f"train/{number}.mp4", number)
    video(root / "train/short.mp4", 4, 3)
    shutil.copy(root / "train/0.mp4", root / "train/twin.mp4")
    write(root / "train/empty.mp4")
    write(root / "train/text.mp4", "not a video\n" * 50)
    whole = video(root / "train/cut.mkv", 5).read_bytes()
    write(root / "train/cut.mkv", whole[: len(whole) // 2])
    names = ["0", "1", "2", "short", "twin", "empty", "text", "absent"]
    lines = [f"train/{name}.mp4 {number % 2}\n" for number, name in enumerate(names)]
    write(root / "train.csv", "".join(lines) + "train/cut.mkv 1\n")


def for_the_plugin(root):
    for number in range(3):
        video(root / f"{number}.mp4", number)
        still(root / f"{number}.png", 5 + number)
        write(root / f"{number}.note", f"note {number}")
    np.save(root / "3.stack.npy", waves(20, 60, 80, 9))
    rows = [
        {"path": "0.mp4", "label": 1, "frame_range": [4, 30], "_note": "0.note"},
        {"path": "1.mp4", "label": 0, "crop": [8, 72, 2, 58], "_note": "1.note"},
        {"path": "3.stack.npy", "label": 1, "_note": "2.note"},
    ]
    others = {"audio": "loud", "timestamps": "none", "start": 99, "end": 100, "other": "2.mp4"}
    write(root / "clips.rows", "".join(json.dumps(row | others) + "\n" for row in rows))


def write_all(folder):
    writers = kinetics, faceforensics, t2v, mario, unified, video_folder, faulty, for_the_plugin
    for writer in writers:
        (root := folder / writer.__name__).mkdir()
        writer(root)
    return folder
