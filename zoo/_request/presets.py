"""The option `preset`: the options that it takes over, and its samplers and steps."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

from zoo._clip import components
from zoo._clip.components import Chain, SamplerComponent
from zoo._request import checkpoints
from zoo_core import PluginError, Preset
from zoo_core._registry import installed
from zoo_kit import check

STATISTICS = ("mean", "std")
"""Every preset has these options, though its target does not take them."""


def parameters_of_preset(preset: Any) -> dict[str, Parameter]:
    """The options that a preset takes over from the dataset, or adds to the dataset's."""
    return {} if preset is None else _parameters(_target_of(preset, trial=False))


def _parameters(target: Callable[..., Any]) -> dict[str, Parameter]:
    statistics = {x: Parameter(x, Parameter.KEYWORD_ONLY, default=None) for x in STATISTICS}
    return check.keywords(target) | statistics


def _target_of(preset: Any, *, trial: bool) -> Callable[..., Any]:
    if isinstance(preset, str):
        return installed().get("presets", preset).load()
    return checkpoints.target_of(preset, trial=trial)


@dataclass(frozen=True)
class BuiltPreset:
    """A preset with the options of one call."""

    preset: Preset
    given: dict[str, Any]
    """Those of its options that the caller gave."""
    values: dict[str, Any]
    """All of its options, given or not."""

    @classmethod
    def of(
        cls, preset: Any, options: dict[str, Any], defaults: dict[str, Any], *, trial: bool = True
    ) -> "BuiltPreset":
        """`options` are all those of the call. `defaults` replace the preset's own.

        `trial` runs a processor on a test pattern, which is needed only once in a call.
        """
        target = _target_of(preset, trial=trial)
        parameters = _parameters(target)
        # `None` leaves an option to the preset, except where it has a meaning of its own.
        given = {
            name: value
            for name, value in options.items()
            if name in parameters and (value is not None or name in ("stride", "target_fps"))
        }
        chosen = {name: x for name, x in defaults.items() if name in parameters} | given
        arguments = {name: x for name, x in chosen.items() if name not in STATISTICS}
        owner = f"the preset {preset!r}" if isinstance(preset, str) else "the preset"
        built = check.call(owner, target, arguments)
        if not isinstance(built, Preset):
            raise PluginError(f"{owner} gave {type(built).__name__}, not a zoo.Preset")
        built = replace(built, **{name: given[name] for name in STATISTICS if name in given})
        values = {name: x.default for name, x in parameters.items()} | chosen
        return cls(built, given, values | {"mean": built.mean, "std": built.std})

    def sampler(self, *, training: bool) -> SamplerComponent | None:
        """Return `None` if the dataset's sampler stays."""
        named = self.preset.sampler
        if training and self.preset.train_sampler:
            name, options = self.preset.train_sampler
            if self.given.get("clips", 1) > 1:
                options = {**options, "clips": self.given["clips"]}
            named = name, options
        return None if named is None else components.sampler(named[0], **named[1])

    def chain(self, steps: Iterable[tuple[str, Mapping[str, Any]]], output: str) -> Chain:
        chain = Chain(())
        for name, options in steps:
            if name != "normalize":
                chain >>= components.transform(name, **options)
            elif output == "float":
                chain >>= components.transform(name, mean=self.preset.mean, std=self.preset.std)
        return chain

    def unused(self) -> dict[str, str]:
        """Return the options that its other options leave without an effect, with the reason."""
        if self.values.get("stride", 1) is not None:
            return {}
        return dict.fromkeys(("target_fps", "minus_interval"), "without a stride")
