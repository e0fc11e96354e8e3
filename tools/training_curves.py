"""Trains the CIFAR-10 and character GPT examples beside the same recipes in PyTorch, and plots both.

    python tools/training_curves.py torch RUNS --cifar FOLDER --text FILE
    python tools/training_curves.py samegrad RUNS --cifar FOLDER --text FILE --programs build/examples/examples
    python tools/training_curves.py plot RUNS --image docs/training-curves.svg

The first needs torchvision and the last matplotlib. Each run leaves a CSV file in RUNS. The two libraries draw
different random numbers, so runs agree only as far as two seeds do.
"""

import argparse
import csv
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_models

SEEDS = range(1, 9)
EPOCHS = 4
STEPS = 800
Row = dict[str, float]


def load_cifar(files: list[Path]) -> tuple[torch.Tensor, torch.Tensor]:
    data = bytearray(b"".join(file.read_bytes() for file in files))
    records = torch.frombuffer(data, dtype=torch.uint8).reshape(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0].long()


def normalized(images: torch.Tensor) -> torch.Tensor:
    mean, std = torch.tensor([[0.491, 0.482, 0.447], [0.247, 0.243, 0.262]]).reshape(2, 3, 1, 1)
    return ((images / 255 - mean) / std).contiguous(memory_format=torch.channels_last)


def train_cifar(folder: Path) -> Iterator[Row]:
    """The recipe of examples/cifar10.cpp with --imagenet-stem, in float32: on most CPUs bfloat16 is far slower."""
    from torchvision.transforms import v2

    images, labels = load_cifar(sorted(folder.glob("data_batch_*.bin")))
    test_images, test_labels = load_cifar([folder / "test_batch.bin"])
    augment = v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()])
    net = torch_models.resnet18(10)
    optimizer = torch.optim.AdamW(net.parameters(), lr=1e-3, weight_decay=0.05, fused=True)
    steps = len(images) // 128
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * steps)
    for epoch in range(1, EPOCHS + 1):
        net.train()
        total = 0.0
        for batch in torch.randperm(len(images))[: steps * 128].reshape(steps, 128):
            optimizer.zero_grad()
            loss = F.cross_entropy(net(normalized(torch.stack([augment(x) for x in images[batch]]))), labels[batch])
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
            total += loss.item()
        net.eval()
        with torch.no_grad():
            guesses = torch.cat([net(normalized(x)).argmax(1) for x in test_images.split(128)])
        yield {"epoch": epoch, "loss": total / steps, "accuracy": (guesses == test_labels).float().mean().item()}


def train_gpt(path: Path) -> Iterator[Row]:
    """The recipe of examples/char_gpt.cpp."""
    text = path.read_text()
    numbers = {character: i for i, character in enumerate(sorted(set(text)))}
    tokens = torch.tensor([numbers[character] for character in text])
    held_out = len(tokens) // 10
    net = torch_models.Gpt(len(numbers), context=64, layers=4, heads=4, width=128)
    groups = [
        {"params": [p for p in net.parameters() if p.dim() == 2]},
        {"params": [p for p in net.parameters() if p.dim() < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.99), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS, eta_min=1e-4)

    def loss_at(starts: torch.Tensor) -> torch.Tensor:
        windows = tokens[starts[:, None] + torch.arange(65)]
        return F.cross_entropy(net(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())

    validation = len(tokens) - held_out + torch.arange(64) * (held_out - 65) // 63
    total = 0.0
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss = loss_at(torch.randint(len(tokens) - held_out - 64, (12,)))
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        total += loss.item()
        if step % 100 == 0:
            with torch.no_grad():
                row = {"step": step, "loss": total / 100, "validation_loss": loss_at(validation).item()}
            yield row
            total = 0.0


def run_torch(runs: Path, cifar: Path, text: Path) -> None:
    torch.set_flush_denormal(True)
    for seed in SEEDS:
        for name, train, data in (("cifar10", train_cifar, cifar), ("char_gpt", train_gpt, text)):
            torch.manual_seed(seed)
            rows = list(train(data))
            with (runs / f"{name}-torch-{seed}.csv").open("w", newline="") as file:
                writer = csv.DictWriter(file, list(rows[0]))
                writer.writeheader()
                writer.writerows(rows)


def run_samegrad(runs: Path, cifar: Path, text: Path, programs: Path) -> None:
    for seed in SEEDS:
        for name, flags in (
            ("cifar10", [str(cifar), "--epochs", str(EPOCHS), "--imagenet-stem"]),
            ("char_gpt", [str(text), "--steps", str(STEPS)]),
        ):
            metrics = runs / f"{name}-samegrad-{seed}.csv"
            subprocess.run([programs.resolve() / name, *flags, "--seed", str(seed), "--metrics", metrics], check=True)


def plot(runs: Path, image: Path) -> None:
    import matplotlib.pyplot as plt
    from matplotlib.ticker import MaxNLocator

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    panels = (
        ("cifar10", "epoch", "loss", "ResNet-18: training loss"),
        ("cifar10", "epoch", "accuracy", "ResNet-18: test accuracy"),
        ("char_gpt", "step", "loss", "GPT: training loss"),
        ("char_gpt", "step", "validation_loss", "GPT: validation loss"),
    )
    for panel, (name, x, y, title) in zip(axes.flat, panels, strict=True):
        for library, label, colour, dashes in (("samegrad", "samegrad", "C0", "-"), ("torch", "PyTorch", "C1", "--")):
            ends = []
            for seed in SEEDS:
                rows = list(csv.DictReader((runs / f"{name}-{library}-{seed}.csv").read_text().splitlines()))
                values = [float(row[y]) for row in rows]
                legend = label if seed == SEEDS[0] else None
                panel.plot([float(row[x]) for row in rows], values, dashes, color=colour, linewidth=1, label=legend)
                ends.append(values[-1])
            print(f"{title}, {label}: {statistics.mean(ends):.3f}, from {min(ends):.3f} to {max(ends):.3f}")
        panel.set(title=title, xlabel=x)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.legend()
    figure.savefig(image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for name, function, options in (
        ("torch", run_torch, ["--cifar", "--text"]),
        ("samegrad", run_samegrad, ["--cifar", "--text", "--programs"]),
        ("plot", plot, ["--image"]),
    ):
        command = commands.add_parser(name)
        command.set_defaults(function=function)
        command.add_argument("runs", type=Path)
        for option in options:
            command.add_argument(option, type=Path, required=True)
    arguments = vars(parser.parse_args())
    arguments["runs"].mkdir(parents=True, exist_ok=True)
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
