// What needs no files and no threads, so the browser's module must pass it too.
import assert from "node:assert/strict";
import test from "node:test";
import { setImmediate } from "node:timers/promises";

import { FritError, Graph, Model, Session, Tensor, Trainer, version } from "frit";

import { failure } from "./failure.js";

function doubling(input = "x", output = "y"): Graph {
  const graph = new Graph();
  graph.output(output, graph.input(input, "f32", ["n"]).mul(2));
  return graph;
}

test("every typed array goes in and comes out", () => {
  const arrays = {
    i8: Int8Array.of(-128, 127),
    i16: Int16Array.of(-32768, 1),
    i32: Int32Array.of(-(2 ** 31), 1),
    i64: BigInt64Array.of(-(2n ** 63n), 2n ** 53n + 1n),
    u8: Uint8Array.of(255, 0),
    u16: Uint16Array.of(65535, 1),
    u32: Uint32Array.of(2 ** 32 - 1, 1),
    u64: BigUint64Array.of(2n ** 64n - 1n, 1n),
    f32: Float32Array.of(-0, NaN),
    f64: Float64Array.of(0.1, Infinity),
  };
  for (const [dtype, array] of Object.entries(arrays)) {
    const tensor = Tensor.of(array, [1, 2]);
    assert.deepEqual([tensor.dtype, tensor.shape, tensor.toArray()], [dtype, [1, 2], array]);
  }
  for (const dtype of ["f16", "bf16"] as const) {
    assert.deepEqual(Tensor.fromNumbers(dtype, [2], [-0, 1.5]).toArray(dtype), Float32Array.of(-0, 1.5));
  }
  assert.deepEqual(Tensor.fromNumbers("bool", [2], [1, 0]).toArray("bool"), Uint8Array.of(1, 0));
  assert.deepEqual(Tensor.of(new Float32Array(0), [0, 3]).toArray(), new Float32Array(0));
  assert.throws(() => Tensor.of(arrays.i8).toArray("f32"), failure("Input", /holds i8, not f32/));
});

test("a tensor is a copy of just its view", () => {
  const array = Float32Array.of(1, 2, 3, 4);
  const tensor = Tensor.of(array.subarray(1, 3));
  array.fill(0);
  tensor.toArray("f32").fill(0);
  assert.deepEqual(tensor.toNumbers(), [2, 3]);
});

test("any text names an input or an output", async () => {
  for (const name of ["é😀", "a\0b", "\ufeffx", "__proto__", "camelCase", "code"]) {
    using session = await Session.create(doubling(name, name));
    const outputs = await session.run({ [name]: Tensor.of(Float32Array.of(1, 2)) });
    assert.deepEqual(Object.entries(outputs).map(([key, value]) => [key, value.toNumbers()]), [[name, [2, 4]]]);
  }
});

test("records and options have JavaScript's names", async () => {
  const graph = new Graph();
  const weight = graph.param("weight", "f32", [1]);
  graph.output("loss", weight.mul(weight).sum(0));
  using trainer = await Trainer.create(graph, { weight: Tensor.of(Float32Array.of(3)) }, { learningRate: 0.5 });
  const { loss, learningRate, gradientNorm } = await trainer.step({});
  assert.deepEqual([loss, learningRate, gradientNorm, trainer.updates], [9, 0.5, 6, 1]);
  assert.deepEqual(graph.input("x", "f32", "n, 8, 2").pool("max", [{ size: 2, stride: 2 }]).shape, ["n", 4, 2]);
  assert.match(version(), /^\d+\.\d+\.\d+/);
});

test("a bigint is exact", async () => {
  const graph = new Graph();
  graph.output("y", graph.iota(1).add(2n ** 60n + 1n));
  using session = await Session.create(graph);
  assert.deepEqual((await session.run({})).y.toArray("i64"), BigInt64Array.of(2n ** 60n + 1n));
  assert.throws(() => graph.iota(2n ** 63n), failure("Input", /64 signed bits/));
});

test("a mistake is an error that names it", async () => {
  const graph = new Graph();
  const x = graph.input("x", "f32", [2, 3]);
  const endless: unknown[] = [];
  endless.push(endless);
  assert.throws(() => x.matmul(x), (error) => error instanceof FritError && error.kind === "Graph");
  assert.throws(() => x.sum(0.5), failure("Input", /'axis'.*0\.5/));
  assert.throws(() => x.add("1" as never), failure("Input", /'other'/));
  assert.throws(() => x.add(new Date() as never), failure("Input", /no Date/));
  assert.throws(() => x.add(Promise.resolve(1) as never), failure("Input", /await it/));
  assert.throws(() => x.reshape(endless as never), failure("Limit", /nest/));
  assert.throws(() => Tensor.of([1] as never), failure("Input", /typed array/));
  assert.throws(() => Tensor.of(Float32Array.of(1), [2]), failure("Input", /the data/));
  assert.throws(() => Reflect.construct(Model, ["a.frit"]), failure("Input", /await Model\.create/));
  await assert.rejects(Session.create(doubling(), { thread: 1 } as never), failure("Input", /'threads'/));
  await assert.rejects(Session.create(doubling(), 1 as never), failure("Input", /options/));
  await assert.rejects(Session.create(doubling(), { signal: true as never }), failure("Input", /AbortSignal/));
});

test("a call outlives the closing of its objects, and later ones are refused", async () => {
  const [session, x] = [await Session.create(doubling()), Tensor.of(Float32Array.of(4))];
  const running = session.run({ x });
  for (const object of [session, session, x]) object.close();
  assert.deepEqual((await running).y.toNumbers(), [8]);
  assert.throws(() => x.shape, failure("Input", /the Tensor is closed/));
  await assert.rejects(session.run({}), failure("Input", /the Session is closed/));
});

test("a call outlives the collection of its objects", async () => {
  const run = async (x: number) => (await Session.create(doubling())).run({ x: Tensor.of(Float32Array.of(x)) });
  let isDone = false;
  const all = Promise.all(Array.from({ length: 20 }, (_, number) => run(number))).finally(() => (isDone = true));
  while (!isDone) await setImmediate(gc!());
  (await all).forEach(({ y }, number) => assert.deepEqual(y.toNumbers(), [2 * number]));
});

test("a signal that has fired stops a call before it starts", async () => {
  const refusal = { kind: "Cancelled", cause: "enough" };
  await assert.rejects(Session.create(doubling(), { signal: AbortSignal.abort("enough") }), refusal);
});
