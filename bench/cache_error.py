"""How far each type of attention cache moves a model's predictions.

    cache_error.py MODEL TEXT_FILE

Prints the mean KL divergence from a cache of f32, over the second halves of four sequences of 512 tokens.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import FRIT, run
from safetensors.numpy import load_file, save_file

SEQUENCES, TOKENS = 4, 512


def log_probabilities(model: str, ids: np.ndarray, cache: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        given, taken = f"{folder}/in.safetensors", f"{folder}/out.safetensors"
        save_file({"input_ids": ids}, given)
        run(FRIT, "run", model, "--kv", cache, "-i", given, "-o", taken)
        logits = load_file(taken)["logits"][:, TOKENS // 2 :].astype(np.float64)
    logits -= logits.max(-1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def main(model: str, text_file: str) -> None:
    text = Path(text_file).read_text()[: 8 * SEQUENCES * TOKENS]
    ids = json.loads(run(FRIT, "tokenize", model, "--json", "--", text))
    batch = np.array(ids[: SEQUENCES * TOKENS], dtype=np.int64).reshape(SEQUENCES, TOKENS)
    exact = log_probabilities(model, batch, "f32")
    for cache in ("f16", "q8"):
        divergence = (np.exp(exact) * (exact - log_probabilities(model, batch, cache))).sum(-1).mean()
        print(f"{cache}: {divergence:.2g}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
