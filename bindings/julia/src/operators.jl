# Base's functions on the values of a graph, with the meaning that they have for arrays.

"Julia broadcasts by adding axes at the end, and frit at the start."
widen_to(x::Value, rank::Int) = ndims(x) < rank ? widen_to(Frit.unsqueeze(x, -1), rank) : x

aligned(x::Value, y::Value) = widen_to(x, ndims(y)), widen_to(y, ndims(x))
aligned(x::Value, y::Real) = x, y
aligned(x::Real, y::Value) = Frit.like(y, x), y

is_float(x::Value) = 'f' in Frit.dtype(x)
divide(x::Value, y) = is_float(x) ? Frit.div(x, y) : throw(FritError(:Graph, "`/` needs floats: cast, or use `.÷`"))
quotient(x::Value, y) = is_float(x) ? throw(FritError(:Graph, "`÷` needs integers: use `./`")) : Frit.div(x, y)
unequal(x::Value, y) = Frit.bit_not(Frit.equal(x, y))

const BINARY = (
    (+) => Frit.add, (-) => Frit.sub, (*) => Frit.mul, (/) => divide, div => quotient, rem => Frit.rem, (^) => Frit.pow,
    (&) => Frit.bit_and, (|) => Frit.bit_or, xor => Frit.bit_xor, min => Frit.minimum, max => Frit.maximum,
    (==) => Frit.equal, (!=) => unequal, (<) => Frit.less, (<=) => Frit.less_equal, (>) => Frit.greater,
    (>=) => Frit.greater_equal,
)
for (base, op) in BINARY, (X, Y) in ((Value, Value), (Value, Real), (Real, Value))
    @eval Base.broadcasted(::typeof($base), x::$X, y::$Y) = $op(aligned(x, y)...)
end
Base.broadcasted(::typeof(Base.literal_pow), ::typeof(^), x::Value, ::Val{power}) where {power} = Frit.pow(x, power)

for name in (:abs, :floor, :ceil, :round, :sqrt, :exp, :log, :sin, :cos, :atan, :tanh)
    @eval Base.broadcasted(::typeof($name), x::Value) = Frit.$name(x)
end
Base.broadcasted(::typeof(-), x::Value) = Frit.neg(x)
Base.broadcasted(::typeof(~), x::Value) = Frit.bit_not(x)

Base.:+(x::Value, y::Value) = x .+ y
Base.:-(x::Value, y::Value) = x .- y
Base.:-(x::Value) = .-x
Base.:*(x::Value, y::Real) = x .* y
Base.:*(x::Real, y::Value) = x .* y
Base.:/(x::Value, y::Real) = x ./ y
Base.adjoint(x::Value) = Frit.transpose(widen_to(x, 2), (1, 0))

function Base.:*(x::Value, y::Value)
    (ndims(x) == 0 || ndims(y) == 0) && return x .* y
    product = Frit.matmul(widen_to(x, 2), widen_to(y, 2))
    return ndims(y) == 1 ? Frit.squeeze(product, -1) : product
end

# A `dims` of 0 would otherwise name the last axis.
axis(dim::Integer) = dim >= 1 ? dim - 1 : throw(FritError(:Input, "`dims` counts from 1, so it cannot be $dim"))

for (base, op) in (:sum => Frit.sum, :prod => Frit.product, :minimum => Frit.min, :maximum => Frit.max)
    @eval function Base.$base(x::Value; dims=:)
        reduced = foldl((x, dim) -> $op(x, axis(dim)), dims === (:) ? (1:ndims(x)) : dims; init=x)
        return dims === (:) ? Frit.reshape(reduced, ()) : reduced
    end
end
Base.cumsum(x::Value; dims::Integer) = Frit.cumsum(x, axis(dims))
