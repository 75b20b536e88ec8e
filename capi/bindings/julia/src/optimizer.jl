const Keyword = Pair{Symbol,Any}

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
    options::Vector{Keyword}
end

function Group(select, name::Name, rule::Name; grad_type=nothing, max_sparse_columns=0, options...)
    grad_type === nothing || type_code(grad_type) !== nothing ||
        throw(ArgumentError("grad_type is $grad_type, not Float64, Float32, Float16 or BFloat16"))
    max_sparse_columns >= 0 || throw(ArgumentError("max_sparse_columns is negative"))
    list = collect(Keyword, options)
    return Group(select, String(name), String(rule), grad_type, max_sparse_columns, list)
end

Group(name::Name, rule::Name; options...) = Group(Returns(true), name, rule; options...)

number_of(name, value) = value isa Real ? Float64(value) :
                         throw(ArgumentError("$name is $(repr(value)), not a number or a Bool"))

c_options(options) =
    C.opt_option[C.opt_option(permanent(name), number_of(name, value)) for (name, value) in options]

"A tensor as the library is told of it."
struct Description
    name::String
    group::String
    size::Vector{Int}
    param_type::Type
    grad_type::Type
    max_sparse_columns::Int
end

function Description(groups, name, @nospecialize(array))
    index = findfirst(group -> group.select(name, array), groups)
    index === nothing && throw(ArgumentError("no group selects \"$name\""))
    group, T = groups[index], eltype(array)
    G = group.grad_type === nothing ? T :
        T <: Complex ? Complex{real(group.grad_type)} : group.grad_type
    return Description(name, group.name, real_size(array), T, G, group.max_sparse_columns)
end

Tensor((; name, size, grad_type, max_sparse_columns)::Description) = Tensor(name, size,
    type_code(grad_type), grad_type[], sizehint!(Int64[], max_sparse_columns), false)

"The result points into `tensor`, so preserve it."
c_tensor(tensor::Description) = C.opt_tensor(permanent(tensor.name), permanent(tensor.group),
    pointer(tensor.size), length(tensor.size), type_code(tensor.param_type),
    type_code(tensor.grad_type), C.OPT_COLUMN_MAJOR, tensor.max_sparse_columns)

function with_builder(f)
    builder = receive(Ptr{C.opt_builder}, C.opt_builder_create)
    try
        return f(builder)
    finally
        C.opt_builder_destroy(builder)
    end
end

function add_tensor(builder, tensor::Description)
    GC.@preserve tensor check(C.opt_builder_add_tensor, builder, Ref(c_tensor(tensor)),
        sizeof(C.opt_tensor))
    return tensor
end

function build(builder, options)
    list = c_options(options)
    return receive(Ptr{C.opt_optimizer}, C.opt_builder_build, builder, list, length(list))
end

"""
    Optimizer(rule, params; options...)
    Optimizer(groups::Vector{Group}, params; options...)

An optimizer for `params`: an array, or a tree of tuples, named tuples, structs, vectors and `Dict`s
with arrays as its leaves. Arrays of integers, all that is not an array, and fields that
`Optimisers.trainable` omits are left alone. Arrays that share their memory are one tensor, with
the sum of their gradients.

The first form takes the keywords of a [`Group`](@ref) beside the [`options`](@ref) of the
optimizer as a whole. Read and set options by indexing: `opt[:lr]`, or `opt[group, :lr]`.

One task may use an optimizer at a time. `close(opt)` frees its state ahead of the finalizer.
`deepcopy` and `serialize` carry all of it.

```julia
opt = Optimizer(:adamw, model; lr=1e-3, clip_norm=1)

matrices = Group((name, array) -> ndims(array) == 2, :matrices, :muon; lr=0.02)
opt = Optimizer([matrices, Group(:rest, :adamw; weight_decay=0)], model; clip_norm=1)
```
"""
mutable struct Optimizer
    handle::Ptr{C.opt_optimizer}
    groups::Vector{Group}
    model::Model
    uses_julia_threads::Bool
    ballast::Vector{UInt8} # see weigh!
end

const NO_BALLAST = UInt8[]

closed_optimizer() = finalizer(close, Optimizer(C_NULL, Group[], Model(), false, NO_BALLAST))

"""
Let the collector see the library's memory, through an array of that size. It is never touched, so
it takes addresses but no pages.
"""
function weigh!(opt::Optimizer)
    bytes = Int(opt[:state_bytes])
    bytes == length(opt.ballast) || (opt.ballast = Vector{UInt8}(undef, bytes))
    return opt
end

Optimizer(groups::AbstractVector{Group}, @nospecialize(params); options...) =
    create(collect(Group, groups), Ref{Any}(params), collect(Keyword, options))

Optimizer(rule::Name, @nospecialize(params); keywords...) =
    create(String(rule), Ref{Any}(params), collect(Keyword, keywords))

# The `Ref` hides the model's type, so this is compiled once, with the package.
function create(groups::Vector{Group}, params::Ref{Any}, options::Vector{Keyword})
    :external_state in first.(options) && throw(ArgumentError(
        "an Optimizer owns its state; for state in Julia's arrays, use Optstep.rule"))
    opt = closed_optimizer()
    opt.groups = groups
    opt.handle = with_builder() do builder
        for group in groups
            list = c_options(group.options)
            check(C.opt_builder_add_group, builder, group.name, group.rule, list, length(list))
        end
        opt.model = read_model(params[]) do name, @nospecialize(array)
            Tensor(add_tensor(builder, Description(groups, name, array)))
        end
        build(builder, options)
    end
    return weigh!(opt)
end

function create(rule::String, params::Ref{Any}, keywords::Vector{Keyword})
    handle_names = [option.name for option in options()]
    of_handle(keyword) = first(keyword) in handle_names
    group = Group(:default, rule; filter(!of_handle, keywords)...)
    return create([group], params, filter(of_handle, keywords))
end

function Base.close(opt::Optimizer)
    C.opt_destroy(opt.handle)
    opt.handle, opt.ballast = C_NULL, NO_BALLAST
    return nothing
end

Base.isopen(opt::Optimizer) = opt.handle != C_NULL

# Passing `opt` itself to C, and not its handle, keeps the finalizer away during the call.
Base.unsafe_convert(::Type{Ptr{C.opt_optimizer}}, opt::Optimizer) =
    isopen(opt) ? opt.handle : throw(ArgumentError("the optimizer is closed"))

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

"The instruction set in use, such as `:avx2` or `:neon`."
instruction_set(opt::Optimizer) = Symbol(unsafe_string(C.opt_isa(opt)))

function Base.show(io::IO, opt::Optimizer)
    isopen(opt) || return print(io, "Optimizer(closed)")
    rules = join(unique(group.rule for group in opt.groups), " + ")
    count = length(opt.model.tensors)
    elements = sum(tensor -> prod(tensor.size), opt.model.tensors)
    print(io, "Optimizer($rules, $elements parameters in $count tensor", count == 1 ? "" : "s",
        ", step $(Int(opt[:step])), $(instruction_set(opt)))")
end
