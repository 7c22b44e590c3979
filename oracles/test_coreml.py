"""coremltools opens and type-checks what frit exports for Core ML, and replaying its operations gives frit's numbers."""

import json
import re
from collections import Counter

import decoders
import exported
import numpy as np
import pytest
import torch
from binary import frit
from exported import Model, assert_close
from mil import Package
from safetensors.numpy import save_file

TOLERANCE = 1e-4

BITWISE = ["and", "or", "xor", "shift_left", "shift_right"]
ARITHMETIC = ["add", "sub", "mul", "div", "rem", "pow", "min", "max", "equal", "less", "less_equal"]
TYPES = ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"]
FAMILIES = ["transposes", "selects", "long axes", "indexing"]
CAUSES = {
    "values of u64": [f"{op} u64" for op in ARITHMETIC + BITWISE] + [f"{it} of u64" for it in FAMILIES],
    "values of f64": [f"{it} of f64" for it in FAMILIES] + ["norms of 8", "quantize to i32", "control flow"],
    "values of bf16": [f"cast {dtype}" for dtype in TYPES] + ["movement bf16"],
    "of integers": [f"{op} i8" for op in ["pow", *BITWISE]] + ["shift_left i64", "shift_right i64", "extreme integers"],
    "with no elements": ["sum", "product", "min", "max"],
    "a constant past int32": ["gradient of rows", "gradient of attention", "gradient of pool"],
    "depends on data": [
        "measured sizes",
        "recurrent loop",
        "growing loop",
        "gradient of loop",
        "gradient of measured branch",
    ],
}
# The cases of the op suite that cannot be exported, each with one of its reasons.
REFUSED = {name: cause for cause, names in CAUSES.items() for name in names}


def opened(path):
    """A package, after the checks that Apple's runtime calls for. `Package` asserts that each input is used."""
    package = Package(path)
    package.program._check_early_error_out_for_invalid_program()
    assert package.spec.specificationVersion == 9
    for op in package.operations():
        if op.op_type.startswith("reduce_") and op.x.op is not None and op.x.op.op_type == "transpose":
            assert all(user.op_type != "transpose" for user in op.outputs[0].child_ops), op.name
    return package


def kinds(package):
    return Counter(op.op_type for op in package.operations())


def replay(model, out, *flags):
    """The package, and for each call in turn what it gave beside what frit gave."""
    [signature, *_] = model.export("coreml", out, *flags)["signatures"]
    package, pairs = opened(out), []
    state, shapes = package.new_state(), {port["name"]: port["shape"] for port in signature["inputs"]}
    feeds = {port["name"]: port["feeds"] for port in signature["outputs"] if "feeds" in port}
    carried = {name: np.zeros(shapes[name]) for name in feeds.values()}
    for inputs, wanted in model.calls:
        found = package.run(carried | inputs, state)
        carried = {name: found.pop(output) for output, name in feeds.items()}
        assert found.keys() == wanted.keys()
        pairs += [(found[name], wanted[name]) for name in wanted]
    return package, pairs


def check(model, folder, *flags, tolerance=TOLERANCE):
    package, pairs = replay(model, folder / "out.mlpackage", *flags)
    for found, wanted in pairs:
        assert_close(found, wanted, tolerance, str(model.source))
    return package


