# Calls methods, and turns Julia's values into items and back.

import ..Frit
export Bytes, FritError, Handle, List, Map, Maybe, NativeObject, NativeStream, Options, Record
export call, call_slowly, mapvalues

"""
    FritError

An error from frit. Its `kind` is one of [`Frit.ERROR_KINDS`](@ref), and its `msg` names the cause.
"""
struct FritError <: Exception
    kind::Symbol
    msg::String
end

Base.showerror(io::IO, error::FritError) = print(io, "FritError (", error.kind, "): ", error.msg)

"An object in frit's library. It is freed when it is closed, or else when it is collected."
abstract type NativeObject end
"Pieces that are made as they are asked for. Each is given once, so a second loop goes on where the first has stopped."
abstract type NativeStream{T} <: NativeObject end
abstract type Record end
abstract type Options end

const Maybe{T} = Union{T,Nothing}
const List = Union{AbstractVector,Tuple}
const Map = Union{AbstractDict,NamedTuple}
const Item = Ptr{Cvoid}
const MAX_DEPTH = 64
@enum Tag::Int32 NONE BOOL INT FLOAT TEXT BYTES LIST MAP OBJECT ERROR

# The package may have moved since it was precompiled.
library::String = ""
__init__() = global library = pkgdir(Frit, "lib", "libfrit_c")

share(item::Item) = @ccall library.frit_item_share(item::Item)::Item
free(item::Item) = @ccall library.frit_item_free(item::Item)::Cvoid
tag(item::Item) = @ccall library.frit_item_tag(item::Item)::Tag
data(item::Item) = @ccall library.frit_item_data(item::Item)::Ptr{UInt8}
len(item::Item) = Int(@ccall library.frit_item_size(item::Item)::Csize_t)
at(item::Item, i::Int) = @ccall library.frit_item_at(item::Item, (i - 1)::Csize_t)::Item
name_at(item::Item, i::Int) = @ccall library.frit_item_name_at(item::Item, (i - 1)::Csize_t)::Item

"Owns an item. Each call takes a share of its own, so closing never frees what is in use."
mutable struct Handle
    item::Item
    const lock::ReentrantLock
    Handle(item::Item) = finalizer(handle -> free(handle.item), new(item, ReentrantLock()))
end

share(handle::Handle) = GC.@preserve handle @lock handle.lock share(handle.item)
Base.close(handle::Handle) = @lock handle.lock free(swapfield!(handle, :item, C_NULL))
Base.isopen(handle::Handle) = @lock handle.lock handle.item != C_NULL
Base.deepcopy_internal(handle::Handle, copies::IdDict) = get!(() -> Handle(share(handle)), copies, handle)

"The memory of a dense array, as opposed to its elements as a list."
struct Bytes
    array::Array
end

mapvalues(f, map::Map) = Dict{Any,Any}(name => f(value) for (name, value) in pairs(map))
mapvalues(f, ::Nothing) = nothing

call(::Type{T}, method::String, arguments...) where {T} = invoke_row(T, method, nothing, Any[arguments...])::T

"The call has a task of its own, so that an interrupt finds this one waiting, and can cancel it."
function call_slowly(::Type{T}, method::String, cancel::NativeObject, arguments...) where {T}
    # While its event loop has nothing to wait for, Julia sleeps through Ctrl-C.
    timer = Timer(0.1; interval=0.1)
    task = start(T, method, cancel, Any[arguments...])
    outcome = try
        fetch(task)
    catch
        Frit.cancel(cancel)
        wait(task; throw=false)
        rethrow()
    finally
        close(timer)
    end
    return outcome isa Exception ? throw(outcome) : outcome::T
end

start(T::Type, method::String, cancel::NativeObject, arguments::Vector{Any}) = Threads.@spawn try
    invoke_row(T, method, cancel, arguments)
catch error
    error
end

