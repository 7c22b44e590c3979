"""The C export of PyTorch's models and of the walkthrough's, on the host and on a Cortex-M4 under QEMU."""

import ctypes
import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import torch
from binary import FRIT, run, succeed
from safetensors.torch import save_file
from test_walkthrough import EXAMPLE, MNIST, digits
from torch import Tensor, nn

BOARD = Path(__file__).parent.parent / "crates/frit-export/examples/cortex-m4"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=soft", "-ffreestanding", "-nostdlib", *WARNINGS]
QEMU = ["qemu-system-arm", "-M", "mps2-an386", "-nographic", "-semihosting", "-kernel"]
SAMPLES = 32


class Export:
    """A model exported as model.c."""

    def __init__(self, source: Path, samples: dict[str, Tensor], *flags: object) -> None:
        self.folder = source.parent
        given, self.code, library = (self.folder / name for name in ("samples.safetensors", "model.c", "model.so"))
        save_file(samples, given)
        report = json.loads(
            succeed(FRIT, "export", source, "--to=c", "-o", self.code, "--calibrate", given, *flags, "--json")
        )
        self.footprint, [self.output] = report["footprint"], report["signatures"][0]["outputs"]
        self.dtype = {"i8": np.int8, "i32": np.int32}[self.output["dtype"]]
        defines = re.findall(r"#define MODEL_(\w+) \(?([-\d.e]+)", self.code.with_suffix(".h").read_text())
        self.header = {name: float(value) for name, value in defines}
        succeed("cc", "-std=c99", "-O3", *WARNINGS, "-shared", "-fPIC", self.code, "-o", library)
        self.library = ctypes.CDLL(str(library))
        self.library.model_run.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2

    def encode(self, inputs: Tensor) -> np.ndarray:
        values = inputs.flatten(1).numpy()
        if values.dtype == np.uint8:
            return values
        steps = (values / np.float32(self.header["INPUT_SCALE"])).astype(np.float64)
        return (
            (np.trunc(steps + np.copysign(0.5, steps)) + self.header["INPUT_ZERO_POINT"])
            .clip(-128, 127)
            .astype(np.int8)
        )

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return self.header["OUTPUT_SCALE"] * (codes - self.header["OUTPUT_ZERO_POINT"])

    def on_host(self, inputs: Tensor) -> np.ndarray:
        outputs = np.zeros((len(inputs), int(self.header["OUTPUT_SIZE"])), self.dtype)
        for x, y in zip(self.encode(inputs), outputs, strict=True):
            assert self.library.model_run(x.ctypes.data, x.size, y.ctypes.data, y.size) == 0
        return outputs

    def on_board(self, inputs: Tensor, level: str = "-Os") -> np.ndarray:
        """It links with no library at all, so the code can call neither memcpy nor a routine for floats."""
        sources = [BOARD / "startup.c", BOARD / "main.c", self.code, "-I", self.folder, "-T", BOARD / "link.ld"]
        succeed("arm-none-eabi-gcc", "-std=c99", level, *CORTEX_M4, *sources, "-o", self.folder / "model.elf")
        self.encode(inputs).tofile(self.folder / "inputs.bin")
        subprocess.run([*QEMU, "model.elf"], cwd=self.folder, stdin=subprocess.DEVNULL, check=True, timeout=300)
        return np.fromfile(self.folder / "outputs.bin", self.dtype).reshape(len(inputs), -1)


def test_mnist_fits_a_cortex_m4(tmp_path: Path) -> None:
    source, password = tmp_path / "mnist.frit", ["--password", "sesame"]
    succeed(EXAMPLE, MNIST, "--epochs", 1, "-o", source, *password)
    seen, known = digits("train", 100)
    export = Export(source, {"images": seen, "labels": known}, "--dim", "batch=1", *password)
    assert export.footprint["accuracy"] == (export.on_host(seen).argmax(1) == known.numpy()).mean()

    images, labels = digits("t10k", 10_000)
    scores = export.on_host(images)
    assert (scores.argmax(1) == labels.numpy()).mean() >= 0.97
    np.testing.assert_array_equal(export.on_board(images[:200]), scores[:200])

    # The stack is a section, which the program checks that it has kept within.
    text, data, bss = map(int, succeed("arm-none-eabi-size", tmp_path / "model.elf").splitlines()[1].split()[:3])
    assert export.footprint["flash"] < text + data < 24_000
    assert export.footprint["ram"] < data + bss < 10_000


