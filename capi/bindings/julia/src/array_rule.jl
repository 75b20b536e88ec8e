# A rule for one array at a time, whose state is Julia arrays. The extension for Optimisers.jl puts
# that package's interface on it.

"""
    rule(name; options...) -> Optimisers.AbstractRule

A rule for `Optimisers.setup`, `Flux.setup` and Lux's `TrainState`. It needs Optimisers.jl to be
loaded. Its state is a named tuple of plain arrays.

Optimisers.jl steps one array at a time, so what spans arrays (`clip_norm`, `prodigy`, `lbfgs`) is
refused here and needs an [`Optimizer`](@ref). The rule applies its own step, so it must come last
in an `OptimiserChain`.

```julia
state = Flux.setup(Optstep.rule(:adamw; lr=1e-3), model)
```
"""
rule(name; options...) =
    throw(ArgumentError(name isa Name ? "Optstep.rule needs `using Optimisers`, Flux or Lux" :
                        "a rule's name is a Symbol or a string, not $(repr(name))"))

"The options of an optimizer as a whole that mean the same when each array has its own."
const PER_ARRAY_OPTIONS = (:threads, :check_finite, :clip_value, :ema_decay, :swa, :loss_scale, :seed)

const Settings = Vector{Pair{Symbol,Float64}}

"A handle for arrays of one size and type. It holds no state, so any number of them may share it."
mutable struct Handle
    pointer::Ptr{C.opt_optimizer}
    changes::Settings
    const state::Vector{C.opt_state_buffer}
end

Base.unsafe_convert(::Type{Ptr{C.opt_optimizer}}, handle::Handle) = handle.pointer

"The handles that are not in use, which a rule shares with its copies and adjusted forms."
struct Handles
    lock::ReentrantLock
    idle::Dict{Any,Vector{Handle}}
end

Handles() = Handles(ReentrantLock(), Dict())

Base.deepcopy_internal(handles::Handles, ::IdDict) = handles
Serialization.serialize(serializer::AbstractSerializer, ::Handles) =
    Serialization.serialize_type(serializer, Handles)
Serialization.deserialize(::AbstractSerializer, ::Type{Handles}) = Handles()

"""
`options` are those at creation, which settle the layout of the state, and `changes` those set
since. `settable` names all that may be.
"""
struct ArrayRule
    name::Symbol
    options::Settings
    changes::Settings
    settable::Dict{Symbol,Bool}
    handles::Handles
end

function ArrayRule(name::Name, keywords)
    c_options(keywords) # refuses what is not a number
    whole = options()
    for option in whole
        option.name in keys(keywords) && option.name ∉ PER_ARRAY_OPTIONS && throw(ArgumentError(
            "$(option.name) belongs to a whole model, and a rule sees one array at a time: use " *
            "an Optstep.Optimizer" * (option.name === :clip_norm ? ", or ClipNorm in a chain" : "")))
    end
    settings = Pair{Symbol,Float64}[key => value for (key, value) in pairs(keywords)]
    with_builder(builder -> add_group(builder, name, settings))
    known = [options(name); filter(option -> option.name in PER_ARRAY_OPTIONS, whole)]
    settable = Dict(option.name => !(option.creation_only || option.read_only) for option in known)
    return ArrayRule(Symbol(name), settings, Settings(), settable, Handles())
end

is_of_handle(setting::Pair) = first(setting) in PER_ARRAY_OPTIONS

function add_group(builder, rule::Name, settings::Settings)
    list = c_options(filter(!is_of_handle, settings))
    check(C.opt_builder_add_group, builder, :default, rule, list, length(list))
end

"`settings` with this one last, in place of any of the same name."
with_setting(settings::Settings, setting::Pair) =
    push!(filter(old -> first(old) !== first(setting), settings), setting)

current_options(rule::ArrayRule) = foldl(with_setting, rule.changes; init=rule.options)

function with_option(rule::ArrayRule, name::Symbol, value)
    rule.settable[name] || throw(ArgumentError("$name can be set only when the rule is made"))
    changes = with_setting(rule.changes, name => number_of(name, value))
    return ArrayRule(rule.name, rule.options, changes, rule.settable, rule.handles)
end

