module FluxTests

using Flux
using Optstep: Optstep, Optimizer, step!
using Random: seed!
using Test

seed!(1)
const X, Y = randn(Float32, 3, 16), randn(Float32, 1, 16)
const MODEL = Chain(Dense(3 => 4, tanh), BatchNorm(4), Dense(4 => 1; bias=false))

loss(model, x, y) = Flux.mse(model(x), y)
weights(model) = first(Flux.destructure(model))

function trained(rule)
    model = deepcopy(MODEL)
    Flux.train!(loss, model, fill((X, Y), 10), Flux.setup(rule, model))
    return model
end

@testset "train! follows Flux's own AdamW" begin
    ours = trained(Optstep.rule(:adamw; lr=0.01, weight_decay=0.1))
    @test weights(ours) ≈ weights(trained(AdamW(; eta=0.01, lambda=0.1))) rtol = 1e-5
    @test !isapprox(weights(ours), weights(MODEL); rtol=0.01)
end

@testset "an Optimizer leaves running statistics alone" begin
    model = testmode!(deepcopy(MODEL))
    opt = Optimizer(:adamw, model; lr=0.01)
    @test Optstep.tensors(opt) == "layers." .* ["1.weight", "1.bias", "2.β", "2.γ", "3.weight"]
    before = loss(model, X, Y)
    step!(opt, model, only(gradient(model -> loss(model, X, Y), model)))
    @test (model[2].μ, model[2].σ²) == (MODEL[2].μ, MODEL[2].σ²)
    @test loss(model, X, Y) < before
end

@testset "examples/$name.jl" for name in ("flux", "flux_muon")
    example = Module()
    Base.include(example, pkgdir(Optstep, "examples", "$name.jl"))
    @test Base.invokelatest(() -> example.loss(example.model, example.x, example.y)) < 0.05
end

end
