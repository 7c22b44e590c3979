"""Trains the layer toward a target."""

import frit
import numpy as np
from layer import W, X, layer, show

graph = frit.Graph()
_, y = layer(graph)
miss = y - graph.input("target", "f32", ["rows", 3])
graph.output("loss", (miss * miss).mean(0).mean(1))

batch = {"x": X, "target": np.array([[0.5, 0, -0.5], [0, 0.5, 0.25]], np.float32)}
trainer = frit.Trainer(graph, {"weight": W}, optimizer="sgd", learning_rate=0.05)
losses = [trainer.step(batch).loss for _ in range(50)]
show("first loss", losses[0])
show("last loss", losses[-1])
show("weight", trainer.params()["weight"])
