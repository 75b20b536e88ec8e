struct Dense{W,B,F}
    weight::W
    bias::B
    activation::F
end

struct Chain{T}
    layers::T
end

mutable struct Node
    weight::Vector{Float32}
    children::Vector{Node}
end

mutable struct Cyclic
    weight::Vector{Float64}
    owner::Any
    unset::Vector{Float64}
    Cyclic(weight) = (node = new(weight); node.owner = Any[node]; node)
end

primitive type BFloat16 <: AbstractFloat 16 end

@testset "all of a 2x3 array of $T moves" for T in (Float64, Float32, Float16)
    params = ones(T, 2, 3)
    @test step!(sgd(params), params, ones(T, 2, 3)) === params
    @test params == fill(0.5, 2, 3)
end

@testset "BFloat16, with Float32 gradients" begin
    params = reinterpret(BFloat16, fill(0x3f80, 2, 3))
    step!(sgd(params; grad_type=Float32), params, ones(Float32, 2, 3))
    @test reinterpret(UInt16, params) == fill(0x3f00, 2, 3)
end

@testset "any rank, and contiguous views" begin
    whole = ones(2, 4)
    params = (fill(1.0), ones(2, 1, 2, 2), ones(0, 3), ones(0, 3), view(whole, 1:2, 2:3))
    step!(sgd(params), params, deepcopy(params))
    @test all(array -> all(==(0.5), array), params)
    @test whole == [1 0.5 0.5 1; 1 0.5 0.5 1]
end

@testset "a model as Flux holds it" begin
    dropout = (p=0.5, rng=MersenneTwister(1), mask=[true], dims=[1], type=Float32, name="drop")
    model = Chain((Dense(ones(2, 3), ones(Float32, 2), tanh), dropout, Dense(ones(1, 2), false, identity)))
    opt = sgd(model)
    @test Optstep.tensors(opt) == ["layers.1.weight", "layers.1.bias", "layers.3.weight"]
    step!(opt, model, (layers=((bias=nothing, weight=ones(2, 3), activation=nothing), nothing, (weight=[2.0 4.0],)),))
    @test model.layers[1].weight == fill(0.5, 2, 3)
    @test model.layers[1].bias == ones(2)
    @test model.layers[3].weight == [0 -1]
    @test [Optstep.state(opt, tensor).step for tensor in 1:3] == [1, 0, 1]
end

@testset "vectors of layers and recursive structs, with gradients of their own type" begin
    model = Any[Node([2], [Node([4], [])]), nothing, [6.0]]
    opt = sgd(model)
    step!(opt, model, deepcopy(model))
    @test Optstep.tensors(opt) == ["1.weight", "1.children.1.weight", "3"]
    @test (model[1].weight, model[1].children[1].weight, model[3]) == ([1], [2], [3])
end

@testset "tied arrays are one tensor, with the sum of their gradients" begin
    weight = zeros(2, 3)
    model = (a=weight, b=weight, flat=vec(weight), decoder=transpose(weight))
    opt, grad = sgd(model), [1.0 2 3; 4 5 6]
    @test Optstep.tensors(opt) == ["a"]
    step!(opt, model, (a=grad, b=grad, flat=vec(grad), decoder=permutedims(grad)))
    @test weight == -2 * [1 2 3; 4 5 6]
    step!(opt, model, (a=nothing, b=-4grad, flat=nothing, decoder=nothing))
    @test iszero(weight)
    @test grad == [1 2 3; 4 5 6]
    @test Optstep.eval_params(opt, model) == model
    @test_throws "no longer is" step!(opt, merge(model, (b=copy(weight),)), nothing)

    overlapping = (view(weight, 1:4), view(weight, 3:6))
    @test_throws OptstepError step!(sgd(overlapping), overlapping, (ones(4), ones(4)))
end

@testset "a transpose is updated through its parent" begin
    row = zeros(2)'
    opt = sgd(row; max_sparse_columns=1)
    @test_throws ArgumentError step!(opt, row, SparseColumns([1], ones(1, 1)))
    @test step!(sgd(row), row, [2.0 4.0]) == [-1 -2]
end

