import json
import pickle

import pytest

import zoo
from tests.support import cli, write
from zoo_core._registry import KINDS, installed

SAMPLER = """
from zoo import hookimpl

@hookimpl
def register_samplers(register):
    register({name!r}, {target}, summary="Mine")
"""
FIRST = "lambda: lambda info, rng: [0]"
INFO = zoo.VideoInfo(10, 30, 8, 8)


def test_built_ins_come_through_entry_points_with_no_priority():
    for kind in KINDS:
        entries = installed().of_kind(kind)
        assert "video-zoo" in {entry.package for entry in entries}
        assert all(entry.priority <= 0 for entry in entries if entry.package == "video-zoo")


def test_a_plugin_adds_a_part(plugin):
    plugin("my-parts", SAMPLER.format(name="first", target=FIRST))
    assert zoo.sampler("first")(INFO) == [0]
    entry = installed().get("samplers", "first")
    assert (entry.package, entry.summary) == ("my-parts", "Mine")
    assert pickle.loads(pickle.dumps(entry)) == entry


def test_a_lazy_target_is_imported_only_when_used(plugin):
    plugin("my-parts", SAMPLER.format(name="late", target="'no_such_module:Sampler'"))
    assert zoo.sampler("uniform", num_frames=2)(INFO).tolist() == [0, 5]
    with pytest.raises(zoo.PluginError, match="my-parts.*no_such_module"):
        zoo.sampler("late")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "no_such_module"),
        ("raise SystemExit(3)", "SystemExit"),
        (SAMPLER.replace("_samplers", "_sampler"), "did you mean 'register_samplers'"),
        (SAMPLER.replace("@hookimpl", ""), "no function marked @hookimpl"),
        (SAMPLER.replace("(register)", "(registry)"), "registry"),
        (SAMPLER + "    register('second', 3)", "must be a callable"),
        (SAMPLER.replace('summary="Mine"', "priority=2"), "only readers, label loaders and"),
    ],
)
def test_a_broken_plugin_costs_one_warning(plugin, source, cause):
    plugin("bad-parts", source.format(name="first", target=FIRST))
    with pytest.warns(zoo.ZooWarning, match="bad-parts") as caught:
        assert zoo.sampler("uniform", num_frames=2)(INFO).tolist() == [0, 5]
    assert len(caught) == 1
    assert cause in str(caught[0].message)
    with pytest.raises(zoo.OptionError, match="broken and may hold it: bad-parts"):
        zoo.sampler("first")


def test_list_shows_a_broken_plugin(plugin):
    plugin("bad-parts", "import no_such_module")
    result = cli("list")
    assert result.returncode == 0
    assert "kinetics400" in result.stdout
    assert any("bad-parts" in line and "broken" in line for line in result.stdout.splitlines())
    assert result.stderr.count("warning") == 1
    assert json.loads(cli("list", "--json").stdout)["broken"][0]["package"] == "bad-parts"


def test_a_name_claimed_by_two_plugins_fails_only_when_used(plugin):
    plugin("my-parts", SAMPLER.format(name="window", target=FIRST))
    assert zoo.sampler("window")(INFO) == [0]
    plugin("other-parts", SAMPLER.format(name="window", target=FIRST))
    assert zoo.sampler("uniform", num_frames=1)(INFO).tolist() == [0]
    with pytest.raises(zoo.PluginError) as caught:
        zoo.sampler("window")
    assert "my-parts" in str(caught.value)
    assert "other-parts" in str(caught.value)


LOADER = """
import pandas as pd
from zoo import hookimpl

@hookimpl
def register_label_loaders(register):
    load = lambda path: pd.DataFrame({{"by": [{0!r}]}})
    register({0!r}, load, extensions=["CSV"], priority={1})
"""


def test_the_highest_priority_wins_an_extension(plugin, tmp_path):
    table = write(tmp_path / "t.csv", "by\nbuilt-in\n")
    plugin("one", LOADER.format("one", 0))
    assert zoo.read_labels(table)["by"][0] == "one"
    plugin("two", LOADER.format("two", 5))
    assert zoo.read_labels(table)["by"][0] == "two"
    plugin("three", LOADER.format("three", 5))
    with pytest.raises(zoo.PluginError, match="both claim"):
        zoo.read_labels(table)
    assert zoo.read_labels(table, "csv")["by"][0] == "built-in"


@pytest.mark.parametrize(
    "kind", [zoo.DecodeError, zoo.MetadataError, zoo.OptionError, zoo.PluginError]
)
def test_errors_are_built_from_one_string(kind):
    error = pickle.loads(pickle.dumps(kind("what failed")))
    assert isinstance(error, zoo.ZooError)
    assert str(error) == "what failed"


class MoreBuiltIns:
    @staticmethod
    @zoo.hookimpl
    def register_samplers(register):
        register("first", lambda: lambda info, rng: [7])
        register("last", lambda: lambda info, rng: [8])

    @staticmethod
    @zoo.hookimpl
    def register_label_loaders(register):
        register("sheets", print, extensions=[".csv"])


def test_a_built_in_gives_way_to_a_plugin(plugin, tmp_path):
    plugin("my-parts", SAMPLER.format(name="first", target=FIRST))
    plugin("one", LOADER.format("one", 0))
    before = list(zoo.sampler("first")(INFO))
    installed().add(MoreBuiltIns, "video-zoo")
    assert list(zoo.sampler("first")(INFO)) == before != [7]
    assert zoo.sampler("last")(INFO) == [8]
    assert zoo.read_labels(write(tmp_path / "t.csv", "by\nbuilt-in\n"))["by"][0] == "one"


BY_CONTENT = """
import zoo

class Reader:
    codec = "mine"
    def __init__(self, path):
        video = zoo.open_video(path, "pyav")
        self.info, self.read, self.close = video.info, video.read, video.close

@zoo.hookimpl
def register_readers(register):
    register("mine", Reader, content="video")
"""


def test_a_plugins_reader_may_be_chosen_by_content(plugin, tmp_path, place):
    plugin("by-content", BY_CONTENT)
    for path in place(tmp_path, "a.mp4", "b.gif", "c").iterdir():
        with zoo.open_video(path) as video:
            assert (video.codec, video.is_still, video.fault) == ("mine", False, None)


def test_replacing_a_reader_without_its_content_is_explained(plugin, clip):
    plugin("hides", BY_CONTENT.replace('"mine", Reader, content="video"', '"pyav", Reader'))
    with pytest.raises(zoo.PluginError, match="no reader has content='video'"):
        zoo.open_video(clip)
