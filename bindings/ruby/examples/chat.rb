# `chat.rb CHAT EMBED` asks one model a question, and has another embed two texts.
require_relative "layer"

question = "What is the capital of France?"
Frit::Model.open(ARGV[0]) do |model|
  puts "reply: #{model.chat(question, temperature: 0, max_tokens: 8)}"
  print "stream: "
  model.stream_chat(question, temperature: 0, max_tokens: 8).each { |piece| print piece }
  puts
end

Frit::Model.open(ARGV[1]) do |model|
  vectors = model.embed(["A cat sleeps.", "A kitten naps."])
  puts "shape: #{vectors.shape.join(" ")}"
  Layer.show("vector", vectors.to_a[0].first(4))
end
