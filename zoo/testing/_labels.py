"""The label loader's contract, as tests."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pytest

from zoo.layouts._table import read_labels
from zoo.testing import _checks as checks
from zoo_core import MetadataError
from zoo_core._registry import installed

_CELLS: dict[str, list[str] | list[int]] = {
    "path": ["b/2.mp4", "a/with space.mp4", "é/視頻.mp4", "b/2.mp4"],
    "label": [3, 0, 12, 3],
    "caption": ['A dog, and a "cat".', "NA", "naïve 猫", "007"],
}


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
