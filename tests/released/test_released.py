"""What commits 663a481 and 59ec32b released still holds. Only pixels and audio may move, by rounding."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests.released import names, programs
from tests.released.second import data as files
from tests.released.second import programs as second
from tests.support import write

HERE = Path(__file__).parent
SAMPLES, STATES, NAMES, REPORT = (
    json.loads((HERE / f"{name}.json").read_text())
    for name in ("samples", "states-v1", "names", "report-v1")
)
SECOND_SAMPLES, SECOND_STATES, SECOND_NAMES = (
    json.loads((HERE / f"second/{name}.json").read_text())
    for name in ("samples", "states", "names")
)
MEAN_ROUNDING, WORST_ROUNDING = 3, 12

# Later releases may warn of more.
pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return files.write_all(tmp_path_factory.mktemp("released"))


@pytest.fixture
def first_plugin(plugin):
    plugin("first-plugin", (HERE / "first_plugin.py").read_text())


def differences(now, then, where=""):
    if where.endswith(("/pixels", "/waveform")) and len(now) == len(then):
        errors = np.abs(np.subtract(now, then))
        if errors.mean() > MEAN_ROUNDING or errors.max() > WORST_ROUNDING:
            yield f"{where}: off by {errors.mean():.1f} on average, and up to {errors.max()}"
    elif isinstance(then, dict) and isinstance(now, dict) and now.keys() == then.keys():
        for key in then:
            yield from differences(now[key], then[key], f"{where}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for position, pair in enumerate(zip(now, then)):
            yield from differences(*pair, f"{where}/{position}")
    elif now != then or type(now) is not type(then):
        yield f"{where}: {now!r} was {then!r}"


@pytest.mark.usefixtures("first_plugin")
@pytest.mark.parametrize("case", SAMPLES)
def test_seeded_samples(data, case):
    assert list(differences(programs.samples(data, case), SAMPLES[case])) == []


@pytest.mark.parametrize(
    "change", [lambda x: x.roll(1, -1), lambda x: x.roll(1, -2), lambda x: x.flip(-1)]
)
def test_a_crop_that_moved_by_a_pixel_would_be_noticed(data, change):
    dataset = zoo.load("kinetics400", data / "kinetics", seed=3, **programs.SMALL)
    for index in (0, 2, 4, 6, 10):
        then = SAMPLES["kinetics400, train"][f"epoch 0, index {index}"]["video"]
        assert list(differences(programs.seen(change(dataset[index]["video"]), data), then))


@pytest.mark.parametrize("case", SECOND_SAMPLES)
def test_seeded_samples_of_the_second_release(data, case):
    found = second.samples(data, case)
    if case.startswith("windows"):  # Their samples have gained this key since.
        for name in found.keys() - {"length", "classes"}:
            del found[name]["window"]
    assert list(differences(found, SECOND_SAMPLES[case])) == []


@pytest.mark.parametrize(
    ("case", "key"),
    [
        ("audio", "audio"),
        ("audio and views", "audio"),
        ("fields", "mask"),
        ("fields", "depth"),
        ("fields", "corners"),
        ("charades", "label"),
        ("lerobot, v3", "observation.images.top"),
    ],
)
def test_a_value_that_moved_by_one_place_would_be_noticed(data, case, key):
    value, then = second.datasets(data)[case]()[0][key], SECOND_SAMPLES[case]["epoch 0, index 0"]
    assert list(differences(second.seen(value.roll(1, -1), data, key), then[key]))


@pytest.mark.filterwarnings("ignore:.*fewer samples")
def test_a_bucket_that_the_second_release_never_gave_is_refused(data):
    """It lost that row with a warning. A run that has begun so goes on as it did."""
    with pytest.raises(zoo.OptionError, match="fewer samples than there are ranks"):
        list(second.loaders(data)["synced buckets"]())
    for case in ("synced buckets", "synced buckets, fewer ranks"):
        loader, then = second.loaders(data)[case](), SECOND_STATES[case]
        loader.load_state_dict(then["state"])
        assert list(differences(second.batches(data, loader), then["batches"])) == []


@pytest.mark.parametrize("case", [x for x in SECOND_STATES if not x.startswith("synced buckets")])
def test_a_state_of_the_second_release_goes_on_as_it_did(data, case):
    """So does the state that today's loader gives at the same step."""
    for state in (SECOND_STATES[case]["state"], second.interrupted(data, case)):
        loader = second.loaders(data)[case]()
        loader.load_state_dict(state)
        assert list(differences(second.batches(data, loader), SECOND_STATES[case]["batches"])) == []


@pytest.mark.parametrize("case", STATES)
def test_a_state_of_version_1_goes_on_as_it_did(data, case):
    loader = programs.loaders(data)[case]()
    loader.load_state_dict(STATES[case]["state"])
    assert list(differences(programs.batches(data, loader), STATES[case]["batches"])) == []


