"""Measure `frit serve` through OpenAI's official client, in interleaved rounds.

    cargo build --release
    pip install openai jsonschema psutil
    python bench/serve.py MODEL same throughput prefix lookup schemas soak

Each suite starts a server of its own. The exit status is 1 if a reply was wrong, or the soak's memory grew.
"""

import argparse
import json
import random
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import jsonschema
import openai
import psutil
from harness import FRIT

TOPICS = ["tides", "bread", "chess", "glaciers", "bees", "violins", "bridges", "comets"]
TOPICS += ["paper", "volcanoes", "maps", "clocks", "tea", "whales", "glass", "rivers"]
CODE = '''def summarize_orders(orders, tax_rate, discount_codes):
    """Return the total cost of the orders, grouped by customer."""
    totals = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        price = order["unit_price"] * order["quantity"]
        if order["code"] in discount_codes:
            price = price * (1 - discount_codes[order["code"]])
        if order["country"] != "US":
            price = price + order["shipping_fee"]
        customer = order["customer_name"].strip().lower()
        totals[customer] = totals.get(customer, 0) + price * (1 + tax_rate)
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    for customer, amount in ranked:
        print(f"{customer}: {amount:.2f}")
    return ranked
'''
EDIT = (
    f"Rename the function to total_orders. Reply with the whole code, and change nothing else.\n\n```python\n{CODE}```"
)
T = TypeVar("T")


@dataclass
class Reply:
    text: str
    tokens: int
    seconds: float


@dataclass
class Server:
    client: openai.OpenAI
    model: str
    process: psutil.Process

    def chat(self, question: str, **settings: Any) -> Reply:
        began, text = time.perf_counter(), ""
        messages: Any = [{"role": "user", "content": question}]
        request: Any = {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}} | settings
        for chunk in self.client.chat.completions.create(model=self.model, messages=messages, **request):
            text += "".join(choice.delta.content or "" for choice in chunk.choices)
        return Reply(text, chunk.usage.completion_tokens, time.perf_counter() - began)


@contextmanager
def serve(args: argparse.Namespace) -> Iterator[Server]:
    command = [FRIT, "serve", args.model, "--port", "0", "--json", *args.flags.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            url = json.loads(process.stdout.readline() or sys.exit("the server did not start"))["url"]
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
            server = Server(client, args.model, psutil.Process(process.pid))
            server.chat("Hello", max_tokens=8)
            yield server
        finally:
            process.kill()


def together(clients: int, work: Callable[[int], T], items: Iterable[int]) -> list[T]:
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(work, items))


