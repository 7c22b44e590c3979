"""Tiny random Whisper checkpoints write `transformers`' tokens, from the same samples."""

import json
import subprocess
import wave
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from binary import FRIT

RATE, SECONDS, TEXT = 16_000, 3, 200
END, START, EN, DE, FR, TRANSLATE, TRANSCRIBE, PREVIOUS, NO_SPEECH, NO_TIMESTAMPS, TIME = range(TEXT, TEXT + 11)
FRAMES = 50 * SECONDS
# Shorter than any loop that frit would break.
CONTEXT = 32


class Checkpoint:
    def __init__(self, folder: Path, bins: int, multilingual: bool) -> None:
        torch.manual_seed(bins)
        ids = {"bos_token_id": END, "eos_token_id": END, "pad_token_id": END, "decoder_start_token_id": START}
        config = transformers.WhisperConfig(
            vocab_size=TIME + FRAMES + 1, num_mel_bins=bins, d_model=64, max_source_positions=FRAMES,
            max_target_positions=CONTEXT, encoder_layers=2, encoder_attention_heads=2, encoder_ffn_dim=96,
            decoder_layers=2, decoder_attention_heads=4, decoder_ffn_dim=80, tie_word_embeddings=False,
            begin_suppress_tokens=None, **ids,
        )  # fmt: skip
        self.folder, self.model = folder, transformers.WhisperForConditionalGeneration(config).eval()
        with torch.no_grad():
            for name, parameter in self.model.named_parameters():
                parameter.normal_(float("norm.weight" in name), 0.1 if parameter.ndim != 2 else 0.25)
            # The end grows likelier with each position, and "no speech" is never likely.
            head, way = self.model.proj_out.weight, torch.nn.functional.normalize(torch.randn(64), dim=0)
            self.model.model.decoder.embed_positions.weight += 4 * (torch.arange(CONTEXT) - 8)[:, None].clamp(0) * way
            head[END], head[NO_SPEECH] = 1.5 * way, 0
        languages = {
            "lang_to_id": {"<|en|>": EN, "<|de|>": DE, "<|fr|>": FR},
            "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
        }
        self.model.generation_config = transformers.GenerationConfig(
            no_timestamps_token_id=NO_TIMESTAMPS, prev_sot_token_id=PREVIOUS, is_multilingual=multilingual,
            suppress_tokens=[*range(0, TEXT, 7), *range(START, NO_TIMESTAMPS)], max_initial_timestamp_index=10,
            begin_suppress_tokens=[*range(0, TEXT, 3), END], max_length=CONTEXT,
            **ids, **(languages if multilingual else {}),
        )  # fmt: skip
        self.model.save_pretrained(folder)
        self.extractor = transformers.WhisperFeatureExtractor(feature_size=bins, chunk_length=SECONDS)
        self.extractor.save_pretrained(folder)
        letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())[:26] + ["Ġ"]
        words = letters + [f"w{index}" for index in range(TEXT - len(letters))]
        self.tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({word: at for at, word in enumerate(words)}, []))
        self.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        self.tokenizer.decoder = tokenizers.decoders.ByteLevel()
        self.tokenizer.save(str(folder / "tokenizer.json"))

    def both(self, seed: int, flags: list[str], **options: Any) -> tuple[list[dict[str, Any]], list[int]]:
        """frit's segments of some seeded sound, and the tokens of `transformers`' first pass over it."""
        rng = np.random.default_rng(seed)
        # Every third one fills its window, so that both mirrored edges count.
        time = np.arange(RATE * SECONDS - 4321 * (seed % 3)) / RATE
        tones = sum(np.sin(rng.uniform(500, 40_000) * time + 300 * np.sin(rng.uniform(1, 9) * time)) for _ in range(3))
        samples = (6000 * tones + rng.normal(0, 30, len(time))).astype("<i2")
        with wave.open(str(self.folder / "sound.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
        command = [FRIT, "transcribe", str(self.folder), str(self.folder / "sound.wav"), "--kv", "f32", "-t", "1"]
        ours = json.loads(subprocess.run([*command, "--json", *flags], check=True, stdout=subprocess.PIPE).stdout)
        features = self.extractor(samples / 32768, sampling_rate=RATE, return_tensors="pt").input_features
        tokens = self.model.generate(features, force_unique_generate_call=True, **options)[0].tolist()
        assert tokens[-1] == END, "the reference ran out of context"
        return ours["segments"], [token for token in tokens[tokens.index(START) :] if not TEXT <= token < TIME]


@pytest.fixture(scope="module")
def multilingual(tmp_path_factory: pytest.TempPathFactory) -> Checkpoint:
    return Checkpoint(tmp_path_factory.mktemp("multilingual"), 80, True)


def check_text(checkpoint: Checkpoint, flags: list[str], **options: Any) -> None:
    pairs = [checkpoint.both(seed, ["--no-timestamps", *flags], **options) for seed in range(3)]
    theirs = [[token for token in tokens if token < TEXT] for _, tokens in pairs]
    assert any(theirs)
    assert [[token for segment in segments for token in segment["ids"]] for segments, _ in pairs] == theirs


@pytest.mark.parametrize("beams", [1, 4])
def test_the_language_is_detected_and_the_text_is_the_same(multilingual: Checkpoint, beams: int) -> None:
    check_text(multilingual, ["--beams", str(beams)], num_beams=beams, task="transcribe")


def test_a_translation_with_a_prompt(multilingual: Checkpoint) -> None:
    prompt = torch.tensor([PREVIOUS, *multilingual.tokenizer.encode(" 1+2").ids])
    flags = ["--language", "de", "--translate", "--prompt", "1+2"]
    check_text(multilingual, flags, language="de", task="translate", prompt_ids=prompt)


def test_an_english_model_with_128_bins(tmp_path: Path) -> None:
    check_text(Checkpoint(tmp_path, 128, False), [])


@pytest.mark.parametrize("beams", [1, 3])
def test_timestamps(multilingual: Checkpoint, beams: int) -> None:
    for seed in (0, 3, 6):
        options = {"return_timestamps": True, "num_beams": beams, "task": "transcribe"}
        segments, tokens = multilingual.both(seed, ["--beams", str(beams)], **options)
        stamps = [at for at, token in enumerate(tokens) if token >= TIME]
        closed = [[tokens[a] - TIME, *tokens[a + 1 : b], tokens[b] - TIME] for a, b in zip(stamps[::2], stamps[1::2])]
        ours = [[round(50 * it["start"]), *it["ids"], round(50 * it["end"])] for it in segments]
        assert closed and ours[: len(closed)] == closed
