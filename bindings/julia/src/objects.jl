# Closing, showing and iterating.

"Frees an object, once the calls that are under way have ended. Later calls throw an `ArgumentError`."
Base.close(object::NativeObject) = close(object.handle)
Base.isopen(object::NativeObject) = isopen(object.handle)

"Makes an object, gives it to `f`, and then closes it: `open(Model, path) do model ... end`."
function Base.open(f::Function, T::Type{<:NativeObject}, arguments...; options...)
    object = T(arguments...; options...)
    try
        return f(object)
    finally
        close(object)
    end
end

function Base.show(io::IO, object::NativeObject)
    has_shape = object isa Union{Tensor,Value}
    about = !isopen(object) ? "closed" : has_shape ? "$(Frit.dtype(object))[$(join(size(object), ", "))]" : "open"
    print(io, nameof(typeof(object)), "(", about, ")")
end

Base.IteratorSize(::Type{<:NativeStream}) = Base.SizeUnknown()
Base.eltype(::Type{<:NativeStream{T}}) where {T} = T

function Base.iterate(stream::NativeStream, _=nothing)
    piece = Frit.next(stream)
    return isnothing(piece) ? nothing : (piece, nothing)
end
