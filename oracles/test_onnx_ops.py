"""Ops and options that the onnx package's own cases leave out, against ONNX Runtime."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from binary import FRIT, succeed
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file, save_file

Array = NDArray[Any]
Options = dict[str, Any]
Check = Callable[..., None]


class Given:
    """An input of the model, whose `free` axes are symbolic. Any other array is a constant."""

    def __init__(self, value: Array, *free: int) -> None:
        self.value = value
        self.shape = [f"size{size}" if axis in free else size for axis, size in enumerate(value.shape)]


def floats(*shape: int) -> Array:
    return np.random.standard_normal(shape).astype(np.float32)


def codes(dtype: type, *shape: int) -> Array:
    return np.random.randint(0, 256, shape).astype(dtype)


def scale(value: float) -> Array:
    return np.array(value, np.float32)


@pytest.fixture
def check(tmp_path: Path) -> Check:
    """Runs a model of one node in both. An error is a fraction of the largest result, or a step of an integer."""
    np.random.seed(0)

    def compare(
        op: str,
        inputs: Sequence[Given | Array | None],
        outputs: Sequence[str] = ("y",),
        opset: int = 21,
        error: float = 2e-5,
        **attributes: Any,
    ) -> None:
        names = ["" if value is None else f"in{index}" for index, value in enumerate(inputs)]
        given = {name: value for name, value in zip(names, inputs) if isinstance(value, Given)}
        domain, _, op = op.rpartition(".")
        graph = helper.make_graph(
            [helper.make_node(op, names, outputs, domain=domain, **attributes)],
            op,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.value.dtype), each.shape)
                for name, each in given.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs if name],
            [
                numpy_helper.from_array(value, name)
                for name, value in zip(names, inputs)
                if isinstance(value, np.ndarray)
            ],
        )
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        model, feeds = tmp_path / "model.onnx", {name: each.value for name, each in given.items()}
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), model)
        save_file(feeds, tmp_path / "in.safetensors")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        expected = onnxruntime.InferenceSession(model, options).run(None, feeds)
        succeed(FRIT, "run", model, "-i", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors")
        results = load_file(tmp_path / "out.safetensors")
        for name, want in zip(filter(None, outputs), expected, strict=True):
            assert (results[name].dtype, results[name].shape) == (want.dtype, want.shape), name
            limit = error * np.abs(want).max() if want.dtype.kind == "f" else error
            np.testing.assert_allclose(results[name].astype(float), want.astype(float), 0, limit, err_msg=name)

    return compare


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("RNN", {}),
        ("RNN", {"activations": ["LeakyRelu"], "activation_alpha": [0.3], "activation_beta": [0.0]}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.7}),
        (
            "LSTM",
            {"activations": ["HardSigmoid", "Softsign", "Relu"], "activation_alpha": [0.3], "activation_beta": [0.4]},
        ),
    ],
)
def test_recurrent(check: Check, op: str, options: Options, direction: str, ragged: bool) -> None:
    count, rows = 1 + (direction == "bidirectional"), 6 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    weights = [floats(count, rows, 5) / 2, floats(count, rows, 6) / 2, floats(count, 2 * rows) / 2]
    lengths = Given(np.array([7, 2, 4], np.int32), 0) if ragged else None
    inputs = [Given(floats(7, 3, 5), 0, 1), *weights, lengths, Given(floats(count, 3, 6), 1)]
    outputs = ["y", "hidden"]
    if op == "LSTM":
        inputs += [Given(floats(count, 3, 6), 1), floats(count, 18)]
        outputs += ["memory"]
    options = {name: value * count if isinstance(value, list) else value for name, value in options.items()}
    check(op, inputs, outputs, hidden_size=6, direction=direction, **options)


def n_bits(bits: int, block: int, inputs: int, zeros: str, outputs: int = 20) -> tuple[list[Any], Options]:
    blocks = -(-inputs // block)
    points = {"packed": codes(np.uint8, outputs, -(-blocks * bits // 8)), "floats": floats(outputs, blocks) + 8}
    weight = [codes(np.uint8, outputs, blocks, block * bits // 8), floats(outputs, blocks), points.get(zeros)]
    options = {"K": inputs, "N": outputs, "bits": bits, "block_size": block}
    return [Given(floats(2, 3, inputs), 0, 1), *weight, None, floats(outputs)], options


@pytest.mark.parametrize("zeros", ["none", "packed"])
@pytest.mark.parametrize(("block", "inputs"), [(16, 48), (32, 96), (64, 150), (128, 256)])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_n_bits(check: Check, bits: int, block: int, inputs: int, zeros: str) -> None:
    arguments, options = n_bits(bits, block, inputs, zeros)
    check("com.microsoft.MatMulNBits", arguments, **options)


def test_n_bits_with_float_zero_points(check: Check) -> None:
    arguments, options = n_bits(4, 32, 96, "floats")
    check("com.microsoft.MatMulNBits", arguments, **options)


def test_n_bits_stay_packed(check: Check, tmp_path: Path) -> None:
    arguments, options = n_bits(4, 32, 1024, "packed", outputs=512)
    # Both round the activations to int8, each in its own way.
    check("com.microsoft.MatMulNBits", arguments, error=1e-2, accuracy_level=4, **options)
    succeed(FRIT, "bake", tmp_path / "model.onnx", "-o", tmp_path / "model.frit", "--opt", "exact")
    assert (tmp_path / "model.frit").stat().st_size < 1.2 * (tmp_path / "model.onnx").stat().st_size


@pytest.mark.parametrize("zeros", [False, True])
def test_gather_blocks(check: Check, zeros: bool) -> None:
    inputs = [codes(np.uint8, 9, 32), Given(np.array([[8, 0, -2]]), 1), floats(9, 4), codes(np.uint8, 9, 2)]
    check("com.microsoft.GatherBlockQuantized", inputs[: 3 + zeros], block_size=16)


@pytest.mark.parametrize("terms", [100, 1536, 9000])
def test_integer_products_are_exact(check: Check, terms: int) -> None:
    a, b = codes(np.uint8, 2, 3, terms) | 128, codes(np.uint8, terms, 5) | 128
    check("MatMulInteger", [Given(a, 0, 1), b, np.array(3, np.uint8), codes(np.uint8, 5) // 16])
    x, weights = codes(np.uint8, 2, terms // 9, 4, 5) | 128, codes(np.uint8, 3, terms // 9, 3, 3) | 128
    check("ConvInteger", [Given(x, 0, 2), weights, np.array(7, np.uint8), np.array(2, np.uint8)], pads=[1, 0, 1, 1])


def test_quantized_ops(check: Check) -> None:
    def coded(*shape: int) -> list[Any]:
        return [Given(codes(np.uint8, *shape), 0), scale(0.02), np.array(120, np.uint8)]

    out = [scale(0.05), np.array(100, np.uint8)]
    # Six bits, since ONNX Runtime's sums saturate on some processors.
    kernel, matrix = codes(np.int8, 6, 2, 3, 3) // 4, codes(np.int8, 16, 6) // 4
    columns = [np.abs(floats(6)) / 100, np.zeros(6, np.int8)]
    bias = codes(np.int32, 6)
    check("QLinearConv", [*coded(2, 4, 5, 5), kernel, *columns, *out, bias], error=1, group=2, pads=[1] * 4)
    check("QLinearMatMul", [*coded(3, 16), matrix, *columns, *out], error=1)
    check("com.microsoft.QGemm", [*coded(3, 16), matrix.T.copy(), *columns, bias, *out], error=1, transB=1)
    check("com.microsoft.DynamicQuantizeMatMul", [Given(floats(3, 16), 0), matrix, *columns, floats(6)])
    a, a_scale, a_zero = coded(3, 16)
    check("com.microsoft.MatMulIntegerToFloat", [a, matrix, a_scale, columns[0], a_zero, columns[1], floats(6)])
    for op in ["Add", "Mul"]:
        check(f"com.microsoft.QLinear{op}", [*coded(3, 4), *coded(3, 1), *out], error=1)
    for op in ["Sigmoid", "LeakyRelu", "GlobalAveragePool"]:
        check(f"com.microsoft.QLinear{op}", [*coded(2, 3, 4, 4), *out], error=1)
    check("com.microsoft.QLinearAveragePool", [*coded(2, 3, 4, 4), *out], error=1, kernel_shape=[2, 2])
    check("com.microsoft.QLinearConcat", [*out, *coded(3, 4), *coded(3, 2)], error=1, axis=1)


@pytest.mark.parametrize(
    "options",
    [
        {"strides": [2, 3], "pads": [1, 0, 2, 1]},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [3, 2], "auto_pad": "SAME_UPPER"},
    ],
)
def test_windows_on_images_of_any_size(check: Check, options: Options) -> None:
    x = Given(floats(2, 4, 9, 10), 0, 2, 3)
    check("Conv", [x, floats(6, 2, 3, 3), floats(6)], group=2, **options)
    check("ConvTranspose", [x, floats(4, 3, 3, 3), floats(6)], group=2, **options)
    for ceil in range(1 + ("pads" in options)):
        pool = {"kernel_shape": [3, 3], "ceil_mode": ceil, **options}
        check("MaxPool", [x], ["y", "indices"], **pool)
        check("AveragePool", [x], **pool)
        check("AveragePool", [x], count_include_pad=1, **pool)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_of_any_size(check: Check, mode: str) -> None:
    x = Given(floats(2, 3, 10, 7), 0, 2, 3)
    check("Resize", [x, None, np.array([1, 1, 0.7, 2.5], np.float32)], mode=mode)
    check("Resize", [x, None, None, np.array([2, 3, 5, 13])], mode=mode, coordinate_transformation_mode="align_corners")
    if mode != "cubic":
        check("Upsample", [x], opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
        check("Resize", [x, np.array([1, 1, 0.6, 2], np.float32)], opset=10, mode=mode)


def test_resize_uses_the_given_scale(check: Check, tmp_path: Path) -> None:
    check("Resize", [Given(np.array([[0, 1, 2]], np.float32)), None, np.array([1, 2.5], np.float32)], mode="linear")
    np.testing.assert_allclose(load_file(tmp_path / "out.safetensors")["y"][0], [0, 0.1, 0.5, 0.9, 1.3, 1.7, 2], 1e-6)


@pytest.mark.parametrize("equation", ["bij,bkj->bik", "bij,bjk,bkl->lb", "...ij,...jk", "bii,bij->j", "bij,bij->"])
def test_einsum(check: Check, equation: str) -> None:
    check("Einsum", [Given(floats(3, 4, 4), 0) for _ in equation.split(",")], equation=equation)


def test_long_transforms(check: Check) -> None:
    check("DFT", [Given(floats(2, 2048, 2), 0)], inverse=1)
    check("STFT", [Given(floats(2, 4096, 1), 0, 1), np.array(256), floats(1024)])


def test_detection(check: Check) -> None:
    boxes, scores = np.abs(floats(2, 40, 4)), floats(2, 3, 40)
    check("NonMaxSuppression", [Given(boxes, 0, 1), Given(scores, 0, 2), np.array([9]), scale(0.2), scale(-0.5)])
    regions = np.sort(np.abs(floats(5, 2, 2)) * 6, axis=1).reshape(5, 4)
    inputs = [Given(floats(2, 3, 9, 8), 2, 3), Given(regions, 0), Given(np.array([0, 1, 1, 0, 1]), 0)]
    check("RoiAlign", inputs, output_height=2, output_width=3)


def test_old_opsets(check: Check) -> None:
    x = Given(floats(2, 3, 4), 0)
    check("Softmax", [x], opset=11)
    check("Clip", [x], opset=7, min=-0.5, max=0.25)
    check("TopK", [x], ["y", "indices"], opset=9, k=2, axis=1)
    check("ReduceMean", [x], opset=11, axes=[0, -1], keepdims=0)
    check("BatchNormalization", [x, *(np.abs(floats(3, 4)) for _ in range(4))], opset=7, spatial=0)


def test_fused_layers(check: Check) -> None:
    x, skip, row = Given(floats(2, 3, 8), 0, 1), Given(floats(2, 3, 8), 0, 1), lambda: floats(8)
    check("com.microsoft.SkipLayerNormalization", [x, skip, row(), row(), row()], ["y", "", "", "sum"])
    check("com.microsoft.SkipSimplifiedLayerNormalization", [x, skip, row(), row()], ["y", "", "", "sum"])
    check("com.microsoft.BiasGelu", [x, row()])
    check("com.microsoft.FastGelu", [x, row()])
    check("com.microsoft.QuickGelu", [x])
    check("com.microsoft.FusedMatMul", [x, skip], alpha=0.5, transB=1)
    ids, mask = codes(np.int32, 2, 3) % 5, np.array([[1, 1, 1], [1, 0, 0]], np.int32)
    inputs = [Given(ids, 0, 1), Given(ids % 2, 0, 1), floats(5, 8), floats(6, 8), floats(2, 8), row(), row()]
    check("com.microsoft.EmbedLayerNormalization", [*inputs, Given(mask, 0, 1)], ["y", "lengths"])
    for positions in [np.array([2]), np.array([[0, 1, 2], [5, 3, 1]])]:
        check("com.microsoft.RotaryEmbedding", [x, Given(positions), floats(6, 2), floats(6, 2)], interleaved=1)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", [None, [3, 2], [[1, 1, 1], [1, 0, 1]]])
def test_fused_attention(check: Check, mask: list[Any] | None, causal: int) -> None:
    q, k, v = (Given(floats(2, 3, 8), 0, 1) for _ in range(3))
    hidden, bias = mask and Given(np.array(mask, np.int32), 0), floats(1, 2, 3, 3)
    options = {"num_heads": 2, "unidirectional": causal}
    check("com.microsoft.Attention", [q, floats(8, 24) / 3, floats(24), hidden or None, None, bias], **options)
    check("com.microsoft.MultiHeadAttention", [q, k, v, floats(24), hidden or None], **options)


@pytest.mark.parametrize("options", [{}, {"local_window_size": 2}, {"softcap": 2.0}, {"do_rotary": 1}])
@pytest.mark.parametrize(("past", "new"), [(0, 5), (4, 1), (4, 3)])
def test_group_query_attention(check: Check, past: int, new: int, options: Options) -> None:
    heads = [Given(floats(1, new, count * 16), 1) for count in (4, 2, 2)]
    caches = [Given(floats(1, 2, past, 16), 2) for _ in range(2)]
    lengths = [Given(np.array([past + new - 1], np.int32)), Given(np.array(past + new, np.int32))]
    tables = [floats(8, 8), floats(8, 8)] if "do_rotary" in options else []
    inputs, outputs = [*heads, *caches, *lengths, *tables], ["y", "keys", "values"]
    check("com.microsoft.GroupQueryAttention", inputs, outputs, num_heads=4, kv_num_heads=2, **options)
