"""
    step!(opt, params, grads) -> params

Update `params`, which has the structure that `opt` was made for, in place. `grads` has the same,
with `nothing` for any part that is to stand still. A gradient that is lazy or of another element
type is copied; otherwise a step allocates nothing.

    step!(opt, params) -> params

Take the step with the gradient from [`accumulate!`](@ref).
"""
function step!(opt::Optimizer, params, grads)
    with_buffers(opt.model, params, grads) do list, count, struct_size
        check(C.opt_step_tensors, opt, list, count, struct_size)
    end
    return params
end

function step!(opt::Optimizer, params)
    opt[:accumulate] == 1 || throw(ArgumentError("step! needs a gradient, or accumulate=true"))
    return step!(opt, params, nothing)
end

"""
    accumulate!(opt, params, grads; weight=1)

Add a micro-batch's gradient to a weighted mean, for the next `step!(opt, params)`. For mean
losses, `weight` is the number of examples. Needs the option `accumulate=true`.
"""
function accumulate!(opt::Optimizer, params, grads; weight::Real=1)
    with_buffers(opt.model, params, grads) do list, count, struct_size
        check(C.opt_accumulate, opt, list, count, struct_size, weight)
    end
    return opt
end

"""
    measure!(opt, tensor, grad)

Begin or continue a step in parts, which has the bits of a whole one: measure each gradient,
[`update!`](@ref) each tensor, then [`finish!`](@ref). `opt[:grad_norm]` is the norm so far.
"""
function measure!(opt::Optimizer, tensor, grad)
    index, grad = number(opt, tensor), plain_part(opt, grad)
    GC.@preserve grad begin
        buffers = with_grad(NO_BUFFERS, opt.model.tensors[index+1], grad)
        check(C.opt_measure, opt, index, Ref(buffers), BUFFERS_SIZE)
    end
    return opt
end

"""
    update!(opt, tensor, array, grad) -> array

Update one tensor, with the gradient that [`measure!`](@ref) saw.
"""
function update!(opt::Optimizer, tensor, array::AbstractArray, grad=nothing)
    index, grad = number(opt, tensor), plain_part(opt, grad)
    described = opt.model.tensors[index+1]
    match_size(described, size(array), grad)
    GC.@preserve array grad begin
        buffers = with_grad(with_params(NO_BUFFERS, described, array), described, grad)
        check(C.opt_update, opt, index, Ref(buffers), BUFFERS_SIZE)
    end
    return array
end

function plain_part(opt::Optimizer, grad)
    empty!(opt.model.trail.temporaries)
    return plain(opt.model.trail, grad)
end

"End a step in parts, and advance the step count."
finish!(opt::Optimizer) = (check(C.opt_finish, opt); opt)

"Drop the accumulated gradient, and what has been measured."
discard!(opt::Optimizer) = (check(C.opt_discard, opt); opt)

"""
    eval_params(opt, params)

A copy of `params` with the weights to evaluate or ship. They differ from `params` for `nag`, the
Schedule-Free rules, `lbfgs` and averaging. With [`rule`](@ref), pass the tree from `setup` as `opt`.
"""
function eval_params(opt::Optimizer, params)
    result = deepcopy(params)
    # Each array of the copy is written, since before Julia 1.11 a copy unties `vec(a)` from `a`.
    with_buffers(opt.model, params, nothing) do buffers, _, _
        walk(result, nothing, opt.model.root, Trail()) do array, _, place
            place.tensor == 0 && return
            GC.@preserve array eval_tensor(opt, place.tensor, buffers[place.tensor], pointer(array))
        end
    end
    return result
end

eval_tensor(opt::Optimizer, tensor, (; params, param_type, param_count), out=params) =
    check(C.opt_eval_tensor, opt, tensor - 1, params, out, param_type, param_count)

"""
    eval_params!(opt, params) -> params

[`eval_params`](@ref) in place. Training cannot go on from the result.
"""
function eval_params!(opt::Optimizer, params)
    with_buffers(opt.model, params, nothing) do buffers, count, _
        foreach(tensor -> eval_tensor(opt, tensor, buffers[tensor]), 1:count)
    end
    return params
end
