"""Groups a dataset's rows by the shapes that their samples will have, without decoding them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo._dataset.dataset import Dataset
from zoo._rows.rows import Numbers
from zoo._sample.forecast import BucketKey, Forecast, Shape
from zoo_core import DecodeError, MetadataError, OptionError
from zoo_kit import check
from zoo_kit.cells import CUT_COLUMNS

_NO_CLIP = (0, 0, 0)
_LACKS_THE_KEY = BucketKey(details="lacks the key")


class Buckets(NamedTuple):
    of_rows: Numbers
    """For each row, the number of its bucket. Loader states store a digest of these."""
    shapes: list[Shape]
    """For each bucket, the shape of its first clip, or of the key that `bucket_by` names."""

    def batch_sizes(self, size_for: Callable[[Shape], int]) -> tuple[int, ...]:
        """Ask the user's function for the batch size of each bucket."""
        if set(self.shapes) == {_NO_CLIP}:
            raise OptionError(
                "batch_size is a function of a bucket's (T, H, W), but no row has a clip, or a "
                "latent (C, T, H, W), that gives its bucket a shape; pass a number"
            )
        return tuple(check.integer(f"batch_size({x})", size_for(x)) for x in self.shapes)


def buckets_of(
    sources: Sequence[Dataset], by: str | None = None, padded: Collection[str] = ()
) -> Buckets:
    """Give each row a bucket. Rows of different sources share one if their samples stack.

    Unless errors are raised, a row that cannot be probed joins the largest bucket, and is replaced
    or skipped there. Otherwise its error is raised now, and not days into the run.

    With `by`, only that key counts. Rows that lack it are bucketed among themselves, by all theirs.
    """
    row_keys: list[tuple[BucketKey, ...] | None] = []
    names: list[str] = []
    for source in sources:
        allow_pickle = bool(by or padded) and source.origin.option("allow_pickle") is True
        forecast = Forecast(source.builder, source.rows, padded, allow_pickle=allow_pickle)
        row_keys += _keys_of_rows(source, forecast, by)
        names += forecast.names if by else []
    counts = Counter(keys for keys in row_keys if keys is not None)
    if not counts:
        return Buckets(np.zeros(len(row_keys), np.int64), [_NO_CLIP])
    if all(_LACKS_THE_KEY in keys for keys in counts):
        raise OptionError(
            f"bucket_by={by!r}: no row has a clip or a tensor under that key; the keys whose shapes "
            f"can be foreseen are: {', '.join(x for x in dict.fromkeys(names) if x != by) or 'none'}"
        )
    numbers = {keys: number for number, keys in enumerate(counts)}
    largest = max(counts, key=counts.__getitem__)
    of_rows = [numbers[largest if keys is None else keys] for keys in row_keys]
    shapes = [next((key.shape for key in keys if key.shape), _NO_CLIP) for keys in counts]
    return Buckets(np.array(of_rows, np.int64), shapes)


def _keys_of_rows(
    source: Dataset, forecast: Forecast, by: str | None
) -> Iterator[tuple[BucketKey, ...] | None]:
    """Yield what the fields foresee for each row, or `None` for a bad row."""
    for number, row in enumerate(_needed_cells(source)):
        try:
            with source.blaming(number):
                if by is None:
                    keys = forecast.keys_of(row)
                else:
                    keys = forecast.keys_by(by, row) or (*forecast.keys_of(row), _LACKS_THE_KEY)
        except (DecodeError, MetadataError):
            if source.on_error == "raise":
                raise
            keys = None
        yield keys


def _needed_cells(source: Dataset) -> Iterator[dict[str, Any]]:
    """Yield each row with only the cells that fields read, as whole rows are slow to make."""
    builder, rows = source.builder, source.rows
    needed = {builder.time_column, *CUT_COLUMNS, *(x.column for x in builder.fields.values())}
    return rows.each([name for name in rows.names if name in needed or builder.timing])
