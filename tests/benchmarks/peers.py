"""The other loaders, each with its best settings, giving the same tensor as ours.

A peer takes a `Job`, whose frames and geometry are already decided, and gives uint8
`(T, C, H, W)` in the shape of `job.view`. `finish` is shared: flip, cut the views and normalise.
"""

import importlib.util
import time
from bisect import bisect_right
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import av
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

import cv2  # isort: skip (decord must come after torch)
import decord  # isort: skip

import zoo
from tests.support import plain_open
from zoo._stored.prepared.videos import CopyOpener, Tag
from zoo_core import View
from zoo_kit.pixels import normalize

cv2.setNumThreads(1)


@dataclass
class Job:
    path: str
    indices: np.ndarray
    view: View
    three_crop: int | None
    mean: float
    std: float
    dataset: str
    epoch: int

    @classmethod
    def of(cls, dataset, index):
        """What a seeded dataset will do for one sample."""
        builder, plan = dataset.builder, dataset.plan(index)
        view, opener = plan.view, builder.pipeline.opener
        if isinstance(opener, CopyOpener):  # A peer sees the stored frames, not the source's size.
            with zoo.open_video(plan.path) as stored:
                picture = Tag.from_comment(plan.path, stored.comment).picture
                view = view.on_copy((stored.info.height, stored.info.width), picture)
        last = builder.pipeline.steps[-1]
        crop = last.options["size"] if last.name == "three-crop" else None
        mean, std = builder.output.mean[0], builder.output.std[0]
        return cls(plan.path, plan.indices, view, crop, mean, std, dataset.name, dataset.epoch)

    @property
    def wanted(self):
        return np.unique(self.indices).tolist()

    @property
    def whole_size(self):
        """For a peer that can only scale the whole frame."""
        return tuple(round(span.source / span.step) for span in (self.view.rows, self.view.columns))

    @property
    def kept(self):
        """The rows and columns that are wanted of a frame of `whole_size`."""
        spans = self.view.rows, self.view.columns
        starts = [round(span.start / span.step) + span.first for span in spans]
        return tuple(slice(start, start + span.length) for start, span in zip(starts, spans))


@cache
def keyframes(path):
    """Told to OpenCV and to the floor for free."""
    with plain_open(path) as container:
        packets = (packet for packet in container.demux(video=0) if packet.size)
        return [number for number, packet in enumerate(packets) if packet.is_keyframe]


def needed_packets(path, wanted):
    """The numbers of the wanted packets, and of all that lead to each from its keyframe."""
    keys, needed = keyframes(path), set()
    for number in wanted:
        needed.update(range(keys[bisect_right(keys, number) - 1], number + 1))
    return sorted(needed)


def _first(job):
    """After a seek these files give garbage, unless their first frame has been decoded."""
    return [0] * (job.dataset == "faceforensics" and job.wanted[0] >= keyframes(job.path)[1])


def with_decord(job):
    size = dict(zip(("height", "width"), job.whole_size)) if job.view.scales else {}
    reader = decord.VideoReader(job.path, num_threads=1, **size)
    with decord.bridge.use_torch():
        frames = reader.get_batch(_first(job) + job.wanted)[len(_first(job)) :]
    return frames[:, *job.kept].permute(0, 3, 1, 2)


def _from_bgr(job, frame, out):
    """Bilinear with no antialiasing, which is OpenCV's quickest and less than we give."""
    view = job.view
    frame = frame[view.rows.box, view.columns.box]
    if view.scales:
        frame = cv2.resize(frame, view.size[::-1], interpolation=cv2.INTER_LINEAR)
    cv2.cvtColor(frame[view.rows.kept, view.columns.kept], cv2.COLOR_BGR2RGB, dst=out)


def _numbered_pngs(job):
    return [f"{job.path}/{index}.png" for index in job.wanted]


