"""Calls as `transformers` renders them with real templates pass the constraint, parse back and render again."""

import json
import os
import re
import subprocess
from pathlib import Path

from binary import FRIT
from test_templates import QUESTION, TEMPLATES, TOKENS, WEATHER, Json, call, tool, turn
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.utils.chat_template_utils import render_jinja_template

TYPES = {"terms": "array", "cutoff": "number", "exact": "boolean", "page": "integer", "where": "object"}
TOOLS = [
    WEATHER,
    tool("search", "Search", **{name: {"type": kind, "description": name} for name, kind in TYPES.items()}),
]
CALLS = [
    call(1, "get_weather", city='Zü<rich> "7"', unit="°C"),
    call(2, "search", terms=["a<b", "日本"], cutoff=0.5, exact=True, page=3, where={"z": 1}),
]
CONTROL = re.compile(r"<[|｜][^<>\s]+[|｜]>|\[[A-Z_]{4,}\]|</s>")
ENDS = ["</s>", "<|eom_id|>", "<|call|>", "<|calls|>", "<|tool_response>", "<|END_OF_TURN_TOKEN|>"]
NEEDED = ["Hermes-3", "Qwen2.5", "Qwen3-0.6B", "Qwen3-Coder", "Qwen3.5", "GLM-4.6", "GLM-4.7", "Llama-3.1", "Mistral"]
REFUSALS = ["transformers renders no call", "has no place for tools", "cannot parse tool calls", "the chat template: "]


def render(source: str, *turns: Json) -> str:
    prompts, _ = render_jinja_template(
        [[QUESTION, *turns]], chat_template=source, tools=TOOLS, add_generation_prompt=not turns, **TOKENS
    )
    return str(prompts[0])


def reply(source: str, calls: list[Json]) -> tuple[str, list[str]]:
    """What a model writes to make `calls`, and the texts that end its turn."""
    question = QUESTION["content"]
    prompt, answer, called = (
        render(source, *turns).rsplit(question)[-1]
        for turns in ([], [turn("assistant", "Answer")], [turn("assistant", "", tool_calls=calls)])
    )
    start = re.sub(r"<[^>]*$", "", os.path.commonprefix([prompt, called]))
    text = called[len(start) :]
    # A template may drop from an earlier turn the thinking that its prompt opens or closes.
    if tag := re.search(r"<(/?)([\w:]*think[\w:]*)>\s*$", prompt):
        close = f"</{tag[2]}>"
        text = ("" if tag[1] else close) + text.split(close)[-1]
    elif prompt.endswith("<|START_THINKING|>"):
        text = "<|END_THINKING|>" + text.split("<|END_THINKING|>")[-1]
    return text, ENDS + answer.split("Answer")[-1].split()[:1]


def round_trip(template: Path, replay: str, folder: Path) -> str | None:
    """The reason why the template's calls do not come back, if they do not."""
    source = template.read_text(encoding="utf-8")
    for calls in (CALLS, CALLS[:1], None):
        if calls is None:
            return "transformers renders no call"
        try:
            text, ends = reply(source, calls)
        except Exception:  # noqa: BLE001, S112 (a template may raise anything)
            continue
        if all(each["function"]["name"] in text for each in calls):
            break
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(sorted({*CONTROL.findall(source + text), *ends}))
    files = {
        "tokenizer.json": tokenizer.to_str(),
        "tokenizer_config.json": json.dumps(TOKENS),
        "generation_config.json": json.dumps({"eos_token_id": [tokenizer.token_to_id(end) for end in ends]}),
        "chat_template.jinja": source,
    }
    conversation = {"messages": [QUESTION], "tools": TOOLS}
    case = {"files": files, "conversation": conversation, "ids": tokenizer.encode(text + "</s>").ids}
    run = subprocess.run([replay], input=json.dumps(case), capture_output=True, text=True, check=True)
    for message in json.loads(run.stdout):
        if "error" in message:
            return str(message["error"])
        functions = [each["function"] for each in message["tool_calls"]]
        parsed = [{**function, "arguments": json.loads(function["arguments"])} for function in functions]
        assert parsed == [each["function"] for each in calls], template.stem
        if message["content"]:
            return f"stray text: {message['content']}"

    results = [turn("tool", "Done", tool_call_id=each["id"]) for each in message["tool_calls"]]
    files["chat.json"] = json.dumps({"messages": [QUESTION, message, *results], "tools": TOOLS})
    for name, contents in files.items():
        (folder / name).write_text(contents, encoding="utf-8")
    command = [FRIT, "chat", str(folder), "--conversation", str(folder / "chat.json"), "--show-prompt"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if "rich" in run.stdout.rsplit(QUESTION["content"])[-1] else f"not rendered again: {run.stderr}"


def test_calls_round_trip(tmp_path: Path) -> None:
    build = ["cargo", "build", "--workspace", "--example", "replay", "--message-format", "json"]
    messages = subprocess.run(build, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    replay = next(path for line in messages if (path := json.loads(line).get("executable")))
    failures = {path.stem: why for path in TEMPLATES if (why := round_trip(path, replay, tmp_path))}
    print(f"{len(TEMPLATES) - len(failures)} of {len(TEMPLATES)} round-trip", json.dumps(failures, indent=1))
    assert not {name: why for name, why in failures.items() if not any(refusal in why for refusal in REFUSALS)}
    assert not [name for name in failures if any(family in name for family in NEEDED)]
    assert len(TEMPLATES) - len(failures) >= len(TEMPLATES) / 2
