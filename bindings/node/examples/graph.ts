// Builds a graph with a gradient, and runs it.
import { FritError, Graph, Session } from "frit";

import { W, X, layer, show } from "./layer.js";

const graph = new Graph();
const { x, y } = layer(graph);
graph.output("y", y);
graph.output("slope", y.sum(0).sum(1).grad([x])[0]);

using session = await Session.create(graph);
await session.setParam("weight", W);
const outputs = await session.run({ x: X });
show("y", outputs.y.toArray("f32"));
show("slope", outputs.slope.toArray("f32"));

try {
  await session.run({ xs: X });
} catch (error) {
  if (!(error instanceof FritError && error.kind === "Input")) throw error;
  console.log(`error: ${error.message}`);
}
