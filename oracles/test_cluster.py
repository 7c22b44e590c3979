"""frit under Open MPI, against one process. `$FRIT` must be built with the feature `mpi`, and network namespaces need root."""

import json
import os
import signal
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import decoders
import numpy as np
import psutil
import pytest
import transformers
from binary import EXAMPLES, FRIT
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from tokenizers.decoders import Fuse

# Ranks may outnumber the cores, and talk only through memory or the loopback.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
HERE = ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
WORDS = [f"w{number}" for number in range(90)]


def command(ranks, *arguments):
    return [*([*MPIRUN, *HERE, "-n", str(ranks)] if ranks > 1 else []), *map(str, [FRIT, *arguments, "-t", 1])]


def succeed(words, text=""):
    done = subprocess.run(words, input=text, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A baked model with attention, one that is recurrent too, and some tokens."""
    folder = tmp_path_factory.mktemp("cluster")
    words = Tokenizer(models.WordLevel({word: id for id, word in enumerate(WORDS)}, unk_token="w0"))
    words.pre_tokenizer, words.decoder = pre_tokenizers.Whitespace(), Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }} w1 {% endfor %}"
    for name, family in {"attention": "llama-linear", "recurrent": "qwen3.5-biases"}.items():
        decoders.make(decoders.MODELS[family] | {"eos_token_id": None}).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
        succeed(command(1, "bake", folder / name, "-o", folder / f"{name}.frit"))
    save_file({"input_ids": np.random.default_rng(0).integers(0, len(WORDS), (12, 40))}, folder / "ids.safetensors")
    return folder


def replies(model):
    return [
        "generate",
        model,
        "w5 w6 w7",
        "w8",
        "w9 w9",
        "--max-tokens",
        20,
        "--logprobs",
        3,
        "--temperature",
        1,
        "--seed",
        1,
    ]


@pytest.mark.parametrize("kind", ["attention", "recurrent"])
def test_ranks_give_the_bits_of_one_process(files, kind, tmp_path):
    def results(ranks):
        model, out = files / f"{kind}.frit", tmp_path / "logits.safetensors"
        succeed(command(ranks, "run", model, "-i", files / "ids.safetensors", "-o", out, "--chunk", 16))
        return out.read_bytes(), succeed(command(ranks, *replies(model)))

    alone = results(1)
    assert len(alone[1].splitlines()) == 3
    assert results(2) == alone and results(3) == alone


def test_rank_0_holds_the_conversation(files):
    chat = ["chat", files / "attention.frit", "--max-tokens", 5, "--json", "--split", "memory"]
    alone = succeed(command(1, *chat), "w3 w4\nw5\n")
    assert len(alone.splitlines()) == 2 and succeed(command(2, *chat), "w3 w4\nw5\n") == alone


def test_ranks_with_different_files_refuse(files):
    first, second = (command(1, "generate", files / f"{kind}.frit", "w5") for kind in ("attention", "recurrent"))
    words = [*MPIRUN, *HERE, "-n", "1", *first, ":", "-n", "1", *second]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1 and "the ranks differ in the model's hash" in done.stderr, done.stderr


def test_collectives():
    assert succeed([*MPIRUN, *HERE, "-n", "3", EXAMPLES / "collectives"]).splitlines() == [
        "sum: f32[2] [3.0, 3.0]",
        "greatest: i64[] [2.0]",
        "all: [u8[0] [], u8[1] [7.0], u8[2] [7.0, 7.0]]",
        "told: f32[2] [2.0, 1.0]",
        "count: i32[] [3.0]",
    ]


@contextmanager
def running(words):
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as job:
        try:
            yield job
        finally:
            job.terminate()


def kill_rank(job, rank):
    """The job must then fail within ten seconds, and leave no rank behind."""
    ranks = {int(it.environ()["OMPI_COMM_WORLD_RANK"]): it for it in psutil.Process(job.pid).children()}
    ranks[rank].send_signal(signal.SIGKILL)
    assert job.wait(10) != 0
    assert all(not it.is_running() or it.status() == psutil.STATUS_ZOMBIE for it in ranks.values())


def test_a_server_answers_many_clients_until_a_rank_is_killed(files):
    def texts(job):
        url = json.loads(job.stdout.readline())["url"]

        def ask(word):
            body = {"model": str(files / "recurrent.frit"), "prompt": word, "max_tokens": 30, "temperature": 0}
            request = urllib.request.Request(
                f"{url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
                return json.load(reply)["choices"][0]["text"]

        with ThreadPoolExecutor(8) as clients:
            return list(clients.map(ask, WORDS[2:18]))

    serve = ["serve", files / "recurrent.frit", "--port", 0, "--json"]
    with running(command(1, *serve)) as alone, running(command(2, *serve)) as job:
        wanted = texts(alone)
        assert len(set(wanted)) > 8 and texts(job) == wanted
        kill_rank(job, 1)


def training(files, out, steps):
    data = ["--data", files / "ids.safetensors", "--batch", 4, "--lr", 1e-3, "--validation", 0.25]
    return ["train", files / "attention", *data, "--steps", steps, "-o", out, "--json"]


def losses(report):
    return report["losses"] + [it["loss"] for it in report["validation"]]


def test_two_ranks_learn_as_one_process_does(files, tmp_path):
    alone, both = (json.loads(succeed(command(ranks, *training(files, tmp_path / "out.frit", 20)))) for ranks in (1, 2))
    assert alone["losses"][-1] < 0.9 * alone["losses"][0]
    np.testing.assert_allclose(losses(both), losses(alone), rtol=0, atol=1e-5)


def test_training_resumes_after_a_rank_is_killed(files, tmp_path):
    train = command(2, *training(files, tmp_path / "out.frit", 60), "--checkpoint-every", 10)
    unbroken, weights = json.loads(succeed(train)), (tmp_path / "out.frit").read_bytes()
    with running(train) as job:
        while not (tmp_path / "out.frit.checkpoint").exists():
            assert job.poll() is None
            time.sleep(0.005)
        kill_rank(job, 1)
    resumed = json.loads(succeed(train))
    assert 10 <= resumed["resumed_at"] < 60 and losses(resumed) == losses(unbroken)
    assert (tmp_path / "out.frit").read_bytes() == weights


@pytest.fixture
def hosts() -> Iterator[list[str]]:
    """Two network namespaces with a cable between them and no other way out, as 192.0.2.1 and 192.0.2.2."""
    names = [f"frit-{os.getpid()}-{number}" for number in (1, 2)]
    try:
        for name in names:
            succeed(["ip", "netns", "add", name])
        succeed(
            ["ip", "-n", names[0], "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", names[1]]
        )
        for number, name in enumerate(names, 1):
            for setting in (f"address add 192.0.2.{number}/24 dev wire", "link set wire up", "link set lo up"):
                succeed(["ip", "-n", name, *setting.split()])
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_ranks_on_separate_hosts(files, hosts, tmp_path):
    # It stands in for ssh. With a name of its own, the second host shares no memory with the first.
    login = tmp_path / "login"
    login.write_text(f'#!/bin/sh\nshift\nexec ip netns exec {hosts[1]} unshare --uts sh -c "hostname second; $*"\n')
    login.chmod(0o755)
    settings = {"plm_rsh_agent": login, "btl": "self,tcp", "btl_tcp_if_include": "wire", "oob_tcp_if_include": "wire"}
    launch = ["ip", "netns", "exec", hosts[0], *MPIRUN, "--host", "192.0.2.1,192.0.2.2", "-n", "2"]
    launch += [word for name, value in settings.items() for word in ("--mca", name, str(value))]

    def received():
        [link] = json.loads(succeed(["ip", "-n", hosts[1], "-json", "-stats", "link", "show", "wire"]))
        return link["stats64"]["rx"]["bytes"]

    generate = command(1, *replies(files / "recurrent.frit"))
    assert succeed([*launch, *generate]) == succeed(generate)

    # The hidden states of all tokens must have crossed the cable.
    before, outs = received(), [tmp_path / "alone.safetensors", tmp_path / "both.safetensors"]
    for prefix, out in zip([[], launch], outs, strict=True):
        succeed([*prefix, *command(1, "run", files / "attention.frit", "-i", files / "ids.safetensors", "-o", out)])
    width = json.loads((files / "attention/config.json").read_text())["hidden_size"]
    assert outs[0].read_bytes() == outs[1].read_bytes() and received() - before > 12 * 40 * width * 4
