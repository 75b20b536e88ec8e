module OptstepOptimisersExt

using Functors: Functors
using Optimisers: Optimisers, AbstractRule, Leaf, MixedPrecision, OptimiserChain
using Optstep: Optstep, ArrayRule, Name

function Optstep.trainable(node, ::Val{:extended})
    # Functors cannot take apart a struct with a field that is undefined.
    all(ntuple(field -> isdefined(node, field), Val(fieldcount(typeof(node))))) || return nothing
    return as_fields(node, Optimisers.trainable(node))
end

function as_fields(node, trained::NamedTuple)
    all(map(name -> hasfield(typeof(node), name), keys(trained))) || throw(ArgumentError(
        "trainable(::$(nameof(typeof(node)))) has $(keys(trained)), which are not all fields"))
    return trained
end

# A leaf has `()`, and older layers list their arrays without names.
as_fields(_, ::Tuple{}) = (;)
as_fields(node, trained::Tuple) = NamedTuple(name => getfield(node, name)
    for name in fieldnames(typeof(node)) if any(value -> value === getfield(node, name), trained))

struct Rule <: AbstractRule
    rule::ArrayRule
end

Functors.@leaf Rule

Optstep.rule(name::Name; options...) = Rule(ArrayRule(name, options))

identity_of((; rule)::Rule) = (rule.name, Dict(Optstep.current_options(rule)))
Base.:(==)(a::Rule, b::Rule) = identity_of(a) == identity_of(b)
Base.hash(rule::Rule, seed::UInt) = hash(identity_of(rule), seed)

function Base.show(io::IO, (; rule)::Rule)
    options = join(("$name=$value" for (name, value) in Optstep.current_options(rule)), ", ")
    print(io, "Optstep.rule(", repr(rule.name), isempty(options) ? "" : "; ", options, ")")
end

function Optimisers.init((; rule)::Rule, array::AbstractArray)
    Optimisers.maywrite(array) && !Optstep.is_updatable(array) && Optstep.refuse("params", array)
    return Optstep.new_state(rule, array)
end

"""
What `apply!` returns in place of an array to subtract. The subtraction takes the step, in one pass
over the parameters; any other use of it is an error, raised before anything has changed.
"""
struct PendingStep{S,G} <: AbstractVector{Number}
    rule::ArrayRule
    state::S
    grad::G
end

not_last() = throw(ArgumentError("an Optstep.rule applies its own step, so it cannot feed " *
    "another rule: put it last in the OptimiserChain"))

Broadcast.broadcastable(::PendingStep) = not_last()
Base.size(::PendingStep) = not_last()
Optimisers.apply!(::Rule, _, _, ::PendingStep) = not_last()
Optimisers.apply!((; rule)::Rule, state, _, grad) = state, PendingStep(rule, state, grad)

function Optimisers.subtract!(array, (; rule, state, grad)::PendingStep)
    grad = dense_grad(array, Broadcast.materialize(Optstep.plain(Optstep.Trail(), grad)))
    grad === nothing && return array
    Optimisers.maywrite(array) && return Optstep.step_array!(rule, state, array, grad)
    return like(array, Optstep.step_array!(rule, state, Array(array), grad))
end

# An immutable array, such as a static one, keeps its type.
like(array, values) = isbits(array) && !(array isa AbstractRange) ? typeof(array)(values) : values

dense_grad(_, ::Nothing) = nothing

function dense_grad(array::AbstractArray{T}, grad) where {T}
    size(grad) == size(array) || throw(DimensionMismatch(
        "an array of size $(size(array)) has a gradient of size $(size(grad))"))
    # Rounding a Float32 gradient to the 16 bits of its parameters could make it 0 or Inf.
    G = sizeof(real(T)) == 2 && eltype(grad) !== T ? (T <: Complex ? ComplexF32 : Float32) : T
    is_ready = eltype(grad) === G && Optstep.is_contiguous(grad) && !Base.mightalias(grad, array)
    return is_ready ? grad : copyto!(Array{G}(undef, size(grad)), grad)
end

Optimisers.adjust(rule::Rule, eta::Real) = Optimisers.adjust(rule; lr=eta)

# As Optimisers.jl's rules do, this passes over keywords that it lacks: they are for others in a chain.
function Optimisers.adjust((; rule)::Rule; keywords...)
    isempty(keywords) && throw(ArgumentError("adjust must be given something to act on"))
    for (keyword, setting) in keywords, (name, value) in our_options(rule.name, keyword, setting)
        haskey(rule.settable, name) && (rule = Optstep.with_option(rule, name, value))
    end
    return Rule(rule)
end

"The options that a keyword of Optimisers.jl's stands for."
function our_options(rule::Symbol, keyword::Symbol, value)
    keyword === :eta && return (:lr => value,)
    keyword === :epsilon && return (:eps => value,)
    keyword === :beta && return (:beta1 => value[1], :beta2 => value[2])
    keyword === :ell && return (:eta_minus => value[1], :eta_plus => value[2])
    keyword === :gamma && rule === :rprop &&
        return (:step_size_min => value[1], :step_size_max => value[2])
    keyword === :lambda && rule === :adamw && return (:weight_decay => value,)
    keyword === :rho && rule === :rmsprop && return (:alpha => value,)
    keyword === :rho && rule !== :adadelta && return (:momentum => value,)
    return (keyword => value,)
end

# `tree` is what `Optimisers.setup` made. Tied arrays share a leaf, and so stay tied.
Optstep.eval_params(tree::Union{Leaf,NamedTuple,Tuple,AbstractArray,AbstractDict}, model) =
    evaluated(tree, model, IdDict())

evaluated(leaf::Leaf, array, done) = get!(() -> weights(leaf.rule, leaf.state, array), done, leaf)

function evaluated(tree, node, done)
    isbits(tree) && return node # it holds no leaf
    children, rebuild = Functors.functor(node)
    return rebuild(Optimisers.mapvalue((inner, child) -> evaluated(inner, child, done), tree, children))
end

weights(::AbstractRule, _, array) = array
weights(chain::OptimiserChain, states, array) = weights(last(chain.opts), last(states), array)
weights(mixed::MixedPrecision, (wide, state), array) =
    eltype(array).(weights(mixed.rule, state, wide))

function weights((; rule)::Rule, state, array)
    Optimisers.maywrite(array) && return Optstep.eval_array!(rule, state, copy(array))
    return like(array, Optstep.eval_array!(rule, state, Array(array)))
end

end
