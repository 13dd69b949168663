"""Folders and tables as people collect them."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import zoo
from tests.support import encode, frame_folder, greys, one_warning, write

PAIRS = [("b.mp4", "A cat, lit by lamp 2"), ("a.mp4", "A dog runs")]
BOTH = pytest.mark.parametrize("name", ["t2v", "unified"])


def pairs(name, root, **options):
    table = zoo.load(name, root, **options).table
    captions = table["caption" if name == "t2v" else "prompt"]
    return [(path.removeprefix(f"{root}/"), x) for path, x in zip(table["path"], captions)]


def lines(form):
    return "".join(form.format(*pair) + "\n" for pair in PAIRS)


def levels(sample):
    return sample["video"].float().mean(dim=(0, 2, 3)).round().tolist()


@BOTH
@pytest.mark.parametrize(
    "files",
    [
        {"videos.txt": lines("{0}"), "prompts.txt": lines("{1}")},
        {"train_video.txt": lines("{0}\n"), "train_prompt.txt": lines("{1}\r")},
        {"list.txt": lines("{0}|||{1}")},
        {"list.txt": "video|||text\n" + lines("{0} ||| {1}")},
        {"list.txt": lines("{0}|{1}")},
        {"list.txt": lines('{0},"{1}"')},
        {"list.txt": "# My clips\n" + lines("{0} {1}")},
        {"list.txt": "Video\tCaption\n" + lines("{0}\t{1}")},
        {"metadata.txt": "My clips\n\n" + lines('"{0}"\t"{1}"')},
        {"metadata.csv": lines('{0},"{1}"')},
        {"metadata.csv": "video,text\n" + lines('{0},"{1}"')},
        {"metadata.csv": "Media Path,Description\n" + lines('{0},"{1}"')},
        {"metadata.csv": "footage,negative_prompt,llava_caption\n" + lines('{0},ugly,"{1}"')},
        {"metadata.jsonl": lines('{{"{0}": "{1}"}}')},
    ],
    ids=lambda files: repr(next(iter(files.values()))[:24]),
)
def test_tables_of_captions(tmp_path, place, name, files):
    for file, text in files.items():
        write(tmp_path / file, text)
    assert pairs(name, place(tmp_path, "a.mp4", "b.mp4")) == PAIRS


def test_two_lists_must_match(tmp_path, place):
    write(place(tmp_path, "a.mp4", "b.mp4") / "videos.txt", "a.mp4\nb.mp4\n")
    write(tmp_path / "prompts.txt", "\nA cat\n")
    with one_warning("1 of 2 captions are empty"):
        assert pairs("t2v", tmp_path, metadata="prompts.txt") == [("a.mp4", ""), ("b.mp4", "A cat")]
    for text in ("A cat\n", "A\nB\nC\n"):
        write(tmp_path / "prompts.txt", text)
        with pytest.raises(zoo.MetadataError, match="2 paths .* matched by line"):
            pairs("t2v", tmp_path)


@BOTH
def test_a_workbook_is_taken_where_there_is_nothing_else(tmp_path, place, name):
    pd.DataFrame(PAIRS, columns=["video", "prompt"]).to_excel(tmp_path / "my.xlsx", index=False)
    assert pairs(name, place(tmp_path, "a.mp4", "b.mp4")) == PAIRS
    write(tmp_path / "a.txt", "A"), write(tmp_path / "b.txt", "B")
    with one_warning(r"skipped 1 table.*my\.xlsx.*metadata="):
        assert pairs(name, tmp_path) == [("a.mp4", "A"), ("b.mp4", "B")]
    write(tmp_path / "t.csv", "video,prompt\na.mp4,C\n")
    assert pairs(name, tmp_path) == [("a.mp4", "C")]


@BOTH
@pytest.mark.parametrize(
    "file",
    [
        "videos/a.caption",
        "videos/a.TXT",
        "videos/a.mp4.txt",
        "captions/a.txt",
        "videos/prompts/a.txt",
    ],
)
def test_files_of_captions(tmp_path, place, name, file):
    write(place(tmp_path, "videos/a.mp4") / file, "A dog\n")
    assert pairs(name, tmp_path) == [("videos/a.mp4", "A dog")]


@BOTH
def test_captions_in_another_script_need_their_encoding(tmp_path, place, name):
    caption = "一只小猫在沙发上睡觉"
    write(place(tmp_path, "a.mp4") / "a.txt", caption.encode("gbk"))
    with pytest.raises(zoo.MetadataError, match="a.txt, line 1: .*encoding="):
        pairs(name, tmp_path)
    assert pairs(name, tmp_path, encoding="gbk") == [("a.mp4", caption)]
    # The search for a table must not skip one that it cannot decode.
    write(tmp_path / "a.txt", "a cat")
    write(tmp_path / "rows.csv", f"video,prompt\nframes,{caption}\n".encode("gbk"))
    with pytest.raises(zoo.MetadataError, match="rows.csv, line 2: .*encoding="):
        pairs(name, tmp_path)


@BOTH
@pytest.mark.parametrize("file", ["walk.txt", "walk/caption.txt"])
def test_a_folder_of_frames_with_a_caption(tmp_path, name, file):
    frame_folder((root := tmp_path / "source") / "walk", [10, 60, 110, 160, 210])
    write(root / file, "It gets lighter")
    assert pairs(name, root) == [("walk", "It gets lighter")]
    for folder in (root, zoo.prepare(name, root, tmp_path / "copy", workers=1)):
        (sample,) = zoo.load(name, folder, num_frames=5, output="uint8")
        assert levels(sample) == pytest.approx([10, 60, 110, 160, 210], abs=2)


@pytest.mark.parametrize("name", ["t2v", "video-folder"])
@pytest.mark.parametrize("files", [("a.webp", "b.webp"), ("x/1.png", "x/2.png")])
def test_pictures_that_move_are_clips(tmp_path, name, files):
    made = [[10, 60, 110, 160], [240, 200, 160, 120]]
    for file, steps in zip(files, made):
        first, *rest = map(Image.fromarray, greys(steps))
        write((tmp_path / file).with_suffix(".txt"), "A wall")
        first.save(tmp_path / file, save_all=True, append_images=rest, duration=40, lossless=True)
    assert [levels(x) for x in zoo.load(name, tmp_path, num_frames=4, output="uint8")] == made


@pytest.mark.parametrize("name", ["t2v", "unified", "video-folder"])
def test_media_that_is_skipped_is_counted(tmp_path, place, name):
    for file in ("a.txt", "b.jxl", "x/c.JXL", "d.exr", "a.dng", "cover.svg"):
        write(place(tmp_path, "a.mp4") / file, "x")
    with one_warning(r"skipped 3 media file.* \(2 \.jxl, 1 \.exr\), such as b\.jxl"):
        assert len(zoo.load(name, tmp_path)) == 1


@pytest.mark.parametrize("name", ["t2v", "unified", "video-folder"])
@pytest.mark.parametrize("others", [["b.R3D"], ["b.jxl", "b.txt"]])
def test_a_row_that_no_reader_takes_is_not_lost(tmp_path, place, name, others):
    for file in ("a.txt", "a.r3d", *others):
        write(place(tmp_path, "a.mp4") / file, "x")
    with pytest.raises(zoo.MetadataError, match=f"{others[0]}: no reader takes"):
        zoo.load(name, tmp_path)


@pytest.mark.parametrize(("file", "kind"), [("a.jfif", "JPEG"), ("a.HEIC", "HEIF")])
def test_other_stills(tmp_path, file, kind):
    import pillow_heif

    image = Image.new("RGB", (64, 32), (200, 40, 90))
    (pillow_heif.from_pillow(image) if kind == "HEIF" else image).save(tmp_path / file, format=kind)
    (sample,) = zoo.load("unified", write(tmp_path / "a.txt", "x").parent, output="uint8")
    assert sample["video"][:, 0, 9, 9].tolist() == pytest.approx([200, 40, 90], abs=3)


@BOTH
@pytest.mark.parametrize(("disk", "table"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_either_unicode_form(tmp_path, place, name, disk, table):
    root = tmp_path / "é"
    on_disk, written = (unicodedata.normalize(form, "한/café.mp4") for form in (disk, table))
    write(place(root, on_disk, "b.mp4") / written.replace("mp4", "txt"), "A")
    write(root / "b.txt", "B")
    assert pairs(name, root) == [("b.mp4", "B"), (on_disk, "A")]
    write(root / "metadata.csv", f"video,prompt\n{written},C\nb.mp4,D\n")
    assert pairs(name, root) == [(on_disk, "C"), ("b.mp4", "D")]
    assert zoo.load(name, root)[0]["path"] == str(root / on_disk)
    assert pairs(name, root, exclude=[written]) == [("b.mp4", "D")]


@BOTH
def test_columns_wins_over_detection(tmp_path, place, name):
    text = "video,prompt,Raw File,story\n" + lines('a.mp4,wrong,{0},"{1}"')
    write(place(tmp_path, "a.mp4", "b.mp4") / "t.csv", text)
    for path, caption in (("path", "caption"), ("video", "prompt")):
        assert pairs(name, tmp_path, columns={path: "raw file", caption: "story"}) == PAIRS


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("t2v", {"caption": "storry"}, r"t\.csv: columns= .*'storry'.*did you mean 'story'"),
        ("t2v", {"story": "caption"}, "Our name comes first"),
        ("t2v", {"caption": "story", "corp": "n"}, "no use for a column 'corp'.*'crop'"),
        ("t2v", ["story"], "must map names to names"),
        ("faceforensics", {"path": "video"}, "no effect"),
    ],
)
def test_columns_that_do_nothing(tmp_path, place, name, columns, message):
    write(place(tmp_path, "a.mp4") / "t.csv", "video,story,n\na.mp4,A dog,1\n")
    with pytest.raises(zoo.ZooError, match=message):
        zoo.load(name, tmp_path, columns=columns)


def test_a_copy_remembers_columns_and_encoding(tmp_path, place):
    root = place(tmp_path / "source", "a.mp4")
    write(root / "t.csv", "footage,story\na.mp4,a 狗\n".encode("gbk"))
    options = {"columns": {"caption": "story"}, "encoding": "gbk"}
    copy = zoo.prepare("t2v", root, tmp_path / "copy", workers=1, **options)
    assert zoo.load("t2v", copy)[0]["caption"] == "a 狗"


def test_a_column_of_captions_that_is_not_known(tmp_path, place):
    write(place(tmp_path, "a.mp4") / "t.csv", "video,story\na.mp4,A dog\n")
    with one_warning("no column 'prompt'.*columns={'prompt': 'story'}"):
        zoo.load("unified", tmp_path)
    write(tmp_path / "t.csv", "video,long_caption,short_caption\na.mp4,A dog,Dog\n")
    with pytest.raises(zoo.MetadataError, match="long_caption, short_caption could each"):
        zoo.load("t2v", tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,caption_model,story\na.mp4,llava,A dog\n", "'story' is it"),
    ],
)
def test_other_tables_that_would_mislead(tmp_path, place, text, message):
    write(place(tmp_path, "a.mp4") / "a.txt", "A dog"), write(tmp_path / "t.csv", text)
    with one_warning(message):
        zoo.load("unified", tmp_path)


def test_what_is_ordinary_gets_no_warning(tmp_path, place):
    write(place(tmp_path, "cat/a.mp4", "dog/b.mp4") / "audio/a.wav")
    write(tmp_path / "train.txt", "cat/a.mp4 0\ndog/b.mp4 1\n")
    assert labels(tmp_path) == ([0, 1], ["cat", "dog"])
    write(
        tmp_path / "t.csv", "video,prompt,start_video,end_video\ncat/a.mp4,x,dog/b.mp4,dog/b.mp4\n"
    )
    assert len(zoo.load("unified", tmp_path)) == 1


def test_empty_prompts_are_counted(tmp_path, place):
    with one_warning("1 of 1 captions are empty.*default_caption="):
        zoo.load("unified", place(tmp_path, "a.mp4"))
    assert pairs("unified", tmp_path, default_caption="") == [("a.mp4", "")]


@pytest.mark.parametrize("kind", [list, np.array])
def test_a_list_of_captions_in_a_csv(tmp_path, place, kind):
    captions = [["A dog", 'A pup\'s "toy"', "It's 猫"], ["One"]]
    table = pd.DataFrame({"path": "a.mp4", "cap": [*map(kind, captions), "[music] A song"]})
    table.to_csv(place(tmp_path, "a.mp4") / "t.csv", index=False)
    assert [text for _, text in pairs("t2v", tmp_path)] == [*captions, ["[music] A song"]]


@BOTH
def test_a_caption_past_the_limit(tmp_path, place, name):
    long = "x" * (10**6 + 1)
    for file, text in (("a.txt", long), ("t.csv", f"video,prompt\na.mp4,{long}\n")):
        write(place(tmp_path, "a.mp4") / file, text)
        with pytest.raises(zoo.MetadataError, match=f"{file}.*ZOO_MAX_CAPTION_CHARACTERS"):
            zoo.load(name, tmp_path)


@BOTH
def test_bytes_in_a_dataframe_stay_out_of_the_message(tmp_path, name):
    cell = {"bytes": bytes(10**5), "path": "a.mp4"}
    rows = pd.DataFrame({"video": [cell], "prompt": ["x"]})
    with pytest.raises(zoo.MetadataError, match="embedded bytes") as caught:
        zoo.load(name, tmp_path, metadata=rows)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(("fps", "side"), [(20, 32), (10, 64)])
def test_a_control_video_that_is_not_aligned(tmp_path, fps, side):
    encode(tmp_path / "a.mp4", greys(range(20)), fps=10)
    encode(tmp_path / "pose.mp4", greys(range(2 * fps), side), fps=fps)
    write(tmp_path / "t.csv", "video,control_video,prompt\na.mp4,pose.mp4,x\n")
    dataset = zoo.load("unified", tmp_path, num_frames=9)
    with pytest.raises(zoo.OptionError, match="'control_video'.*pose.mp4.*follow="):
        dataset[0]
    assert zoo.load("unified", tmp_path, num_frames=9, follow=[])[0]
    assert zoo.load("unified", tmp_path, num_frames=9, target_fps=10, height=32, width=32)[0]


def labels(root, **options):
    table = zoo.load("video-folder", root, **options).table
    return table["label"].tolist(), table["label_name"].tolist() if "label_name" in table else None


def test_video_folder_takes_a_class_map(tmp_path, place):
    place(tmp_path, "ant/a.mp4", "cat/a.mp4")
    assert labels(tmp_path, classmap={"cat": 0, "bee": 1, "ant": 2}) == ([2, 0], ["ant", "cat"])
    with pytest.raises(zoo.MetadataError, match="'ant' is not a class"):
        labels(tmp_path, classmap=["cat"])


def test_video_folder_takes_a_list_of_labels(tmp_path, place):
    write(place(tmp_path, "a.mp4", "b.mp4") / "train.txt", "b.mp4 0\na.mp4 1\n")
    assert labels(tmp_path) == ([1, 0], None)
    assert labels(tmp_path, classmap=["x", "y"]) == ([1, 0], ["y", "x"])
    write(tmp_path / "other.csv", "file,class\na.mp4,dog\n")
    with pytest.raises(zoo.MetadataError, match="b.mp4: the lists give it no label"):
        labels(tmp_path, annotations="other.csv")
    assert labels(tmp_path, annotations="other.csv", where="label >= 0") == ([0], ["dog"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.mp4,cat\nb.mp4,dog,7\n", "line 3"),
        ("path,label\na.mp4,cat\nb.mp4,dog\na.mp4,dog\n", "line 2.*several labels"),
    ],
)
def test_video_folder_does_not_drop_labels_that_it_cannot_take(tmp_path, place, text, message):
    write(place(tmp_path, "a.mp4", "b.mp4") / "labels.csv", text)
    with pytest.raises(zoo.MetadataError, match=rf"labels\.csv, {message}"):
        labels(tmp_path)


def test_video_folder_with_both_folders_and_a_list(tmp_path, place):
    place(tmp_path, "videos/a.mp4", "videos/b.mp4")
    write(tmp_path / "labels.csv", "path,label\nvideos/a.mp4,dog\nvideos/b.mp4,cat\n")
    assert labels(tmp_path) == ([1, 0], ["dog", "cat"])
    place(tmp_path, "more/c.mp4")
    write(tmp_path / "labels.csv", "path,label\nvideos/a.mp4,1\nvideos/b.mp4,0\nmore/c.mp4,0\n")
    with pytest.raises(zoo.MetadataError, match="differing classes.*annotations='labels.csv'"):
        labels(tmp_path)
    assert labels(tmp_path, annotations="labels.csv") == ([0, 1, 0], None)


@BOTH
def test_captions_that_are_names_of_files(tmp_path, place, name):
    write(place(tmp_path, "a.mp4") / "a.txt", "A dog")
    write(tmp_path / "metadata.csv", "video,prompt\na.mp4,a.txt\n")
    with pytest.raises(zoo.MetadataError, match="names of files.*metadata="):
        pairs(name, tmp_path)
    assert pairs(name, tmp_path, metadata="**/*.mp4") == [("a.mp4", "A dog")]


def test_video_folder_takes_no_other_numbers_for_labels(tmp_path, place):
    (
        write(place(tmp_path, "a.mp4") / "frames.txt", "a.mp4 250\n"),
        write(tmp_path / "train.txt", "a.mp4 3.5\n"),
    )
    with one_warning("skipped 2 table"):
        assert "label" not in zoo.load("video-folder", tmp_path).table


def test_a_video_in_very_deep_folders(tmp_path, place):
    assert len(zoo.load("video-folder", place(tmp_path, "d/" * 200 + "a.mp4"))) == 1
