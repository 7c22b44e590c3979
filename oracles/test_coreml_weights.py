"""Weights of every encoding in Core ML: coremltools reads and decodes them, and must find frit's values."""

import re
import struct
import subprocess
from pathlib import Path

import exported
import gguf
import mil
import numpy as np
import pytest
import test_encodings
from binary import frit
from coremltools.converters.mil.mil import types
from coremltools.libmilstoragepython import _BlobStorageReader, _BlobStorageWriter
from safetensors.numpy import load_file

PRECISIONS = ["f32", "f16"]
# As a share of a row's largest weight: a rounding each of the scale, the offset, the difference and the product.
TOLERANCES = {"f32": 4 * 2.0**-24, "f16": 4 * 2.0**-11}
DOCUMENTATION = Path(__file__).parents[1] / "docs" / "export-coreml.md"
AFFINE, TABLE = "constexpr_blockwise_shift_scale", "constexpr_lut_to_dense"
# The weight file's numbers for types.
KINDS = {1: "fp16", 2: "float", 3: "uint8", 4: "int8", 8: "int4", 9: "uint1", 10: "uint2", 11: "uint4"}
KINDS |= {12: "uint3", 13: "uint6"}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    subprocess.run([Path(exported.CASES).with_name("weights"), folder], check=True)
    return folder


def opened(case, precision):
    refusal = case / f"{precision}.refused"
    assert not refusal.exists(), refusal.read_text()
    return mil.Package(case / f"{precision}.mlpackage")


def ratio(case, precision):
    [file] = (case / f"{precision}.mlpackage").rglob("weight.bin")
    return file.stat().st_size / int((case / "size").read_text())


def decoders(package):
    return [op for op in package.operations() if op.op_type.startswith("constexpr_")]


def blobs(file):
    """The offset, the type's number and the size of each blob in a weight file."""
    stored, offset = file.read_bytes(), 64
    while offset < len(stored):
        _, kind, size = struct.unpack_from("<IIQ", stored, offset)
        yield offset, kind, size
        offset += 64 + -(-size // 64) * 64


def assert_decodes(case, precision):
    """Gives the package."""
    package, wanted = opened(case, precision), load_file(case / "expected.safetensors")
    [product] = [op for op in package.operations() if op.op_type in ("linear", "matmul")]
    values = package.trace({"x": wanted["x"]})
    found = values[product.weight if product.op_type == "linear" else product.y]
    limit = TOLERANCES[precision] * np.abs(wanted["weight"]).max(1, keepdims=True)
    # Below its normal range, f16 has a fixed step.
    errors = np.abs(found - wanted["weight"]) - (2.0**-24 if precision == "f16" else 0)
    assert np.all(errors <= limit), f"{case.name}: {np.max(errors / limit):.2f} times the tolerance"
    return package


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("kind", "least"), [("encodings", 42), ("short", 28)])
def test_weights_decode_to_frits_values(cases, kind, least, precision):
    assert len(list((cases / kind).iterdir())) >= least
    for case in sorted((cases / kind).iterdir()):
        is_plain = case.name.lower().split()[-1] in ("f32", "f16", "bf16")
        assert bool(decoders(assert_decodes(case, precision))) != is_plain, case.name


@pytest.mark.parametrize(
    ("names", "codes", "operations"),
    [
        (["Q4_0"], "int4", [AFFINE]),
        (["Q4_1", "Q4_K", "MLX 4-bit", "int4 with zero points"], "uint4", [AFFINE]),
        (["Q8_0", "r7"], "int8", [AFFINE]),
        (["Q1_0"], "uint1", [TABLE, AFFINE]),
        (["TQ2_0", "Q2_K"], "uint2", [TABLE, AFFINE]),
        (["Q3_K"], "uint3", [TABLE, AFFINE]),
        (["IQ4_NL", "MXFP4"], "uint4", [TABLE, AFFINE]),
        (["Q5_0", "Q5_K", "Q6_K"], "uint6", [TABLE, AFFINE]),
        (["MXFP8"], "uint8", [TABLE, AFFINE]),
        (["F8_E4M3"], "uint8", [TABLE]),
    ],
)
def test_each_width_has_its_operations(cases, names, codes, operations):
    for name in names:
        found = decoders(opened(cases / "encodings" / name, "f16"))
        assert [op.op_type for op in found] == operations, name
        assert types.builtin_to_string(found[0].inputs["data" if operations == [AFFINE] else "indices"].dtype) == codes


@pytest.mark.parametrize("precision", PRECISIONS)
def test_q4_0_and_q1_0_grow_by_at_most_a_quarter(cases, precision):
    chosen = [case for case in cases.glob("*/*") if re.fullmatch(r"(\d+ |whole )?q[14]_0", case.name.lower())]
    assert len(chosen) == 5
    for case in chosen:
        assert ratio(case, precision) <= 1.25, case


def test_the_documentation_has_each_ratio(cases):
    rows = re.findall(r"^\| ([^|]+) \|[^|]+\| ([\d.]+) \| ([\d.]+) \|$", DOCUMENTATION.read_text(), re.MULTILINE)
    stated = {name: ratios for names, *ratios in rows for name in names.split(", ")}
    measured = {case.name: [f"{ratio(case, it):.2f}" for it in PRECISIONS] for case in (cases / "encodings").iterdir()}
    assert {name: stated.get(name) for name in measured} == measured


@pytest.mark.parametrize("precision", PRECISIONS)
def test_extreme_scales_are_not_lost(cases, precision):
    for case in (cases / "extremes").iterdir():
        assert decoders(assert_decodes(case, precision)), case.name


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("f16", 4e-3)])
def test_experts_and_convolutions_stay_compressed(cases, precision, tolerance):
    assert len(list((cases / "layers").iterdir())) == 12
    for case in (cases / "layers").iterdir():
        package, wanted = opened(case, precision), load_file(case / "expected.safetensors")
        exported.assert_close(package.run({"x": wanted["x"]})["y"], wanted["y"], tolerance, case.name)
        assert bool(decoders(package)) != case.name.endswith("f16"), case.name


def test_coremltools_writes_the_same_weight_file(cases, tmp_path):
    seen = set()
    for number, file in enumerate((cases / "short").rglob("weight.bin")):
        ours, copy = file.read_bytes(), tmp_path / f"{number}.bin"
        reader, writer = _BlobStorageReader(str(file)), _BlobStorageWriter(str(copy))
        for offset, kind, _ in blobs(file):
            elements = getattr(reader, f"read_{KINDS[kind]}_data")(offset)
            assert getattr(writer, f"write_{KINDS[kind]}_data")(elements) == offset
            seen.add(kind)
        del writer
        assert copy.read_bytes().ljust(len(ours), b"\0") == ours
    assert seen == set(KINDS)


def test_a_tied_embedding_is_stored_once_for_all_sizes(tmp_path):
    kind = gguf.GGMLQuantizationType.Q4_0
    matrices = test_encodings.random_matrices(kind)
    del matrices["output.weight"]
    model = test_encodings.write_gguf(tmp_path / "model.gguf", matrices, kind)
    out = tmp_path / "model.mlpackage"
    frit("export", model, "--to", "coreml", "-o", out, "--dim", "tokens=1,4", "--precision", "f16")
    [file] = out.rglob("weight.bin")
    codes = sum(size for _, kind, size in blobs(file) if KINDS.get(kind) == "int4")
    assert codes == sum(matrix.size for matrix in matrices.values()) // 18 * 16
