"""Time frit beside llama.cpp on the same GGUF files, in interleaved rounds.

    cargo build --release
    "$(bench/setup.sh)" bench/compare.py speed batch depth start encodings crowded

Each suite prints a Markdown table of medians. `speed` also draws docs/performance.svg.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chart import draw
from harness import FRIT, PEERS, ROOT, Comparison, Figures, cached, interleave, measure_process, run, show
from resample import resample

CHECKPOINTS = {f"smol-{size.lower()}": f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")}
MODELS = "smol-360m:Q4_0 smol-360m:Q8_0 qwen3-0.6b:Q4_K_M qwen35-0.8b:Q4_K_M smol-1.7b:Q4_K_M qwen35-4b:Q4_K_M"
ENCODINGS = (
    "F16 BF16 Q8_0 Q6_K Q5_K_S Q5_1 Q5_0 Q4_K_S Q4_1 Q4_0 IQ4_NL IQ4_XS Q3_K_S Q2_K Q2_0 Q1_0 TQ2_0 TQ1_0 "
    "IQ3_S IQ3_XXS+imatrix IQ2_S+imatrix IQ2_XS+imatrix IQ2_XXS+imatrix IQ1_M+imatrix IQ1_S+imatrix"
)


def llama(tool: str) -> Path:
    return PEERS / "llama/bin" / f"llama-{tool}"


def gguf(spec: str) -> Path:
    """The file for `MODEL:TYPE`. The smallest types need `+imatrix`, whose values do not affect speed."""
    model, _, kind = spec.partition(":")
    if model == "qwen3-0.6b" and kind not in ("F16", "Q4_K_M", "Q2_0", "Q1_0"):
        large, tiny = gguf(f"{model}:F16"), gguf(f"qwen3-tiny:{kind}")
        return cached(f"{model}-{kind}-resampled.gguf", lambda out: resample(large, tiny, out))
    maker, source = ROOT / "bench/make_gguf.py", CHECKPOINTS.get(model, model)

    def f16() -> Path:
        return cached(f"{model}-F16.gguf", lambda out: run(sys.executable, maker, source, out))

    def imatrix(out: Path) -> None:
        run(llama("imatrix"), "-m", f16(), "-f", ROOT / "LICENSE-APACHE", "--chunks", 1, "-o", out)

    def quantize(out: Path) -> None:
        name, _, calibrated = kind.partition("+")
        flags = ["--imatrix", cached(f"{model}-imatrix.gguf", imatrix)] if calibrated else []
        run(llama("quantize"), *flags, f16(), out, name)

    return f16() if kind == "F16" else cached(f"{model}-{kind}.gguf", quantize)


def fitted(model: str, size: str) -> Path:
    return cached(f"{model}-{size}.frit", lambda out: run(FRIT, "bake", CHECKPOINTS[model], "--size", size, "-o", out))


@contextmanager
def files(spec: str) -> Iterator[tuple[Path, Path]]:
    """The GGUF file, and its bake. With `@SIZE` after it, the checkpoint's bake to that budget."""
    spec, _, size = spec.partition("@")
    if size:
        yield gguf(spec), fitted(spec.partition(":")[0], size)
        return
    with tempfile.TemporaryDirectory() as folder:
        baked = Path(folder, "model.frit")
        run(FRIT, "bake", gguf(spec), "-o", baked)
        yield gguf(spec), baked


def frit_bench(*flags: object) -> Figures:
    return {row["test"]: row["tokens_per_second"] for row in json.loads(run(FRIT, "bench", *flags, "-r", 1, "--json"))}


def rates(spec: str, args: argparse.Namespace, prompt: int, generate: int, depth: int = 0) -> Comparison:
    """llama.cpp gets the better of flash attention on and off."""
    flags = ["-p", prompt, "-n", generate, "-d", depth, "-t", args.threads]
    with files(spec) as (source, baked):

        def theirs() -> Figures:
            best: Figures = {}
            for row in json.loads(run(llama("bench"), "-m", source, *flags, "-r", 1, "-fa", "0,1", "-o", "json")):
                test = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
                best[test] = max(best.get(test, 0), row["avg_ts"])
            return best

        return show(spec, interleave(args.rounds, theirs, lambda: frit_bench(baked, *flags)))


