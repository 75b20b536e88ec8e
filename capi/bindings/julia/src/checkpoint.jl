"Call `write(out, capacity, length)` twice: to learn the length, and to get the bytes."
function collect_bytes(write)
    length = Ref{Csize_t}()
    write(C_NULL, 0, length)
    bytes = Vector{UInt8}(undef, length[])
    write(bytes, length[], length)
    return bytes
end

"""
    save(opt, path_or_io, [params])

Write a safetensors checkpoint with all that a bit-exact resume needs, and `params` if given. A
file is replaced atomically: a kill or a full disk leaves the previous one whole.
"""
function save(opt::Optimizer, path::AbstractString, params=nothing)
    with_buffers((list...) -> check(C.opt_save_file, opt, path, list...), opt.model, params, nothing)
end

save(opt::Optimizer, io::IO, params=nothing) = (write(io, checkpoint(opt, params)); nothing)

checkpoint(opt::Optimizer, params=nothing) = with_buffers(opt.model, params, nothing) do list...
    collect_bytes((out...) -> check(C.opt_save_memory, opt, out..., list...))
end

"""
    load!(opt, path_or_io, [params]; state_only=false, matching=false, handle_only=false) -> Int

Restore a checkpoint, and the saved parameters into `params` if given. All is verified before
anything changes. Return the number of tensors taken.

`state_only` keeps the optimizer's options, schedules, step count and notes, and `handle_only`
takes those alone. `matching` takes the tensors whose name, size and rule match and leaves the rest;
without it a difference is an error.
"""
function load!(opt::Optimizer, source::Union{AbstractString,IO}, params=nothing;
    state_only::Bool=false, matching::Bool=false, handle_only::Bool=false)
    flags = state_only * C.OPT_LOAD_STATE_ONLY | matching * C.OPT_LOAD_MATCHING |
            handle_only * C.OPT_LOAD_HANDLE_ONLY
    loaded = with_buffers(opt.model, params, nothing) do list...
        source isa IO || return receive(Csize_t, C.opt_load_file, opt, source, flags, list...)
        bytes = read(source)
        return receive(Csize_t, C.opt_load_memory, opt, bytes, length(bytes), flags, list...)
    end
    weigh!(opt)
    return Int(loaded)
end

const TYPE_NAMES = Dict(C.OPT_F32 => :Float32, C.OPT_F64 => :Float64, C.OPT_BF16 => :BFloat16,
    C.OPT_F16 => :Float16)

"""
    describe(path_or_io)

The tensors of a checkpoint, as `(; name, group, size, type)`, from which to make a model whose
sizes the program does not know. `size` is that of the Julia array that holds the tensor.
"""
describe(source::Union{AbstractString,IO}) = with_builder() do builder
    if source isa IO
        bytes = read(source)
        check(C.opt_builder_read_memory, builder, bytes, length(bytes))
    else
        check(C.opt_builder_read_file, builder, source)
    end
    list, tensor = NamedTuple[], Ref{C.opt_tensor}()
    while true
        check(C.opt_builder_tensor_at, builder, length(list), tensor, sizeof(C.opt_tensor))
        (; name, group, shape, rank, layout, param_type) = tensor[]
        name == C_NULL && return list
        extents = ntuple(dimension -> Int(unsafe_load(shape, dimension)), rank)
        push!(list, (name=unsafe_string(name), group=unsafe_string(group),
            size=layout == C.OPT_COLUMN_MAJOR ? extents : reverse(extents),
            type=TYPE_NAMES[param_type]))
    end
end

"""
    set_note!(opt, key, value)

Keep a string of yours (the epoch, a data position) with the optimizer and in its checkpoints.
`nothing` removes it.
"""
set_note!(opt::Optimizer, key::Name, value::Union{AbstractString,Nothing}) =
    (check(C.opt_set_note, opt, key, something(value, C_NULL)); opt)

"The note with this key, or `nothing`."
function note(opt::Optimizer, key::Name)
    try
        return String(collect_bytes((out...) -> check(C.opt_get_note, opt, key, out...))[1:end-1])
    catch error
        error isa OptstepError && error.kind === :name ? nothing : rethrow()
    end
end
