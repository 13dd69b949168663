"""20,000 samples on two workers, with 2% of the files damaged. It fails if anything leaks.

python -m tests.benchmarks.soak
"""

import multiprocessing
import os
import tempfile
import time
import warnings
from pathlib import Path

import zoo
from tests.benchmarks import measure
from tests.support import encode, pattern, write

FILES, EPOCHS = 1000, 20


def usage():
    """Resident megabytes and open descriptors, of this process and its workers together."""
    ids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in ids)
    return pages * os.sysconf("SC_PAGESIZE") / 2**20, sum(
        len(os.listdir(f"/proc/{pid}/fd")) for pid in ids
    )


def main():
    warnings.simplefilter("ignore", zoo.ZooWarning)
    with tempfile.TemporaryDirectory() as root:
        clip = encode(Path(root, "a.mp4"), pattern(24, 64, 96), muxer={"movflags": "faststart"})
        data = clip.read_bytes()
        clip.unlink()
        middle = (data.index(b"mdat") + len(data)) // 2
        kinds = [
            b"",
            b"not a video" * 99,
            data[:middle],
            data[:middle] + bytes(300) + data[middle + 300 :],
        ]
        damaged = set()
        for number in range(FILES):
            bad = number % 50 == 7
            path = write(Path(root, f"{number:04}.mp4"), kinds[number // 50 % 4] if bad else data)
            damaged |= {str(path)} if bad else set()
        dataset = zoo.load("video-folder", root, num_frames=8, size=32, on_error="replace", seed=0)
        loader = zoo.loader(dataset, 10, num_workers=2, persistent_workers=True, timeout=60)
        start, samples, levels = time.perf_counter(), 0, []
        for _ in range(EPOCHS):
            samples += sum(len(batch["index"]) for batch in loader)
            time.sleep(0.1)  # The workers close the descriptors of the last batches.
            levels.append(usage())
    listed = {problem.path for problem in loader.failures}
    print(f"{samples:,} samples in {time.perf_counter() - start:.0f} s. {measure.hardware()}")
    print(
        f"{len(listed & damaged)} of {len(damaged)} damaged files listed, and {len(listed - damaged)} others\n"
    )
    rows = [
        (f"{(n + 1) * FILES:,}", f"{levels[n][0]:.0f}", levels[n][1]) for n in (1, 9, EPOCHS - 1)
    ]
    measure.print_table(["after samples", "resident MB", "descriptors"], rows)
    assert listed == damaged
    assert levels[-1][0] - levels[1][0] < 25
    assert levels[-1][1] <= levels[1][1]


if __name__ == "__main__":
    main()
