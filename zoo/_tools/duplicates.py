"""Finds the files that repeat another byte for byte, and whose rows can be dropped without loss."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from zoo._clip.opener import Opener
from zoo._dataset.dataset import Dataset
from zoo._processes import parallel
from zoo._rows.problems import Problem, problem_with
from zoo._sample.conversation import conversation_column
from zoo._tools.leaks import Use
from zoo_core import ZooError
from zoo_kit import files


def duplicates(
    uses: dict[str, list[Use]],
    checked: set[str],
    datasets: Mapping[str, Dataset],
    precedence: Sequence[str],
    runner: parallel.Runner,
) -> Iterator[Problem]:
    """Report the `checked` copies. Of each set, that of the first split in `precedence` is kept.

    Only a row's first file stands for it. Within a split, a row repeats another only if its other
    files and its segment do too. Conversations never do, as many are about one picture.
    """
    opener = next(iter(datasets.values())).builder.pipeline.opener
    digests = _digests(list(uses), opener, runner)
    files_of = _files_by_row(uses) if digests else {}

    def contents(path: str) -> set[tuple[object, ...]]:
        found: set[tuple[object, ...]] = set()
        for use in uses[path]:
            own_files = (digests.get(x, x) for x in files_of.get(use, [path]))
            found.add((_segment(datasets[use.split], use.row), *own_files))
        return found

    groups = defaultdict(list)
    for path, digest in digests.items():
        if all(files_of.get(use, [path])[0] == path for use in uses[path]):
            groups[digest].append(path)
    splits = {path: uses[path][0].split for path in digests}
    rank = {split: position for position, split in enumerate(precedence)}
    with_turns = {split for split, x in datasets.items() if conversation_column(x.builder)}
    for group in groups.values():
        kept, *copies = sorted(group, key=lambda p: (p in checked, rank.get(splits[p], 0), p))
        for path in checked.intersection(copies):
            cause = f"it has the same bytes as {kept}"
            if splits[kept] != splits[path] and splits[kept] in rank:
                cause += f", which is in the split {splits[kept]}"
            elif splits[path] in with_turns or not contents(path) <= contents(kept):
                continue
            yield problem_with(path, "duplicate", cause)


def _segment(dataset: Dataset, row: int | None) -> int:
    """Return the hash of the part of its files that a row shows, which is 0 for all."""
    if row is None:
        return 0
    return int(dataset.ids.hashes(dataset.rows.take([row]))[0, 0])


def _files_by_row(uses: dict[str, list[Use]]) -> dict[Use, list[str]]:
    found = defaultdict(list)
    for path, rows in uses.items():
        for use in dict.fromkeys(rows):
            if use.row is not None:
                found[use].append(path)
    return found


def _digests(paths: list[str], opener: Opener, runner: parallel.Runner) -> dict[str, str]:
    """Hash the files that have the size of another."""
    with opener.access():
        fingerprints = files.fingerprints(paths)
    sizes = {path: x.size for path, x in zip(paths, fingerprints) if x and x.size}
    counts = Counter(sizes.values())
    alike = [path for path, size in sizes.items() if counts[size] > 1]
    hashes = runner.map(partial(_content_hash, opener), alike) if alike else []
    return {path: digest for path, digest in zip(alike, hashes) if isinstance(digest, str)}


def _content_hash(opener: Opener, path: str) -> str | None:
    try:
        with opener.access():
            return files.content_hash(path)
    except (OSError, ZooError):  # Examining the file has reported this already.
        return None
