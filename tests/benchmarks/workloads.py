"""The workloads, as datasets over the real clips, and the timing of one against the peers."""

import statistics
from pathlib import Path

import zoo
from tests.benchmarks import measure, peers

MOST_DIFFERENT = 6
"""In levels of 255, on average. OpenCV does not antialias, and others scale the whole frame."""


def linked(folder, files, captions=False):
    folder.mkdir(parents=True)
    for file in files:
        (folder / file.name).symlink_to(file.resolve())
        if captions:
            (folder / file.name).with_suffix(".txt").write_text("a caption")
    return folder


def is_720p(path):
    with zoo.open_video(path) as video:
        return video.info.height == 720


def load(name, root, **options):
    return zoo.load(name, root, seed=0, threads=1, **options)


def datasets(media, scratch):
    clips = sorted((media / "kinetics").glob("*.mp4"))
    kinetics = linked(scratch / "kinetics/test", clips).parent
    large = linked(scratch / "720p", filter(is_720p, clips), captions=True)
    return {
        "Kinetics 16×4, training": load("kinetics400", kinetics, augment=True),
        "Kinetics 16×4, evaluation": load("kinetics400", kinetics),
        "Kinetics 10 clips × 3 crops": load("kinetics400", kinetics, clips=10, crops=3),
        "8 frames over the video": load("kinetics400", kinetics, sampler="uniform", num_frames=8),
        "FaceForensics 16×3": load("faceforensics", media / "faceforensics"),
        "t2v 16×4, 720p": load("t2v", large),
        "unified, 81 frames to 480×832": load("unified", large, height=480, width=832),
        "Mario, 17 PNGs": load("mario-actions", media / "mario"),
    }


def peers_for(job):
    """Each gives the finished tensor."""
    chosen = {"OpenCV": peers.with_opencv} if Path(job.path).is_dir() else peers.PEERS
    return {
        name: lambda job, peer=peer: peers.finish(job, peer(job)) for name, peer in chosen.items()
    }


def time_clip(dataset, index, rounds, others, wrong=None):
    """Each way's seconds in each round. A round is an epoch, so random clips differ between them.

    A way that gives other frames than ours is an error, unless there is a set `wrong` for its name.
    """
    jobs = []
    for epoch in range(rounds):
        dataset.set_epoch(epoch)
        jobs.append(peers.Job.of(dataset, index))

    def ours(epoch):
        dataset.set_epoch(epoch)
        return dataset[index]["video"]

    ways = {name: lambda epoch, way=way: way(jobs[epoch]) for name, way in others(jobs[0]).items()}
    expected = ours(0)

    def agrees(name, result):
        if not isinstance(result, float):
            difference = (result - expected).abs().mean() * jobs[0].std * 255
            if wrong is not None and difference >= MOST_DIFFERENT:
                return wrong.add(name)
            assert difference < MOST_DIFFERENT, (
                f"{name} differs by {difference:.1f} on {jobs[0].path}"
            )
        return None

    return measure.interleaved({"zoo": ours, **ways}, rounds, check=agrees)


def summed(times):
    """The times of several clips, added up in each round."""
    names = [name for name in times[0] if all(name in t for t in times)]
    return {name: [sum(seconds) for seconds in zip(*(t[name] for t in times))] for name in names}


def milliseconds(seconds, clips=1):
    return f"{statistics.median(seconds) / clips * 1e3:.1f}"
