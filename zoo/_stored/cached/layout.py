"""The files of a cache, which `docs/cache.md` describes."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from zoo._stored.digest import bytes_of
from zoo._stored.tables import reading
from zoo_core import DecodeError, MetadataError
from zoo_core._errors import later_version
from zoo_kit import files
from zoo_kit.errors import CutOff
from zoo_kit.readers import opening
from zoo_kit.text import read_bytes

VERSION = 1
MANIFEST, TABLE, SHARDS = "zoo-cache.json", "table.parquet", "shards"

DRAW, CLIP, GROUP, SOURCE = "_draw", "_clip", "_group", "_source"
"""The table's own columns: the draw's number, the source clip's `(T, H, W)`, the rows that `split`
keeps together, and the row's place in the manifest's `sources`."""

LOCATION = pa.struct(
    {
        "file": pa.string(),
        "tensor": pa.string(),
        "dtype": pa.string(),
        "shape": pa.list_(pa.int64()),
        "offset": pa.int64(),
        "checksum": pa.int64(),
    }
)


class Location(NamedTuple):
    """Where a tensor is stored. All after its name lets it be read without the shard's header."""

    file: str
    tensor: str
    dtype: str
    shape: list[int]
    offset: int
    checksum: int

    @property
    def nbytes(self) -> int:
        return torch.Size(self.shape).numel() * self._torch_dtype.itemsize

    @property
    def _torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    def read(self, root: str) -> torch.Tensor:
        path = files.join(root, self.file)
        tensor = torch.empty(self.shape, dtype=self._torch_dtype, device="cpu")
        data = bytes_of(tensor)
        with opening(path), files.open_binary(path) as file:
            file.seek(self.offset)
            count = file.readinto(data) if data.nbytes else 0  # type: ignore[attr-defined]
        hint = "copy it again, or run the same zoo.cache again, which makes it anew"
        if count != data.nbytes:
            raise CutOff(f"{path}: the shard is cut short; {hint}")
        if _checksum(data) != self.checksum:
            raise DecodeError(f"{path}: the shard is damaged; {hint}")
        return tensor


def _checksum(data: memoryview) -> int:
    return xxh3_64_intdigest(data) >> 1  # Parquet's readers agree best on signed integers.


def shard_of(tensors: dict[str, torch.Tensor]) -> tuple[bytes, dict[str, Location]]:
    """Return the bytes of a shard, and each tensor's place in it. Its name comes from its bytes."""
    data = safetensors.torch.save(tensors)
    file = f"{SHARDS}/{xxh3_128_hexdigest(data)}.safetensors"
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    locations = {}
    for name, tensor in tensors.items():
        first, stop = (start + offset for offset in header[name]["data_offsets"])
        dtype = str(tensor.dtype).removeprefix("torch.")
        checksum = _checksum(memoryview(data)[first:stop])
        locations[name] = Location(file, name, dtype, list(tensor.shape), first, checksum)
    return data, locations


@dataclass(frozen=True)
class Manifest:
    complete: bool = False
    table_hash: str = ""
    draws: int = 1
    functions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By name, the keys that each function `reads`, its `version` and its `outputs`."""
    keys: list[str] = field(default_factory=list)
    """The columns that are keys of a sample. `where` and the like see the others too."""
    tensors: list[str] = field(default_factory=list)
    """Those of `keys` whose cells are locations."""
    lists_as_tensors: list[str] = field(default_factory=list)
    """Those of `keys` whose lists of numbers become float64 tensors."""
    varying: list[str] = field(default_factory=list)
    """The other `keys` whose cells differ from draw to draw."""
    empty_caption: dict[str, Any] = field(default_factory=dict)
    """The cells that a dropped caption changes."""
    no_dropout: str | None = None
    """Why `caption_dropout` cannot be used, if it cannot."""
    classes: list[str] | None = None
    train: bool = True
    repeat: int = 1
    sources: list[dict[str, Any]] = field(default_factory=list)
    """For each source of a mix: its `names` from the outermost mix in, `rows`, and `samples`."""

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1).encode() + b"\n"

    @classmethod
    def under(cls, root: str) -> "Manifest | None":
        """Read the manifest of `root`, or return `None` if that is no cache."""
        path = files.join(root, MANIFEST)
        if not files.exists(path):
            return None
        with reading(path, "zoo.cache"):
            fields = json.loads(read_bytes(path))
            version = fields.pop("version")
            if version != VERSION:
                raise MetadataError(later_version(f"{path}: the cache", version, VERSION))
            return cls(**fields)

    def read_table(self, root: str) -> pa.Table:
        path = files.join(root, TABLE)
        data = read_bytes(path)
        if xxh3_128_hexdigest(data) != self.table_hash:
            raise MetadataError(
                f"{path}: it is damaged, or is not from the same run as {MANIFEST}; copy the cache "
                "again, or run the same zoo.cache again"
            )
        return pq.ParquetFile(pa.BufferReader(data)).read()
