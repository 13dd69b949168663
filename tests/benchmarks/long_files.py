"""A clip from a 30-minute MP4 against one from a 3-minute MP4, and one video on several cores.

python -m tests.benchmarks.long_files MEDIA
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import av

import zoo
from tests.benchmarks import measure
from tests.support import encode, pattern, python

PEAK = """
import sys, zoo
def field(name):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))
zoo.read_views(sys.argv[2], threads=1, num_frames=1)
open("/proc/self/clear_refs", "w").write("5")
before = field("VmRSS")
zoo.read_views(sys.argv[1], threads=1)
print((field("VmHWM") - before) / 1024)
"""


def repeated(source, path, times):
    """The same ten seconds again and again, with their sound."""
    with av.open(str(source)) as container, av.open(str(path), "w") as output:
        streams = {
            stream.index: output.add_stream_from_template(stream) for stream in container.streams
        }
        packets = [(p, p.stream.index, p.pts, p.dts) for p in container.demux() if p.size]
        for turn in range(times):
            for packet, stream, pts, dts in packets:
                shift = round(turn * 10 / container.streams[stream].time_base)
                if packet.stream.type == "video" or 0 <= pts * packet.time_base < 9.95:
                    again = av.Packet(bytes(packet))
                    again.pts, again.dts, again.duration = pts + shift, dts + shift, packet.duration
                    again.time_base, again.is_keyframe = packet.time_base, packet.is_keyframe
                    again.stream = streams[stream]
                    output.mux(again)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    media = parser.parse_args().media
    measure.as_in_a_large_dataset()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        tiny = encode(Path(folder, "tiny.mp4"), pattern(300, 96, 128), options={"g": "30"})
        real = media / "kinetics/dAeUFSdYG1I_000010_000020.mp4"
        for title, source in (("360p with sound", real), ("96p, a keyframe a second", tiny)):
            paths = {n: repeated(source, Path(folder, f"{n}.mp4"), 6 * n) for n in (3, 30)}
            ways = {
                n: lambda _, path=path: zoo.read_views(path, threads=1) for n, path in paths.items()
            }
            times = measure.interleaved(ways, 9)
            peaks = [
                float(python("-c", PEAK, path, tiny, check=True).stdout) for path in paths.values()
            ]
            spent = [f"{statistics.median(seconds) * 1e3:.1f}" for seconds in times.values()]
            memory = [f"{peaks[0]:.1f}", f"{peaks[1]:.1f}", f"{peaks[1] / peaks[0]:.2f}"]
            rows.append([title, *spent, measure.shown(times[30], times[3]), *memory])
    print(measure.hardware(), "\n")
    measure.print_table(
        ["file", "3 min, ms", "30 min, ms", "ratio", "3 min, MB", "30 min, MB", "ratio"], rows
    )
    large = media / "kinetics/b6yQZjPE26c_000023_000033.mp4"
    ways = {n: lambda _, n=n: zoo.read_views(large, threads=n) for n in (1, None)}
    times = measure.interleaved(ways, 7, time.perf_counter)
    print(
        f"One 720p clip outside a worker is {measure.shown(times[1], times[None])} times as fast as on one thread"
    )


if __name__ == "__main__":
    main()
