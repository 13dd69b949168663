"""The built-in formats of `zoo.export`."""

from zoo_core import Register, hookimpl


@hookimpl
def register_writers(register: Register) -> None:
    pass
