"""The walkthrough's network against PyTorch, and its example on a part of MNIST, whose folder `$MNIST` names."""

import gzip
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from binary import EXAMPLES, FRIT, run, succeed
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

EXAMPLE = EXAMPLES / "mnist"
MNIST = Path(os.environ["MNIST"])
TOLERANCE = 1e-4
BATCH, STEPS, TRAINING, TEST = 32, 20, 4000, 500
LAYERS = {"strokes": (16, 25), "shapes": (32, 144), "digits": (10, 800)}

Params = dict[str, Tensor]


def square(size: int, stride: int) -> str:
    window = f"{{size={size}, stride={stride}, dilation=1, before=0, after=0}}"
    return f"windows=[{window}, {window}]"


NETWORK = f"""
input images: u8[batch, 28, 28, 1]
white = f32[] {{255.0}}
%floats = cast(images, to=f32)
%pixels = div(%floats, white)
%1 = conv(%pixels, strokes.weight, {square(5, 2)}, groups=1)
%2 = add(%1, strokes.bias)
%3 = relu(%2)
%4 = conv(%3, shapes.weight, {square(3, 1)}, groups=1)
%5 = pool(%4, kind=max, {square(2, 2)})
%6 = add(%5, shapes.bias)
%7 = relu(%6)
%8 = reshape(%7, shape=[batch, 800])
%9 = matmul(%8, digits.weight, transposed=true)
logits = add(%9, digits.bias)
output logits = logits
"""


def loss_in_torch(params: Params, images: Tensor, labels: Tensor) -> Tensor:
    def conv(x: Tensor, name: str, size: int, stride: int) -> Tensor:
        weight = params[f"{name}.weight"].unflatten(1, (size, size, -1)).permute(0, 3, 1, 2)
        return functional.conv2d(x, weight, params[f"{name}.bias"], stride).relu()

    x = functional.max_pool2d(conv(conv(images.permute(0, 3, 1, 2) / 255, "strokes", 5, 2), "shapes", 3, 1), 2)
    logits = functional.linear(x.permute(0, 2, 3, 1).flatten(1), params["digits.weight"], params["digits.bias"])
    return functional.cross_entropy(logits, labels)


def first_params() -> Params:
    torch.manual_seed(0)
    weights = {f"{name}.weight": torch.randn(shape) * (2 / shape[1]) ** 0.5 for name, shape in LAYERS.items()}
    biases = {f"{name}.bias": torch.randn(shape[0]) / 10 for name, shape in LAYERS.items()}
    return {name: value.requires_grad_() for name, value in (weights | biases).items()}


def head(name: str, count: int) -> tuple[bytes, bytes]:
    """The header and the elements of an IDX file with the first items of MNIST's."""
    file = (MNIST / f"{name}-ubyte").read_bytes()
    start, each = (16, 28 * 28) if "images" in name else (8, 1)
    return file[:4] + count.to_bytes(4, "big") + file[8:start], file[start : start + count * each]


def digits(part: str, count: int) -> tuple[Tensor, Tensor]:
    files = (bytearray(head(f"{part}-{name}", count)[1]) for name in ("images-idx3", "labels-idx1"))
    images, labels = (torch.frombuffer(file, dtype=torch.uint8) for file in files)
    return images.view(-1, 28, 28, 1), labels.long()


def train(folder: Path, params: Params, steps: int, *flags: object) -> tuple[list[float], Params]:
    """The losses of `frit train` on the first batches, and the params after them, which the graph also outputs."""
    graph, first, data, out, last = (
        folder / name for name in ("graph.txt", "first.safetensors", "data.safetensors", "out.frit", "last.safetensors")
    )
    declared = [f"param {name}: f32{list(value.shape)}\noutput {name} = {name}" for name, value in params.items()]
    graph.write_text("\n".join(["frit graph 1", *declared, NETWORK]))
    images, labels = digits("train", steps * BATCH)
    save_file({name: value.detach() for name, value in params.items()}, first)
    save_file({"images": images, "labels": labels}, data)
    plain = ["--no-shuffle", "--validation", 0, "--clip", "none", "--warmup", 0, "--schedule", "constant", "--json"]
    files = [graph, "--weights", first, "--data", data, "-o", out]
    report = json.loads(succeed(FRIT, "train", *files, "--steps", steps, "--batch", BATCH, *plain, *flags))
    save_file({"images": images[:1]}, data)
    succeed(FRIT, "run", out, "-i", data, "-o", last)
    return report["losses"], load_file(last)


