"""Time frit beside ONNX Runtime on the same ONNX files, in interleaved rounds.

    cargo build --release
    "$(bench/setup.sh onnx)" bench/compare_onnx.py speed size start

Each suite prints a Markdown table of medians. Less is better, so the ratio is ONNX Runtime's figure over frit's.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from harness import FRIT, Comparison, Figures, cached, interleave, measure_process, run
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

MODELS = ["minilm-1x16", "minilm-1x128", "minilm-16x128", "resnet50", "vit"]
CLASSIFIERS = {"resnet50": "microsoft/resnet-50", "vit": "google/vit-base-patch16-224"}
REPEATS = 15
# Run as a program of its own. What Python and the imports take is measured first, and left out.
FIRST_RESULT = """
import json, re, sys, time, onnxruntime, safetensors.numpy
memory = lambda field: int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
inputs, options = safetensors.numpy.load_file(sys.argv[2]), onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
held, began = memory("VmRSS"), time.perf_counter()
onnxruntime.InferenceSession(sys.argv[1], options).run(None, inputs)
seconds, peak = time.perf_counter() - began, memory("VmHWM")
print(json.dumps({"seconds": seconds, "peak MB": (peak - held) * 1024 / 1e6}))
"""


@dataclass
class Work:
    source: Path
    baked: Path
    inputs: Path
    outputs: Path


def export(checkpoint: str, out: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model, picture = AutoModelForImageClassification.from_pretrained(checkpoint).eval(), torch.zeros(1, 3, 224, 224)
    torch.onnx.export(model, (picture,), out, input_names=["pixels"], output_names=["logits"], dynamo=False)


def model_and_inputs(name: str) -> tuple[Path, dict[str, np.ndarray]]:
    random = np.random.default_rng(1)
    if name in CLASSIFIERS:
        pixels = random.standard_normal((1, 3, 224, 224), np.float32)
        return cached(f"{name}.onnx", lambda out: export(CLASSIFIERS[name], out)), {"pixels": pixels}
    batch, tokens = map(int, name.partition("-")[2].split("x"))
    ids = random.integers(2000, 30000, (batch, tokens))
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return Path(source), {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


@contextmanager
def prepared(name: str, profile: str) -> Iterator[Work]:
    source, inputs = model_and_inputs(name)
    with tempfile.TemporaryDirectory() as folder:
        work = Work(source, *(Path(folder, file) for file in ("model.frit", "in.safetensors", "out.safetensors")))
        save_file(inputs, work.inputs)
        run(FRIT, "bake", source, "-o", work.baked, "--opt", profile)
        yield work


def show(name: str, comparison: Comparison) -> None:
    for test, (theirs, ours, ratio) in comparison.items():
        print(f"| {name} | {test} | {theirs:.4g} | {ours:.4g} | {1 / ratio:.2f} |", flush=True)


def race(name: str, profile: str, args: argparse.Namespace) -> None:
    options, results = onnxruntime.SessionOptions(), {}
    options.intra_op_num_threads = args.threads
    with prepared(name, profile) as work:

        def theirs() -> Figures:
            # The session ends with its round, since its threads spin while they wait.
            session, inputs, times = onnxruntime.InferenceSession(work.source, options), load_file(work.inputs), []
            first = session.get_outputs()[0].name
            for _ in range(1 + REPEATS):
                began = time.perf_counter()
                results[first] = session.run([first], inputs)[0]
                times.append(time.perf_counter() - began)
            return {"ms": 1000 * statistics.median(times[1:])}

        def ours() -> Figures:
            report = run(FRIT, "bench", work.baked, "-i", work.inputs, "-r", REPEATS, "-t", args.threads, "--json")
            return {"ms": json.loads(report)[0]["milliseconds"]}

        comparison = interleave(args.rounds, theirs, ours)
        run(FRIT, "run", work.baked, "-i", work.inputs, "-o", work.outputs)
        for output, wanted in results.items():
            found = load_file(work.outputs)[output]
            cosines = (wanted * found).sum(-1) / np.linalg.norm(wanted, axis=-1) / np.linalg.norm(found, axis=-1)
            show(f"{name}, {profile}, cosine {cosines.mean():.5f}, least {cosines.min():.5f}", comparison)


def speed(args: argparse.Namespace) -> None:
    for name in args.models or MODELS:
        race(name, "exact", args)


def size(args: argparse.Namespace) -> None:
    """frit's 8-bit weights against ONNX Runtime's floats."""
    for name in args.models or MODELS[:3]:
        race(name, "size", args)


def start(args: argparse.Namespace) -> None:
    """To the first result, with the files in the page cache. frit's figures are those of its whole process."""

    def compare(work: Work) -> Comparison:
        theirs = [sys.executable, "-c", FIRST_RESULT, work.source, work.inputs, args.threads]
        ours = [FRIT, "run", work.baked, "-i", work.inputs, "-o", work.outputs, "-t", args.threads]
        return interleave(args.rounds, lambda: json.loads(run(*theirs)), lambda: measure_process(*ours))

    for name in args.models or [MODELS[0], *CLASSIFIERS]:
        with prepared(name, "exact") as work:
            show(name, compare(work))


def main() -> None:
    suites = {suite.__name__: suite for suite in (speed, size, start)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--models", nargs="+", help="in place of the suite's own")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    print("| Model | Test | ONNX Runtime | frit | Ratio |\n|---|---|--:|--:|--:|")
    for name in args.suites:
        suites[name](args)


if __name__ == "__main__":
    main()
