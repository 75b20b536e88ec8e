"""
Fast neural-network optimizers for the CPU, which update your arrays in place.
Start with [`Optimizer`](@ref) and [`step!`](@ref), or in Flux and Lux with [`rule`](@ref).
"""
module Optstep

using LinearAlgebra: Adjoint, Transpose
using Random: AbstractRNG
using Serialization: Serialization, AbstractSerializer

export Group, Optimizer, OptstepError, Segment, SelectedColumns, SparseColumns, step!

# Julia 1.10 cannot parse the keyword.
VERSION >= v"1.11" && include_string(@__MODULE__, """
    public rule
    public accumulate!, discard!, eval_params, eval_params!, finish!, measure!, update!
    public FOREVER, schedule!, scheduled, set_step!
    public reset!, set_state!, state, sync_params!
    public add_group!, remap_columns!, remove_group!, set_model!
    public describe, load!, note, save, set_note!
    public instruction_set, options, rules, tensors, use_julia_threads!, version
    """)

include("C.jl")
include("errors.jl")
include("listing.jl")
include("tree.jl")
include("buffers.jl")
include("model.jl")
include("optimizer.jl")
include("step.jl")
include("schedule.jl")
include("state.jl")
include("changes.jl")
include("threads.jl")
include("checkpoint.jl")
include("copies.jl")
include("array_rule.jl")

precompile(create, (String, Base.RefValue{Any}, Vector{Keyword}))

end