def compare(what: str, pairs: list[tuple[float, float]]) -> None:
    """Prints the median of each side, and of the rounds' ratios."""
    a, b = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = sorted(y / x for x, y in pairs)
    print(
        f"{what}: {a:.1f} and {b:.1f}, a ratio of {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


def story(index: int) -> str:
    return f"Write a long story about {TOPICS[index % len(TOPICS)]}."


def same(server: Server, args: argparse.Namespace) -> bool:
    """Half of the clients are greedy, and half are seeded. The texts alone come from a server with an empty cache."""

    def ask(server: Server, index: int) -> str:
        question = "Be vivid. " * index + story(index)
        return server.chat(question, max_tokens=args.tokens, temperature=index % 2, seed=index).text

    crowded = together(16, lambda index: ask(server, index), range(16))
    with serve(args) as fresh:
        equal = sum(text == ask(fresh, index) for index, text in enumerate(crowded))
    print(f"same: {equal} of 16 clients at once got the text that they get alone")
    return equal == 16


def throughput(server: Server, args: argparse.Namespace) -> bool:
    """From the first request to the last token, so prompts count. Each round has new ones.

    Guessing is off, since a story that repeats itself would speed up only the lone client.
    """

    def rate(clients: int, round: int) -> float:
        def ask(index: int) -> int:
            question = f"{round}{clients}{index}. {story(index + round)}"
            return server.chat(question, max_tokens=args.tokens, extra_body={"speculate": False}).tokens

        began = time.perf_counter()
        return sum(together(clients, ask, range(clients))) / (time.perf_counter() - began)

    compare(
        "throughput, tokens/s of one client and of eight", [(rate(1, it), rate(8, it)) for it in range(args.rounds)]
    )
    return True


def prefix(server: Server, args: argparse.Namespace) -> bool:
    """Two prompts share their first tokens, and differ in the last eight."""

    def first_token(ids: list[int]) -> float:
        began = time.perf_counter()
        with server.client.completions.create(model=server.model, prompt=ids, max_tokens=1, stream=True) as stream:
            next(stream)
            return 1000 * (time.perf_counter() - began)

    pairs, tokens = [], random.Random(0)
    for _ in range(args.rounds):
        shared = tokens.choices(range(100, 250), k=args.prefix)
        cold, warm = (first_token(shared + tokens.choices(range(100, 250), k=8)) for _ in range(2))
        pairs.append((warm, cold))
    compare(f"prefix of {args.prefix} tokens, ms to the first token when repeated and when new", pairs)
    return True


def lookup(server: Server, args: argparse.Namespace) -> bool:
    """The prompt is cached for both sides, and they take turns to go first."""
    is_same = True
    for task, questions, tokens in [("editing", [EDIT], 256), ("free chat", [*map(story, range(16))], args.tokens)]:
        pairs = []
        for round in range(args.rounds):
            question = questions[round % len(questions)]
            server.chat(question, max_tokens=1)
            order = [False, True] if round % 2 else [True, False]
            replies = {on: server.chat(question, max_tokens=tokens, extra_body={"speculate": on}) for on in order}
            is_same &= replies[False].text == replies[True].text
            pairs.append((replies[False].tokens / replies[False].seconds, replies[True].tokens / replies[True].seconds))
        compare(f"lookup on {task}, tokens/s without and with", pairs)
    print(f"lookup left the texts {'the same' if is_same else 'DIFFERENT'}")
    return is_same


def random_object(chance: random.Random, depth: int) -> dict[str, Any]:
    names = chance.sample([*TOPICS, "naïve", "two words", 'a"b'], chance.randint(1, 3))
    properties = {name: random_schema(chance, depth - 1) for name in names}
    required = names[: chance.randint(1, len(names))]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def random_schema(chance: random.Random, depth: int) -> dict[str, Any]:
    low = chance.randint(-50, 50)
    leaves: list[dict[str, Any]] = [
        {"type": "boolean"},
        {"type": "integer", "minimum": low, "maximum": low + chance.randint(0, 500)},
        {"type": "integer", "minimum": 0, "maximum": 999, "multipleOf": chance.randint(2, 9)},
        {"type": "number", "exclusiveMinimum": low, "maximum": low + 2.5},
        {"type": "string", "minLength": chance.randint(0, 4), "maxLength": chance.randint(4, 24)},
        {"type": ["string", "null"], "maxLength": 12},
        {"type": "string", "pattern": chance.choice(["^[A-Z]{2}-[0-9]{3}$", "^#[0-9a-f]{6}$", "^(yes|no)!?$"])},
        {"type": "string", "format": chance.choice(["date", "uuid", "ipv4"])},
        {"enum": chance.sample([*TOPICS, 1, None, "é\n"], 3)},
        {"const": {"version": low}},
        {"$ref": "#/$defs/size"},
    ]
    if depth <= 0 or chance.random() < 0.4:
        return chance.choice(leaves)
    a, b = (random_schema(chance, depth - 1) for _ in range(2))
    branches: list[dict[str, Any]] = [
        {"type": "array", "items": a, "minItems": chance.randint(0, 2), "maxItems": 3},
        {"type": "array", "prefixItems": [a, b], "items": False, "minItems": 2},
        {"anyOf": [a, b]},
        random_object(chance, depth),
    ]
    return chance.choice(branches)


def schema_format(seed: int) -> dict[str, Any]:
    schema = random_object(random.Random(seed), 3) | {"$defs": {"size": {"enum": ["S", "M", "L"]}}}
    return {"type": "json_schema", "json_schema": {"name": "example", "schema": schema}}


def schemas(server: Server, args: argparse.Namespace) -> bool:
    """The model is not shown the schema, so only the constraint can make a reply fit it."""

    def is_valid(seed: int) -> bool:
        format, text = schema_format(seed), ""
        try:
            settings = {"response_format": format, "max_tokens": 1024, "temperature": 0.8, "seed": seed}
            text = server.chat("Give an example in JSON.", **settings).text
            checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
            jsonschema.validate(json.loads(text), format["json_schema"]["schema"], format_checker=checker)
        except (ValueError, jsonschema.ValidationError, openai.APIError) as error:
            print(f"schema {seed}: {text!r}: {error}", file=sys.stderr)
            return False
        return True

    valid = sum(together(8, is_valid, range(args.schemas)))
    print(f"schemas: {valid} of {args.schemas} replies are valid")
    return valid == args.schemas


def mixed_request(server: Server, seed: int) -> str:
    """Makes one request of some kind, and says how it ended."""
    chance, client = random.Random(seed), server.client
    question = " ".join(chance.choices(TOPICS, k=chance.randint(1, 24)))
    request: Any = {"model": server.model, "messages": [{"role": "user", "content": question}], "max_tokens": 8}
    body = json.dumps(request | {"max_tokens": 1000}).encode()
    cut = chance.randrange(len(body))
    try:
        match chance.randrange(10):
            case 0:
                client.chat.completions.create(**request, n=2, temperature=1, logprobs=True, top_logprobs=3)
            case 1:
                server.chat(question, max_tokens=12, stop=["."])
            case 2:
                server.chat(question, max_tokens=12, response_format=schema_format(seed))
            case 3:
                client.completions.create(model=server.model, prompt=[question, story(seed)], max_tokens=4)
            case 4:
                client.chat.completions.create(**request, extra_body={"beams": 3})
            case 5:
                with client.chat.completions.create(**request | {"max_tokens": 1000}, stream=True) as stream:
                    next(stream)
                return "left"
            case 6:
                head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                with socket.create_connection((client.base_url.host, client.base_url.port)) as raw:
                    raw.sendall(
                        f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + chance.choice([body, body[:cut]])
                    )
                    time.sleep(chance.random() / 10)
                return "left"
            case 7:
                broken = chance.choice([body[:cut], chance.randbytes(200), b"[" * 5000, b" " * 9_000_000])
                client.post("/chat/completions", cast_to=object, content=broken)
            case 8:
                name = chance.choice(["model", "messages", "n", "stop", "regex", "tools", "top_p", "response_format"])
                client.chat.completions.create(**request, extra_body={name: chance.choice([-1, "(", [{}], {}, 1e99])})
            case _:
                client.completions.create(model=server.model, prompt=[100] * 300_000)
    except openai.APIStatusError as error:
        return str(error.status_code)
    except openai.APIError as error:
        return f"broken ({error})"
    return "200"


def soak(server: Server, args: argparse.Namespace) -> bool:
    """Memory grows until the prefix cache is full, so give it a --cache-memory that the first quarter fills."""
    endings: Counter[str] = Counter()
    resident = []
    print("soak:\n\n| Requests | Resident MB | Of which cache |\n|---|---|---|")
    for part in range(12):
        seeds = range(args.requests * part // 12, args.requests * (part + 1) // 12)
        endings.update(together(8, lambda seed: mixed_request(server, seed), seeds))
        time.sleep(1)
        report = server.client.get(str(server.client.base_url.join("/metrics")), cast_to=str)
        series = dict(line.rsplit(" ", 1) for line in report.splitlines() if not line.startswith("#"))
        cache = sum(int(value) for name, value in series.items() if name.startswith("frit_cache_bytes"))
        resident.append(server.process.memory_info().rss)
        print(f"| {seeds.stop} | {resident[-1] / 1e6:.0f} | {cache / 1e6:.0f} |", flush=True)
    failed = sum(int(value) for name, value in series.items() if 'status="5' in name)
    queued = sum(int(value) for name, value in series.items() if name.startswith("frit_queued_replies"))
    print(f"\nendings: {dict(sorted(endings.items()))}; the server counts {failed} of 5xx, and {queued} still queued")
    growth = statistics.mean(resident[9:]) / statistics.mean(resident[3:6]) - 1
    print(f"resident memory from the second quarter to the last: {growth:+.1%}, of +10% allowed")
    return growth <= 0.1 and failed == queued == 0 and not any(it.startswith(("5", "broken")) for it in endings)


SUITES = {suite.__name__: suite for suite in [same, throughput, prefix, lookup, schemas, soak]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--flags", default="", help="for the server, such as --flags='--cache-memory 100MB'")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=128, help="in a reply")
    parser.add_argument("--prefix", type=int, default=2000, help="tokens that two prompts share")
    parser.add_argument("--schemas", type=int, default=200)
    parser.add_argument("--requests", type=int, default=2000, help="in the soak")
    args, are_right = parser.parse_args(), True
    for suite in args.suites:
        with serve(args) as server:
            are_right &= SUITES[suite](server, args)
    sys.exit(not are_right)


if __name__ == "__main__":
    main()
