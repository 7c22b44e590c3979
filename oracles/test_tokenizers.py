"""Tokenizers made from GGUF metadata give the ids of llama.cpp's cases, and of SentencePiece's definition."""

import json
import os
import random
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from binary import FRIT
from gguf import GGUFReader

MODELS = Path(os.environ["LLAMA_CPP"]) / "models"
VOCABULARIES = [
    *("llama-spm", "phi-3", "gemma-4", "llama-bpe", "qwen2", "qwen35", "gpt-2", "falcon", "starcoder"),
    *("deepseek-coder", "deepseek-llm", "command-r", "mpt", "refact"),
]


def tokenize(path: Path, text: str, *flags: str) -> list[int]:
    run = subprocess.run(
        [FRIT, "tokenize", path, "--json", *flags], input=text.encode(), capture_output=True, check=False
    )
    assert run.returncode == 0, run.stderr
    return list(json.loads(run.stdout))


def control_token(path: Path) -> str:
    """A control token that leaves the text beside it alone. Reading the header with `gguf` would take seconds."""
    data = path.read_bytes()
    spellings = ["<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "<EOS_TOKEN>", "<eos>", "</s>"]
    return next(token for token in spellings if len(token.encode()).to_bytes(8, "little") + token.encode() in data)


@pytest.mark.parametrize("name", VOCABULARIES)
def test_the_cases_of_llama_cpp(name: str) -> None:
    """A control token between the cases keeps them apart, so that the vocabulary is loaded once."""
    path = MODELS / f"ggml-vocab-{name}.gguf"
    end = "\n__ggml_vocab_test__\n"
    texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(end).split(end)
    cases = [[int(id) for id in line.split()] for line in Path(f"{path}.out").read_text().splitlines()]
    separator = control_token(path)
    ids = tokenize(path, "".join(text + separator for text in texts))
    expected = [id for case in cases for id in (*case, ids[-1])]
    assert len(texts) == len(cases) > 40
    assert expected in (ids, ids[1:]), "with or without BOS"


def merge_by_score(text: str, scores: dict[str, float]) -> list[str]:
    pieces = list("▁" + text.replace(" ", "▁"))
    while pairs := [(-scores[a + b], at) for at, (a, b) in enumerate(pairwise(pieces)) if a + b in scores]:
        _, at = min(pairs)
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
    return [
        part for piece in pieces for part in ([piece] if piece in scores else map("<0x{:02X}>".format, piece.encode()))
    ]


def test_equal_scores_merge_from_the_left() -> None:
    path = MODELS / "ggml-vocab-llama-spm.gguf"
    fields = GGUFReader(path).fields
    tokens, scores = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "scores"))
    generator = random.Random(0)
    runs = (
        generator.choice("   -=*.a0\n🙂") * generator.randint(1, 40) + generator.choice(["", "the", "x"])
        for _ in range(80)
    )
    text = "".join(runs)
    assert [tokens[id] for id in tokenize(path, text, "--no-special")] == merge_by_score(
        text, dict(zip(tokens, scores))
    )
