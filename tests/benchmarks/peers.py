"""The other loaders, each with its best settings, giving the same tensor as ours.

A peer takes a `Job`, whose frames and geometry are already decided, and gives uint8
`(T, C, H, W)` scaled to `job.size`. `finish` is shared: crop, flip and normalise.
"""

import importlib.util
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

import cv2  # isort: skip (decord must come after torch)
import decord  # isort: skip

from zoo_plugins._pixels import normalize

cv2.setNumThreads(1)


@dataclass
class Job:
    path: str
    indices: np.ndarray
    source: tuple
    size: tuple
    corners: list
    crop: tuple
    flip: bool
    mean: float
    std: float

    @property
    def wanted(self):
        return np.unique(self.indices).tolist()


def with_decord(job):
    reader = decord.VideoReader(job.path, height=job.size[0], width=job.size[1], num_threads=1)
    with decord.bridge.use_torch():
        return reader.get_batch(job.wanted).permute(0, 3, 1, 2)


def with_opencv(job):
    """Grabs the frames in between, and seeks only where that is quicker: past a keyframe."""
    capture = cv2.VideoCapture(job.path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    out, position = np.empty((len(job.wanted), *job.size, 3), np.uint8), 0
    for slot, index in zip(out, job.wanted):
        if any(position + 16 < key <= index - 16 for key in KEYFRAMES.get(job.path, ())):
            capture.set(cv2.CAP_PROP_POS_FRAMES, index)
            position = index
        for _ in range(index - position):
            capture.grab()
        frame, position = capture.read()[1], index + 1
        if job.size != job.source:
            frame = cv2.resize(frame, job.size[::-1], interpolation=cv2.INTER_LINEAR)
        cv2.cvtColor(frame, cv2.COLOR_BGR2RGB, dst=slot)
    capture.release()
    return torch.from_numpy(out).permute(0, 3, 1, 2)


KEYFRAMES = {}
"""Told to OpenCV for free, by path."""


def with_torchcodec(job, seek_mode):
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    transforms = [Resize(job.size)] if job.size != job.source else None
    decoder = VideoDecoder(
        job.path, num_ffmpeg_threads=1, seek_mode=seek_mode, transforms=transforms
    )
    return decoder.get_frames_at(job.wanted).data


def at_full_size(job):
    """What research code does: decord at full size, then torch's resize on floats."""
    frames = decord.VideoReader(job.path, num_threads=1).get_batch(job.wanted).asnumpy()
    return F.interpolate(
        torch.from_numpy(frames).permute(0, 3, 1, 2).float(), job.size, mode="bilinear"
    )


def as_published(job):
    """The same, in the published order: normalise the full-size frames, then resize and crop."""
    frames = decord.VideoReader(job.path, num_threads=1).get_batch(job.wanted).asnumpy()
    video = (torch.from_numpy(frames).float() / 255 - job.mean) / job.std
    video = F.interpolate(video.permute(3, 0, 1, 2), job.size, mode="bilinear")
    (top, left), (height, width) = job.corners[0], job.crop
    return video[..., top : top + height, left : left + width].contiguous()


def finish(job, frames):
    """With our own normalisation, which is quicker than the usual three tensor operations."""
    clips = np.searchsorted(job.wanted, job.indices.reshape(-1, job.indices.shape[-1]))
    shape = (len(clips) * len(job.corners), 3, clips.shape[1], *job.crop)
    out = torch.from_numpy(np.empty(shape, np.float32))
    views = iter(out)
    for places in clips:
        in_order = len(places) == len(frames) and (np.diff(places) == 1).all()
        clip = frames if in_order else frames[torch.from_numpy(places)]
        for top, left in job.corners:
            view = clip[..., top : top + job.crop[0], left : left + job.crop[1]]
            view = view.flip(-1) if job.flip else view
            normalize(view, [job.mean] * 3, [job.std] * 3, next(views).transpose(0, 1))
    return out if len(out) > 1 else out[0]


PEERS = {"decord": with_decord, "OpenCV": with_opencv}
if importlib.util.find_spec("torchcodec"):
    PEERS["torchcodec"] = lambda job: with_torchcodec(job, "approximate")
