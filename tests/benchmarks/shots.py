"""Shot detection beside PySceneDetect's `AdaptiveDetector`, on films spliced from real clips.

python -m tests.benchmarks.shots [--cpu] MEDIA
"""

import argparse
import statistics
import tempfile
from collections import Counter
from pathlib import Path

import av
import cv2
import scenedetect

import zoo
from tests import films, support
from tests.benchmarks import measure
from zoo._clip.plan import Cut
from zoo._stored.curated.curate import _Measurer
from zoo._stored.curated.measuring import Measures
from zoo_kit import files

FIRST_SEED = 1000
"""The detector was tuned on lower seeds only."""


def adaptive_labels(path, backend="opencv"):
    """The number of each frame's scene. Its shortest scene is lowered to fit those of the films."""
    options = {"threading_mode": "NONE"} if backend == "pyav" else {}
    video = scenedetect.open_video(str(path), backend=backend, **options)
    manager = scenedetect.SceneManager()
    manager.add_detector(scenedetect.AdaptiveDetector(min_scene_len=4))
    manager.detect_scenes(video)
    scenes = enumerate(manager.get_scene_list(start_in_scene=True))
    return [at for at, (start, stop) in scenes for _ in range(start.frame_num, stop.frame_num)]


def zoo_labels(shots, count):
    labels = [None] * count
    for number, (start, stop) in enumerate(shots["frame_range"]):
        labels[start:stop] = [number] * (stop - start)
    return labels


def counts(truth, labels):
    """A cut must be exact. A gradual transition is found by any one boundary that touches it."""
    true_cuts, true_gaps = films.cuts_and_gaps(truth)
    cuts, gaps = films.cuts_and_gaps(labels)
    spans = [(at, at) for at in cuts - true_cuts] + [(x.start, x.stop) for x in gaps]
    stray, tally = set(spans), Counter(cuts=len(true_cuts), gaps=len(true_gaps))
    for gap in true_gaps:
        touching = {
            (start, stop) for start, stop in spans if start <= gap.stop and stop >= gap.start
        }
        tally["right gaps"] += bool(touching)
        stray -= touching
    tally["right cuts"] = len(cuts & true_cuts)
    tally["wrong cuts"] = sum(start == stop for start, stop in stray)
    tally["wrong gaps"] = len(stray) - tally["wrong cuts"]
    for true, label in zip(truth, labels):
        tally["blended" if true is None else "plain"] += 1
        tally["left"] += true is None and label is not None
        tally["lost"] += true is not None and label is None
    return tally


def scores(tally, kind):
    right, wrong = tally[f"right {kind}"], tally[f"wrong {kind}"]
    shares = right / max(right + wrong, 1), right / tally[kind]
    return [f"{x:.3f}" for x in (*shares, statistics.harmonic_mean(shares))]


def quality(clips, folder, count):
    truths = {}
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        film = films.splice(clips, seed)
        path = folder / "films" / f"{seed}.mp4"
        support.encode(path, film.frames, fps=film.fps, options={"preset": "veryfast"})
        truths[path] = film.labels
    options = {"measures": [], "min_seconds": 0, "workers": 1}
    shots = zoo.curate("video-folder", folder / "films", folder / "out", **options)
    ours, theirs = Counter(), Counter()
    for path, truth in truths.items():
        ours += counts(truth, zoo_labels(shots[shots["path"] == path.name], len(truth)))
        theirs += counts(truth, adaptive_labels(path))

    print(f"{count} films, {ours['cuts']} hard cuts, {ours['gaps']} fades and dissolves\n")
    header = [f"{kind} {x}" for kind in ("cut", "gradual") for x in ("precision", "recall", "F1")]
    rows = []
    for name, tally in {"zoo.curate": ours, "AdaptiveDetector": theirs}.items():
        shares = f"{tally['left'] / tally['blended']:.1%}", f"{tally['lost'] / tally['plain']:.1%}"
        rows.append([name, *scores(tally, "cuts"), *scores(tally, "gaps"), *shares])
    measure.print_table(["", *header, "transition frames in shots", "shot frames lost"], rows)


def plain_decode(path):
    with av.open(str(path)) as container:
        container.streams.video[0].thread_count = 1
        for _ in container.decode(video=0):
            pass


def cpu(media, clips, folder, count, rounds):
    film = films.splice(clips, FIRST_SEED, sizes=[clips[0].shape[1:3]])
    frames = [cv2.resize(x, (1280, 720)) for x in film.frames[:count]]
    paths = {"a film": support.encode(folder / "films" / "film.mp4", frames, fps=film.fps)}
    paths |= {path.name: path for path in sorted(media.glob("kinetics/*.mp4")) if is_720p(path)}
    print(f"CPU time on 720p, in plain decodes. {measure.hardware()}\n")
    rows = [[name, *cpu_on(path, folder, rounds)] for name, path in paths.items()]
    peers = "AdaptiveDetector on OpenCV", "on PyAV"
    measure.print_table(["video", "zoo.curate, all measures", *peers], rows)


def is_720p(path):
    with zoo.open_video(path) as video:
        return video.info.height == 720


def cpu_on(path, folder, rounds):
    dataset = zoo.load("video-folder", path.parent).on_one_thread()
    measurer = _Measurer(dataset.builder.pipeline.opener, Measures.named(None), True, 0.5)
    file = measurer.task(dataset.root, str(path), [Cut()]).work

    def curate(_):
        files.content_hash(str(path))
        with tempfile.TemporaryDirectory(dir=folder) as out:
            measurer(file, Path(out))

    ways = {
        "plain PyAV decode": lambda _: plain_decode(path),
        "zoo.curate, all measures": curate,
        "AdaptiveDetector, OpenCV": lambda _: adaptive_labels(path),
        "AdaptiveDetector, PyAV": lambda _: adaptive_labels(path, "pyav"),
    }
    times = measure.interleaved(ways, rounds)
    plain = times.pop("plain PyAV decode")
    return [measure.shown(seconds, plain) for seconds in times.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--cpu", action="store_true", help="measure CPU time, not quality")
    parser.add_argument("--films", type=int, default=30)
    parser.add_argument("--frames", type=int, default=600, help="the most in the film for --cpu")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    measure.as_in_a_large_dataset()
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.cpu:
            clips = films.real_clips(arguments.media, 640)
            cpu(arguments.media, clips, Path(folder), arguments.frames, arguments.rounds)
        else:
            quality(films.real_clips(arguments.media), Path(folder), arguments.films)


if __name__ == "__main__":
    main()
