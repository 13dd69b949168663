"""What a processor of transformers needs of the media in a conversation."""

from typing import Any

PROCESSED_BY = {
    "image": ("image_processor",),
    "video": ("video_processor",),
    "audio": ("audio_processor", "feature_extractor"),
}


def component_for(processor: Any, kind: str) -> Any:
    """Return the component that takes this kind of media, or `None` if the model takes none."""
    found = (getattr(processor, name, None) for name in PROCESSED_BY[kind])
    return next((component for component in found if component is not None), None)


def multiple_for(component: Any) -> int | None:
    """Return what the sides must be multiples of, or `None` if the model has sizes of its own."""
    patch, merge = (getattr(component, name, None) for name in ("patch_size", "merge_size"))
    return patch * merge if isinstance(patch, int) and isinstance(merge, int) else None
