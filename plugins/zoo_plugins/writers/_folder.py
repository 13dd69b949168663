"""The format `folder`, which Hugging Face's `videofolder` and the LoRA trainers read."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from zoo_kit.writers import Example, File, Media


def folder(examples: Sequence[Example]) -> Iterator[File]:
    lines = []
    for example in examples:
        key = example.key
        clip = _file(key, example.media)
        yield clip
        if example.caption:
            yield File(f"{key}.txt", [example.caption.encode()])
        row: dict[str, Any] = {"file_name": clip.name}
        # Further media go in subfolders, since trainers take each file at the top for a sample.
        for column, cell in example.other_media.items():
            if isinstance(cell, Media):
                others = [_file(f"{column}/{key}", cell)]
                row[column] = others[0].name
            else:
                others = [_file(f"{column}/{key}-{n}", media) for n, media in enumerate(cell)]
                row[column] = [file.name for file in others]
            yield from others
        lines.append(json.dumps({**row, **example.metadata}).encode() + b"\n")
    yield File("metadata.jsonl", lines)


def _file(stem: str, media: Media) -> File:
    return File(stem + media.extension, [media])
