"""PEFT's adapters against PEFT: beside the base, merged into it, and on its GGUF file."""

import json
import subprocess
from pathlib import Path
from typing import Any

import pytest
import torch
from binary import FRIT
from decoders import MODELS, make
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from test_families import IDS, convert

TOLERANCE = 1e-4
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
PATTERNS = {
    "rank_pattern": {"v_proj": 5, r"layers\.1\.mlp\..*": 2},
    "alpha_pattern": {"^model.layers.0.mlp.up_proj": 20},
}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {}),
    "patterns": ("llama", PATTERNS | {"use_rslora": True}),
    "head": ("llama", {"target_modules": ["lm_head", "k_proj"]}),
    "tied-head": ("llama-linear", {"target_modules": ["lm_head", "q_proj"]}),
    "qwen3": ("qwen3", {}),
    "qwen3-moe": ("qwen3-moe", {"target_modules": ATTENTION}),
    "qwen3.5-attention": ("qwen3.5", {"target_modules": ATTENTION}),
    "qwen3.5": ("qwen3.5", {}),
    "gemma3": ("gemma3", {}),
    "gemma3-vision": ("gemma3-vision", {"target_modules": r".*language_model.*_proj"}),
    "glm4": ("glm4", {}),
    "glm4-vision": ("glm4-vision", {"target_modules": r".*language_model.*_proj"}),
    "gpt2": ("gpt2", {"fan_in_fan_out": True}),
}
REORDERED = {"qwen3.5": "linear_attn", "glm4-vision": "another order"}


def save(family: str, folder: Path, **settings: Any) -> torch.Tensor:
    """Saves `base` and `adapter` in the folder, and gives the adapted logits."""
    model = make(MODELS[family])
    model.save_pretrained(folder / "base")
    model.name_or_path = str(folder / "base")
    with torch.no_grad():
        plain = model(input_ids=IDS, use_cache=False).logits
        config = LoraConfig(**({"r": 3, "lora_alpha": 5, "target_modules": "all-linear"} | settings))
        adapted = get_peft_model(model, config).eval()
        for name, parameter in adapted.named_parameters():
            if "lora_B" in name:
                parameter.normal_(0, 0.1)
        adapted.save_pretrained(str(folder / "adapter"), save_embedding_layers=False)
        logits = adapted(input_ids=IDS, use_cache=False).logits
    assert (logits - plain).norm() > 0.02 * plain.norm()
    return logits


def run(folder: Path, *model: str | Path) -> subprocess.CompletedProcess[str]:
    save_file({"input_ids": IDS}, folder / "in.safetensors")
    files = ["-i", str(folder / "in.safetensors"), "-o", str(folder / "out.safetensors")]
    command = [FRIT, "run", *map(str, model), *files, "--kv", "f32", "-t", "1"]
    return subprocess.run(command, check=False, capture_output=True, text=True)


def assert_agrees(expected: torch.Tensor, folder: Path, *model: str | Path) -> None:
    result = run(folder, *model)
    assert result.returncode == 0, result.stderr
    assert (load_file(folder / "out.safetensors")["logits"] - expected).norm() < TOLERANCE * expected.norm(), model


def assert_refused(cause: str, folder: Path, *model: str | Path) -> None:
    result = run(folder, *model)
    assert result.returncode == 1 and cause in result.stderr, result.stderr


@pytest.mark.parametrize("case", CASES)
def test_logits(case: str, tmp_path: Path) -> None:
    family, settings = CASES[case]
    expected, adapter = save(family, tmp_path, **settings), tmp_path / "adapter"
    assert_agrees(expected, tmp_path, adapter)
    subprocess.run([FRIT, "bake", adapter, "-o", tmp_path / "merged.frit"], check=True)
    assert_agrees(expected, tmp_path, tmp_path / "merged.frit")
    converted = convert(tmp_path / "base")
    if case in REORDERED:
        assert_refused(REORDERED[case], tmp_path, converted, "--adapter", adapter)
    else:
        assert_agrees(expected, tmp_path, converted, "--adapter", adapter)


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("llama", {"use_dora": True}, "'use_dora'"),
        ("llama", {"bias": "all"}, "'bias'"),
        ("llama", {"lora_bias": True}, "'lora_bias'"),
        ("llama", {"modules_to_save": ["lm_head"]}, "'modules_to_save'"),
        ("llama", {"init_lora_weights": "pissa"}, "'pissa'"),
        ("llama", {"target_modules": ["embed_tokens", "v_proj"]}, "lora_embedding_A"),
        ("gemma3-vision", {"target_modules": ["v_proj"]}, "vision_tower"),
    ],
)
def test_what_is_not_implemented_is_refused(family: str, settings: dict[str, Any], cause: str, tmp_path: Path) -> None:
    save(family, tmp_path, **settings)
    assert_refused(cause, tmp_path, tmp_path / "adapter")


def test_a_base_that_has_moved_and_a_config_from_windows(tmp_path: Path) -> None:
    expected, config = save("llama", tmp_path), tmp_path / "adapter" / "adapter_config.json"
    config.write_text("\ufeff" + json.dumps(json.loads(config.read_text()), indent=1), newline="\r\n")
    moved = (tmp_path / "base").rename(tmp_path / "moved")
    assert_refused("--base", tmp_path, config.parent)
    assert_agrees(expected, tmp_path, config.parent, "--base", moved)
