"""Puts a preset's sampler, transform, statistics and layout in the place of a dataset's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from zoo._clip import components
from zoo._clip.components import Chain, Component, fixed_steps, steps_of
from zoo._clip.output import Output
from zoo._dataset import translate
from zoo._dataset.dataset import HeldOut
from zoo._request.presets import STATISTICS, BuiltPreset
from zoo._request.request import Option, Request
from zoo._rows.recipe import Recipe, Row, Sample
from zoo._rows.where import every_column
from zoo._sample.builder import SampleBuilder
from zoo_core import OptionError
from zoo_kit import check

_PARTS = {
    **dict.fromkeys(("num_frames", "stride", "target_fps", "minus_interval", "clips"), "sampler"),
    **dict.fromkeys(("size", "scale", "crops", "flip"), "transform"),
}


@dataclass(frozen=True)
class _PresetRequest(Request):
    """A request that counts the preset's options among the dataset's own."""

    of_preset: Mapping[str, Any] = field(default_factory=dict)

    @property
    def options(self) -> dict[str, Option]:
        added = {x: Option(x, None, Any, "", _PARTS.get(x)) for x in self.of_preset}
        return super().options | added

    @property
    def values(self) -> dict[str, Any]:
        return {**super().values, **self.of_preset}


def at_presets_size(request: Request) -> Request:
    """Ask the dataset for its augmentation at the preset's size, if the preset has none."""
    if request.common.preset is None:
        return request
    preset = BuiltPreset.of(request.common.preset, request.given, {}, trial=False).preset
    sizes = [options["size"] for _, options in preset.transform if options.get("size")]
    if preset.train_transform is not None or not sizes:
        return request
    scale = max(min(check.pair("size", sizes[0])), *check.pair("size", sizes[-1]))
    wanted = {"scale": scale, "size": sizes[-1]}
    declared = {name: value for name, value in wanted.items() if name in request.options}
    return replace(request, own=request.own | declared)


@dataclass(frozen=True)
class Applied:
    """A call and its recipe, as a preset has changed them."""

    request: Request
    recipe: Recipe
    pathways: Mapping[str, int] = field(default_factory=dict)
    evaluation: Recipe | None = None
    """If `recipe` is for training, the one for its held-out rows."""

    @classmethod
    def of(cls, request: Request, recipe: Recipe) -> "Applied":
        if request.common.preset is None:
            return cls(request, recipe)
        built = BuiltPreset.of(request.common.preset, request.given, _defaults(request, recipe))
        _refuse_unfit(request, recipe, built)
        is_training = _is_training(request, recipe, built)
        evaluation = _recipe(request, recipe, built, training=False)
        changed = _recipe(request, recipe, built, training=True) if is_training else evaluation

        values = dict(built.values)
        if is_training:
            # Its numbers of test views would ask for an evaluation, if they were given again.
            values |= {x: built.given.get(x) for x in ("clips", "crops") if x in values}
        request = _PresetRequest(**vars(request), of_preset=values)
        if "layout" not in request.given:
            request = request.with_common(layout=built.preset.layout)
        return cls(request, changed, built.preset.pathways, evaluation if is_training else None)

    def completed(self, builder: SampleBuilder) -> SampleBuilder:
        """Add what a recipe cannot say to the dataset's builder."""
        common = self.request.common
        has_own_steps = common.transform is not None or common.named_views
        if common.preset is not None and not has_own_steps:
            # A step of the preset that normalises has been given these statistics.
            builder = replace(builder, output=replace(builder.output, given_statistics=()))
        if not self.pathways:
            return builder
        for key in self.pathways.keys() & {*builder.keys, *builder.passed_through.values()}:
            raise OptionError(f"the preset adds the key {key!r}; rename that field or column")
        # The dataset's own `finish` comes first, and the user's sees the new keys.
        position = int(self.recipe.finish is not None)
        before, after = builder.finishes[:position], builder.finishes[position:]
        pathways = _Pathways(dict(self.pathways), builder.output)
        return replace(builder, finishes=(*before, pathways, *after))

    def held_out(self, recipe: Recipe, builder: SampleBuilder) -> HeldOut | None:
        """The validation and test rows, with the preset's test views. `recipe` has all columns."""
        held_out = translate.held_out(self.request, recipe, builder.pipeline)
        if held_out is None or self.evaluation is None:
            return held_out
        pipeline, common = held_out.pipeline, self.request.common
        if common.sampler is None:
            pipeline = replace(pipeline, sampler=self.evaluation.sampler)
        if common.transform is None and not common.named_views:
            pipeline = replace(pipeline, steps=steps_of(self.evaluation.transform))
        return HeldOut(held_out.mask, pipeline)


