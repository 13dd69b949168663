"""Conformance tests for a plugin's components, and videos whose frames show their own index.

Subclass one class for each component in a test module, and run pytest:

    class TestTail(zoo.testing.SamplerTests):
        name = "tail"
        options = {"num_frames": 4}
"""

try:
    from pytest import register_assert_rewrite as _rewrite  # noqa: PT013
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        "zoo.testing needs pytest: run `pip install pytest`, or install video-zoo with its "
        "extra `test`",
        name="pytest",
    ) from _error

for _module in ("checks", "clips", "datasets", "formats", "measures", "readers", "writers"):
    _rewrite(f"{__name__}._{_module}")

# ruff: noqa: E402
from zoo.testing._clips import SamplerTests, TransformTests
from zoo.testing._datasets import DatasetTests, FieldTests
from zoo.testing._formats import ArchiveTests, LabelLoaderTests
from zoo.testing._frames import frame_numbers, numbered_frames, write_video
from zoo.testing._measures import MeasureTests
from zoo.testing._readers import ReaderTests
from zoo.testing._writers import WriterTests

__all__ = [
    "ArchiveTests", "DatasetTests", "FieldTests", "LabelLoaderTests", "MeasureTests", "ReaderTests",
    "SamplerTests", "TransformTests", "WriterTests", "frame_numbers", "numbered_frames",
    "write_video",
]  # fmt: skip
