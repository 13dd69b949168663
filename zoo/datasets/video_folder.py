"""Any folder of videos, with the preprocessing that FVD evaluation uses."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from zoo import OptionError, Recipe, layouts, sampler, transform
from zoo.layouts import ClassMap, Folder
from zoo_kit import media
from zoo_kit.files import PathLike

from ._folder_labels import find_labels, of_shards

_Classes = PathLike | Mapping[Any, Any] | Sequence[str] | None


def video_folder(
    root: str,
    *,
    num_frames: Annotated[int, "frames in a clip, spread over the video"] = 16,
    size: Annotated[int | tuple[int, int], "what frames are resized to"] = 256,
    classmap: Annotated[_Classes, "the classes' ids: a file, a mapping or names"] = None,
    annotations: Annotated[PathLike | None, "a list of labels; by default found in root"] = None,
) -> Recipe:
    """Every video, and every folder of frames, under the root.

    Layouts:
        videos at any depth: a.mp4, more/b.webm, c.gif, d.webp
        folders of frames:   <clip>/1.png, 2.png, ...
        class folders:       <class>/a.mp4, <class>/<clip>/1.png, ...
        a list of labels:    videos, and train.txt or labels.csv ('path label')
        shards:              WebDataset tars of clip.mp4, and perhaps clip.cls

    Sample:
        video       float32 (C, T, H, W), in [-1, 1]
        label       with class folders or a list: the id in classmap, or else among the sorted names
        label_name  the class's name

    Get the data: bring your own.
    """
    folder = Folder(root)
    shards = layouts.read_shards(folder, loose=media.STILL, tables=False, every_split=True)
    if shards is not None:
        found = of_shards(folder, shards, annotations)
    else:
        walk = folder.walk()
        if not (clips := layouts.clips(walk, layouts.animations(folder, walk))):
            raise folder.not_found(video_folder, "no videos and no folders of frames")
        found = find_labels(folder, clips, annotations)
        option = None if annotations else "annotations="
        layouts.warn_of_passed_over(folder, clips + found.lists, option)
    if classmap is not None and "label" not in found.rows:
        raise OptionError(f"classmap needs class folders or a list of labels; {root} has neither")
    labels = found.numbered(folder, None if classmap is None else ClassMap.read(folder, classmap))
    return Recipe(
        table=found.rows.assign(**labels.columns),
        user_table=found.other_columns,
        sampler=sampler("uniform", num_frames=num_frames),
        transform=transform("resize", size=size),
        classes=labels.classes,
        train=not found.is_evaluation(folder),
        held_out=layouts.held_out,
        finish=labels.finish,
        reference=("torch-uint8", "pillow-lanczos"),
        facts={"multi_hot": labels.finish.length if labels.finish else None},
    )


@layouts.from_rows(video_folder)
def _from_rows(stored: dict[str, Any], num_frames: int, size: int | tuple[int, int]) -> Recipe:
    length = stored.pop("multi_hot")
    return Recipe(
        **stored,
        held_out=layouts.held_out,
        sampler=sampler("uniform", num_frames=num_frames),
        transform=transform("resize", size=size),
        finish=layouts.MultiHot(length) if length else None,
    )
