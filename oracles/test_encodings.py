"""Each weight encoding against the library that defines it.

A tiny Llama is saved twice: encoded, and with the floats that the library decodes. frit must read
the same weights from both, and its kernels must give nearly the same logits.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import mlx.core as mx
import numpy as np
import pytest
import torch
from binary import FRIT, succeed
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from numpy.typing import NDArray
from safetensors.numpy import load_file
from safetensors.torch import save_file

WIDTH, VOCABULARY = 256, 40
# Each matrix's name in a checkpoint and in GGUF, and its rows and columns.
MATRICES = [
    ("model.embed_tokens", "token_embd", VOCABULARY, WIDTH),
    ("lm_head", "output", VOCABULARY, WIDTH),
    ("model.layers.0.self_attn.q_proj", "blk.0.attn_q", WIDTH, WIDTH),
    ("model.layers.0.self_attn.k_proj", "blk.0.attn_k", 64, WIDTH),
    ("model.layers.0.self_attn.v_proj", "blk.0.attn_v", 64, WIDTH),
    ("model.layers.0.self_attn.o_proj", "blk.0.attn_output", WIDTH, WIDTH),
    ("model.layers.0.mlp.gate_proj", "blk.0.ffn_gate", 512, WIDTH),
    ("model.layers.0.mlp.up_proj", "blk.0.ffn_up", 512, WIDTH),
    ("model.layers.0.mlp.down_proj", "blk.0.ffn_down", WIDTH, 512),
]
NORMS = {
    "model.norm": "output_norm",
    "model.layers.0.input_layernorm": "blk.0.attn_norm",
    "model.layers.0.post_attention_layernorm": "blk.0.ffn_norm",
}
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": 512,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
}

Config = dict[str, Any]
Floats = NDArray[np.float32]
Tensors = dict[str, torch.Tensor]
# From a layer's name and weight to its stored tensors and the floats that they stand for.
Quantizer = Callable[[str, torch.Tensor], tuple[Tensors, torch.Tensor]]


def weights(model: Path) -> list[bytes]:
    """The bits of each weight once it is widened to f32, with both zeros alike."""
    folder = model.with_name(f"{model.name}-widened")
    succeed(FRIT, "bake", model, "-o", folder, "--container", "dir", "--opt", "fold", "--weights-policy", "f32")
    stored = [record["data"] for record in json.loads((folder / "frit.json").read_text())["weights"]]
    parts = [data["panels"]["part"] for data in stored if "panels" in data]
    assert len(parts) >= len(MATRICES)
    return sorted((np.fromfile(folder / part, np.float32) + np.float32(0)).tobytes() for part in parts)


def logits(model: Path) -> Floats:
    ids, output = model.with_name("ids.npy"), model.with_name("logits.safetensors")
    np.save(ids, np.arange(VOCABULARY, dtype=np.int64)[None])
    succeed(FRIT, "run", model, "-i", f"input_ids={ids}", "-o", output)
    return np.asarray(load_file(output)["logits"], np.float32)


def assert_same_model(encoded: Path, decoded: Path) -> None:
    baked, linked = encoded.with_name("baked.frit"), encoded.with_name("linked.frit")
    succeed(FRIT, "bake", encoded, "-o", baked)
    succeed(FRIT, "bake", encoded, "-o", linked, "--link-weights")
    assert weights(baked) == weights(linked) == weights(decoded)
    ours, exact = logits(encoded), logits(decoded)
    # What remains is the rounding of activations to int8.
    assert np.linalg.norm(ours - exact) < 0.05 * np.linalg.norm(exact)


def write_gguf(path: Path, matrices: dict[str, NDArray[Any]], kind: gguf.GGMLQuantizationType | None) -> Path:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(64)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(512)
    writer.add_head_count(4)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    for name in NORMS.values():
        writer.add_tensor(f"{name}.weight", np.full(WIDTH, 0.5, np.float32))
    for name, matrix in matrices.items():
        writer.add_tensor(name, matrix, raw_dtype=kind if name.endswith(".weight") else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_matrices(kind: gguf.GGMLQuantizationType) -> dict[str, NDArray[np.uint8]]:
    """Random bytes, so that every bit of a block counts, less the blocks whose scales are wild."""
    rng, (length, size) = np.random.default_rng(0), gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, ((1 << 21) // length, size), np.uint8)
    with np.errstate(all="ignore"):
        peaks = np.abs(gguf.dequantize(blocks, kind)).max(-1)
    tame = blocks[(peaks > 0.01) & (peaks < 0.3)]
    return {
        f"{name}.weight": rng.choice(tame, rows * columns // length).reshape(rows, -1)
        for _, name, rows, columns in MATRICES
    }


GGUF_TYPES = """BF16 F8_E4M3 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K TQ1_0 TQ2_0 MXFP4 NVFP4
IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS"""


@pytest.mark.parametrize("name", GGUF_TYPES.split())
def test_gguf(name: str, tmp_path: Path) -> None:
    kind = gguf.GGMLQuantizationType[name]
    encoded = random_matrices(kind)
    decoded = {name: gguf.dequantize(blocks, kind) for name, blocks in encoded.items()}
    assert_same_model(write_gguf(tmp_path / "a.gguf", encoded, kind), write_gguf(tmp_path / "b.gguf", decoded, None))


def test_gguf_tensor_scales(tmp_path: Path) -> None:
    kind, scale = gguf.GGMLQuantizationType.NVFP4, np.array([0.75], np.float32)
    encoded: dict[str, NDArray[Any]] = dict(random_matrices(kind))
    decoded = {name: gguf.dequantize(blocks, kind) * scale for name, blocks in encoded.items()}
    encoded |= {f"{name}.{part}": scale for _, name, *_ in MATRICES for part in ("scale", "input_scale")}
    assert_same_model(write_gguf(tmp_path / "a.gguf", encoded, kind), write_gguf(tmp_path / "b.gguf", decoded, None))


def check_checkpoint(folder: Path, settings: Config, quantize: Quantizer, experts: Config | None = None) -> None:
    torch.manual_seed(0)
    base, shapes = CONFIG | (experts or {}), {name: shape for name, _, *shape in MATRICES}
    encoded = {f"{name}.weight": torch.ones(WIDTH) for name in NORMS}
    if experts:
        layer, count = "model.layers.0", experts["num_experts"]
        encoded |= {f"{layer}.self_attn.{name}_norm.weight": torch.ones(64) for name in "qk"}
        shapes[f"{layer}.mlp.gate"] = [count, WIDTH]
        for name in ["gate_proj", "up_proj", "down_proj"]:
            shapes[f"{layer}.mlp.switch_mlp.{name}"] = [count, *shapes.pop(f"{layer}.mlp.{name}")]
    decoded = dict(encoded)
    for name, shape in shapes.items():
        parts, decoded[f"{name}.weight"] = quantize(name, torch.randn(shape) / 16)
        encoded |= {f"{name}.{ending}": part for ending, part in parts.items()}
    for name, tensors, config in [("encoded", encoded, base | settings), ("decoded", decoded, base)]:
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
        save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, folder / name / "model.safetensors")
    assert_same_model(folder / "encoded", folder / "decoded")


@pytest.mark.parametrize(
    ("mode", "bits", "group", "dtype"),
    [
        ("affine", 2, 32, "float16"),
        ("affine", 3, 64, "bfloat16"),
        ("affine", 4, 64, "bfloat16"),
        ("affine", 4, 32, "float32"),
        ("affine", 5, 128, "float16"),
        ("affine", 6, 32, "bfloat16"),
        ("affine", 8, 128, "float16"),
        ("mxfp4", 4, 32, "bfloat16"),
        ("mxfp8", 8, 32, "bfloat16"),
        ("nvfp4", 4, 16, "bfloat16"),
    ],
)
def test_mlx(mode: str, bits: int, group: int, dtype: str, tmp_path: Path) -> None:
    common: dict[str, Any] = {"mode": mode, "bits": bits, "group_size": group}
    overrides: dict[str, Any] = {"lm_head": {"bits": 8, "group_size": 32}}

    def quantize(name: str, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        own = overrides.get(name, common)
        parts = mx.quantize(mx.array(weight.numpy()).astype(getattr(mx, dtype)), **own)
        wide = [part.astype(mx.float32) if mx.issubdtype(part.dtype, mx.floating) else part for part in parts]
        stored = [torch.from_numpy(np.array(part)) for part in wide]
        stored = [part.to(getattr(torch, dtype)) if part.is_floating_point() else part for part in stored]
        values = mx.dequantize(wide[0], wide[1], wide[2] if wide[2:] else None, **own, dtype=mx.float32)
        return dict(zip(["weight", "scales", "biases"], stored, strict=False)), torch.from_numpy(np.array(values))

    check_checkpoint(tmp_path, {"quantization": common | overrides, "quantization_config": common}, quantize)


def test_mlx_stacked_experts(tmp_path: Path) -> None:
    def quantize(_: str, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        parts = mx.quantize(mx.array(weight.numpy()), bits=3)
        *stored, values = (torch.from_numpy(np.array(part)) for part in [*parts, mx.dequantize(*parts, bits=3)])
        return dict(zip(["weight", "scales", "biases"], stored, strict=True)), values

    # Every expert is chosen, so that rounding cannot change the choice.
    experts = {"model_type": "qwen3_moe", "num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 512}
    check_checkpoint(tmp_path, {"quantization": {"bits": 3, "group_size": 64}}, quantize, experts)


def spread(tiles: torch.Tensor, tile: tuple[int, int], like: torch.Tensor) -> torch.Tensor:
    """The number of its tile for each weight."""
    return tiles.repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)[: like.shape[0], : like.shape[1]]


@pytest.mark.parametrize("tile", [(128, 128), (24, 96)])
def test_block_scaled_fp8(tile: tuple[int, int], tmp_path: Path) -> None:
    def quantize(_: str, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        scales = (1 + torch.rand(weight[:: tile[0], :: tile[1]].shape)) / 1000
        codes = (weight / spread(scales, tile, weight)).to(torch.float8_e4m3fn)
        return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread(scales, tile, weight)

    config = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": tile}
    check_checkpoint(tmp_path, {"quantization_config": config}, quantize)


@pytest.mark.parametrize(
    ("layout", "arguments"),
    [
        ("int-quantized", {"num_bits": 8, "strategy": "tensor"}),
        ("int-quantized", {"num_bits": 8, "strategy": "channel"}),
        ("int-quantized", {"num_bits": 8, "strategy": "group", "group_size": 32, "symmetric": False}),
        ("pack-quantized", {"num_bits": 8, "strategy": "channel", "symmetric": False}),
        ("pack-quantized", {"num_bits": 4, "strategy": "group", "group_size": 128}),
        ("pack-quantized", {"num_bits": 4, "strategy": "group", "group_size": 64, "symmetric": False}),
        ("float-quantized", {"num_bits": 8, "type": "float", "strategy": "channel"}),
        ("float-quantized", {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [8, 128]}),
    ],
)
def test_compressed_tensors(layout: str, arguments: dict[str, Any], tmp_path: Path) -> None:
    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**arguments))
    compressor = BaseCompressor.get_value_from_registry(layout)

    def quantize(_: str, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        down, across = arguments.get("block_structure", [1, arguments.get("group_size", 512)])
        shape = (1,) if arguments["strategy"] == "tensor" else weight[::down, ::across].shape
        state = {"weight": weight, "weight_scale": (1 + torch.rand(shape)) / 4 / 2 ** arguments["num_bits"]}
        if not arguments.get("symmetric", True):
            state["weight_zero_point"] = torch.randint(-3, 4, shape, dtype=torch.int8)
        parts = compressor.compress(state, scheme)
        return parts | {"input_scale": torch.ones(1)}, compressor.decompress(parts, scheme)["weight"]

    groups = {"group_0": scheme.model_dump(mode="json")}
    config = {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups}
    check_checkpoint(tmp_path, {"quantization_config": config}, quantize)


def pack(fields: torch.Tensor, bits: int, order: list[int]) -> torch.Tensor:
    """Words along the last axis, whose field `i` is number `order[i]` of its run."""
    runs = fields.reshape(len(fields), -1, len(order))[..., order]
    return (runs << bits * torch.arange(len(order))).sum(-1).to(torch.int32)


@pytest.mark.parametrize(("method", "bits", "group"), [("gptq", 4, 128), ("gptq", 8, -1), ("awq", 4, 64)])
def test_gptq_and_awq(method: str, bits: int, group: int, tmp_path: Path) -> None:
    """The packing is written here, since these methods' own libraries need a GPU."""
    tile = (1, 512 if group < 0 else group)
    order = [0, 2, 4, 6, 1, 3, 5, 7] if method == "awq" else list(range(32 // bits))

    def quantize(_: str, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        shape = weight[:, :: tile[1]].shape
        codes, zeros = torch.randint(1 << bits, weight.shape), torch.randint(-2, 2, shape) + (1 << bits - 1)
        scales = ((1 + torch.rand(shape)) / (8 << bits)).half()
        parts = {"qweight": pack(codes.T, bits, order), "qzeros": pack(zeros.T, bits, order), "scales": scales.T}
        if method == "gptq":
            parts |= {"qweight": pack(codes, bits, order).T, "qzeros": pack(zeros.T - 1, bits, order)}
            parts["g_idx"] = torch.arange(weight.shape[1], dtype=torch.int32) // tile[1]
        return parts, (codes - spread(zeros, tile, weight)) * spread(scales.float(), tile, weight)

    config = {"quant_method": method, "bits": bits, "group_size": group}
    check_checkpoint(tmp_path, {"quantization_config": config}, quantize)


@pytest.mark.parametrize("name", ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0"])
def test_the_report_shows_growth(name: str, tmp_path: Path) -> None:
    kind = gguf.GGMLQuantizationType[name]
    matrices = random_matrices(kind)
    report = succeed(FRIT, "bake", write_gguf(tmp_path / "a.gguf", matrices, kind), "-o", tmp_path / "a.frit", "--json")
    [growth] = json.loads(report)["growth"]
    assert (growth["encoding"], growth["from"]) == (name, sum(matrix.nbytes for matrix in matrices.values()))
    assert growth["to"] > 1.15 * growth["from"]
