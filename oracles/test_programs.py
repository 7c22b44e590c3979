"""Programs that the guest crate builds: the tour of every task, and wav2vec 2.0 against `transformers`."""

import json
import os
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import openai
import pytest
import torch
from binary import FRIT, frit, run, succeed
from safetensors.numpy import load_file, save_file
from transformers import AutoModelForCTC, AutoProcessor

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
WAV2VEC2 = "facebook/wav2vec2-base-960h"
ONLINE = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
RULES = "Answer in French."
SENTENCES = [
    "The kiln was still warm when we opened it.",
    "She ground the glass into a fine white powder.",
    "A thin blue line ran around the edge of the bowl.",
    "Bring the water to a boil and add the rice.",
    "The last train leaves a little after midnight.",
    "He wrote his name on the back of the letter.",
    "Nobody knew why the old clock had stopped.",
    "We walked along the river until it grew dark.",
    "Four hours of quiet work were enough.",
    "Please close the window before the rain comes.",
]


def online(*command: object) -> None:
    environment = ONLINE | {"FRIT": str(FRIT), "PYTHON": sys.executable}
    done = subprocess.run([str(it) for it in command], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def tour(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with `tour.frit`, which holds six of the tasks, and `ruled.json`, which chats with `chat.frit`."""
    folder = tmp_path_factory.mktemp("tour")
    build = 'source examples/wasm.sh; wasm_build --package frit-guest --example tour; cp $wasm_folder/examples/tour.wasm "$0"'
    succeed("bash", "-ec", build, folder)
    online(FRIT, "bake", CHAT, "--quant", "q8_0", "--no-measure", "-o", folder / "chat.frit")
    (folder / "rules.txt").write_text(RULES)
    (folder / "double.txt").write_text("frit graph 1 input x: f32[n] y = add(x, x) output y = y")
    table = np.random.default_rng(0).normal(size=(49152, 8)).astype(np.float32)
    save_file({"table": table}, folder / "table.safetensors")

    def entry(task: str) -> dict:
        rate = 8000 if task in ["speak", "transcribe"] else None
        return {"kind": "program", "task": task, "module": "tour.wasm", "rate": rate}

    own = {
        "functions": {"double": {"model": "double.txt"}, "step": {"model": "chat.frit"}},
        "weights": "table.safetensors",
        "tokenizer": "chat.frit",
        "entries": [entry(task) for task in ["run", "generate", "embed", "rerank", "speak", "transcribe"]],
    }
    beside = {"with": ["chat.frit"], "entries": [entry("chat")]}
    for name, description in [("tour", own), ("ruled", beside)]:
        files = {"package": 1, "files": {"tour.wasm": "tour.wasm", "rules.txt": "rules.txt"}}
        (folder / f"{name}.json").write_text(json.dumps(files | description))
    frit("bake", folder / "tour.json", "-o", folder / "tour.frit")
    return folder


def test_each_task_from_the_command_line(tour: Path) -> None:
    model, sampling = tour / "tour.frit", ["--max-tokens", 12, "--temperature", 0.9, "--seed", 5]
    assert frit("generate", model, "Once", *sampling) == frit("generate", tour / "chat.frit", "Once", *sampling)
    ruled = frit("chat", tour / "ruled.json", "Hello", *sampling)["text"]
    assert ruled == frit("chat", tour / "chat.frit", "Hello", "--system", RULES, *sampling)["text"]

    np.save(tour / "x.npy", np.array([1.5, -2], np.float32))
    frit("run", model, "-i", f"x={tour}/x.npy", "-o", tour / "y.safetensors")
    assert load_file(tour / "y.safetensors")["y"].tolist() == [3, -4]
    wrong = run(FRIT, "run", model, "-i", f"z={tour}/x.npy", "-o", tour / "y.safetensors")
    assert (wrong.returncode, wrong.stderr) == (1, "error: the program for 'run': the input 'x' is missing\n")

    texts, table = ["a cat", "the sea is wide", "cat"], load_file(tour / "table.safetensors")["table"]
    vectors = np.array([table[frit("tokenize", model, text)].sum(0) for text in texts])
    np.testing.assert_allclose(frit("embed", model, *texts), vectors, rtol=1e-5)
    np.testing.assert_allclose(frit("rerank", model, *texts), vectors[1:] @ vectors[0], rtol=1e-5)

    frit("speak", model, "the sea is wide", "-o", tour / "beeps.wav")
    assert frit("transcribe", model, tour / "beeps.wav")["text"] == "the sea is wide"


def test_each_route(tour: Path) -> None:
    command = [FRIT, "serve", "tour.frit", "ruled.json", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=tour, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
            asked = {"model": "tour.frit", "prompt": "One, two,", "max_tokens": 4, "temperature": 0}
            choices = client.completions.create(**asked, n=2).choices
            assert [(it.text, it.finish_reason) for it in choices] == [(" three, four,", "length")] * 2
            with pytest.raises(openai.BadRequestError, match="gives no logprobs"):
                client.completions.create(**asked, logprobs=1)

            asked = {"model": "ruled.json", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 6, "seed": 1}
            chunks = client.chat.completions.create(**asked, stream=True)
            streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
            assert streamed and streamed == client.chat.completions.create(**asked).choices[0].message.content

            assert len(client.embeddings.create(model="tour.frit", input=["a", "b"]).data[1].embedding) == 8
            sound = client.audio.speech.create(model="tour.frit", voice="alloy", input="a cat").read()
            assert client.audio.transcriptions.create(model="tour.frit", file=("a.wav", sound)).text == "a cat"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def spoken(tmp_path_factory: pytest.TempPathFactory):
    """A folder with the example's package, and a recording of each sentence at 16 kHz."""
    folder = tmp_path_factory.mktemp("wav2vec2")
    online("examples/wav2vec2/build", folder / "model.frit")
    for index, sentence in enumerate(SENTENCES):
        online(FRIT, "speak", "en_US-ljspeech-medium", sentence, "--noise", 0, "-o", folder / "said.wav")
        succeed("sox", "-D", folder / "said.wav", "-r", 16000, folder / f"{index}.wav")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def oracle(spoken: Path):
    """What `transformers` writes for some seconds of a recording."""
    online(sys.executable, "-c", f"import transformers; transformers.AutoProcessor.from_pretrained('{WAV2VEC2}')")
    processor, model = AutoProcessor.from_pretrained(WAV2VEC2), AutoModelForCTC.from_pretrained(WAV2VEC2).eval()

    def transcribe(path: Path, start: float = 0, end: float = 30) -> str:
        with wave.open(str(path)) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        inputs = processor(samples[round(start * 16000) : round(end * 16000)], sampling_rate=16000, return_tensors="pt")
        with torch.no_grad():
            return processor.batch_decode(model(**inputs).logits.argmax(-1))[0]

    return transcribe


def test_wav2vec2_writes_what_transformers_does(spoken: Path, oracle) -> None:
    for index, sentence in enumerate(SENTENCES):
        recording = spoken / f"{index}.wav"
        texts = [frit("transcribe", spoken / "model.frit", recording, *flags)["text"] for flags in [[], ["--beams", 8]]]
        assert texts == [oracle(recording)] * 2 == [sentence[:-1].upper()] * 2


def test_wav2vec2_cuts_a_long_recording_at_a_pause(spoken: Path, oracle) -> None:
    long = spoken / "long.wav"
    succeed("sox", *(spoken / f"{index}.wav" for index in [*range(10), 0, 1]), long)
    first, second = frit("transcribe", spoken / "model.frit", long)["segments"]
    assert first["end"] == second["start"] and 20 <= first["end"] <= 30
    assert [it["text"] for it in [first, second]] == [oracle(long, it["start"], it["end"]) for it in [first, second]]
    assert len(f"{first['text']} {second['text']}".split()) == len(" ".join(SENTENCES + SENTENCES[:2]).split())
