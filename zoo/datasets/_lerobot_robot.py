"""Gives a robot's features the names, the scale and the width that a policy wants."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from zoo import OptionError, Row
from zoo_kit import check

from ._lerobot_meta import OF_EVERY_ROW, Meta
from ._lerobot_stats import Statistics, Stats
from ._lerobot_steps import Steps

_STATE_OR_ACTION = re.compile(r"observation|state|action")
_MODES = {"mean-std": ("mean", "std"), "min-max": ("min", "max"), "quantile": ("q01", "q99")}
_EPSILON = 1e-8
"""What LeRobot adds to a deviation, and takes for a range of 0."""
_OTHER_KEYS = ("task", "index", "replaced", "path", "frame_indices", "source", "_row", "_episode")
_OTHER_COLUMNS = ("crop", "frame_range")


class Names:
    """The option `rename`. The options by key may call a feature by either of its names."""

    def __init__(self, meta: Meta, rename: Mapping[str, str] | None) -> None:
        self.renamed = dict(rename or {})
        known = [key for key in meta.shapes if key not in OF_EVERY_ROW]
        for old, new in self.renamed.items():
            check.choice("key of rename", old, known)
            if not (isinstance(new, str) and new.strip()):
                raise OptionError(f"rename must give {old!r} a name, not {new!r}")
        self._stored = {new: old for old, new in self.renamed.items()}

    def new(self, key: str) -> str:
        return self.renamed.get(key, key)

    def stored(self, given: Any) -> Any:
        """Return an option with the stored names, if it is a dict by key."""
        if not isinstance(given, Mapping):
            return given
        return {self._stored.get(key, key): value for key, value in given.items()}

    def refuse_clashes(self, keys: list[str], added: list[str]) -> None:
        """Refuse a new name, or an `added` key, that another of the sample's has."""
        every = [*map(self.new, keys), *added, *_OTHER_KEYS, *_OTHER_COLUMNS]
        for key in (*self.renamed.values(), *added):
            if every.count(key) > 1:
                raise OptionError(
                    f"the sample would have the key {key!r} twice; choose another name with rename="
                )


@dataclass(frozen=True)
class Scale:
    """A feature's normalisation, which is `(x - centre) / spread`."""

    centre: torch.Tensor
    spread: torch.Tensor

    @classmethod
    def of(cls, key: str, mode: str, stats: Any, shape: torch.Size) -> "Scale":
        names = _MODES[check.choice("normalize", mode, _MODES)]
        try:
            first, second = (
                torch.as_tensor(stats[x], dtype=torch.float64, device="cpu").reshape(shape)
                for x in names
            )
        except (LookupError, RuntimeError, TypeError, ValueError):
            wanted = f"{' and '.join(names)} of the shape {tuple(shape)}"
            raise OptionError(f"stats must have {key!r}, with its {wanted}") from None
        if mode == "mean-std":
            return cls(first, second + _EPSILON)
        half = torch.where(second == first, _EPSILON, second - first) / 2
        return cls(first + half, half)


@dataclass(frozen=True, eq=False, repr=False)
class Robot:
    """The recipe's `finish`: it adds a row's features, and normalises and pads them."""

    steps: Steps
    statistics: Statistics = field(compare=False)
    renamed: dict[str, str]
    given_stats: Mapping[str, Any]
    scales: dict[str, Scale]
    widths: dict[str, int]
    ignores_clips = reads_only_cells = True

    @classmethod
    def of(
        cls,
        steps: Steps,
        statistics: Statistics,
        names: Names,
        *,
        normalize: str | Mapping[str, str] | None,
        stats: Mapping[str, Any] | None,
        pad_to: int | Mapping[str, int] | None,
    ) -> "Robot":
        """`steps` has the stored names, and the result has the new ones."""
        features, given = steps.features, names.stored(stats)
        scales, widths = {}, {}
        for key, mode in _by_key("normalize", normalize, steps, names).items():
            own = statistics.of_feature(key) if given is None else given.get(key)
            scales[names.new(key)] = Scale.of(key, mode, own, features[key].shape[1:])
        for key, width in _by_key("pad_to", pad_to, steps, names).items():
            if check.integer("pad_to", width) < _width(features[key]):
                raise OptionError(
                    f"{key!r} has {_width(features[key])} entries, which is more than "
                    f"pad_to={width}; raise that, give it by key, or leave the key out of features="
                )
            widths[names.new(key)] = int(width)
        used = {names.new(key): x for key, x in (given or {}).items() if names.new(key) in scales}
        return cls(steps.renamed(names.new), statistics, names.renamed, used, scales, widths)

    def __call__(self, sample: dict[str, Any], row: Row, rng: np.random.Generator) -> Any:
        sample = self.steps(sample, row, rng)
        for key, scale in self.scales.items():
            values = sample[key]
            normalised = (values.double() - scale.centre) / scale.spread
            sample[key] = normalised.to(torch.promote_types(values.dtype, torch.float32))
        for key, width in self.widths.items():
            values = sample[key] if self.steps.features[key].ndim > 1 else sample[key][..., None]
            margin = (0, width - values.shape[-1])
            sample[key] = torch.nn.functional.pad(values, margin)
            is_real = torch.ones_like(values, dtype=torch.bool)
            sample[f"{key}_mask"] = torch.nn.functional.pad(is_real, margin)
        return sample

    @property
    def fps(self) -> float:
        return self.steps.fps

    @cached_property
    def stats(self) -> dict[str, Stats]:
        stored = self.statistics.of_features() | self.statistics.of_cameras()
        found = {self.renamed.get(key, key): x for key, x in stored.items()}
        for key, given in self.given_stats.items():
            found[key] = {name: torch.as_tensor(x, device="cpu") for name, x in given.items()}
        return found

    def unnormalize(self, key: str, values: torch.Tensor) -> torch.Tensor:
        """Undo the normalisation of a key. Entries of padding stay as they are."""
        features = self.steps.features
        if key not in features:
            key = check.choice("key", self.renamed.get(key, key), features)
        if key not in self.scales:
            return values
        centre, spread = self.scales[key].centre, self.scales[key].spread
        found = values.shape[values.ndim - centre.ndim :]
        if key in self.widths and values.shape[-1:] == (self.widths[key],):
            margin = (0, self.widths[key] - _width(features[key]))
            centre = torch.nn.functional.pad(torch.atleast_1d(centre), margin)
            spread = torch.nn.functional.pad(torch.atleast_1d(spread), margin, value=1)
        elif found != centre.shape:
            raise OptionError(
                f"{key!r} has the shape {tuple(centre.shape)}, and the values, of the shape "
                f"{tuple(values.shape)}, do not end in that"
            )
        dtype = torch.promote_types(values.dtype, torch.float32)
        return values * spread.to(values.device, dtype) + centre.to(values.device, dtype)


def _width(feature: torch.Tensor) -> int:
    return feature.shape[-1] if feature.ndim > 1 else 1


def _by_key(option: str, given: Any, steps: Steps, names: Names) -> dict[str, Any]:
    """Return an option's value for each stored key. A single value is for states and actions."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        chosen = names.stored(given).items()
        return {check.choice(f"key of {option}", key, steps.features): x for key, x in chosen}
    keys = [
        key
        for key, values in steps.features.items()
        if values.is_floating_point() and any(map(_STATE_OR_ACTION.match, (key, names.new(key))))
    ]
    if not keys:
        raise OptionError(
            f"{option} finds no state or action of floats among {list(steps.features)}; give it "
            "as a dict by key"
        )
    return dict.fromkeys(keys, given)