class Apply(nn.Module):
    def __init__(self, function: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.parts)


def block(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def mlp() -> list[nn.Module]:
    return [nn.Flatten(), nn.Linear(36, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Dropout(), nn.Linear(24, 5)]


def lenet() -> list[nn.Module]:
    first = [Apply(lambda x: (x - 0.13) / 0.31), nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(6, 8, 5), nn.ReLU(), nn.AvgPool2d(2), Apply(lambda x: x.view(x.size(0), -1))]
    return [*first, *second, nn.Linear(200, 32), nn.ReLU(), nn.Linear(32, 10)]


def resnet() -> list[nn.Module]:
    def residual(inputs: int, outputs: int, stride: int) -> nn.Module:
        branch = nn.Sequential(block(inputs, outputs, 3, stride), nn.ReLU(), block(outputs, outputs, 3))
        skip = nn.Identity() if stride == 1 else block(inputs, outputs, 1, stride)
        return Apply(lambda x, branch, skip: (branch(x) + skip(x)).relu(), branch, skip)

    stem = [block(3, 8, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return [*stem, residual(8, 8, 1), residual(8, 12, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 5)]


def mobilenet() -> list[nn.Module]:
    mean, deviation = torch.tensor([[0.49, 0.46, 0.41], [0.23, 0.22, 0.23]])[..., None, None]
    stem = [Apply(lambda x: (x.float() / 255 - mean) / deviation), block(3, 8, 3, 2), nn.ReLU6()]
    inverted = nn.Sequential(block(8, 24, 1), nn.ReLU6(), block(24, 24, 3, groups=24), nn.ReLU6(), block(24, 8, 1))
    return [*stem, Apply(lambda x, inner: x + inner(x), inverted), Apply(lambda x: x.mean((2, 3))), nn.Linear(8, 5)]


def keywords() -> list[nn.Module]:
    first = [nn.ConstantPad1d((4, 0), 0), nn.Conv1d(4, 8, 3, dilation=2), nn.ReLU(), nn.BatchNorm1d(8)]
    pool = nn.AvgPool1d(3, 2, 1, ceil_mode=True, count_include_pad=False)
    return [*first, nn.Conv1d(8, 6, 3, padding="same", groups=2), nn.Hardtanh(), pool]


# The layers, the shape and the type of an input, the last layer, and the kernels that it takes.
MODELS = {
    "mlp": (mlp, (1, 6, 6), torch.float32, nn.Softmax(1), "dense dense"),
    "lenet": (lenet, (1, 28, 28), torch.float32, nn.LogSoftmax(1), "dense conv conv pool dense dense"),
    "resnet": (
        resnet,
        (3, 16, 16),
        torch.float32,
        nn.Identity(),
        "copy conv pool conv conv add conv conv conv add pool dense",
    ),
    "mobilenet": (mobilenet, (3, 16, 16), torch.uint8, nn.Sigmoid(), "copy conv conv dense conv dense add pool dense"),
    "keywords": (keywords, (4, 20), torch.float32, nn.Identity(), "copy conv conv conv pool copy"),
}


def from_torch(folder: Path, name: str, last: nn.Module, dynamo: bool) -> tuple[Export, Tensor, np.ndarray]:
    """The export of a model with a `last` layer, its samples, and their results without that layer."""
    layers, shape, dtype, *_ = MODELS[name]
    torch.manual_seed(0)
    model, inputs = nn.Sequential(*layers()), torch.rand(SAMPLES, *shape) * torch.rand(SAMPLES, *[1] * len(shape))
    inputs = (inputs * 256).to(dtype) if dtype == torch.uint8 else inputs
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
        # This gives the batch norms their statistics.
        for _ in range(20):
            model(inputs)
        wanted = model.eval()(inputs).flatten(1).double().numpy()
    source, whole = folder / "model.onnx", nn.Sequential(model, last).eval()
    torch.onnx.export(whole, (inputs[:1],), source, input_names=["x"], output_names=["y"], dynamo=dynamo)
    return Export(source, {"x": inputs}), inputs, wanted


@pytest.mark.parametrize("name, dynamo", [*((name, False) for name in MODELS), ("lenet", True), ("resnet", True)])
def test_a_model_of_torch(tmp_path: Path, name: str, dynamo: bool) -> None:
    *_, last, kernels = MODELS[name]
    export, inputs, wanted = from_torch(tmp_path, name, last, dynamo)
    assert export.output["name"] == ("y" if isinstance(last, nn.Identity) else "y.logits")
    assert re.findall(r"(\w+)\(&layer\d", export.code.read_text()) == kernels.split()

    codes = export.on_host(inputs)
    error = np.linalg.norm(export.decode(codes) - wanted) / np.linalg.norm(wanted)
    assert error < 0.03
    assert export.footprint["relative_error"] == pytest.approx(error, rel=1e-3)
    np.testing.assert_array_equal(export.on_board(inputs, "-O2" if dynamo else "-Os"), codes)


@pytest.mark.parametrize("name", ["mlp", "keywords"])
def test_an_argmax_is_computed(tmp_path: Path, name: str) -> None:
    export, inputs, scores = from_torch(tmp_path, name, Apply(lambda x: x.argmax(1)), False)
    found = export.on_host(inputs)
    agreement = (found == scores.reshape(SAMPLES, -1, found.shape[1]).argmax(1)).mean()
    assert export.footprint["top1_agreement"] == agreement > 0.9
    np.testing.assert_array_equal(export.on_board(inputs), found)


CALLER = """
#include "model.h"
extern "C" int main()
{
    static model_input x[MODEL_INPUT_SIZE + 1];
    static model_output y[MODEL_OUTPUT_SIZE] = {1, 7, 3, 7};
    const size_t n = MODEL_INPUT_SIZE, m = MODEL_OUTPUT_SIZE;
    int32_t place = -1;
    return model_run(nullptr, n, y, m) != MODEL_NULL_POINTER || model_run(x, n, nullptr, m) != MODEL_NULL_POINTER
        || model_run(x, n - 1, y, m) != MODEL_WRONG_SIZE || model_run(x, n + 1, y, m) != MODEL_WRONG_SIZE
        || model_run(x, n, y, m - 1) != MODEL_WRONG_SIZE || model_argmax(y, m - 1, &place) != MODEL_WRONG_SIZE
        || model_argmax(y, m, nullptr) != MODEL_NULL_POINTER || place != -1
        || model_argmax(y, m, &place) != MODEL_OK || place != 1 || model_run(x, n, y, m) != MODEL_OK;
}
"""


def test_calls_from_freestanding_cpp_are_checked(tmp_path: Path) -> None:
    export, *_ = from_torch(tmp_path, "mlp", nn.Identity(), False)
    (tmp_path / "main.cpp").write_text(CALLER)
    sources = [BOARD / "startup.c", export.code, tmp_path / "main.cpp", "-T", BOARD / "link.ld"]
    succeed("arm-none-eabi-gcc", "-O2", "-fno-exceptions", *CORTEX_M4, *sources, "-o", tmp_path / "model.elf")
    succeed(*QEMU, tmp_path / "model.elf")


def test_all_that_is_lacking_is_listed(tmp_path: Path) -> None:
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.LayerNorm(4), nn.Tanh())
    torch.onnx.export(model, (torch.ones(1, 4),), tmp_path / "model.onnx", input_names=["x"], dynamo=False)
    save_file({"x": torch.ones(2, 4)}, samples := tmp_path / "samples.safetensors")
    done = run(FRIT, "export", tmp_path / "model.onnx", "--to=c", "-o", tmp_path / "model.c", "--calibrate", samples)
    assert done.returncode == 1 and all(op in done.stderr for op in ("gelu", "layer_norm", "tanh")), done.stderr
    assert not list(tmp_path.glob("*.[ch]"))
