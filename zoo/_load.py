"""`zoo.load` under its own module, so that `_load.pyi` can give it an overload for each dataset."""

from zoo._dataset.load import load as load
