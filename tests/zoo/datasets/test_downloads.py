"""What holds for each published dataset: partial downloads, wrong roots, archives and the tools."""

import re
import shutil
from pathlib import Path

import pytest
import torch

import zoo
from tests.archives import members_of, pack
from tests.support import assert_same, one_warning, write
from zoo._clip.opener import Opener
from zoo._tools import demo
from zoo.layouts import Download
from zoo_core._registry import installed
from zoo_kit import files

NAMES = list(demo.PUBLISHED)
BY_NAME = [name for name in NAMES if not name.startswith(("kinetics", "lerobot", "davis"))]


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    return {name: demo.write(folder, name) for name in NAMES}


def copied(root, folder):
    return Path(shutil.copytree(root, folder / "copy"))


def text_files(root):
    return [x for x in root.rglob("*") if x.suffix in (".txt", ".csv", ".json", ".jsonl")]


@pytest.mark.parametrize("name", NAMES)
def test_loading_opens_no_video(name, roots, monkeypatch):
    monkeypatch.setattr(Opener, "_open", lambda *_: pytest.fail("a video was opened"))
    assert len(zoo.load(name, roots[name])) >= 2


@pytest.mark.parametrize("name", [x for x in NAMES if x != "lerobot"])
def test_a_benchmark_keeps_the_stored_pixels(name, roots):
    assert installed().get("datasets", name).load()(str(roots[name])).picture == "stored"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("root", ["empty", "absent"])
def test_a_wrong_root_says_what_to_get_and_where(name, root, tmp_path):
    write(tmp_path / "empty/notes.md")
    with pytest.raises(
        zoo.MetadataError, match=rf"(?s){root}.*layouts are:.*Get the data: .*https"
    ):
        zoo.load(name, tmp_path / root)


# A film or a recording of these holds all their rows, and Celeb-DF lists no training videos.
ONE_FILE_OR_NO_LIST = ("ava", "epic-kitchens-100", "activitynet-captions", "celeb-df")


@pytest.mark.parametrize("name", [x for x in NAMES if x not in ONE_FILE_OR_NO_LIST])
def test_a_partial_download_gives_one_warning_and_the_same_ids(name, roots, tmp_path):
    whole = zoo.load(name, root := copied(roots[name], tmp_path)).table
    lost = Path(whole["path"][0])
    shutil.rmtree(lost) if lost.is_dir() else lost.unlink()
    with one_warning(rf"1 of \d+ files are absent, such as .*{re.escape(lost.name)}"):
        rest = zoo.load(name, root).table
    columns = [x for x in ("path", "label", "label_name", "episode_index") if x in whole]
    expected = whole.loc[whole["path"] != str(lost), columns]
    assert rest[columns].values.tolist() == expected.values.tolist()
    with pytest.raises(zoo.MetadataError, match="absent"):
        zoo.load(name, root, missing="error")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_annotations_saved_on_windows(name, encoding, roots, tmp_path):
    for path in text_files(root := copied(roots[name], tmp_path)):
        path.write_text(path.read_text("utf-8") + "\n", encoding, newline="\r\n")
    assert_same(zoo.load(name, root, seed=0), zoo.load(name, roots[name], seed=0))


@pytest.mark.parametrize("name", NAMES)
def test_in_a_zip(name, roots, tmp_path):
    pack(members_of(roots[name]), tmp_path / "all.zip")
    assert_same(zoo.load(name, tmp_path / "all.zip", seed=0), zoo.load(name, roots[name], seed=0))


@pytest.mark.parametrize("name", NAMES)
def test_over_http(name, roots, tmp_path, web):
    copied(roots[name], tmp_path)
    assert_same(zoo.load(name, f"{web.url}/copy", seed=0), zoo.load(name, roots[name], seed=0))


@pytest.mark.parametrize("name", BY_NAME)
def test_one_folder_down(name, roots, tmp_path):
    copied(roots[name], tmp_path)
    assert_same(zoo.load(name, tmp_path, seed=0), zoo.load(name, roots[name], seed=0))


@pytest.mark.parametrize(
    "name", [x for x in BY_NAME if x not in ("dfdc", "mot17", "realestate10k")]
)
def test_annotations_elsewhere_go_with_a_prepared_copy(name, roots, tmp_path):
    root = copied(roots[name], tmp_path)
    for path in (*text_files(root), *root.rglob("*.parquet")):
        write(tmp_path / "tables" / path.name, path.read_bytes())
        path.unlink()
    dataset = zoo.load(name, root, annotations=tmp_path / "tables", seed=0)
    assert_same(dataset, zoo.load(name, roots[name], seed=0))
    zoo.prepare(name, root, tmp_path / "fast", annotations=tmp_path / "tables", workers=1)
    shutil.rmtree(tmp_path / "tables")
    assert len(zoo.load(name, tmp_path / "fast")) == len(dataset)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_the_loader_check_and_preview(name, roots, tmp_path):
    dataset = zoo.load(name, roots[name], seed=0)
    batches = list(zoo.loader(dataset, 2))
    assert sorted(torch.cat([x["index"] for x in batches]).tolist()) == list(range(len(dataset)))
    assert zoo.check(name, roots[name], workers=1).problems == []
    zoo.preview(dataset, out=tmp_path / "samples.png", count=2)
    assert (tmp_path / "samples.png").stat().st_size > 5000


@pytest.mark.parametrize("name", NAMES)
def test_check_names_a_damaged_file(name, roots, tmp_path):
    path = Path(zoo.load(name, root := copied(roots[name], tmp_path)).table["path"][0])
    (path / "00003.jpg" if path.is_dir() else path).write_bytes(b"junk" * 99)
    assert {x.path for x in zoo.check(name, root, workers=1).problems} == {str(path)}


def test_rars_are_named(tmp_path):
    write(tmp_path / "hmdb51_org.rar")
    write(tmp_path / "testTrainMulti_7030_splits/wave_test_split1.txt", "a.avi 1 \n")
    with pytest.raises(zoo.MetadataError, match="Unpack hmdb51_org.rar first, and then any arch"):
        zoo.load("hmdb51", tmp_path)


def test_the_zips_of_a_download_side_by_side(roots, tmp_path):
    for name in ("Charades", "Charades_v1"):
        pack(members_of(roots["charades"] / name, f"{name}/"), tmp_path / f"{name}.zip")
    assert_same(*(zoo.load("charades", x, seed=0) for x in (tmp_path, roots["charades"])))


def test_videos_are_found_below_a_folder_that_also_holds_frames(tmp_path, monkeypatch):
    for name in ("clip_1", "clip_2", *(f"other_{number}" for number in range(20))):
        write(tmp_path / name / "0.jpg", "")
    write(tmp_path / "more/part2/clip_3.mkv", "")
    write(tmp_path / "flow/clip_4.mp4", "")
    listed, listing = [], files.listing
    monkeypatch.setattr(files, "listing", lambda path: listed.append(path) or listing(path))
    found = Download(tmp_path).videos(f"clip_{number}.mp4" for number in range(1, 5))
    assert found["path"].tolist() == ["clip_1", "clip_2", "more/part2/clip_3.mkv", "clip_4.mp4"]
    assert sum(Path(path).name.startswith(("clip_", "other_")) for path in listed) == 2
