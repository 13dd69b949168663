"""The built-in datasets. Reach them by name, through `zoo.load`."""

from zoo_core import hookimpl
from zoo_core._hooks import Register

_DATASETS = {
    "kinetics400": "Kinetics-400 action recognition: 400 classes of ten-second clips",
}


@hookimpl
def register_datasets(register: Register) -> None:
    for name, summary in _DATASETS.items():
        module = name.replace("-", "_")
        register(name, f"{__name__}.{module}:{module}", summary=summary)
