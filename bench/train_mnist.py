"""Train the walkthrough's network on MNIST in frit and in PyTorch, in interleaved rounds.

    cargo build --release --example mnist
    "$(bench/setup.sh onnx)" bench/train_mnist.py FOLDER

It prints a Markdown table of medians. Both sides take the same layers, batches of 64, AdamW and cosine schedule, and
their times include gathering each batch but not testing. PyTorch gets its fused optimizer, and the better of its two
layouts.
"""

import argparse
import math
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from harness import ROOT, Figures, interleave, run
from torch import Tensor, nn

EXAMPLE = os.environ.get("FRIT_MNIST", ROOT / "target/release/examples/mnist")
BATCH, EPOCHS, GOAL = 64, 4, 98.0

Digits = tuple[Tensor, Tensor]
# Steps, seconds, and the percentage of the test set that is right afterwards.
Epoch = tuple[int, float, float]


def read(folder: Path, part: str) -> Digits:
    def elements(name: str, header: int) -> Tensor:
        return torch.frombuffer(bytearray((folder / f"{part}-{name}-ubyte").read_bytes()[header:]), dtype=torch.uint8)

    return elements("images-idx3", 16).view(-1, 1, 28, 28), elements("labels-idx1", 8).long()


def in_torch(training: Digits, test: Digits, layout: torch.memory_format) -> list[Epoch]:
    torch.manual_seed(0)
    strokes, shapes, digits = nn.Conv2d(1, 16, 5, stride=2), nn.Conv2d(16, 32, 3), nn.Linear(800, 10)
    for layer in (strokes, shapes, digits):
        nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.get_parameter("bias"))
    network = nn.Sequential(strokes, nn.ReLU(True), shapes, nn.MaxPool2d(2), nn.ReLU(True), nn.Flatten(), digits)
    network.to(memory_format=layout)  # type: ignore[call-overload]
    (images, labels), steps, epochs = training, math.ceil(len(training[1]) / BATCH), []
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.005, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps * EPOCHS)
    for _ in range(EPOCHS):
        began = time.perf_counter()
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images.index_select(0, batch) / 255), labels[batch]).backward()
            optimizer.step()
            schedule.step()
        seconds = time.perf_counter() - began
        with torch.no_grad():
            epochs.append((steps, seconds, 100 * (network(test[0] / 255).argmax(1) == test[1]).float().mean().item()))
    return epochs


def in_frit(folder: Path, threads: int) -> list[Epoch]:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "mnist.frit")
        printed = run(EXAMPLE, folder, "--password", "bench", "-o", out, "--epochs", EPOCHS, "-t", threads)
    lines = re.findall(r"(\d+) steps in ([\d.]+) s, .* ([\d.]+)%", printed)
    return [(int(steps), float(seconds), float(right)) for steps, seconds, right in lines]


def figures(epochs: list[Epoch]) -> Figures:
    needed = next((count for count, (_, _, right) in enumerate(epochs, 1) if right >= GOAL), None)
    if needed is None:
        sys.exit(f"a run never reached {GOAL}%: {epochs}")
    return {
        "milliseconds a step": statistics.median(1000 * seconds / steps for steps, seconds, _ in epochs),
        f"epochs to {GOAL:g}%": needed,
        f"seconds to {GOAL:g}%": sum(seconds for _, seconds, _ in epochs[:needed]),
        "last accuracy": epochs[-1][2],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder with MNIST's four IDX files")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    training, test = read(args.folder, "train"), read(args.folder, "t10k")

    def theirs() -> Figures:
        runs = [figures(in_torch(training, test, layout)) for layout in (torch.contiguous_format, torch.channels_last)]
        return min(runs, key=lambda it: it["milliseconds a step"])

    print(f"| | PyTorch {torch.__version__} | frit | PyTorch's over frit's |\n|---|---|---|---|")
    comparison = interleave(args.rounds, theirs, lambda: figures(in_frit(args.folder, args.threads)))
    for name, (peer, ours, ratio) in comparison.items():
        print(f"| {name} | {peer:.4g} | {ours:.4g} | {1 / ratio:.2f} |")


if __name__ == "__main__":
    main()
