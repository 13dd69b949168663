"""Class names and their ids, and the files that list them. The clips on disk never change an id."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from itertools import chain, zip_longest
from numbers import Real
from typing import Any

from zoo.layouts._find import other_tables
from zoo.layouts._folder import Folder
from zoo.layouts._splits import is_only_a_split
from zoo.layouts._table import Table
from zoo_core import MetadataError, OptionError
from zoo_kit import check, files, media, parquet, text, workbook
from zoo_kit.cells import plain
from zoo_kit.errors import suggestion, warn
from zoo_kit.files import PathLike
from zoo_kit.tables import PATH_COLUMNS, TEXT, column_option, renaming

LABEL_COLUMNS = ("label", "class", "label_name", "class_name")
"""These name labels in any table. `category`, `action` and the like may mean something else."""

Pairs = list[tuple[Any, Any]]

_MOST_CLASSES, _MOST_COLUMNS, _LONGEST_TITLE = 10**6, 50, 5
_ID = r"[0-9]{1,9}(?:\.0+)?"
_NUMBERED_LINES = (
    re.compile(rf"(?P<name>.*[^\s:,;=|])[\s:,;=|]++(?P<id>{_ID}),?"),
    re.compile(rf"(?P<id>{_ID})(?:[.)]|\s+-)?[\s:,;=|]++(?P<name>.+)"),
)
_WRAPPERS = (
    "categories", "idx_to_class", "id2label", "label2id", "class_to_idx", "classes", "class_names",
    "labels", "names",
)  # fmt: skip
_ID_COLUMNS = (
    "classid", "labelid", "categoryid", "id", "index", "idx", "label", "class", "number", "target",
)  # fmt: skip
_NAME_COLUMNS = ("classname", "labelname", "name", "displayname", "label", "class", "category")
_COUNT_COLUMNS = ("count", "total", "frequency", "videos", "clips", "samples")
_HEADING = re.compile(r"(class(es)?|labels?|category|categories|names?|id|idx|index){1,4}")
_CSV_HEADING = re.compile(
    r"action|activity|emotion|gesture|verb|description|value|0|n[or]|number|.*(name|label|class|type)s?"
)
"""A CSV usually has a header, so more words count as one there."""


def _plain(name: str) -> str:
    """Return the spelling that `hurling (sport)`, `hurling_sport` and `hurling_-sport-` share."""
    name = unicodedata.normalize("NFC", name)
    return plain(name) or name


def class_column(table: Table) -> str | None:
    """Find the labels in a table of known classes. Those check its cells, so more names will do."""
    return table.find(*LABEL_COLUMNS, "label_id", "class_id", "category", "action", "target", "id")


def parent_folders(table: Table) -> list[str]:
    """For each row, the name of the folder that its file is in."""
    column = table.find(*PATH_COLUMNS)
    paths = table.rows[column].tolist() if column else [""] * len(table)
    return [str(path).rpartition("/")[0].rpartition("/")[2] for path in paths]


class ClassMap:
    """Class names and their ids, from the names in order or from a mapping of names to ids."""

    def __init__(self, classes: Sequence[str] | Mapping[str, int]) -> None:
        ids = classes if isinstance(classes, Mapping) else {x: n for n, x in enumerate(classes)}
        if not ids or len(ids) < len(classes):
            raise OptionError("a ClassMap needs some classes, and each name only once")
        self.names = [""] * (max(ids.values()) + 1)
        self._exact = dict(ids)
        self._was_counted_from_one = False
        self._has_fixed_ids = False
        self._ids: dict[str, int | None] = {}
        for name, number in ids.items():
            self.names[number] = self.names[number] or name
            clash = self._ids.get(_plain(name), number) != number
            self._ids[_plain(name)] = None if clash else number

    @staticmethod
    def read(root: Folder, classmap: PathLike | Mapping[Any, Any] | Sequence[str]) -> "ClassMap":
        """Read the option `classmap`: a mapping, names in order, or a file of either."""
        if isinstance(classmap, Mapping):
            return ClassMap(_ids_by_name(list(classmap.items()), OptionError, "classmap"))
        if isinstance(classmap, list | tuple) and all(isinstance(x, str) for x in classmap):
            return ClassMap(classmap)
        if not isinstance(classmap, str | os.PathLike):
            raise OptionError(f"classmap must be a file, a mapping or names, not {classmap!r}")
        path = root.option_file("classmap", classmap)
        ids = _ids_by_name(_pairs_in(path), MetadataError, path)
        numbers = set(ids.values())
        if numbers != set(range(1, len(numbers) + 1)):
            return ClassMap(ids)
        warn(
            f"{path} counts its classes from 1, and labels count from 0, so each id is one lower; "
            "to keep other ids, give classmap= a mapping"
        )
        classes = ClassMap({name: number - 1 for name, number in ids.items()})
        classes._was_counted_from_one = True
        return classes

    @staticmethod
    def in_package(package: str | None, name: str) -> "ClassMap":
        """Read a file that a package ships, with a name on each line."""
        return ClassMap((resources.files(package or "") / name).read_text("utf-8").splitlines())

    @staticmethod
    def in_schema(table: Table, column: str) -> "ClassMap | None":
        """Read the names of a column's ids, which Hugging Face stores in a Parquet file's schema."""
        path = table.parts()[0].path
        if not path.lower().endswith(".parquet") or table.rows[column].dtype == TEXT:
            return None
        names = parquet.class_names(path, column_option().given.get(column, column))
        if not names:
            return None
        classes = ClassMap({name: number for number, name in enumerate(names)})
        classes._has_fixed_ids = True
        return classes

    def id_of(self, name: str) -> int | None:
        return self._exact[name] if name in self._exact else self._ids.get(_plain(name))

    def ids_in(self, table: Table) -> list[int]:
        """Return each row's id, from its name or id. An empty cell, or no such column, gives -1."""
        column = class_column(table)
        if column is None:
            return [-1] * len(table)
        cells: list[str] = table.rows[column].astype(TEXT).fillna("").tolist()
        ids, numbers = {}, {}
        for cell in dict.fromkeys(cells):
            is_a_number = re.fullmatch(r"[0-9]{1,18}(\.0)?", cell)
            known = None if is_a_number and self._has_fixed_ids else self.id_of(cell)
            if cell in ("", "-1"):
                ids[cell] = -1
            elif known is not None:
                ids[cell] = known
            elif is_a_number:
                numbers[cell] = int(float(cell))
            else:
                raise table.error(cells.index(cell), self._unknown(cell))
        first = self._first_id(table, cells, numbers)
        last = len(self.names) - 1 + first
        for cell, number in numbers.items():
            if number > last:
                cause = f"there is no class {number}: the ids go from {first} to {last}"
                raise table.error(cells.index(cell), f"{cause}; classmap= gives other classes")
            ids[cell] = number - first
        # Once one number is an id, the others may be ids too, though classes have them as names.
        for cell, number in ids.items() if numbers else ():
            if _as_id(cell) not in (None, number + first):
                cause = (
                    f"{cell!r} could be a class's name or an id, since {min(numbers)!r} is no name; "
                    "write the names of classmap in every row, or in a column label_name"
                )
                raise table.error(cells.index(cell), cause)
        return [ids[cell] for cell in cells]

    def _first_id(self, table: Table, cells: list[str], numbers: dict[str, int]) -> int:
        """Find whether a table counts from 0 or from 1. Class folders in its paths show it best."""
        if self._has_fixed_ids or min(numbers.values(), default=0) == 0:
            return 0
        pairs = set(zip(parent_folders(table), cells))
        known = ((numbers[cell], self.id_of(folder)) for folder, cell in pairs if cell in numbers)
        gaps = {number - ours for number, ours in known if ours is not None}
        if gaps not in ({0}, {1}):
            # A split may lack the first class or the last, which the lists of the others then show.
            used = {*numbers.values(), *_ids_of_other_splits(table)}
            ends_one_higher = max(used) == len(self.names) < 2 * len(used)
            is_from_one = min(used) > 0 and (self._was_counted_from_one or ends_one_higher)
            gaps = {1} if is_from_one else {0}
        if gaps == {1} and not self._was_counted_from_one:
            warn(
                f"{table.path} counts its classes from 1, and labels count from 0, so each id is "
                "one lower; a classmap= mapping with the list's ids keeps them"
            )
        return gaps.pop()

    def ids_by_folder(self, folder: Folder, clips: list[str]) -> list[int]:
        """Return each clip's id, from its top folder under `folder`. A clip in no folder gives -1."""
        tops = [name.rpartition("/")[0].partition("/")[0] for name in clips]
        ids = {"": -1}
        for name in sorted(set(tops) - {""}):
            number = self.id_of(name)
            if number is None:
                raise MetadataError(f"{folder.locate(name)}: the folder {self._unknown(name)}")
            ids[name] = number
        return [ids[name] for name in tops]

    def _unknown(self, name: str) -> str:
        return (
            f"{name!r} is not a class{suggestion(name, self.names)}; "
            "for other classes, pass classmap= with their names and ids"
        )

    def chosen(self, classes: int | str | Iterable[str]) -> list[int]:
        """The ids below a count, or those of some names."""
        if not isinstance(classes, Iterable):
            return list(range(min(check.integer("classes", classes), len(self.names))))
        ids = []
        for name in [classes] if isinstance(classes, str) else classes:
            number = self.id_of(str(name))
            if number is None:
                raise OptionError(f"classes: {check.unknown('class', name, self.names)}")
            ids.append(number)
        return ids


