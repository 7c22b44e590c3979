"""The gradients and the losses of `frit train` against PyTorch's, for each family."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
from binary import frit
from decoders import MODELS, VOCAB, Settings, make
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

TOLERANCE = 1e-4
STEPS, BATCH = 20, 2
IDS = torch.randint(3, VOCAB, (4 * BATCH, 24), generator=torch.Generator().manual_seed(2))
# So high that a weight's own digits take none from its gradient.
RATE = 2.0**24
# A gradient this far below the model's largest is rounding: that of a key's bias, which the softmax cancels.
NOISE = 1e-6
# With the usual 1e-8, Adam takes a whole step by the sign of a gradient that is mere rounding.
EPSILON = 1e-5

Tensors = dict[str, torch.Tensor]

torch.set_num_threads(1)


@dataclass
class Task:
    model: Any
    data: Tensors
    loss: Callable[[Any, Tensors], torch.Tensor]
    tokenizer: Any = None

    def save(self, model: Any, folder: Path) -> Path:
        model.save_pretrained(folder)
        if self.tokenizer:
            self.tokenizer.save_pretrained(folder)
        return folder

    def loss_at(self, step: int) -> torch.Tensor:
        first = step * BATCH % len(IDS)
        return self.loss(self.model, {name: rows[first : first + BATCH] for name, rows in self.data.items()})

    def train(self, folder: Path, *options: Any) -> list[float]:
        save_file(self.data, folder / "data.safetensors")
        files = [self.save(self.model, folder / "model"), "--data", folder / "data.safetensors"]
        plain = ["--batch", BATCH, "--no-shuffle", "--validation", 0, "--schedule", "constant", "--clip", "none"]
        return on_one_thread("train", *files, "-o", folder / "trained.frit", *plain, *options)["losses"]


def on_one_thread(*arguments: Any) -> Any:
    return frit(*arguments, "-t", "1")


def weights(model: Path) -> Tensors:
    """A model's weights as frit names, splits and stacks them."""
    on_one_thread("inspect", model, "--save-weights", model.with_suffix(".safetensors"))
    return load_file(model.with_suffix(".safetensors"))


def two_layers(settings: Settings) -> Settings:
    """The same decoder with two layers, which are of different kinds if it has such."""
    settings = deepcopy(settings)
    text = settings.get("text_config", settings)
    text["n_layer" if "n_layer" in text else "num_hidden_layers"] = 2
    if "layer_types" in text:
        text["layer_types"] = text["layer_types"][:2]
    elif settings["model_type"].startswith("gemma"):
        text["layer_types"] = ["sliding_attention", "full_attention"]
    return settings


def decoder(name: str) -> Task:
    def loss(model: Any, batch: Tensors) -> torch.Tensor:
        logits = model(**batch, use_cache=False).logits
        return cross_entropy(logits[:, :-1].flatten(0, 1), batch["input_ids"][:, 1:].flatten())

    return Task(make(two_layers(MODELS[name])), {"input_ids": IDS}, loss)


def encoder() -> Task:
    """A classifier on padded pairs of texts."""
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *map(str, range(VOCAB - 5))]
    sizes = {"hidden_size": 36, "intermediate_size": 50, "num_hidden_layers": 2, "num_attention_heads": 3}
    model = BertForSequenceClassification(
        BertConfig(vocab_size=VOCAB, max_position_embeddings=40, num_labels=3, **sizes)
    )
    for name, parameter in model.named_parameters():
        parameter.data.normal_(float(name.endswith("LayerNorm.weight")), 0.2)
    places, lengths = torch.arange(IDS.shape[1]), torch.randint(5, IDS.shape[1], (len(IDS), 1))
    data = {
        "input_ids": IDS,
        "attention_mask": (places < lengths).long(),
        "token_type_ids": (places >= lengths // 2).long(),
        "labels": torch.arange(len(IDS)) % 3,
    }
    tokenizer = BertTokenizer({word: id for id, word in enumerate(words)}, model_max_length=40)
    return Task(model.eval(), data, lambda model, batch: model(**batch).loss, tokenizer)


@pytest.fixture(params=[*MODELS, "bert"])
def task(request: pytest.FixtureRequest) -> Task:
    return encoder() if request.param == "bert" else decoder(request.param)


def test_gradients(task: Task, tmp_path: Path) -> None:
    """One step of plain SGD shows the gradient. PyTorch's is saved as a model, so that frit lays it out alike."""
    task.loss_at(0).backward()
    # A delta net's rates of decay are logarithms, and frit saves no model in which they overflow.
    logs = [float(weight.grad.abs().max()) for name, weight in task.model.named_parameters() if "A_log" in name]
    rate = 2.0 ** math.floor(math.log2(64 / max(logs))) if logs else RATE
    task.train(tmp_path, "--steps", 1, "--optimizer", "sgd", "--momentum", 0, "--lr", rate)
    before, after = weights(tmp_path / "model"), weights(tmp_path / "trained.frit")
    for parameter in task.model.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    expected = weights(task.save(task.model, tmp_path / "gradients"))

    assert expected.keys() == after.keys()
    largest = max(float(gradient.abs().max()) for gradient in expected.values())
    errors = {}
    for name, gradient in expected.items():
        found, own = (before[name] - after[name]) / rate, float(gradient.abs().max())
        is_noise = own < NOISE * largest
        assert not is_noise or name.endswith(("key.bias", "k_proj.bias")), f"{name} has no gradient to compare"
        errors[name] = float((found - gradient).abs().max()) / (largest if is_noise else own)
    worst = max(errors, key=errors.__getitem__)
    print(f"{len(errors)} tensors, worst {worst}: {errors[worst]:.1e}")
    assert all(error < TOLERANCE for error in errors.values()), f"{worst} is off by {errors[worst]}"


def test_adamw(task: Task, tmp_path: Path) -> None:
    adam = ["--lr", 1e-3, "--weight-decay", 0.1, "--epsilon", EPSILON]
    found = task.train(tmp_path, "--steps", STEPS, *adam, "--recompute")
    optimizer, expected = torch.optim.AdamW(task.model.parameters(), lr=1e-3, weight_decay=0.1, eps=EPSILON), []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = task.loss_at(step)
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    print(f"losses differ by {max(abs(a - b) for a, b in zip(found, expected, strict=True)):.1e}")
    assert found == pytest.approx(expected, rel=0, abs=TOLERANCE)
    assert sum(expected[-4:]) < 0.9 * sum(expected[:4])