@pytest.mark.parametrize("case", STATES)
def test_a_fresh_run_gives_the_same_batches(data, case):
    loader = programs.loaders(data)[case]()
    loader.set_epoch(1)
    assert list(differences(programs.batches(data, loader)[1:], STATES[case]["batches"])) == []


def test_a_report_of_version_1_excludes_its_files(data):
    dataset = zoo.load("kinetics400", data / "faulty", exclude=HERE / "report-v1.json")
    assert [Path(path).name for path in dataset.table.path] == ["0.mp4", "1.mp4", "2.mp4"]


def test_check_reports_what_it_did(data):
    now = json.loads(programs.report(data).to_json().replace(str(data), "/data"))
    found, due = ([(p["path"], p["kind"]) for p in x["problems"]] for x in (now, REPORT))
    assert found == due
    assert now["problems"][0].keys() >= REPORT["problems"][0].keys()
    assert {key: now["summary"][key] for key in REPORT["summary"]} == REPORT["summary"]
    assert (now["dataset"], now["root"]) == (REPORT["dataset"], REPORT["root"])


def test_later_versions_are_refused(data, tmp_path):
    later = "version 99.*upgrade"
    report = {**REPORT, "version": 99}
    for exclude in (report, write(tmp_path / "report.json", json.dumps(report))):
        with pytest.raises(zoo.ZooError, match=later):
            zoo.load("kinetics400", data / "faulty", exclude=exclude)

    with pytest.raises(zoo.OptionError, match=later):
        programs.loaders(data)["plain"]().load_state_dict(
            {**STATES["plain"]["state"], "version": 99}
        )

    copy = shutil.copytree(HERE.parent / "prepared-v1", tmp_path / "copy")
    manifest = json.loads((copy / "zoo-prepared.json").read_text())
    write(copy / "zoo-prepared.json", json.dumps({**manifest, "version": 99}))
    with pytest.raises(zoo.MetadataError, match=later):
        zoo.load("kinetics400", copy)


def accepts_old_calls(now, then):
    """Old parameters keep their place and their default, and new ones need not be given."""
    by_name = {name: (kind, default) for name, kind, default in now}
    for position, (name, kind, default) in enumerate(then):
        kind_now, default_now = by_name.get(name, (None, None))
        moved = "POSITIONAL" in kind and now[position : position + 1] != [[name, kind, default_now]]
        if moved or kind_now not in (kind, "POSITIONAL_OR_KEYWORD"):
            return False
        if default not in (None, default_now):
            return False
    added = by_name.keys() - {name for name, _, _ in then}
    return all(by_name[name][1] or by_name[name][0].startswith("VAR") for name in added)


def test_names_and_signatures(data, tmp_path):
    now = names.public(data, tmp_path)
    for pinned in (NAMES, SECOND_NAMES):
        assert sorted(pinned.keys() - now.keys()) == []
        called = {name: then for name, then in pinned.items() if then is not None}
        # The default of `augment` was True, and is now true except for a validation or test table.
        for name in called.keys() & {"datasets: clips", "datasets: t2v"}:
            called[name] = [x if x[0] != "augment" else [*x[:2], "None"] for x in called[name]]
        assert [x for x, then in called.items() if not accepts_old_calls(now[x], then)] == []


@pytest.mark.parametrize(
    "changed", [lambda b, a=1: 0, lambda a, b=2: 0, lambda a, c=1: 0, lambda a, b=1, *, c: 0]
)
def test_a_changed_signature_would_be_noticed(changed):
    then = names.parameters(lambda a, b=1: 0)
    assert accepts_old_calls(names.parameters(lambda a, b=1, c=2: 0), then)
    assert not accepts_old_calls(names.parameters(changed), then)


@pytest.mark.usefixtures("first_plugin")
def test_the_first_plugin_works_with_every_tool(data, tmp_path):
    root = data / "for_the_plugin"
    dataset = zoo.load("clips", root, seed=3)
    with pytest.raises(zoo.OptionError, match="'spare' has no effect in this dataset"):
        zoo.load("clips", root, spare=1)
    in_order = zoo.loader(dataset, 4, num_workers=1, multiprocessing_context="spawn")
    assert [batch["index"].tolist() for batch in in_order] == [[0, 1, 2, 0], [1, 2]]
    assert zoo.check("clips", root, workers=1).problems == []
    assert "3 of 6 samples" in repr(zoo.preview("clips", root, tmp_path / "a.png"))
    copy = zoo.load("clips", zoo.prepare("clips", root, tmp_path / "copy", workers=1), seed=3)
    now, then = programs.seen(copy[0], data), SAMPLES["plugin"]["epoch 0, index 0"]
    for key in then.keys() - {"video", "path"}:
        assert now[key] == then[key]
