"""Applies the common options to a recipe's parts, and refuses options that would do nothing."""

from collections.abc import Iterable

from zoo import _parts as parts
from zoo._opener import Opener
from zoo._output import Output
from zoo._pipeline import Pipeline
from zoo._prepare.copy import Copy
from zoo._recipe import Recipe
from zoo._request import Request
from zoo._rows import Rows
from zoo._selection import files_of
from zoo_core import OptionError, Sampler
from zoo_core import _options as check
from zoo_core._registry import installed
from zoo_plugins import _storage as storage
from zoo_plugins._pixels import REFERENCES


def pipeline(request: Request, recipe: Recipe, prepared: Copy | None) -> Pipeline:
    common = request.common
    for name, why in recipe.unused.items():
        _refuse(request, [name], why)
    steps = parts.steps_of(recipe.transform)
    if common.transform is not None:
        _refuse(request, _feeding(request, "transform", steps), "beside transform")
        steps = parts.steps_of(common.transform)
        if common.resize == "reference" and all(step.name is None for step in steps):
            _refuse(request, ["resize"], "beside a transform that does its own resizing")
    sampler = _sampler(request, recipe)
    return Pipeline(
        Opener(common.reader, common.threads, request.settings, prepared),
        sampler,
        steps,
        reference=_reference(recipe) if common.resize == "reference" else None,
        least_frames=_least_frames(request, sampler),
    )


def output(request: Request, recipe: Recipe) -> Output:
    common = request.common
    result = Output.checked(common.output, common.layout, recipe.mean, recipe.std)
    if common.output != "float":
        unused = ["mean", "std", "layout"] if common.output == "pil" else ["mean", "std"]
        _refuse(request, unused, f"with output={common.output!r}")
    elif parts.normalizes(parts.steps_of(common.transform)):
        _refuse(request, ["mean", "std"], "beside a transform that normalises")
    return result


def refuse_if_local(request: Request, rows: Rows, recipe: Recipe) -> None:
    if request.settings is None:
        return
    named = [
        value for value in (*request.own.values(), request.common.exclude) if isinstance(value, str)
    ]
    if not any(
        map(storage.is_url, (request.root, *named, *files_of(rows, recipe, request.root)[0]))
    ):
        given = [name for name in ("storage_options", "cache_dir") if getattr(request.common, name)]
        _refuse(request, given, "where neither the root nor any path is a URL")


def shaping_options(request: Request, recipe: Recipe) -> set[str]:
    """The dataset's options that say how a clip is cut and scaled, and not which rows there are."""
    steps = parts.steps_of(recipe.transform)
    fed = _feeding(request, "sampler", [recipe.sampler]) | _feeding(request, "transform", steps)
    return fed | {"mean", "std", "augment"}


def _refuse(request: Request, names: Iterable[str], why: str) -> None:
    for name in sorted(request.given.intersection(names)):
        raise OptionError(
            f"{request.entry.name}: the option {name!r} has no effect {why}; remove it"
        )


def _feeding(request: Request, kind: str, built: Iterable[object]) -> set[str]:
    """The dataset's options that went into its sampler or its transform."""
    used = {name for part in built if isinstance(part, parts.Part) for name in part.options}
    return {n for n, option in request.options.items() if option.feeds == kind or n in used}


def _sampler(request: Request, recipe: Recipe) -> Sampler:
    chosen = request.common.sampler
    if chosen is None:
        return recipe.sampler
    unused = _feeding(request, "sampler", [recipe.sampler])
    if isinstance(chosen, str):
        accepted = check.keywords(installed().get("samplers", chosen).load())
        known = {**request.values, **getattr(recipe.sampler, "options", {})}
        inherited = {n: value for n, value in known.items() if n in accepted and value is not None}
        unused -= set(accepted)
        try:
            chosen = parts.sampler(chosen, **inherited)
        except OptionError as error:
            raise OptionError(f"{error}; pass sampler=zoo.sampler({chosen!r}, ...)") from None
    elif request.common.short == "error" and "num_frames" not in getattr(chosen, "options", {}):
        unused.discard("num_frames")
    _refuse(request, unused, f"beside the sampler {chosen!r}")
    return chosen


def _least_frames(request: Request, sampler: Sampler) -> int:
    if request.common.short == "allow":
        return 0
    count = clip_length(request, sampler)
    if not count:
        _refuse(request, ["short"], "where neither the dataset nor its sampler has num_frames")
    return count


def clip_length(request: Request, sampler: Sampler) -> int:
    options = sampler.options if isinstance(sampler, parts.Part) else {}
    count = options.get("num_frames") or getattr(sampler, "num_frames", None)
    return int(count or request.values.get("num_frames") or 0)


def _reference(recipe: Recipe) -> tuple[str, str]:
    both = (recipe.reference,) * 2 if isinstance(recipe.reference, str) else recipe.reference
    for name in both:
        check.choice("reference", name, REFERENCES)
    return both
