import gc
import resource
import sys
import weakref

import frit
import ml_dtypes
import numpy as np
import pytest
import torch

TYPES = {"bool": bool, "bf16": ml_dtypes.bfloat16} | {
    f"{kind}{8 * size}": f"{kind}{size}" for kind in "iuf" for size in [1, 2, 4, 8] if (kind, size) != ("f", 1)
}
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def echo(given, dtype="f32"):
    graph = frit.Graph()
    graph.output("y", graph.input("x", dtype, list(np.shape(given))))
    return frit.Session(graph).run({"x": given})["y"]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 3)])
def test_every_type_comes_back(dtype, shape):
    given = np.arange(np.prod(shape)).reshape(shape).astype(TYPES[dtype])
    np.testing.assert_array_equal(echo(given, dtype), given, strict=True)


@pytest.mark.parametrize(
    "given",
    [
        CUBE.T,
        CUBE[::-1, :, ::-2],
        CUBE[:, 1:],
        CUBE[1],
        np.broadcast_to(CUBE[0, 0], (3, 4)),
        CUBE.astype(">f4"),
        np.array([(1, 2.5), (3, 4.5)], "u1, f4")["f1"],
        np.frombuffer(b"-" + CUBE.tobytes(), np.float32, offset=1),
        np.float32(2),
        memoryview(CUBE),
        torch.from_numpy(CUBE).permute(2, 0, 1)[1:],
    ],
)
def test_any_layout_is_read_rightly(given):
    np.testing.assert_array_equal(echo(given), given)


def test_bf16_of_torch_and_strided():
    np.testing.assert_array_equal(echo(torch.from_numpy(CUBE).bfloat16(), "bf16"), CUBE)
    np.testing.assert_array_equal(echo(CUBE.astype(ml_dtypes.bfloat16).T, "bf16"), CUBE.T)


def test_a_producer_without_versions():
    class Old:
        shape = CUBE.shape

        def __dlpack__(self):
            return CUBE.__dlpack__()

    np.testing.assert_array_equal(echo(Old()), CUBE)


@pytest.mark.parametrize("library", [np, torch])
def test_an_input_reaches_the_session_uncopied(graph, library):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    graph.output("y", graph.input("x", "f32", [2]))
    session, before = frit.Session(graph), peak()
    # Pages take no memory until they are written, as those of a copy would be.
    gigabyte = library.empty(2**28, dtype=library.float32)
    # The size is wrong so that the run ends before it moves its inputs into its working memory.
    with pytest.raises(frit.InputError, match=str(2**28)):
        session.run({"x": gigabyte})
    assert peak() - before < 2**27


def test_a_result_is_not_copied(tmp_path):
    path = tmp_path / "cube.safetensors"
    frit.write_safetensors(path, {"cube": CUBE})
    cube = frit.read_safetensors(path)["cube"]
    tensor = torch.from_dlpack(cube)
    with open(path, "r+b") as file:
        file.seek(-4, 2)
        file.write(np.float32(-1).tobytes())
    assert cube[-1, -1, -1] == tensor[-1, -1, -1] == -1
    with pytest.raises(ValueError):
        cube.flags.writeable = True


def test_results_outlive_their_session_and_inputs_are_given_back(graph):
    graph.output("y", graph.input("x", "f32", [2]) * graph.param("w", "f32", [2]))
    x, w = np.float32([1, 2]), np.float32([3, 4])
    with frit.Session(graph) as session:
        session.set_param("w", w)
        w[:] = 0
        first = session.run({"x": x})["y"]
        session.run({"x": w})
    lent = weakref.ref(x), weakref.ref(w)
    del x, w, session
    gc.collect()
    assert first.tolist() == [3, 8]
    assert [array() for array in lent] == [None, None]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (np.zeros(2), "f64"),
        (np.zeros(2, np.complex64), "complex64"),
        (np.array(["a", "b"]), "DLPack"),
        (torch.zeros(2, requires_grad=True), "detach"),
        (torch.zeros(2, dtype=torch.float8_e4m3fn), "float8"),
    ],
)
def test_what_is_no_f32_is_refused(given, complaint):
    with pytest.raises(frit.InputError, match=f"'x'.*{complaint}"):
        echo(given)
