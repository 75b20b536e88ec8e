"""
Fast neural-network optimizers for the CPU, which update your arrays in place.
Start with [`Optimizer`](@ref) and [`step!`](@ref).
"""
module Optstep

using LinearAlgebra: Adjoint, Transpose
using Random: AbstractRNG

export Group, Optimizer, OptstepError, Segment, SparseColumns, step!
public accumulate!, discard!, eval_params, eval_params!, finish!, measure!, update!
public FOREVER, schedule!, scheduled, set_step!
public reset!, set_state!, state, sync_params!
public load!, note, save, set_note!
public instruction_set, options, rules, tensors, version

include("C.jl")
include("errors.jl")
include("listing.jl")
include("tree.jl")
include("buffers.jl")
include("optimizer.jl")
include("step.jl")
include("schedule.jl")
include("state.jl")
include("checkpoint.jl")

end
