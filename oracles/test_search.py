"""Beam search and log-probabilities, against `transformers`."""

import json
import subprocess

import pytest
import torch
from binary import FRIT
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM

LETTERS = "abcdefghijklmnopqrstuvwx"
PROMPTS = ["abc", "xw", "hello", "m"]
# Two end tokens in so small a vocabulary end beams at every length.
ENDS = [20, 21]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(LETTERS), eos_token_id=ENDS, bos_token_id=None, initializer_range=0.3, **sizes)
    model = LlamaForCausalLM(config).eval()
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(LETTERS)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model, folder


@pytest.mark.parametrize("penalty", [-0.5, 0.0, 1.0, 2.0])
@pytest.mark.parametrize("beams", [2, 5])
def test_beams(saved, beams, penalty):
    model, folder = saved
    for prompt in PROMPTS:
        ids = torch.tensor([[LETTERS.index(letter) for letter in prompt]])
        settings = {"num_beams": beams, "length_penalty": penalty, "max_new_tokens": 16}
        best = model.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0]
        flags = ["--beams", str(beams), "--length-penalty", str(penalty), "--max-tokens", "16", "--logprobs", "1"]
        command = [FRIT, "generate", folder, prompt, "--kv", "f32", "--json", *flags]
        reply = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        assert reply["ids"] == best[len(prompt) :].tolist(), prompt

        with torch.no_grad():
            rows = model(best[None]).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        expected = [row[token].item() for row, token in zip(rows, reply["ids"], strict=True)]
        assert [token["logprob"] for token in reply["logprobs"]] == pytest.approx(expected, abs=1e-4)