def with_opencv(job, pictures=_numbered_pngs):
    """Grabs the frames in between, and seeks only where that is quicker: past a keyframe."""
    out, position = np.empty((len(job.wanted), *job.view.shape, 3), np.uint8), 0
    if Path(job.path).is_dir():
        for slot, path in zip(out, pictures(job)):
            _from_bgr(job, cv2.imread(path), slot)
        return torch.from_numpy(out).permute(0, 3, 1, 2)
    capture = cv2.VideoCapture(job.path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    keys = keyframes(job.path)
    for slot, index in zip(out, job.wanted):
        if bisect_right(keys, position) < bisect_right(keys, index - 16):
            if not position and job.dataset == "faceforensics":
                capture.grab()
            capture.set(cv2.CAP_PROP_POS_FRAMES, index)
            position = index
        for _ in range(index - position):
            capture.grab()
        _from_bgr(job, capture.read()[1], slot)
        position = index + 1
    capture.release()
    return torch.from_numpy(out).permute(0, 3, 1, 2)


def with_torchcodec(job):
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import CenterCrop, Resize

    view, transforms, kept = job.view, [], job.kept
    if view.scales and view.covers_source:
        transforms = [Resize(view.size)]
    elif view.scales:
        box = [round(span.stop - span.start) for span in (view.rows, view.columns)]
        transforms, kept = [CenterCrop(box), Resize(view.size)], (view.rows.kept, view.columns.kept)
    decoder = VideoDecoder(
        job.path, num_ffmpeg_threads=1, seek_mode="approximate", transforms=transforms or None
    )
    return decoder.get_frames_at(_first(job) + job.wanted).data[len(_first(job)) :, :, *kept]


def finish(job, frames):
    """With our own normalisation, which is quicker than the usual three tensor operations."""
    clips = np.searchsorted(job.wanted, job.indices.reshape(-1, job.indices.shape[-1]))
    height, width = size = frames.shape[-2:]
    corners = [(0, 0)]
    if job.three_crop:
        size, room = (job.three_crop,) * 2, width - job.three_crop
        corners = [((height - job.three_crop) // 2, left) for left in (0, room // 2, room)]
    out = torch.from_numpy(
        np.empty((len(clips) * len(corners), 3, clips.shape[1], *size), np.float32)
    )
    views = iter(out)
    for places in clips:
        in_order = len(places) == len(frames) and (np.diff(places) == 1).all()
        clip = frames if in_order else frames[torch.from_numpy(places)]
        clip = clip.contiguous().flip(-1) if job.view.flip else clip
        for top, left in corners:
            view = clip[..., top : top + size[0], left : left + size[1]]
            normalize(view, [job.mean] * 3, [job.std] * 3, next(views).transpose(0, 1))
    return out if len(out) > 1 else out[0]


def _full_size(job):
    reader = decord.VideoReader(job.path, num_threads=1)
    return reader.get_batch(_first(job) + job.wanted).asnumpy()[len(_first(job)) :]


def full_size_tuned(job):
    """decord at full size and a float resize, with all else as quick as we can make it."""
    view = job.view
    frames = torch.from_numpy(_full_size(job)).permute(0, 3, 1, 2)[
        ..., view.rows.box, view.columns.box
    ]
    scaled = F.interpolate(
        frames.float(), view.size, mode="bilinear", antialias=job.dataset == "t2v"
    )
    return finish(job, scaled[..., view.rows.kept, view.columns.kept])


def full_size_as_published(job):
    """Decode at full size, then do the published pipeline's arithmetic in its own order."""
    view = job.view
    if job.dataset in ("unified", "mario-actions"):
        if Path(job.path).is_dir():
            images = [Image.open(f"{job.path}/{index}.png").convert("RGB") for index in job.wanted]
        else:
            images = [Image.fromarray(frame) for frame in _full_size(job)]
        method = Image.Resampling[view.interpolation.upper()]
        frames = np.stack([image.resize(view.size[::-1], method) for image in images])
        video = torch.from_numpy(frames)[:, *job.kept].permute(3, 0, 1, 2).float()
        return ((video - 127.5) / 127.5).contiguous()
    video = torch.from_numpy(_full_size(job)).permute(0, 3, 1, 2).contiguous().float() / 255
    video, smooth = video[..., view.rows.box, view.columns.box], job.dataset == "t2v"
    video = F.interpolate(video, view.size, mode="bilinear", antialias=smooth, align_corners=smooth)
    video = (video[..., view.rows.kept, view.columns.kept] - job.mean) / job.std
    return (video.flip(-1) if view.flip else video).transpose(0, 1).contiguous()


def floor(job):
    """The seconds that the decoder alone takes for the packets that the clip needs."""
    if Path(job.path).is_dir():
        decoder = av.CodecContext.create("png", "r")
        packets = [av.Packet(Path(f"{job.path}/{index}.png").read_bytes()) for index in job.wanted]
        for packet in packets:
            packet.is_keyframe = True
        return _decoding(decoder, [(packet, "DEFAULT") for packet in packets])
    with av.open(job.path) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
        wanted = set(np.argsort([packet.pts for packet in packets])[job.wanted].tolist())
        needed = needed_packets(job.path, wanted)
        work = [(packets[0], "ALL")] * (0 not in needed)
        work += [(packets[n], "DEFAULT" if n in wanted else "NONREF") for n in needed]
        return _decoding(container.streams.video[0].codec_context, [*work, (None, "DEFAULT")])


def _decoding(decoder, work):
    decoder.thread_count = 1
    start = time.process_time()
    for packet, decoder.skip_frame in work:
        decoder.decode(packet)
    return time.process_time() - start


PEERS = {"decord": with_decord, "OpenCV": with_opencv}
if importlib.util.find_spec("torchcodec"):
    PEERS["torchcodec"] = with_torchcodec
