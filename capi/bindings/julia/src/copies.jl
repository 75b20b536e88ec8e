# `deepcopy` and `serialize` carry an optimizer as a checkpoint, beside what Julia knows of it.

"The options of the optimizer as a whole that a load leaves as they are."
const UNLOADED_OPTIONS = (:threads, :check_finite, :accumulate)

function snapshot(opt::Optimizer)
    isopen(opt) || return nothing
    options = Pair{Symbol,Float64}[name => opt[name] for name in UNLOADED_OPTIONS]
    tensors = [Tensor(t.name, copy(t.size), t.grad_type, empty(t.scratch), Int64[], t.tied)
               for t in opt.model.tensors]
    return (; checkpoint=checkpoint(opt), options, groups=copy(opt.groups), tensors,
        root=deepcopy(opt.model.root), opt.uses_julia_threads)
end

restore!(opt::Optimizer, ::Nothing) = opt

function restore!(opt::Optimizer, (; checkpoint, options, groups, tensors, root, uses_julia_threads))
    opt.handle = with_builder() do builder
        check(C.opt_builder_read_memory, builder, checkpoint, length(checkpoint))
        build(builder, options)
    end
    opt.groups, opt.model = groups, Model(tensors, root)
    load!(opt, IOBuffer(checkpoint))
    return use_julia_threads!(opt, uses_julia_threads)
end

Base.deepcopy_internal(opt::Optimizer, copies::IdDict) =
    get!(() -> restore!(closed_optimizer(), snapshot(opt)), copies, opt)::Optimizer

function Serialization.serialize(serializer::AbstractSerializer, opt::Optimizer)
    Serialization.serialize_cycle_header(serializer, opt) && return
    Serialization.serialize(serializer, snapshot(opt))
end

function Serialization.deserialize(serializer::AbstractSerializer, ::Type{Optimizer})
    opt = closed_optimizer()
    Serialization.deserialize_cycle(serializer, opt)
    return restore!(opt, Serialization.deserialize(serializer))
end
