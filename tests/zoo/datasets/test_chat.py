import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import zoo
from tests.archives import pack
from tests.support import (
    encode,
    frame_folder,
    golden,
    greys,
    pattern,
    plain_decode,
    real,
    timed,
    write,
)

VIDEO, IMAGE = {"type": "video"}, {"type": "image"}
SMALL = {"min_pixels": 28 * 28, "max_pixels": 56 * 56}


def text(words):
    return {"type": "text", "text": words}


def llava(question="<video>\nWhat falls?", **columns):
    turns = [{"from": "human", "value": question}, {"from": "gpt", "value": "A cup."}]
    return {**columns, "conversations": turns}


def with_part(**part):
    return {"messages": [{"role": "user", "content": [part, text("Why?")]}]}


def video_part(path="a.mp4", **options):
    return with_part(type="video", video=path, **options)


def load(root, rows, **options):
    write(root / "chat.jsonl", "\n".join(map(json.dumps, rows)))
    return zoo.load("chat", root, **SMALL | options)


def levels(video):
    return video.float().mean((1, 2, 3)).round().tolist()


@pytest.fixture
def root(tmp_path):
    """Ten frames a second for six seconds. The grey of each is four times its number."""
    encode(tmp_path / "a.mp4", greys(range(0, 240, 4)), fps=10, options={"crf": "0"})
    for level in (10, 20, 30):
        Image.new("RGB", (56, 28), (level,) * 3).save(tmp_path / f"{level}.png")
    return tmp_path


def test_all_forms_in_one_table(root):
    swift = [{"role": "user", "content": "Is <image> in <video>?"}]
    rows = [
        llava(video="a.mp4", id="007", system_prompt="Be brief."),
        {"messages": swift, "images": ["30.png"], "videos": [["10.png", "20.png"]]},
        video_part(f"file://{root}/a.mp4"),
        with_part(type="image_url", value="20.png"),
        llava("Hello"),
        llava("<image>\nAs LLaVA-Video has it", video="a.mp4"),
        llava("No mark", image=["10.png", "20.png"]),
        with_part(type="image") | {"images": ["10.png"]},
        with_part(type="image_url", image_url={"url": "30.png"}),
    ]
    samples = list(load(root, rows))
    assert samples[0]["id"] == "007"
    assert samples[0]["messages"] == [
        {"role": "system", "content": [text("Be brief.")]},
        {"role": "user", "content": [VIDEO, text("What falls?")]},
        {"role": "assistant", "content": [text("A cup.")]},
    ]
    assert [sample["messages"][0]["content"] for sample in samples[1:]] == [
        [text("Is"), IMAGE, text("in"), VIDEO, text("?")],
        [VIDEO, text("Why?")],
        [IMAGE, text("Why?")],
        [text("Hello")],
        [VIDEO, text("As LLaVA-Video has it")],
        [IMAGE, IMAGE, text("No mark")],
        [IMAGE, text("Why?")],
        [IMAGE, text("Why?")],
    ]
    assert [[len(x) for x in sample["videos"]] for sample in samples] == (
        [[12], [2], [12], [], [], [12], [], [], []]
    )
    assert [[int(x.max()) for x in sample["images"]] for sample in samples] == (
        [[], [30], [], [20], [], [], [10, 20], [10], [30]]
    )
    assert samples[3]["images"][0].shape == (3, 28, 56)
    assert samples[0]["videos"][0].dtype == torch.uint8
    assert not [key for sample in samples for key in sample if key.startswith("_")]


def test_media_are_in_the_order_of_their_marks(root):
    turns = [
        {"role": "user", "content": [{"type": "image", "image": "30.png"}]},
        {"role": "assistant", "content": "Like <image>"},
    ]
    (sample,) = load(root, [{"messages": turns, "images": ["10.png", "20.png"]}])
    assert [int(image.max()) for image in sample["images"]] == [20, 30, 10]


