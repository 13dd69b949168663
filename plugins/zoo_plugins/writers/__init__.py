"""The built-in formats of `zoo.export`."""

from zoo_core import Register, hookimpl

_WRITERS = {
    "folder": "Clips, a .txt beside each, and metadata.jsonl",
    "webdataset": "Tar shards of .mp4, .txt and .json",
}


@hookimpl
def register_writers(register: Register) -> None:
    for name, summary in _WRITERS.items():
        register(name, f"{__name__}._{name}:{name}", summary=summary)
