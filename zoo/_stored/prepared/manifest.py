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

VERSION = 4
"""2 adds `rows`, 3 `needs`, and 4 `stored` and `rows_by`."""
MANIFEST, FILES, TABLE, OPTIONS = "zoo-prepared.json", "files.csv", "table.csv", "options"
ROWS = "rows"
"""The folder of the stored tables."""
ROWS_IN_MEMORY = f"{OPTIONS}/metadata.rows"
"""JSON of a `metadata` that was no file: a list of dicts, or a DataFrame's columns by name."""
FILE_COLUMNS = ["path", "source", "frames", "fps", "height", "width"]
FILE_COLUMNS += ["picture_height", "picture_width"]


@dataclass(frozen=True)
class Stored:
    """What a copy that stores its rows knows of their recipe."""

    digests: dict[str, str]
    """Of the options that chose the rows, to tell whether a load gives the same ones."""
    tables: list[str] = field(default_factory=list)
    """The recipe's fields that are Parquet files in `ROWS`."""
    facts: Any = None
    """The recipe's field of that name, as `stored_rows.encoded` gives it."""
    overrides: Any = None
    """Likewise, the recipe's fields to which the source's files gave other values than the rows do."""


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
    rows_by: str | None = None
    """The column whose values take the place of files in `rows`, where options change a row's files."""
    needs: list[str] = field(default_factory=list)
    """What a reader must know of: `shards`, `cells`, `queries` or `bare_urls`."""
    stored: Stored | None = None
    """Without it, the dataset's function finds the rows in the folder `data`."""

    def text(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n"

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
            if (version := fields.pop("version")) not in range(1, VERSION + 1):
                raise MetadataError(later_version(f"{path}: the copy", version, VERSION))
            if fields.get("stored") is not None:
                fields["stored"] = Stored(**fields["stored"])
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
