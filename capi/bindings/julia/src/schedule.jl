"For the `steps` of a last [`Segment`](@ref) whose curve needs no end, and for endless `restarts`."
const FOREVER = C.OPT_FOREVER

"""
    Segment(curve, steps; from, to, power, factor, period, restarts, growth)

A stretch of a schedule, which multiplies an option's value. `curve` is `:constant`, `:warmup`,
`:linear`, `:cosine`, `:polynomial`, `:exponential`, `:step` or `:inverse_sqrt`; `opt_segment` in
`opt.h` gives the formulas. `from` and `to` default to a rise from 0 to 1 for `:warmup`, and
otherwise to a fall from 1 to 0.
"""
struct Segment
    curve::Symbol
    steps::UInt64
    from::Float64
    to::Float64
    power::Float64
    factor::Float64
    period::UInt64
    restarts::UInt64
    growth::UInt64
end

function Segment(curve::Name, steps::Real; from=Symbol(curve) !== :warmup,
    to=Symbol(curve) === :warmup, power=0, factor=0, period=0, restarts=0, growth=0)
    return Segment(Symbol(curve), steps, from, to, power, factor, period, restarts, growth)
end

c_segment(s::Segment) = C.opt_segment(
    permanent(s.curve), s.steps, s.from, s.to, s.power, s.factor, s.period, s.restarts, s.growth)

function Base.show(io::IO, segment::Segment)
    (; curve, steps, from, to) = segment
    print(io, "Segment($(repr(curve)), $steps; from=$from, to=$to")
    for name in (:power, :factor, :period, :restarts, :growth)
        iszero(getfield(segment, name)) || print(io, ", $name=$(getfield(segment, name))")
    end
    print(io, ")")
end

"""
    schedule!(opt, option, segments...; group, start=0)

Replace the schedule of `:lr`, `:weight_decay`, `:momentum` or `:beta1` in `group`, or else in
every group that has the option. It begins when `start` steps have been taken. No segments
remove it.

```julia
Optstep.schedule!(opt, :lr, Segment(:warmup, 100), Segment(:cosine, 900; to=0.1))
```
"""
function schedule!(opt::Optimizer, option::Name, segments::Segment...; group=nothing, start=0)
    raw = C.opt_segment[c_segment(segment) for segment in segments]
    check(C.opt_set_schedule, opt, something(group, C_NULL), option, raw, length(raw),
        sizeof(C.opt_segment), start)
    return opt
end

"""
    scheduled(opt, option; group)

An option times its schedule: the value that the next step will use.
"""
scheduled(opt::Optimizer, option::Name; group=nothing) =
    receive(Float64, C.opt_get_scheduled, opt, something(group, C_NULL), option)

"Set the count of steps taken, and so reposition every schedule."
set_step!(opt::Optimizer, step::Real) = (check(C.opt_set_step, opt, step); opt)
