"""Accelerate and Lightning, on two CPU processes. This file is also the script that they run."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch

import zoo
from tests.support import REPO
from tests.zoo.test_distributed import run, torchrun


def load(root, **options):
    return zoo.load("kinetics400", root, num_frames=1, scale=16, size=16, **options)


def marks(batch):
    return [
        [index, round(float(x.sum()), 2)]
        for index, x in zip(batch["index"].tolist(), batch["video"])
    ]


def with_accelerate(root, out):
    from accelerate import Accelerator, skip_first_batches

    def prepared():
        accelerator, model = (
            Accelerator(cpu=True, gradient_accumulation_steps=4),
            torch.nn.Linear(16, 1),
        )
        parts = (
            model,
            torch.optim.SGD(model.parameters(), 0.1),
            zoo.loader(load(root), num_workers=1),
        )
        return accelerator, *accelerator.prepare(*parts)

    def train(accelerator, model, optimizer, batches, save_at=None):
        steps = []
        for step, batch in enumerate(batches, 1):
            with accelerator.accumulate(model):
                accelerator.backward(model(batch["video"]).mean())
                optimizer.step()
            steps.append([marks(batch), accelerator.sync_gradients])
            if step == save_at:
                accelerator.save_state(out / "state")
                accelerator.wait_for_everyone()
        return steps

    torch.manual_seed(int(os.environ["RANK"]))
    *parts, loader = prepared()
    seen = {"unbroken": train(*parts, loader, 2) + train(*parts, loader)}
    for name, skipped in (("loaded", None), ("loaded and skipped", 2)):
        accelerator, *rest, loader = prepared()
        accelerator.load_state(out / "state")
        first = loader if skipped is None else accelerator.skip_first_batches(loader, skipped)
        seen[name] = train(accelerator, *rest, first) + train(accelerator, *rest, loader)
    loader = zoo.loader(load(root), seed=0)
    seen["whole"] = list(map(marks, loader))
    loader.set_epoch(0)
    seen["skipped"] = [
        len(skipping := skip_first_batches(loader, 4)),
        list(map(marks, skipping)),
        loader.epoch,
    ]
    val = accelerator.prepare(zoo.loader(load(root, split="val")))
    seen["val"] = [batch["index"].item() for batch in val]
    accelerator.end_training()
    return seen


def test_accelerate(kinetics, tmp_path):
    ranks = on_two_ranks("with_accelerate", kinetics, tmp_path)
    for epoch in (slice(6), slice(6, None)):
        assert sorted(x[0][0] for rank in ranks for x, _ in rank["unbroken"][epoch]) == list(
            range(12)
        )
    for rank in ranks:
        assert [synced for _, synced in rank["unbroken"]] == [
            False,
            False,
            False,
            True,
            False,
            True,
        ] * 2
        assert rank["loaded"] == rank["loaded and skipped"] == rank["unbroken"][2:]
        assert rank["skipped"] == [2, rank["whole"][4:], 1]
    assert [rank["val"] for rank in ranks] == [[0, 2], [1]]


def test_accelerate_moves_batches_to_its_device(kinetics, monkeypatch):
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")
    code = f"""
import torch, zoo
from accelerate import Accelerator, skip_first_batches
loader = zoo.loader(zoo.load("kinetics400", {str(kinetics)!r}, num_frames=1, limit=2))
accelerator = Accelerator()
before = next(iter(loader))
assert accelerator.prepare(loader) is loader and not isinstance(loader, torch.utils.data.DataLoader)
for batch in (before, next(iter(loader)), *skip_first_batches(loader, 1)):
    print(batch["video"].device, batch["label"].device)
"""
    assert run("-c", code).split() == ["cpu"] * 2 + ["meta"] * 4


def with_lightning(root, out):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.trained, self.validated = torch.nn.Linear(16, 1), [], []

        def training_step(self, batch):
            self.trained.append(marks(batch))
            return self.layer(batch["video"]).mean()

        def validation_step(self, batch):
            self.validated += batch["index"].tolist()
            self.log("count", float(len(batch["index"])), reduce_fx="sum", sync_dist=True)

        def predict_step(self, batch):
            return batch["index"].item()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def trainer(**options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        return lightning.Trainer(
            accelerator="cpu",
            devices=2,
            strategy="ddp",
            max_epochs=2,
            default_root_dir=out,
            **quiet,
            **options,
        )

    def fit(name, **options):
        saving = ModelCheckpoint(out / name, "{step}", every_n_train_steps=2, save_top_k=-1)
        model, train = Model(), zoo.loader(load(root), num_workers=1)
        trainer(callbacks=saving, num_sanity_val_steps=0).fit(model, train, val(), **options)
        return {"trained": model.trained, "validated": model.validated}

    def val():
        return zoo.loader(load(root, split="val"))

    torch.manual_seed(int(os.environ["RANK"]))
    seen = {"unbroken": fit("first")}
    for step in (2, 6, 8):
        seen[f"from {step}"] = fit(f"from{step}", ckpt_path=out / f"first/step={step}.ckpt")
    (result,) = trainer().validate(model := Model(), val(), verbose=False)
    return {
        **seen,
        "validate": [model.validated, result["count"]],
        "predict": trainer().predict(model, val()),
    }


def test_lightning(kinetics, tmp_path):
    ranks = on_two_ranks("with_lightning", kinetics, tmp_path)
    for epoch in (slice(6), slice(6, None)):
        assert sorted(
            x[0][0] for rank in ranks for x in rank["unbroken"]["trained"][epoch]
        ) == list(range(12))
    for rank, val in zip(ranks, ([0, 2], [1])):
        assert rank["unbroken"]["validated"] == val * 2
        for step in (2, 6, 8):
            assert rank[f"from {step}"]["trained"] == rank["unbroken"]["trained"][step:]
        assert (rank["validate"], rank["predict"]) == ([val, 3], val)


def on_two_ranks(name, root, out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(REPO))
        run(*torchrun(2), __file__, name, root, out)
    return [json.loads((out / f"{rank}.json").read_text()) for rank in range(2)]


if __name__ == "__main__":
    function, root, out = globals()[sys.argv[1]], *map(Path, sys.argv[2:])
    (out / f"{os.environ['RANK']}.json").write_text(json.dumps(function(root, out)))
