"""The members of WebDataset shards. Those that share a name up to its first dot are one group.

All members of all shards are grouped at once, in Arrow and NumPy, as there may be millions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from zoo._rows.table import Numbers
from zoo.layouts._folder import Folder, video_extensions
from zoo_kit import files, media, tables, text

TEXTS = {"txt": "caption", "cls": "label", "json": "json"}
_NO_SAMPLE = rf"{files.HIDDEN}|^__[^/]*__/|(?:^|/)[^/.]*$"


class Members:
    """Those of some shards, with names that are relative to the root."""

    def __init__(self, root: Folder, shards: Sequence[str]) -> None:
        self.root = root
        paths = [root.locate(shard) for shard in shards]
        files.index_all(paths)
        parts = files.each(files.members_in, paths)
        self.cut_shards = [n for n, part in enumerate(parts) if part.is_cut_off]
        owners = np.repeat(np.arange(len(parts)), [len(part.table) for part in parts])
        table = pa.concat_tables(part.table for part in parts).append_column("shard", [owners])
        table = table.combine_chunks()
        if pc.any(is_no_sample := _matches(table["name"], _NO_SAMPLE)).as_py():
            table = table.filter(pc.invert(is_no_sample))
        self.shards, self.starts = (table[x].to_numpy() for x in ("shard", "start"))
        self._texts = table["text"]
        prefixes = tables.strings(["" if shard == "." else f"{shard}/" for shard in shards])
        nothing = pa.scalar("", pa.large_string())
        self.names = pc.binary_join_element_wise(prefixes.take(self.shards), table["name"], nothing)
        keys, suffixes = _keys_and_suffixes(self.names)
        self.groups, _ = _numbered(keys)
        self.kinds, spellings = _numbered(pc.utf8_lower(suffixes))
        self.suffixes: list[str] = spellings.to_pylist()

    def are(self, endings: tuple[str, ...]) -> NDArray[np.bool_]:
        by_suffix = np.array([media.is_a(f".{x}", endings) for x in self.suffixes], bool)
        by_member: NDArray[np.bool_] = by_suffix[self.kinds]
        return by_member

    @property
    def are_texts(self) -> NDArray[np.bool_]:
        return self.are(tuple(f".{ending}" for ending in TEXTS))

    def path(self, member: int) -> str:
        return self.root.locate(self.names[member].as_py())

    def texts(self, members: Numbers) -> pa.ChunkedArray:
        """Plain UTF-8 comes from the index. Anything else is read as a file of text would be."""
        data = self._texts.take(members)
        try:
            texts = data.cast(pa.large_string())
            is_odd = _matches(texts, "[\\x00\r\ufeff]").fill_null(True).to_numpy()
        except pa.ArrowInvalid:
            texts, is_odd = tables.strings([""] * len(members)), np.ones(len(members), bool)
        with text.reading() as encoding:
            if len(odd := np.flatnonzero(is_odd | bool(encoding))):
                held = dict(zip(map(self.path, members[odd]), data.take(odd).to_pylist()))

                def read(path: str) -> str:
                    content = held[path]
                    return text.read_text(path) if content is None else text.as_text(path, content)

                found = files.each(read, list(held))
                mask = pa.array(is_odd | bool(encoding))
                texts = pc.replace_with_mask(texts, mask, pa.array(found, pa.large_string()))
        return pc.utf8_trim_whitespace(texts)


def _matches(names: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(names, pattern, ignore_case=True)


def _numbered(values: pa.ChunkedArray) -> tuple[Numbers, Any]:
    coded = values.combine_chunks().dictionary_encode()
    return coded.indices.to_numpy().astype(np.int64), coded.dictionary


def _split(names: pa.ChunkedArray, mark: str, *, reverse: bool = False) -> list[pa.ChunkedArray]:
    halves = pc.split_pattern(names, mark, max_splits=1, reverse=reverse)
    return [pc.list_element(halves, 0), pc.list_element(halves, 1)]


def _keys_and_suffixes(names: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """`v1.2.mp4` beside `v1.2.txt` has a dot in its name, unless it is needed as the media of `v1.txt`."""
    slash = pa.scalar("/", pa.large_string())
    folders, lasts = _split(pc.binary_join_element_wise(slash, names, slash), "/", reverse=True)
    firsts, suffixes = _split(lasts, ".")
    keys = pc.binary_join_element_wise(folders, firsts, slash)
    is_dotted_text = _matches(suffixes, rf"\.(?:{'|'.join(TEXTS)})$")
    if not pc.any(is_dotted_text).as_py():
        return [keys, suffixes]
    stems, endings = _split(pc.binary_join_element_wise(folders, lasts, slash), ".", reverse=True)
    is_video = pc.is_in(pc.utf8_lower(endings), pa.array([x[1:] for x in video_extensions()]))
    pairs = stems.filter(pc.and_(is_video, pc.is_in(stems, stems.filter(is_dotted_text))))
    plain = pc.equal(suffixes, endings)
    with_text = keys.filter(pc.is_in(pc.utf8_lower(suffixes), pa.array(list(TEXTS))))
    with_text = with_text.filter(
        pc.invert(pc.is_in(with_text, keys.filter(pc.and_(plain, is_video))))
    )
    is_whole = pc.and_not(pc.is_in(stems, pairs), pc.is_in(keys, with_text))
    return [pc.if_else(is_whole, stems, keys), pc.if_else(is_whole, endings, suffixes)]


def described(members: Members) -> float:
    """The share of the media that have a caption, a label or JSON beside them."""
    of_media = members.groups[members.are((*video_extensions(), *media.ANY))]
    return (
        float(np.isin(of_media, members.groups[members.are_texts]).mean()) if len(of_media) else 0
    )
