"""The options that every dataset takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from zoo._output import DEFAULT_LAYOUT
from zoo_core import OptionError
from zoo_core import _options as check
from zoo_plugins._storage import PathLike

Function = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Common:
    reader: Annotated[str | None, "a reader's name; by default chosen for each file"] = None
    sampler: Annotated[
        str | Function | None, "a name or a callable: replaces the choice of frames"
    ] = None
    transform: Annotated[Function | None, "a part or any callable: replaces resize and crop"] = None
    layout: Annotated[str, "the order of the axes of video"] = DEFAULT_LAYOUT
    output: Annotated[str, "float (normalised), uint8 or pil"] = "float"
    resize: Annotated[str, "decoder, or reference for the published arithmetic"] = "decoder"
    seed: Annotated[int | None, "with one, a sample depends on (seed, epoch, index) alone"] = None
    short: Annotated[str, "a video shorter than a clip: allow or error"] = "allow"
    threads: Annotated[int | None, "decoder threads; one in a worker, else the cores"] = None
    missing: Annotated[str, "rows whose file is absent: drop, error or unchecked"] = "drop"
    on_error: Annotated[str, "a bad file: raise, or replace it with another row"] = "raise"
    limit: Annotated[int | None, "only the first rows"] = None
    exclude: Annotated[Any, "files to leave out: paths, or a report of check"] = None
    storage_options: Annotated[Mapping[str, Any] | None, "fsspec's options, for URLs"] = None
    cache_dir: Annotated[PathLike | None, "where to keep a bounded local copy of remote files"] = (
        None
    )

    def __post_init__(self) -> None:
        check.choice("resize", self.resize, ("decoder", "reference"))
        check.choice("short", self.short, ("allow", "error"))
        check.choice("missing", self.missing, ("drop", "error", "unchecked"))
        check.choice("on_error", self.on_error, ("raise", "replace"))
        if self.seed is not None:
            check.integer("seed", self.seed, least=0)
        if self.limit is not None:
            check.integer("limit", self.limit)
        if not (self.sampler is None or isinstance(self.sampler, str) or callable(self.sampler)):
            raise OptionError(f"sampler must be a name or a callable, not {self.sampler!r}")
        if not (self.transform is None or callable(self.transform)):
            raise OptionError(
                f"transform must be a callable, not {self.transform!r}; "
                "build a registered one with zoo.transform(name, ...)"
            )


RESERVED = (
    *("reader", "sampler", "transform", "layout", "output", "resize", "seed", "short", "threads"),
    *("missing", "on_error", "limit", "exclude", "storage_options", "cache_dir"),
)
"""No dataset may declare these. Never add to it: against a later option, a dataset's own wins."""
