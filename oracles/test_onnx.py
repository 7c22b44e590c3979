"""The node cases of the onnx package: those of the standard domain that are deterministic and have plain tensors."""

import subprocess
import warnings

import numpy as np
import onnx
import pytest
from binary import FRIT
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase as Case
from safetensors.numpy import load_file, save_file

PLAIN = {np.dtype(code) for code in "?bBhHiIqQefd"}
NOT_DETERMINISTIC = ("training_dropout", "bernoulli", "random", "image_decoder")

# These still run, and must be refused with an error. One that passes fails the suite until it is taken out.
KNOWN_FAILURES = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "count_include_pad is not implemented with both ceil_mode and dilations"
    ),
    "test_not_2d": "its opset is 1, and frit reads 7 and later",
    "test_not_3d": "its opset is 1, and frit reads 7 and later",
    "test_not_4d": "its opset is 1, and frit reads 7 and later",
}


class Refused(Exception):
    """frit ended with an error message, rather than a crash or a wrong result."""


def in_scope(case: Case) -> bool:
    given, expected = case.data_sets[0]
    plain = all(isinstance(it, np.ndarray | np.generic) and it.dtype in PLAIN for it in (*given, *expected))
    standard = not any(node.domain for node in case.model.graph.node)
    return plain and standard and not any(word in case.name for word in NOT_DETERMINISTIC)


with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in collect_testcases(None) if in_scope(case)}


def marks(name: str) -> list[pytest.MarkDecorator]:
    reason = KNOWN_FAILURES.get(name)
    return [pytest.mark.xfail(reason=reason, raises=Refused, strict=True)] if reason else []


def test_every_known_failure_is_a_case() -> None:
    assert KNOWN_FAILURES.keys() <= CASES.keys()


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks(name)) for name in CASES])
def test_node_case(name: str, tmp_path_factory: pytest.TempPathFactory) -> None:
    case, folder = CASES[name], tmp_path_factory.getbasetemp()
    graph, (given, expected) = case.model.graph, case.data_sets[0]
    model, inputs, outputs = folder / "case.onnx", folder / "in.safetensors", folder / "out.safetensors"
    onnx.save(case.model, model)
    save_file({spec.name: np.array(value, order="C") for spec, value in zip(graph.input, given, strict=False)}, inputs)
    command = [FRIT, "run", model, "-i", inputs, "-o", outputs]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    if done.returncode == 1:
        raise Refused(done.stderr)
    assert done.returncode == 0, done.stderr

    results = load_file(outputs)
    for spec, value in zip(graph.output, expected, strict=True):
        have, want = results[spec.name], np.asarray(value)
        if want.dtype.kind == "f":
            # A sum's rounding error follows its largest terms, not its result.
            slack = 2e-3 if want.dtype == np.float16 else 1e-5
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=1))
            np.testing.assert_allclose(have, want, max(case.rtol, slack), max(case.atol, slack * largest), strict=True)
        else:
            np.testing.assert_array_equal(have, want, strict=True)