def with_f16_cache(model, folder):
    """A decoder's calls, with the logits that frit gives when its caches too are f16."""
    ids = np.concatenate([inputs["input_ids"] for inputs, _ in model.calls], 1)
    logits = exported.run(folder, model.source, {"input_ids": ids})["logits"]
    parts = np.split(logits, [inputs["past"][0] for inputs, _ in model.calls[1:]], 1)
    return Model(
        model.source, model.flags, [(call[0], {"logits": it}) for call, it in zip(model.calls, parts, strict=True)]
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    models = {name: make(tmp_path_factory.mktemp(name)) for name, make in exported.MODELS.items()}
    return models | {"decoder": with_f16_cache(models["decoder"], tmp_path_factory.mktemp("cache"))}


def test_mlp(models, tmp_path):
    package = check(models["mlp"], tmp_path)
    assert (kinds(package)["linear"], kinds(package)["gelu"]) == (3, 1)
    [x] = package.description.input
    assert [list(offer.shape) for offer in x.type.multiArrayType.enumeratedShapes.shapes] == [[1, 64], [5, 64]]


def test_convnet_stays_channels_first(models, tmp_path):
    order = [op.op_type for op in check(models["convnet"], tmp_path).operations()]
    assert [order.count(kind) for kind in ("conv", "conv_transpose", "max_pool", "avg_pool")] == [3, 1, 1, 1]
    assert "transpose" not in order[: order.index("avg_pool")]


def test_minilm_at_each_size(models, tmp_path):
    model = models["minilm"]
    others = [exported.encoder(tmp_path, model.source, lengths, 31) for lengths in ([7], [12], [2, 7, 7])]
    calls = [call for each in (model, *others) for call in each.calls]
    counts = kinds(check(Model(model.source, ["--dim", "batch=1,3", "--dim", "tokens=7,12"], calls), tmp_path))
    assert (counts["layer_norm"], counts["softmax"]) == (5, 2)


def test_decoder(models, tmp_path):
    package = check(models["decoder"], tmp_path)
    assert [port.name for port in package.description.input] == ["input_ids", "past"]
    assert [(it.dtype, it.shape) for it in package.new_state().values()] == [(np.float16, (20, 2, 24))] * 6
    assert np.isnan(package.run({"input_ids": np.array([[5]]), "past": np.array([20])})["logits"]).all()


def test_recurrent_decoder(tmp_path):
    package = check(with_f16_cache(exported.decoder(tmp_path, "qwen3.5"), tmp_path), tmp_path)
    assert (len(package.description.state), len(package.description.input)) == (2, 6)
    assert all(var.dtype.__name__ == "fp32" for var in package.main.outputs)


def test_quantized_experts(tmp_path):
    """The weights are those of Q8_0 already, so frit runs the same model in floats, without rounding activations."""
    model = decoders.make(decoders.MODELS["qwen3-moe"] | {"hidden_size": 64, "moe_intermediate_size": 32})
    for weight in (it.data for it in model.parameters() if it.ndim > 1):
        weight.copy_((weight * 512).round().clamp(-127, 127) / 512)
        weight[..., ::32] = torch.where(weight[..., ::32] < 0, -127, 127) / 512
    model.save_pretrained(tmp_path / "moe")
    package = check(with_f16_cache(exported.steps(tmp_path, tmp_path / "moe"), tmp_path), tmp_path, "--quant", "q8_0")
    experts = [
        op.x.op for op in package.operations() if op.op_type == "gather" and op.x.shape[0] == 7 and op.x.rank == 3
    ]
    assert [op.op_type for op in experts] == ["constexpr_blockwise_shift_scale"] * 9


@pytest.mark.parametrize("name", exported.MODELS)
def test_half_precision(name, models, tmp_path):
    package = check(models[name], tmp_path, "--precision", "f16", tolerance=1e-2)
    types = {"linear": "fp16", "matmul": "fp16", "conv": "fp16", "conv_transpose": "fp16"}
    types |= dict.fromkeys(["layer_norm", "softmax", "sqrt", "sin", "cos"], "fp32")
    for op in package.operations():
        assert op.outputs[0].dtype.__name__ == types.get(op.op_type, op.outputs[0].dtype.__name__), op.name


def test_half_precision_keeps_a_large_residual(tmp_path):
    model = decoders.make(decoders.MODELS["gemma3"] | {"num_hidden_layers": 2})
    model.model.layers[0].post_feedforward_layernorm.weight.data[3] = 8e5
    model.save_pretrained(tmp_path / "gemma")
    check(exported.steps(tmp_path, tmp_path / "gemma"), tmp_path, "--precision", "f16", tolerance=1e-2)


def compare(package, given, wanted, what):
    """By frit's names and in frit's types, which the descriptions and `int32` stand for."""
    described = package.description
    found = package.run({port.name: np.atleast_1d(given[port.shortDescription]) for port in described.input})
    assert {port.shortDescription for port in described.output} == wanted.keys()
    for port in described.output:
        value = np.atleast_1d(wanted[port.shortDescription])
        held = value if value.dtype.kind == "f" else value.astype(np.int32)
        assert_close(found[port.name], held, 2e-3 if held.dtype == np.float16 else 2e-5, f"{what}: {port.name}")


def test_ops(tmp_path):
    cases = exported.op_cases("coreml", tmp_path)
    assert sorted(case.name for case in cases if case.refused) == sorted(REFUSED)
    for case in cases:
        if case.refused:
            assert REFUSED[case.name] in case.refused
            continue
        package = opened(case.folder / "export.mlpackage")
        for given, wanted in case.calls():
            compare(package, given, wanted, case.name)


def graph(folder, text, calls, *flags):
    """A graph in text form whose params are random, exported and compared with frit."""
    rng, path, out = np.random.default_rng(0), folder / "graph.txt", folder / "out.mlpackage"
    path.write_text(f"frit graph 1\n{text}")
    params = {name: json.loads(shape) for name, shape in re.findall(r"param (\w+): f32(\[.*\])", text)}
    save_file({name: rng.standard_normal(shape, "f") for name, shape in params.items()}, folder / "w.safetensors")
    weights = ["--weights", folder / "w.safetensors"] if params else []
    frit("export", path, "--to", "coreml", "-o", out, *weights, *flags)
    package = opened(out)
    for given in calls:
        compare(package, given, exported.run(folder, path, given, *weights), text)
    return package


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape, "f")


