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
    """An .mlpackage. `spec` is its protocol buffer, and `main` what coremltools makes of its function."""

    def __init__(self, path: Path) -> None:
        model = ct.models.MLModel(str(path), skip_model_load=True)
        self.spec = model.get_spec()
        self.description = self.spec.description
        self.program = load(self.spec, self.spec.specificationVersion, model.weights_dir)
        self.main = self.program.functions["main"]
        self.declared = declarations(self.spec.mlProgram.functions["main"])
        self._decoded: Values = {}
        assert {port.name for port in [*self.description.input, *self.description.state]} == set(self.main.inputs)
        assert [port.name for port in self.description.output] == [output.name for output in self.main.outputs]
        unused = [name for name, var in self.main.inputs.items() if not var.child_ops]
        assert not unused, f"Core ML does not load a model with unused inputs: {unused}"

    def operations(self) -> list[Any]:
        """coremltools' operations, with those of nested blocks."""
        return list(walk(self.main))

    def new_state(self) -> Arrays:
        arrays = {port.name: port.type.stateType.arrayType for port in self.description.state}
        return {name: np.zeros(array.shape, ARRAY_TYPES[array.dataType]) for name, array in arrays.items()}

    def run(self, inputs: Mapping[str, Array], state: Arrays | None = None) -> Arrays:
        """The outputs by name. Inputs are cast to their types, and must have a size on offer. `state` is updated."""
        values = self.trace(inputs, state)
        outputs = {var.name: values[var] for var in self.main.outputs}
        for port in self.description.output:
            assert outputs[port.name].dtype == ARRAY_TYPES[port.type.multiArrayType.dataType], f"{port.name}'s type"
        return outputs

    def trace(self, inputs: Mapping[str, Array], state: Arrays | None = None) -> Values:
        """Like `run`, but gives the value of each of the program's variables."""
        ports = self.description.input
        assert set(inputs) == {port.name for port in ports}
        values = {self.main.inputs[port.name]: admitted(port, inputs[port.name]) for port in ports}
        with np.errstate(all="ignore"):
            Replay(self, values, self.new_state() if state is None else state).block(self.main)
        return values

    def decoded(self, op: Any) -> Array:
        """The value of a `const` or a `constexpr_` operation."""
        if op.op_type == "const":
            return np.asarray(op.outputs[0].val)
        if op not in self._decoded:
            self._decoded[op] = op.materialized_val_inference()
        return self._decoded[op]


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

    def __init__(self, package: Package, values: Values, state: Arrays) -> None:
        self.package, self.values, self.state = package, values, state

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
            if declared := self.package.declared.get(var.name):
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
    if kind == "pow":
        # NumPy takes a lone exponent of 0.5 for a square root, which differs at -inf.
        inputs = dict(zip(inputs, map(np.array, np.broadcast_arrays(*inputs.values())), strict=True))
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


def ends(pad_type: str, pad: Array) -> list[list[int]]:
    """The padding before and after each axis of an image."""
    assert pad_type == "custom"
    return [[0, 0], [0, 0], *np.reshape(pad, (-1, 2)).tolist()]


def conv(x: Array, weight: Array, strides: Array, dilations: Array, groups: int, pad_type: str, pad: Array) -> Array:
    convolve, x = getattr(torch.nn.functional, f"conv{x.ndim - 2}d"), np.pad(x, ends(pad_type, pad))
    return convolve(tensor(x), tensor(weight), None, strides.tolist(), 0, dilations.tolist(), int(groups)).numpy()


def conv_transpose(x: Array, weight: Array, strides: Array, dilations: Array, groups: int, **rest: Any) -> Array:
    spread = getattr(torch.nn.functional, f"conv_transpose{x.ndim - 2}d")
    full = spread(tensor(x), tensor(weight), None, strides.tolist(), 0, 0, int(groups), dilations.tolist()).numpy()
    kept = full[tuple(slice(before, -after or None) for before, after in ends(rest["pad_type"], rest["pad"]))]
    assert tuple(rest.get("output_shape", kept.shape)) == kept.shape, "the output's shape is not what padding gives"
    return kept


def windows(
    x: Array, fill: float, kernel_sizes: Array, strides: Array, pad_type: str, pad: Array, ceil_mode: bool
) -> Array:
    """`[batch, channels, places.., taps]`."""
    assert not ceil_mode
    x = np.pad(x, ends(pad_type, pad), constant_values=fill)
    met = np.lib.stride_tricks.sliding_window_view(x, tuple(kernel_sizes), tuple(range(2, x.ndim)))
    met = met[(slice(None), slice(None), *(slice(None, None, stride) for stride in strides))]
    return met.reshape(*met.shape[: x.ndim], -1)


def avg_pool(x: Array, exclude_padding_from_average: bool, **window: Any) -> Array:
    assert not exclude_padding_from_average
    return windows(x, 0, **window).mean(-1, dtype=np.float32)


def scatter(data: Array, indices: Array, updates: Array, axis: int, mode: str, validate_indices: bool) -> Array:
    assert axis == 0
    result = np.array(data)
    if mode == "update":
        result[indices] = updates
    else:
        {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[mode].at(result, indices, updates)
    return result


UNINFERRED: dict[str, Callable[..., Array]] = {
    "avg_pool": avg_pool,
    "conv": conv,
    "conv_transpose": conv_transpose,
    "max_pool": lambda x, **window: windows(x, -np.inf, **window).max(-1),
    "scatter": scatter,
    "silu": lambda x: x / (1 + np.exp(-x.astype(np.float32))),
}
