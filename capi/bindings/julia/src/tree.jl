"A position in a model. A walk moves from place to place, and so needs to make no names."
mutable struct Place
    const name::String
    const children::Dict{Union{Symbol,Int},Place}
    tensor::Int # 0 if the optimizer has none here
end

Place(name="") = Place(name, Dict(), 0)

name_of(place::Place) = isempty(place.name) ? "params" : place.name

@noinline child(place::Place, key::Union{Symbol,Int}) = get!(place.children, key) do
    Place(isempty(place.name) ? string(key) : "$(place.name).$key")
end
child(place::Place, key) = child(place, Symbol(key))

"The memory of a walk, which is kept so that the next one allocates nothing."
mutable struct Trail
    const ancestors::Vector{Any} # the mutable nodes above the present one
    const temporaries::Vector{Any} # made during the walk, and kept while the library points into them
end

Trail() = Trail([], [])

keep(trail::Trail, value) = (push!(trail.temporaries, value); value)

# The extensions add methods to these three.

"A gradient in the forms that `walk` knows."
@inline plain(::Trail, grad) = grad

"The fields of a struct that are trained, as a `NamedTuple`, or `nothing` for all of them."
@inline trainable(node, _) = nothing

"The named parts of an array that has them, or `nothing`."
@inline parts(array) = nothing

"A gradient whose absent fields are zero."
struct Partial{T<:NamedTuple}
    fields::T
end

const Opaque = Union{Number,AbstractString,Symbol,Type,Module,AbstractRNG}

# The code that walks a node of type `T`, or `nothing` if it can hold no array.
function unroll(@nospecialize(T), outer_types)
    T <: Opaque && return nothing
    (!isconcretetype(T) || T in outer_types) && return :(walk(visit, node, grad, place, trail))
    T <: Union{Adjoint{<:Number},Transpose{<:Number}} &&
        return :(walk(visit, parent(node), parent_grad(node, plain(trail, grad)), place, trail))
    T <: AbstractArray{<:Number} && return :(walk_array(visit, node, plain(trail, grad), place, trail))

    inner_types = push!(copy(outer_types), T)
    inner(@nospecialize(type)) = unroll(type, inner_types)
    body = T <: AbstractDict ? unroll_dict(inner(valtype(T))) :
           T <: AbstractArray ? unroll_array(inner(eltype(T))) : unroll_fields(T, inner)
    body === nothing && return nothing
    if ismutabletype(T) # as one node of any cycle is
        body = :(enter!(trail, node, grad, place) && ($body; pop!(trail.ancestors)))
    end
    return :(let grad = plain(trail, grad); $body end)
end

descend(body, node, key, grad_key=key) =
    :(let node = $node, grad = branch(grad, $grad_key), place = child(place, $key); $body end)

unroll_dict(body) = body === nothing ? nothing : quote
    match_keys(node, grad)
    for key in sort!(collect(keys(node)); by=string)
        $(descend(body, :(node[key]), :key, :(Some(key))))
    end
end

unroll_array(body) = body === nothing ? nothing : quote
    match_length(node, grad)
    for (index, position) in enumerate(eachindex(node))
        isassigned(node, position) && $(descend(body, :(node[position]), :index))
    end
end

function unroll_field(@nospecialize(T), name, body)
    body === nothing && return nothing
    T <: Tuple && return descend(body, :(node[$name]), name)
    key = QuoteNode(name)
    grad_key = :(Val{$key}())
    T <: NamedTuple && return descend(body, :(node.$name), key, grad_key)
    # This case is rare, and without the barrier each subtree would be compiled twice.
    part = :(Base.inferencebarrier(keep(trail, trained.$name)))
    other = descend(:(walk(visit, node, grad, place, trail)), part, key, grad_key)
    return quote
        if !isdefined(node, $key) || (trained !== nothing && !haskey(trained, $key))
        elseif trained === nothing || trained.$name === getfield(node, $key)
            $(descend(body, :(getfield(node, $key)), key, grad_key))
        else # `trainable` has picked out a part of the field
            $other
        end
    end
