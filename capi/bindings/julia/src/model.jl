"A model's tensors, and the list of `opt_buffers` that a walk fills from its arrays."
mutable struct Model
    const tensors::Vector{Tensor}
    const root::Place
    const buffers::Vector{C.opt_buffers}
    const found::Vector{Bool}
    const trail::Trail
end

Model(tensors=Tensor[], root=Place()) = Model(tensors, root, fill(NO_BUFFERS, length(tensors)),
    fill(false, length(tensors)), Trail())

function each_array(visit::V, model::Model, params, grads=nothing) where {V}
    empty!(model.trail.ancestors)
    empty!(model.trail.temporaries)
    walk(visit, params, grads, model.root, model.trail)
end

"Each array of numbers in `params`, with its place under `model.root`."
function arrays_of(model::Model, params)
    found = Pair{Place,Any}[]
    record(@nospecialize(array), _, place) = push!(found, Pair{Place,Any}(place, array))
    each_array(record, model, params)
    return found
end

"""
The model of `params`, with `describe(name, array)` for each tensor. Arrays that share their memory
are one tensor, and those that cannot be updated in place are none.
"""
function read_model(describe, @nospecialize(params))
    model, by_memory, left_out = Model(), Dict{Any,Int}(), Pair{String,Any}[]
    for (place, array) in arrays_of(model, params)
        name = name_of(place)
        eltype(array) <: Integer && continue
        is_updatable(array) || (push!(left_out, name => array); continue)
        memory = isempty(array) ? name : (pointer(array), length(array), eltype(array))
        if haskey(by_memory, memory)
            model.tensors[by_memory[memory]].tied = true
        else
            by_memory[memory] = length(push!(model.tensors, describe(name, array)))
        end
        place.tensor = by_memory[memory]
    end
    if isempty(model.tensors)
        isempty(left_out) || refuse(first(left_out)...)
        throw(ArgumentError("a $(summary(params)) holds no array of floats"))
    end
    return Model(model.tensors, model.root)
end

@noinline function (model::Model)(params::AbstractArray, grad, place::Place)
    index = place.tensor
    index == 0 && return grad isa NoTree ? nothing : refuse_gradient(name_of(place), params)
    tensor, before = model.tensors[index], model.buffers[index]
    buffers = with_params(before, tensor, params)
    before.params in (C_NULL, buffers.params) || throw(ArgumentError(
        "\"$(tensor.name)\" was tied to another array when the optimizer was made, but no longer is"))
    match_size(tensor, size(params), grad)
    model.buffers[index] = with_grad(buffers, tensor, grad)
    model.found[index] = true
    return nothing
end

@noinline function refuse_gradient(name, array)
    is_updatable(array) || refuse(name, array)
    throw(ArgumentError("\"$name\" has a gradient, but the optimizer has no such tensor; " *
        "Optstep.set_model! adds it"))
end

function (::Model)(array::AbstractArray{<:Integer}, grad, ::Place)
    grad isa AbstractArray{<:AbstractFloat} && throw(ArgumentError(
        "a $(summary(array)) has a gradient, but cannot be updated in place: make it an array " *
        "of floats, or its gradient nothing"))
    return nothing
end

"""
Call `f(list, count, struct_size)` with one `opt_buffers` for each tensor. They point into `params`
and `grads`, and are good until it returns.
"""
@inline function with_buffers(f::F, model::Model, params, grads) where {F}
    fill!(model.buffers, NO_BUFFERS)
    fill!(model.found, false)
    GC.@preserve params grads begin
        each_array(model, model, params, grads)
        absent = findfirst(!, model.found)
        absent === nothing || throw(ArgumentError(
            "the optimizer has \"$(model.tensors[absent].name)\", but the parameters do not"))
        result = f(model.buffers, length(model.buffers), BUFFERS_SIZE)
    end
    empty!(model.trail.temporaries)
    return result
end

with_buffers(f::F, ::Model, ::Nothing, ::Nothing) where {F} = f(C_NULL, 0, BUFFERS_SIZE)
