"""The format `webdataset`: tar shards, in which the files of a row share a name up to its dot."""

import json
import tarfile
import zlib
from collections.abc import Iterator, Sequence

from zoo_kit.writers import Example, File, Media

Part = bytes | Media

MAX_SHARD_BYTES = 2**29
_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


def webdataset(examples: Sequence[Example]) -> Iterator[File]:
    for number, parts in enumerate(_shards(examples)):
        yield File(f"shard-{number:06}.tar", [*parts, _END_OF_TAR])


def _shards(examples: Sequence[Example]) -> Iterator[list[Part]]:
    """Group the examples in their order. Only one that is too large by itself exceeds the limit."""
    shard: list[Part] = []
    size = media_size = 0
    for example in examples:
        parts = [part for member in _members(example) for part in _in_tar(*member)]
        added = sum(map(_size, parts))
        is_full = size + added + len(_END_OF_TAR) > MAX_SHARD_BYTES
        if shard and (is_full or _starts_a_shard(example, media_size)):
            yield shard
            shard, size, media_size = [], 0, 0
        shard += parts
        size += added
        media_size += example.media.size
    if shard:
        yield shard


def _starts_a_shard(example: Example, filled: int) -> bool:
    """Let the keys choose the boundaries, so that a new or removed row does not move all later ones."""
    quarter = MAX_SHARD_BYTES / 4
    draw = zlib.crc32(example.key.encode()) / 2**32
    return filled >= quarter and draw < example.media.size / quarter


def _members(example: Example) -> Iterator[tuple[str, Part]]:
    key = example.key
    yield key + example.media.extension, example.media
    for column, cell in example.other_media.items():
        if isinstance(cell, Media):
            yield f"{key}.{column}{cell.extension}", cell
        else:
            yield from ((f"{key}.{column}.{n}{x.extension}", x) for n, x in enumerate(cell))
    # Hugging Face refuses shards whose examples have different members, so an empty caption has one.
    if example.caption is not None:
        yield f"{key}.txt", example.caption.encode()
    yield f"{key}.json", json.dumps(dict(example.metadata)).encode()


def _in_tar(name: str, content: Part) -> list[Part]:
    header = tarfile.TarInfo(name)
    header.size = _size(content)
    return [header.tobuf(), content, bytes(-header.size % tarfile.BLOCKSIZE)]


def _size(part: Part) -> int:
    return part.size if isinstance(part, Media) else len(part)