def _ids_of_other_splits(table: Table) -> set[int]:
    ids: set[int] = set()
    for other in other_tables(table):
        column = other.find(str(class_column(table)))
        if column is None:
            continue
        cells = other.rows[column].explode().astype(TEXT).unique()
        if len(cells) > 1:  # A test list may have a placeholder in every row.
            ids.update(number for number in map(_as_id, cells) if number is not None)
    return ids


def class_folders(clips: list[str]) -> list[str] | None:
    """Each clip's top folder, below any that are splits or hold everything. `None` if one has none."""
    above = [clip.split("/")[:-1] for clip in clips]
    while above and all(len(folders) > 1 for folders in above):
        tops = {folders[0] for folders in above}
        if len(tops) > 1 and not all(map(is_only_a_split, tops)):
            break
        above = [folders[1:] for folders in above]
    if not all(above) or all(map(is_only_a_split, {folders[0] for folders in above})):
        return None
    return [folders[0] for folders in above]


def _ids_by_name(pairs: Pairs, error: type[Exception], source: str) -> dict[str, int]:
    if not pairs:
        raise error(f"{source}: there is no class in it")
    firsts, lasts = (sum(_as_id(cell) is not None for cell in cells) for cells in zip(*pairs))
    if firsts > lasts:
        pairs = [(name, number) for number, name in pairs]
    ids: dict[str, int] = {}
    for name, cell in pairs:
        number = _as_id(cell)
        if number is None:
            cause = f"the id of {name!r:.80} must be an integer from 0 up, not {cell!r:.80}"
            raise error(f"{source}: {cause}")
        if name is None or isinstance(name, list | dict):
            raise error(f"{source}: the name of class {number} must be text, not {name!r:.80}")
        if ids.setdefault(str(name).strip('"'), number) != number:
            raise error(f"{source}: {name!r} has two ids")
    return ids


