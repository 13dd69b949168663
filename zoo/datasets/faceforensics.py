"""FaceForensics and FaceForensics++, with Latte's preprocessing."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import pandas as pd

from zoo import OptionError, Recipe, layouts
from zoo.layouts import SPLITS, Folder, Forgery
from zoo_kit import check, files
from zoo_kit.errors import RootError

_ORIGINALS, _FAKES = "original_sequences", "manipulated_sequences"
_QUALITIES = ("raw", "c0", "c23", "c40")
_METHODS = ["original", "altered", "Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures"]
_METHODS += ["FaceShifter", "DeepFakeDetection"]
_METHOD_OF_FOLDER = {**{name.lower(): name for name in _METHODS}, _ORIGINALS: "original"}


class _FaceClip(NamedTuple):
    path: str
    method: str
    name: str
    split: str | None = None
    quality: str | None = None


@layouts.stores_rows
@layouts.options(clip=Forgery(augment=True))
def faceforensics(
    root: str,
    *,
    clip: Forgery,
    split: Annotated[str | None, "train, val or test; by default everything"] = None,
    compression: Annotated[str | None, "raw, c23 or c40; by default c23, or the only one"] = None,
    methods: Annotated[Sequence[str] | None, "keep these; 'original' is the real videos"] = None,
) -> Recipe:
    """Real and manipulated videos of faces, from the Technical University of Munich.

    Layouts:
        FaceForensics++:  original_sequences/<source>/<quality>/videos/*.mp4,
                          manipulated_sequences/<method>/<quality>/videos/*.mp4, splits/*.json;
                          extracted frames in <quality>/images/<name>/
        FaceForensics:    {train,val,test}/{original,altered}/*.avi
        Latte:            train/videos/*, with no labels; or any folder of videos

    Sample:
        video       float32 (C, T, H, W), in [-1, 1]
        label       0 real, 1 fake, -1 where the layout does not say
        label_name  real, fake or empty
        method      original, Deepfakes, ...; altered in the first FaceForensics; else empty
        video_name  the file's stem

    Size: 1,000 real videos in FaceForensics++, and 1,000 fakes for each method.

    Credit: Rössler, Cozzolino, Verdoliva, Riess, Thies and Nießner (2018, 2019).

    Get the data: https://github.com/ondyari/FaceForensics
    """
    folder, split = Folder(root), layouts.split_name(split)
    is_plus_plus = not {_ORIGINALS, _FAKES}.isdisjoint(folder.folders())
    clips = list(_plus_plus(folder, compression) if is_plus_plus else _by_folder_names(folder))
    qualities = [name for name in _QUALITIES if any(x.quality == name for x in clips)]
    if qualities:  # The root is a part of FaceForensics++, such as one method's folder.
        quality = _quality(folder, compression, qualities)
        clips = [x for x in clips if x.quality in (quality, None)]
    if not clips:
        raise folder.not_found(faceforensics, "no videos")
    if methods is not None:
        clips = _of_methods(clips, methods)
    if split is not None:
        clips = _of_split(folder, clips, split)
    table = {
        "path": [x.path for x in clips],
        "label": [int(x.method != "original") if x.method else -1 for x in clips],
        "method": [x.method for x in clips],
        "video_name": [x.name for x in clips],
    }
    has_qualities = is_plus_plus or qualities
    return clip.recipe(
        pd.DataFrame(table).sort_values("path"),
        split or "train",
        user_table=pd.DataFrame({"source_video": [_source(x.name) for x in clips]}),
        split_by="source_video",
        picture="stored",
        unused={} if has_qualities else {"compression": "on a layout without qualities"},
    )


def _source(name: str) -> str:
    """Return a fake's real video: `000` for `000_003`, and `01__hall` for `01_02__hall__X7KQ`."""
    match = re.fullmatch(r"(\d\d)_\d\d(__.+)__\w+", name)
    if match:
        return match[1] + match[2]
    return name[:3] if re.fullmatch(r"\d{3}_\d{3}", name) else name


def _quality(root: Folder, compression: str | None, there: list[str]) -> str:
    if compression is None:
        compression = there[0] if len(there) == 1 else "c23"
    if there and compression not in there:
        raise OptionError(f"{root}: {check.unknown('compression', compression, there)}")
    return compression


def _plus_plus(root: Folder, compression: str | None) -> Iterator[_FaceClip]:
    def folders(path: str) -> list[str]:
        return (root / path).folders() if (root / path).exists() else []

    sources = {f"{_FAKES}/{method}": method for method in folders(_FAKES)}
    sources |= {f"{_ORIGINALS}/{name}": "original" for name in folders(_ORIGINALS)}
    sources[_ORIGINALS] = "original"  # Before the actors were added, qualities were right here.
    qualities = {source: folders(source) for source in sources}
    there = [name for name in _QUALITIES if any(name in found for found in qualities.values())]
    compression = _quality(root, compression, there)
    for source in (source for source in sources if compression in qualities[source]):
        base = f"{source}/{compression}"
        found = {name: f"{base}/images/{name}" for name in folders(f"{base}/images")}
        if "videos" in folders(base):
            videos = layouts.videos((root / f"{base}/videos").files())
            found |= {files.stem(name): f"{base}/videos/{name}" for name in videos}
        yield from (_FaceClip(path, sources[source], name) for name, path in found.items())


def _by_folder_names(root: Folder) -> Iterator[_FaceClip]:
    paths = layouts.clips(root.walk(skip=("mask", "masks", "images")))
    videos = set(layouts.videos(paths))
    for path in paths:
        above = f"{files.name(root.path)}/{path}".lower().split("/")[-2::-1]
        method = next(filter(None, map(_METHOD_OF_FOLDER.get, above)), "")
        split = next((SPLITS[name] for name in above if name in SPLITS), None)
        quality = next((name for name in above if name in _QUALITIES), None)
        name = files.stem(path) if path in videos else files.name(path)
        yield _FaceClip(path, method, name, split, quality)


def _of_methods(clips: list[_FaceClip], methods: Sequence[str]) -> list[_FaceClip]:
    there = sorted({clip.method for clip in clips} - {""})
    known = {name.lower(): name for name in (*_METHODS, *there)}
    wanted = set()
    for name in [methods] if isinstance(methods, str) else methods:
        if str(name).lower() not in known:
            raise check.unknown("method", name, list(known.values()))
        wanted.add(known[name.lower()])
    lacking = sorted(wanted - set(there))
    if lacking or not wanted:
        raise OptionError(f"there are no videos of methods={lacking!r}; there are: {there}")
    return [clip for clip in clips if clip.method in wanted]


def _of_split(root: Folder, clips: list[_FaceClip], split: str) -> list[_FaceClip]:
    names = [f"splits/{split}.json", f"{split}.json"]
    file = next((root.locate(name) for name, there in zip(names, root.has(names)) if there), None)
    if file is None and not any(clip.split for clip in clips):
        official = root.locate(names[0])
        raise RootError(f"split={split!r} needs a folder {split}/ or the official file {official}")
    if file is None:
        kept = [clip for clip in clips if clip.split == split]
    else:
        pairs = layouts.Table.read(file)
        ids = {str(x).zfill(3) for n in ("column_1", "column_2") for x in pairs.column(n).tolist()}
        kept = [clip for clip in clips if ids.issuperset(clip.name.split("_"))]
    if not kept:
        raise OptionError(f"none of the {len(clips):,} videos in {root} is in the split {split!r}")
    return kept
