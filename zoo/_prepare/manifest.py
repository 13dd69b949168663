"""The files that describe a prepared copy."""

import io
import json
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from zoo_core import MetadataError
from zoo_plugins import _storage as storage
from zoo_plugins._strings import TEXT
from zoo_plugins.labels._text import read_bytes

VERSION = 1
MANIFEST, FILES, TABLE, OPTIONS = "zoo-prepared.json", "files.csv", "table.csv", "options"
FILE_COLUMNS = [
    "path",
    "source",
    "frames",
    "fps",
    "height",
    "width",
    "picture_height",
    "picture_width",
]


@dataclass(frozen=True)
class Manifest:
    dataset: str
    source: str
    options: dict[str, Any]
    """The dataset's options that chose the rows. `zoo.load` uses them again."""
    option_files: dict[str, str]
    """Those that name a file, with where that is in the copy."""
    settings: dict[str, Any]
    """All that shaped the videos. A run goes on from another only if these are the same."""
    classes: list[str] | None = None
    complete: bool = False
    unreadable: list[dict[str, str]] = field(default_factory=list)

    def text(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n"

    @classmethod
    def under(cls, root: str) -> "Manifest | None":
        path = storage.join(root, MANIFEST)
        try:
            if not storage.exists(path):
                return None
        except MetadataError as error:
            if "access is denied" in str(error):  # Some servers say so of every absent file.
                return None
            raise
        try:
            fields = json.loads(read_bytes(path))
            if (version := fields.pop("version")) != VERSION:
                raise MetadataError(
                    f"{path}: the copy has format version {version}, and this release reads "
                    f"version {VERSION}; upgrade video-zoo"
                )
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise MetadataError(
                f"{path}: it is damaged ({error!r}); prepare the copy again"
            ) from None


def read_files(root: str) -> pd.DataFrame:
    path = storage.join(root, FILES)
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
