import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { getEventListeners, once } from "node:events";
import test from "node:test";
import { setTimeout } from "node:timers/promises";
import { Worker } from "node:worker_threads";

import { loadPlugin, Model, Tensor } from "frit";

import { failure } from "./failure.js";

const folder = `${process.env.MODELS}/tiny-chat`;
const model = await Model.create(folder, { threads: 1 });
const greedy = { temperature: 0, maxTokens: 12 };

test("a stream joins to the reply, also beside others", async () => {
  const [text, ...others] = await Promise.all(Array.from({ length: 8 }, () => model.chat("é\0😀", greedy)));
  assert.deepEqual(others, Array(7).fill(text));
  using stream = await model.streamChat([{ role: "user", content: "é\0😀", toolCallId: undefined }], greedy);
  let joined = "";
  for await (const piece of stream) joined += piece;
  const reply = await stream.reply();
  assert.deepEqual([joined, reply.text, reply.toolCalls, reply.finish], [text, text, [], "max_tokens"]);
});

test("a schema keeps its own names", async () => {
  const properties = { isRight: { const: true } };
  const jsonSchema = { type: "object", properties, required: ["isRight"], additionalProperties: false };
  assert.deepEqual(JSON.parse(await model.chat("Well?", { jsonSchema, temperature: 0 })), { isRight: true });
});

test("a loop that is left early closes its stream", async () => {
  const stream = await model.streamGenerate("Once", greedy);
  for await (const _ of stream) break;
  await assert.rejects(stream.next(), failure("Input", /the Generation is closed/));
});

test("a signal ends the stream that it was given to", async () => {
  const controller = new AbortController();
  const stream = await model.streamChat("Hello", { ...greedy, signal: controller.signal });
  let pieces = 0;
  await assert.rejects(async () => {
    for await (const _ of stream) controller.abort(++pieces);
  }, { kind: "Cancelled", cause: 1 });
  assert.deepEqual(getEventListeners(controller.signal, "abort"), []);
});

test("timers run during a call, and a signal ends it", async () => {
  using embedder = await Model.create(`${process.env.MODELS}/tiny-embed`, { threads: 1 });
  const embedding = embedder.embed(Array(500_000).fill("a cat"), { signal: AbortSignal.timeout(20) });
  await assert.rejects(embedding, failure("Cancelled", /cancelled/));
  assert.equal((await embedder.embed(["a cat", "a dog"])).shape[0], 2);
});

test("errors have their kinds", async () => {
  await assert.rejects(Model.create("./absent.frit"), failure("NotFound", /absent\.frit/));
  await assert.rejects(model.embed(["a"]), failure("Unsupported", /cannot embed/));
  await assert.rejects(model.run({ input_id: Tensor.of(BigInt64Array.of(1n), [1, 1]) }), failure("Input", /input_id/));
  await assert.rejects(model.tokenize("a", { bos: true } as never), failure("Input", /takes 2 arguments/));
});

const busy = `
  const { Model } = await import(${JSON.stringify(import.meta.resolve("frit"))});
  const embedder = await Model.create(process.env.MODELS + "/tiny-embed", { threads: 1 });
  embedder.embed(Array(500_000).fill("a cat"));`;

test("a worker can be terminated in the middle of a call", { timeout: 60_000 }, async () => {
  const source = `${busy} (await import("node:worker_threads")).parentPort.postMessage("busy");`;
  const worker = new Worker(new URL(`data:text/javascript,${encodeURIComponent(source)}`));
  await once(worker, "message");
  await setTimeout(20);
  assert.equal(await worker.terminate(), 1);
  assert.notEqual(await model.chat("Hello", greedy), "");
});

test("a process can exit in the middle of a call", () => {
  const source = `${busy} setTimeout(() => process.exit(0), 20);`;
  assert.equal(execFileSync(process.execPath, ["--input-type=module", "-e", source], { timeout: 60_000 }).length, 0);
});

test("a plugin reads a model that frit does not know", async () => {
  await loadPlugin(`${process.env.MODELS}/reference.so`);
  using bigram = await Model.create("bigram:abcd");
  assert.equal(await bigram.chat("a"), "bcd");
});
