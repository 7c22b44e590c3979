"""A real Piper voice: its ids against piper-tts, and its sound against ONNX Runtime."""

import json
import os
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest
from binary import FRIT
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from safetensors.numpy import load_file, save_file

NAME = "en_US-ljspeech-medium"
# piper-tts carries a later espeak-ng than most systems do. These words are the same in both.
TEXTS = [
    "Hello, world! Is Dr. Smith here? Yes; at 3:30, with $1,000.50: really.",
    'He said "stop." Then left... Maybe (maybe not) e.g. this — or that… good?! Fine',
    "A title\n\nIts first line\nand its second.\n\nIs it true?\n\nNo.\nlower case, too.",
    'The U.S.A. is big. "Yes," she said. Wait - no -- fine',
    "Cats , dogs , , birds ! ? Fish ;eggs :ham",
    "one,two。Three、five！Six",
    "Pets, e.g., cats…and dogs in the U.S.; birds.",
    "But, is it? And, $ <b> &amp;",
    "-v de --help",
    "Say [[ bˈætmæn ]] not [[bɹˈuːs]]",
    "Café naïve, 42%",
]


def frit(*arguments: object, text: str = "") -> str:
    online = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    command = [FRIT, *map(str, arguments)]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", env=online, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def baked(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("voice") / "voice.frit"
    frit("bake", NAME, "-o", path)
    return path


@pytest.fixture(scope="module")
def piper(baked: Path) -> PiperVoice:
    """From the files that baking has fetched."""
    return PiperVoice.load(hf_hub_download("rhasspy/piper-voices", f"en/en_US/ljspeech/medium/{NAME}.onnx"))


@pytest.mark.parametrize("text", TEXTS)
def test_ids(baked: Path, piper: PiperVoice, text: str) -> None:
    sentences, wanted = json.loads(frit("speak", baked, "--show-phonemes", "--json", text=text)), piper.phonemize(text)
    assert [sentence["phonemes"] for sentence in sentences] == ["".join(phonemes) for phonemes in wanted]
    assert [sentence["ids"] for sentence in sentences] == [piper.phonemes_to_ids(phonemes) for phonemes in wanted]


@pytest.mark.parametrize("phonemes", ["a", "hˈaɪ", "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ."])
def test_samples(baked: Path, piper: PiperVoice, phonemes: str, tmp_path: Path) -> None:
    ids, scales = np.array([piper.phonemes_to_ids(list(phonemes))]), np.array([0, 1, 0], np.float32)
    inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}
    save_file(inputs | {"random_seed": np.array(0)}, tmp_path / "in.safetensors")
    frit("run", baked, "-i", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors")
    found = load_file(tmp_path / "out.safetensors")["output"]
    np.testing.assert_allclose(found, piper.session.run(None, inputs)[0], rtol=0, atol=1e-3)


def test_wav(piper: PiperVoice, tmp_path: Path) -> None:
    text, quiet = "Good morning. Shall we begin?", SynthesisConfig(None, 0.8, 0, 0, normalize_audio=False)
    frit("speak", NAME, text, "-o", tmp_path / "out.wav", "--noise", 0, "--speed", 1.25)
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert (file.getframerate(), file.getnchannels()) == (22050, 1)
        found = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
    wanted = np.concatenate([chunk.audio_float_array for chunk in piper.synthesize(text, quiet)])
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-3)
