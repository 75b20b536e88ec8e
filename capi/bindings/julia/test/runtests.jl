using LinearAlgebra: Diagonal, transpose
using Optstep
using Random: MersenneTwister
using Test

sgd(params; options...) = Optimizer(:sgd, params; lr=0.5, options...)

function error_kind(f)
    try
        f()
    catch error
        return error.kind
    end
end

@testset "Optstep" begin
    @testset "$name" for name in ("header", "trees", "api", "allocation", "library")
        include("$name.jl")
    end
end
