"""Checks a dataset's fields against its table, and finds the files that they name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from zoo._clip.prepared import Copy
from zoo._dataset.recipe import Recipe
from zoo._rows.cells import column_among
from zoo._rows.rows import Rows
from zoo._sample.following import Field, FieldKind, Function, files_of, kind_of
from zoo._sample.source import locate_for_field
from zoo_core import MetadataError, OptionError
from zoo_kit.errors import suggestion


def checked_fields(
    name: str, recipe: Recipe, given: Mapping[str, Function] | None
) -> dict[str, Function]:
    """The recipe's and the user's, with each column spelled as the table spells it."""
    for fields in (recipe.fields, {} if given is None else given):
        if not isinstance(fields, Mapping) or not all(isinstance(key, str) for key in fields):
            example = '{"mask": zoo.fields.Mask("mask_path")}'
            raise OptionError(f"fields must map keys to fields, as {example} does, not {fields!r}")
    found, columns = {**recipe.fields, **(given or {})}, list(map(str, recipe.table.columns))
    for key, field in found.items():
        if not callable(field) or (isinstance(field, type) and issubclass(field, Field)):
            hint = "one of zoo.fields with its column, or a function of a row and a clip"
            raise OptionError(f"the field {key!r} must be {hint}, not {field!r}")
        if isinstance(field, Field):
            if (column := column_among(field.column, columns)) is None:
                raise MetadataError(
                    f"{name}: the field {key!r} reads the column {field.column!r}, which is not there"
                    f"{suggestion(field.column, columns)}; the columns are: {', '.join(columns)}"
                )
            found[key] = replace(field, column=column)
    return found


@dataclass(frozen=True)
class FieldFiles:
    root: str
    copy: Copy | None
    fields: tuple[Field, ...] = ()

    def __post_init__(self) -> None:
        for column in self.columns_of(FieldKind.MASK) if self.copy else ():
            if self.copy and column in self.copy.recoded_columns:
                raise OptionError(
                    f"{self.copy.root} holds the videos of the column {column!r} with loss, so they "
                    f"are no masks; prepare {self.copy.source} again with these fields"
                )

    def columns_of(self, *kinds: FieldKind) -> list[str]:
        return list(dict.fromkeys(x.column for x in self.fields if kind_of(x) in kinds))

    def in_rows(self, rows: Rows) -> Iterator[tuple[str, Field, int]]:
        """Each file, with the field and the number of the row that name it."""
        for field in (x for x in self.fields if kind_of(x) is not FieldKind.BOXES):
            for number, cell in enumerate(rows.column(field.column)):
                for name in files_of(field, cell):
                    yield locate_for_field(self.copy, self.root, field.column, name), field, number
