"""Core ML without Apple's runtime: coremltools opens and type-checks a package, and its operations are replayed.

    package = Package(path)
    state = package.new_state()
    logits = package.run({"input_ids": ids, "past": past}, state)["logits"]

Numbers come from coremltools' own value inference, and from the functions at the end for operations that have none.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.converters.mil.mil import Builder, Function, types
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
Values = dict[Any, Array]

IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_@]*")
ARRAY_TYPES = {0x10010: np.float16, 0x10020: np.float32, 0x20020: np.int32}
# NumPy is slow with these in f16, and sums them in f32 anyway.
PRODUCTS = {"linear", "matmul", "conv", "conv_transpose"}


class Package:
    """An .mlpackage. `spec` is its protocol buffer, and `program` what coremltools makes of that."""

    def __init__(self, path: Path) -> None:
        self.model = ct.models.MLModel(str(path), skip_model_load=True)
        self.spec = self.model.get_spec()
        self.program = load(self.spec, self.spec.specificationVersion, self.model.weights_dir or "")
        self.weight_file = Path(self.model.weights_dir or "") / "weight.bin"
        self._decoded: Values = {}
        self._declared = {name: declarations(function) for name, function in self.spec.mlProgram.functions.items()}
        for name, function in self.program.functions.items():
            described = self.description(name)
            assert {port.name for port in [*described.input, *described.state]} == set(function.inputs)
            assert [port.name for port in described.output] == [output.name for output in function.outputs]
            unused = [key for key, var in function.inputs.items() if not var.child_ops]
            assert not unused, f"Core ML does not load a model with unused inputs: {unused}"

    def description(self, function: str | None = None) -> Any:
        """The `input`, `output` and `state` of a function, by default the default one."""
        functions = {described.name: described for described in self.spec.description.functions}
        return functions[self._name(function)] if functions else self.spec.description

    def operations(self, function: str | None = None) -> list[Any]:
        """coremltools' operations, with those of nested blocks."""
        return list(walk(self.program.functions[self._name(function)]))

    def new_state(self, function: str | None = None) -> Arrays:
        arrays = {port.name: port.type.stateType.arrayType for port in self.description(function).state}
        return {name: np.zeros(array.shape, ARRAY_TYPES[array.dataType]) for name, array in arrays.items()}

    def run(self, inputs: Mapping[str, Array], state: Arrays | None = None, function: str | None = None) -> Arrays:
        """The outputs by name. Inputs are cast to their types, and must have a size on offer. `state` is updated."""
        values, ports = self.trace(inputs, state, function), self.description(function).output
        outputs = {var.name: values[var] for var in self.program.functions[self._name(function)].outputs}
        for port in ports:
            assert outputs[port.name].dtype == ARRAY_TYPES[port.type.multiArrayType.dataType], f"{port.name}'s type"
        return outputs

    def trace(self, inputs: Mapping[str, Array], state: Arrays | None = None, function: str | None = None) -> Values:
        """Like `run`, but gives the value of each of the program's variables."""
        name, ports = self._name(function), self.description(function).input
        block, state = self.program.functions[name], self.new_state(function) if state is None else state
        assert set(inputs) == {port.name for port in ports}
        values = {block.inputs[port.name]: admitted(port, inputs[port.name]) for port in ports}
        with np.errstate(all="ignore"):
            Replay(self, self._declared[name], values, state).block(block)
        return values

    def decoded(self, op: Any) -> Array:
        """The value of a `const` or a `constexpr_` operation."""
        if op.op_type == "const":
            return np.asarray(op.outputs[0].val)
        if op not in self._decoded:
            self._decoded[op] = op.materialized_val_inference()
        return self._decoded[op]

    def _name(self, function: str | None) -> str:
        return function or self.spec.description.defaultFunctionName or "main"


def walk(block: Any) -> Iterator[Any]:
    for op in block.operations:
        yield op
        for inner in op.blocks:
            yield from walk(inner)


def declarations(function: Any) -> dict[str, Any]:
    """The declared type of each name. This checks the rules for names, which coremltools does not."""
    declared: dict[str, Any] = {}

    def declare(values: Any, visible: set[str]) -> None:
        for value in values:
            assert IDENTIFIER.fullmatch(value.name), f"'{value.name}' is no identifier"
            assert value.name not in visible, f"'{value.name}' is defined twice"
            declared[value.name] = value.type.tensorType
            visible.add(value.name)

    def check(block: Any, visible: set[str]) -> None:
        declare(block.inputs, visible)
        for op in block.operations:
            used = {binding.name for argument in op.inputs.values() for binding in argument.arguments} - {""}
            assert used <= visible, f"{op.type} cannot see {used - visible}"
            for inner in op.blocks:
                check(inner, set(visible))
            declare(op.outputs, visible)
        assert set(block.outputs) <= visible

    visible: set[str] = set()
    declare(function.inputs, visible)
    check(function.block_specializations[function.opset], visible)
    return declared


