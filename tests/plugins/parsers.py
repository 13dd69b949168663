"""Feeds bytes to each parser. The property tests call this, and so can a fuzzer:

python -m tests.plugins.parsers table -max_total_time=300     # with atheris installed
"""

import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["zoo", "zoo_kit", "zoo_plugins"]):
        import zoo.layouts
        import zoo_plugins.labels._json
        import zoo_plugins.labels._text
        import zoo_plugins.readers._pyav.reader  # noqa: F401

import zoo
from zoo import layouts
from zoo_core._registry import installed


def table(folder, data):
    for loader in ("csv", "json", "jsonl", "list"):
        # Not `read_labels`, which would turn any exception into a `MetadataError`.
        with suppress(zoo.MetadataError):
            installed().get("label_loaders", loader).load()(_written(folder / "t", data))


def captions(folder, data):
    with suppress(zoo.MetadataError):
        found = layouts.read_captions(_written(folder / "t.txt", data), ["video", "prompt"])
        found.captions("prompt")
        layouts.path_column(found)


def classes(folder, data):
    for name in ("c.txt", "c.csv", "c.json"):
        with suppress(zoo.MetadataError):
            assert layouts.ClassMap.read(
                layouts.Folder(folder), _written(folder / name, data)
            ).names


def mp4(folder, data):
    try:
        with zoo.open_video(_written(folder / "a.mp4", data), "pyav", threads=1) as video:
            video.read([video.info.num_frames - 1], (8, 8))
    except zoo.DecodeError as error:
        # The reader is to name the damage itself, and not stumble over it. A header that asks
        # FFmpeg for too much memory cannot be told from a machine that has too little.
        if " cannot read it: " in str(error) and "MemoryError" not in str(error):
            raise


def _written(path, data):
    path.write_bytes(data)
    return str(path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        parser = globals()[sys.argv.pop(1)]
        atheris.Setup(sys.argv, lambda data: parser(Path(scratch), data))
        atheris.Fuzz()
