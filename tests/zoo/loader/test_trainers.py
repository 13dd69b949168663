"""Accelerate, transformers' Trainer, Lightning and Fabric. This file is also the script of their ranks."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import zoo
from tests.support import REPO
from tests.zoo.loader.test_distributed import run, torchrun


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
    val = accelerator.prepare(zoo.loader(load(root, split="val"), equal_steps=True))
    gathered = [accelerator.gather_for_metrics(batch["index"]) for batch in val]
    seen["gathered"] = torch.cat(gathered).tolist()
    seen["rates"] = [learning_rates(make) for make in (DataLoader, zoo.loader)]
    seen["split rates"] = [
        learning_rates(make, split_batches=True) for make in (DataLoader, zoo.loader)
    ]
    whole = trained(root, out / "run")
    seen["trainer"] = [whole, trained(root, out / "again", out / "run/checkpoint-4")]
    accelerator.end_training()
    return seen


def learning_rates(make_loader, **settings):
    """Of each step, with the batch's size, under a schedule that is sized before `prepare`."""
    from accelerate import Accelerator, DataLoaderConfiguration

    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**settings))
    loader = make_loader(TensorDataset(torch.ones(32, 1)), 2, shuffle=True)
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=len(loader))
    optimizer, loader, schedule = accelerator.prepare(optimizer, loader, schedule)
    rates = []
    for (batch,) in loader:
        rates.append([len(batch), schedule.get_last_lr()[0]])
        optimizer.step()
        schedule.step()
    return rates


def trained(root, out, checkpoint=None, *, prepare=True, **arguments):
    """The batches that a Trainer sees in three epochs, of a dataset that has no seed."""
    import transformers

    seen = []

    class Model(torch.nn.Linear):
        def forward(self, video, index, **others):
            seen.append(marks({"index": index, "video": video}))
            return {"loss": super().forward(video).mean()}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            loader = zoo.loader(self.train_dataset, 2)
            return self.accelerator.prepare(loader) if prepare else loader

        def _load_optimizer_and_scheduler(self, checkpoint):
            pass  # On several CPU ranks, torch cannot load onto the device that Trainer names.

    arguments |= {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_steps": 2}
    settings = transformers.TrainingArguments(str(out), num_train_epochs=3, **arguments)
    Trainer(Model(16, 1), settings, train_dataset=load(root)).train(checkpoint and str(checkpoint))
    return seen


@pytest.mark.parametrize(("prepare", "accumulated"), [(True, 1), (False, 1), (True, 4)])
@pytest.mark.slow
def test_a_trainer_resumes_exactly(kinetics, tmp_path, prepare, accumulated):
    options = {"prepare": prepare, "gradient_accumulation_steps": accumulated}
    whole = trained(kinetics, tmp_path, **options)
    assert len({str(whole[start : start + 6]) for start in (0, 6, 12)}) == 3
    batches_at_step = {2: 2, 6: 6, 8: 8, 14: 14} if accumulated == 1 else {2: 6, 4: 12}
    for step, done in batches_at_step.items():
        rest = trained(kinetics, tmp_path / "again", tmp_path / f"checkpoint-{step}", **options)
        assert rest == whole[done:]


@pytest.mark.slow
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
        assert rank["gathered"] == [0, 1, 2]
        for theirs, ours in (rank["rates"], rank["split rates"]):
            assert ours == theirs
        whole, resumed = rank["trainer"]
        assert (len(whole), resumed) == (9, whole[4:])
    assert [rank["val"] for rank in ranks] == [[0, 2], [1]]


@pytest.mark.slow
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
Accelerator(device_placement=False).prepare(loader)
print(next(iter(loader))["video"].device)
"""
    assert run("-c", code).split() == ["cpu"] * 2 + ["meta"] * 4 + ["cpu"]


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
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    batches = fabric.setup_dataloaders(zoo.loader(load(root)))
    return {
        **seen,
        "fabric": [list(map(marks, batches)) for _ in range(2)],
        "validate": [model.validated, result["count"]],
        "predict": trainer().predict(model, val()),
    }


@pytest.mark.slow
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
    epochs = [[x for rank in ranks for (x,) in rank["fabric"][epoch]] for epoch in (0, 1)]
    assert [sorted(index for index, _ in epoch) for epoch in epochs] == [list(range(12))] * 2
    assert epochs[0] != epochs[1]


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning_overfits_on_the_same_batches(kinetics):
    import lightning

    seen = []

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            seen.append(marks(batch))

        def configure_optimizers(self):
            return None

    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    options = {"accelerator": "cpu", **dict.fromkeys(quiet, False)}
    trainer = lightning.Trainer(max_epochs=5, overfit_batches=2, **options)
    trainer.fit(Model(), zoo.loader(load(kinetics), 2))
    assert seen == seen[:2] * 5


def on_two_ranks(name, root, out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(REPO))
        run(*torchrun(2), __file__, name, root, out)
    return [json.loads((out / f"{rank}.json").read_text()) for rank in range(2)]


if __name__ == "__main__":
    function, root, out = globals()[sys.argv[1]], *map(Path, sys.argv[2:])
    (out / f"{os.environ['RANK']}.json").write_text(json.dumps(function(root, out)))
