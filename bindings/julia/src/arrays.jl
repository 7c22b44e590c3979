# Between Julia's column-major arrays and frit's row-major tensors. Sizes and indices stay, so the memory is reordered.

const DTYPES = Dict(
    Bool => "bool", Float16 => "f16", Float32 => "f32", Float64 => "f64",
    Int8 => "i8", Int16 => "i16", Int32 => "i32", Int64 => "i64",
    UInt8 => "u8", UInt16 => "u16", UInt32 => "u32", UInt64 => "u64",
)

reverse_axes(array::Array) = ndims(array) < 2 ? array : permutedims(array, ndims(array):-1:1)

"A copy of an array, with the same size and element type. `array[i, j]` becomes the element `[i - 1, j - 1]`."
function Frit.Tensor(array::AbstractArray{T}) where {T}
    haskey(DTYPES, T) || throw(FritError(:Input, "no tensor holds $T"))
    return call(Tensor, "Tensor.new", DTYPES[T], size(array), Bytes(reverse_axes(convert(Array, array))))
end

Frit.Tensor(tensor::Tensor) = tensor
Frit.Tensor(other) = throw(FritError(:Input, "a tensor is made of an array, not of a $(typeof(other))"))

"A copy of a tensor, with the same size. `bf16` becomes `Float32`, which holds all its values."
function Base.Array(tensor::Tensor)
    T = findfirst(==(Frit.dtype(tensor)), DTYPES)
    flat = isnothing(T) ? Float32.(Frit.to_numbers(tensor)) : call(Vector{T}, "Tensor.to_bytes", tensor)
    return reverse_axes(reshape(flat, reverse(size(tensor))))
end

Base.size(x::Union{Tensor,Value}) = Tuple(Frit.shape(x))
Base.size(x::Union{Tensor,Value}, dim::Integer) = dim > ndims(x) ? 1 : size(x)[dim]
Base.ndims(x::Union{Tensor,Value}) = length(Frit.shape(x))
