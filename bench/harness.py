"""What the benchmarks share: where the programs are, running them, and rounds in which frit and a peer take turns."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = Path(os.environ.get("FRIT_PEERS", Path.home() / ".cache/frit-peers"))
FRIT = os.environ.get("FRIT", str(ROOT / "target/release/frit"))

Figures = dict[str, float]
# For each test: the peer's figure, frit's, and the median of the rounds' ratios.
Comparison = dict[str, tuple[float, float, float]]


def run(*command: object) -> str:
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\nfailed: {' '.join(map(str, command))}")
    return done.stdout


def cached(name: str, make: Callable[[Path], object]) -> Path:
    path = PEERS / "models" / name
    if not path.exists():
        partial = path.with_name(f"partial-{name}")
        make(partial)
        partial.rename(path)
    return path


def interleave(rounds: int, theirs: Callable[[], Figures], ours: Callable[[], Figures]) -> Comparison:
    pairs = [(theirs(), ours()) for _ in range(rounds)]

    def medians(test: str) -> tuple[float, float, float]:
        a, b = ([pair[side][test] for pair in pairs] for side in (0, 1))
        return statistics.median(a), statistics.median(b), statistics.median(y / x for x, y in zip(a, b, strict=True))

    return {test: medians(test) for test in pairs[0][0]}


def show(name: str, comparison: Comparison) -> Comparison:
    for test, (theirs, ours, ratio) in comparison.items():
        print(f"| {name} | {test} | {theirs:.4g} | {ours:.4g} | {ratio:.2f} |", flush=True)
    return comparison


def measure_process(*command: object) -> Figures:
    """GNU time gives the peak, since a child of this process would start with all of its memory counted."""
    with tempfile.NamedTemporaryFile("r") as peak:
        began = time.perf_counter()
        run("/usr/bin/time", "-f", "%M", "-o", peak.name, *command)
        return {"seconds": time.perf_counter() - began, "peak MB": int(peak.read()) * 1024 / 1e6}
