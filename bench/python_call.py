"""What a call costs from Python beyond the same call from Rust. Run it where the wheel of a release build is installed.

Both sides run a graph that doubles four floats, in the same library, and time each call by itself. Rust's side is
`frit bench`, which times `Model::run`: that is `Session::run` behind a lock.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import frit
import numpy as np

CALLS, ROUNDS = 20_000, 5


def from_python(run: Callable[[Any], object], inputs: Mapping[str, object]) -> float:
    nanoseconds = []
    for _ in range(CALLS):
        start = time.perf_counter_ns()
        run(inputs)
        nanoseconds.append(time.perf_counter_ns() - start)
    return statistics.median(nanoseconds) / 1e3


def from_rust(model: Path, inputs: Path) -> float:
    command = [sys.executable, "-m", "frit", "bench", str(model), "-i", str(inputs), "-r", str(CALLS), "--json"]
    [test] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return test["milliseconds"] * 1e3


def main(folder: Path) -> None:
    graph, inputs = frit.Graph(), {"x": np.arange(4, dtype=np.float32)}
    graph.output("y", graph.input("x", "f32", [4]) * 2)
    baked, saved = folder / "double.frit", folder / "inputs.safetensors"
    frit.bake_graph(graph, {}, baked)
    frit.write_safetensors(saved, inputs)
    runs = {"Model.run": frit.Model(baked).run, "Session.run": frit.Session(graph).run}

    # The sides take turns, so that a busy moment does not fall on one alone.
    rounds = [[from_rust(baked, saved), *(from_python(run, inputs) for run in runs.values())] for _ in range(ROUNDS)]
    rust, *python = map(statistics.median, zip(*rounds))
    print(f"Model::run   from Rust   {rust:6.2f} µs")
    for name, microseconds in zip(runs, python):
        print(f"{name:12} from Python {microseconds:6.2f} µs, {microseconds - rust:.2f} more")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
