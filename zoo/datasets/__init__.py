"""The built-in datasets. Reach them by name, through `zoo.load`."""

from zoo_core import Register, hookimpl

_DATASETS = {
    "clips": "Your own table of videos, or stretches of them, with labels",
    "kinetics400": "Kinetics-400 action recognition: 400 classes of ten-second clips",
    "faceforensics": "FaceForensics and FaceForensics++: real and manipulated faces",
    "t2v": "Videos with captions, for text-to-video training",
    "mario-actions": "Game frames with the action of each, for world models",
    "unified": "A table of videos, GIFs, stills and sound, as DiffSynth-Studio has it",
    "video-folder": "Every video and folder of frames under a root",
}


@hookimpl
def register_datasets(register: Register) -> None:
    for name, summary in _DATASETS.items():
        module = name.replace("-", "_")
        register(name, f"{__name__}.{module}:{module}", summary=summary)
