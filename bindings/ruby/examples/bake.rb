# `bake.rb OUT` bakes the layer into a file, and runs that.
require_relative "layer"

graph = Frit::Graph.new
graph.output(:y, Layer.in(graph).last)
Frit.bake_graph(graph, { weight: Layer::W }, ARGV[0])

Frit::Model.open(ARGV[0]) do |model|
  puts "tasks: #{model.tasks.join(" ")}"
  Layer.show("y", model.run(x: Layer::X)["y"].to_numbers)
end
