# Trains the layer toward a target.
include("layer.jl")

graph = Graph()
_, y = layer(graph)
miss = y - Frit.input(graph, "target", "f32", "rows, 3")
Frit.output(graph, "loss", Frit.mean(Frit.mean(miss .* miss, 0), 1))

batch = (; x=X, target=Float32[0.5 0 -0.5; 0 0.5 0.25])
open(Trainer, graph, (; weight=W); optimizer="sgd", learning_rate=0.05) do trainer
    losses = [Frit.step(trainer, batch).loss for _ in 1:50]
    report("first loss", first(losses))
    report("last loss", last(losses))
    report("weight", Frit.params(trainer)["weight"])
end
