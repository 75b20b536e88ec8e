"""
    SparseColumns(indices, values)

The gradient of an embedding table that is zero outside the columns `indices`: `values[:, k]`
belongs to column `indices[k]`, and duplicates are summed. Other columns stand still. At any other
rank, the indices run along the last dimension. The table's [`Group`](@ref) needs
`max_sparse_columns`.
"""
struct SparseColumns{I<:AbstractVector{<:Integer},V<:AbstractArray{<:Real}}
    indices::I
    values::V
end

"The library's code for an element type, or `nothing`."
type_code(::Type{Float32}) = C.OPT_F32
type_code(::Type{Float64}) = C.OPT_F64
type_code(::Type{Float16}) = C.OPT_F16
# By name, since BFloat16s.jl has a type of its own on some CPUs and Core's on others.
type_code(T::Type) = isprimitivetype(T) && nameof(T) === :BFloat16 ? C.OPT_BF16 : nothing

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
    "dense arrays or contiguous views of Float64, Float32, Float16 or BFloat16"))

mutable struct Tensor
    const name::String
    const size::Vector{Int}
    const grad_type::C.opt_type
    const scratch::Vector # for a gradient that has to be copied or summed
    const rows::Vector{Int64}
    tied::Bool
end

const NO_BUFFERS = C.opt_buffers(C_NULL, 0, C_NULL, 0, C.OPT_F32, C.OPT_F32, C_NULL, 0)
const BUFFERS_SIZE = sizeof(C.opt_buffers)

function with_params(buffers::C.opt_buffers, tensor::Tensor, params::AbstractArray)
    is_updatable(params) || refuse(tensor.name, params)
    (; grads, grad_count, grad_type, rows, row_count) = buffers
    return C.opt_buffers(pointer(params), length(params), grads, grad_count,
        type_code(eltype(params)), grad_type, rows, row_count)
end

"Add `grad` to what `buffers` holds. The result may point into `grad`, so preserve it."
with_grad(buffers, ::Tensor, ::Nothing) = buffers

with_grad(_, tensor::Tensor, grad) = throw(ArgumentError(
    "the gradient of \"$(tensor.name)\" is $(ismissing(grad) ? "absent" : "a $(typeof(grad))"), " *
    "but must be an array of real numbers, SparseColumns or nothing"))

function with_grad(buffers, tensor::Tensor, grad::AbstractArray{G}, rows=C_NULL,
    row_count=0) where {G<:Real}
    scratch, add = tensor.scratch, buffers.grads != C_NULL
    if scratch isa Vector{G}
        in_place = !tensor.tied && is_contiguous(grad)
        grads = in_place ? Ptr{Cvoid}(pointer(grad)) : gather!(scratch, grad, add)
    else
        grads = gather!(scratch, grad, add)::Ptr{Cvoid} # a dynamic call, which may allocate
    end
    (; params, param_count, param_type) = buffers
    return C.opt_buffers(params, param_count, grads, length(grad), param_type, tensor.grad_type,
        rows, row_count)
end

function with_grad(buffers, tensor::Tensor, grad::SparseColumns)
    (; name, rows), (; indices, values) = tensor, grad
    tensor.tied && throw(ArgumentError("\"$name\" is tied, so its gradients must be dense"))
    columns = isempty(tensor.size) ? 1 : last(tensor.size)
    size(values, ndims(values)) == length(indices) || throw(DimensionMismatch(
        "the gradient of \"$name\" has $(length(indices)) indices for values of size $(size(values))"))
    for index in indices
        1 <= index <= columns || throw(ArgumentError(
            "\"$name\" has columns 1:$columns, but its gradient has column $index"))
    end
    resize!(rows, length(indices)) .= indices .- 1
    return with_grad(buffers, tensor, values, pointer(rows), length(rows))
end

function gather!(scratch::Vector, grad, add::Bool)
    resize!(scratch, length(grad))
    for (index, value) in enumerate(grad)
        scratch[index] = add ? scratch[index] + value : value
    end
    return Ptr{Cvoid}(pointer(scratch))
end

"A model's tensors, and the list of `opt_buffers` that `walk` fills from its arrays."
mutable struct Model
    const tensors::Vector{Tensor}
    const leaves::Vector{Int} # the tensor of each array; tied arrays share one
    const buffers::Vector{C.opt_buffers}
    visited::Int
end

Model() = Model([], [], [], 0)

@noinline function (model::Model)(params::AbstractArray, grad, _)
    (model.visited += 1) <= length(model.leaves) || return nothing
    index = model.leaves[model.visited]
    tensor, before = model.tensors[index], model.buffers[index]
    buffers = with_params(before, tensor, params)
    before.params in (C_NULL, buffers.params) || throw(ArgumentError(
        "\"$(tensor.name)\" was tied to another array when the optimizer was made, but no longer is"))
    match_size(tensor, size(params), grad)
    model.buffers[index] = with_grad(buffers, tensor, grad)
    return nothing
end

function (::Model)(array::AbstractArray{<:Integer}, grad, _)
    grad isa AbstractArray{<:AbstractFloat} && throw(ArgumentError(
        "a $(summary(array)) has a gradient, but cannot be updated in place: make it an array " *
        "of floats, or its gradient nothing"))
    return nothing
end

function match_size(tensor::Tensor, expected::Dims, grad)
    grad isa AbstractArray && size(grad) != expected && throw(DimensionMismatch(
        "\"$(tensor.name)\" has size $expected, but its gradient has size $(size(grad))"))
    return nothing
end

"One `opt_buffers` per tensor. They point into `params` and `grads`, so preserve both."
function buffers!(model::Model, params, grads)
    fill!(model.buffers, NO_BUFFERS)
    model.visited = 0
    walk(model, params, grads, nothing)
    model.visited == length(model.leaves) || throw(ArgumentError(
        "the optimizer was made for $(length(model.leaves)) arrays, but was given $(model.visited)"))
    return model.buffers
end