@pytest.mark.parametrize("case", golden("qwen"), ids=lambda case: case["kind"])
def test_golden_frames_and_sizes(case, tmp_path):
    """The options' sampler and transform, on a file's facts alone."""
    part = {f"video_{name}": case[name] for name in ("start", "end") if name in case}
    if part:
        frames = np.zeros((case["num_frames"], 16, 16, 3), np.uint8)
        encode(tmp_path / "a.mp4", frames, fps=case["fps"])
        (sample,) = load(tmp_path, [video_part(**part)])
        assert sample["frame_indices"][0].tolist() == case["indices"]
        return
    row = with_part(type=case["kind"], value="a.mp4")
    dataset = zoo.load("chat", tmp_path, metadata=[row], missing="unchecked", **case["options"])
    (attachment,) = dataset.recipe.conversation(dataset.rows[0]).attachments
    count, rng = 1, np.random.default_rng(0)
    if case["kind"] == "video":
        info = zoo.VideoInfo(case["num_frames"], case["fps"], case["height"], case["width"])
        assert list(attachment.sampler(info, rng)) == case["indices"]
        count = len(case["indices"])
    resize = attachment.transform.for_length(count)
    view = resize.plan_view(zoo.View.whole(case["height"], case["width"]), rng)
    assert list(view.shape) == case["size"]


def test_pixels_are_bicubic(tmp_path):
    encode(tmp_path / "a.mp4", pattern(8, 120, 160), fps=4)
    (sample,) = load(tmp_path, [video_part()], max_pixels=84 * 112)
    frames = torch.from_numpy(plain_decode(tmp_path / "a.mp4")[[0, 2, 5, 7]]).permute(0, 3, 1, 2)
    expected = torch.nn.functional.interpolate(frames, (84, 112), mode="bicubic", antialias=True)
    assert (sample["videos"][0].float() - expected).abs().mean() < 0.6


def test_a_segment_includes_its_end_and_counts_from_its_start(root):
    (sample,) = load(root, [video_part(video_start=1.95, video_end=4)])
    assert levels(sample["videos"][0]) == pytest.approx([80, 108, 132, 160], abs=1.5)
    assert sample["timestamps"][0].tolist() == pytest.approx([0.05, 0.75, 1.35, 2.05])
    assert sample["video_metadata"] == [
        {"fps": 10, "frames_indices": [0.5, 7.5, 13.5, 20.5], "total_num_frames": 21}
    ]


def test_times_at_a_variable_rate(tmp_path):
    times = [0, 100, 200, 300, 2000, 2100, 5000, 5100]
    timed(tmp_path / "a.mp4", greys(range(8)), times)
    (sample,) = load(tmp_path, [video_part(nframes=8)])
    (metadata,) = sample["video_metadata"]
    seconds = np.array(times) / 1000
    assert sample["timestamps"][0].tolist() == pytest.approx(seconds)
    assert np.array(metadata["frames_indices"]) / metadata["fps"] == pytest.approx(
        seconds, abs=1e-3
    )


def test_a_parts_options_win(root):
    rows = [video_part(fps=1), video_part(nframes=7), video_part(min_pixels=84 * 84), video_part()]
    shapes = [sample["videos"][0].shape for sample in load(root, rows, fps=3)]
    assert shapes == [(6, 3, 28, 28), (8, 3, 28, 28), (18, 3, 84, 84), (18, 3, 28, 28)]


def test_a_low_max_pixels_lowers_the_minimum(root):
    (sample,) = zoo.load("chat", root, metadata=[video_part()], max_pixels=56 * 56)
    assert sample["videos"][0].shape[-2:] == (56, 56)


@pytest.mark.parametrize("video", ["frames", [f"frames/{x}.png" for x in range(5)]])
def test_frames_are_all_kept_in_pairs(root, video):
    (root / "frames").mkdir()
    for number, frame in enumerate(greys([0, 50, 100, 150, 200])):
        Image.fromarray(frame).save(root / f"frames/{number}.png")
    plain, slow = load(root, [video_part(video), video_part(video, sample_fps=0.5)])
    assert levels(plain["videos"][0]) == [0, 50, 100, 150, 200, 200]
    assert plain["timestamps"][0].tolist() == [0, 0.5, 1, 1.5, 2, 2]
    assert slow["timestamps"][0].tolist() == [0, 2, 4, 6, 8, 8]
    (given,) = load(root, [video_part(video)], folder_fps=1)
    assert given["timestamps"][0].tolist() == [0, 1, 2, 3, 4, 4]


def test_a_fast_folder_is_sampled(root):
    frame_folder(root / "frames", range(0, 200, 10))
    (sample,) = load(root, [video_part("frames", sample_fps=5, video_start=1)])
    assert levels(sample["videos"][0]) == [50, 80, 110, 130, 160, 190]


