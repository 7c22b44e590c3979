"""Real chat templates give the bytes that `transformers` gives, or an error."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import pytest
from binary import FRIT
from tokenizers import Tokenizer, models
from transformers.utils.chat_template_utils import render_jinja_template

TEMPLATES = sorted((Path(os.environ["LLAMA_CPP"]) / "models/templates").glob("*.jinja"))
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

Json = dict[str, Any]


def tool(name: str, description: str, **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def turn(role: str, content: object, **fields: object) -> Json:
    return {"role": role, "content": content, **fields}


def call(number: int, name: str, **arguments: object) -> Json:
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number: int, name: str, content: str) -> Json:
    return turn("tool", content, name=name, tool_call_id=f"call0000{number}")


WEATHER = tool(
    "get_weather",
    "Today's weather & the <b>forecast</b>",
    city={"type": "string", "description": 'A city, such as "Zürich"'},
    unit={"type": "string", "enum": ["°C", "°F"], "description": "The unit", "default": "°C"},
)
SEARCH = tool(
    "search",
    "Search the web",
    terms={"type": "array", "items": {"type": "string"}, "description": "Words"},
    sites={"type": "array", "description": "Anything"},
    cutoff={"type": "number", "description": "The least score", "minimum": 1e-7, "default": 2.0},
    exact={"type": "boolean", "description": "Whole words", "default": False},
    page={"type": ["integer", "null"], "description": "Which page", "default": None},
    where={"type": "object", "description": "A place", "properties": {"z": {"type": "number"}}},
)
PLAIN_LISTS = tool(
    "add_rows",
    "Add rows.\n\nNone is checked.\n",
    rows={"type": "array", "items": {"type": "number"}, "description": "The rows"},
    items={"type": "array", "description": "Anything"},
)
SYSTEM, QUESTION = turn("system", "Be brief."), turn("user", "What's the weather in Zürich?")
ZURICH = call(1, "get_weather", city="Zürich", unit="°C")
NESTED = {"z": 1e16, "a": [None, True, "it's\u00a0\u200d\n", '"é"']}
EVERY_TYPE = call(2, "search", terms=["a<b", "日本"], cutoff=1e-7, exact=True, page=None, where=NESTED)
CALLED = [QUESTION, turn("assistant", "", tool_calls=[ZURICH]), result(1, "get_weather", '{"degrees": 21.5}')]
THOUGHT = [
    QUESTION,
    turn("assistant", "Sunny.", reasoning_content="Look outside.\n"),
    turn("user", "And tomorrow?"),
    turn("assistant", "<think>\nGuess.\n</think>\n\nRain."),
    turn("user", "Sure?"),
]

CONVERSATIONS: dict[str, Json] = {
    "a system turn and a tool call": {"messages": [SYSTEM, *CALLED], "tools": [WEATHER]},
    "one question": {"messages": [turn("user", "  Grüße, 世界 🙂 <a href='x'>\r\n\ttab \n")]},
    "parallel calls": {
        "messages": [
            QUESTION,
            turn("assistant", "Let me see.", tool_calls=[ZURICH, EVERY_TYPE]),
            result(1, "get_weather", "21 °C"),
            result(2, "search", "<none>"),
            turn("assistant", "It's 21 °C."),
            turn("user", "Thanks"),
        ],
        "tools": [WEATHER, SEARCH],
    },
    "a call without content": {
        "messages": [QUESTION, turn("assistant", None, tool_calls=[EVERY_TYPE]), result(2, "search", "[]")],
        "tools": [SEARCH],
    },
    "content in parts": {
        "messages": [turn("user", [{"type": "text", "text": "One"}, {"type": "text", "text": "two"}])]
    },
    "arguments of every type": {
        "messages": [SYSTEM, QUESTION, turn("assistant", "", tool_calls=[EVERY_TYPE]), result(2, "search", "a\n\nb\n")],
        "tools": [WEATHER, SEARCH],
    },
    "tools before any call": {"messages": [QUESTION], "tools": [WEATHER, PLAIN_LISTS]},
    "thinking on": {"messages": [SYSTEM, *THOUGHT], "enable_thinking": True, "thinking": True},
    "thinking off": {"messages": THOUGHT, "enable_thinking": False, "thinking": False},
}


def plain(message: Json) -> Json:
    """A template sees null content, and parts of text, as one string."""
    content = message["content"] or ""
    return {**message, "content": content if isinstance(content, str) else "\n".join(part["text"] for part in content)}


def theirs(template: Path, conversation: Json) -> str | None:
    variables = {name: value for name, value in conversation.items() if name != "messages"}
    try:
        prompts, _ = render_jinja_template(
            [[plain(message) for message in conversation["messages"]]],
            chat_template=template.read_text(encoding="utf-8"),
            add_generation_prompt=True,
            **TOKENS,
            **variables,
        )
    except Exception:  # noqa: BLE001 (a template may raise anything)
        return None
    return str(prompts[0])


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_templates_agree_or_fail(name: str, tmp_path: Path) -> None:
    Tokenizer(models.BPE()).save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(TOKENS))
    (tmp_path / "chat.json").write_text(json.dumps(CONVERSATIONS[name]))
    same, different, errors = [], {}, {}
    for template in TEMPLATES:
        if (expected := theirs(template, CONVERSATIONS[name])) is None:
            continue
        (tmp_path / "chat_template.jinja").write_bytes(template.read_bytes())
        command = [FRIT, "chat", str(tmp_path), "--conversation", str(tmp_path / "chat.json"), "--show-prompt"]
        run = subprocess.run(command, capture_output=True, check=False)
        ours = run.stdout.decode()
        if run.returncode:
            assert run.returncode == 1, run.stderr
            errors[template.stem] = run.stderr.decode()
        # The second rendering is for a template that shows the time.
        elif ours == expected or ours == theirs(template, CONVERSATIONS[name]):
            same.append(template.stem)
        else:
            start = max(len(os.path.commonprefix([ours, expected])) - 40, 0)
            different[template.stem] = (ours[start : start + 120], expected[start : start + 120])
    print(f"{name}: {len(same)} the same, different: {different}, errors: {errors}")
    assert not different
    assert len(same) >= max(0.95 * (len(same) + len(errors)), 20), errors
