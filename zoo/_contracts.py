"""The names of `zoo_core`, for `__init__.pyi`, which may import only from this package."""

from zoo_core import *  # noqa: F403
