"""
    SparseColumns(indices, values)

The gradient of an embedding table that is zero outside the columns `indices`: `values[:, k]`
belongs to column `indices[k]`, and duplicates are summed. Other columns stand still. At any other
rank, the indices run along the last dimension. The table's [`Group`](@ref) needs
`max_sparse_columns`.
"""
struct SparseColumns{I<:AbstractVector{<:Integer},V<:AbstractArray{<:Number}}
    indices::I
    values::V
end

"""
    SelectedColumns(indices, values)

A gradient `values` of the array's full size, of which only the columns `indices` are read. It is
otherwise as [`SparseColumns`](@ref), but an index that is listed twice counts once.
"""
struct SelectedColumns{I<:AbstractVector{<:Integer},V<:AbstractArray{<:Number}}
    indices::I
    values::V
end

"The library's code for an element type, or `nothing`."
type_code(::Type{Float32}) = C.OPT_F32
type_code(::Type{Float64}) = C.OPT_F64
type_code(::Type{Float16}) = C.OPT_F16
type_code(::Type{Complex{T}}) where {T} = type_code(T)
# By name, since BFloat16s.jl has a type of its own on some CPUs and Core's on others.
type_code(T::Type) = isprimitivetype(T) && nameof(T) === :BFloat16 ? C.OPT_BF16 : nothing

# A complex array is a real one with a first dimension of 2.
real_size(array::AbstractArray) = eltype(array) <: Complex ? Int[2, size(array)...] : Int[size(array)...]
real_length(array::AbstractArray) = eltype(array) <: Complex ? 2length(array) : length(array)

is_contiguous(::AbstractArray) = false
is_contiguous(::Array) = true
function is_contiguous(array::StridedArray)
    dense_strides = cumprod((1, size(array)...))
    gapless = ntuple(d -> size(array, d) <= 1 || stride(array, d) == dense_strides[d], ndims(array))
    return all(gapless) && pointer(array) isa Ptr # and not a GPU's
end

is_updatable(array::AbstractArray) = type_code(eltype(array)) !== nothing && is_contiguous(array)

@noinline refuse(name, array) = throw(ArgumentError(
    "\"$name\" is a $(summary(array)), which cannot be updated in place: parameters must be " *
    "dense arrays or contiguous views of Float64, Float32, Float16 or BFloat16, real or complex"))

mutable struct Tensor
    const name::String
    const size::Vector{Int}
    const grad_type::C.opt_type
    const scratch::Vector # for a gradient that has to be copied or summed
    const rows::Vector{Int64}
    tied::Bool
end

const NO_BUFFERS =
    C.opt_buffers(C_NULL, 0, C_NULL, 0, C.OPT_F32, C.OPT_F32, C_NULL, 0, C_NULL, 0, C_NULL, 0, 0)
const BUFFERS_SIZE = sizeof(C.opt_buffers)

"`buffers` with these fields replaced."
@inline updated(buffers::C.opt_buffers; fields...) = replace_fields(buffers, values(fields))

@generated replace_fields(old::T, new::NamedTuple{names}) where {T,names} =
    :(T($((name in names ? :(new.$name) : :(old.$name) for name in fieldnames(T))...)))

with_params(buffers::C.opt_buffers, params::AbstractArray) = updated(buffers;
    params=pointer(params), param_count=real_length(params), param_type=type_code(eltype(params)))

with_params(buffers::C.opt_buffers, tensor::Tensor, params::AbstractArray) =
    is_updatable(params) ? with_params(buffers, params) : refuse(tensor.name, params)

"Add `grad` to what `buffers` holds. The result may point into `grad`, so preserve it."
with_grad(buffers, ::Tensor, ::Nothing) = buffers

with_grad(_, tensor::Tensor, grad) = throw(ArgumentError(
    "the gradient of \"$(tensor.name)\" is $(ismissing(grad) ? "absent" : "a $(typeof(grad))"), " *
    "but must be an array of numbers, SparseColumns, SelectedColumns or nothing"))

function with_grad(buffers, tensor::Tensor, grad::AbstractArray{G}) where {G<:Number}
    scratch, add = tensor.scratch, buffers.grads != C_NULL
    if scratch isa Vector{G}
        in_place = !tensor.tied && is_contiguous(grad)
        grads = in_place ? Ptr{Cvoid}(pointer(grad)) : gather!(scratch, grad, add)
        grad_count = real_length(grad)
    else # these calls are dynamic, and may allocate
        G <: Complex && scratch isa Vector{<:Real} &&
            throw(ArgumentError("\"$(tensor.name)\" is real, but its gradient is complex"))
        grads = gather!(scratch, grad, add)::Ptr{Cvoid}
        grad_count = real_length(scratch)::Int
    end
    return updated(buffers; grads, grad_count, tensor.grad_type)
end

function with_grad(buffers, tensor::Tensor, (; indices, values)::SparseColumns)
    size(values, ndims(values)) == length(indices) || throw(DimensionMismatch("the gradient of " *
        "\"$(tensor.name)\" has $(length(indices)) indices for values of size $(size(values))"))
    return with_grad(with_columns(buffers, tensor, indices), tensor, values)
end

function with_grad(buffers, tensor::Tensor, (; indices, values)::SelectedColumns)
    buffers = updated(with_columns(buffers, tensor, indices); flags=C.OPT_GRADS_FULL_SIZE)
    return with_grad(buffers, tensor, values)
end

function with_columns(buffers, tensor::Tensor, indices)
    (; name, rows) = tensor
    tensor.tied && throw(ArgumentError("\"$name\" is tied, so its gradients must be dense"))
    columns = isempty(tensor.size) ? 1 : last(tensor.size)
    for index in indices
        1 <= index <= columns || throw(ArgumentError(
            "\"$name\" has columns 1:$columns, but its gradient has column $index"))
    end
    resize!(rows, length(indices)) .= indices .- 1
    return updated(buffers; rows=pointer(rows), row_count=length(rows))
end

function gather!(scratch::Vector, grad, add::Bool)
    resize!(scratch, length(grad))
    for (index, value) in enumerate(grad)
        scratch[index] = add ? scratch[index] + value : value
    end
    return Ptr{Cvoid}(pointer(scratch))
end

match_size(tensor::Tensor, expected::Dims, grad::SelectedColumns) =
    match_size(tensor, expected, grad.values)

function match_size(tensor::Tensor, expected::Dims, grad)
    grad isa AbstractArray && size(grad) != expected && throw(DimensionMismatch(
        "\"$(tensor.name)\" has size $expected, but its gradient has size $(size(grad))"))
    return nothing
end
