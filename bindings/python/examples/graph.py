"""Builds a graph with a gradient, and runs it."""

import frit
from layer import W, X, layer, show

graph = frit.Graph()
x, y = layer(graph)
[slope] = y.sum(0).sum(1).grad([x])
graph.output("y", y)
graph.output("slope", slope)

session = frit.Session(graph)
session.set_param("weight", W)
outputs = session.run({"x": X})
show("y", outputs["y"])
show("slope", outputs["slope"])

try:
    session.run({"xs": X})
except frit.InputError as error:
    print("error:", error)
