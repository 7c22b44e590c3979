// What the examples share: `y = tanh(x.linear(weight) + 0.5)`, and numbers for it.
import { type Graph, Tensor, type Value } from "frit";

export const X = Tensor.of(Float32Array.of(1, 2, 3, -4), [2, 2]);
export const W = Tensor.of(Float32Array.of(0.1, 0.2, -0.3, 0.4, 0.5, -0.6), [3, 2]);

export function layer(graph: Graph): { x: Value; y: Value } {
  const x = graph.input("x", "f32", ["rows", 2]);
  const weight = graph.param("weight", "f32", [3, 2]);
  return { x, y: x.linear(weight).add(0.5).tanh() };
}

export function show(label: string, numbers: Iterable<number>): void {
  console.log(`${label}:`, ...Array.from(numbers, (number) => number.toFixed(4)));
}
