"""
frit, a machine-learning compiler and runtime.

An array has the same size and the same elements on both sides: Julia's `A[i, j]` is frit's element `[i - 1, j - 1]`.
Frit's own functions count from 0, as in `Frit.sum(x, 0)`. Base's keep their meaning, as in `sum(x; dims=1)`.
"""
module Frit

# This module has a `sum`, a `size` and a `run` of its own, so all that is not generated has a module where those are Base's.
module Items
include("items.jl")
end

using .Items
export FritError
include("api.jl")

module Interfaces
using ..Frit, ..Items
include("objects.jl")
include("arrays.jl")
include("operators.jl")
end

end
