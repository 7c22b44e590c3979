import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import frit
import numpy as np
import pytest

# The text may not end, so this takes minutes.
ENDLESS = frit.GenerateOptions(regex="[a-z]{90000}", max_tokens=90_000)


@pytest.fixture(scope="module", autouse=True)
def hear_ctrl_c():
    """A shell's background job starts with SIGINT ignored, and Python leaves it so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module")
def writer(models):
    model = frit.Model(models / "tiny-chat", context=100_000)
    model.generate("Warm", regex="a")
    return model


@contextmanager
def ended_by(end, error):
    timer, start = threading.Timer(0.3, end), time.monotonic()
    timer.start()
    try:
        with pytest.raises(error):
            yield
    finally:
        timer.cancel()
    assert time.monotonic() - start < 5


def ctrl_c():
    return ended_by(lambda: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt)


def test_ctrl_c_ends_generating_and_spoils_nothing(writer):
    cancel = frit.Cancel()
    with ctrl_c():
        writer.generate("Once", cancel=cancel, **ENDLESS)
    assert writer.generate("Once", cancel=cancel, regex="more") == "more"


def test_ctrl_c_ends_embedding(models):
    model = frit.Model(models / "tiny-embed")
    with ctrl_c():
        model.embed(["a b c d e f g h"] * 200_000)


def test_ctrl_c_leaves_a_call_that_is_stuck(tmp_path):
    pipe = tmp_path / "slow.frit"
    os.mkfifo(pipe)
    with ctrl_c():
        frit.verify(pipe)
    pipe.write_bytes(b"")


def test_ctrl_c_waits_for_the_checkpoint(graph, tmp_path):
    source, data, output = (tmp_path / name for name in ["line.frit", "data.safetensors", "trained.frit"])
    graph.output("y", graph.input("x", "f32", "rows, 2").linear(graph.param("w", "f32", [2, 2])))
    frit.bake_graph(graph, {"w": np.eye(2, dtype=np.float32)}, source)
    frit.write_safetensors(data, {"x": np.ones((8, 2), np.float32), "targets": np.zeros((8, 2), np.float32)})
    with ctrl_c():
        frit.train(source, data, output, steps=10**7)
    assert output.with_suffix(".frit.checkpoint").exists() and not output.exists()


def test_ctrl_c_ends_the_command(models):
    command = [sys.executable, "-m", "frit", "chat", models / "tiny-chat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as chat:
        chat.stdin.write(b"Hello\n")
        chat.stdin.flush()
        assert chat.stdout.read(1)
        chat.send_signal(signal.SIGINT)
        assert chat.wait(5) == -signal.SIGINT


def test_another_thread_cancels(writer):
    cancel = frit.Cancel()
    with ended_by(cancel.cancel, frit.CancelledError):
        writer.generate("Once", cancel=cancel, **ENDLESS)


def test_a_stream_is_cancelled_in_two_ways(writer):
    cancel = frit.Cancel()
    given, own = writer.stream_generate("Once", cancel=cancel, **ENDLESS), writer.stream_generate("Once", **ENDLESS)
    assert next(given) and next(own)
    cancel.cancel()
    own.cancel()
    with pytest.raises(frit.CancelledError):
        next(given)
    assert own.reply().finish == "cancelled"


def test_python_runs_meanwhile_and_may_free_what_is_in_use(graph):
    body = frit.Graph()
    left = body.input("left", "i64", []) - 1
    body.output("more", left > 0)
    body.output("rest", left)
    count = graph.input("count", "i64", [])
    graph.output("y", *graph.repeat(count > 0, [count], body))
    session, inputs = frit.Session(graph), {"count": np.array(1)}
    session.run(inputs)
    inputs["count"] = np.array(300_000)

    # With this interval, a thread keeps the GIL until it lets go.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        with ThreadPoolExecutor(1) as thread:
            run = thread.submit(session.run, inputs)
            assert run.running()
            inputs.clear()
            session.close()
            gc.collect()
            assert run.result() == {"y": 0}
    finally:
        sys.setswitchinterval(interval)