def outputs(*expressions):
    return "".join(f"y{at} = {expression}\noutput y{at} = y{at}\n" for at, expression in enumerate(expressions))


def test_casts_saturate_and_wrap(tmp_path):
    floats = [np.nan, -np.inf, -3e9, -40000.5, -128.9, -0.9, 0.5, 1.5, 2.5, 255.9, 7e4, 2147483520, 2**31, np.inf]
    given = {
        "x": np.array(floats, "f"),
        "n": np.array([-(2**31), -32769, -129, -1, 0, 128, 256, 65536, 2**31 - 1], "i"),
    }
    casts = [f"cast({it}, to={to})" for it in "xn" for to in ("bool", "i8", "u8", "i16", "u16", "f16")]
    text = "input x: f32[14]\ninput n: i32[9]\n" + outputs(*casts, "cast(x, to=i32)", "round(x)")
    assert "round" not in kinds(graph(tmp_path, text, [given]))


@pytest.mark.parametrize(("dtype", "held"), [("i8", np.int8), ("u8", np.uint8), ("i16", np.int16)])
def test_quantizing_rounds_ties_to_even_before_the_zero_point(dtype, held, tmp_path):
    """Each row has every half step, its two neighbours among the floats, and values that saturate."""
    scales, zeros = np.array([[0.25], [0.1], [3.0]], "f"), np.array([[0], [7], [100]])
    halves = np.arange(-140.5, 270, dtype="f") * scales
    edges = np.tile(np.array([np.nan, -np.inf, -1e10, 0, 1e10, np.inf], "f"), (3, 1))
    x = np.concatenate([halves, np.nextafter(halves, -np.inf), np.nextafter(halves, np.inf), edges], 1)
    text = f"""
        input x: f32{list(x.shape)}
        scales = f32[3] {{0.25, 0.1, 3.0}}
        zeros = {dtype}[3] {{0, 7, 100}}
    """
    ops = [("quantize", "x"), ("dequantize", "y0"), ("fake_quantize", "x")]
    text += outputs(*(f"{op}({operand}, scales, zeros, axis=0)" for op, operand in ops))
    found = graph(tmp_path, text, [{"x": x}]).run({"x": x})

    codes = np.nan_to_num(np.rint(x / scales) + zeros).clip(np.iinfo(held).min, np.iinfo(held).max)
    values = (codes - zeros).astype("f") * scales
    for name, wanted in {"y0": codes, "y1": values, "y2": np.where(np.isnan(x), x, values)}.items():
        np.testing.assert_array_equal(found[name], wanted, name)


@pytest.mark.parametrize("dtype", ["i8", "u16", "i32", "f32"])
def test_signs(dtype, tmp_path):
    held = {"i8": np.int8, "u16": np.uint16, "i32": np.int32, "f32": np.float32}[dtype]
    a = np.array([-(2**31), -128, -7, -6, -1, 1, 3, 6, 127, 2**31 - 1]).astype(held)
    ops = ["div(a, b)", "rem(a, b)", "mul(a, b)", "sub(a, b)", "neg(a)", "abs(a)", "relu(a)"]
    ops += ["reduce(b, kind=product, axis=0)", *["not(a)"] * (dtype != "f32")]
    graph(
        tmp_path, f"input a: {dtype}[10, 1]\ninput b: {dtype}[8]\n" + outputs(*ops), [{"a": a[:, None], "b": a[1:-1]}]
    )


