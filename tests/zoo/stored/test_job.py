"""The incremental job, with a function that writes a text file in capitals."""

import os
import shutil
from pathlib import Path

import pytest

import zoo
from tests.support import write
from zoo._processes.parallel import Runner
from zoo._stored.job import Job, Task
from zoo._stored.results import JOURNAL
from zoo_kit import files
from zoo_kit.readers import opening


def shout(work, folder):
    source, name = work
    with opening(source), files.open_binary(source) as file:
        text = file.read().decode()
    if text == "stop":
        raise KeyboardInterrupt
    write(folder / name, text.upper())
    return len(text)


def run(sources, out, options=None):
    """`sources` maps the name of each result to its file."""
    tasks = [Task(name, (str(x),), options, (str(x), name)) for name, x in sources.items()]
    job = Job("shout", str(out), ["texts"], None)
    with job.locked():
        records, problems = job.run(shout, tasks, Runner())
        job.remove_leftovers()
    return {name: record.value for name, record in records.items()}, problems


def texts(out):
    found = (path for path in Path(out, "texts").rglob("*") if path.is_file())
    return {path.relative_to(out).as_posix(): path.read_text() for path in found}


@pytest.fixture
def sources(tmp_path):
    return {f"texts/{word}": write(tmp_path / "source" / word, word) for word in ("a", "bb", "ccc")}


@pytest.fixture
def out(tmp_path, sources, tasks_run):
    run(sources, tmp_path / "out")
    tasks_run.clear()
    return tmp_path / "out"


def test_stored_values_come_back_without_work(sources, out, tasks_run):
    assert run(sources, out) == ({"texts/a": 1, "texts/bb": 2, "texts/ccc": 3}, [])
    assert tasks_run == []


def test_other_options_redo_everything(sources, out, tasks_run):
    run(sources, out, {"loud": True})
    assert tasks_run == list(sources)


def test_copied_sources_and_results_redo_nothing(tmp_path, sources, out, tasks_run, monkeypatch):
    moved = shutil.copytree(tmp_path / "source", tmp_path / "moved", copy_function=shutil.copy)
    out = shutil.copytree(out, tmp_path / "out2", copy_function=shutil.copy)
    sources = {name: moved / path.name for name, path in sources.items()}
    run(sources, out)
    assert tasks_run == []
    hashed, content_hash = [], files.content_hash
    monkeypatch.setattr(files, "content_hash", lambda x: hashed.append(x) or content_hash(x))
    run(sources, out)
    assert [path for path in hashed if "moved" in path] == []


def test_a_source_with_the_same_size_and_date_is_redone(sources, out, tasks_run):
    status = sources["texts/bb"].stat()
    os.utime(write(sources["texts/bb"], "xy"), ns=(status.st_atime_ns, status.st_mtime_ns))
    run(sources, out)
    assert (tasks_run, texts(out)["texts/bb"]) == (["texts/bb"], "XY")


@pytest.mark.parametrize("damage", [Path.unlink, lambda x: write(x, ""), lambda x: write(x, "??")])
def test_a_damaged_result_is_redone(sources, out, tasks_run, damage):
    damage(out / "texts/bb")
    run(sources, out)
    assert (tasks_run, texts(out)["texts/bb"]) == (["texts/bb"], "BB")


def test_a_journal_that_was_cut_short_loses_one_task(sources, out, tasks_run):
    write(out / JOURNAL, (out / JOURNAL).read_bytes()[:-9])
    run(sources, out)
    assert tasks_run == ["texts/ccc"]


def test_a_file_may_become_a_folder(sources, out):
    write(out / "README.md", "mine")
    run({"texts/a/b": sources["texts/bb"]}, out)
    assert (texts(out), (out / "README.md").exists()) == ({"texts/a/b": "BB"}, True)


def test_an_edit_that_is_undone_after_an_interruption(sources, out, tasks_run):
    write(sources["texts/a"], "z")
    write(sources["texts/bb"], "stop")
    with pytest.raises(KeyboardInterrupt):
        run(sources, out)
    write(sources["texts/a"], "a")
    write(sources["texts/bb"], "bb")
    tasks_run.clear()
    run(sources, out)
    assert texts(out) == {"texts/a": "A", "texts/bb": "BB", "texts/ccc": "CCC"}
    assert "texts/ccc" not in tasks_run


def test_an_unreadable_source_is_reported_and_loses_its_result(sources, out):
    sources["texts/a"].unlink()
    _, (problem,) = run(sources, out)
    assert (problem.path, "texts/a" in texts(out)) == (str(sources["texts/a"]), False)


def test_a_url_is_redone_only_if_it_has_changed(tmp_path, sources, web, tasks_run):
    urls = {name: f"{web.url}/source/{path.name}" for name, path in sources.items()}
    run(urls, tmp_path / "out")
    os.utime(write(sources["texts/a"], "z"), (1e9, 1e9))
    tasks_run.clear()
    run(urls, tmp_path / "out")
    assert (tasks_run, texts(tmp_path / "out")["texts/a"]) == (["texts/a"], "Z")


@pytest.mark.slow
def test_two_runs_do_not_share_a_folder(sources, out):
    with (
        Job("shout", str(out), [], None).locked(),
        pytest.raises(zoo.OptionError, match="another shout is writing"),
    ):
        run(sources, out)
