# Builds a graph with a gradient, and runs it.
include("layer.jl")

graph = Graph()
x, y = layer(graph)
Frit.output(graph, "y", y)
Frit.output(graph, "slope", only(Frit.grad(sum(y), [x])))

open(Session, graph) do session
    Frit.set_param(session, "weight", W)
    outputs = Frit.run(session, (; x=X))
    report("y", outputs["y"])
    report("slope", outputs["slope"])
    try
        Frit.run(session, (; xs=X))
    catch error
        error isa FritError && error.kind == :Input || rethrow()
        println("error: ", error.msg)
    end
end
