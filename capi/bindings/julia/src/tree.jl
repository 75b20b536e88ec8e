"""
    walk(visit, node, grad, path)

Call `visit(array, its_grad, its_path)` on each array of numbers in the tree `node`, in order.
`grad` is a tree of the same shape, with `nothing` for any part. `path` is the name of the root,
or `nothing` to make no names.

The code for a tree is unrolled from its type. Plain recursion would meet the compiler's limits on
inference in a deep model, and then allocate.
"""
@generated walk(visit, node, grad, path) = :($(unroll(node, ())); nothing)

const Opaque = Union{Number,AbstractString,Symbol,Type,Module,AbstractRNG}

# The code that walks a node of type `T`, or `nothing` if it can hold no array.
function unroll(T, ancestors)
    T <: Opaque && return nothing
    (!isconcretetype(T) || T in ancestors) && return :(walk(visit, node, grad, path))
    T <: Union{Adjoint{<:Real},Transpose{<:Real}} &&
        return :(walk(visit, parent(node), parent_grad(node, grad), path))
    T <: AbstractArray{<:Number} && return :(visit(node, grad, path))
    T <: AbstractDict &&
        return :(throw(ArgumentError("a Dict has no fixed order: use a NamedTuple for a model")))

    function descend(child, type, key)
        body = unroll(type, (ancestors..., T))
        body === nothing && return nothing
        return :(let node = $child, grad = branch(grad, $key), path = extend(path, $key)
            $body
        end)
    end
    if T <: AbstractArray
        body = descend(:element, eltype(T), :index)
        body === nothing && return nothing
        return :(match_length(node, grad); for (index, element) in enumerate(node)
            $body
        end)
    end
    fields = map(fieldnames(T), fieldtypes(T)) do name, type
        body = descend(:(getfield(node, $(QuoteNode(name)))), type, T <: Tuple ? name : Val(name))
        body === nothing ? nothing : :(isdefined(node, $(QuoteNode(name))) && $body)
    end
    all(isnothing, fields) && return nothing
    match = T <: Tuple ? :(match_length(node, grad)) : :(match_fields(node, grad))
    return Expr(:block, match, fields...)
end

extend(::Nothing, key) = nothing
extend(path::String, key) = isempty(path) ? string(key) : "$path.$key"
extend(path::String, ::Val{name}) where {name} = extend(path, name)

# A field that the gradient lacks is `missing`: an error, but only if an array lies below it.
const NoTree = Union{Nothing,Missing}

@inline branch(grad, index::Int) = grad isa NoTree ? grad : grad[begin+index-1]
@inline branch(grad, ::Val{name}) where {name} =
    grad isa NoTree ? grad : hasfield(typeof(grad), name) ? getfield(grad, name) : missing

function parent_grad(transposed, grad)
    grad isa NoTree && return grad
    grad isa AbstractMatrix && size(grad) == size(transposed) || mismatch(transposed, grad)
    return parent(transposed) isa AbstractVector ? view(grad, 1, :) : transpose(grad)
end

@inline match_length(node, grad) =
    grad isa NoTree || (grad isa Union{Tuple,AbstractArray} && length(grad) == length(node)) ||
    mismatch(node, grad)

@generated match_fields(node, grad) =
    grad <: NoTree || fieldnames(grad) ⊆ fieldnames(node) ? nothing : :(mismatch(node, grad))

@noinline mismatch(node, grad) = throw(ArgumentError(
    "the parameters have $(outline(node)) where the gradient has $(outline(grad))"))

outline(node) = "the fields $(fieldnames(typeof(node)))"
outline(node::Number) = "a number"
outline(node::Tuple) = "a tuple of $(length(node))"
outline(node::AbstractArray) = "a $(summary(node))"
