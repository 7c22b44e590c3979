"""`frit serve` through OpenAI's official client, and its page in Chromium."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import openai
import pydantic
import pytest
from binary import FRIT
from playwright.sync_api import Page, expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATES = Path(os.environ["LLAMA_CPP"]) / "models/templates"
KEY = "sesame"
WIDTH = 32
HELLO: Any = [{"role": "user", "content": "hello"}]
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
TOOLS: Any = [
    {"type": "function", "function": {"name": name, "parameters": CITY | {"additionalProperties": False}}}
    for name in ["weather", "time"]
]


def save(folder: Path, config: dict[str, Any], shapes: dict[str, tuple[int, ...]], template: str = "") -> None:
    """A model of one random layer, whose tokens are bytes."""
    words = Tokenizer(models.BPE({it: id for id, it in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    words.pre_tokenizer, words.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    words.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    words.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    folder.mkdir()
    words.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>", "chat_template": template}))
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}
    (folder / "config.json").write_text(json.dumps(config | sizes | {"vocab_size": 262}))
    random = np.random.default_rng(0)
    weights = {name: random.normal(float("norm.w" in name.lower()), 0.2, shape) for name, shape in shapes.items()}
    save_file({name: values.astype(np.float32) for name, values in weights.items()}, folder / "model.safetensors")


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder, square = tmp_path_factory.mktemp("models"), (WIDTH, WIDTH)
    layer = [f"self_attn.{it}_proj" for it in "qkvo"] + [f"mlp.{it}_proj" for it in ["gate", "up", "down"]]
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    llama = {f"model.layers.0.{it}.weight": square for it in layer} | {f"model.{it}.weight": (WIDTH,) for it in norms}
    llama |= {"model.embed_tokens.weight": (262, WIDTH), "lm_head.weight": (262, WIDTH)}
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "max_position_embeddings": 100_000}
    template = (TEMPLATES / "Qwen-Qwen3-0.6B.jinja").read_text()
    save(folder / "tiny", config, llama, template)
    save(folder / "thinker", config, llama, template + "{{ '<think>\\n' }}")

    dense = [f"attention.self.{it}" for it in ["query", "key", "value"]]
    dense += [f"{it}.dense" for it in ["attention.output", "intermediate", "output"]]
    bert: dict[str, tuple[int, ...]] = {f"encoder.layer.0.{it}.weight": square for it in dense}
    for norm in ["embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"]:
        bert[f"{norm}.LayerNorm.weight"] = (WIDTH,)
    bert |= {name.replace("weight", "bias"): (WIDTH,) for name in bert}
    for table, rows in {"word": 262, "position": 64, "token_type": 2}.items():
        bert[f"embeddings.{table}_embeddings.weight"] = (rows, WIDTH)
    config = {"model_type": "bert", "architectures": ["BertModel"], "max_position_embeddings": 64}
    save(folder / "embedder", config, bert)
    return folder


@contextmanager
def serve(folder: Path, arguments: str) -> Iterator[tuple[openai.OpenAI, subprocess.Popen[str]]]:
    """The client checks every reply against its types."""
    command = [FRIT, "serve", *arguments.split(), "--port", "0", "--api-key-env", "KEY", "--json", "-t", "1"]
    pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"KEY": KEY}, text=True, **pipes) as server:
        try:
            assert server.stdout and server.stderr
            url = json.loads(server.stdout.readline() or pytest.fail(server.stderr.read()))["url"]
            assert url.startswith("http://127.0.0.1:")
            yield (
                openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0, _strict_response_validation=True),
                server,
            )
        finally:
            server.kill()


@pytest.fixture(scope="module")
def client(folder: Path) -> Iterator[openai.OpenAI]:
    with serve(folder, "tiny thinker ./embedder --kv f32 --context 90000 --max-batch 8") as (client, _):
        yield client


def frit(folder: Path, *arguments: str) -> Any:
    return json.loads(subprocess.run([FRIT, *arguments, "--json"], cwd=folder, capture_output=True, check=True).stdout)


def metrics(client: openai.OpenAI, name: str) -> list[float]:
    families = text_string_to_metric_families(client.get(str(client.base_url.join("/metrics")), cast_to=str))
    return [sample.value for family in families for sample in family.samples if sample.name == name]


def test_models_have_the_names_they_were_given(client: openai.OpenAI) -> None:
    assert [model.id for model in client.models.list()] == ["tiny", "thinker", "./embedder"]
    assert client.models.retrieve("./embedder").id == "./embedder"


def test_a_chat_is_the_commands_and_its_stream_joins_to_it(client: openai.OpenAI, folder: Path) -> None:
    request: Any = {"model": "tiny", "messages": HELLO, "max_completion_tokens": 24, "temperature": 1, "seed": 5}
    request |= {"n": 2, "logprobs": True, "top_logprobs": 3}
    whole = client.chat.completions.create(**request)
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        stream.until_done()
        streamed = stream.current_completion_snapshot
    for seed, choice, other in zip("56", whole.choices, streamed.choices, strict=True):
        alone = frit(folder, "chat", "tiny", "hello", "--kv=f32", "--max-tokens=24", "--temperature=1", "--seed", seed)
        assert choice.message.content == other.message.content == alone["text"]
        assert (choice.finish_reason, choice.logprobs) == (other.finish_reason, other.logprobs)
        assert (
            bytes(byte for it in choice.logprobs.content for byte in it.bytes).decode(errors="replace") == alone["text"]
        )
    assert streamed.usage and whole.usage.total_tokens == streamed.usage.total_tokens


def test_completions(client: openai.OpenAI) -> None:
    request: Any = {"model": "tiny", "prompt": ["a", "b"], "logprobs": 2, "extra_body": {"regex": "[a-z]{5}"}}
    whole = client.completions.create(**request)
    # The client's type for a chunk wants a finish reason, which OpenAI's own chunks lack too.
    lenient = openai.OpenAI(base_url=client.base_url, api_key=KEY)
    chunks = [chunk.choices[0] for chunk in lenient.completions.create(**request, stream=True)]
    for index, choice in enumerate(whole.choices):
        assert re.fullmatch("[a-z]{5}", choice.text) and choice.logprobs.tokens == list(choice.text)
        assert "".join(chunk.text for chunk in chunks if chunk.index == index) == choice.text


def test_sixteen_clients_get_what_they_get_alone(client: openai.OpenAI) -> None:
    def ask(seed: int) -> str:
        reply = client.completions.create(model="tiny", prompt="ab" * seed, max_tokens=40, temperature=1, seed=seed)
        return reply.choices[0].text

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(1, 17))) == [ask(seed) for seed in range(1, 17)]
    assert sum(metrics(client, "frit_generated_tokens_total")) >= 32


def test_a_reply_is_parsed_into_a_class(client: openai.OpenAI) -> None:
    class Verdict(pydantic.BaseModel):
        colour: Literal["red", "green"]
        is_ripe: bool

    reply = client.chat.completions.parse(
        model="tiny", messages=HELLO, response_format=Verdict, reasoning_effort="none"
    )
    assert isinstance(reply.choices[0].message.parsed, Verdict)


def test_a_tool_is_called_and_answered(client: openai.OpenAI) -> None:
    request: Any = {"model": "tiny", "tools": TOOLS, "reasoning_effort": "none", "max_tokens": 300}
    one: Any = request | {"messages": HELLO, "parallel_tool_calls": False}
    for tool in TOOLS:
        named = {"type": "function", "function": {"name": tool["function"]["name"]}}
        allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
        for tool_choice in [named, allowed]:
            choice = client.chat.completions.create(**one, tool_choice=tool_choice).choices[0]
            (call,) = choice.message.tool_calls
            assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
            assert call.function.name == tool["function"]["name"]
            assert json.loads(call.function.arguments)["city"] in ["Oslo", "Lima"]

    chunks = [it.choices[0] for it in client.chat.completions.create(**one, tool_choice="required", stream=True)]
    assert [call.index for chunk in chunks for call in chunk.delta.tool_calls or []] == [0]
    assert chunks[-1].finish_reason == "tool_calls"

    answer = {"role": "tool", "tool_call_id": call.id, "content": [{"type": "text", "text": "noon"}]}
    reply = client.chat.completions.create(**request, messages=[*HELLO, choice.message, answer], tool_choice="none")
    assert reply.choices[0].message.tool_calls is None and reply.usage.prompt_tokens_details.cached_tokens > 0


def test_thinking_has_its_own_field(client: openai.OpenAI) -> None:
    request: Any = {"model": "thinker", "messages": HELLO, "max_tokens": 4, "logit_bias": {"64": 100}}
    message = client.chat.completions.create(**request).choices[0].message
    assert (message.reasoning_content, message.content) == ("aaaa", "")
    deltas = [chunk.choices[0].delta for chunk in client.chat.completions.create(**request, stream=True)]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == "aaaa"


def test_embeddings_are_the_commands(client: openai.OpenAI, folder: Path) -> None:
    texts = ["a cat", "dogs"]
    wanted = np.float32(frit(folder, "embed", "embedder", *texts))
    encoding: Any
    for encoding in [openai.omit, "float"]:
        lenient = openai.OpenAI(base_url=client.base_url, api_key=KEY)
        reply = lenient.embeddings.create(model="./embedder", input=texts, encoding_format=encoding)
        np.testing.assert_array_equal(np.float32([item.embedding for item in reply.data]), wanted)
        assert reply.usage.prompt_tokens == 9


def test_errors_become_the_clients_exceptions(client: openai.OpenAI) -> None:
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(model="absent", messages=HELLO)
    with pytest.raises(openai.PermissionDeniedError):
        client.models.list(extra_headers={"Origin": "https://other.example"})
    with pytest.raises(openai.BadRequestError, match="90001.*90000") as refusal:
        client.completions.create(model="tiny", prompt=[1] * 90_001, stream=True)
    assert refusal.value.code == "context_length_exceeded"
    with pytest.raises(openai.APIStatusError, match="413"):
        client.completions.create(model="tiny", prompt="a" * 30_000_000)


def test_a_prompt_that_only_the_caches_limit_keeps_out_is_too_large(folder: Path) -> None:
    with serve(folder, "tiny --cache-memory 2MB") as (client, _):
        for tokens, status in [(100_000, 413), (100_001, 400)]:
            with pytest.raises(openai.APIStatusError, match=f"{tokens} tokens.*--cache-memory of 2000000") as refusal:
                client.completions.create(model="tiny", prompt=[1] * tokens)
            assert (refusal.value.status_code, refusal.value.code) == (status, "context_length_exceeded")


def test_a_draft_and_a_saved_prompt_save_work_and_leave_the_text(client: openai.OpenAI, folder: Path) -> None:
    rules = "Be brief. " * 20
    frit(folder, "bake", "tiny", "--quant=q4_0", "-o", "draft.frit")
    frit(folder, "save-prompt", "tiny", "--kv=f32", "--system", rules, "-o", "rules.prompt")
    request: Any = {"model": "tiny", "messages": [{"role": "system", "content": rules}, *HELLO], "max_tokens": 40}
    plain = client.chat.completions.create(**request, extra_body={"speculate": False})
    accepted = []
    for flags in ["--restore rules.prompt", "--draft draft.frit", "--restore rules.prompt --draft draft.frit"]:
        with serve(folder, f"tiny --kv f32 {flags}") as (helped, _):
            reply = helped.chat.completions.create(**request)
            assert reply.choices[0].message == plain.choices[0].message
            assert (reply.usage.prompt_tokens_details.cached_tokens >= len(rules)) == ("--restore" in flags)
            accepted += metrics(helped, "frit_accepted_tokens_total")
    by_lookup_alone, *with_a_draft = accepted
    assert by_lookup_alone < min(with_a_draft)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_reply_finish(folder: Path, stop: signal.Signals) -> None:
    with serve(folder, "tiny --cache-memory 2MB --no-speculate") as (client, server):
        stream = client.chat.completions.create(
            model="tiny", messages=HELLO, max_tokens=3000, logit_bias={"64": 100}, stream=True
        )
        server.send_signal(stop)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == "a" * 3000
        assert server.wait(10) == 0
        assert server.stderr and "not 100000, to fit a --cache-memory of 2.00 MB" in server.stderr.read()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("tiny tiny", "twice"),
        ("tiny --api-key-env FRIT_NO_SUCH_VARIABLE", "holds no key"),
        ("tiny --allow-origin example.com", "https://example.com"),
        ("embedder --draft tiny", "language model"),
        ("tiny --restore absent.frit", "absent.frit"),
    ],
)
def test_a_server_that_cannot_start_says_why(folder: Path, arguments: str, cause: str) -> None:
    command = [FRIT, "serve", *arguments.split(), "--port", "0"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1 and cause in result.stderr


@pytest.fixture
def page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or pytest.fail("chromium is not installed")
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def test_the_page(client: openai.OpenAI, page: Page) -> None:
    complaints: list[str] = []
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("console", lambda message: complaints.append(message.text))
    requests: list[Any] = []

    def ask(question: str, **steering: Any) -> None:
        """The page sends no settings, so those that steer a random model are added on the way."""

        def steer(route: Any) -> None:
            requests.append(route.request.post_data_json)
            route.continue_(post_data=json.dumps(requests[-1] | steering))

        page.route("**/chat/completions", steer, times=1)
        page.get_by_label("Message").fill(question)
        page.keyboard.press("Enter")

    page.goto(str(client.base_url.join("/")))
    for key, problem in [("wrong", "That key is wrong."), (KEY, "")]:
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert", include_hidden=True)).to_have_text(problem)
    expect(page.locator("option")).to_have_text(["tiny", "thinker"])

    markup = "<img src=x onerror=alert(1)><b>é</b>"
    ask("<i>hello</i>", regex=re.sub(r"[()]", r"\\\g<0>", markup), reasoning_effort="none")
    expect(page.locator(".answer")).to_have_text(markup)
    expect(page.locator(".speed")).to_have_text(re.compile(r"\d+ tokens · [\d.]+ tokens/s"))
    assert page.locator("main :is(img, b, i)").count() == 0
    expect(page.get_by_role("button", name="Send")).to_be_visible()

    page.get_by_label("Model").select_option("thinker")
    ask("go on", logit_bias={"64": 100}, speculate=False)
    expect(page.locator(".thinking").last).to_contain_text("aaaa")
    assert [message["content"] for message in requests[-1]["messages"]] == ["<i>hello</i>", markup, "go on"]
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("button", name="Send")).to_be_visible()

    ask("again", top_p=7)
    expect(page.get_by_role("alert")).to_contain_text("top")
    expect(page.get_by_label("Message")).to_have_value("again")
    assert not any(metrics(client, "frit_queued_replies"))
    page.get_by_role("button", name="New chat").click()
    expect(page.locator("article")).to_have_count(0)
    assert [text for text in complaints if not re.search("status of 40[01]", text)] == []
