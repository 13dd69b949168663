"""MSVD, the Microsoft Research Video Description Corpus."""

import re
from collections import defaultdict

import pandas as pd

from zoo import MetadataError, Recipe, layouts
from zoo.layouts import Captioned, Download, Table
from zoo_kit import files
from zoo_kit.tables import TEXT

_CAPTIONS = ["AllVideoDescriptions.txt", "video_corpus.csv", "MSR Video Description Corpus.csv"]
_CAPTIONS += ["captions_msvd.json"]
_OF_SORTED = {"train": slice(1200), "val": slice(1200, 1300), "test": slice(1300, 1970)}
_STEM = r"(?P<stem>[\w-]+)(?:\.\w+)?"


@layouts.stores_rows
@layouts.options(clip=Captioned(num_frames=12, stride=None))
def msvd(download: Download, clip: Captioned) -> Recipe:
    """YouTube clips of about ten seconds, each with about 40 English captions.

    Layouts:
        videos:    YouTubeClips/<youtube_id>_<start>_<end>.avi
        captions:  AllVideoDescriptions.txt, video_corpus.csv or captions_msvd.json
        splits:    train_list.txt, val_list.txt and test_list.txt; not needed with all 1,970 clips

    Sample:
        video    float32 (C, T, H, W), in [-1, 1]: 12 frames spread over the clip
        caption  the first; caption= takes a random one, or gives a row for each

    Notes:
        - The CSV also describes clips that were never released.

    Size: 1,200, 100 and 670 clips in train, val and test.

    Credit: Chen and Dolan (2011), with captions from crowd workers. The split is from Venugopalan
    et al. (2015).

    Get the data: https://www.cs.utexas.edu/users/ml/clamp/videoDescription/
    """
    captions, listed = _captions(download.file(*_CAPTIONS)), f"{download.split}_list.txt"
    if not captions:
        raise MetadataError(f"{download.annotations[0]}: it holds no English captions")
    path = download.find(listed)
    if path:
        stems = layouts.read_lines(path, _STEM, "-4wsuPCjDBc_5_15").text("stem").tolist()
    else:  # The corpus also describes clips that were never released.
        there = {files.stem(name) for name in layouts.videos(download.root.walk())}
        whole = [stems for stems in (captions, there) if len(stems) == 1970]
        if not whole:
            counts = f"{len(captions):,} clips have captions and {len(there):,} are there"
            raise download.not_found(f"no {listed} (it is needed, as {counts}, and not 1,970)")
        stems = sorted(whole[0])[_OF_SORTED[download.split]]
    for name in _CAPTIONS:
        path = None if captions.keys() >= set(stems) else download.find(name)
        if path:
            captions = _captions(path) | captions
    table = download.videos(f"YouTubeClips/{stem}.avi" for stem in stems)
    table["caption"] = [captions.get(stem, []) for stem in stems]
    present = table.loc[download.root.has(table["path"])]
    layouts.warn_of_empty(present["caption"], download.root.path)
    # A name is that of the YouTube video, and then the clip's start and end.
    sources = pd.DataFrame({"source_video": [re.sub(r"_\d+_\d+$", "", stem) for stem in stems]})
    return clip.recipe(table, download, user_table=sources, split_by="source_video")


def _captions(path: str) -> dict[str, list[str]]:
    if path.lower().endswith(".json"):
        table = layouts.json_table(path, layouts.read_json(path))
        return dict(zip(table.text("key"), table.captions("value")))
    if path.lower().endswith(".csv"):
        table = Table.read(path)
        table = Table(path, table.rows[table.captions("language").str.lower() == "english"])
        start, end = (table.integers(name).astype(TEXT) for name in ("start", "end"))
        stems = table.text("videoid") + "_" + start + "_" + end
    else:
        table = layouts.read_lines(
            path, f"{_STEM}(?: (?P<description>.*))?", "-4wsuPCjDBc_5_15 a cat"
        )
        stems = table.text("stem")
    captions: dict[str, list[str]] = defaultdict(list)
    for stem, caption in zip(stems.tolist(), table.column("description").astype(TEXT).fillna("")):
        captions[stem] += [caption.strip()] if caption.strip() else []
    return {stem: texts for stem, texts in captions.items() if texts}
