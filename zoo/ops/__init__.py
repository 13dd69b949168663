"""Operators for the columns of `unified`. They chain with `>>`, pickle, and print readably.

operator = ToAbsolutePath("/data") >> LoadVideo(49, frame_processor=ImageCropAndResize(480, 832))
"""

# isort: skip_file
from zoo.ops._defaults import default_image_operator, default_video_operator
from zoo.ops._loaders import ImageCropAndResize, LoadAudio, LoadGIF, LoadImage, LoadTorchPickle
from zoo.ops._loaders import LoadVideo
from zoo.ops._operator import DataProcessingPipeline, Operator
from zoo.ops._plain import Identity, RouteByExtensionName, RouteByType, SequentialProcess
from zoo.ops._plain import ToAbsolutePath, ToFloat, ToInt, ToList, ToStr

# DiffSynth-Studio's names, spelled as it spells them.
DataProcessingOperator = Operator
DataProcessingOperatorRaw = Identity
SequencialProcess = SequentialProcess

__all__ = [
    "DataProcessingOperator", "DataProcessingOperatorRaw", "DataProcessingPipeline", "Identity",
    "ImageCropAndResize", "LoadAudio", "LoadGIF", "LoadImage", "LoadTorchPickle", "LoadVideo",
    "Operator", "RouteByExtensionName", "RouteByType", "SequencialProcess", "SequentialProcess",
    "ToAbsolutePath", "ToFloat", "ToInt", "ToList", "ToStr", "default_image_operator",
    "default_video_operator",
]  # fmt: skip
