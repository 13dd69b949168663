"""Celeb-DF."""

from zoo import Recipe, layouts
from zoo.layouts import Download, Forgery
from zoo_kit import files
from zoo_kit.errors import warn

_LABELS = {"Celeb-real": 0, "YouTube-real": 0, "Celeb-synthesis": 1}
_LINE = rf"(?:[01] )?(?P<path>(?P<folder>{'|'.join(_LABELS)})[/\\].+\.\w+)"


@layouts.stores_rows
@layouts.options(clip=Forgery())
def celeb_df(download: Download, clip: Forgery) -> Recipe:
    """Interviews with celebrities from YouTube, and face swaps among them. Versions 1 and 2.

    Layouts:
        Celeb-real/id0_0000.mp4, YouTube-real/00000.mp4, Celeb-synthesis/id0_id1_0000.mp4, and
        List_of_testing_videos.txt

    Sample:
        video       float32 (C, T, H, W), in [-1, 1]: 16 frames at stride 3
        label       0 real, 1 fake
        label_name  real or fake
        video_name  the file's stem

    Notes:
        - The folder gives the label. In the list 1 is real, the reverse of ours.
        - Train is every video that is there and not in the list, so an absent one gives no warning.

    Size: 890 real and 5,639 fake videos in version 2, of which 518 are for both val and test.

    Credit: Li, Yang, Sun, Qi and Lyu (2020).

    Get the data: https://github.com/yuezunli/celeb-deepfakeforensics
    """
    path = download.file("List_of_testing_videos.txt")
    listed = layouts.read_lines(path, _LINE, "1 YouTube-real/00170.mp4").rows
    labels = dict(zip(listed["path"], listed["folder"].map(_LABELS)))
    if download.split == "train":
        held_out, labels = set(map(files.stem, labels)), {}
        for name, label in _LABELS.items():
            folder = download.folder(name)
            stems = map(files.stem, layouts.clips(folder.walk()) if folder else ())
            labels |= {f"{name}/{stem}.mp4": label for stem in stems if stem not in held_out}
        if not labels:
            raise download.not_found("no videos but those of the list")
        kinds = set(labels.values())
        if len(kinds) == 1:
            warn(f"{download.root} has no {'real' if 1 in kinds else 'fake'} videos for training")
    names = list(map(files.stem, labels))
    table = download.videos(labels).assign(label=list(labels.values()), video_name=names)
    # The fake id0_id1_0000 is the video id0_0000 with another face.
    sources = table["video_name"].str.replace(r"_id\d+_", "_", regex=True).to_frame("source_video")
    return clip.recipe(table, download, user_table=sources, split_by="source_video")
