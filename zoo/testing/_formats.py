"""The contracts of file formats, as tests: label loaders and archives."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from zoo._clip.opener import open_video
from zoo.layouts._table import read_labels
from zoo.testing import _checks as checks
from zoo.testing._frames import frame_numbers, numbered_frames, write_video
from zoo_core import DecodeError, MetadataError
from zoo_core._registry import installed
from zoo_kit import files
from zoo_kit.archives import Member

_CELLS: dict[str, list[str] | list[int]] = {
    "path": ["b/2.mp4", "a/with space.mp4", "é/視頻.mp4", "b/2.mp4"],
    "label": [3, 0, 12, 3],
    "caption": ['A dog, and a "cat".', "NA", "naïve 猫", "007"],
}
_CONTENTS = {
    f"video/{number}.mp4": np.random.default_rng(number).bytes(size) + bytes(9)
    for number, size in enumerate([3000, 70_000, 1, 3000])
}
"""A table can hold these names too. The zeros at the end are lost by a format that stores strings."""
_ODD_CONTENTS = {f"{checks.ODD_NAME}/deep/a.b.txt": b"a caption", "empty.txt": b"", "top": b"1"}


class LabelLoaderTests:
    """Checks a label loader. Set `name` and `extension`, and override `write`."""

    name: str
    """The name that the loader is registered under."""
    extension: str
    """The extension of the path that `write` gets."""
    columns: Sequence[str] = ("path", "label", "caption")
    """Which of these three the format can hold. `label` has integers, the others text."""

    def write(self, path: Path, table: pd.DataFrame) -> None:
        """Write a table in the loader's format, without its index."""
        raise NotImplementedError(f"{type(self).__name__} must define write(self, path, table)")

    def _written(self, folder: Path, rows: int = 4, stem: str = "labels") -> Path:
        path = folder / f"{stem}{self.extension}"
        self.write(path, pd.DataFrame({name: _CELLS[name][:rows] for name in self.columns}))
        return path

    def _load(self, path: Path) -> pd.DataFrame:
        table: pd.DataFrame = installed().get("label_loaders", self.name).load()(str(path))
        return table

    def _check(self, table: pd.DataFrame, rows: int = 4) -> None:
        assert isinstance(table, pd.DataFrame), "a label loader must give a pandas.DataFrame"
        for name in self.columns:
            assert name in list(table.columns), "a column is lost; see the class's `columns`"
            cells = table[name].tolist()
            assert cells == _CELLS[name][:rows], f"the column {name!r} is not what was written"

    @pytest.mark.parametrize("rows", [1, 4])
    def test_rows_keep_their_order_and_values(self, tmp_path: Path, rows: int) -> None:
        self._check(self._load(self._written(tmp_path, rows)), rows)

    def test_results_belong_to_the_caller(self, tmp_path: Path) -> None:
        path = self._written(tmp_path)
        first = self._load(path)
        first[self.columns[0]] = "changed by the caller"
        self._check(self._load(path))

    def test_the_file_is_released(self, tmp_path: Path) -> None:
        path = self._written(tmp_path)
        checks.check_descriptors(lambda: self._load(path))

    def test_an_odd_path(self, tmp_path: Path) -> None:
        folder = tmp_path / checks.ODD_NAME
        folder.mkdir()
        self._check(read_labels(self._written(folder, stem=checks.ODD_NAME), self.name))

    @pytest.mark.parametrize("content", [None, checks.GARBAGE], ids=["absent", "garbage"])
    def test_a_bad_file_is_a_metadata_error(self, tmp_path: Path, content: bytes | None) -> None:
        path = tmp_path / f"unusable{self.extension}"
        if content is not None:
            path.write_bytes(content)
        with pytest.raises(MetadataError, match="unusable"):
            read_labels(path, self.name)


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
