"""Check frit's Whisper against `transformers`, and time it beside CTranslate2.

    cargo build --release
    python bench/transcribe.py tokens borders speed

It needs espeak-ng and sox, and the packages torch, transformers, ctranslate2 and faster-whisper.
"""

import argparse
import difflib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import FRIT
from speech import RATE, SENTENCES, save, say, story, words

TINY, BASE = "openai/whisper-tiny", "openai/whisper-base"


def transcribe(model: str | Path, audio: Path, *flags: object) -> dict[str, Any]:
    command = [FRIT, "transcribe", model, audio, "--json", *flags]
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def bake(model: str, out: Path, *flags: str) -> Path:
    subprocess.run([FRIT, "bake", model, "-o", str(out), *flags], check=True, capture_output=True)
    return out


def tokens(work: Path, options: argparse.Namespace) -> None:
    """Greedy tokens on ten sentences, with the language detected."""
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    for name in options.models:
        model, processor = WhisperForConditionalGeneration.from_pretrained(name), WhisperProcessor.from_pretrained(name)
        baked, same = bake(name, work / "exact.frit"), 0
        for samples in map(say, SENTENCES):
            features = processor(samples / 32768, sampling_rate=RATE, return_tensors="pt").input_features
            # The encoder runs once, for the language and for the text.
            written = model.generate(encoder_outputs=model.get_encoder()(features), task="transcribe")[0].tolist()
            theirs = [token for token in written if token < model.config.eos_token_id]
            ours = transcribe(baked, save(work / "sentence.wav", samples), "--no-timestamps", "-t", options.threads)
            if [segment["ids"] for segment in ours["segments"]] == [theirs]:
                same += 1
            else:
                print(f"frit: {ours['text']}\ntransformers: {processor.decode(theirs)}")
        print(f"{name}: {same} of {len(SENTENCES)} sentences have the same tokens")


def borders(work: Path, options: argparse.Namespace) -> None:
    """Five minutes without a break. A word that is lost or repeated is a deletion or an insertion."""
    sentences, samples = story(300)
    said = words(" ".join(sentences))
    for name in options.models:
        heard = transcribe(name, save(work / "story.wav", samples), "--quant", "q8_0", "-t", options.threads)
        written, counts = words(heard["text"]), {"delete": 0, "insert": 0, "replace": 0}
        for kind, start, end, first, last in difflib.SequenceMatcher(None, said, written, autojunk=False).get_opcodes():
            if kind != "equal":
                counts[kind] += max(end - start, last - first)
                print(f"  word {start}: '{' '.join(said[start:end])}' is '{' '.join(written[first:last])}'")
        print(
            f"{name}: of {len(said)} words, {counts['delete']} lost, {counts['insert']} added, {counts['replace']} misheard"
        )


def timed(run: Callable[[], str]) -> tuple[float, str]:
    began = time.perf_counter()
    text = run()
    return time.perf_counter() - began, text


def speed(work: Path, options: argparse.Namespace) -> None:
    """whisper-base in 8 bits, from samples to text, with timestamps, in English, and with no second tries."""
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import WhisperModel

    converted = TransformersConverter(BASE, copy_files=["tokenizer.json"]).convert(
        str(work / "ct2"), quantization="int8"
    )
    peer = WhisperModel(converted, device="cpu", compute_type="int8", cpu_threads=options.threads)
    baked, nothing = bake(BASE, work / "q8.frit", "--quant", "q8_0"), save(work / "nothing.wav", np.zeros(RATE // 10))

    def ours(audio: Path, beams: int) -> str:
        return transcribe(baked, audio, "--language", "en", "--beams", beams, "-t", options.threads)["text"]

    def theirs(samples: np.ndarray, beams: int) -> str:
        sound = (samples / 32768).astype(np.float32)
        segments, _ = peer.transcribe(sound, "en", beam_size=beams, temperature=0, condition_on_previous_text=False)
        return "".join(segment.text for segment in segments)

    print("| Audio | Beams | frit, s | CTranslate2, s | Ratio | Words of each |\n|---|---|---|---|---|---|")
    sentence, passage = say(SENTENCES[0]), story(48)[1]
    theirs(sentence, 1)
    for samples, beams in [(sentence, 1), (passage, 1), (passage, 5)]:
        # Silence takes only the time to start frit and open the model, which the peer has behind it.
        audio = save(work / "audio.wav", samples)
        runs = [partial(ours, nothing, beams), partial(ours, audio, beams), partial(theirs, samples, beams)]
        rounds = [[timed(run) for run in runs] for _ in range(options.rounds)]
        opening, frit, other = (statistics.median(seconds for seconds, _ in column) for column in zip(*rounds))
        figures = f"{frit - opening:.2f} | {other:.2f} | {other / (frit - opening):.2f}"
        counts = ", ".join(str(len(words(text))) for _, text in rounds[0][1:])
        print(f"| {len(samples) / RATE:.0f} s | {beams} | {figures} | {counts} |", flush=True)


def main() -> None:
    suites = {suite.__name__: suite for suite in (tokens, borders, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--models", nargs="+", default=[TINY, BASE], help="for tokens and borders")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        for name in options.suites:
            suites[name](Path(work), options)


if __name__ == "__main__":
    main()