BAD = {
    "mark <video> has no file": llava("<video> and <video>", video="a.mp4"),
    "mark <image> has no file": llava("<image>"),
    "mark <audio> has no file": {"messages": [{"role": "user", "content": [text("<audio>Who?")]}]},
    "past the video's end": video_part(video_start=9),
    "fps must be a number": video_part(fps="fast"),
    "video_end must be": video_part(video_start=3, video_end=2),
    "a turn needs role": {"messages": ["Hello"]},
    "must be a list of turns": {"video": "a.mp4"},
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_row_is_named(root, cause):
    dataset = load(root, [llava(video="a.mp4"), BAD[cause]])
    with pytest.raises(zoo.MetadataError, match=f"{cause}.*line 2"):
        dataset[1]


def test_a_mark_with_no_file_stops_a_loader(root):
    dataset = load(root, [llava(video="a.mp4"), llava("<video>", video=[])])
    with pytest.raises(zoo.MetadataError, match="mark <video> has no file.*line 2"):
        list(zoo.loader(zoo.mix({"a": dataset}), batch_size=2, num_workers=0))


def test_a_tag_beside_parts_that_name_their_files_is_text(root):
    parts = [{"type": "image", "image": "10.png"}, text("Is <video> HTML?")]
    dataset = load(root, [llava(video="a.mp4"), {"messages": [{"role": "user", "content": parts}]}])
    assert dataset[1]["messages"][0]["content"] == [IMAGE, text("Is <video> HTML?")]


def test_check_finds_bad_rows_and_exclude_drops_them(root):
    write(root / "broken.png", "no picture")
    good = [llava(video="a.mp4"), llava("Hello"), llava("Look", image="10.png")]
    load(root, [*good, *BAD.values(), llava(video="a.mp4", image="broken.png")])
    report = zoo.check("chat", root, workers=1, **SMALL)
    assert len(list(zoo.load("chat", root, exclude=report, **SMALL))) == len(good)


def test_a_cell_that_is_no_path(root):
    with pytest.raises(zoo.MetadataError, match=r"chat.jsonl, line 2: 7 is not the path"):
        load(root, [llava(video="a.mp4"), llava(video=[7])])


def test_a_row_with_an_absent_file_is_dropped(root):
    rows = [llava(video="a.mp4"), llava(videos=[["10.png", "gone.png"]]), llava("Hello")]
    with pytest.warns(zoo.ZooWarning, match="gone.png"):
        assert len(load(root, rows)) == 2


def test_files_in_the_root_beside_the_table_and_in_a_zip(root):
    data = (root / "a.mp4").read_bytes()
    pack({"set/b.mp4": data}, root / "part1.zip")
    (root / "tables").mkdir()
    (root / "tables/c.mp4").write_bytes(data)
    rows = [llava(video=name) for name in ("a.mp4", "set/b.mp4", "c.mp4")]
    write(root / "tables/rows.json", json.dumps(rows))
    first, *others = zoo.load("chat", root, metadata="tables/rows.json", **SMALL)
    assert [torch.equal(x["videos"][0], first["videos"][0]) for x in others] == [True, True]


def test_webdataset_shards(root):
    members = {
        "0.mp4": (root / "a.mp4").read_bytes(),
        "0.json": llava(video="elsewhere.mp4"),
        "1.png": (root / "10.png").read_bytes(),
        "1.json": llava("<image>"),
        "2.mp4": (root / "a.mp4").read_bytes(),
        "2.png": (root / "10.png").read_bytes(),
        "2.json": llava("<video><image>", video="2.mp4", image="2.png"),
        "3.json": llava("Hello"),
    }
    pack(members, root / "shards/000.tar")
    samples = zoo.load("chat", root / "shards", **SMALL)
    assert [(len(x["videos"]), len(x["images"])) for x in samples] == [
        (1, 0),
        (0, 1),
        (1, 1),
        (0, 0),
    ]


def test_a_shards_json_names_its_members(root):
    data = {level: (root / f"{level}.png").read_bytes() for level in (10, 20)}
    members = {
        "a.0.png": data[10],
        "a.1.png": data[20],
        "a.json": llava("<image><image>", images=["a.1.png", "a.0.png"]),
        "b.png": data[10],
        "b.json": with_part(type="image", image="b.png"),
        "c.mp4": (root / "a.mp4").read_bytes(),
        "c.png": data[20],
        "c.json": llava("<image><video>"),
    }
    pack(members, root / "shards/000.tar")
    samples = list(zoo.load("chat", root / "shards", **SMALL))
    assert [[int(x.max()) for x in sample["images"]] for sample in samples] == [
        [20, 10],
        [10],
        [20],
    ]
    assert [len(sample["videos"]) for sample in samples] == [0, 0, 1]


def test_one_member_does_not_stand_in_for_an_absent_one(root):
    picture = (root / "10.png").read_bytes()
    members = {
        "a.png": picture,
        "a.json": llava("<image><image>", images=["a.png", "gone.png"]),
        "b.png": picture,
        "b.json": llava("<image>", images=["renamed.png"]),
    }
    pack(members, root / "shards/000.tar")
    with pytest.warns(zoo.ZooWarning, match="gone.png"):
        (sample,) = zoo.load("chat", root / "shards", **SMALL)
    assert len(sample["images"]) == 1


def test_a_videos_own_json_is_the_table_only_if_there_is_no_other(root):
    write(root / "a.json", json.dumps(video_part()))
    assert len(zoo.load("chat", root, **SMALL)) == 1
    pd.DataFrame([video_part()] * 2).to_parquet(root / "chat.parquet")
    assert len(zoo.load("chat", root, **SMALL)) == 2


def test_looser_spellings(root):
    rows = [
        llava(video=["10.png", "20.png"]),
        llava(video="a.mp4", video_start=2, video_end=3),
        video_part(resized_height=60, resized_width=100),
    ]
    write(root / "a.json", json.dumps(rows))
    frames, segment, resized = zoo.load("chat", root, **SMALL)
    assert list(map(levels, frames["videos"])) == [[10, 20]]
    assert segment["frame_indices"][0].tolist() == [20, 23, 27, 30]
    assert resized["videos"][0].shape[-2:] == (56, 112)


def test_parquet_with_its_images(root):
    cells = [{"bytes": (root / f"{x}.png").read_bytes(), "path": None} for x in (10, 20)]
    rows = [llava("<image>", image=x) for x in cells]
    (root / "data").mkdir()
    pq.write_table(pa.Table.from_pylist([*rows, llava("Hello")]), root / "data/train-00000.parquet")
    samples = zoo.load("chat", root / "data", **SMALL)
    assert [[int(x.max()) for x in sample["images"]] for sample in samples] == [[10], [20], []]


def test_parquet_with_lists_of_files(root, tmp_path_factory):
    def pairs(*greys):
        return [{"bytes": (root / f"{x}.png").read_bytes(), "path": None} for x in greys]

    rows = [
        llava("<image><image>", images=pairs(20, 10), videos=[]),
        llava("Hello"),
        llava("<video><image>", images=pairs(30), videos=[pairs(10, 30)]),
    ]
    (root / "data").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), root / "data/train-00000.parquet")
    dataset = zoo.load("chat", root / "data", **SMALL)
    copy = zoo.prepare(dataset, out=tmp_path_factory.mktemp("copy"), workers=1)
    for samples in (dataset, zoo.load("chat", copy, **SMALL)):
        images = [[int(x.max()) for x in sample["images"]] for sample in samples]
        assert images == [[20, 10], [], [30]]
        assert list(map(levels, samples[2]["videos"])) == [[10, 30]]


