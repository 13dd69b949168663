"""Trains a small 3D network on the demo's Kinetics, where the class is how a ball moves.

    python -m zoo demo
    python docs/examples/train.py zoo-demo/kinetics400
    torchrun --standalone --nproc-per-node 2 docs/examples/train.py zoo-demo/kinetics400

Kill it at any time and run it again: it goes on from the last checkpoint.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import zoo

CLIP = {"num_frames": 8, "stride": 8, "scale": 40, "size": 40}


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((3, 16, (1, 2, 2)), (16, 32, (2, 2, 2)), (32, 48, (2, 2, 2))):
        layers += [nn.Conv3d(inputs, outputs, 3, stride, 1), nn.GroupNorm(4, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool3d(1), nn.Flatten(), nn.Linear(48, classes))


def motion(video: torch.Tensor) -> torch.Tensor:
    """What changes from frame to frame. Colours say nothing about the class."""
    return video.diff(dim=2)


@torch.no_grad()
def accuracy(model: nn.Module, root: Path) -> float:
    """Ranks get unequal shares, so each counts alone and the counts are added up at the end."""
    counts = torch.zeros(2)
    for batch in zoo.loader(zoo.load("kinetics400", root, split="val", **CLIP), batch_size=8):
        right = model(motion(batch["video"])).argmax(1) == batch["label"]
        counts += torch.tensor([right.sum(), len(right)])
    if dist.is_initialized():
        dist.all_reduce(counts)
    return float(counts[0] / counts[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--epochs", type=int, default=16)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    arguments = parser.parse_args()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    ranks, first = (
        (dist.get_world_size(), dist.get_rank() == 0) if dist.is_initialized() else (1, True)
    )

    torch.manual_seed(0)
    train = zoo.load("kinetics400", arguments.root, split="train", seed=0, threads=1, **CLIP)
    loader = zoo.loader(train, batch_size=max(8 // ranks, 1))
    model = network(classes=400)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, arguments.epochs * len(loader))
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}
    if arguments.checkpoint.exists():
        for name, state in torch.load(arguments.checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)
        print(f"resuming after step {schedule.last_epoch}", flush=True)
    trained = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    for epoch in range(loader.epoch, arguments.epochs):
        loader.set_epoch(epoch)
        for batch in loader:
            loss = nn.functional.cross_entropy(trained(motion(batch["video"])), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            if first and schedule.last_epoch % 5 == 0:
                unfinished = arguments.checkpoint.with_suffix(".tmp")
                torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
                unfinished.replace(arguments.checkpoint)
                print(
                    f"epoch {epoch}, step {schedule.last_epoch}: loss {loss.item():.4f}", flush=True
                )

    score = accuracy(model, arguments.root)
    if first:
        print(f"accuracy on held-out clips: {score:.1%}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
