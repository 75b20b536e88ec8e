# Times an AdamW step through Optstep.jl, beside the raw C call and a plain broadcast.
# Run from the repository: julia --project=capi/bindings/julia capi/bindings/julia/benchmark/step.jl

using Optstep
using Printf: @sprintf

include("timing.jl")

function broadcast_adamw(p, g; lr=1.0f-3, β1=0.9f0, β2=0.999f0, ϵ=1.0f-8, decay=1.0f-2)
    m, v, powers = zero(p), zero(p), Ref((1.0, 1.0))
    return function ()
        powers[] = powers[] .* (β1, β2) .|> power -> power < 1e-30 ? 0.0 : power # no subnormals
        c1, c2 = Float32.(1 ./ (1 .- powers[]))
        @. m = β1 * m + (1 - β1) * g
        @. v = β2 * v + (1 - β2) * g^2
        @. p = p * (1 - lr * decay) - lr * c1 * m / (sqrt(c2 * v) + ϵ)
    end
end

function row(n, label; options...)
    p, g = ones(Float32, n), rand(Float32, n) .+ 0.5f0
    opt = Optimizer(:adamw, p; options...)
    contenders = (
        () -> Optstep.C.opt_step(opt, p, g, n, C_NULL) == 0 || error("the step failed"),
        () -> step!(opt, p, g),
        broadcast_adamw(copy(p), g),
    )
    rounds = race(contenders, 10^7 ÷ (n + 500))
    columns = (t -> t[1], t -> t[2], t -> t[2] - t[1], t -> t[3], t -> t[3] / t[2])
    return @sprintf("| %d | %s | %.0f | %.0f | %+.0f | %.0f | %.1fx |", n, label,
        map(column -> median(column, rounds), columns)...)
end

println("| Elements | Options | C, ns | Julia, ns | Julia - C | broadcast, ns | broadcast / Julia |")
println("|---:|---|---:|---:|---:|---:|---:|")
for n in (16, 1024, 2^20)
    println(row(n, "defaults"))
    println(row(n, "1 thread, unchecked"; threads=1, check_finite=false))
end
