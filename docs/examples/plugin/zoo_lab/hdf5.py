"""An archive format for HDF5 files in which each flat uint8 dataset holds the bytes of one file."""

from collections.abc import Iterator
from typing import BinaryIO

import h5py
from zoo_kit.archives import Archive, Member


class Hdf5(Archive):
    def scan(self, file: BinaryIO) -> list[Member]:
        # zoo reports whatever this raises as damage to the archive.
        with h5py.File(file, "r") as root:
            return list(_members(root))

    def read(self, file: BinaryIO, member: Member) -> bytes:
        """Only a chunked or compressed dataset gets here. zoo reads the others by their offsets."""
        with h5py.File(file, "r") as root:
            return bytes(root[member.name][()])


def _members(group: h5py.Group, prefix: str = "") -> Iterator[Member]:
    for name, item in group.items():
        if isinstance(group.get(name, getlink=True), h5py.ExternalLink):
            raise ValueError(f"{prefix}{name} is a link to another file")
        if isinstance(item, h5py.Group):
            yield from _members(item, f"{prefix}{name}/")
        elif isinstance(item, h5py.Dataset) and item.ndim == 1 and item.dtype == "uint8":
            yield Member(prefix + name, item.size, offset=item.id.get_offset())
