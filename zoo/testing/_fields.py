"""The field's contract, as tests."""

import shutil
from pathlib import Path
from typing import Any

import pytest

import zoo
from zoo.fields import Field
from zoo.testing import _checks as checks
from zoo.testing._frames import numbered_frames, write_video

_VIDEO, _KEY = "video.mp4", "value"


class FieldTests:
    """Checks a subclass of `zoo.fields.Field`. Set `field`, and write `write`."""

    field: Field
    """An instance, for any column."""
    spatial: bool = False
    """Whether its value depends on the clip's crop, scaling and flip."""
    temporal: bool = False
    """Whether its value depends on the clip's frames."""

    def write(self, root: Path) -> Any:
        """Write any files under `root`, and return the cell for a video of 12 frames of 96×128."""
        raise NotImplementedError(f"{type(self).__name__} must define write(root)")

    @pytest.fixture
    def row(self, tmp_path: Path) -> dict[str, Any]:
        root = tmp_path / "source"
        root.mkdir()
        write_video(root / _VIDEO, numbered_frames(12))
        return {"path": _VIDEO, self.field.column: self.write(root)}

    def _options(self, *, start: int = 0, flip: int = 0) -> dict[str, Any]:
        return {
            "fields": {_KEY: self.field},
            "sampler": zoo.sampler("range", num_frames=4, start=start, end=start + 3),
            "transform": zoo.transform("resize", size=(48, 64)) >> zoo.transform("flip", p=flip),
            "seed": 0,
        }

    def _load(self, tmp_path: Path, rows: list[dict[str, Any]], **options: Any) -> Any:
        return zoo.load("clips", tmp_path / "source", metadata=rows, **self._options() | options)

    def _files(self, tmp_path: Path, row: dict[str, Any]) -> list[Path]:
        names = self.field.files(row[self.field.column])
        if not names:
            pytest.skip("the cell names no file")
        return [tmp_path / "source" / name for name in names]

    def test_it_names_every_file_that_it_reads(self, tmp_path: Path, row: dict[str, Any]) -> None:
        """A prepared copy holds only the files that fields name."""
        expected = self._load(tmp_path, [row])[0][_KEY]
        source, copy = tmp_path / "source", tmp_path / "copy"
        zoo.prepare("clips", source, copy, metadata=[row], workers=1, **self._options())
        shutil.rmtree(source)
        copy = copy.rename(tmp_path / "moved")
        try:
            value = zoo.load("clips", copy, **self._options())[0][_KEY]
        except (OSError, zoo.ZooError) as error:
            pytest.fail(
                f"it cannot be read from a prepared copy ({error}); set names_files = True, and "
                "open files through the context"
            )
        if self.field.storage == "exact":
            assert checks.same(value, expected), "a prepared copy gives another value"

    def test_a_pickled_copy_gives_the_same(self, tmp_path: Path, row: dict[str, Any]) -> None:
        copy = self._load(tmp_path, [row], fields={_KEY: checks.copied_by_pickle(self.field)})
        assert checks.same(copy[0][_KEY], self._load(tmp_path, [row])[0][_KEY])

    def test_it_follows_a_flip_as_declared(self, tmp_path: Path, row: dict[str, Any]) -> None:
        plain, flipped = (self._load(tmp_path, [row], **self._options(flip=p)) for p in (0, 1))
        varies = not checks.same(plain[0][_KEY], flipped[0][_KEY])
        assert varies == self.spatial, f"spatial is {self.spatial}, but a flip says otherwise"

    def test_it_follows_the_frames_as_declared(self, tmp_path: Path, row: dict[str, Any]) -> None:
        early, late = (self._load(tmp_path, [row], **self._options(start=x)) for x in (0, 8))
        varies = not checks.same(early[0][_KEY], late[0][_KEY])
        assert varies == self.temporal, f"temporal is {self.temporal}, but the values say otherwise"

    def test_each_view_gets_its_own_value(self, tmp_path: Path, row: dict[str, Any]) -> None:
        both = self._load(tmp_path, [row], sampler=lambda info, rng: [range(4), range(8, 12)])
        for value, start in zip(both[0][_KEY], (0, 8), strict=True):
            alone = self._load(tmp_path, [row], **self._options(start=start))
            assert checks.same(value, alone[0][_KEY]), f"the view from frame {start} differs"

    def test_equal_rows_share_a_bucket(self, tmp_path: Path, row: dict[str, Any]) -> None:
        (batch,) = zoo.loader(self._load(tmp_path, [row, row]), 2, buckets=True)
        assert len(batch[_KEY]) == 2

    def test_preview_shows_it(self, tmp_path: Path, row: dict[str, Any]) -> None:
        zoo.preview(self._load(tmp_path, [row]), out=tmp_path / "preview.png")

    def test_it_leaves_no_file_open(self, tmp_path: Path, row: dict[str, Any]) -> None:
        dataset = self._load(tmp_path, [row])
        checks.check_descriptors(lambda: dataset[0])

    def test_an_absent_file_follows_missing(self, tmp_path: Path, row: dict[str, Any]) -> None:
        self._files(tmp_path, row)[0].rename(tmp_path / "elsewhere")
        with pytest.raises(zoo.ZooError, match="absent"):
            self._load(tmp_path, [row], missing="error")

    def test_check_reports_damage(self, tmp_path: Path, row: dict[str, Any]) -> None:
        """The error must be a `DecodeError` or a `MetadataError`, so that `on_error` applies."""
        named = self._files(tmp_path, row)[0]
        dataset = self._load(tmp_path, [row])
        assert zoo.check(dataset, workers=1).problems == []
        for path in (named, *named.rglob("*")):
            if path.is_file():
                path.write_bytes(checks.GARBAGE)
        with pytest.raises((zoo.DecodeError, zoo.MetadataError)):
            dataset[0]
        assert zoo.check(dataset, workers=1).problems
