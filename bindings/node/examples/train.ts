// Trains the layer toward a target.
import { Graph, Tensor, Trainer } from "frit";

import { W, X, layer, show } from "./layer.js";

const graph = new Graph();
const miss = layer(graph).y.sub(graph.input("target", "f32", "rows, 3"));
graph.output("loss", miss.mul(miss).mean(0).mean(1));

const batch = { x: X, target: Tensor.of(Float32Array.of(0.5, 0, -0.5, 0, 0.5, 0.25), [2, 3]) };
using trainer = await Trainer.create(graph, { weight: W }, { optimizer: "sgd", learningRate: 0.05 });
const losses: number[] = [];
while (losses.length < 50) losses.push((await trainer.step(batch)).loss);

show("first loss", losses.slice(0, 1));
show("last loss", losses.slice(-1));
show("weight", (await trainer.params()).weight.toArray("f32"));
