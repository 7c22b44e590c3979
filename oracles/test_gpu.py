"""The families and settings that only `transformers` builds, on a device of wgpu with no op left to the host."""

import subprocess
from pathlib import Path

import pytest
from binary import FRIT
from safetensors.torch import load_file, save_file
from test_families import IDS, TOLERANCE, save


@pytest.mark.parametrize("name", ["qwen2", "qwen3-yarn", "qwen3.5", "glm4", "gemma3"])
def test_family(name: str, tmp_path: Path) -> None:
    model, inputs, outputs = tmp_path / "checkpoint", tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    expected = save(name, model)
    save_file({"input_ids": IDS}, inputs)
    command = [FRIT, "run", str(model), "-i", str(inputs), "-o", str(outputs), "--device", "wgpu", "--no-host-fallback"]
    subprocess.run(command, check=True)
    assert (load_file(outputs)["logits"] - expected).norm() / expected.norm() < TOLERANCE
