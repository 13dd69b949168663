"""The built-in presets."""

from zoo_core import Register, hookimpl


@hookimpl
def register_presets(register: Register) -> None:
    pass
