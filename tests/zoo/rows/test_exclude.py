"""`exclude` drops only files that are at fault, and is an error where it matches nothing."""

import shutil
import time
from functools import partial
from pathlib import Path

import pytest

import zoo
from tests.support import frame_folder, write
from zoo._processes import parallel

NAMES = ("train/yoga/a.mp4", "train/yoga/b.mp4", "val/yoga/a.mp4", "val/yoga/c.mp4")


@pytest.fixture
def root(tmp_path, place):
    return place(tmp_path / "data", *NAMES)


def kept(root, exclude, **options):
    paths = zoo.load("kinetics400", root, exclude=exclude, **options).table["path"]
    return [path[-5] for path in paths]


@pytest.mark.parametrize(
    "exclude", ["a", "a.mp4", "yoga/a.mp4", "train/yoga", "bad.csv", "/gone/train/yoga/a.mp4"]
)
def test_paths_that_name_no_file_of_a_row(root, exclude):
    write(root / "bad.csv", "train/yoga/a.mp4\n")
    with pytest.raises(zoo.OptionError, match="exclude matches no file"):
        kept(root, exclude)


def test_one_list_serves_every_split_and_every_source(root, tmp_path):
    assert kept(root, ["train/yoga/a.mp4"]) == ["b"]
    assert kept(root, ["train/yoga/a.mp4"], split="val") == ["a", "c"]
    other = write(tmp_path / "other/train/yoga/a.mp4", "another file of the same name")
    assert kept(root, [other]) == ["a", "b"]


def test_folders_of_frames_in_another_split(tmp_path):
    for name in ("train/a", "val/b"):
        frame_folder(tmp_path / name, [0, 9])
    options = {"metadata": [{"path": "train/a"}], "exclude": ["val/b"]}
    assert len(zoo.load("clips", tmp_path, **options)) == 1


def test_paths_of_another_copy_of_the_data(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "copy")
    for exclude in ([root / NAMES[0]], [{"path": f"/gone/{NAMES[0]}", "kind": "damaged"}]):
        with pytest.raises(zoo.OptionError, match=f"has that file at {copy / NAMES[0]}"):
            kept(copy, exclude)


def test_a_link_to_the_root(root, tmp_path):
    (tmp_path / "link").symlink_to(root)
    assert kept(tmp_path / "link", [root / NAMES[0]]) == ["b"]


def test_a_report_whose_files_were_deleted(root):
    report = {"root": str(root), "problems": [{"path": f"{root}/train/z.mp4", "kind": "empty"}]}
    assert kept(root, report) == ["a", "b"]


def test_check_needs_a_match_in_one_split_only(root):
    write(root / "train.csv", "yoga/a.mp4 398\nyoga/b.mp4 398\n")
    write(root / "val.csv", "yoga/c.mp4 398\nyoga/absent.mp4 398\n")
    report = zoo.check("kinetics400", root, exclude=iter(["val/yoga/absent.mp4"]), quick=True)
    assert (report.problems, report.summary["rows"]) == ([], {"val": 1, "train": 2})
    with pytest.raises(zoo.OptionError, match="exclude matches no file"):
        zoo.check("kinetics400", root, exclude=["nope.mp4"])


def test_urls_that_differ_in_what_looks_like_a_secret(tmp_path, web):
    urls = [f"{web.url}/a.mp4?key=1", f"{web.url}/a.mp4?key=2", f"{web.url}/b.mp4?token=new"]

    def left(*exclude):
        options = {"metadata": [{"path": url} for url in urls], "missing": "unchecked"}
        return len(zoo.load("clips", tmp_path, exclude=exclude, **options))

    assert left(urls[0]) == left(f"{web.url}/b.mp4") == left(f"{web.url}/b.mp4?token=old") == 2
    with pytest.raises(zoo.OptionError, match="several URLs"):
        left(f"{web.url}/a.mp4")
    urls[:] = [f"{web.url}/get?x={name}_8f3a&token=new" for name in "abc"]
    assert left(f"{web.url}/get?x=b_8f3a") == 2


def first_report(root, kind, cause):
    path = f"{root}/{NAMES[0]}"
    problem = {"path": path, "kind": kind, "message": f"{path}: {cause}"}
    return {"version": 1, "root": str(root), "problems": [problem]}


@pytest.mark.parametrize(
    ("kind", "cause", "left"),
    [
        ("damaged", "the server answered 400", "ab"),
        ("damaged", "the request failed with NoCredentialsError; check storage_options", "ab"),
        ("damaged", "the file changed while it was read", "ab"),
        ("damaged", "cannot open it: too many open files", "ab"),
        ("damaged", "cannot open it: permission denied", "ab"),
        ("damaged", "readers 'pyav' cannot read it: input/output error", "ab"),
        ("damaged", "cannot decode it (Cannot allocate memory)", "ab"),
        ("cut-off", "it is damaged or cut short (stale file handle)", "ab"),
        ("metadata", "cannot read it: too many open files", "ab"),
        ("crash", "the process that read it died with exit code -9", "ab"),
        ("crash", "the process that read it died with exit code -11", "b"),
        ("damaged", "it is damaged after frame 3 (Input/output error)", "b"),
        ("damaged", "it is damaged (Invalid data found when processing input)", "b"),
    ],
)
def test_a_report_of_version_1_whose_message_shows_the_cause(root, kind, cause, left):
    report = first_report(root, kind, cause)
    assert kept(root, report) == kept(root, report["problems"]) == list(left)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("hang", "reading it made no progress for 30 seconds"),
        ("damaged", "it is not a media file, or its header is damaged (Invalid data found)"),
    ],
)
def test_a_report_of_version_1_that_leaves_a_doubt(root, kind, cause):
    report = first_report(root, kind, cause)
    assert kept(root, report) == ["a", "b"]
    assert kept(root, {**report, "version": 2}) == ["b"]
    certain = first_report(root, "no-label", "its row has no label")["problems"]
    assert kept(root, {**report, "problems": certain + report["problems"]}) == ["b"]
    write(root / NAMES[0], "no video")
    assert kept(root, report) == ["b"]


def sleep(*arguments):
    time.sleep(60)


def test_a_file_that_still_hangs_stays_out(root, monkeypatch):
    monkeypatch.setattr("zoo._rows.exclude._decode", sleep)
    monkeypatch.setattr(parallel, "run", partial(parallel.run, timeout=0.3))
    assert kept(root, first_report(root, "hang", "reading it made no progress")) == ["b"]


def test_a_report_of_version_2(root):
    """Its file is never rewritten."""
    report = Path(__file__).parents[2] / "report-v2.json"
    assert kept(root, report) == ["b"]
    assert kept(root, report, split="val") == ["c"]