def admitted(port: Any, given: Array) -> Array:
    array = port.type.multiArrayType
    shapes = [tuple(offer.shape) for offer in array.enumeratedShapes.shapes] or [tuple(array.shape)]
    assert tuple(array.shape) in shapes, f"the default shape of {port.name} is not on offer"
    assert given.shape in shapes, f"{port.name} is {given.shape}, which is not among {shapes}"
    return given.astype(ARRAY_TYPES[array.dataType])


class Replay:
    """One call of a function."""

    def __init__(self, package: Package, declared: dict[str, Any], values: Values, state: Arrays) -> None:
        self.package, self.declared, self.values, self.state = package, declared, values, state

    def block(self, block: Any, arguments: list[Array] | None = None) -> list[Array]:
        if arguments is not None:
            self.bind(block.inputs, arguments)
        for op in block.operations:
            try:
                self.bind(op.outputs, self.operation(op))
            except Exception as error:
                error.add_note(f"in {op.op_type} '{op.name}'")
                raise
        return [self.values[var] for var in block.outputs]

    def bind(self, variables: Any, values: list[Array]) -> None:
        for var, value in zip(variables, values, strict=True):
            if declared := self.declared.get(var.name):
                sizes = [dim.constant.size if dim.HasField("constant") else None for dim in declared.dimensions]
                fits = len(sizes) == value.ndim and all(a in (None, b) for a, b in zip(sizes, value.shape, strict=True))
                assert fits, f"{var.name} is {value.shape}, but was declared as {sizes}"
                assert types.PROTO_TO_BUILTIN_TYPE[declared.dataType] == var.dtype, f"the type of {var.name}"
            self.values[var] = value

    def operation(self, op: Any) -> list[Array]:
        match op.op_type:
            case kind if kind.startswith("const"):
                return [self.package.decoded(op)]
            case "read_state":
                return [self.state[op.input.name]]
            case "coreml_update_state":
                assert self.values[op.value].shape == self.state[op.state.name].shape
                self.state[op.state.name] = self.values[op.value]
                return [self.values[op.value]]
            case "cond":
                return self.block(op.blocks[0 if self.values[op.pred].item() else 1])
            case "while_loop":
                carried = [self.values[var] for var in op.loop_vars]
                while self.block(op.blocks[0], carried)[0].item():
                    carried = self.block(op.blocks[1], carried)
                return carried
        inputs = {
            key: [self.argument(op, var) for var in given]
            if isinstance(given, list | tuple)
            else self.argument(op, given)
            for key, given in op.inputs.items()
        }
        results = evaluate(op.op_type, inputs)
        return [it.astype(types.nptype_from_builtin(var.dtype)) for it, var in zip(results, op.outputs, strict=True)]

    def argument(self, op: Any, var: Any) -> Any:
        value = self.values[var]
        # NumPy's reductions do not take NumPy's own bool for `keepdims`.
        if value.dtype.kind in "Ub" and value.ndim == 0:
            return value.item()
        return (value.astype(np.float32) if op.op_type in PRODUCTS and value.dtype == np.float16 else value)[()]


def evaluate(kind: str, inputs: dict[str, Any]) -> list[Array]:
    """Builds the operation on constants, so that coremltools checks it again with the sizes of this call."""
    if kind.startswith(("gather", "scatter")):
        assert np.all(inputs["indices"] >= 0), "since iOS 17, what a negative index does is undefined"
    with Function({}, opset_version=ct.target.iOS18):
        built = getattr(Builder, kind)(**inputs)
    outputs = built if isinstance(built, list | tuple) else [built]
    if all(var.val is not None for var in outputs):
        return [np.reshape(var.val, var.shape) for var in outputs]
    result = np.asarray(UNINFERRED[kind](**inputs))
    assert result.shape == built.shape, f"coremltools expects {built.shape}, not {result.shape}"
    return [result]


def tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float32))


