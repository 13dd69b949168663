"""Takes the credentials out of the URLs that a copy stores."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from zoo_core._errors import without_secrets
from zoo_kit import files

_URL = re.compile(
    r"""[A-Za-z][A-Za-z0-9+.-]+://[^\s"'<>|]*?(?=[,;][^=&]*(?:[,;\s]|$)|[\s"'<>|]|$)"""
)


@dataclass(frozen=True)
class Secrets:
    """The queries with which the source's files were fetched. Any part of those may be a secret."""

    queries: frozenset[str] = frozenset()

    @classmethod
    def of(cls, paths: Iterable[str]) -> "Secrets":
        queries = {path.partition("?")[2] for path in paths if files.is_url(path)}
        return cls(frozenset(queries - {""}))

    def removed_from(self, text: str) -> str:
        """Other URLs, such as that of a clip's web page, keep the parameters that are no secret."""
        if "://" not in text:
            return text
        if files.is_url(text) and text.partition("?")[2] in self.queries:
            return without_secrets(text.partition("?")[0])
        if files.is_url(text) and not re.search(r"\?.*\s", text):  # Its name may hold spaces.
            return self._public(text)
        return _URL.sub(lambda match: self._public(match[0]), text)

    def _public(self, url: str) -> str:
        base, _, query = url.partition("?")
        if query in self.queries or not (query and files.is_http(url.lower())):
            return without_secrets(url)
        scheme, _, rest = without_secrets(base).partition("://")
        return files.without_credentials(f"{scheme.lower()}://{rest}?{query}")
