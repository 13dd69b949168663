"""The layout of a prepared copy: where each file goes, and the manifest that describes them."""

import hashlib
import json
import posixpath
from dataclasses import asdict, dataclass, field
from typing import Any

from zoo._stored.tables import reading
from zoo_core import MetadataError
from zoo_core._errors import later_version
from zoo_kit import files, media
from zoo_kit.text import read_bytes

VERSION = 4
"""Version 2 added `rows`, 3 `needs`, and 4 `stored` and `rows_by`."""
MANIFEST, FILES, TABLE = "zoo-prepared.json", "files.csv", "table.csv"
DATA, CONVERTED, OPTIONS, ROWS = FOLDERS = "data", "converted", "options", "rows"
ROWS_IN_MEMORY = f"{OPTIONS}/metadata.rows"
"""JSON of a `metadata` that was no file: a list of dicts, or a DataFrame's columns by name."""
SHARDS = "zoo-shards.json"
"""A mirror has plain files in place of shards. This file in `data` holds what the shards said."""
FILE_COLUMNS = ["path", "source", "frames", "fps", "height", "width"]
FILE_COLUMNS += ["picture_height", "picture_width"]

_COPIED_UNCHANGED = (*media.STILL, *media.SOUND, *media.TENSORS)


def is_encoded(path: str) -> bool:
    """Whether a media file becomes an MP4. Images, audio and tensors are copied."""
    return not media.is_a(files.name(path), _COPIED_UNCHANGED)


def stored_shards(
    folder: str, file_names: list[str]
) -> tuple[list[str], dict[str, list[Any]], list[str]] | None:
    """Return the shards' names, their cells by column, and the columns of members, if it is a copy.

    Parquet files stay in the copy, so they have no cells here.
    """
    if SHARDS not in file_names:
        return None
    path = files.join(folder, SHARDS)
    with reading(path):
        content = json.loads(read_bytes(path))
        cells = {name: list(column) for name, column in content.get("rows", {}).items()}
        return content["shards"], cells, content.get("files", [])


@dataclass(frozen=True)
class Copy:
    """Maps the paths of a source to those of its copy.

    Files keep their names under `data/`. A video whose name did not end in `.mp4`, and any file
    from outside the source, is under `converted/`.
    """

    root: str
    source: str
    recoded_columns: tuple[str, ...] = ()
    """The columns of aligned fields whose videos are encoded. Other fields' files are unchanged."""
    by_query: bool = False
    """Whether it has files whose URLs differ only in their queries."""
    bare_urls: bool = False
    """Whether a URL names its file without its query, or with `by_query` without its credentials."""

    @property
    def data(self) -> str:
        return files.join(self.root, DATA)

    def relative(self, path: str) -> str | None:
        """Return a path relative to the source or to the copy. It may start with `..`."""
        for base in sorted((self.data, self.root, self.source), key=len, reverse=True):
            inside = files.relative(path, base)
            if inside is not None:
                return posixpath.normpath(inside)
        return None

    def name_of(self, path: str, *, encoded: bool | None = None) -> str:
        """Return where a file is in the copy, relative to its root."""
        converted = files.relative(path, files.join(self.root, CONVERTED))
        if converted is not None:
            return f"{CONVERTED}/{converted}"
        if encoded is None:
            encoded = is_encoded(path)
        ending = ".mp4" if encoded else ""
        name = self.relative(path)
        if self.bare_urls and name is None and files.is_url(path):
            path = files.without_credentials(path if self.by_query else path.partition("?")[0])
        if name is None or (self.by_query and "?" in files.without_signature(path)):
            return self._outside(path, files.name(path), ending)
        if name.startswith("../"):
            whole = posixpath.normpath(f"{self.source}/{name}")
            return self._outside(whole, files.name(path), ending)
        if files.is_a_cell(name):  # In `data/`, the table itself has the name of the cell's folder.
            return f"{CONVERTED}/{DATA}/{name}".removesuffix(ending) + ending
        if name.lower().endswith(ending):
            return f"{DATA}/{name}"
        return f"{CONVERTED}/{DATA}/{name}".removesuffix("/.") + ending

    def _outside(self, path: str, name: str, ending: str) -> str:
        path = files.without_signature(path) if self.by_query else files.as_stored(path)
        folder = hashlib.sha256(path.encode()).hexdigest()[:16]
        return f"{CONVERTED}/outside/{folder}/{name.removesuffix(ending)}{ending}"

    def recodes(self, column: str, path: str) -> bool:
        """Whether an aligned field's file is encoded.

        A folder stays one, because its frames are aligned by index and a video's by time.
        """
        return column in self.recoded_columns and media.is_a(files.name(path), media.VIDEO)

    def in_mirror(self, path: str) -> str:
        """Return the path in `data/` that keeps the original name of a converted file."""
        inside = files.relative(path, files.join(self.root, f"{CONVERTED}/{DATA}"))
        return files.join(self.data, inside.removesuffix(".mp4")) if inside else path

    def name_for(self, path: str, column: str | None) -> str:
        """Like `name_of`, for the file of an aligned field's `column`, or with `None` for media."""
        if column is None:
            return self.name_of(path)
        return self.name_of(path, encoded=self.recodes(column, path))

    def locate(self, path: str, column: str | None = None) -> str:
        return files.join(self.root, self.name_for(path, column)) if path else path


@dataclass(frozen=True)
class StoredRecipe:
    """What a copy that stores its rows knows of their recipe."""

    digests: dict[str, str]
    """The digests of the options that chose the rows, to tell whether a load gives the same ones."""
    tables: list[str] = field(default_factory=list)
    """The recipe's attributes that are Parquet files in `rows/`."""
    facts: Any = None
    """The recipe's `facts`, as `tables.encoded` gives them."""
    overrides: Any = None
    """The recipe's plain attributes that `from_rows` does not reproduce, encoded in the same way."""


@dataclass(frozen=True)
class Manifest:
    dataset: str
    source: str
    options: dict[str, Any]
    """The dataset's options that chose the rows. `zoo.load` uses them again."""
    option_files: dict[str, str | list[str]]
    """The options that name files, with where those files are in the copy."""
    settings: dict[str, Any]
    """What shaped the videos. `prepare` runs again on a folder only with the same settings."""
    classes: list[str] | None = None
    complete: bool = False
    unreadable: list[dict[str, str]] = field(default_factory=list)
    rows: dict[str, list[int]] = field(default_factory=dict)
    """For files that have only some of their rows in the copy: which ones, counted from 0."""
    rows_by: str | None = None
    """A column whose values are the keys of `rows`, where options can change a row's files."""
    needs: list[str] = field(default_factory=list)
    """What a reader must support: `shards`, `cells`, `queries` or `bare_urls`."""
    stored: StoredRecipe | None = None
    """Without it, the dataset's function finds the rows in the folder `data`."""

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1).encode() + b"\n"

    @classmethod
    def under(cls, root: str) -> "Manifest | None":
        """Read the manifest of `root`, or return `None` if that is no prepared copy."""
        path = files.join(root, MANIFEST)
        try:
            if files.is_unreadable(root) or not files.exists(path):
                return None
        except files.AccessDenied:
            return None
        with reading(path):
            fields = json.loads(read_bytes(path))
            version = fields.pop("version")
            if version not in range(1, VERSION + 1):
                raise MetadataError(later_version(f"{path}: the copy", version, VERSION))
            if fields.get("stored") is not None:
                fields["stored"] = StoredRecipe(**fields["stored"])
            return cls(**fields)
