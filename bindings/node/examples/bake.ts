// `bake.js OUT` bakes the layer into a file, and runs that.
import { Graph, Model, bakeGraph } from "frit";

import { W, X, layer, show } from "./layer.js";

const [file] = process.argv.slice(2);
const graph = new Graph();
graph.output("y", layer(graph).y);
await bakeGraph(graph, { weight: W }, file);

using model = await Model.create(file);
console.log("tasks:", ...model.tasks);
show("y", (await model.run({ x: X })).y.toArray("f32"));
