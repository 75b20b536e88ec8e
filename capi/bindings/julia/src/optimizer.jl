"""
    Group([select,] name, rule; grad_type, max_sparse_columns, options...)

A rule with its own options and schedules, for the arrays where `select(name, array)` is true.
An array joins the first group that selects it. Its name is its path, such as `"layers.2.bias"`.

`grad_type` is the element type of the gradients, if not that of the parameters.
`max_sparse_columns` is the most indices that a [`SparseColumns`](@ref) gradient may bring.
"""
struct Group
    select::Any
    name::String
    rule::String
    grad_type::Union{Type,Nothing}
    max_sparse_columns::Int
    options::Vector{Pair{Symbol,Any}}
end

function Group(select, name::Name, rule::Name; grad_type=nothing, max_sparse_columns=0, options...)
    grad_type === nothing || type_code(grad_type) !== nothing ||
        throw(ArgumentError("grad_type is $grad_type, not Float64, Float32, Float16 or BFloat16"))
    max_sparse_columns >= 0 || throw(ArgumentError("max_sparse_columns is negative"))
    list = collect(Pair{Symbol,Any}, options)
    return Group(select, String(name), String(rule), grad_type, max_sparse_columns, list)
end

Group(name::Name, rule::Name; options...) = Group(Returns(true), name, rule; options...)

function c_options(options)
    for (name, value) in options
        value isa Real || throw(ArgumentError("$name is $(repr(value)), not a number or a Bool"))
    end
    return C.opt_option[C.opt_option(permanent(name), value) for (name, value) in options]
end

"""
    Optimizer(rule, params; options...)
    Optimizer(groups::Vector{Group}, params; options...)

An optimizer for `params`: an array, or a tree of tuples, named tuples, structs and vectors with
arrays as its leaves. Arrays of integers, and all that is not an array, are left alone. Arrays that
share their memory are one tensor, with the sum of their gradients.

The first form takes the keywords of a [`Group`](@ref) beside the [`options`](@ref) of the
optimizer as a whole. Read and set options by indexing: `opt[:lr]`, or `opt[group, :lr]`.

One task may use an optimizer at a time. `close(opt)` frees its state ahead of the finalizer.

```julia
opt = Optimizer(:adamw, model; lr=1e-3, clip_norm=1)

matrices = Group((name, array) -> ndims(array) == 2, :matrices, :muon; lr=0.02)
opt = Optimizer([matrices, Group(:rest, :adamw; weight_decay=0)], model; clip_norm=1)
```
"""
mutable struct Optimizer
    handle::Ptr{C.opt_optimizer}
    const groups::Vector{Group}
    const model::Model

    function Optimizer(groups::AbstractVector{Group}, @nospecialize(params); options...)
        builder = receive(Ptr{C.opt_builder}, C.opt_builder_create)
        try
            for group in groups
                list = c_options(group.options)
                check(C.opt_builder_add_group, builder, group.name, group.rule, list, length(list))
            end
            model, list = add_tensors(builder, groups, params), c_options(options)
            handle = receive(Ptr{C.opt_optimizer}, C.opt_builder_build, builder, list, length(list))
            return finalizer(close, new(handle, collect(groups), model))
        finally
            C.opt_builder_destroy(builder)
        end
    end
end

function Optimizer(rule::Name, @nospecialize(params); keywords...)
    handle_names = [option.name for option in options()]
    of_handle(keyword) = first(keyword) in handle_names
    group = Group(:default, rule; Iterators.filter(!of_handle, keywords)...)
    return Optimizer([group], params; Iterators.filter(of_handle, keywords)...)
end

function add_tensors(builder, groups, params)
    model, by_memory = Model(), Dict{Any,Int}()
    walk(params, nothing, "") do array, _, path
        eltype(array) <: Integer && return
        name = isempty(path) ? "params" : path
        is_updatable(array) || refuse(name, array)
        memory = isempty(array) ? name : (pointer(array), length(array), eltype(array))
        if haskey(by_memory, memory)
            model.tensors[by_memory[memory]].tied = true
        else
            push!(model.tensors, add_tensor(builder, groups, name, array))
            push!(model.buffers, NO_BUFFERS)
            by_memory[memory] = length(model.tensors)
        end
        push!(model.leaves, by_memory[memory])
    end
    isempty(model.tensors) && throw(ArgumentError("a $(summary(params)) holds no array of floats"))
    return model
end

function add_tensor(builder, groups, name, @nospecialize(array))
    index = findfirst(group -> group.select(name, array), groups)
    index === nothing && throw(ArgumentError("no group selects \"$name\""))
    group, shape = groups[index], collect(Int, size(array))
    G = something(group.grad_type, eltype(array))
    GC.@preserve shape begin
        tensor = C.opt_tensor(permanent(name), permanent(group.name), pointer(shape), length(shape),
            type_code(eltype(array)), type_code(G), C.OPT_COLUMN_MAJOR, group.max_sparse_columns)
        check(C.opt_builder_add_tensor, builder, Ref(tensor), sizeof(tensor))
    end
    rows = sizehint!(Int64[], group.max_sparse_columns)
    return Tensor(name, shape, type_code(G), G[], rows, false)
end

function Base.close(opt::Optimizer)
    C.opt_destroy(opt.handle)
    opt.handle = C_NULL
    return nothing
end

Base.isopen(opt::Optimizer) = opt.handle != C_NULL

# Passing `opt` itself to C, and not its handle, keeps the finalizer away during the call.
Base.unsafe_convert(::Type{Ptr{C.opt_optimizer}}, opt::Optimizer) =
    isopen(opt) ? opt.handle : throw(ArgumentError("the optimizer is closed"))

Base.deepcopy_internal(::Optimizer, ::IdDict) =
    throw(ArgumentError("to copy an Optimizer, make another and load! what this one saves"))

Base.getindex(opt::Optimizer, name::Name) = receive(Float64, C.opt_get, opt, name)
Base.getindex(opt::Optimizer, group::Name, name::Name) =
    receive(Float64, C.opt_group_get, opt, group, name)
Base.setindex!(opt::Optimizer, value::Real, name::Name) = check(C.opt_set, opt, name, value)
Base.setindex!(opt::Optimizer, value::Real, group::Name, name::Name) =
    check(C.opt_group_set, opt, group, name, value)

"The names of the tensors. A function that takes a `tensor` takes a name or its position here."
tensors(opt::Optimizer) = [tensor.name for tensor in opt.model.tensors]

"The library's number for a tensor, from 0."
number(opt::Optimizer, name::Name) = Int(receive(Csize_t, C.opt_find_tensor, opt, name))
function number(opt::Optimizer, index::Integer)
    checkbounds(eachindex(opt.model.tensors), index)
    return Int(index) - 1
end

"The instruction set in use: `:sse2`, `:avx2`, `:avx512` or `:neon`."
instruction_set(opt::Optimizer) = Symbol(unsafe_string(C.opt_isa(opt)))

function Base.show(io::IO, opt::Optimizer)
    isopen(opt) || return print(io, "Optimizer(closed)")
    rules = join(unique(group.rule for group in opt.groups), " + ")
    count = length(opt.model.tensors)
    elements = sum(tensor -> prod(tensor.size), opt.model.tensors)
    print(io, "Optimizer($rules, $elements parameters in $count tensor", count == 1 ? "" : "s",
        ", step $(Int(opt[:step])), $(instruction_set(opt)))")
end
