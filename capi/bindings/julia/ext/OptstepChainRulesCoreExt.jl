module OptstepChainRulesCoreExt

using ChainRulesCore: AbstractThunk, AbstractZero, Tangent, backing, unthunk
using Optstep: Optstep, Partial, Trail

Optstep.plain(::Trail, ::AbstractZero) = nothing

Optstep.plain(trail::Trail, thunk::AbstractThunk) =
    Optstep.plain(trail, Optstep.keep(trail, unthunk(thunk)))

function Optstep.plain(::Trail, tangent::Tangent)
    fields = backing(tangent)
    return fields isa NamedTuple ? Partial(fields) : fields
end

end
