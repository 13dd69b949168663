"""Stacks tensors and numbers, and makes a list of anything else."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from zoo._clip.output import Unnormalised
from zoo._loader.buffers import SharedBatch
from zoo._loader.padding import first_with, padded, tensor_in
from zoo_core import OptionError

_NUMBER = (int, float, np.number, np.bool_)
_MUST_STACK = frozenset({"video", "audio"})
_WHOLE_SAMPLE = "the sample"


def collate(samples: Sequence[Any]) -> Any:
    """Make a batch as `zoo.loader` does by default: stack tensors and numbers, and list the rest.

    `video` and `audio` must have one shape. Other tensors whose shapes differ, such as boxes, give
    a list.
    """
    if not len(samples):
        raise OptionError("zoo.collate needs at least one sample")
    batch = SharedBatch(len(samples), None)
    return collate_into(samples, batch, bucketed=False, ragged=_keys_of(samples) - _MUST_STACK)


def collate_by_keys(
    samples: Sequence[Any],
    shared: SharedBatch,
    *,
    bucketed: bool,
    bucket_by: str | None,
    pad: Collection[str],
    like: Callable[[str], torch.Tensor],
) -> Any:
    """Collate for the options `pad` and `bucket_by`, which also reach the dicts in a tuple.

    `like` gives an example of a padded key that none of these samples has.
    """
    are_tuples = all(isinstance(x, tuple) and len(x) == len(samples[0]) for x in samples)
    parts: list[Sequence[Any]] = list(zip(*samples)) if are_tuples else [samples]
    of_dicts = [n for n, part in enumerate(parts) if all(isinstance(x, Mapping) for x in part)]
    if pad and not of_dicts:
        kinds = " and ".join(sorted({type(sample).__name__ for sample in samples}))
        raise OptionError(f"pad needs samples that are dicts, or tuples with dicts, not {kinds}")
    for key in pad:
        found = {n: first_with(key, parts[n]) for n in of_dicts}
        examples = {n: tensor_in(sample, key) for n, sample in found.items() if sample}
        for number, example in (examples or {of_dicts[0]: like(key)}).items():
            parts[number] = padded(parts[number], key, example)

    must_stack = _MUST_STACK if bucket_by is None else {bucket_by}
    batches = []
    for part in parts:
        ragged = {*_keys_of(part), _WHOLE_SAMPLE} - must_stack
        batches.append(collate_into(part, shared, bucketed=bucketed, ragged=ragged))
    return tuple(batches) if are_tuples else batches[0]


def _keys_of(samples: Sequence[Any]) -> set[Any]:
    return {key for sample in samples if isinstance(sample, Mapping) for key in sample}


def collate_into(
    samples: Sequence[Any], shared: SharedBatch, *, bucketed: bool, ragged: Collection[str] = ()
) -> Any:
    """Collate into a worker's batch. A key that some samples lack gives a list, with `None` for those.

    The keys in `ragged` give a list where their shapes differ. For others that is an error.
    """

    # If this called itself, the reference cycle would hold the batch until garbage is collected.
    def column(key: object, values: list[Any]) -> Any:
        are_deferred = all(isinstance(value, Unnormalised) for value in values)
        if are_deferred and len({value.pixels.shape for value in values}) == 1:
            return Unnormalised(*(stacked(key, list(part)) for part in zip(*values)))
        return stacked(key, [x.normalised() if isinstance(x, Unnormalised) else x for x in values])

    def stacked(key: object, values: list[Any]) -> Any:
        if all(isinstance(value, torch.Tensor) for value in values):
            if len({value.shape for value in values}) > 1:
                if key in ragged:
                    return values
                raise _unequal(key, values, samples, bucketed)
            return shared.stacked(values)
        if all(isinstance(value, _NUMBER) for value in values):
            numbers = np.array(values)
            return values if numbers.dtype == object else torch.from_numpy(numbers)
        return values

    if all(isinstance(sample, Mapping) for sample in samples):
        keys = dict.fromkeys(key for sample in samples for key in sample)
        return {key: column(key, [sample.get(key) for sample in samples]) for key in keys}
    if all(isinstance(sample, tuple) and len(sample) == len(samples[0]) for sample in samples):
        return tuple(column(at, list(values)) for at, values in enumerate(zip(*samples)))
    return column(_WHOLE_SAMPLE, list(samples))


def unbatched(convert: Callable[[Any], Any] | None, samples: Sequence[Any]) -> Any:
    """The collation of `batch_size=None`, which gives single samples."""
    return convert(samples[0]) if convert else samples[0]


def _unequal(
    key: object, values: list[torch.Tensor], samples: Sequence[Any], bucketed: bool
) -> OptionError:
    names = [s.get("path") if isinstance(s, Mapping) else None for s in samples]
    shapes = [f"{names[n] or f'sample {n}'} {tuple(v.shape)}" for n, v in enumerate(values)]
    hint = "Pass buckets=True to zoo.loader to batch samples of one shape together, or give them one size"
    if key == "audio" and all("has_audio" in sample for sample in samples):
        hint = "Give the dataset audio_seconds, for audio of one length"
    elif bucketed:
        hint = (
            "They are of one bucket, so either a file has changed since the loader was made (make "
            "it again), or a transform or an operator gives shapes that buckets cannot foresee"
        )
    return OptionError(
        f"cannot stack {key!r}, whose shapes differ in one batch: {', '.join(shapes)}. {hint}"
    )
