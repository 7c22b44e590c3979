"""Error against bytes: llama.cpp's quantized files beside frit's bakes to a budget.

    "$(bench/setup.sh)" bench/quality.py smol-135m --imatrix-text CALIBRATION --texts TEXT... --sizes 70MB 90.9MB

Prints a Markdown table, and with --plot draws docs/quality.svg from the first text. The error is the mean KL
divergence from the F16 model over the second halves of eight pieces of 512 tokens, as llama-perplexity takes it.
Files are kept between runs: delete the `*.frit` among them after changing the quantizer.
"""

import argparse
import re
from pathlib import Path

import numpy as np
from cache_error import log_probabilities
from chart import plot
from compare import CHECKPOINTS, fitted, gguf, llama
from harness import ROOT, cached, run

TYPES = "IQ3_S Q3_K_M IQ4_XS Q4_K_M Q5_K_M Q6_K"
PIECES, TOKENS = 8, 512


def perplexity(model: Path, text: Path, *flags: object) -> str:
    return run(llama("perplexity"), "-m", model, "-f", text, "-c", TOKENS, "--chunks", PIECES, *flags)


def reference(model: str, text: Path) -> Path:
    """The F16 model's predictions, in llama-perplexity's file."""
    source = gguf(f"{model}:F16")
    return cached(f"{model}-{text.stem}.kld", lambda out: perplexity(source, text, "--kl-divergence-base", out))


def their_error(file: Path, base: Path, text: Path) -> float:
    def measure(out: Path) -> None:
        out.write_text(perplexity(file, text, "--kl-divergence-base", base, "--kl-divergence"))

    return float(re.findall(r"Mean\s+KLD:\s+(\S+)", cached(f"{file.stem}-{text.stem}.txt", measure).read_text())[0])


def our_error(file: Path, base: Path) -> float:
    """A row of the reference is a step and a least value as floats, then a 16-bit count of steps for each token."""
    tokens, vocabulary, pieces = np.fromfile(base, np.int32, 3, offset=8).tolist()
    ids = np.fromfile(base, np.int32, pieces * tokens, offset=20).reshape(pieces, 1, tokens)
    rows = np.memmap(base, np.uint16, "r", offset=20 + ids.nbytes).reshape(pieces, tokens // 2 - 1, -1)
    errors = []
    for piece, stored in zip(ids, rows, strict=True):
        header = stored[:, :4].copy().view(np.float32)
        wanted = header[:, :1] * stored[:, 4 : 4 + vocabulary] + header[:, 1:]
        found = log_probabilities(str(file), piece.astype(np.int64), "f16")[0, :-1]
        # Smaller probabilities were cut off when they were stored.
        errors.append(np.where(wanted > -16, np.exp(wanted) * (wanted - found), 0).sum(-1).mean())
    return float(np.mean(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=CHECKPOINTS)
    parser.add_argument("--imatrix-text", type=Path, required=True, help="what llama.cpp calibrates on")
    parser.add_argument("--texts", type=Path, nargs="+", required=True, help="what both are measured on")
    parser.add_argument("--types", nargs="+", default=TYPES.split(), help="llama.cpp's types")
    parser.add_argument("--sizes", nargs="+", required=True, help="frit's budgets")
    parser.add_argument("--plot", action="store_true")
    args = parser.parse_args()
    source, bases = gguf(f"{args.model}:F16"), [reference(args.model, text) for text in args.texts]
    flags = ["-m", source, "-f", args.imatrix_text, "--chunks", PIECES, "-o"]
    cached(f"{args.model}-imatrix.gguf", lambda out: run(llama("imatrix"), *flags, out))
    points: dict[str, list[tuple[str, float, float]]] = {"frit": [], "llama.cpp with an imatrix": []}

    def show(engine: str, name: str, file: Path, errors: list[float]) -> None:
        points[engine].append((name, file.stat().st_size / 1e6, errors[0]))
        figures = " | ".join(f"{error:.4f}" for error in errors)
        print(f"| {name or engine} | {file.stat().st_size / 1e6:.1f} | {figures} |", flush=True)

    print(f"| File | MB | {' | '.join(text.stem for text in args.texts)} |\n|---|--:|{'--:|' * len(bases)}")
    for kind in args.types:
        file = gguf(f"{args.model}:{kind}+imatrix")
        errors = [their_error(file, base, text) for base, text in zip(bases, args.texts, strict=True)]
        show("llama.cpp with an imatrix", kind, file, errors)
    for file in (fitted(args.model, size) for size in args.sizes):
        show("frit", "", file, [our_error(file, base) for base in bases])
    if args.plot:
        (ROOT / "docs/quality.svg").write_text(plot(f"{args.model}: KL divergence against file size", points))


if __name__ == "__main__":
    main()