def padding(x: Array, pad_type: str, pad: Array, spans: Array, strides: Array) -> list[tuple[int, int]]:
    """Before and after each spatial axis."""
    if pad_type in ("valid", "custom"):
        return [(a, b) for a, b in np.reshape(pad, (-1, 2))] if pad_type == "custom" else [(0, 0)] * len(spans)
    sizes = np.array(x.shape[2:])
    totals = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0)
    befores = totals // 2 if pad_type == "same" else totals - totals // 2
    return list(zip(befores, totals - befores, strict=True))


def conv(
    x: Array, weight: Array, strides: Array, dilations: Array, groups: int, bias: Any = None, **pads: Any
) -> Array:
    spans = (np.array(weight.shape[2:]) - 1) * dilations + 1
    x = np.pad(x, [(0, 0), (0, 0), *padding(x, pads["pad_type"], pads["pad"], spans, strides)])
    convolve = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    bias = None if bias is None else tensor(bias)
    return convolve(tensor(x), tensor(weight), bias, strides.tolist(), 0, dilations.tolist(), int(groups)).numpy()


def conv_transpose(x: Array, weight: Array, strides: Array, dilations: Array, groups: int, **rest: Any) -> Array:
    assert rest["pad_type"] in ("valid", "custom")
    spread = getattr(torch.nn.functional, f"conv_transpose{x.ndim - 2}d")
    full = spread(tensor(x), tensor(weight), None, strides.tolist(), 0, 0, int(groups), dilations.tolist()).numpy()
    cuts = padding(x, rest["pad_type"], rest["pad"], strides, strides)
    sizes = [size - sum(cut) for size, cut in zip(full.shape[2:], cuts, strict=True)]
    assert list(rest.get("output_shape", [0, 0, *sizes])[2:]) == sizes, "the output's shape is not what padding gives"
    kept = full[(..., *(slice(before, before + size) for (before, _), size in zip(cuts, sizes, strict=True)))]
    return kept + np.reshape(rest.get("bias", 0), [-1] + [1] * len(sizes))


def windows(
    x: Array, fill: float, kernel_sizes: Array, strides: Array, pad_type: str, pad: Array, **rest: Any
) -> Array:
    """`[batch, channels, places.., taps]`."""
    assert not rest["ceil_mode"]
    x = np.pad(x, [(0, 0), (0, 0), *padding(x, pad_type, pad, kernel_sizes, strides)], constant_values=fill)
    met = np.lib.stride_tricks.sliding_window_view(x, tuple(kernel_sizes), tuple(range(2, x.ndim)))
    met = met[(slice(None), slice(None), *(slice(None, None, stride) for stride in strides))]
    return met.reshape(*met.shape[: x.ndim], -1)


def avg_pool(x: Array, exclude_padding_from_average: bool, **window: Any) -> Array:
    counts = windows(np.ones(x.shape), 0 if exclude_padding_from_average else 1, **window).sum(-1)
    return windows(x, 0, **window).sum(-1, dtype=np.float32) / counts


def scattered(data: Array, places: tuple[Any, ...], updates: Array, mode: str) -> Array:
    result = np.array(data)
    if mode == "update":
        result[places] = updates
    else:
        combine = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        combine[mode].at(result, places, updates)
    return result


def scatter(data: Array, indices: Array, updates: Array, axis: int, mode: str, **_: Any) -> Array:
    return scattered(data, (*[slice(None)] * (axis % data.ndim), indices), updates, mode)


def scatter_nd(data: Array, indices: Array, updates: Array, mode: str, **_: Any) -> Array:
    return scattered(data, tuple(np.moveaxis(indices, -1, 0)), updates, mode)


def gather_nd(x: Array, indices: Array, batch_dims: int, **_: Any) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batches, *np.moveaxis(indices, -1, 0))]


def dequantize(input: Array, scale: Array, zero_point: Any = 0, axis: int = 0) -> Array:
    shape = [-1 if other == axis % input.ndim else 1 for other in range(input.ndim)]
    return (input.astype(np.float32) - np.reshape(zero_point, shape)) * np.reshape(scale, shape)


UNINFERRED: dict[str, Callable[..., Array]] = {
    "avg_pool": avg_pool,
    "conv": conv,
    "conv_transpose": conv_transpose,
    "dequantize": dequantize,
    "gather_nd": gather_nd,
    "max_pool": lambda x, **window: windows(x, -np.inf, **window).max(-1),
    "scatter": scatter,
    "scatter_nd": scatter_nd,
    "silu": lambda x: x / (1 + np.exp(-x.astype(np.float32))),
}
