"""The contract of a writer, which is a format of `zoo.export`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from zoo._dataset.load import load
from zoo._stored.exported.export import export
from zoo.testing._frames import numbered_frames, write_video

_CAPTIONS = ['a "quoted", text', "視頻\nin two lines", "a third"]


class WriterTests:
    """Set `name`, and define `read`."""

    name: ClassVar[str]

    def read(self, out: Path) -> Iterable[tuple[bytes, str]]:
        """Give the clip's bytes and the caption of each row of an export, as its users read them."""
        raise NotImplementedError(f"{type(self).__name__} must define read(self, out)")

    def _export(self, folder: Path, out: str, captions: list[str]) -> list[tuple[bytes, str]]:
        """Export whole files, which are copied, and return what should be read."""
        paths = [folder / "source" / name for name in ("a/v1.0.mp4", "b/v1.0.mp4", "é #2.mp4")]
        for number, path in enumerate(paths):
            if not path.exists():
                write_video(path, numbered_frames(4 + number))
        table = pd.DataFrame({"path": list(map(str, paths[: len(captions)])), "caption": captions})
        dataset: Any = load("clips", folder / "source", metadata=table)
        export(dataset, folder / out, format=self.name, workers=1)
        return sorted((path.read_bytes(), text) for path, text in zip(paths, captions))

    def test_each_row_is_read_back(self, tmp_path: Path) -> None:
        expected = self._export(tmp_path, "out", _CAPTIONS)
        assert sorted(self.read(tmp_path / "out")) == expected

    def test_a_second_run_leaves_what_a_first_would(self, tmp_path: Path) -> None:
        self._export(tmp_path, "again", _CAPTIONS)
        for out in ("again", "first"):
            expected = self._export(tmp_path, out, ["corrected", _CAPTIONS[1]])
        assert sorted(self.read(tmp_path / "again")) == expected
        is_same = _visible(tmp_path / "again") == _visible(tmp_path / "first")
        assert is_same, "the files must depend on the examples alone, and not on the time"


def _visible(root: Path) -> dict[Path, bytes]:
    names = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {x: (root / x).read_bytes() for x in names if not x.parts[0].startswith(".")}
