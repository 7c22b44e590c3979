# Builds a graph with a gradient, and runs it.
require_relative "layer"

graph = Frit::Graph.new
x, y = Layer.in(graph)
graph.output(:y, y)
graph.output(:slope, y.sum(0).sum(1).grad([x]).first)

Frit::Session.open(graph) do |session|
  session.set_param(:weight, Layer::W)
  outputs = session.run(x: Layer::X)
  Layer.show("y", outputs["y"].to_numbers)
  Layer.show("slope", outputs["slope"].to_numbers)
  session.run(xs: Layer::X)
rescue Frit::InputError => error
  puts "error: #{error.message}"
end
