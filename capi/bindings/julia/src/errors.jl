# In the order of `opt_status`.
const ERROR_KINDS = (:argument, :name, :value, :nonfinite, :memory, :sequence, :unsupported, :io,
    :corrupt, :version, :mismatch, :internal)

"""
    OptstepError <: Exception

A call that the library refused, and that has changed nothing. `message` names the cause, and
`kind` is one of $(join(("`:$kind`" for kind in ERROR_KINDS), ", ")), or `:other` from a newer library.
"""
struct OptstepError <: Exception
    kind::Symbol
    message::String
end

Base.showerror(io::IO, error::OptstepError) = print(io, "OptstepError: ", error.message)

@noinline function fail(status, error::C.opt_error)
    message = String(collect(Iterators.takewhile(!iszero, error.message)))
    # The library counts from 0, and its rows are our columns.
    message = replace(message, r"(?<=' at index )\d+" => index -> parse(Int, index) + 1,
        "max_sparse_rows" => "max_sparse_columns")
    throw(OptstepError(get(ERROR_KINDS, status, :other), message))
end

"Call a function of `C`, supplying its last argument, the `opt_error`. Throw if it fails."
@inline function check(f::F, arguments::Vararg{Any,N}) where {F,N}
    error = Ref{C.opt_error}()
    status = f(arguments..., error)
    status == C.OPT_OK || fail(status, error[])
    return nothing
end

"`check` for a function whose last argument but one receives a `T`. Return that."
@inline function receive(::Type{T}, f::F, arguments::Vararg{Any,N}) where {T,F,N}
    result = Ref{T}()
    check(f, arguments..., result)
    return result[]
end

const Name = Union{Symbol,AbstractString}

# Symbols are never collected, so the pointer may sit in a C struct.
permanent(name::Name) = Base.unsafe_convert(Cstring, Symbol(name))
