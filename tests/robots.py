"""A dataset that the package `lerobot` writes, for comparisons with that package."""

from types import SimpleNamespace

import av
import numpy as np

CAMERAS = ["observation.images.top", "observation.images.wrist"]
DEPTH = "observation.images.depth"
FPS = 30


def their_class():
    """`LeRobotDataset`, beside a PyAV that is too new for it to check an encoder's options."""
    vars(av).setdefault("option", SimpleNamespace(Option=object))
    from lerobot import datasets

    datasets.check_video_encoder_parameters_pyav = lambda *arguments, **options: None
    return datasets.LeRobotDataset


def record(root, frames, episodes, depth=None):
    """Share the RGB `frames` among episodes. The second camera shows them upside down."""
    axes, shape = ["height", "width", "channels"], frames.shape[1:]
    features = {key: {"dtype": "video", "shape": shape, "names": axes} for key in CAMERAS}
    for key in ("observation.state", "action"):
        features[key] = {"dtype": "float32", "shape": (6,), "names": None}
    if depth is not None:
        features[DEPTH] = {"dtype": "video", "shape": depth.shape[1:], "names": axes}
        features[DEPTH]["info"] = {"is_depth_map": True}
    dataset = their_class().create("local/robot", FPS, features, root=root)
    rng = np.random.default_rng(0)
    for steps in np.array_split(np.arange(len(frames)), episodes):
        for step in steps:
            state, action = rng.normal(3, 2, (2, 6)).astype(np.float32)
            row = {"observation.state": state, "action": action, "task": "Wave."}
            row |= dict(zip(CAMERAS, (frames[step], frames[step, ::-1].copy())))
            dataset.add_frame(row if depth is None else row | {DEPTH: depth[step]})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root
