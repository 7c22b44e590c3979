"""Each family against `transformers`: from its checkpoint, and from the GGUF file that llama.cpp makes of it."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import pytest
import torch
from binary import FRIT
from conversion import get_model_class
from decoders import CONVERTIBLE, MODELS, VOCAB, Settings, make
from safetensors.torch import load_file, save_file

TOLERANCE = 0.005
IDS = torch.randint(3, 100, (2, 70), generator=torch.Generator().manual_seed(1))


def save(name: str, folder: Path, **options: Any) -> torch.Tensor:
    """Saves a model, and gives its logits."""
    model = make(MODELS[name])
    model.save_pretrained(folder, **options)
    with torch.no_grad():
        return model(input_ids=IDS, use_cache=False).logits


def convert(folder: Path, **options: Any) -> Path:
    """llama.cpp's conversion of the weights and settings. These models have no tokenizer."""
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": [""] * VOCAB}, "added_tokens": []}))
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    path = folder / "model.gguf"
    kind = get_model_class(architecture)
    kind.no_mtp = True
    converter = kind(folder, gguf.LlamaFileType.ALL_F32, path, eager=True, **options)
    converter.set_vocab = lambda: None
    converter.write()
    return path


def assert_agrees(model: Path, expected: torch.Tensor) -> None:
    inputs, outputs = model.parent / "in.safetensors", model.parent / "out.safetensors"
    save_file({"input_ids": IDS}, inputs)
    subprocess.run([FRIT, "run", model, "-i", inputs, "-o", outputs, "--chunk", "32", "-t", "1"], check=True)
    error = float((load_file(outputs)["logits"] - expected).norm() / expected.norm())
    print(f"{model.name}: relative error {error:.5f}")
    assert error < TOLERANCE


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    return tmp_path / "checkpoint"


@pytest.mark.parametrize("name", MODELS)
def test_checkpoint(name: str, folder: Path) -> None:
    assert_agrees(folder, save(name, folder))


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_gguf(name: str, folder: Path) -> None:
    expected = save(name, folder)
    assert_agrees(convert(folder), expected)


@pytest.mark.parametrize("name", ["llama", "qwen3-moe", "qwen3.5"])
def test_gguf_with_fused_tensors(name: str, folder: Path) -> None:
    expected = save(name, folder)
    assert_agrees(convert(folder, fuse_qkv=True), expected)


@pytest.mark.parametrize(("original", "tensor"), [(True, "experts.6.up_proj.weight"), (False, "experts.gate_up_proj")])
def test_experts_apart_and_stacked(original: bool, tensor: str, folder: Path) -> None:
    expected = save("qwen3-moe", folder, save_original_format=original)
    assert f"model.layers.0.mlp.{tensor}" in load_file(folder / "model.safetensors")
    assert_agrees(folder, expected)


def older_gemma(config: Settings) -> None:
    settings = config["text_config"]
    del settings["rope_parameters"], settings["layer_types"], settings["hidden_activation"]
    settings.update(rope_theta=9000.0, rope_local_base_freq=70.0, rope_scaling={"rope_type": "linear", "factor": 8.0})


def older_glm(config: Settings) -> None:
    settings = config["text_config"]
    del settings["rope_parameters"]
    settings.update(rope_theta=500.0, partial_rotary_factor=0.5, rope_scaling={"type": "default"})


@pytest.mark.parametrize(("name", "rewrite"), [("gemma3-vision", older_gemma), ("glm4-vision", older_glm)])
def test_older_config(name: str, rewrite: Callable[[Settings], None], folder: Path) -> None:
    expected = save(name, folder)
    config = json.loads((folder / "config.json").read_text())
    rewrite(config)
    (folder / "config.json").write_text(json.dumps(config))
    assert_agrees(folder, expected)