@testset "a gradient that is a $(typeof(grad)) is copied" for grad in
    (Float32[1 2; 3 4]', view(ones(Float32, 3, 2), 1:2, :), Diagonal([1, 2]), [1.0 2; 3 4])

    params = zeros(Float32, 2, 2)
    @test step!(sgd(params), params, grad) == -grad / 2
end

@testset "sparse columns count from 1" begin
    table = zeros(Float32, 2, 3)
    opt = sgd(table; max_sparse_columns=3)
    step!(opt, table, SparseColumns([3, 1, 3], Float32[1 2 3; 4 6 8]))
    @test table == [-1 0 -2; -3 0 -6]
    step!(opt, table, SparseColumns(Int[], zeros(Float32, 2, 0)))
    @test_throws "has column 0" step!(opt, table, SparseColumns([0], ones(2, 1)))
    @test_throws "has column 4" step!(opt, table, SparseColumns([4], ones(2, 1)))
    @test_throws DimensionMismatch step!(opt, table, SparseColumns(1:3, ones(3, 2)))
    @test table == [-1 0 -2; -3 0 -6]
end

@testset "a $(typeof(array)) is left alone, unless it has a gradient" for array in
    (view(ones(3, 3), 1:2, :), view(ones(3), 3:-1:1), 0.0:2.0, Diagonal(ones(2)), big.([1.0]))

    @test_throws r"\"layer.w\" is a .* cannot be updated in place" sgd((layer=(w=array,),))
    model = (w=array, bias=ones(1))
    opt = sgd(model)
    @test step!(opt, model, (w=nothing, bias=[1.0])).bias == [0.5]
    @test_throws r"\"w\" is a .* cannot be updated in place" step!(opt, model, (w=ones(size(array)), bias=[1.0]))
end

@testset "trees that do not match are refused, and nothing moves" begin
    model = (a=ones(2, 3), b=(ones(1), [1]))
    opt, a, b = sgd(model), ones(2, 3), (ones(1), nothing)
    @test_throws "size (3, 2)" step!(opt, model, (a=ones(3, 2), b))
    @test_throws "\"b.1\" is absent" step!(opt, model, (; a))
    @test_throws "(:a, :b, :c)" step!(opt, model, (; a, b, c=a))
    @test_throws "a tuple of 1" step!(opt, model, ((; a, b),))
    @test_throws "a tuple of 3" step!(opt, model, (; a, b=(b..., nothing)))
    @test_throws "is a Float64" step!(opt, model, (; a=1.0, b))
    @test_throws "cannot be updated in place" step!(opt, model, (; a, b=([1.0], [1.0])))
    @test_throws "has \"b.1\", but the parameters do not" step!(opt, (; model.a), nothing)
    @test_throws "\"c\" has a gradient, but" step!(opt, (; model..., c=a), (; a, b, c=a))
    @test_throws OptstepError step!(opt, (a=ones(Float32, 2, 3), b), (; a, b))
    @test model == (a=ones(2, 3), b=(ones(1), [1]))
    @test opt[:step] == 0
    @test_throws "holds no array of floats" sgd([1, 2])
end

@testset "arrays are matched by name" begin
    a, b = ones(1), ones(1)
    opt = Optimizer([Group((name, _) -> name == "a", :a, :sgd; lr=1), Group(:b, :sgd; lr=2)], (; a, b))
    step!(opt, (; b, a), (a=[1.0], b=[3.0]))
    @test (a, b) == ([0], [-5])
end

@testset "a Dict" begin
    model = (weights=Dict("b" => ones(1), "a" => ones(1)), config=Dict(:mean => [2.0], :name => "x"))
    opt = sgd(model)
    @test Optstep.tensors(opt) == ["weights.a", "weights.b", "config.mean"]
    step!(opt, model, (weights=Dict("b" => [1.0]), config=nothing))
    @test (model.weights, model.config[:mean]) == (Dict("a" => [1], "b" => [0.5]), [2])
    @test_throws "the keys" step!(opt, model, (weights=Dict("c" => [1.0]), config=nothing))
end

@testset "a cycle is walked once" begin
    model = Cyclic([2.0])
    opt = sgd(model)
    @test Optstep.tensors(opt) == ["weight"]
    step!(opt, model, (weight=[2.0], owner=nothing))
    @test step!(opt, model, deepcopy(model)).weight == [0.5]
    @test_throws "refers back" step!(opt, model, (weight=[2.0], owner=[(weight=[1.0],)]))
    @test Optstep.eval_params(opt, model).weight == [0.5]
end

@testset "complex arrays are pairs of reals" begin
    weight = zeros(ComplexF32, 1, 2)
    opt = sgd(weight)
    @test step!(opt, weight, ComplexF32[2+4im 2im]) == [-1-2im -im]
    @test step!(opt, weight, [2 2]) == [-2-2im -1-im]
    tied = (weight, weight')
    @test step!(sgd(tied), tied, (nothing, [2im; 0;;]))[2] == [-2+im; -1+im;;]
    @test_throws "is real, but its gradient is complex" step!(sgd(ones(1)), ones(1), [1.0im])
end

@testset "selected columns are read from a whole gradient" begin
    table = zeros(1, 3)
    opt = sgd(table; max_sparse_columns=3)
    @test step!(opt, table, SelectedColumns([3, 1, 3], [2 NaN 4])) == [-1 0 -2]
    @test_throws DimensionMismatch step!(opt, table, SelectedColumns([1], ones(3, 1)))
end