def _as_id(cell: Any) -> int | None:
    if isinstance(cell, bool) or not isinstance(cell, Real | str):
        return None
    digits = str(cell).strip()
    number = int(float(digits)) if re.fullmatch(_ID, digits) else _MOST_CLASSES
    return number if number < _MOST_CLASSES else None


def _pairs_in(path: str) -> Pairs:
    name = files.name(path)
    if media.is_a(name, workbook.EXTENSIONS):
        return _from_text(path, workbook.as_csv(path), is_csv=True)
    if media.is_a(name, (".jsonl", ".ndjson", ".parquet", *workbook.OTHER_FORMATS)):
        with renaming(None):
            rows = Table.read(path).rows
        return _from_rows(path, list(rows.columns), rows.to_numpy(object).tolist())
    content = text.read_text(path)
    if media.is_a(name, (".json",)) or re.match(r'\s*(\{|\[\s*["{\[])', content):
        return _from_json(path, content)
    return _from_text(path, content, is_csv=media.is_a(name, (".csv", ".tsv")))


def _from_json(path: str, content: str) -> Pairs:
    def as_dict(members: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in members:
            if key in found and found[key] != value:
                raise MetadataError(f"{path}: {key!r} is there twice, with two ids or names")
            found[key] = value
        return found

    value = text.as_json(path, content, object_pairs_hook=as_dict)
    if isinstance(value, dict):
        columns = _as_columns(value)
        if columns:
            return _from_rows(path, list(columns), list(zip(*columns.values())))
        value = _member_with_classes(value)
    if isinstance(value, dict):
        if not all(isinstance(row, dict) for row in value.values()):
            # ImageNet's ids map to a code and a name.
            return [(key, x[-1] if x and isinstance(x, list) else x) for key, x in value.items()]
        value = [{"key": key, **row} for key, row in value.items()]
    if not isinstance(value, list):
        raise MetadataError(f"{path}: expected names and ids, not {value!r:.60}")
    if value and all(isinstance(row, dict) for row in value):
        header = list(value[0])[:_MOST_COLUMNS]
        return _from_rows(path, header, [list(map(row.get, header)) for row in value])
    return _from_rows(path, [], [row if isinstance(row, list) else [row] for row in value])


def _as_columns(members: dict[str, Any]) -> dict[str, Any] | None:
    """Return the members if they are columns, each a list or, as pandas writes them, an object."""
    if not all(isinstance(cells, list | dict) for cells in members.values()):
        return None
    columns = {key: x.values() if isinstance(x, dict) else x for key, x in members.items()}
    is_named = any(plain(key).removesuffix("s") in _NAME_COLUMNS for key in columns)
    is_flat = not any(isinstance(cell, list | dict) for cell in chain(*columns.values()))
    is_even = len(columns) > 1 and len(set(map(len, columns.values()))) == 1
    return columns if is_named and is_flat and is_even else None


def _member_with_classes(members: dict[str, Any]) -> Any:
    """Return the member that holds the classes, as in a model's configuration, or else them all."""
    for inner in map(members.get, _WRAPPERS):
        if inner and isinstance(inner, list | dict):
            return inner
    arrays = (inner for inner in members.values() if inner and isinstance(inner, list))
    return next((rows for rows in arrays if isinstance(rows[0], dict)), members)


def _from_text(path: str, content: str, *, is_csv: bool) -> Pairs:
    filled = {number: line.strip() for number, line in text.lines(content) if line.strip(",; \t")}
    # If every line starts with a hash, the classes are hashtags.
    lines = {number: line for number, line in filled.items() if not line.startswith("#")} or filled
    lines = {number: line for number, line in lines.items() if not re.match(r'"?sep=.', line)}
    if any(re.fullmatch(r"- .*|\w+: *\[.*", line) for line in lines.values()):
        raise MetadataError(f"{path}: it looks like YAML; save a name on each line, or JSON")
    delimited = [[_cells(line, delimiter) for line in lines.values()] for delimiter in "\t,;|"]
    numbered = [[_name_and_id(line, form) for line in lines.values()] for form in _NUMBERED_LINES]
    for rows in (*delimited, *numbered):
        start = _first_class(rows)
        if start is not None:
            header = rows[start - 1] if start and len(rows[start - 1]) > 1 else []
            return _from_rows(path, header, rows[start:])
    for rows in (*delimited, *numbered):
        _refuse_a_line_without_id(path, lines, rows, has_any_ids=rows in delimited)

    names = list(lines.values())
    if is_csv:
        for rows in delimited:
            widths = set(map(len, rows[1:] or rows))
            if len(widths) == 1 and widths != {1}:
                if _is_a_header(rows[0], _HEADING):
                    return _from_rows(path, rows[0], rows[1:])
                return _from_rows(path, [], rows)
        names = [text.unquoted(name.rstrip(",;")) for name in names]
    return [(name, number) for number, name in enumerate(names[_first_name(path, names, is_csv) :])]


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter not in line:
        return [line]
    for _, cells in text.records("", line, delimiter, padded=True, strict=False):
        return [cell.strip() for cell in cells[: min(text.width(cells), _MOST_COLUMNS)]]
    return [line]


def _name_and_id(line: str, form: re.Pattern[str]) -> list[str]:
    match = form.fullmatch(line)
    return [match["name"].rstrip(",").strip("'"), match["id"]] if match else [line]


def _ids_in(row: list[str]) -> list[int]:
    return [number for number in map(_as_id, row) if number is not None] if len(row) > 1 else []


def _is_a_header(row: list[str], *headings: re.Pattern[str]) -> bool:
    return any(heading.fullmatch(plain(cell)) for cell in row for heading in headings)


def _first_class(rows: list[list[str]]) -> int | None:
    """Return the row from which every row has an id, or `None` if these are no classes with ids."""
    ids = [_ids_in(row) for row in rows]
    if ids and ids[0]:
        # Pandas writes `0,1` above columns that have no names, and `,0` above a series.
        names = [cell for cell in rows[0] if cell]
        is_counted = names == [str(number) for number in range(len(names))]
        if is_counted and len(ids[-1]) < len(rows[-1]):
            ids[0] = []
    start = next((position for position, found in enumerate(ids) if found), None)
    if start is None or start > _LONGEST_TITLE or not all(ids[start:]):
        return None
    above = rows[start - 1] if start else []
    if len(above) < 2 and len(set(map(len, rows[start:]))) > 1:
        return None  # With no header, the delimiter is more likely part of some names.
    # A line above could be a class that lacks its id, unless it is a header or class 0 follows.
    has_zero = len(rows) > start + 1 and any(0 in found for found in ids)
    headings = (_HEADING, _CSV_HEADING) if len(above) > 1 else (_HEADING,)
    return start if not above or has_zero or _is_a_header(above, *headings) else None


def _refuse_a_line_without_id(
    path: str, lines: dict[int, str], rows: list[list[str]], *, has_any_ids: bool
) -> None:
    """Refuse a file in which most lines have ids. Unless `has_any_ids`, those must count the lines."""
    by_line = dict(zip(lines, map(_ids_in, rows)))
    if rows and _is_a_header(rows[0], _HEADING):
        del by_line[min(by_line)]
    ids = [found[-1] for found in by_line.values() if found]
    if not len(by_line) < 2 * len(ids) < 2 * len(by_line):
        return
    if has_any_ids or (min(ids) <= 1 and max(ids) <= len(rows)):
        number = next(number for number, found in by_line.items() if not found)
        cause = f"{lines[number]!r:.60} has no id, so it is neither a class nor a usual header"
        raise text.error(path, number, f"{cause}; start a title with '# '")


def _first_name(path: str, lines: list[str], is_csv: bool) -> int:
    """Find class 0 among names alone. In a CSV, only its word tells a header from a name."""
    for at, line in enumerate(lines[: _LONGEST_TITLE + 1] if is_csv else lines[:1]):
        if _HEADING.fullmatch(plain(line)):
            return at + 1
        if " " not in line:  # A single word is no title.
            break
    if not is_csv or not lines:
        return 0
    first, *rest = map(str.lower, lines)
    is_sorted = rest == sorted(rest)
    if _CSV_HEADING.fullmatch(plain(first)) or not is_sorted or [first] > rest:
        raise MetadataError(
            f"{path}: its first line, {lines[0]!r}, could be a header or class 0; put the header "
            "'name' above the classes, or give classmap= the names as a list"
        )
    return 0


def _from_rows(path: str, header: Sequence[Any], rows: Sequence[Sequence[Any]]) -> Pairs:
    """Choose the column of names and the column of ids."""
    columns = list(zip_longest(*rows, fillvalue=""))
    if len(columns) < 2:
        return [(name, number) for column in columns for number, name in enumerate(column)]
    positions = {plain(name): position for position, name in enumerate(header[: len(columns)])}

    def headed(names: tuple[str, ...]) -> list[int]:
        return [positions[name] for name in names if name in positions]

    ids = {at: list(map(_as_id, column)) for at, column in enumerate(columns)}
    ids = {at: column for at, column in ids.items() if at not in headed(_COUNT_COLUMNS)}
    has_ids = "id" in positions or any(x is not None for column in ids.values() for x in column)
    if headed(_NAME_COLUMNS) and not has_ids:
        return [(name, number) for number, name in enumerate(columns[headed(_NAME_COLUMNS)[0]])]
    numeric = [at for at, column in ids.items() if None not in column]
    if not numeric:
        raise MetadataError(f"{path}: no column has an integer id in every row, as in 'name,0'")
    if len(numeric) == len(columns):  # The names are numbers too, and come first.
        counting = [1]
    else:
        counting = [at for at in numeric if max(x or 0 for x in ids[at]) <= len(rows)]
    id_at = next(at for at in (*headed(_ID_COLUMNS), *counting, *numeric) if at in numeric)
    others = [at for at in range(len(columns)) if at != id_at]
    words = [at for at in (*headed(_NAME_COLUMNS), *others) if at not in numeric]
    name_at = (words or others)[0]
    return list(zip(columns[name_at], columns[id_at]))
