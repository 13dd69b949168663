"""The contract of an archive format, as tests."""

import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from zoo._clip.opener import open_video
from zoo.testing import _checks as checks
from zoo.testing._frames import frame_numbers, numbered_frames, write_video
from zoo_core import DecodeError, MetadataError
from zoo_core._registry import installed
from zoo_kit import files
from zoo_kit.archives import Member

_CONTENTS = {
    f"video/{number}.mp4": np.random.default_rng(number).bytes(size) + bytes(9)
    for number, size in enumerate([3000, 70_000, 1, 3000])
}
"""A table can hold these names too. The zeros at the end are lost by a format that stores strings."""
_ODD_CONTENTS = {f"{checks.ODD_NAME}/deep/a.b.txt": b"a caption", "empty.txt": b"", "top": b"1"}


class ArchiveTests:
    """Checks an archive format. Set `name` and `extension`, and override `write`."""

    name: str
    """The name that the format is registered under."""
    extension: str
    """How the path that `write` gets ends."""

    def write(self, path: Path, members: Mapping[str, bytes]) -> None:
        """Write an archive of these files. A table gets only `video/0.mp4`, `video/1.mp4` and so on."""
        raise NotImplementedError(f"{type(self).__name__} must define write(self, path, members)")

    def _written(self, folder: Path, members: Mapping[str, bytes], stem: str = "packed") -> Path:
        path = folder / f"{stem}{self.extension}"
        self.write(path, members)
        return path

    def _check(self, path: Path, members: Mapping[str, bytes]) -> None:
        assert files.walk(f"{path}/") == sorted(members), "scan must yield each file, and no folder"
        for name in sorted(members, reverse=True):
            assert _read(path, name) == members[name], f"{name} does not have its own bytes"

    def test_it_is_chosen_for_its_extension(self) -> None:
        entry = installed().for_file("archives", f"packed{self.extension}")
        assert entry is not None, f"register it with extensions=[{self.extension!r}]"
        assert entry.name == self.name, f"{entry} has a higher priority"

    def test_members_keep_their_names_and_bytes(self, tmp_path: Path) -> None:
        self._check(self._written(tmp_path, _CONTENTS, checks.ODD_NAME), _CONTENTS)

    def test_odd_names_and_an_empty_member(self, tmp_path: Path) -> None:
        if files.is_table_archive(self.extension):
            pytest.skip("the members of a table are named by their column and row")
        self._check(self._written(tmp_path, _ODD_CONTENTS), _ODD_CONTENTS)

    def test_reading_needs_no_scan_and_no_local_file(self, tmp_path: Path) -> None:
        """A worker has only the cached members, and the archive may be remote."""
        data = self._written(tmp_path, _CONTENTS).read_bytes()
        target = installed().get("archives", self.name).load()
        url = f"memory://elsewhere/packed{self.extension}"
        found = target(url, None).scan(io.BytesIO(data))
        contents = []
        for member in [item for item in found if isinstance(item, Member)]:
            archive, offset = target(url, None), member.offset
            if offset is None:
                offset = archive.find_offset(io.BytesIO(data), member)
            if offset is None:
                contents.append(archive.read(io.BytesIO(data), member))
            else:
                contents.append(data[offset : offset + (member.size or 0)])
        assert sorted(contents) == sorted(_CONTENTS.values())

    def test_a_video_is_read_in_place(self, tmp_path: Path) -> None:
        video = tmp_path / "a.mp4"
        write_video(video, numbered_frames(20))
        path = self._written(tmp_path, {"video/0.mp4": video.read_bytes()})
        with open_video(path / "video/0.mp4") as opened:
            assert list(frame_numbers(opened.read([17, 2]))) == [17, 2]

    def test_a_rewritten_archive_gives_its_new_bytes(self, tmp_path: Path) -> None:
        path = self._written(tmp_path, _CONTENTS)
        self._check(path, _CONTENTS)
        path.unlink()
        changed = {name: content[::-1] + b"new" for name, content in _CONTENTS.items()}
        self._check(self._written(tmp_path, changed), changed)

    def test_the_file_is_released(self, tmp_path: Path) -> None:
        path = self._written(tmp_path, _CONTENTS)
        checks.check_descriptors(lambda: [_read(path, name) for name in _CONTENTS])

    def test_garbage_is_an_error_that_names_the_file(self, tmp_path: Path) -> None:
        path = tmp_path / f"unusable{self.extension}"
        path.write_bytes(checks.GARBAGE)
        with pytest.raises(MetadataError, match="unusable"):
            files.walk(f"{path}/")

    def test_a_cut_archive_is_reported_and_gives_no_wrong_bytes(self, tmp_path: Path) -> None:
        data = self._written(tmp_path, _CONTENTS).read_bytes()
        path = tmp_path / f"cut{self.extension}"
        path.write_bytes(data[: len(data) // 2])
        for name, content in _CONTENTS.items():
            with suppress(DecodeError, FileNotFoundError):
                assert _read(path, name) == content, f"{name} has other bytes, and no error"
        if not files.is_damaged(str(path)):
            listed = files.walk(f"{path}/")
            assert listed == sorted(_CONTENTS), "members are lost, but scan gave no error"


def _read(archive: Path, name: str) -> bytes:
    with files.open_binary(f"{archive}/{name}") as file:
        return file.read()
