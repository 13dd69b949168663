"""The files that describe a prepared copy."""

import io
import json
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from zoo_core import MetadataError
from zoo_core._errors import later_version
from zoo_kit import files
from zoo_kit.tables import TEXT
from zoo_kit.text import read_bytes

VERSION = 3
"""2 adds `rows`, and 3 `needs`. A copy has the lowest that can say it, so that older releases read it."""
MANIFEST, FILES, TABLE, OPTIONS = "zoo-prepared.json", "files.csv", "table.csv", "options"
ROWS_IN_MEMORY = f"{OPTIONS}/metadata.rows"
"""JSON of a `metadata` that was no file: a list of dicts, or a DataFrame's columns by name."""
FILE_COLUMNS = ["path", "source", "frames", "fps", "height", "width"]
FILE_COLUMNS += ["picture_height", "picture_width"]


@dataclass(frozen=True)
class Manifest:
    dataset: str
    source: str
    options: dict[str, Any]
    """The dataset's options that chose the rows. `zoo.load` uses them again."""
    option_files: dict[str, str | list[str]]
    """Those that name files, with where those are in the copy."""
    settings: dict[str, Any]
    """What shaped the videos. An interrupted `prepare` is resumed only with the same settings."""
    classes: list[str] | None = None
    complete: bool = False
    unreadable: list[dict[str, str]] = field(default_factory=list)
    rows: dict[str, list[int]] = field(default_factory=dict)
    """For files that have only some of their rows in the copy: which, counted from 0."""
    needs: list[str] = field(default_factory=list)
    """What a reader must know of: `shards`, `cells` of Parquet, or files that differ in their `queries`."""

    def text(self) -> str:
        fields = {
            key: value
            for key, value in asdict(self).items()
            if key not in ("rows", "needs") or value
        }
        version = VERSION if self.needs else 2 if self.rows else 1
        return json.dumps({"version": version, **fields}, indent=1) + "\n"

    @classmethod
    def under(cls, root: str) -> "Manifest | None":
        path = files.join(root, MANIFEST)
        try:
            if files.is_unreadable(root) or not files.exists(path):
                return None
        except files.AccessDenied:
            return None
        try:
            fields = json.loads(read_bytes(path))
            if (version := fields.pop("version")) not in (1, 2, VERSION):
                raise MetadataError(later_version(f"{path}: the copy", version, VERSION))
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise MetadataError(f"{path}: it is damaged ({error!r}); run prepare again") from None


def read_files(root: str) -> pd.DataFrame:
    path = files.join(root, FILES)
    try:
        return pd.read_csv(
            io.BytesIO(read_bytes(path)),
            usecols=FILE_COLUMNS,
            dtype={"path": TEXT, "source": TEXT},
            keep_default_na=False,
            na_values=[""],
        )
    except ValueError as error:
        raise MetadataError(f"{path}: it is damaged ({error}); run prepare again") from None
