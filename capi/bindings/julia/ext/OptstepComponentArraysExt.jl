module OptstepComponentArraysExt

using ComponentArrays: ComponentVector, getaxes, getdata, indexmap
using Optstep: Optstep

@generated function Optstep.parts(vector::ComponentVector{T,A,Tuple{Axis}}) where {T,A,Axis}
    names = keys(indexmap(Axis))
    isempty(names) && return nothing
    return :(NamedTuple{$names}(($((:(part(vector, Val($(QuoteNode(name))))) for name in names)...),)))
end

@inline function part(vector, key::Val{name}) where {name}
    value = getproperty(vector, key)
    value isa Number || return value
    # A number is trained too, as a view of its element.
    index = indexmap(only(getaxes(vector)))[name]
    return view(getdata(vector), index:index)
end

end
