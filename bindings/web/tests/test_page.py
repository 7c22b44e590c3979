"""The example page and the module in Chromium, against the command. `check` runs this in the folder that it prepares."""

import json
import os
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

EMBEDDER = os.environ.get("EMBEDDER", "embed.frit")
TEXTS = ["A cat sleeps.", "A kitten naps.", "<b>é</b> 猫"]
expect.set_options(timeout=120_000)


def frit(*arguments):
    return json.loads(subprocess.check_output([os.environ["FRIT"], *arguments, "--json"]))


@pytest.fixture(scope="module")
def page():
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server, sync_playwright() as driver:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        chromium = shutil.which("chromium") or pytest.fail("chromium is not installed")
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        yield page
        server.shutdown()


def run(page, body):
    """Runs JavaScript that has `frit`, the `bytes` of the chat model, and `outcome`, which tells of an error."""
    return page.evaluate(
        """async () => {
            const frit = await import("./node_modules/frit-web/dist/index.js");
            await frit.load();
            const bytes = await (await fetch("chat.frit")).arrayBuffer();
            const outcome = (promise) => promise.catch((error) => `${error.kind}: ${error.message}`);"""
        + body
        + "}"
    )


def test_the_page_gives_the_native_vectors_after_a_bad_file(page):
    page.get_by_label("Texts").fill("\n".join(TEXTS))
    page.get_by_label("Model").set_input_files("index.html")
    page.get_by_role("button", name="Embed").click()
    expect(page.get_by_role("alert")).to_contain_text("the model in memory")

    page.get_by_label("Model").set_input_files(EMBEDDER)
    native = np.array(frit("embed", EMBEDDER, *TEXTS))
    for _ in range(2):
        page.get_by_role("button", name="Embed").click()
        expect(page.get_by_role("button", name="Embed")).to_be_enabled()
        assert page.get_by_role("alert", include_hidden=True).text_content() == ""
        vectors = np.array([text.split() for text in page.locator("code").all_text_contents()], float)
        print(page.get_by_role("status").text_content(), "Largest difference:", abs(vectors - native).max())
        np.testing.assert_allclose(vectors, native, atol=1e-5, rtol=0)
    cosines, texts = zip(*(text.split(" ", 1) for text in page.locator("summary").all_text_contents()), strict=True)
    units = native / np.linalg.norm(native, axis=1, keepdims=True)
    assert list(texts) == TEXTS and np.array(cosines, float) == pytest.approx(units @ units[0], abs=1e-3)


def test_a_quantized_model_gives_the_native_reply(page):
    reply = run(
        page,
        """const model = await frit.Model.fromBytes(bytes);
        let text = "";
        for await (const piece of await model.streamChat("Hello", { temperature: 0, maxTokens: 8 })) text += piece;
        return text;""",
    )
    assert reply == frit("chat", "chat.frit", "Hello", "--temperature", "0", "--max-tokens", "8")["text"] != ""


def test_sampling_has_random_numbers_and_a_grammar_has_a_clock(page):
    first, second = run(
        page,
        """const model = await frit.Model.fromBytes(bytes);
        return Promise.all([1, 2].map(() => model.generate("Once", { temperature: 50, regex: "[a-z]{24}" })));""",
    )
    assert first != second and len(first) == len(second) == 24


def test_a_package_runs_its_program(page):
    assert run(
        page,
        """const model = await frit.Model.fromBytes(await (await fetch("program.frit")).arrayBuffer());
        return Array.from((await model.run({ x: frit.Tensor.of(Float32Array.of(1, 2)) })).y.toArray());""",
    ) == [2, 4]


def test_a_timer_can_end_a_stream(page):
    assert run(
        page,
        """const [model, controller] = [await frit.Model.fromBytes(bytes), new AbortController()];
        const stream = await model.streamGenerate("Once", { regex: "[a-z]{900}", signal: controller.signal });
        return outcome((async () => { for await (const _ of stream) setTimeout(() => controller.abort()); })());""",
    ).startswith("Cancelled")


def test_what_needs_files_or_is_damaged_is_an_error_and_no_trap(page):
    *refusals, tasks = run(
        page,
        """const graph = new frit.Graph();
        graph.output("y", graph.input("x", "f32", [1]).neg());
        return Promise.all([
            frit.Model.create("chat.frit"),
            frit.Model.create("owner/name"),
            frit.bake("chat.frit", "out.frit"),
            frit.bakeGraph(graph, {}, "out.frit"),
            frit.writeSafetensors("out.safetensors", {}),
            frit.train("chat.frit", "data.txt", "out.frit"),
            frit.exportModel("chat.frit", "stablehlo", "out"),
            frit.Model.fromBytes(bytes, { adapters: ["adapter.frit"] }),
            frit.Model.fromBytes(bytes.slice(0, -100)),
            frit.Model.fromBytes(bytes).then((model) => model.tasks),
        ].map(outcome));""",
    )
    kinds = {text.split(":")[0] for text in refusals}
    assert kinds <= {"Io", "NotFound", "Unsupported", "Format"} and "chat" in tasks, refusals
