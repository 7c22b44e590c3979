# `bake.jl OUT` bakes the layer into a file, and runs that.
include("layer.jl")

graph = Graph()
Frit.output(graph, "y", last(layer(graph)))
Frit.bake_graph(graph, (; weight=W), ARGS[1])

open(Model, ARGS[1]) do model
    println("tasks: ", join(Frit.tasks(model), " "))
    report("y", Frit.run(model, (; x=X))["y"])
end
