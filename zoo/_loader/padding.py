"""The option `pad`, which gives the samples of a batch one length under some keys."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from zoo._clip.output import Unnormalised
from zoo_core import OptionError


def checked_keys(pad: object) -> tuple[str, ...]:
    keys = [pad] if isinstance(pad, str) else () if pad is None else pad
    if not (isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)):
        raise OptionError(f"pad takes a key of the samples, or a list of keys, not {pad!r:.80}")
    return tuple(dict.fromkeys(keys))


def dicts_in(sample: Any) -> list[Mapping[Any, Any]]:
    """The sample if it is a dict, or the dicts in it if it is a tuple."""
    parts = sample if isinstance(sample, tuple) else [sample]
    return [part for part in parts if isinstance(part, Mapping)]


def first_with(key: str, samples: Iterable[Any]) -> Mapping[Any, Any] | None:
    """The first dict among the samples that has a value under the key."""
    parts = (part for sample in samples for part in dicts_in(sample))
    return next((part for part in parts if part.get(key) is not None), None)


def padded(samples: Sequence[Mapping[Any, Any]], key: str, like: torch.Tensor) -> list[Any]:
    """Return copies of the samples, with zeros after the key's entries and with its mask.

    `like` has the type and the other axes of the key. A sample that lacks the key has no entries.
    """
    mask_key = f"{key}_mask"
    if any(mask_key in sample for sample in samples):
        raise OptionError(
            f"pad={key!r} adds {mask_key!r}, but the samples have that key already; rename or "
            "drop theirs"
        )
    values = [like[:0] if x.get(key) is None else tensor_in(x, key) for x in samples]
    if len({value.shape[1:] for value in values}) > 1:
        names = [sample.get("path") or f"sample {n}" for n, sample in enumerate(samples)]
        shapes = ", ".join(f"{name} {tuple(x.shape)}" for name, x in zip(names, values))
        raise OptionError(
            f"pad={key!r} pads only the first axis, but other axes differ in one batch: {shapes}"
        )
    longest = max(map(len, values))
    results = []
    for sample, value in zip(samples, values):
        zeros = value.new_zeros(longest - len(value), *value.shape[1:])
        mask = torch.arange(longest, device=value.device) < len(value)
        results.append({**sample, key: torch.cat([value, zeros]), mask_key: mask})
    return results


def tensor_in(sample: Mapping[Any, Any], key: str) -> torch.Tensor:
    """Return a sample's value as a tensor that can be padded."""
    value = sample[key]
    if isinstance(value, Unnormalised):  # Zeros must stay zeros, so this cannot wait.
        value = value.normalised()
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        value = torch.from_numpy(value.copy())
    if isinstance(value, torch.Tensor) and value.ndim:
        return value
    found = "a tensor with no axis" if torch.is_tensor(value) else f"a {type(value).__name__}"
    place = f" in {sample['path']}" if "path" in sample else ""
    raise OptionError(f"pad={key!r} needs a tensor with an axis, but that key is {found}{place}")
