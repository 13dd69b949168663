"""What `augment=False` makes of a sampler and of a transform's steps."""

from zoo._clip.parts import FixedPart, Part, SamplerPart, Steps, offers
from zoo_core import Sampler


def fixed_sampler(sampler: Sampler) -> Sampler:
    if isinstance(sampler, Part) and offers(sampler.function, "without_randomness"):
        return SamplerPart(sampler.function.without_randomness(), sampler.name, sampler.options)
    return sampler


def fixed_steps(steps: Steps) -> Steps:
    """Each step in its fixed form. Those that then do nothing, as a random flip, are dropped."""
    fixed = map(_fixed_step, steps)
    return tuple(step for step in fixed if step is not None)


def _fixed_step(step: Part) -> Part | None:
    if not offers(step.function, "without_randomness"):
        return FixedPart(step.function, step.name, step.options)
    function = step.function.without_randomness()
    return None if function is None else Part(function, step.name, step.options)
