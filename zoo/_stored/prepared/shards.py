"""A copy has plain files in place of shards, and one file that holds what the shards said."""

import json
from typing import Any

from zoo_core import MetadataError
from zoo_kit import files, text

IN_A_COPY = "zoo-shards.json"


def stored_shards(
    folder: str, file_names: list[str]
) -> tuple[list[str], dict[str, list[Any]], list[str]] | None:
    """Return the shards' names, their cells by column, and the columns of members, if it is a copy.

    Parquet files stay in the copy, so they have no cells here.
    """
    if IN_A_COPY not in file_names:
        return None
    path = files.join(folder, IN_A_COPY)
    try:
        content = json.loads(text.read_bytes(path))
        cells = {name: list(column) for name, column in content.get("rows", {}).items()}
        return content["shards"], cells, content.get("files", [])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MetadataError(f"{path}: it is damaged ({error!r:.200}); run prepare again") from None
