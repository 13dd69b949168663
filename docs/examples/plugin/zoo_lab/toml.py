"""A label loader for TOML files with a `[[clips]]` table for each row."""

import tomllib

import pandas as pd
import zoo


def load(path: str) -> pd.DataFrame:
    with open(path, "rb") as file:
        document = tomllib.load(file)
    if "clips" not in document:
        raise zoo.MetadataError(f"{path}: there is no [[clips]] table")
    return pd.DataFrame(document["clips"])
