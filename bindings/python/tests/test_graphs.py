import operator

import frit
import numpy as np
import pytest

COMMON = ["add", "sub", "mul", "floordiv", "mod", "eq", "ne", "lt", "le", "gt", "ge"]
SIGNED = [7, -7, 6, -6, 1, 3], [2, 2, -3, -4, -5, 3]
NATURAL = [7, 1, 6, 3], [2, 5, 3, 1]
CASES = [
    *((name, "i32", SIGNED) for name in [*COMMON, "and_", "or_", "xor"]),
    *((name, "f32", SIGNED) for name in [*COMMON, "truediv"]),
    *((name, "u8", NATURAL) for name in ["floordiv", "mod", "lshift", "rshift"]),
    ("pow", "f32", NATURAL),
]


def evaluate(graph, values, **inputs):
    for index, value in enumerate(values):
        graph.output(f"y{index}", value)
    outputs = frit.Session(graph).run(inputs)
    return [outputs[f"y{index}"] for index in range(len(values))]


@pytest.mark.parametrize(("name", "dtype", "numbers"), CASES)
def test_operators_are_numpys(graph, name, dtype, numbers):
    apply, (a, b) = getattr(operator, name), np.array(numbers, f"{dtype[0]}{int(dtype[1:]) // 8}")

    def pairings(x, y):
        return [apply(*pair) for pair in [(x, y), (x, 3), (3, y), (x, b), (a, y), (a[0], y)]]

    values = pairings(*(graph.input(name, dtype, a.shape) for name in "ab"))
    for found, wanted in zip(evaluate(graph, values, a=a, b=b), pairings(a, b)):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, strict=True)


def test_the_other_operators(graph):
    def all_of(x):
        return [-x, abs(x), ~(x > 0) | False, x @ x, given.T @ x, (x > 0) & True]

    given = np.float32([[1, -2], [3, 4]])
    np.testing.assert_equal(evaluate(graph, all_of(graph.input("x", "f32", [2, 2])), x=given), all_of(given))


def test_floats_divide_down_at_the_edges(graph):
    x, y = np.float32([1, -1, 1, 1]), np.float32([0.1, 0.1, 0, -np.inf])
    assert evaluate(graph, [graph.input("x", "f32", [4]) // y], x=x)[0].tolist() == [9, -10, np.inf, -1]


def test_a_large_integer_is_exact(graph):
    assert evaluate(graph, [2**62 + 1 - graph.scalar("i64", 0)]) == [2**62 + 1]


def test_a_mistake_is_told_at_once_and_spoils_nothing(graph):
    x = graph.input("x", "i32", ["rows", 2])
    mistakes = [
        (frit.GraphError, "another graph", lambda: x + frit.Graph().scalar("i32", 1)),
        (frit.GraphError, "no axis 2", lambda: x.sum(2)),
        (frit.GraphError, "cast", lambda: x * 0.5),
        (TypeError, "cast", lambda: x / 2),
        (TypeError, "unsupported operand", lambda: x + "1"),
        (TypeError, "select", lambda: bool(x > 0)),
        (TypeError, "result of a method", frit.Value),
    ]
    for error, complaint, mistake in mistakes:
        with pytest.raises(error, match=complaint):
            mistake()
    assert (x.shape, repr(x), {x: 1}[x]) == (["rows", 2], "<frit.Value i32[rows, 2]>", 1)
    assert evaluate(graph, [x.sum(np.int64(1))], x=np.int32([[1, 2]])) == [3]


def test_names_are_any_text(graph):
    graph.output("é\0😀", graph.input("名\0前", "f32", []))
    assert frit.Session(graph).run({"名\0前": np.float32(1)}) == {"é\0😀": 1}


def test_windows_are_dicts_and_records_have_fields(graph):
    graph.output("y", graph.input("x", "f32", [1, 4, 1]).pool("max", [{"size": 2, "stride": 2}]))
    written = graph.to_text()
    session = frit.Session(frit.Graph.from_text(written.text, written.constants))
    assert session.run({"x": np.float32([1, 2, 4, 3]).reshape(1, 4, 1)})["y"].ravel().tolist() == [2, 4]
