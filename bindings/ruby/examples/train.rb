# Trains the layer toward a target.
require_relative "layer"

graph = Frit::Graph.new
_, y = Layer.in(graph)
miss = y - graph.input(:target, :f32, "rows, 3")
graph.output(:loss, (miss * miss).mean(0).mean(1))

target = Frit::Tensor.of([[0.5, 0, -0.5], [0, 0.5, 0.25]])
Frit::Trainer.open(graph, { weight: Layer::W }, optimizer: :sgd, learning_rate: 0.05) do |trainer|
  losses = Array.new(50) { trainer.step(x: Layer::X, target:).loss }
  Layer.show("first loss", losses.first(1))
  Layer.show("last loss", losses.last(1))
  Layer.show("weight", trainer.params["weight"].to_numbers)
end
