"""The loader's `device`. Where there is a GPU, these run on it too."""

from functools import partial

import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import zoo
from tests.rows import rows
from zoo._loader import device as moving

SMALL = {"num_frames": 2, "scale": 32, "size": 24, "seed": 0, "limit": 5}
DEVICES = ["cpu", *["cuda"] * torch.cuda.device_count()][:2]


def doubled(sample, row, rng):
    return {**sample, "video": 2 * sample["video"]}


class Wrapper(Subset):
    __getitems__ = None

    def __getitem__(self, index):
        return {"video": self.dataset[index]["video"] + 1}


def as_t2v(load):
    table = load().table.assign(caption="x")
    return zoo.load("t2v", "/", metadata=table, num_frames=2, size=24, seed=0)


def mean_of(other, row, clip):
    return other[0]["video"].mean()


def reading_another(load):
    return load(fields={"other": partial(mean_of, load())})


def first_less_one(samples):
    return {"video": samples[0]["video"] - 1}


CASES = {
    "plain": (lambda load: load(mean=(0.1, 0.2, 0.3), std=(0.5, 0.2, 0.1)), {}, True),
    "views": (lambda load: load(views=2, layout="T H W C", mean=(0.1, 0.2, 0.3)), {}, True),
    "t2v": (as_t2v, {}, True),
    "mix": (lambda load: zoo.mix({"a": load(), "b": load(mean=0.9)}), {}, True),
    "wrapped": (lambda load: ConcatDataset([Subset(load(), [1, 2]), load()]), {}, True),
    "unbatched": (lambda load: load(), {"batch_size": None}, True),
    "another dataset": (reading_another, {}, True),
    "some floats": (
        lambda load: zoo.mix({"a": load(), "b": load(finish=doubled)}),
        {"batch_size": 10},
        False,
    ),
    "uint8": (lambda load: load(output="uint8"), {}, False),
    "reference": (lambda load: load(resize="reference"), {}, False),
    "wrapper": (lambda load: Wrapper(load(), range(5)), {}, False),
    "collate_fn": (lambda load: load(), {"collate_fn": first_less_one}, False),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("case", CASES)
def test_the_values_are_the_same(kinetics, monkeypatch, case, workers, device):
    make, options, is_uint8 = CASES[case]
    dataset = make(lambda **given: zoo.load("kinetics400", kinetics, **SMALL, **given))
    handed, moved = [], moving._moved
    monkeypatch.setattr(moving, "_moved", lambda x, to: handed.append(x) or moved(x, to))
    options = {"batch_size": 2, "seed": 0, **options}
    loaders = (
        zoo.loader(dataset, device=device, num_workers=workers, **options),
        zoo.loader(dataset, **options),
    )
    for ours, theirs in zip(*loaders, strict=True):
        assert ours.keys() == theirs.keys()
        assert (ours["video"].device.type, ours["video"].is_contiguous()) == (device, True)
        for key in {"video", "other"} & ours.keys():
            torch.testing.assert_close(ours[key].cpu(), theirs[key], atol=1e-5, rtol=0)
    assert {x.pixels.dtype for x in handed if hasattr(x, "pixels")} == (
        {torch.uint8} if is_uint8 else set()
    )


def test_every_tensor_is_moved(kinetics):
    boxes = {"boxes": lambda row, clip: torch.zeros(row["label"] % 5, 4)}
    dataset = zoo.load("kinetics400", kinetics, **{**SMALL, "limit": 12}, fields=boxes)
    (batch,) = zoo.loader(dataset, 12, device="meta")
    assert {x.device.type for x in (batch["video"], batch["label"], *batch["boxes"])} == {"meta"}
    assert (batch["video"].dtype, type(batch["boxes"]), type(batch["path"][0])) == (
        torch.float32,
        list,
        str,
    )


def test_the_batch_ahead_is_not_counted_and_its_error_waits():
    loaded = []

    def note(sample, row, rng):
        loaded.append(row["id"])
        return sample if row["id"] != "a2" else 1 / 0

    loader = zoo.loader(rows(4, finish=note), shuffle=False, device="cpu")
    next(batches := iter(loader))
    assert (loaded, loader.state_dict()["batches"]) == (["a0", "a1"], 1)
    assert next(batches)["id"] == ["a1"]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert loader.state_dict()["batches"] == 2
