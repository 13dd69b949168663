"""The other loaders on any kind of file. Each gives uint8 `(T, C, H, W)`, or raises if it cannot.

What a peer could learn once for each file, it is told for free.
"""

import tarfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import spdl.io
import torch
from kohakuclip import Reader
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize

from tests.benchmarks import peers
from tests.support import plain_open

cv2, decord = peers.cv2, peers.decord


def _in_a_shard(job):
    return Path(job.path).parent.suffix == ".tar"


@cache
def _member(path):
    with tarfile.open(Path(path).parent) as shard:
        return shard.getmember(Path(path).name)


def _source(job):
    if not _in_a_shard(job):
        return job.path
    with open(Path(job.path).parent, "rb") as file:
        file.seek(_member(job.path).offset_data)
        return file.read(_member(job.path).size)


def _pictures(job):
    return [f"{job.path}/{index:05}.jpg" for index in job.wanted]


def _videos_only(job):
    if Path(job.path).is_dir():
        raise NotImplementedError


def with_torchcodec(job):
    _videos_only(job)
    transforms = [Resize(job.whole_size)] if job.view.scales else None
    decoder = VideoDecoder(
        _source(job), num_ffmpeg_threads=1, seek_mode="approximate", transforms=transforms
    )
    return decoder.get_frames_at(job.wanted).data[..., *job.kept]


def with_opencv(job):
    if _in_a_shard(job):
        raise NotImplementedError
    return peers.with_opencv(job, _pictures)


def with_decord(job):
    """It has no AV1 decoder, and may wait for ever on a transport stream."""
    _videos_only(job)
    if _in_a_shard(job) or job.path.endswith(".ts") or _facts(job.path)[0] == "av1":
        raise NotImplementedError
    return peers.with_decord(job)


@cache
def _facts(path):
    """The codec, and when each frame is shown."""
    with plain_open(path) as container:
        stream = container.streams.video[0]
        stamps = [x.dts if x.pts is None else x.pts for x in container.demux(stream) if x.size]
        return stream.codec_context.codec.canonical_name, np.sort(stamps) * float(stream.time_base)


def with_spdl(job):
    """A short file is demuxed whole and sampled. A long one is demuxed from a keyframe on."""
    height, width = job.whole_size
    scaling = [f"scale={width}:{height}:flags=bilinear"] * job.view.scales
    filters = [*scaling, "format=pix_fmts=rgb24"]
    config = spdl.io.decode_config(decoder_options={"threads": "1"})
    if Path(job.path).is_dir():
        options = {"filter_desc": ",".join(filters), "decode_config": config}
        frames = [spdl.io.decode_packets(spdl.io.demux_image(x), **options) for x in _pictures(job)]
    elif _in_a_shard(job) or len(times := _facts(job.path)[1]) < 1000:
        packets = spdl.io.demux_video(_source(job))
        options = {"filter_desc": ",".join(filters), "decode_config": config}
        frames = spdl.io.sample_decode_video(packets, job.wanted, **options)
    else:
        start, stop = times[job.wanted[0]] - 0.01, times[job.wanted[-1]] + 0.01
        chosen = [f"trim={start}:{stop}", f"framestep={job.wanted[1] - job.wanted[0]}"]
        packets = spdl.io.demux_video(job.path, timestamp=(max(start, 0), stop))
        options = {"filter_desc": ",".join(chosen + filters), "decode_config": config}
        frames = spdl.io.decode_packets(packets, **options)
    pixels = spdl.io.to_torch(spdl.io.convert_frames(frames))
    return pixels[:, *job.kept].permute(0, 3, 1, 2)


@cache
def _kohakuclip(source, size):
    return Reader([source], size=size, threads=1, crop="center")


def with_kohakuclip(job):
    """It reads MP4 alone, and always gives a square. Its reader and its index stay open."""
    if not job.path.endswith(".mp4") or not job.view.scales:
        raise NotImplementedError
    reader = _kohakuclip(str(Path(job.path).parent), job.view.shape[0])
    return torch.from_numpy(reader.read([(0, job.wanted)]).video[0])


@cache
def _in_memory(path):
    container = plain_open(path)
    packets = [packet for packet in container.demux(video=0) if packet.size]
    decoder = container.streams.video[0].codec_context
    decoder.thread_count = 1
    return packets, decoder


def decoder_alone(job):
    """The seconds that an open decoder takes for the needed packets, with no file and no pixels."""
    packets, decoder = _in_memory(job.path)
    needed = [packets[number] for number in peers.needed_packets(job.path, job.wanted)]
    start = time.process_time()
    frames = sum(len(decoder.decode(packet)) for packet in needed)
    seconds = time.process_time() - start
    assert frames == len(needed)
    return seconds


PEERS = {
    "torchcodec": with_torchcodec,
    "OpenCV": with_opencv,
    "decord": with_decord,
    "SPDL": with_spdl,
    "kohakuclip": with_kohakuclip,
}
