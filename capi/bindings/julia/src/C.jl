"The declarations of `opt.h`, which documents them. `test/header.jl` holds the two equal."
module C

using Libdl

include("library.jl")

liboptstep::String = LIBRARY_FILE

function __init__()
    global liboptstep = find_library()
end

const OPT_VERSION_MAJOR = 1
const OPT_VERSION_MINOR = 1
const OPT_VERSION_PATCH = 0

const OPT_ALL_TENSORS = typemax(Csize_t)
const OPT_FOREVER = typemax(UInt64)

const opt_status = Int32
const OPT_OK = 0
const OPT_ERR_ARGUMENT = 1
const OPT_ERR_NAME = 2
const OPT_ERR_VALUE = 3
const OPT_ERR_NONFINITE = 4
const OPT_ERR_MEMORY = 5
const OPT_ERR_SEQUENCE = 6
const OPT_ERR_UNSUPPORTED = 7
const OPT_ERR_IO = 8
const OPT_ERR_CORRUPT = 9
const OPT_ERR_VERSION = 10
const OPT_ERR_MISMATCH = 11
const OPT_ERR_INTERNAL = 12

const OPT_OPTION_INTEGER = 1
const OPT_OPTION_CREATION_ONLY = 2
const OPT_OPTION_READ_ONLY = 4
const OPT_OPTION_SCHEDULABLE = 8

const opt_type = Int32
const OPT_F32 = 0
const OPT_F64 = 1
const OPT_BF16 = 2
const OPT_F16 = 3
const OPT_OPAQUE = 4

const opt_layout = Int32
const OPT_ROW_MAJOR = 0
const OPT_COLUMN_MAJOR = 1

const OPT_LOAD_STATE_ONLY = 1
const OPT_LOAD_MATCHING = 2
const OPT_LOAD_HANDLE_ONLY = 4

const OPT_GRADS_FULL_SIZE = 1
const OPT_STATE_LIKE_PARAMS = 1

const opt_owner = Int32
const OPT_OF_TENSOR = 0
const OPT_OF_GROUP = 1

const opt_task = Ptr{Cvoid}
const opt_parallel_for = Ptr{Cvoid}
const opt_callback = Ptr{Cvoid}

abstract type opt_optimizer end
abstract type opt_builder end

struct opt_error
    message::NTuple{256,UInt8}
end

struct opt_option
    name::Cstring
    value::Float64
end

struct opt_rule_info
    name::Cstring
    help::Cstring
end

struct opt_option_info
    name::Cstring
    help::Cstring
    accepted::Cstring
    default_value::Float64
    min::Float64
    max::Float64
    flags::UInt32
end

struct opt_tensor
    name::Cstring
    group::Cstring
    shape::Ptr{Csize_t}
    rank::Csize_t
    param_type::opt_type
    grad_type::opt_type
    layout::opt_layout
    max_sparse_rows::Csize_t
end

struct opt_state_buffer
    data::Ptr{Cvoid}
    bytes::Csize_t
end

struct opt_buffers
    params::Ptr{Cvoid}
    param_count::Csize_t
    grads::Ptr{Cvoid}
    grad_count::Csize_t
    param_type::opt_type
    grad_type::opt_type
    rows::Ptr{Int64}
    row_count::Csize_t
    state::Ptr{opt_state_buffer}
    state_count::Csize_t
    group_state::Ptr{opt_state_buffer}
    group_state_count::Csize_t
    flags::UInt64
end

struct opt_state_info
    name::Cstring
    type::opt_type
    flags::UInt32
    rank::Csize_t
    shape::NTuple{9,Csize_t}
    bytes::Csize_t
end

struct opt_segment
    curve::Cstring
    steps::UInt64
    from::Float64
    to::Float64
    power::Float64
    factor::Float64
    period::UInt64
    restarts::UInt64
    growth::UInt64
end

