"Call `f` with the three arguments that describe `params` to a function of checkpoints."
function with_buffers(f, opt::Optimizer, params)
    params === nothing && return f(C_NULL, 0, BUFFERS_SIZE)
    GC.@preserve params begin
        buffers = buffers!(opt.model, params, nothing)
        return f(buffers, length(buffers), BUFFERS_SIZE)
    end
end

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
save(opt::Optimizer, path::AbstractString, params=nothing) =
    with_buffers((buffers...) -> check(C.opt_save_file, opt, path, buffers...), opt, params)

function save(opt::Optimizer, io::IO, params=nothing)
    bytes = with_buffers(opt, params) do buffers...
        collect_bytes((out...) -> check(C.opt_save_memory, opt, out..., buffers...))
    end
    write(io, bytes)
    return nothing
end

"""
    load!(opt, path_or_io, [params]; state_only=false, matching=false) -> Int

Restore a checkpoint, and the saved parameters into `params` if given. All is verified before
anything changes. Return the number of tensors taken.

`state_only` keeps the optimizer's options, schedules, step count and notes. `matching` takes the
tensors whose name, size and rule match and leaves the rest; without it a difference is an error.
"""
function load!(opt::Optimizer, source::Union{AbstractString,IO}, params=nothing;
    state_only::Bool=false, matching::Bool=false)
    flags = state_only * C.OPT_LOAD_STATE_ONLY | matching * C.OPT_LOAD_MATCHING
    with_buffers(opt, params) do buffers...
        source isa IO || return Int(receive(Csize_t, C.opt_load_file, opt, source, flags, buffers...))
        bytes = read(source)
        return Int(receive(Csize_t, C.opt_load_memory, opt, bytes, length(bytes), flags, buffers...))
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
