# `chat.jl CHAT EMBED` asks one model a question, and has another embed two texts.
include("layer.jl")

question = "What is the capital of France?"
open(Model, ARGS[1]) do model
    println("reply: ", Frit.chat(model, question; temperature=0, max_tokens=8))
    print("stream: ")
    foreach(print, Frit.stream_chat(model, question; temperature=0, max_tokens=8))
    println()
end

open(Model, ARGS[2]) do model
    vectors = Array(Frit.embed(model, ["A cat sleeps.", "A kitten naps."]))
    println("shape: ", join(size(vectors), " "))
    report("vector", vectors[1, 1:4])
end
