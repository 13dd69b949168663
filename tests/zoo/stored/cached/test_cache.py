"""What `zoo.cache` and `zoo.annotate` give, and how the result is used."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from safetensors import safe_open

import zoo
from tests.support import one_warning, write
from tests.zoo.stored.cached.support import Counted, latent, samples, source, text
from zoo._stored.cached import store

BOTH = {"latent": latent, "text": text}


@pytest.mark.parametrize("options", [{}, {"batch_size": 3}, {"batch_size": 2, "num_workers": 2}])
def test_the_outputs_are_those_of_the_sources_samples(root, out, options):
    dataset = source(root, augment=False)
    cached = zoo.cache(dataset, BOTH, out, **options)
    assert len(cached) == 6
    for number, (ours, theirs) in enumerate(zip(cached, dataset)):
        assert ours.keys() == {"path", "caption", "latent", "text", "index", "replaced"}
        assert ours["latent"].dtype == torch.bfloat16
        assert torch.equal(ours["latent"], latent(theirs["video"][None])[0])
        assert torch.equal(ours["text"], text([theirs["caption"]])[0])
        assert (ours["path"], ours["caption"]) == (f"videos/{number}.mp4", theirs["caption"])


def test_it_loads_with_no_source_and_from_a_url(root, out, web):
    expected = samples(zoo.cache(source(root), BOTH, out))
    shutil.rmtree(root)
    moved = out.rename(out.with_name("moved"))
    assert samples(zoo.load("cache", moved)) == expected
    assert samples(zoo.load("cache", f"{web.url}/moved")) == expected
    for file in (x for x in moved.rglob("*") if x.is_file()):
        assert str(root.parent).encode() not in file.read_bytes()
    assert str(root.parent) not in str(pq.read_table(moved / "table.parquet").to_pylist())


def test_safetensors_and_pyarrow_alone_read_it(root, out):
    cached = zoo.cache(source(root), BOTH, out)
    assert json.loads((out / "zoo-cache.json").read_text())["version"] == 1
    for line, sample in zip(pq.read_table(out / "table.parquet").to_pylist(), cached, strict=True):
        assert line["caption"] == sample["caption"]
        with safe_open(out / line["latent"]["file"], "pt") as shard:
            assert torch.equal(shard.get_tensor(line["latent"]["tensor"]), sample["latent"])


def test_batches_have_one_shape_and_are_full(root, out):
    shapes = []

    def noted(video):
        assert not torch.is_grad_enabled()
        shapes.append(tuple(video.shape))
        return video

    zoo.cache(source(root), {"same": noted}, out, batch_size=2)
    assert sorted(shapes) == [(2, 3, 4, 16, 32)] * 2 + [(2, 3, 4, 32, 16)]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_function_may_change_its_input_and_reuse_its_output(root, out, num_workers):
    memory = torch.zeros(2, 3)

    def first(video):
        return memory[: len(video)].copy_(video.mul_(0).add_(2).mean((2, 3, 4)))

    functions = {
        "first": first,
        "second": lambda video: memory[: len(video)].copy_(video.mean((2, 3, 4))),
    }
    dataset = source(root, sizes=[(224, 224)], augment=False)
    cached = zoo.cache(dataset, functions, out, batch_size=2, num_workers=num_workers)
    for ours, theirs in zip(cached, dataset):
        assert ours["first"].tolist() == [2, 2, 2]
        assert torch.allclose(ours["second"], theirs["video"].mean((1, 2, 3)), atol=1e-5)


def test_every_form_of_output(root, out):
    def parts(caption):
        return {
            "length": np.array([len(x) for x in caption]),
            "is_long": [len(x) > 15 for x in caption],
            "words": [x.split() for x in caption],
            "deep": {"empty": torch.zeros(len(caption), 0, dtype=torch.float16)},
        }

    functions = {
        "parts": parts,
        "each": lambda caption: [{"ids": np.arange(len(x), dtype=np.uint8)} for x in caption],
        "caption": (["caption"], lambda texts: [x.upper() for x in texts]),
        "share": lambda caption, audio=None: torch.full((len(caption),), 0.5),
        "sometimes": lambda caption: [torch.ones(2) if "very" in x else None for x in caption],
    }
    cached = zoo.cache(source(root), functions, out, batch_size=4)
    sample = cached[1]
    assert sample["caption"] == "CLIP VERY GOOD"
    assert (sample["parts.length"], sample["parts.is_long"], sample["share"]) == (14, False, 0.5)
    assert sample["parts.words"] == ["clip", "very", "good"]
    assert (sample["parts.deep.empty"].shape, sample["parts.deep.empty"].dtype) == (
        (0,),
        torch.float16,
    )
    assert torch.equal(sample["each.ids"], torch.arange(14, dtype=torch.uint8))
    assert "sometimes" in sample
    assert "sometimes" not in cached[0]
    assert cached.table["parts.length"].tolist() == [9, 14, 19, 24, 29, 34]
    assert len(cached.where("`parts.is_long` and score < 5")) == 3


def test_a_module_and_a_class_are_functions(root, out):
    built = []

    class Pool(torch.nn.Module):
        def __init__(self):
            super().__init__()
            built.append(self)

        def forward(self, video):
            return video.mean((2, 3, 4))

    cached = zoo.cache(source(root), {"of_class": Pool, "of_module": Pool()}, out)
    assert len(built) == 2
    assert all(torch.equal(x["of_class"], x["of_module"]) for x in cached)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda caption: 1 / 0, r"'bad' failed on row 0 \(.*0.mp4\), row 1 .*ZeroDivisionError"),
        (
            lambda caption: torch.zeros(3, 2),
            r"'bad' gave the shape \(3, 2\) .* batch of 2, on row 0",
        ),
        (lambda caption: caption[:1], r"'bad' gave 1 entries"),
        (
            lambda caption: torch.tensor([[0], [np.nan]]),
            r"'bad' gave NaN as 'bad', on row 1 \([^,]*$",
        ),
        (lambda caption: {"x": [np.nan, 1]}, r"'bad' gave NaN as 'bad.x', on row 0"),
        (lambda caption: (torch.ones(2), torch.ones(2)), "gave tuple"),
        (lambda caption: [object(), 1], "gave object"),
    ],
)
def test_a_wrong_output_names_the_function_and_the_rows(root, out, function, message):
    with pytest.raises(zoo.PluginError, match=message):
        zoo.cache(source(root), {"bad": function}, out, batch_size=2)
    with pytest.raises(zoo.MetadataError, match="unfinished.*call the same zoo.cache"):
        zoo.load("cache", out)


@pytest.mark.parametrize(
    ("functions", "options", "message"),
    [
        ({"x": lambda vidoe: 1}, {}, "reads 'vidoe'.*did you mean 'video'"),
        ({"x": lambda *inputs: 1}, {}, r"\(keys, function\)"),
        ({"path": latent}, {}, "cannot be called 'path'"),
        ({}, {}, "must be a dict"),
        (BOTH, {"version": {"latnet": "2"}}, "did you mean 'latent'"),
        (BOTH, {"draws": 0}, "draws"),
    ],
)
def test_wrong_arguments(root, out, functions, options, message):
    with pytest.raises(zoo.OptionError, match=message):
        zoo.cache(source(root), functions, out, **options)


def test_a_folder_of_other_data_is_refused(root):
    with pytest.raises(zoo.OptionError, match="holds other data"):
        zoo.cache(source(root), BOTH, root)


@pytest.mark.parametrize("name", ["t2v", "unified", "clips", "video-folder"])
def test_a_cache_inside_the_root_is_not_taken_for_data(root, name):
    (root / "metadata.csv").unlink()
    for number in range(6):
        write(root / f"videos/{number}.txt", f"clip {number}")
    before = zoo.load(name, root)
    zoo.cache(before, {"mean": lambda video: video.mean((2, 3, 4))}, root / "cache")
    pd.testing.assert_frame_equal(zoo.load(name, root).table, before.table)


def test_only_what_is_read_is_loaded(root, out, decoded):
    def unread(row, clip):
        raise AssertionError

    dataset = source(root, timestamps=True, fields={"unread": unread}, augment=False)
    functions = {
        "text": text,
        "times": lambda timestamps, frame_indices: timestamps + frame_indices,
    }
    cached = zoo.cache(dataset, functions, out)
    assert decoded == []
    indices = dataset.plan(0).indices
    assert cached[0]["times"].tolist() == pytest.approx(indices / 30 + indices)
    zoo.cache(dataset, {"latent": latent}, out)


def test_functions_get_seeded_generators_and_leave_the_callers_alone(root, tmp_path):
    functions = {"noise": lambda video: torch.rand(len(video), 2) + np.random.rand()}
    first, state = (
        samples(zoo.cache(source(root), functions, tmp_path / "a")),
        torch.get_rng_state(),
    )
    second = zoo.cache(source(root), functions, tmp_path / "b")
    assert torch.equal(torch.get_rng_state(), state)
    assert samples(second) == first
    assert len({str(x["noise"]) for x in first}) == 6


def test_bad_files_follow_on_error_and_are_tried_again(root, out):
    intact = (root / "videos/2.mp4").read_bytes()
    write(root / "videos/2.mp4", intact[:100])
    with pytest.raises(zoo.DecodeError, match="2.mp4"):
        zoo.cache(source(root), BOTH, out)
    with one_warning("1 row.* left out"):
        cached = zoo.cache(source(root, on_error="replace"), BOTH, out)
    assert [x["path"][-5] for x in cached] == list("01345")
    assert [x.path for x in cached.failures] == [str(root / "videos/2.mp4")]

    write(root / "videos/2.mp4", intact)
    counted = Counted()
    cached = zoo.cache(source(root), counted.functions | {"latent": latent}, out, verify=False)
    assert (len(cached), cached.failures, counted.captions) == (6, [], [])


def test_a_file_that_is_away_for_one_run_keeps_its_outputs(root, out):
    dataset = source(root, on_error="skip")
    zoo.cache(dataset, Counted().functions, out)
    away = (root / "videos/2.mp4").rename(root / "away")
    with one_warning("2.mp4: the file does not exist"):
        assert len(zoo.cache(dataset, Counted().functions, out)) == 5
    away.rename(root / "videos/2.mp4")
    counted = Counted()
    assert len(zoo.cache(dataset, counted.functions, out, verify=False)) == 6
    assert counted.videos == []


def draws_of(dataset, key="frames"):
    return [tuple(x[key].tolist()) for x in dataset]


FRAMES = {"frames": lambda video, frame_indices: frame_indices + video.flatten(1)[:, :1]}


def test_all_draws_come_before_any_repeats(root, out):
    zoo.cache(source(root, num_frames=2, sampler="segments", stride=None), FRAMES, out, draws=3)
    stored = pq.read_table(out / "table.parquet")["frames"].to_pylist()
    stored = [
        tuple(safe_open(out / x["file"], "pt").get_tensor(x["tensor"]).tolist()) for x in stored
    ]
    assert len(set(stored)) > 15

    def of_loader(dataset):
        loader = zoo.loader(dataset, batch_size=None)
        return [x for _ in range(3) for x in draws_of(loader)]

    cached = zoo.load("cache", out)
    assert sorted(of_loader(cached)) == sorted(stored)
    assert sorted(of_loader(zoo.mix({"a": cached}))) == sorted(stored)
    assert sorted(draws_of(zoo.load("cache", out, repeat=3))) == sorted(stored)
    assert sorted(x for _ in range(3) for x in draws_of(cached)) == sorted(stored)


def test_a_draw_goes_by_the_seed_and_the_row_and_not_its_place(root, tmp_path):
    dataset = source(root, num_frames=2, sampler="segments", stride=None)
    first = draws_of(zoo.cache(dataset, FRAMES, tmp_path / "a"))
    assert draws_of(zoo.cache(dataset.select([4, 1]), FRAMES, tmp_path / "b")) == [
        first[4],
        first[1],
    ]
    assert draws_of(zoo.cache(dataset.with_options(seed=0), FRAMES, tmp_path / "c")) == first
    assert draws_of(zoo.cache(dataset.with_options(seed=1), FRAMES, tmp_path / "d")) != first


def test_a_random_caption_stays_with_its_outputs(root, out):
    rows = [
        {"path": f"videos/{n}.mp4", "cap": [f"{n} {'x' * k}" for k in range(1, 9)]}
        for n in range(6)
    ]
    table = write(root / "several.json", json.dumps(rows))
    cached = zoo.cache(source(root, metadata=table, caption="random"), BOTH, out, draws=4)
    seen = [x for _ in range(4) for x in cached]
    assert len({x["caption"] for x in seen}) > 12
    assert all(torch.equal(x["text"], text([x["caption"]])[0]) for x in seen)


def tokenizer(texts, max_length, **_):
    ids = [[*x.encode()[:max_length], *[0] * (max_length - len(x))] for x in texts]
    return {"input_ids": ids, "attention_mask": [[int(x > 0) for x in row] for row in ids]}


def test_caption_dropout_gives_the_outputs_of_an_empty_caption(root, out):
    functions = {
        **BOTH,
        "length": lambda caption: [len(x) for x in caption],
        "embedded": lambda input_ids, attention_mask: input_ids + attention_mask + 1.0,
    }
    with one_warning("caption_dropout of its source"):
        whole = zoo.cache(
            source(root, caption_dropout=0.9, tokenizer=tokenizer, max_length=4), functions, out
        )
    assert all(x["caption"] and x["input_ids"].tolist() == list(b"clip") for x in whole)
    dropping = zoo.load("cache", out, caption_dropout=0.25, repeat=100, seed=0)
    dropped = [x for x in dropping if not x["caption"]]
    assert 110 < len(dropped) < 190
    for sample in dropped[:10]:
        assert (sample["text"].shape, sample["length"]) == ((0, 2), 0)
        assert (sample["input_ids"].tolist(), sample["embedded"].tolist()) == ([0] * 4, [1] * 4)
        assert torch.equal(sample["latent"], whole[sample["index"]]["latent"])


def test_a_function_that_fails_on_an_empty_caption_only_rules_out_dropout(root, out):
    assert (
        len(zoo.cache(source(root), {"first": lambda caption: [x[0] for x in caption]}, out)) == 6
    )
    with pytest.raises(zoo.OptionError, match="'first' failed on an empty caption"):
        zoo.load("cache", out, caption_dropout=0.1)


def test_buckets_are_those_of_the_source_and_text_is_padded(root, out):
    cached = zoo.cache(source(root), BOTH, out)
    shapes = []
    loader = zoo.loader(cached, lambda x: shapes.append(x) or 2, buckets=True, pad=["text"])
    for batch in loader:
        assert len(batch["latent"]) == 2
        assert batch["text_mask"].sum(1).tolist() == list(map(len, batch["caption"]))
    assert sorted(shapes) == [(4, 16, 32), (4, 32, 16)]
    assert all(torch.is_tensor(x["latent"]) for x in zoo.loader(cached, 4, bucket_by="latent"))
    batch = next(iter(zoo.loader(cached, 6, num_workers=1)))
    assert isinstance(batch["latent"], list)


@pytest.mark.parametrize("option", [{"window_seconds": 0.4}, {"window_frames": 12}])
def test_windows_keep_their_times_and_stay_together(root, out, option):
    windows = source(root, augment=False, **option)
    assert windows[1]["window"].tolist() == pytest.approx([0.4, 0.8])
    cached = zoo.cache(windows, {"latent": latent, "end": lambda window: window[:, 1]}, out)
    for ours, theirs in zip(cached, windows, strict=True):
        assert torch.equal(ours["window"], theirs["window"])
        assert (ours["source_row"], ours["end"]) == (theirs["source_row"], theirs["window"][1])
        assert torch.equal(ours["latent"], latent(theirs["video"][None])[0])
    overlapping = windows.with_options(window_hop=0.2 if "window_seconds" in option else 6)
    one, other = zoo.cache(overlapping, {"latent": latent}, out).split(0.5, 0.5)
    assert not set(one.table["path"]) & set(other.table["path"])


def test_a_mix_keeps_its_weights(root, out):
    dataset = source(root, augment=False)
    mixed = zoo.mix(
        {"a": dataset.select([0, 1]), "b": dataset.select([2, 3, 4])}, {"a": 3, "b": 1}, 8
    )
    cached = zoo.cache(mixed, {"latent": latent, "named": lambda source: source}, out)
    assert [x["source"] for x in cached] == [x["named"] for x in cached] == list("aaaaaabb")
    assert cached.table["path"].tolist() == [f"videos/{number}.mp4" for number in range(5)]
    assert {x["source"] for x in zoo.load("cache", out, where="source == 'b'")} == {"b"}
    scored = zoo.annotate(mixed, {"latent": latent}, out)
    assert all(torch.equal(x["latent"], latent(x["video"][None])[0]) for x in scored)


def test_labels_and_classes_carry_over(kinetics, out):
    dataset = zoo.load("kinetics400", kinetics, split="val", size=32)
    cached = zoo.cache(dataset, {"latent": latent}, out)
    assert (cached.classes, cached.train) == (dataset.classes, False)
    assert [x["label"] for x in cached] == [x["label"] for x in dataset]
    for run in (zoo.cache, zoo.annotate):
        relabelled = run(dataset, {"label": lambda label: label * 0 + 1}, out)
        assert {(x["label"], x["label_name"]) for x in relabelled} == {(1, dataset.classes[1])}


def test_annotate_adds_to_the_decoded_source(root, out):
    dataset = source(root, augment=False)
    functions = {"mean": lambda video: video.mean((1, 2, 3, 4)), "latent": latent}
    scored = zoo.annotate(dataset, functions, out, batch_size=2)
    means = [float(x["video"].mean()) for x in dataset]
    assert scored.table["mean"].tolist() == pytest.approx(means, abs=1e-5)
    bright = scored.where(f"mean > {np.median(means)}").with_options(num_frames=8)
    assert len(bright) == 3
    for sample in bright:
        assert sample["video"].shape[1] == 8
        assert torch.equal(sample["latent"], scored[int(sample["path"][-5])]["latent"])
    assert len(list(zoo.loader(scored, 2, buckets=True, num_workers=1))) == 3
    assert zoo.check(scored, workers=1).problems == []
    with pytest.raises(zoo.OptionError, match="cannot set 'video'"):
        zoo.annotate(dataset, {"video": latent}, out)


def test_a_cache_can_be_annotated(root, tmp_path):
    cached, seen = zoo.cache(source(root), BOTH, tmp_path / "a"), []

    def norm(latent):
        seen.extend(latent)
        return latent.float().flatten(1).norm(dim=1)

    scored = zoo.annotate(cached, {"norm": norm}, tmp_path / "b")
    assert all(x["norm"] == pytest.approx(float(x["latent"].float().norm())) for x in scored)
    cached = zoo.cache(source(root).select([5, 0]), BOTH, tmp_path / "a")
    zoo.annotate(cached, {"norm": norm}, tmp_path / "b", verify=False)
    assert len(seen) == 6


def test_a_damaged_shard_is_refused_reported_and_made_again(root, out, monkeypatch):
    monkeypatch.setattr(store, "SHARD_BYTES", 1000)
    expected = samples(zoo.cache(source(root), {"latent": latent}, out))
    assert len(list(out.glob("shards/*"))) == 3
    assert zoo.check("cache", out, workers=1).problems == []
    shard = out / pq.read_table(out / "table.parquet")["latent"][0]["file"].as_py()
    write(shard, shard.read_bytes()[:-700] + bytes(700))
    with pytest.raises(zoo.DecodeError, match=f"{shard.name}: the shard is damaged"):
        zoo.load("cache", out)[0]
    report = zoo.check("cache", out, workers=1)
    assert [x.path for x in report.problems] == [str(shard)]
    assert len(zoo.load("cache", out, exclude=report)) == 4
    assert samples(zoo.cache(source(root), {"latent": latent}, out)) == expected


def test_progress_counts_rows(root, out, capsys):
    calls = []
    zoo.cache(source(root).select([0, 1]), BOTH, out)
    assert "zoo.cache: 2/2" in capsys.readouterr().err
    zoo.cache(source(root), BOTH, out, progress=lambda *x: calls.append(x))
    assert calls == [(done, 6) for done in range(2, 7)]
    assert capsys.readouterr().err == ""


def test_earlier_outputs_follow_a_dropped_caption(root, tmp_path):
    lengths = {"length": lambda caption: [len(x) for x in caption]}
    annotated = zoo.annotate(source(root), {"text": text} | lengths, tmp_path / "a")
    dropped = annotated.with_options(caption_dropout=1)[0]
    assert (dropped["caption"], dropped["length"], dropped["text"].shape) == ("", 0, (0, 2))
    assert annotated[0]["length"] == 9

    zoo.cache(annotated, {"doubled": lambda text: 2 * text}, tmp_path / "b")
    dropped = zoo.load("cache", tmp_path / "b", caption_dropout=1)[0]
    assert (dropped["caption"], dropped["length"], dropped["doubled"].shape) == ("", 0, (0, 2))


def test_each_kind_of_caption_in_a_mix_is_dropped(root, out):
    mixed = zoo.mix({"a": source(root), "b": zoo.load("unified", root)})
    lengths = {"length": lambda caption=None, prompt=None: [len(x) for x in caption or prompt]}
    zoo.cache(mixed, lengths, out)
    dropped = zoo.load("cache", out, caption_dropout=1)[11]
    assert (dropped["prompt"], dropped["length"]) == ("", 0)


def test_annotate_refuses_what_would_pair_or_remove_outputs_wrongly(root, out):
    with pytest.raises(zoo.OptionError, match="caption='each'"):
        zoo.annotate(source(root, caption="random"), {"text": text}, out)
    annotated = zoo.annotate(source(root), {"text": text}, out)
    with pytest.raises(zoo.OptionError, match="which this call would remove"):
        zoo.annotate(annotated, {"latent": latent}, out)
    assert len(annotated[0]["text"]) == 9


def test_windows_on_workers_leak_no_descriptors(root, out):
    counts = []

    def counting(video):
        counts.append(len(os.listdir("/dev/fd")))
        return latent(video)

    zoo.cache(source(root, window_frames=1), {"x": counting}, out, batch_size=8, num_workers=1)
    assert max(counts) < counts[0] + 10
