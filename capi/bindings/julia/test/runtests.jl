using LinearAlgebra: Diagonal, transpose
using Optstep
using Pkg
using Random: MersenneTwister
using Serialization: deserialize, serialize
using Test

sgd(params; options...) = Optimizer(:sgd, params; lr=0.5, options...)

reserialize(value) = deserialize(IOBuffer(sprint(serialize, value)))

function error_kind(f)
    try
        f()
    catch error
        return error.kind
    end
end

# These are not in Project.toml's test target, which would stop every test where there is no registry.
const OUTSIDE_PACKAGES = (
    optimisers=["ChainRulesCore", "ComponentArrays", "LuxCore", "Optimisers", "StaticArrays"],
    flux=["Flux"],
    lux=["ComponentArrays", "Lux", "Optimisers", "Zygote"],
)

function try_to_add(packages)
    # Pkg would otherwise go to the network for a registry, even when it is told to stay offline.
    isempty(Pkg.Registry.reachable_registries()) && return false
    try
        invokelatest(Pkg.add, packages; io=devnull) # or Pkg is compiled even when it is not called
        return true
    catch error
        error isa Pkg.Types.PkgError ? false : rethrow()
    end
end

"Whether these packages can be loaded, once Pkg has tried to add any that are missing."
function can_have(packages)
    absent = filter(name -> Base.find_package(name) === nothing, packages)
    (isempty(absent) || try_to_add(absent)) && return true
    @warn "Skipping the tests that need $(join(absent, ", ")), which Pkg cannot get here"
    return false
end

@testset "Optstep" begin
    @testset "$name" for name in ("header", "trees", "api", "allocation", "library")
        include("$name.jl")
    end
    @testset "$name" for (name, packages) in pairs(OUTSIDE_PACKAGES)
        if can_have(packages)
            include("$name.jl")
        else
            @test_skip "needs $(join(packages, ", "))"
        end
    end
end