end

function unroll_fields(@nospecialize(T), inner)
    fields = []
    for index in 1:fieldcount(T)
        push!(fields, unroll_field(T, fieldname(T, index), inner(fieldtype(T, index))))
    end
    all(isnothing, fields) && return nothing
    T <: Tuple && return :(match_length(node, grad); $(fields...))
    T <: NamedTuple && return :(match_fields(node, grad); $(fields...))
    return :(let trained = trainable(node, Val(:extended)); match_fields(node, grad); $(fields...) end)
end

"""
    walk(visit, node, grad, place, trail)

Call `visit(array, its_grad, its_place)` on each trainable array of numbers in the tree `node`.
`grad` is a tree of the same shape, with `nothing` for any part.

The code for a tree is unrolled from its type. Plain recursion would meet the compiler's limits on
inference in a deep model, and then allocate.
"""
@generated walk(visit, node, grad, place, trail) = :($(unroll(node, Type[])); nothing)

@inline function walk_array(visit::V, array, grad, place, trail) where {V}
    named = parts(array)
    named === nothing && return visit(array, grad, place)
    if grad isa AbstractArray && parts(grad) === nothing
        size(grad) == size(array) || mismatch(array, grad)
        grad = keep(trail, copyto!(similar(array, eltype(grad)), grad))
    end
    return walk(visit, named, grad isa AbstractArray ? parts(grad) : grad, place, trail)
end

"Whether to walk a mutable node: not if it is a reference back to one that holds it."
function enter!(trail::Trail, node, grad, place)
    for ancestor in trail.ancestors
        ancestor === node || continue
        # A gradient of the model's own type has the same cycle.
        grad isa Union{NoTree,typeof(node)} && return false
        throw(ArgumentError("\"$(place.name)\" refers back to what holds it, so its gradient " *
            "must be nothing"))
    end
    push!(trail.ancestors, node)
    return true
end

# A field that the gradient lacks is `missing`: an error, but only if a tensor lies below it.
const NoTree = Union{Nothing,Missing}

@inline branch(grad, index::Int) = grad isa NoTree ? grad : grad[begin+index-1]
@inline branch(grad, key::Some) = grad isa NoTree ? grad : get(grad, something(key), nothing)
@inline branch(grad::Partial, ::Val{name}) where {name} = get(grad.fields, name, nothing)
@inline branch(grad, ::Val{name}) where {name} =
    grad isa NoTree ? grad :
    hasfield(typeof(grad), name) && isdefined(grad, name) ? getfield(grad, name) : missing

function parent_grad(transposed, grad)
    grad isa NoTree && return grad
    grad isa Union{Partial,NamedTuple} && return branch(grad, Val(:parent))
    grad isa AbstractMatrix && size(grad) == size(transposed) || mismatch(transposed, grad)
    flipped = transposed isa Adjoint ? adjoint(grad) : transpose(grad)
    return parent(transposed) isa AbstractVector ? vec(flipped) : flipped
end

@inline match_length(node, grad) =
    grad isa NoTree || (grad isa Union{Tuple,AbstractArray} && length(grad) == length(node)) ||
    mismatch(node, grad)

match_keys(node, grad) =
    grad isa NoTree || (grad isa AbstractDict && keys(grad) ⊆ keys(node)) || mismatch(node, grad)

@inline match_fields(node, grad::Partial) = match_fields(node, grad.fields)
@generated function match_fields(node, grad)
    matches = !(grad <: Union{Number,AbstractArray}) && fieldnames(grad) ⊆ fieldnames(node)
    return matches ? nothing : :(mismatch(node, grad))
end

@noinline mismatch(node, grad) = throw(ArgumentError(
    "the parameters have $(outline(node)) where the gradient has $(outline(grad))"))

outline(node) = "the fields $(fieldnames(typeof(node)))"
outline(node::Number) = "a number"
outline(node::Tuple) = "a tuple of $(length(node))"
outline(node::AbstractArray) = "a $(summary(node))"
outline(node::AbstractDict) = "the keys $(collect(keys(node)))"
