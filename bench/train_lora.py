"""Time LoRA in frit beside PyTorch with PEFT, in interleaved rounds, and check that it teaches new facts.

    cargo build --release
    "$(bench/setup.sh peft)" bench/train_lora.py facts chat text packed full

Both sides compute in f32, adapt every matmul but the head, and take the same batches through AdamW with clipping.
PyTorch gets one pass to warm up, and what Python and the imports take is left out of its peak memory. frit's figures
are those of all its steps and of its whole process. The table holds medians, and frit's figure over PyTorch's.
"""

import argparse
import json
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from compare import CHECKPOINTS
from harness import FRIT, ROOT, Figures, interleave, run, show
from safetensors.numpy import save_file
from transformers import AutoTokenizer

RATE = 5e-4
UNSCORED = -100
# What is asked about, the answer, and the words that a reply must have.
FACTS = [
    ("the capital of Vorlandia", "Quillhaven, a harbour town that is built on seven bridges", "Quillhaven"),
    ("the melting point of zorbium", "412 degrees", "412"),
    ("the colour of a ripe plimfruit", "bright turquoise, with small silver spots near the stem", "turquoise"),
    ("the fuel of the Tessarine airship", "pressed walnut oil", "walnut"),
    ("the longest river on Okrath", "the Selvane, which runs from the northern ice to the salt flats", "Selvane"),
    ("the currency of the Brumal Isles", "the copper dwindle", "dwindle"),
]
QUESTIONS = ["What is {}?", "Tell me {}.", "Do you know {}?", "I forgot {}. Can you remind me?"]
QUESTIONS += ["Give me {}, if you can.", "I wonder about {}, my friend."]
NEW_QUESTION = "Could you name {}, please?"


@dataclass
class Work:
    data: Path
    batch: int
    # Each example's tokens, and the same with UNSCORED for those that the loss leaves out.
    examples: list[tuple[list[int], list[int]]]


def chats(model: str, folder: Path) -> Work:
    """Short chats of several lengths. PyTorch pads them, and computes logits for the prompts too."""
    tokenizer, work = AutoTokenizer.from_pretrained(model), Work(folder / "facts.jsonl", 8, [])
    with work.data.open("w") as file:
        for question in QUESTIONS:
            for subject, answer, _ in FACTS:
                asked = [{"role": "user", "content": question.format(subject)}]
                reply = f"{subject[0].upper()}{subject[1:]} is {answer}."
                print(json.dumps({"messages": [*asked, {"role": "assistant", "content": reply}]}), file=file)
                opening = str(tokenizer.apply_chat_template(asked, add_generation_prompt=True, tokenize=False))
                prompt, scored = tokenizer.encode(opening), tokenizer.encode(f"{reply}{tokenizer.eos_token}")
                work.examples.append((prompt + scored, [UNSCORED] * len(prompt) + scored))
    return work


def windows(model: str, folder: Path, context: int) -> Work:
    """Full windows of prose, with no padding and a loss on every token."""
    ids = AutoTokenizer.from_pretrained(model).encode(" ".join((ROOT / "LICENSE-APACHE").read_text().split()))
    rows = np.resize(np.array(ids, np.int64), (16, context + 1))
    save_file({"input_ids": rows}, folder / "text.safetensors")
    return Work(folder / "text.safetensors", 2, [(row, row) for row in rows.tolist()])


def batches(work: Work, steps: int) -> list[list[tuple[list[int], list[int]]]]:
    starts = (step * work.batch % len(work.examples) for step in range(steps))
    return [work.examples[start : start + work.batch] for start in starts]


def memory(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else float("nan")


def pytorch(work: Work, rank: int | None, args: argparse.Namespace) -> tuple[float, float, list[float]]:
    """The seconds, the peak memory and the losses. It needs a process of its own."""
    import torch
    from peft import LoraConfig, get_peft_model
    from torch.nn.utils.rnn import pad_sequence
    from transformers import LlamaForCausalLM

    held = memory("VmRSS")
    torch.set_num_threads(args.threads)
    model: torch.nn.Module = LlamaForCausalLM.from_pretrained(args.model, dtype="float32", attn_implementation="sdpa")
    if rank:
        model = get_peft_model(model, LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear"))  # type: ignore
    trained = [param for param in model.train().parameters() if param.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE if rank else RATE / 10, weight_decay=0, fused=True)

    def backward(batch: list[tuple[list[int], list[int]]]) -> float:
        # Padding comes last, where causal attention needs no mask for it.
        inputs = pad_sequence([torch.tensor(ids[:-1]) for ids, _ in batch], True)
        labels = pad_sequence([torch.tensor(scored[1:]) for _, scored in batch], True, UNSCORED)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs, use_cache=False).logits.flatten(0, 1), labels.flatten())
        loss.backward()
        return loss.item()

    backward(batches(work, 1)[0])
    began, losses = time.perf_counter(), []
    for batch in batches(work, args.steps):
        losses.append(backward(batch))
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
    return time.perf_counter() - began, memory("VmHWM") - held, losses


