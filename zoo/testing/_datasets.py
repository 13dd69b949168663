"""The contracts of datasets and of their fields, as tests."""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import zoo
from zoo._dataset.dataset import Dataset
from zoo._rows.recipe import Sample
from zoo.fields import Field
from zoo.testing import _checks as checks
from zoo.testing._frames import frame_numbers, numbered_frames, write_video
from zoo_core._errors import NoEffect

_KEYS = ("frame_indices", "path", "index", "replaced")
_SIZE = (48, 64)
_VIDEO_NAME, _FIELD_KEY = "video.mp4", "value"


class DatasetTests:
    """Checks a dataset. Set `name` and `extra_keys`, and override `write`."""

    name: str
    """The name that the dataset is registered under."""
    options: Mapping[str, Any] = checks.NO_OPTIONS
    """Its own options, for `zoo.load`."""
    extra_keys: Collection[str] = ()
    """The keys of a sample, beside those that every sample has."""
    collates: bool = True
    """Whether torch's default collate function takes its samples."""

    def write(self, root: Path) -> None:
        """Lay out two or more samples in the empty folder `root`.

        Every video holds `numbered_frames`, and no row has a `crop`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define write(self, root)")

    def _written(self, folder: Path, name: str = "root") -> Path:
        root = folder / name
        root.mkdir()
        self.write(root)
        return root

    def _load(self, root: Path, **common: Any) -> Dataset:
        """Load the dataset without the own options, such as `size`, that `common` overrides."""
        own = dict(self.options)
        while True:
            try:
                return zoo.load(self.name, root, **{**own, "seed": 0, "threads": 1, **common})
            except NoEffect as error:
                if not common or error.option not in own:
                    raise
                del own[error.option]

    def _uncropped(self, root: Path, **common: Any) -> Dataset:
        resize = zoo.transform("resize", size=_SIZE)
        return self._load(root, transform=resize, output="uint8", layout="T H W C", **common)

    def test_length_and_table(self, tmp_path: Path) -> None:
        dataset = self._load(self._written(tmp_path))
        assert len(dataset) >= 2, "`write` must lay out two or more samples"
        assert len(dataset.table) == len(dataset)
        with pytest.raises(IndexError):
            dataset[len(dataset)]

    def test_keys(self, tmp_path: Path) -> None:
        dataset = self._load(self._written(tmp_path))
        for index, sample in enumerate(_samples(dataset)):
            keys = set(sample)
            expected = {_key_of(sample), *_KEYS, *self.extra_keys}
            assert keys == expected, "list a dataset's own keys in `extra_keys`"
            video, indices, path = _video(sample), sample["frame_indices"], sample["path"]
            assert (video.dtype, indices.dtype) == (torch.float32, torch.int64)
            assert video.ndim in (4, 5), "video must be (C, T, H, W) or (views, C, T, H, W)"
            assert bool(video.isfinite().all()), "video holds NaN or infinity"
            assert isinstance(path, str)
            assert os.path.exists(path)
            assert (sample["index"], sample["replaced"]) == (index, False)

    def test_frames_match_frame_indices(self, tmp_path: Path) -> None:
        for sample in _samples(self._uncropped(self._written(tmp_path))):
            _check_frames(sample)

    def test_the_sampler_can_be_replaced(self, tmp_path: Path) -> None:
        frames = zoo.sampler("range", num_frames=2, start=0, end=1)
        sample = self._uncropped(self._written(tmp_path), sampler=frames)[0]
        steps = np.diff(sample["frame_indices"].numpy()).tolist()
        assert steps == [1], "the option `sampler` was to choose two frames in a row"
        _check_frames(sample)

    def test_layout(self, tmp_path: Path) -> None:
        root = self._written(tmp_path)
        usual, other = _video(self._load(root)[0]), _video(self._load(root, layout="T H W C")[0])
        moved = torch.equal(usual.movedim(-4, -1), other)
        assert moved, f"layout='T H W C' gave {other.shape}, and the default {usual.shape}"

    def test_limit(self, tmp_path: Path) -> None:
        root = self._written(tmp_path)
        limited = self._load(root, limit=1)
        assert len(limited) == 1
        _check_same(limited[0], self._load(root)[0], "limit=1 changed the first sample")

    def test_a_seed_fixes_the_samples(self, tmp_path: Path) -> None:
        root = self._written(tmp_path)
        first, second = _samples(self._load(root)), self._load(root)
        for index in reversed(range(len(first))):
            _check_same(first[index], second[index], "two loads with one seed differ")

    def test_no_global_generator_is_used(self, tmp_path: Path) -> None:
        root = self._written(tmp_path)
        with checks.untouched_global_generators():
            _samples(self._load(root))

    def test_an_odd_root(self, tmp_path: Path) -> None:
        _check_frames(self._uncropped(self._written(tmp_path, checks.ODD_NAME))[0])

    def test_it_pickles(self, tmp_path: Path) -> None:
        dataset = self._load(self._written(tmp_path))
        _check_same(checks.copied_by_pickle(dataset)[0], dataset[0], "a pickled copy differs")

    def test_batches_from_a_spawned_worker(self, tmp_path: Path) -> None:
        dataset = self._load(self._written(tmp_path), limit=2)
        checks.copied_by_pickle(dataset)  # This fails with a clearer message than the worker.
        collate: Any = default_collate if self.collates else list
        orders, samples = [[0, 1], [1, 0]], _samples(dataset)
        spawned: Any = {"num_workers": 1, "multiprocessing_context": "spawn"}
        batches = DataLoader(dataset, batch_sampler=orders, collate_fn=collate, **spawned)
        for order, batch in zip(orders, batches, strict=True):
            equal = checks.same(batch, collate([samples[index] for index in order]))
            assert equal, "a spawned worker gives other samples than the main process"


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
        write_video(root / _VIDEO_NAME, numbered_frames(12))
        return {"path": _VIDEO_NAME, self.field.column: self.write(root)}

    def _options(self, *, start: int = 0, flip: int = 0) -> dict[str, Any]:
        return {
            "fields": {_FIELD_KEY: self.field},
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
        expected = self._load(tmp_path, [row])[0][_FIELD_KEY]
        source, copy = tmp_path / "source", tmp_path / "copy"
        zoo.prepare("clips", source, copy, metadata=[row], workers=1, **self._options())
        shutil.rmtree(source)
        copy = copy.rename(tmp_path / "moved")
        try:
            value = zoo.load("clips", copy, **self._options())[0][_FIELD_KEY]
        except (OSError, zoo.ZooError) as error:
            pytest.fail(
                f"it cannot be read from a prepared copy ({error}); set names_files = True, and "
                "open files through the context"
            )
        if self.field.storage == "exact":
            assert checks.same(value, expected), "a prepared copy gives another value"

    def test_a_pickled_copy_gives_the_same(self, tmp_path: Path, row: dict[str, Any]) -> None:
        copy = self._load(tmp_path, [row], fields={_FIELD_KEY: checks.copied_by_pickle(self.field)})
        assert checks.same(copy[0][_FIELD_KEY], self._load(tmp_path, [row])[0][_FIELD_KEY])

    def test_it_follows_a_flip_as_declared(self, tmp_path: Path, row: dict[str, Any]) -> None:
        plain, flipped = (self._load(tmp_path, [row], **self._options(flip=p)) for p in (0, 1))
        varies = not checks.same(plain[0][_FIELD_KEY], flipped[0][_FIELD_KEY])
        assert varies == self.spatial, f"spatial is {self.spatial}, but a flip says otherwise"

    def test_it_follows_the_frames_as_declared(self, tmp_path: Path, row: dict[str, Any]) -> None:
        early, late = (self._load(tmp_path, [row], **self._options(start=x)) for x in (0, 8))
        varies = not checks.same(early[0][_FIELD_KEY], late[0][_FIELD_KEY])
        assert varies == self.temporal, f"temporal is {self.temporal}, but the values say otherwise"

    def test_each_view_gets_its_own_value(self, tmp_path: Path, row: dict[str, Any]) -> None:
        both = self._load(tmp_path, [row], sampler=lambda info, rng: [range(4), range(8, 12)])
        for value, start in zip(both[0][_FIELD_KEY], (0, 8), strict=True):
            alone = self._load(tmp_path, [row], **self._options(start=start))
            assert checks.same(value, alone[0][_FIELD_KEY]), f"the view from frame {start} differs"

    def test_equal_rows_share_a_bucket(self, tmp_path: Path, row: dict[str, Any]) -> None:
        (batch,) = zoo.loader(self._load(tmp_path, [row, row]), 2, buckets=True)
        assert len(batch[_FIELD_KEY]) == 2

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


def _samples(dataset: Dataset) -> list[Sample]:
    return [dataset[index] for index in range(len(dataset))]


def _key_of(sample: Sample) -> str:
    """Return `video`, or the first clip's key if clips have their own keys, as cameras do."""
    clips = (key for key, value in sample.items() if torch.is_tensor(value) and value.ndim > 3)
    return "video" if "video" in sample else next(clips, "video")


def _video(sample: Sample) -> Any:
    return sample[_key_of(sample)]


def _check_frames(sample: Sample) -> None:
    dtype, shape = _video(sample).dtype, tuple(_video(sample).shape[-3:])
    assert (dtype, shape) == (torch.uint8, (*_SIZE, 3)), "transform, output or layout was ignored"
    shown = frame_numbers(_video(sample).reshape(-1, *shape).numpy())
    listed = sample["frame_indices"].flatten().tolist()
    assert shown == listed, (
        f"{sample['path']}: frame_indices is {listed}, but the frames show {shown} "
        "(-1 is unreadable: does the video hold numbered_frames?)"
    )


def _check_same(first: Sample, second: Sample, message: str) -> None:
    keys = sorted(first.keys() | second.keys())
    differing = [key for key in keys if not checks.same(first.get(key), second.get(key))]
    assert not differing, f"{message} in {', '.join(differing)}"
