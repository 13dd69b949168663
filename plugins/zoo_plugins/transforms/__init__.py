"""The built-in transforms."""

from zoo_core import Register, hookimpl

_TRANSFORMS = {
    "resize": ("_resize:Resize", "Scale the whole frame to a size, or to a number of pixels"),
    "short-side": ("_geometry:ShortSide", "Scale the short side to a size, or one from a range"),
    "center-crop": ("_geometry:CenterCrop", "Crop the centre"),
    "random-crop": ("_geometry:RandomCrop", "Crop a random place"),
    "three-crop": ("_geometry:ThreeCrop", "Crop the start, middle and end of the long side"),
    "random-resized-crop": ("_geometry:RandomResizedCrop", "Scale a random box to a size"),
    "fit": ("_geometry:Fit", "Scale to cover a size, then crop the centre"),
    "pad": ("_framing:Pad", "Scale to fit inside a size, and centre between bars"),
    "multi-scale-crop": ("_framing:MultiScaleCrop", "Scale a box of a few sizes and places"),
    "color-jitter": ("_colour:ColorJitter", "Change brightness, contrast, saturation and hue"),
    "blur": ("_colour:Blur", "A Gaussian blur of a random radius"),
    "grayscale": ("_colour:Grayscale", "Remove the colour, at random"),
    "solarize": ("_colour:Solarize", "Invert the bright values, at random"),
    "rand-augment": ("_rand_augment:RandAugment", "A few of 15 changes of colour and geometry"),
    "erase": ("_erase:Erase", "Fill a random box with noise"),
    "normalize": ("_normalize:Normalize", "To float32, (x/255 - mean)/std"),
    "movie-scene": ("_movie_scene:MovieScene", "Shot keyframes for scene segmentation"),
    "flip": ("_geometry:Flip", "Mirror left and right, at random"),
}


@hookimpl
def register_transforms(register: Register) -> None:
    for name, (target, summary) in _TRANSFORMS.items():
        register(name, f"{__name__}.{target}", summary=summary)
