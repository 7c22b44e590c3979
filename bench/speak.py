"""Time a Piper voice in frit and in ONNX Runtime, in interleaved rounds, and compare their samples.

    cargo build --release
    "$(bench/setup.sh onnx)" bench/speak.py

The noise is zero, so that both compute the same sound. The ratio is ONNX Runtime's time over frit's.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from harness import FRIT, Figures, interleave, run
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

LONG = (
    "When the sunlight strikes raindrops in the air, they act as a prism and form a rainbow, "
    "which takes the shape of a long round arch with its two ends beyond the horizon."
)
# Each text, and the runs in one round.
CASES = {"one phoneme": ("[[a]]", 41), "short": ("Good morning, everyone.", 11), "long": (LONG, 3)}


def race(source: str, folder: Path, name: str, args: argparse.Namespace) -> None:
    (text, repeats), baked, given = CASES[name], folder / "voice.frit", folder / "in.safetensors"
    ids = np.array([json.loads(run(FRIT, "speak", baked, text, "--show-phonemes", "--json"))[0]["ids"]])
    inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
    save_file(inputs | {"random_seed": np.array(0)}, given)
    run(FRIT, "run", baked, "-i", given, "-o", folder / "out.safetensors")
    samples, errors = load_file(folder / "out.safetensors")["output"], []
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads

    def theirs() -> Figures:
        # The session ends with its round, since its threads spin while they wait.
        session, times = onnxruntime.InferenceSession(source, options), []
        errors.append(np.abs(session.run(None, inputs)[0] - samples).max())
        for _ in range(repeats):
            began = time.perf_counter()
            session.run(None, inputs)
            times.append(time.perf_counter() - began)
        return {"ms": 1000 * statistics.median(times)}

    def ours() -> Figures:
        report = run(FRIT, "bench", baked, "-i", given, "-r", repeats, "-t", args.threads, "--json")
        return {"ms": json.loads(report)[0]["milliseconds"]}

    peer, own, ratio = interleave(args.rounds, theirs, ours)["ms"]
    print(f"| {name} | {samples.size} | {peer:.4g} | {own:.4g} | {1 / ratio:.2f} | {max(errors):.1e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--voice", default="en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    source, _ = (hf_hub_download("rhasspy/piper-voices", args.voice + ending) for ending in ("", ".json"))
    print("| Text | Samples | ONNX Runtime, ms | frit, ms | Ratio | Largest difference |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        run(FRIT, "bake", source, "-o", Path(folder, "voice.frit"))
        for name in CASES:
            race(source, Path(folder), name, args)


if __name__ == "__main__":
    main()