def test_parquet_of_parts(root):
    rows = [video_part(nframes=6), with_part(type="image", image="10.png")]
    pd.DataFrame(rows).to_parquet(root / "chat.parquet")
    video, image = zoo.load("chat", root, **SMALL)
    assert (len(video["videos"][0]), len(image["images"])) == (6, 1)
    assert image["messages"] == [{"role": "user", "content": [IMAGE, text("Why?")]}]


@pytest.mark.parametrize("row", [llava(video="a.mp4"), video_part() | {"video_id": "x"}])
def test_a_json_file_of_one_row(root, row):
    write(root / "chat.json", json.dumps(row))
    (sample,) = zoo.load("chat", root, **SMALL)
    assert len(sample["videos"]) == 1


def test_the_processor_sets_the_multiple(root):
    class Processor:
        patch_size, merge_size = 16, 2

    dataset = load(root, [video_part()], processor=Processor(), min_pixels=1)
    assert pickle.loads(pickle.dumps(dataset))[0]["videos"][0].shape[-2:] == (32, 32)
    with pytest.raises(zoo.OptionError, match="give multiple_of"):
        load(root, [video_part()], processor=object())


def test_a_users_sampler_transform_and_output(root):
    options = {
        "sampler": zoo.sampler("segments", num_frames=3),
        "transform": zoo.transform("resize", size=(8, 10)),
    }
    row = llava(video="a.mp4", image="10.png")
    (sample,) = zoo.load("chat", root, metadata=[row], output="pil", **options)
    assert [frame.size for frame in sample["videos"][0]] == [(10, 8)] * 3
    assert sample["images"][0].size == (10, 8)