const SIGNATURES = quote
    opt_version()::Cstring
    opt_status_string(status::opt_status)::Cstring
    opt_create(rule::Cstring, n::Csize_t, options::Ptr{opt_option}, option_count::Csize_t,
        out::Ptr{Ptr{opt_optimizer}}, error::Ptr{opt_error})::opt_status
    opt_step(opt::Ptr{opt_optimizer}, params::Ptr{Float32}, grads::Ptr{Float32}, n::Csize_t,
        error::Ptr{opt_error})::opt_status
    opt_set(opt::Ptr{opt_optimizer}, name::Cstring, value::Float64,
        error::Ptr{opt_error})::opt_status
    opt_get(opt::Ptr{opt_optimizer}, name::Cstring, value::Ptr{Float64},
        error::Ptr{opt_error})::opt_status
    opt_eval_params(opt::Ptr{opt_optimizer}, params::Ptr{Float32}, out::Ptr{Float32}, n::Csize_t,
        error::Ptr{opt_error})::opt_status
    opt_save(opt::Ptr{opt_optimizer}, path::Cstring, error::Ptr{opt_error})::opt_status
    opt_load(opt::Ptr{opt_optimizer}, path::Cstring, error::Ptr{opt_error})::opt_status
    opt_reset(opt::Ptr{opt_optimizer}, error::Ptr{opt_error})::opt_status
    opt_isa(opt::Ptr{opt_optimizer})::Cstring
    opt_destroy(opt::Ptr{opt_optimizer})::Cvoid
    opt_rule_at(index::Csize_t)::Ptr{opt_rule_info}
    opt_option_at(rule::Cstring, index::Csize_t)::Ptr{opt_option_info}
    opt_builder_create(out::Ptr{Ptr{opt_builder}}, error::Ptr{opt_error})::opt_status
    opt_builder_add_group(builder::Ptr{opt_builder}, name::Cstring, rule::Cstring,
        options::Ptr{opt_option}, option_count::Csize_t, error::Ptr{opt_error})::opt_status
    opt_builder_add_tensor(builder::Ptr{opt_builder}, tensor::Ptr{opt_tensor}, struct_size::Csize_t,
        error::Ptr{opt_error})::opt_status
    opt_builder_build(builder::Ptr{opt_builder}, options::Ptr{opt_option}, option_count::Csize_t,
        out::Ptr{Ptr{opt_optimizer}}, error::Ptr{opt_error})::opt_status
    opt_builder_destroy(builder::Ptr{opt_builder})::Cvoid
    opt_find_tensor(opt::Ptr{opt_optimizer}, name::Cstring, tensor::Ptr{Csize_t},
        error::Ptr{opt_error})::opt_status
    opt_group_set(opt::Ptr{opt_optimizer}, group::Cstring, name::Cstring, value::Float64,
        error::Ptr{opt_error})::opt_status
    opt_group_get(opt::Ptr{opt_optimizer}, group::Cstring, name::Cstring, value::Ptr{Float64},
        error::Ptr{opt_error})::opt_status
    opt_step_tensors(opt::Ptr{opt_optimizer}, buffers::Ptr{opt_buffers}, count::Csize_t,
        struct_size::Csize_t, error::Ptr{opt_error})::opt_status
    opt_measure(opt::Ptr{opt_optimizer}, tensor::Csize_t, buffers::Ptr{opt_buffers},
        struct_size::Csize_t, error::Ptr{opt_error})::opt_status
    opt_update(opt::Ptr{opt_optimizer}, tensor::Csize_t, buffers::Ptr{opt_buffers},
        struct_size::Csize_t, error::Ptr{opt_error})::opt_status
    opt_finish(opt::Ptr{opt_optimizer}, error::Ptr{opt_error})::opt_status
    opt_accumulate(opt::Ptr{opt_optimizer}, buffers::Ptr{opt_buffers}, count::Csize_t,
        struct_size::Csize_t, weight::Float64, error::Ptr{opt_error})::opt_status
    opt_discard(opt::Ptr{opt_optimizer}, error::Ptr{opt_error})::opt_status
    opt_eval_tensor(opt::Ptr{opt_optimizer}, tensor::Csize_t, params::Ptr{Cvoid}, out::Ptr{Cvoid},
        type::opt_type, n::Csize_t, error::Ptr{opt_error})::opt_status
    opt_set_schedule(opt::Ptr{opt_optimizer}, group::Cstring, name::Cstring,
        segments::Ptr{opt_segment}, count::Csize_t, struct_size::Csize_t, start::Int64,
        error::Ptr{opt_error})::opt_status
    opt_get_scheduled(opt::Ptr{opt_optimizer}, group::Cstring, name::Cstring, value::Ptr{Float64},
        error::Ptr{opt_error})::opt_status
    opt_set_step(opt::Ptr{opt_optimizer}, step::UInt64, error::Ptr{opt_error})::opt_status
    opt_state_at(opt::Ptr{opt_optimizer}, tensor::Csize_t, index::Csize_t, name::Ptr{Cstring},
        count::Ptr{Csize_t}, error::Ptr{opt_error})::opt_status
    opt_read_state(opt::Ptr{opt_optimizer}, tensor::Csize_t, name::Cstring, out::Ptr{Cvoid},
        type::opt_type, n::Csize_t, error::Ptr{opt_error})::opt_status
    opt_write_state(opt::Ptr{opt_optimizer}, tensor::Csize_t, name::Cstring, values::Ptr{Cvoid},
        type::opt_type, n::Csize_t, error::Ptr{opt_error})::opt_status
    opt_reset_tensor(opt::Ptr{opt_optimizer}, tensor::Csize_t, error::Ptr{opt_error})::opt_status
    opt_sync_params(opt::Ptr{opt_optimizer}, tensor::Csize_t, error::Ptr{opt_error})::opt_status
    opt_set_parallel_for(opt::Ptr{opt_optimizer}, run::opt_parallel_for, context::Ptr{Cvoid},
        threads::Csize_t, error::Ptr{opt_error})::opt_status
    opt_builder_read_file(builder::Ptr{opt_builder}, path::Cstring,
        error::Ptr{opt_error})::opt_status
    opt_builder_read_memory(builder::Ptr{opt_builder}, data::Ptr{Cvoid}, length::Csize_t,
        error::Ptr{opt_error})::opt_status
    opt_builder_tensor_at(builder::Ptr{opt_builder}, index::Csize_t, tensor::Ptr{opt_tensor},
        struct_size::Csize_t, error::Ptr{opt_error})::opt_status
    opt_state_layout(opt::Ptr{opt_optimizer}, tensor::Csize_t, owner::opt_owner, index::Csize_t,
        info::Ptr{opt_state_info}, struct_size::Csize_t, error::Ptr{opt_error})::opt_status
    opt_init_state(opt::Ptr{opt_optimizer}, tensor::Csize_t, buffers::Ptr{opt_buffers},
        struct_size::Csize_t, error::Ptr{opt_error})::opt_status
    opt_with_state(opt::Ptr{opt_optimizer}, tensor::Csize_t, buffers::Ptr{opt_buffers},
        count::Csize_t, struct_size::Csize_t, call::opt_callback, context::Ptr{Cvoid},
        error::Ptr{opt_error})::opt_status
    opt_add_group(opt::Ptr{opt_optimizer}, name::Cstring, rule::Cstring, options::Ptr{opt_option},
        option_count::Csize_t, error::Ptr{opt_error})::opt_status
    opt_add_tensors(opt::Ptr{opt_optimizer}, tensors::Ptr{opt_tensor}, count::Csize_t,
        struct_size::Csize_t, error::Ptr{opt_error})::opt_status
    opt_remove_tensors(opt::Ptr{opt_optimizer}, tensors::Ptr{Csize_t}, count::Csize_t,
        error::Ptr{opt_error})::opt_status
    opt_remove_group(opt::Ptr{opt_optimizer}, name::Cstring, error::Ptr{opt_error})::opt_status
    opt_remap_rows(opt::Ptr{opt_optimizer}, tensor::Csize_t, sources::Ptr{Int64},
        row_count::Csize_t, before::Ptr{opt_buffers}, after::Ptr{opt_buffers}, struct_size::Csize_t,
        error::Ptr{opt_error})::opt_status
    opt_set_note(opt::Ptr{opt_optimizer}, key::Cstring, value::Cstring,
        error::Ptr{opt_error})::opt_status
    opt_get_note(opt::Ptr{opt_optimizer}, key::Cstring, out::Ptr{UInt8}, capacity::Csize_t,
        length::Ptr{Csize_t}, error::Ptr{opt_error})::opt_status
    opt_save_file(opt::Ptr{opt_optimizer}, path::Cstring, buffers::Ptr{opt_buffers}, count::Csize_t,
        struct_size::Csize_t, error::Ptr{opt_error})::opt_status
    opt_save_memory(opt::Ptr{opt_optimizer}, out::Ptr{Cvoid}, capacity::Csize_t,
        length::Ptr{Csize_t}, buffers::Ptr{opt_buffers}, count::Csize_t, struct_size::Csize_t,
        error::Ptr{opt_error})::opt_status
    opt_load_file(opt::Ptr{opt_optimizer}, path::Cstring, flags::UInt32, buffers::Ptr{opt_buffers},
        count::Csize_t, struct_size::Csize_t, loaded::Ptr{Csize_t},
        error::Ptr{opt_error})::opt_status
    opt_load_memory(opt::Ptr{opt_optimizer}, data::Ptr{Cvoid}, length::Csize_t, flags::UInt32,
        buffers::Ptr{opt_buffers}, count::Csize_t, struct_size::Csize_t, loaded::Ptr{Csize_t},
        error::Ptr{opt_error})::opt_status
end |> Base.remove_linenums!

for signature in SIGNATURES.args
    (name, arguments...), result = signature.args[1].args, signature.args[2]
    names = [argument.args[1] for argument in arguments]
    @eval @inline $name($(names...)) = @ccall liboptstep.$name($(arguments...))::$result
end

end
