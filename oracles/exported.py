"""What the exports' suites share: four models with frit's results for them, and the op cases."""

import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import decoders
import ml_dtypes  # noqa: F401 (it teaches NumPy, and so safetensors, bfloat16)
import numpy as np
import onnx
import torch
import transformers
from binary import EXAMPLES, frit
from onnx.numpy_helper import from_array
from safetensors.numpy import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

CASES = os.environ.get("FRIT_CASES", str(EXAMPLES / "cases"))

Tensors = dict[str, np.ndarray]


@dataclass
class Model:
    source: Path | str
    # What `frit export` needs besides a target.
    flags: list[str]
    # The inputs of some calls in a row, and frit's outputs. State starts as zeros, and the caller carries it.
    calls: list[tuple[Tensors, Tensors]]

    def export(self, target: str, out: Path, *flags: str) -> Any:
        """Gives the report."""
        return frit("export", self.source, "--to", target, "-o", out, *self.flags, *flags)


def run(folder: Path, source: Path | str, inputs: Tensors, *flags: str) -> Tensors:
    save_file(inputs, folder / "in.safetensors")
    frit("run", source, "-i", folder / "in.safetensors", "-o", folder / "out.safetensors", "-t", "1", *flags)
    return {name: value.copy() for name, value in load_file(folder / "out.safetensors").items()}


def assert_close(found: np.ndarray, wanted: np.ndarray, tolerance: float, what: str) -> None:
    """Floats may be off by `tolerance` times the greatest of them, or times 1. All else is equal."""
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), what
    if wanted.dtype.kind in "biu":
        return np.testing.assert_array_equal(found, wanted, what)
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * scale, err_msg=what)


def from_onnx(folder: Path, text: str, weights: dict[str, list[int]], shapes: list[list[int]]) -> Model:
    """A graph with random weights, and a call with each shape for `x`, whose first axis is `batch`."""
    rng, path = np.random.default_rng(0), folder / "model.onnx"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {text}')
    for name, shape in weights.items():
        model.graph.initializer.append(from_array(rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("f"), name))
    onnx.save(model, path)
    calls = [{"x": rng.standard_normal(shape, np.float32)} for shape in shapes]
    flags = [flag for shape in shapes for flag in ("--dim", f"batch={shape[0]}")]
    return Model(path, flags, [(inputs, run(folder, path, inputs)) for inputs in calls])


def mlp(folder: Path) -> Model:
    text = """mlp (float[batch, 64] x) => (float[batch, 10] y) {
        a = Gemm <transB = 1> (x, w1, b1)
        b = Relu (a)
        c = Gemm <transB = 1> (b, w2, b2)
        d = Gelu (c)
        y = Gemm <transB = 1> (d, w3)
    }"""
    weights = {"w1": [96, 64], "b1": [96], "w2": [32, 96], "b2": [32], "w3": [10, 32]}
    return from_onnx(folder, text, weights, [[1, 64], [5, 64]])


def convnet(folder: Path) -> Model:
    text = """convnet (float[batch, 3, 18, 14] x) => (float[batch, 10] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
        b = Relu (a)
        c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
        d = Conv <group = 8, pads = [1, 1, 1, 1]> (c, w2)
        e = Add (c, d)
        f = Conv <strides = [2, 2], pads = [0, 1, 1, 0]> (e, w3)
        g = Relu (f)
        h = ConvTranspose <strides = [2, 2]> (g, w4)
        i = AveragePool <kernel_shape = [3, 3], strides = [2, 2]> (h)
        j = Flatten (i)
        y = Gemm <transB = 1> (j, w5)
    }"""
    weights = {"w1": [8, 3, 3, 3], "b1": [8], "w2": [8, 1, 3, 3], "w3": [12, 8, 3, 3], "w4": [12, 4, 2, 2]}
    return from_onnx(folder, text, weights | {"w5": [10, 24]}, [[2, 3, 18, 14]])


def encoder(folder: Path, source: Path | str, lengths: list[int], vocabulary: int) -> Model:
    """One batch of texts of these lengths, padded."""
    rng, places = np.random.default_rng(0), np.arange(max(lengths))
    mask = (places < np.array(lengths)[:, None]).astype(np.int64)
    ids = rng.integers(5, vocabulary, mask.shape) * mask
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": (places > 3) * mask}
    flags = ["--dim", f"batch={len(lengths)}", "--dim", f"tokens={len(places)}"]
    return Model(source, flags, [(inputs, run(folder, source, inputs))])


def minilm(folder: Path) -> Model:
    """all-MiniLM-L6-v2's modules, at a tiny size."""
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]
    sizes: dict[str, Any] = {
        "hidden_size": 48,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
    }
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), max_position_embeddings=40, **sizes))
    for name, parameter in bert.named_parameters():
        parameter.data.normal_(float(name.endswith("LayerNorm.weight")), 0.2)
    bert.save_pretrained(folder / "bare")
    transformers.BertTokenizer({word: id for id, word in enumerate(words)}).save_pretrained(folder / "bare")
    modules = [Transformer(str(folder / "bare")), Pooling(sizes["hidden_size"], "mean"), Normalize()]
    SentenceTransformer(modules=modules).save(str(folder / "minilm"), create_model_card=False)
    return encoder(folder, folder / "minilm", [5, 12, 1], len(words))


def steps(folder: Path, source: Path | str, *flags: str) -> Model:
    """A decoder's prompt of 12 tokens, and the two steps after it."""
    ids, flags = np.random.default_rng(0).integers(3, 100, (1, 14)), ("--kv", "f32", *flags)
    logits = run(folder, source, {"input_ids": ids}, *flags)["logits"]
    spans = [slice(0, 12), slice(12, 13), slice(13, 14)]
    calls = [({"input_ids": ids[:, at], "past": np.array([at.start])}, {"logits": logits[:, at]}) for at in spans]
    return Model(source, [*flags, "--dim", "tokens=12,1", "--context", "20"], calls)


def decoder(folder: Path, family: str = "llama-linear") -> Model:
    """One of `decoders.MODELS`. The default has tied embeddings."""
    decoders.make(decoders.MODELS[family]).save_pretrained(folder / "decoder")
    return steps(folder, folder / "decoder")


MODELS: dict[str, Callable[[Path], Model]] = {"mlp": mlp, "convnet": convnet, "minilm": minilm, "decoder": decoder}


@dataclass
class Case:
    name: str
    # It holds `export` or `export.mlpackage`, unless the case was refused.
    folder: Path
    refused: str | None

    def calls(self) -> Iterator[tuple[Tensors, Tensors]]:
        """For each signature, its inputs and the interpreter's outputs."""
        for at in range(len(list(self.folder.glob("*.inputs.safetensors")))):
            inputs, outputs = (load_file(self.folder / f"{at}.{what}.safetensors") for what in ("inputs", "outputs"))
            yield inputs, outputs


def op_cases(target: str, folder: Path) -> list[Case]:
    """Exports the backends' op suite."""
    subprocess.run([CASES, target, folder], check=True)
    folders = sorted(folder.iterdir(), key=lambda it: int(it.name))
    texts = [{name: (it / name).read_text() for name in ("name", "refused") if (it / name).exists()} for it in folders]
    return [Case(text["name"], it, text.get("refused")) for it, text in zip(folders, texts, strict=True)]