MIXED = [
    llava(video="a.mp4"),
    llava("Hello"),
    llava(videos=[["10.png", "20.png"]], image="30.png"),
    video_part(video_start=2, video_end=4),
]


def test_mix_and_the_default_collation(root):
    dataset = load(root, MIXED)
    mixed = zoo.mix({"a": dataset, "b": dataset.select([1])})
    (batch,) = zoo.loader(mixed, batch_size=5, shuffle=False, num_workers=0)
    assert sorted(map(len, batch["videos"])) == [0, 0, 1, 1, 1]


def test_a_prepared_copy_has_the_same_frames_and_times(root, tmp_path_factory):
    frame_folder(root / "frames", range(0, 200, 10))
    rows = [*MIXED, video_part("frames", sample_fps=5), video_part("frames")]
    dataset, out = load(root, rows), tmp_path_factory.mktemp("copy")
    zoo.prepare(dataset, out=out, workers=1)
    for source, copy in zip(dataset, zoo.load("chat", out, **SMALL), strict=True):
        assert copy["messages"] == source["messages"]
        assert copy["video_metadata"] == source["video_metadata"]
        for key in ("videos", "images"):
            for ours, theirs in zip(copy[key], source[key], strict=True):
                assert (ours.float() - theirs).abs().max() <= 3


def test_a_cache_follows_a_segment(root, tmp_path_factory):
    def first_level(videos):
        return torch.stack([video[0][0].float().mean() for video in videos])

    out = tmp_path_factory.mktemp("cache")
    for start in (1, 2):
        dataset = load(root, [video_part(video_start=start)])
        (sample,) = zoo.cache(dataset, {"level": first_level}, out, num_workers=0)
        assert float(sample["level"]) == pytest.approx(40 * start, abs=1.5)


def test_preview_shows_the_turns_as_text(root):
    page = zoo.preview(load(root, [*MIXED, llava("<b>Bold</b>?")]))._repr_html_()
    assert "user: &lt;video&gt; What falls?\nassistant: A cup." in page
    assert "user: &lt;b&gt;Bold" in page
    assert "5.9 s" in page


def test_real_rows_with_audio():
    root = real("datasets/chat/llama-factory/data")
    sample = zoo.load("chat", root, metadata="mllm_video_audio_demo.json")[0]
    assert [part["type"] for part in sample["messages"][0]["content"]] == ["video", "audio", "text"]
    assert sample["audios"][0].shape == (5 * 16_000,)


def test_other_questions_on_a_copy_of_a_picture_are_no_duplicates(root):
    write(root / "copy.png", (root / "10.png").read_bytes())
    dataset = load(root, [llava("What?", image="10.png"), llava("Where?", image="copy.png")])
    assert zoo.check(dataset, workers=1).problems == []
    (root / "chat.jsonl").rename(root / "train.jsonl")
    assert zoo.check("chat", root, workers=1, **SMALL).problems == []


def test_a_copy_lacks_the_row_of_a_damaged_image(root, tmp_path_factory):
    write(root / "cut.png", (root / "10.png").read_bytes()[:60])
    dataset = load(root, [llava("What?", image="cut.png"), llava("Where?", image="20.png")])
    with pytest.warns(zoo.ZooWarning, match="cut.png"):
        copy = zoo.prepare(dataset, out=tmp_path_factory.mktemp("copy"), workers=1)
    with pytest.warns(zoo.ZooWarning, match="lacks 1 unreadable"):
        assert [int(x["images"][0].max()) for x in zoo.load("chat", copy, **SMALL)] == [20]


def test_an_error_names_the_part_of_the_table(root):
    (root / "data").mkdir()
    for number, words in enumerate(("Hello", "<video>")):
        pd.DataFrame([llava(words)]).to_parquet(root / f"data/train-0000{number}-of-00002.parquet")
    with pytest.raises(zoo.MetadataError, match="line 1 of .*train-00001-of-00002.parquet"):
        zoo.load("chat", root / "data", **SMALL)[1]