# An interrupt in here would leak items. `gc_safe` lets other threads collect garbage during the call.
invoke_row(T::Type, method::String, cancel::Maybe{NativeObject}, arguments::Vector{Any}) = disable_sigint() do
    token, result = to_item(cancel, 0), C_NULL
    try
        items = to_items(arguments, 0)
        result = @ccall gc_safe = true library.frit_call(
            method::Cstring, items::Ptr{Item}, length(items)::Csize_t, token::Item
        )::Item
        tag(result) == ERROR && throw(FritError(Frit.ERROR_KINDS[from_item(Int64, result)], from_item(String, result)))
        from_item(T, result)
    finally
        free(result)
        free(token)
    end
end

function to_items(values, depth::Int)
    depth > MAX_DEPTH && throw(FritError(:Limit, "lists and maps nest more than $MAX_DEPTH deep"))
    items = Item[]
    try
        foreach(value -> push!(items, to_item(value, depth)), values)
    catch
        foreach(free, items)
        rethrow()
    end
    return items
end

to_item(value, ::Int) = throw(FritError(:Input, "frit takes no $(typeof(value)) here"))
to_item(::Nothing, ::Int) = C_NULL
to_item(truth::Bool, ::Int) = @ccall library.frit_item_bool(truth::Int32)::Item
to_item(number::Real, ::Int) = @ccall library.frit_item_float(number::Float64)::Item

function to_item(number::Integer, ::Int)
    typemin(Int64) <= number <= typemax(Int64) || throw(FritError(:Input, "$number does not fit in an Int64"))
    return @ccall library.frit_item_int(number::Int64)::Item
end

function to_item(text::Union{AbstractString,Symbol}, ::Int)
    bytes = String(text)
    return @ccall library.frit_item_text(bytes::Ptr{UInt8}, sizeof(bytes)::Csize_t)::Item
end

function to_item((; array)::Bytes, ::Int)
    none = C_NULL
    return @ccall library.frit_item_bytes(array::Ptr{Cvoid}, sizeof(array)::Csize_t, none::Ptr{Cvoid}, none::Ptr{Cvoid})::Item
end

function to_item(object::NativeObject, ::Int)
    item = share(object.handle)
    return item == C_NULL ? throw(ArgumentError("this $(nameof(typeof(object))) is closed")) : item
end

function to_item(list::List, depth::Int)
    items = to_items(list, depth + 1)
    return @ccall library.frit_item_list(items::Ptr{Item}, length(items)::Csize_t)::Item
end

function to_item(map::Map, depth::Int)
    items = to_items(Any[part for (name, value) in pairs(map) for part in (string(name), value)], depth + 1)
    return @ccall library.frit_item_map(items::Ptr{Item}, (length(items) ÷ 2)::Csize_t)::Item
end

# A field that would be a keyword has an underscore after its name.
to_item(options::Options, depth::Int) =
    to_item(Dict{Any,Any}(rstrip(String(name), '_') => getfield(options, name) for name in propertynames(options)), depth)

function from_item(T::Type, item::Item)
    T <: NativeObject && return T(Handle(share(item)))
    T <: Record && return T((from_item(type, at(item, i)) for (i, type) in enumerate(fieldtypes(T)))...)
    Nothing <: T && return tag(item) == NONE ? nothing : from_item(Base.nonnothingtype(T), item)
    return from_item(tag(item) == INT ? Int64 : String, item)::T
end

from_item(::Type{Bool}, item::Item) = from_item(Int64, item) != 0
from_item(::Type{Int64}, item::Item) = @ccall library.frit_item_to_int(item::Item)::Int64
from_item(::Type{Float64}, item::Item) = @ccall library.frit_item_to_float(item::Item)::Float64
from_item(::Type{String}, item::Item) = unsafe_string(data(item), len(item))

function from_item(::Type{Vector{T}}, item::Item) where {T}
    tag(item) == BYTES && return copy(unsafe_wrap(Array, Ptr{T}(data(item)), len(item) ÷ sizeof(T)))
    return T[from_item(T, at(item, i)) for i in 1:len(item)]
end

from_item(::Type{Dict{String,T}}, item::Item) where {T} =
    Dict{String,T}(from_item(String, name_at(item, i)) => from_item(T, at(item, i)) for i in 1:len(item))
