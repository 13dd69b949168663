"""A root that names some files of a folder: `train-{000..127}.tar`, or `*.tar`."""

import math
import os
import re
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from zoo_kit.errors import RootError
from zoo_kit.files._access import current_access
from zoo_kit.files._archives.members import Fault
from zoo_kit.files._lookup import walk
from zoo_kit.files._many import exist
from zoo_kit.files._paths import is_http, join, split_query

_MOST_NAMES = 10**6
_FORM = re.compile(
    r"(?P<folder>[^{*]*)/(?P<names>[^/{*]*[{*].*\.(?:tar|zip|parquet|gz|tgz)}?)",
    re.IGNORECASE,
)


class Pattern(NamedTuple):
    folder: str
    text: str

    @classmethod
    def of(cls, path: str) -> "Pattern | None":
        """A name that exists is no pattern, whatever it holds."""
        base, query = split_query(path)
        match = _FORM.fullmatch(base)
        if not match or os.path.exists(path):
            return None
        text = unquote(match["names"]) if is_http(path) else match["names"]
        return cls((match["folder"] or "/") + query, text)

    def names(self) -> list[str]:
        """Those that exist, relative to the folder and in the pattern's order."""
        from braceexpand import braceexpand

        whole = f"{split_query(self.folder)[0]}/{self.text}"
        counts = [
            abs(int(a) - int(b)) + 1 for a, b in re.findall(r"{(-?\d+)\.\.(-?\d+)", self.text)
        ]
        counts += [choices.count(",") + 1 for choices in re.findall(r"{([^{}]*)}", self.text)]
        if math.prod(counts) > _MOST_NAMES:
            raise RootError(f"{whole} names more than {_MOST_NAMES:,} files, which is the limit")
        try:
            names = list(dict.fromkeys(braceexpand(self.text, escape=False)))
        except ValueError:
            raise RootError(f"{whole}: its braces do not match") from None
        if "*" in self.text:
            there = [x for x in walk(self.folder) if x.count("/") == self.text.count("/")]
            found = names = [x for x in there if any(fnmatchcase(x, glob) for glob in names)]
        else:
            are_there = exist([join(self.folder, name) for name in names])
            found = [name for name, is_there in zip(names, are_there) if is_there]
        if not found:
            raise RootError(f"the root {whole} does not exist: it matches no file")
        absent = set(names) - set(found)
        fault = Fault("missing", "the shard does not exist")
        current_access().faults.update((join(self.folder, name), fault) for name in absent)
        return found