def test_branches_within_a_loop(tmp_path):
    text = """
        input count: i64[]
        input x: f32[rows, 5]
        param w: f32[5, 5]
        zero = i64[] {0}
        any = less(zero, count)
        loop = while(any, count, x, x, w, body={
          input left: i64[]
          input a: f32[rows, 5]
          input b: f32[rows, 5]
          input w: f32[5, 5]
          one = i64[] {1}
          is_last = equal(left, one)
          mixed = if(is_last, a, w, then={
            input a: f32[rows, 5]
            input w: f32[5, 5]
            output y = a
          }, otherwise={
            input a: f32[rows, 5]
            input w: f32[5, 5]
            rows = size(dim=rows)
            scale = cast(rows, to=f32)
            product = matmul(a, w, transposed=true)
            y = div(product, scale)
            output y = y
          })
          again = less(one, left)
          next = sub(left, one)
          output again = again
          output left = next
          output a = b
          output b = mixed
        })
        output a = loop[1]
        output b = loop[2]"""
    calls = [{"count": np.array(count), "x": noise(rows, 5)} for count, rows in [(0, 2), (4, 3)]]
    counts = kinds(graph(tmp_path, text, calls, "--dim", "rows=2,3"))
    assert (counts["while_loop"], counts["cond"]) == (1, 1)


def test_more_than_five_axes(tmp_path):
    text = """
        input x: f32[batch, 144]
        param gain: f32[2, 1, 2, 1, 1, 1]
        deep = reshape(x, shape=[batch, 2, 3, 2, 2, 3, 2])
        moved = transpose(deep, axes=[0, 4, 2, 1, 6, 3, 5])
        scaled = matmul(moved, moved, transposed=true)
        weights = softmax(scaled)
        part = slice(weights, axis=2, start=1, len=2)
        joined = concat(part, weights, axis=2)
        sums = cumsum(joined, axis=2)
        gained = mul(sums, gain)
        most = reduce(gained, kind=max, axis=3)
        y = reshape(most, shape=[batch, 80])
        output y = y"""
    graph(tmp_path, text, [{"x": noise(batch, 144)} for batch in (1, 2)], "--dim", "batch=1,2")


def test_transposes_move_past_what_lies_between(tmp_path):
    """A channels-first block with a gate, a pointwise convolution, a norm and a concatenation needs none."""
    text = """
        input x: f32[2, 4, 6, 5]
        param taps: f32[4, 9]
        param mix: f32[4, 4]
        param gain: f32[4]
        image = transpose(x, axes=[0, 2, 3, 1])
        a = conv(image, taps, windows=[{size=3, stride=1, dilation=1, before=1, after=1}, {size=3, stride=1, dilation=1, before=1, after=1}], groups=4)
        b = matmul(a, mix, transposed=true)
        c = layer_norm(b, gain, gain, epsilon=0.001)
        gate = reduce(c, kind=max, axis=1)
        d = mul(c, gate)
        e = concat(d, image, axis=3)
        y = transpose(e, axes=[0, 3, 1, 2])
        output y = y"""
    counts = kinds(graph(tmp_path, text, [{"x": noise(2, 4, 6, 5)}]))
    assert (counts["conv"], counts["transpose"]) == (2, 0)


def test_a_reduction_is_taken_from_between_transposes(tmp_path):
    text = """
        input x: f32[2, 3, 4, 5]
        a = transpose(x, axes=[0, 2, 3, 1])
        b = reduce(a, kind=sum, axis=1)
        y = transpose(b, axes=[3, 2, 1, 0])
        output y = y"""
    assert kinds(graph(tmp_path, text, [{"x": noise(2, 3, 4, 5)}]))["transpose"] == 1


def test_an_input_that_only_gives_a_size_is_used_and_an_idle_one_is_left_out(tmp_path):
    text = "input x: f32[2]\ninput idle: f32[3]\ninput ruler: f32[n]\n" + outputs("broadcast(x, shape=[n, 2])")
    calls = [{"x": noise(2), "idle": noise(3), "ruler": noise(n)} for n in (1, 4)]
    assert [port.name for port in graph(tmp_path, text, calls, "--dim", "n=1,4").description.input] == ["x", "ruler"]


def test_half_precision_spares_angles_and_large_weights(tmp_path):
    text = """
        input x: f32[3, 1]
        rates = f32[2, 1] {1.0, 0.01}
        large = f32[2, 1] {1e6, 0.3}
        angles = matmul(x, rates, transposed=true)
    """ + outputs("sin(angles)", "matmul(x, large, transposed=true)")
    graph(tmp_path, text, [{"x": np.array([[1], [2049], [4099]], "f")}], "--precision", "f16")


def test_metadata(models, tmp_path):
    card = ["--name", "Tiny", "--author", "Zoë", "--author", "Li", "--license", "MIT"]
    frit("bake", models["mlp"].source, "-o", tmp_path / "mlp.frit", *card)
    model = Model(tmp_path / "mlp.frit", models["mlp"].flags, models["mlp"].calls)
    metadata = check(model, tmp_path).description.metadata
    assert (metadata.shortDescription, metadata.author, metadata.license) == ("Tiny", "Zoë, Li", "MIT")
