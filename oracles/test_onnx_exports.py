"""Tiny PyTorch models, through both of its ONNX exporters, run at other sizes than they were exported at."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from binary import FRIT
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

TOLERANCE = 1e-4
Inputs = dict[str, Tensor]


@dataclass
class Case:
    model: Callable[[], nn.Module]
    # Makes inputs from a batch size and a length, or the side of an image.
    inputs: Callable[[int, int], Inputs]
    # The names of the axes that vary, which are the same in every input.
    axes: dict[int, str]
    # The first is the one that is exported.
    sizes: list[tuple[int, int]]


class Pretrained(nn.Module):
    """A model of transformers, with its inputs in order and its first output alone."""

    def __init__(self, family: str, names: list[str], **config: Any) -> None:
        super().__init__()
        self.inner = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **config))
        self.names = names

    def forward(self, first: Tensor, second: Tensor | None = None) -> Tensor:
        return self.inner(**dict(zip(self.names, (first, second), strict=False)))[0]


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.lstm = nn.Embedding(50, 8), nn.LSTM(8, 6, bidirectional=True, batch_first=True)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.lstm(self.words(ids))[0].log_softmax(-1) * mask[..., None]


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect"), nn.GroupNorm(2, 8), nn.SiLU())
        self.up, self.head = nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(7, 2, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        coarse = nn.functional.interpolate(self.up(self.down(pixels)), pixels.shape[2:], mode="bilinear")
        return self.head(torch.cat([coarse, pixels], 1))[:, :, 1:-1, ::2]


def tokens(batch: int, length: int) -> Inputs:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(2, 50, (batch, length)), "attention_mask": mask}


def pixels(batch: int, side: int) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, side, side + 8)}


def text(model: Callable[[], nn.Module]) -> Case:
    return Case(model, tokens, {0: "batch", 1: "length"}, [(2, 7), (3, 12), (1, 4)])


def image(model: Callable[[], nn.Module]) -> Case:
    return Case(model, pixels, {0: "batch", 2: "height", 3: "width"}, [(2, 40), (3, 56), (1, 35)])


def language(family: str, **config: Any) -> Case:
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return text(lambda: Pretrained(family, ["input_ids", "attention_mask"], **sizes, **config))


def vision(family: str, **config: Any) -> Callable[[], nn.Module]:
    return lambda: Pretrained(family, ["pixel_values"], **config)


VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24, "patch_size": 8}
CASES = {
    "bert": language("bert", intermediate_size=24),
    "gpt2": language("gpt2", use_cache=False),
    "llama": language("llama", intermediate_size=24, num_key_value_heads=1, use_cache=False),
    "lstm": text(Tagger),
    "resnet": image(vision("resnet", embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])),
    "convnext": image(vision("convnext", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])),
    "segmenter": image(Segmenter),
    "vit": Case(vision("vit", image_size=(16, 24), **VIT), pixels, {0: "batch"}, [(2, 16), (3, 16), (1, 16)]),
}


@pytest.mark.parametrize("dynamo", [False, True], ids=["script", "dynamo"])
@pytest.mark.parametrize("name", CASES)
def test_an_export_agrees_with_pytorch(name: str, dynamo: bool, tmp_path: Path) -> None:
    torch.manual_seed(0)
    case = CASES[name]
    model, example = case.model().eval(), case.inputs(*case.sizes[0])
    # Fresh weights are so small that attention would be nearly even, and hide mistakes.
    for weight in model.parameters():
        weight.detach().add_(0.2 * torch.randn_like(weight))
    axes: dict[str, Any] = {"dynamic_axes": dict.fromkeys(example, case.axes)}
    if dynamo:
        axes = {"dynamic_shapes": [case.axes] * len(example)}
    exported, baked = tmp_path / "model.onnx", tmp_path / "model.frit"
    given, got = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    arguments = tuple(example.values())
    torch.onnx.export(model, arguments, exported, input_names=list(example), output_names=["y"], dynamo=dynamo, **axes)
    subprocess.run([FRIT, "bake", exported, "-o", baked], check=True)

    for source, size in zip((exported, baked), case.sizes[1:], strict=True):
        inputs = case.inputs(*size)
        save_file(inputs, given)
        subprocess.run([FRIT, "run", source, "-i", given, "-o", got], check=True)
        with torch.no_grad():
            expected = model(*inputs.values())
        torch.testing.assert_close(load_file(got)["y"], expected, rtol=0, atol=TOLERANCE * expected.abs().max().item())
