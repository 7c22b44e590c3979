"""bake.py OUT: bakes the layer into a file, and runs that."""

import sys

import frit
from layer import W, X, layer, show

graph = frit.Graph()
_, y = layer(graph)
graph.output("y", y)
frit.bake_graph(graph, {"weight": W}, sys.argv[1])

with frit.Model(sys.argv[1]) as model:
    print("tasks:", *model.tasks)
    show("y", model.run({"x": X})["y"])