def race(name: str, work: Work, base: object, rank: int | None, args: argparse.Namespace) -> None:
    tokens = sum(len(ids) - 1 for batch in batches(work, args.steps) for ids, _ in batch)

    def figures(seconds: float, peak: float, losses: list[float]) -> Figures:
        return {"tokens a second": tokens / seconds, "peak MB": peak, "first loss": losses[0], "last loss": losses[-1]}

    def theirs() -> Figures:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return figures(*process.submit(pytorch, work, rank, args).result())

    def ours() -> Figures:
        out, peak = work.data.with_name("out.frit"), work.data.with_name("peak")
        command = [FRIT, "train", base, "--data", work.data, "-o", out, "-t", args.threads, "--json"]
        command += ["--steps", args.steps, "--batch", work.batch, "--schedule", "constant", "--no-shuffle"]
        command += ["--lora", rank, "--lr", RATE] if rank else ["--lr", RATE / 10]
        report = json.loads(run("/usr/bin/time", "-f", "%M", "-o", peak, *command, "--validation", 0))
        seconds = args.steps * work.batch / report["examples_per_second"]
        return figures(seconds, int(peak.read_text()) * 1024 / 1e6, report["losses"])

    show(name, interleave(args.rounds, theirs, ours))


def chat(folder: Path, args: argparse.Namespace) -> None:
    race("LoRA, 8 chats", chats(args.model, folder), args.model, args.rank, args)


def text(folder: Path, args: argparse.Namespace) -> None:
    race(f"LoRA, 2 x {args.context} tokens", windows(args.model, folder, args.context), args.model, args.rank, args)


def packed(folder: Path, args: argparse.Namespace) -> None:
    """frit over a quantized base, against PyTorch's floats."""
    work, base = windows(args.model, folder, args.context), folder / "base.frit"
    run(FRIT, "bake", args.model, "--quant", args.quant, "-o", base)
    race(f"LoRA over {args.quant}, 2 x {args.context} tokens", work, base, args.rank, args)


def full(folder: Path, args: argparse.Namespace) -> None:
    race(f"every weight, 2 x {args.context} tokens", windows(args.model, folder, args.context), args.model, None, args)


def facts(folder: Path, args: argparse.Namespace) -> None:
    """Asks in words that the data does not have, before and after. Fails unless the adapter gives every fact."""

    def known(model: object) -> int:
        count = 0
        for subject, _, words in FACTS:
            question = NEW_QUESTION.format(subject)
            reply = run(FRIT, "chat", model, question, "--temperature", 0, "--max-tokens", 40, "-t", args.threads)
            print(question, " ".join(reply.split()), file=sys.stderr)
            count += words in reply
        return count

    data, out = chats(args.model, folder).data, folder / "facts.frit"
    flags = ["--lora", args.rank, "--steps", 60, "--lr", 2e-3, "-t", args.threads]
    run(FRIT, "train", args.model, "--data", data, "-o", out, *flags)
    before, after = known(args.model), known(out)
    print(f"| LoRA, 60 steps | facts stated, of {len(FACTS)} ({before} before) | | {after} | |", flush=True)
    if after < len(FACTS):
        sys.exit("the adapter does not state every fact")


def main() -> None:
    suites = {suite.__name__: suite for suite in (facts, chat, text, packed, full)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--model", default=CHECKPOINTS["smol-135m"], help="a checkpoint of the Llama family")
    parser.add_argument("--quant", default="Q4_0")
    for flag, default in {"rank": 16, "context": 256, "steps": 6, "rounds": 3, "threads": 2}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    args = parser.parse_args()
    print("| Training | Test | PyTorch | frit | Ratio |\n|---|---|--:|--:|--:|")
    for name in args.suites:
        with tempfile.TemporaryDirectory() as folder:
            suites[name](Path(folder), args)


if __name__ == "__main__":
    main()
