"""Two ranks against one, each with one thread: their memory, their throughput, and what `frit plan` predicts.

cargo build --release --features mpi
pip install psutil
python bench/cluster.py MODEL.frit memory throughput
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
from harness import FRIT

TOPICS = ["tides", "bread", "chess", "glaciers", "bees", "violins", "bridges", "comets"]


@dataclass
class Server:
    url: str
    model: str
    ranks: list[psutil.Process]

    def complete(self, prompt: str, tokens: int) -> int:
        """Guessing is off, since a plan does not count on it."""
        body = {"model": self.model, "prompt": prompt, "max_tokens": tokens, "temperature": 0, "speculate": False}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/v1/completions", json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)["usage"]["completion_tokens"]

    def rate(self, tokens: int, round: int) -> float:
        """Tokens a second for eight clients, from the first request to the last reply."""
        began, prompts = time.perf_counter(), [f"{round}. A long story about {topic}: Once" for topic in TOPICS]
        with ThreadPoolExecutor(len(prompts)) as clients:
            return sum(clients.map(lambda prompt: self.complete(prompt, tokens), prompts)) / (
                time.perf_counter() - began
            )


@contextmanager
def serve(model: str, ranks: int) -> Iterator[Server]:
    launcher = ["mpirun", "--allow-run-as-root", "--use-hwthread-cpus", "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, FRIT, "serve", model, "-t", "1", "--port", "0", "--json"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout
            url = json.loads(job.stdout.readline() or sys.exit("the server did not start"))["url"]
            server = Server(url, model, psutil.Process(job.pid).children() or [psutil.Process(job.pid)])
            server.complete("Hello", 8)
            yield server
        finally:
            job.terminate()


def memory(args: argparse.Namespace) -> None:
    """What is resident after eight replies, mapped weights included."""

    def resident(ranks: int) -> list[float]:
        with serve(args.model, ranks) as server:
            server.rate(16, 0)
            return [rank.memory_info().rss / 1e6 for rank in server.ranks]

    [alone] = resident(1)
    print(
        f"memory: one process {alone:.0f} MB;",
        ", ".join(f"a rank {it:.0f} MB ({it / alone:.0%})" for it in resident(2)),
    )


def predicted(model: str, ranks: int, tokens: int) -> float:
    flags = ["--machine", f"count={ranks}", "--clients", str(len(TOPICS)), "--depth", str(10 + tokens // 2), "-t", "1"]
    return json.loads(subprocess.check_output([FRIT, "plan", model, *flags, "--json"]))["tokens_per_second"]


def throughput(args: argparse.Namespace) -> None:
    with serve(args.model, 1) as one, serve(args.model, 2) as two:
        measured = [(one.rate(args.tokens, round), two.rate(args.tokens, round)) for round in range(args.rounds)]
    plans = [(predicted(args.model, 1, args.tokens), predicted(args.model, 2, args.tokens)) for _ in range(3)]
    for name, pairs in {"measured": measured, "planned": plans}.items():
        alone, both = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratios = sorted(b / a for a, b in pairs)
        spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"{name}: one rank {alone:.1f} tokens a second, two {both:.1f}, a ratio of {spread}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("suites", nargs="+", choices=["memory", "throughput"])
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for suite in arguments.suites:
        {"memory": memory, "throughput": throughput}[suite](arguments)
