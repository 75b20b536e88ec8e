"""
    state(opt, tensor) -> NamedTuple

A copy of a tensor's state as `Float64`, under torch.optim's names: `step` and other single
numbers, then arrays. An array with one element per parameter has the tensor's size.
"""
function state(opt::Optimizer, tensor)
    index = number(opt, tensor)
    shape = Tuple(opt.model.tensors[index+1].size)
    pieces, name, count = Pair{Symbol,Any}[], Ref{Cstring}(), Ref{Csize_t}()
    while true
        check(C.opt_state_at, opt, index, length(pieces), name, count)
        name[] == C_NULL && return NamedTuple(pieces)
        key, values = Symbol(unsafe_string(name[])), Vector{Float64}(undef, count[])
        check(C.opt_read_state, opt, index, key, values, C.OPT_F64, length(values))
        push!(pieces, key => shaped(values, shape))
    end
end

function shaped(values, shape)
    length(values) == 1 && return only(values)
    return length(values) == prod(shape) ? reshape(values, shape) : values
end

"""
    set_state!(opt, tensor; pieces...)

Write pieces of a tensor's [`state`](@ref), in order, up to the first that is refused.

```julia
Optstep.set_state!(new, "weight"; Optstep.state(old, "weight")...)
```
"""
function set_state!(opt::Optimizer, tensor; pieces...)
    for (name, piece) in pieces
        values = collect(Float64, piece)
        check(C.opt_write_state, opt, number(opt, tensor), name, values, C.OPT_F64, length(values))
    end
    return opt
end

"""
    reset!(opt, [tensor])

Return the state and step counts, of the whole optimizer or of one tensor, to those of a new one.
Options, schedules and notes stay.
"""
reset!(opt::Optimizer) = (check(C.opt_reset, opt); opt)
reset!(opt::Optimizer, tensor) = (check(C.opt_reset_tensor, opt, number(opt, tensor)); opt)

"""
    sync_params!(opt, [tensor])

Call after editing parameters: the optimizer's copies of them (the average, master weights) start
again. Moments and step counts stay.
"""
sync_params!(opt::Optimizer) = (check(C.opt_sync_params, opt, C.OPT_ALL_TENSORS); opt)
sync_params!(opt::Optimizer, tensor) = (check(C.opt_sync_params, opt, number(opt, tensor)); opt)