def assert_close(found: Tensor, wanted: Tensor, name: str) -> None:
    assert (found - wanted).abs().max() <= TOLERANCE * wanted.abs().max(), name


def test_gradients_are_those_of_torch(tmp_path: Path) -> None:
    params = first_params()
    _, moved = train(tmp_path, params, 1, "--optimizer", "sgd", "--lr", 1, "--weight-decay", 0)
    gradients = torch.autograd.grad(loss_in_torch(params, *digits("train", BATCH)), list(params.values()))
    for (name, first), gradient in zip(params.items(), gradients, strict=True):
        assert_close(first - moved[name], gradient, name)


def test_adamw_gives_the_losses_of_torch(tmp_path: Path) -> None:
    params, wanted = first_params(), []
    found, _ = train(tmp_path, params, STEPS, "--optimizer", "adamw", "--lr", 0.005, "--weight-decay", 0.1)
    optimizer = torch.optim.AdamW(params.values(), lr=0.005, weight_decay=0.1)
    for images, labels in zip(*(part.split(BATCH) for part in digits("train", STEPS * BATCH)), strict=True):
        optimizer.zero_grad()
        loss = loss_in_torch(params, images, labels)
        loss.backward()
        optimizer.step()
        wanted.append(loss.item())
    assert wanted[-1] < wanted[0] / 2
    assert found == pytest.approx(wanted, abs=TOLERANCE)


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    for part, count in (("train", TRAINING), ("t10k", TEST)):
        for name in (f"{part}-images-idx3", f"{part}-labels-idx1"):
            (tmp_path / f"{name}-ubyte").write_bytes(b"".join(head(name, count)))
    return tmp_path


def example(folder: Path, *flags: object) -> list[object]:
    return [EXAMPLE, folder, "--password", "sesame", "-o", folder / "mnist.frit", *flags]


@pytest.mark.parametrize("flags", [[], ["--ternary"]])
def test_the_example_learns_and_seals(folder: Path, flags: list[str]) -> None:
    printed = succeed(*example(folder, *flags))
    *_, trained, reopened = map(float, re.findall(r"test accuracy ([\d.]+)%", printed))
    [(before, after)] = re.findall(r"baked (\d+) bytes of weights into (\d+)", printed)
    assert reopened == trained > 93
    assert int(after) < int(before) / 8 if flags else int(after) >= int(before)

    (images, labels), given, results = digits("t10k", TEST), folder / "in.safetensors", folder / "out.safetensors"
    save_file({"images": images}, given)
    command = [FRIT, "run", folder / "mnist.frit", "-i", given, "-o", results]
    assert "password" in run(*command).stderr
    succeed(*command, "--password", "sesame")
    assert 100 * (load_file(results)["logits"].argmax(1) == labels).sum().item() / TEST == pytest.approx(reopened)


def test_threads_change_no_weight(folder: Path) -> None:
    def trained_on(threads: int) -> bytes:
        succeed(*example(folder, "--epochs", 1, "-t", threads))
        succeed(FRIT, "decrypt", folder / "mnist.frit", "-o", folder / "open.frit", "--password", "sesame")
        return (folder / "open.frit").read_bytes()

    assert trained_on(1) == trained_on(3)


@pytest.mark.parametrize(
    "name, damage, message",
    [
        ("train-images-idx3-ubyte", None, "train-images-idx3-ubyte: No such file"),
        ("train-images-idx3-ubyte", gzip.compress, "gunzip"),
        ("t10k-images-idx3-ubyte", lambda file: file[:-1], "truncated"),
        ("t10k-images-idx3-ubyte", lambda file: file[:9], "truncated"),
        ("t10k-images-idx3-ubyte", lambda _: b"".join(head("t10k-labels-idx1", 3)), "shape"),
        ("t10k-labels-idx1-ubyte", lambda _: b"<html>", "not an IDX file"),
        ("t10k-labels-idx1-ubyte", lambda _: b"".join(head("t10k-labels-idx1", 3)), "500 images and 3 labels"),
        ("t10k-labels-idx1-ubyte", lambda file: file[:-1] + b"\x0a", "the label 10"),
    ],
)
def test_a_bad_file_is_explained(
    folder: Path, name: str, damage: Callable[[bytes], bytes] | None, message: str
) -> None:
    if damage:
        (folder / name).write_bytes(damage((folder / name).read_bytes()))
    else:
        (folder / name).unlink()
    done = run(*example(folder))
    assert done.returncode == 1 and message in done.stderr, done.stderr
