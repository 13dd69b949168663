"""Finds out what each source file holds, without reading those that are known and untouched."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from zoo._processes.progress import Progress
from zoo._processes.team import Team
from zoo._stored.digest import digest_of
from zoo._stored.results import COMMIT_SECONDS, JournalLine, Results
from zoo_core import DecodeError
from zoo_kit import files
from zoo_kit.readers import opening

_RECORD = "contents"
_FILES_AT_ONCE = 32

Known = dict[str, tuple[str | None, str]]
"""By the digest of a file's name, the stamp that it had, and the hash of its content then."""


@dataclass
class Contents:
    """The contents of the files that a run reads, by names that do not depend on their root."""

    results: Results
    errors: dict[str, DecodeError] = field(default_factory=dict)
    """Why some files cannot be read. Those keep their last hash, as they may well come back."""
    _known: Known = field(default_factory=dict)
    _needed: Known = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, record in self.results.records.items():
            if name.startswith(_RECORD):
                self._known.update(record.value)

    def __getitem__(self, name: str) -> str | None:
        return self._needed.get(digest_of(name), (None, None))[1]

    def find(self, paths: Mapping[str, str], team: Team, progress: Progress) -> None:
        """Bring files up to date, given their paths by name. The ranks share the work."""
        own = dict(list(paths.items())[team.rank :: team.size])
        for found, errors in team.gather(self._of_files(own, team, progress)):
            self._needed.update(found)
            self.errors.update(errors)

    def _of_files(
        self, paths: dict[str, str], team: Team, progress: Progress
    ) -> tuple[Known, dict[str, DecodeError]]:
        found: Known = {}
        changed: list[tuple[str, str | None]] = []
        for name, fingerprint in zip(paths, files.fingerprints(list(paths.values()))):
            stamp = fingerprint.stamp if fingerprint and fingerprint.is_reliable else None
            key = digest_of(name)
            if stamp and files.is_url(paths[name]):  # Hashing it would fetch it twice.
                found[key] = stamp, stamp
                continue
            if key in self._known:
                found[key] = self._known[key]
            if not stamp or key not in found or found[key][0] != stamp:
                changed.append((name, stamp))

        errors = {}
        new: Known = {}
        last_commit = time.monotonic()
        for start in range(0, len(changed), _FILES_AT_ONCE):
            progress(start, len(changed))
            chunk = changed[start : start + _FILES_AT_ONCE]
            hashes = files.each(_content, [paths[name] for name, _ in chunk], threads=True)
            for (name, stamp), content in zip(chunk, hashes):
                if isinstance(content, DecodeError):
                    errors[name] = content
                else:
                    new[digest_of(name)] = found[digest_of(name)] = stamp, content
            is_last = start + _FILES_AT_ONCE >= len(changed)
            if new and (is_last or time.monotonic() - last_commit > COMMIT_SECONDS):
                self.results.add(f"{_RECORD} {digest_of(repr(new))}", new, {})
                new, last_commit = {}, time.monotonic()
            team.stop_if_another_failed()
        return found, errors

    def record(self) -> JournalLine:
        """The journal's line for all files of this run."""
        return JournalLine(_RECORD, "", [], [], {}, self._needed)


def _content(path: str) -> str | DecodeError:
    try:
        with opening(path):
            return files.content_hash(path)
    except DecodeError as error:
        return error