function Handle(rule::ArrayRule, array::AbstractArray, G::Type)
    pointer = with_builder() do builder
        add_group(builder, rule.name, rule.options)
        add_tensor(builder, Description("params", "default", real_size(array), eltype(array), G, 0))
        build(builder, [filter(is_of_handle, rule.options); :external_state => 1])
    end
    handle = finalizer(C.opt_destroy, Handle(pointer, Settings(), []))
    isempty(state_layout(handle, C.OPT_OF_GROUP)) || throw(ArgumentError(
        "$(rule.name) has state for the whole model, and a rule sees one array at a time: use an " *
        "Optstep.Optimizer"))
    return handle
end

"Call `f` with a handle for `array` and gradients of `G`, which no other task is using."
function with_handle(f::F, rule::ArrayRule, array::AbstractArray{T}, ::Type{G}=T) where {F,T,G}
    (; lock, idle), changes = rule.handles, rule.changes
    # A tuple of the types themselves would have no concrete type, and be slow to look up.
    key = (size(array), Val(T), Val(G), map(first, changes))
    spares = @lock lock get!(Vector{Handle}, idle, key)
    handle = @lock lock isempty(spares) ? nothing : pop!(spares)
    # A library that stores structs field by field, as JLD2 does, brings pointers back as NULL.
    (handle === nothing || handle.pointer == C_NULL) && (handle = Handle(rule, array, G))
    if handle.changes != changes
        foreach(((name, value),) -> check(C.opt_set, handle, name, value), changes)
        handle.changes = changes
    end
    result = f(handle)
    @lock lock push!(spares, handle)
    return result
end

function state_layout(handle::Handle, owner)
    layout, info = C.opt_state_info[], Ref{C.opt_state_info}()
    while true
        check(C.opt_state_layout, handle, 0, owner, length(layout), info, sizeof(C.opt_state_info))
        info[].name == C_NULL && return layout
        push!(layout, info[])
    end
end

# Base has no BFloat16 to compute with, so those are bits.
const STATE_TYPES = Dict(C.OPT_F32 => Float32, C.OPT_F64 => Float64, C.OPT_F16 => Float16,
    C.OPT_BF16 => UInt16, C.OPT_OPAQUE => UInt8)

"An `opt_buffers` that points into `state`, so preserve it."
function state_buffers(handle::Handle, state::NamedTuple)
    empty!(handle.state)
    foreach(values(state)) do array
        array isa Array || throw(ArgumentError("the state holds a $(summary(array)), not an Array"))
        push!(handle.state, C.opt_state_buffer(pointer(array), sizeof(array)))
    end
    return updated(NO_BUFFERS; state=pointer(handle.state), state_count=length(state))
end

function new_state(rule::ArrayRule, array::AbstractArray)
    type_code(eltype(array)) === nothing && refuse("params", array)
    with_handle(rule, array) do handle
        state = NamedTuple(map(state_layout(handle, C.OPT_OF_TENSOR)) do info
            values = Array{STATE_TYPES[info.type]}(undef, Int.(info.shape[1:info.rank]))
            Symbol(unsafe_string(info.name)) => values
        end)
        GC.@preserve state check(C.opt_init_state, handle, 0,
            Ref(state_buffers(handle, state)), BUFFERS_SIZE)
        return state
    end
end

"Update `array` and `state` in place. `grad` is contiguous."
function step_array!(rule::ArrayRule, state::NamedTuple, array::AbstractArray, grad::AbstractArray)
    with_handle(rule, array, eltype(grad)) do handle
        GC.@preserve state array grad begin
            buffers = updated(with_params(state_buffers(handle, state), array); grads=pointer(grad),
                grad_count=real_length(grad), grad_type=type_code(eltype(grad)))
            check(C.opt_step_tensors, handle, Ref(buffers), 1, BUFFERS_SIZE)
        end
    end
    return array
end

function eval_in_place(handle::Ptr{C.opt_optimizer}, context::Ptr{Cvoid}, error::Ptr{C.opt_error})
    (; params, param_type, param_count) = unsafe_load(Ptr{C.opt_buffers}(context))
    return C.opt_eval_tensor(handle, 0, params, params, param_type, param_count, error)
end

"Replace `array` with the weights to evaluate or ship."
function eval_array!(rule::ArrayRule, state::NamedTuple, array::AbstractArray)
    call = @cfunction(eval_in_place, C.opt_status, (Ptr{C.opt_optimizer}, Ptr{Cvoid}, Ptr{C.opt_error}))
    with_handle(rule, array) do handle
        GC.@preserve state array begin
            buffers = Ref(with_params(state_buffers(handle, state), array))
            check(C.opt_with_state, handle, 0, buffers, 1, BUFFERS_SIZE, call, buffers)
        end
    end
    return array
end