def speed(args: argparse.Namespace) -> None:
    specs = args.models or MODELS.split()
    results = {spec: rates(spec, args, *((128, 16) if "4b" in spec else (512, 128))) for spec in specs}
    if not args.models:
        ratios = {spec: [ratio for _, _, ratio in tests.values()] for spec, tests in results.items()}
        (ROOT / "docs/performance.svg").write_text(draw(ratios))


def depth(args: argparse.Namespace) -> None:
    for spec in args.models or ["qwen3-0.6b:Q4_K_M"]:
        rates(spec, args, 128, 32, 4096)


def encodings(args: argparse.Namespace) -> None:
    for spec in args.models or [f"qwen3-0.6b:{kind}" for kind in ENCODINGS.split()]:
        rates(spec, args, 64, 16)


def batch(args: argparse.Namespace) -> None:
    """Eight sequences decoded together, each after a prompt of 32 tokens."""
    with files("smol-360m:Q4_0") as (source, baked):

        def theirs() -> Figures:
            flags = ["-npp", 32, "-ntg", 64, "-npl", 8, "-c", 2048, "-t", args.threads, "--output-format", "jsonl"]
            lines = [run(llama("batched-bench"), "-m", source, *flags, "-fa", fa) for fa in ("off", "on")]
            return {"tg64": max(json.loads(line[line.index("{") :].splitlines()[0])["speed_tg"] for line in lines)}

        def ours() -> Figures:
            return frit_bench(baked, "-p", 0, "-n", 64, "-d", 32, "--batch", 8, "-t", args.threads)

        show("smol-360m:Q4_0, 8 sequences", interleave(args.rounds, theirs, ours))


def start(args: argparse.Namespace) -> None:
    """A whole process that reads a six-token prompt and gives one token, with the file in the page cache."""

    with files("smol-1.7b:Q4_K_M") as (source, baked):
        threads = ["-t", args.threads]
        theirs = [llama("bench"), "-m", source, "-p", 6, "-n", 0, "-r", 1, "--no-warmup", *threads]
        ours = [FRIT, "generate", baked, "Why is the sky blue?", "--max-tokens", 1, *threads]
        show(
            "smol-1.7b:Q4_K_M",
            interleave(args.rounds, lambda: measure_process(*theirs), lambda: measure_process(*ours)),
        )
        sizes = source.stat().st_size / 1e6, baked.stat().st_size / 1e6
        show("smol-1.7b:Q4_K_M", {"file MB": (*sizes, sizes[1] / sizes[0])})


def crowded(args: argparse.Namespace) -> None:
    """frit against itself. The first figure is its speed alone, with one thread a core."""
    with files("smol-360m:Q4_0") as (_, baked):

        def on(threads: int) -> Figures:
            return frit_bench(baked, "-p", 256, "-n", 64, "-t", threads)

        def beside_a_busy_process() -> Figures:
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
                try:
                    return on(args.threads)
                finally:
                    busy.kill()

        show("twice the threads", interleave(args.rounds, lambda: on(args.threads), lambda: on(2 * args.threads)))
        show("a busy process", interleave(args.rounds, lambda: on(args.threads), beside_a_busy_process))


def main() -> None:
    suites = {suite.__name__: suite for suite in (speed, depth, batch, start, encodings, crowded)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--models", nargs="+", metavar="MODEL:TYPE[@SIZE]", help="in place of the suite's own")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    print("| Model | Test | llama.cpp | frit | Ratio |\n|---|---|--:|--:|--:|")
    for name in args.suites:
        suites[name](args)


if __name__ == "__main__":
    main()
