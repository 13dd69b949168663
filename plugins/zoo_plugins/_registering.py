"""Registers the built-ins that are chosen by extension."""

from collections.abc import Iterable, Mapping

from zoo_core._hooks import Register

_BELOW_PLUGINS = -1


def by_extension(
    register: Register, package: str, parts: Mapping[str, tuple[str, str, Iterable[str]]]
) -> None:
    """`parts` has, by name, the target inside `package`, the summary and the extensions."""
    for name, (target, summary, ends) in parts.items():
        register(
            name, f"{package}.{target}", summary=summary, extensions=ends, priority=_BELOW_PLUGINS
        )
