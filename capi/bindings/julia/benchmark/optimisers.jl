# Times `Optimisers.update!` with Optstep.rule(:adam) beside that package's own Adam.
# Run it in an environment that has Optstep and Optimisers.

using Optimisers
using Optstep
using Printf: @sprintf

include("timing.jl")

layers(widths...) = Tuple((weight=randn(Float32, outputs, inputs), bias=randn(Float32, outputs))
                          for (inputs, outputs) in zip(widths, widths[2:end]))

function updater(rule, model, grads)
    model = deepcopy(model)
    tree = Optimisers.setup(rule, model)
    return () -> Optimisers.update!(tree, model, grads)
end

function row(label, widths...)
    model, grads = layers(widths...), layers(widths...)
    n = sum(layer -> sum(length, layer), model)
    opt = Optimizer(:adam, model)
    contenders = (updater(Adam(), model, grads), updater(Optstep.rule(:adam), model, grads),
        () -> step!(opt, model, grads))
    rounds = race(contenders, 2 + 10^7 ÷ (n + 10^4))
    return @sprintf("| %s | %d | %.1f | %.1f | %.1fx | %.1f | %.1fx |", label, n,
        median(t -> t[1] / 1e3, rounds), median(t -> t[2] / 1e3, rounds),
        median(t -> t[1] / t[2], rounds), median(t -> t[3] / 1e3, rounds),
        median(t -> t[1] / t[3], rounds))
end

println("| Layers | Elements | Adam, µs | Optstep.rule, µs | Adam / rule | Optimizer, µs | Adam / Optimizer |")
println("|---|---:|---:|---:|---:|---:|---:|")
println(row("16-32-1", 16, 32, 1))
println(row("784-256-128-10", 784, 256, 128, 10))
println(row("4 of 1024", 1024, 1024, 1024, 1024, 1024))
