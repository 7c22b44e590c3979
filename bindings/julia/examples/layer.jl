# What the examples share: y = tanh(x.linear(weight) + 0.5), and numbers for it.
using Frit, Printf

const X = Float32[1 2; 3 -4]
const W = Float32[0.1 0.2; -0.3 0.4; 0.5 -0.6]

function layer(graph::Graph)
    x = Frit.input(graph, "x", "f32", ("rows", 2))
    weight = Frit.param(graph, "weight", "f32", (3, 2))
    return x, tanh.(Frit.linear(x, weight) .+ 0.5)
end

report(label::String, numbers) = println(label, ": ", join((@sprintf("%.4f", number) for number in numbers), " "))
report(label::String, matrix::Tensor) = report(label, Iterators.flatten(eachrow(Array(matrix))))
