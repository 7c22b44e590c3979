"""The reference plugin: OLMo against `transformers`, and its models through the server."""

import json
import subprocess
from pathlib import Path

import openai
import pytest
import torch
from binary import FRIT, run, succeed
from decoders import SIZES, make, rope
from test_families import IDS, assert_agrees, convert

OLMO = {"model_type": "olmo"} | {key: size for key, size in SIZES.items() if key not in ["head_dim", "rms_norm_eps"]}


@pytest.fixture(scope="module")
def data(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A user's data folder, with the plugin in it."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "frit/plugins").mkdir(parents=True)
    sources = Path("examples/plugin").glob("*.c")
    succeed("cc", "-shared", "-fPIC", "-Icrates/frit-plugin/include", *sources, "-o", folder / "frit/plugins/it.so")
    return folder


@pytest.mark.parametrize("settings", [{}, {"clip_qkv": 0.7, "tie_word_embeddings": True}])
def test_olmo(settings, data: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    model, folder = make(OLMO | rope() | settings), tmp_path / "checkpoint"
    model.save_pretrained(folder)
    with torch.no_grad():
        expected = model(input_ids=IDS, use_cache=False).logits
    gguf = convert(folder)
    assert all("'olmo'" in run(FRIT, "inspect", source).stderr for source in [folder, gguf])

    with monkeypatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(data))
        assert_agrees(folder, expected)
        assert_agrees(gguf, expected)
        succeed(FRIT, "bake", gguf, "-o", tmp_path / "olmo.frit")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"hidden_act": "gelu"}))
        assert "the setting 'hidden_act' is \"gelu\"" in run(FRIT, "inspect", folder).stderr
    assert_agrees(tmp_path / "olmo.frit", expected)


def test_the_server_takes_a_plugin(data: Path) -> None:
    command = [FRIT, "serve", "bigram:abcd", "--plugin", data / "frit/plugins/it.so", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            client = openai.OpenAI(base_url=json.loads(server.stdout.readline())["url"] + "/v1", api_key="unused")
            reply = client.chat.completions.create(model="bigram:abcd", messages=[{"role": "user", "content": "a"}])
            assert reply.choices[0].message.content == "bcd"
        finally:
            server.kill()