def _defaults(request: Request, recipe: Recipe) -> dict[str, Any]:
    """Return the values that this call has in place of the preset's own defaults."""
    defaults: dict[str, Any] = {}
    if request.common.views is not None:
        defaults |= {"clips": 1, "crops": 1}
    if recipe.facts.get("flip") is False:  # Mirroring would change the dataset's labels.
        defaults["flip"] = False
    return defaults


def _refuse_unfit(request: Request, recipe: Recipe, built: BuiltPreset) -> None:
    name = request.entry.name
    if recipe.timing and built.preset.sampler:
        why = f"on {name}, where each row names its own frames"
        raise check.no_effect("preset", why)
    if recipe.media is not None or not recipe.holds_media:
        raise check.no_effect("preset", f"on {name}, whose sample is not one clip under 'video'")


def _is_training(request: Request, recipe: Recipe, built: BuiltPreset) -> bool:
    """As on the Kinetics datasets, asking for several views asks for an evaluation."""
    augment = request.given.get("augment")
    if augment and built.given.get("crops", 1) > 1:
        raise OptionError("crops=3 takes fixed crops and augment=True a random one; choose one")
    if augment is not None:
        return bool(augment)
    return recipe.train and built.given.get("clips", 1) == built.given.get("crops", 1) == 1


def _recipe(request: Request, recipe: Recipe, built: BuiltPreset, *, training: bool) -> Recipe:
    preset, common = built.preset, request.common
    sampler = built.sampler(training=training)
    transform = built.chain(preset.transform, common.output)
    keeps_augmentation = training and preset.train_transform is None and _is_random(recipe)
    if keeps_augmentation:
        transform = _own_augmentation(request, recipe, transform)
    elif training and preset.train_transform is not None:
        transform = built.chain(preset.train_transform, common.output)

    # The dataset's own options go with the components that they configure.
    lost = set()
    if sampler and common.sampler is None:
        lost |= translate.options_of_part(request, recipe, "sampler")
    if not keeps_augmentation:
        lost |= translate.options_of_part(request, recipe, "transform") - {"flip"}
    unused = {name: why for name, why in recipe.unused.items() if name not in built.values}
    unused |= dict.fromkeys(lost - built.values.keys(), "beside this preset") | built.unused()
    if training and preset.evaluation_only and not _has_held_out_rows(request, recipe):
        unused |= dict.fromkeys(preset.evaluation_only, "in this preset's training")

    own = recipe.sampler if training else components.fixed_sampler(recipe.sampler)
    statistics = {name: built.values[name] for name in STATISTICS}
    return replace(
        recipe,
        sampler=sampler or own,
        transform=transform,
        train=recipe.train and training,
        # A checkpoint that names its frames was scored on the pixels of a plain decode.
        picture="stored" if sampler else recipe.picture,
        reference="torch-antialiased",
        unused=unused,
        **statistics,
    )


def _is_random(recipe: Recipe) -> bool:
    steps = steps_of(recipe.transform)
    return [x.function for x in fixed_steps(steps)] != [x.function for x in steps]


def _own_augmentation(request: Request, recipe: Recipe, presets: Chain) -> Chain:
    """The dataset's steps, which `at_presets_size` has sized, with the preset's interpolation."""
    steps = steps_of(recipe.transform)
    if "size" not in request.options:
        return Chain(steps) >> presets
    filters = [x.options["interpolation"] for x in steps_of(presets) if _scales(x)]
    chain = Chain(())
    for step in steps:
        if filters and step.name and _scales(step):
            options = {**step.options, "interpolation": filters[0]}
            chain >>= components.transform(step.name, **options)
        else:
            chain >>= Chain((step,))
    return chain


def _scales(step: Component) -> bool:
    return hasattr(step.function, "interpolation")


def _has_held_out_rows(request: Request, recipe: Recipe) -> bool:
    if recipe.held_out is None:
        return False
    return bool(np.any(recipe.held_out(every_column(recipe, request.common.columns))))


@dataclass(frozen=True)
class _Pathways:
    """A `finish` that adds keys with some frames of each view, as SlowFast's slow pathway has."""

    strides: dict[str, int]
    output: Output

    def __call__(self, sample: Sample, row: Row, rng: np.random.Generator) -> Sample:
        if "video" in sample:  # Named views take its place.
            for key, stride in self.strides.items():
                sample[key] = self._thinned(sample["video"], stride)
        return sample

    def _thinned(self, video: Any, stride: int) -> Any:
        if isinstance(video, torch.Tensor):
            axis = self.output.time_axis - 4
            return video.index_select(axis, _spread(video.shape[axis], stride))
        if isinstance(video[0], list):
            return [self._thinned(view, stride) for view in video]
        return [video[index] for index in _spread(len(video), stride)]


def _spread(length: int, stride: int) -> torch.Tensor:
    count = max(length // stride, 1)
    return torch.linspace(0, length - 1, count, dtype=torch.float32, device="cpu").long()
