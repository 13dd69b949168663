"""Video datasets for PyTorch: the right frames, fast, from one call.

    train = zoo.load("kinetics400", root="/data/k400", split="train")

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so importing
this package loads neither torch nor a decoder.
"""

import lazy_loader

# `except zoo.ZooError` must work even in a process that can open no more files.
from zoo import _contracts  # noqa: F401

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("fields", "layouts", "ops", "testing")]
