module OptimisersTests

using ChainRulesCore: NoTangent, Tangent, ZeroTangent, @thunk
using ComponentArrays: ComponentArray, getdata
using LuxCore: LuxCore
using Optimisers
using Optstep: Optstep, Group, Optimizer, step!
using Random: Xoshiro
using StaticArrays: SVector
using Test
using ..Main: allocated_by, layer, layer_grad, reserialize, sgd

"Descend a bowl, whose gradient depends on the parameters, with a tree from `setup`."
function train(rule, model=(w=[1.0 -2; 3 4], b=[0.5, -1]); steps=5, between=Returns(nothing))
    tree = Optimisers.setup(rule, model)
    for _ in 1:steps
        tree, model = Optimisers.update!(tree, model, map(array -> sin.(array), model))
        between(tree)
    end
    return model
end

agree(a, b; rtol=1e-9) = all(map((x, y) -> isapprox(x, y; rtol), a, b))

@testset "the README's table: $theirs" for (theirs, ours) in (
    Descent() => Optstep.rule(:sgd; lr=0.1f0),
    Momentum() => Optstep.rule(:momentum),
    Nesterov() => Optstep.rule(:nag; lr=1e-3),
    RMSProp() => Optstep.rule(:rmsprop; lr=1e-3, alpha=0.9),
    RMSProp(; centred=true) => Optstep.rule(:rmsprop; lr=1e-3, alpha=0.9, centered=true),
    Rprop() => Optstep.rule(:rprop; lr=1e-3),
    Adam() => Optstep.rule(:adam),
    AdamW() => Optstep.rule(:adamw; weight_decay=0),
    AdamW(; lambda=0.1) => Optstep.rule(:adamw; weight_decay=0.1),
    AdaMax() => Optstep.rule(:adamax; lr=1e-3),
    AdaGrad() => Optstep.rule(:adagrad; lr=0.1, eps=1e-8, initial_accumulator_value=1e-8),
    AdaDelta() => Optstep.rule(:adadelta; eps=1e-8),
    AdaBelief() => Optstep.rule(:adabelief),
    OptimiserChain(ClipGrad(0.5), WeightDecay(0.1), Adam()) =>
        Optstep.rule(:adam; clip_value=0.5, weight_decay=0.1),
)
    @test agree(train(theirs; steps=20), train(ours; steps=20))
end

@testset "the state is plain arrays, which $copier carries" for copier in (deepcopy, reserialize)
    model, grad = (w=ones(Float32, 2, 3),), (w=fill(0.5f0, 2, 3),)
    tree = Optimisers.setup(Optstep.rule(:adam; beta1=0.5), model)
    Optimisers.update!(tree, model, grad)
    @test tree.w.state.step[] == 1
    @test tree.w.state.exp_avg::Matrix{Float32} == fill(0.25, 2, 3)
    copied_tree, copied = copier((tree, model))
    @test Optimisers.update!(copied_tree, copied, grad) == Optimisers.update!(tree, model, grad)
    @test tree.w.state.step[] == 2
end

@testset "update leaves its arguments alone" begin
    model = (w=ones(2),)
    tree = Optimisers.setup(Optstep.rule(:adam; lr=0.5), model)
    new_tree, new_model = Optimisers.update(tree, model, model)
    @test (model.w, tree.w.state.step[], tree.w.state.exp_avg) == ([1, 1], 0, [0, 0])
    @test new_model.w ≈ [0.5, 0.5] rtol = 1e-7
    @test new_tree.w.state.step[] == 1
end

@testset "adjust!" begin
    for between in (tree -> Optimisers.adjust!(tree, 0.1), tree -> Optimisers.adjust!(tree.b, 0.1),
        tree -> Optimisers.adjust!(tree; eta=0.2, lambda=0.3, epsilon=0.1, delta=1))
        @test agree(train(AdamW(); between), train(Optstep.rule(:adamw; weight_decay=0); between))
    end
    rule = Optimisers.adjust(Optstep.rule(:adam; lr=1); beta=(0.5, 0.75), lr=2)
    @test repr(rule) == "Optstep.rule(:adam; beta1=0.5, beta2=0.75, lr=2.0)"
    @test_throws "only when the rule is made" Optimisers.adjust(rule; amsgrad=true)
    @test_throws "lr must be" train(Optimisers.adjust(rule, -1))

    # Arrays of one size share a handle, but not their options.
    model = (a=zeros(1), b=zeros(1), c=zeros(1))
    tree = Optimisers.setup(Optstep.rule(:sgd; lr=1), model)
    Optimisers.adjust!(tree.a, 2)
    Optimisers.adjust!(tree.c, 3)
    @test Optimisers.update!(tree, model, map(_ -> [1.0], model))[2] == (a=[-2], b=[-1], c=[-3])
end

@testset "freeze!" begin
    model = (a=zeros(1), b=zeros(1))
    tree, grad = Optimisers.setup(Optstep.rule(:sgd; lr=1), model), (a=[1.0], b=[1.0])
    Optimisers.freeze!(tree.a)
    @test Optimisers.update!(tree, model, grad)[2] == (a=[0], b=[-1])
    Optimisers.thaw!(tree)
    @test Optimisers.update!(tree, model, grad)[2] == (a=[-1], b=[-2])
end

@testset "it may end a chain" begin
    for first in (ClipNorm(0.1), WeightDecay(0.1), AccumGrad(2))
        @test agree(train(OptimiserChain(first, Adam())), train(OptimiserChain(first, Optstep.rule(:adam))))
    end
    half() = (w=Float16[1, 2],)
    @test train(MixedPrecision(Optstep.rule(:adam)), half()) == train(MixedPrecision(Adam()), half())
end

@testset "it may not feed $next" for next in
    (WeightDecay(), ClipNorm(), ClipGrad(), Descent(), Adam(), AccumGrad(2), Optstep.rule(:sgd))

    model = (w=ones(2),)
    @test_throws "put it last" train(OptimiserChain(Optstep.rule(:adam), next), model)
    @test model.w == [1, 1]
end

@testset "what needs the whole model is refused" begin
    @test_throws "ClipNorm" Optstep.rule(:adam; clip_norm=1)
    @test_throws "whole model" Optstep.rule(:adam; accumulate=true)
    @test_throws "whole model" train(Optstep.rule(:prodigy))
    @test_throws "whole model" train(Optstep.rule(:lbfgs))
    @test_throws "adamm" Optstep.rule(:adamm)
    @test_throws "lrr" Optstep.rule(:adam; lrr=1)
    @test_throws "cannot be updated in place" train(Optstep.rule(:adam), (w=big.([1.0]),))
end

@testset "arrays and gradients of other kinds" begin
    tied = ones(2, 1)
    model = (static=SVector(1.0f0, 1), strided=view(ones(3), 1:2:3), complex=[1.0 + im], a=tied, b=tied',
        half=Float16[1], empty=ones(0), idle=ones(1))
    grad = (static=[1, 2], strided=1.0:2.0, complex=[2.0im], a=@thunk(ones(2, 1)), b=[1.0 3.0],
        half=[1.0f0], empty=ones(0), idle=ZeroTangent())
    _, new = Optimisers.update!(Optimisers.setup(Optstep.rule(:sgd; lr=0.5), model), model, grad)
    @test new == (static=[0.5, 0], strided=[0.5, 0], complex=[1], a=[0; -1;;], b=[0 -1], half=[0.5],
        empty=[], idle=[1])
    @test new.static isa SVector{2,Float32}
    tree = Optimisers.setup(Optstep.rule(:sgd), tied)
    @test_throws DimensionMismatch Optimisers.update!(tree, tied, ones(1, 2))
    @test_throws "NaN" Optimisers.update!(tree, tied, [1; NaN;;])
end

@testset "the weights to ship" begin
    model = (w=[1.0, 2.0], f=tanh)
    other, grad = deepcopy(model), (w=[1.0, -1.0], f=nothing)
    tree = Optimisers.setup(OptimiserChain(ClipGrad(), Optstep.rule(:schedule_free_sgd)), model)
    opt = Optimizer(:schedule_free_sgd, other)
    for _ in 1:3
        Optimisers.update!(tree, model, grad)
        step!(opt, other, grad)
    end
    @test Optstep.eval_params(tree, model) == Optstep.eval_params(opt, other) != model
end

struct Scaled{T}
    weight::Vector{Float64}
    scale::Vector{Float64}
    extras::T
end
Optimisers.trainable(layer::Scaled) = (; layer.weight, extras=(nothing, layer.extras[2]))

@testset "an Optimizer respects trainable" begin
    model = Scaled([1.0], [1.0], ([1.0], [1.0]))
    opt = sgd(model)
    @test Optstep.tensors(opt) == ["weight", "extras.2"]
    step!(opt, model, deepcopy(model))
    @test (model.weight, model.scale, model.extras) == ([0.5], [1], ([1], [0.5]))
    params = (layer(), layer())
    @test allocated_by(step!, sgd(params), params, (layer_grad(), layer_grad())) == 0
end

@testset "an Optimizer takes ChainRules' tangents" begin
    model = (a=ones(1), b=(ones(1), ones(1)), c=ones(1), d=ones(1), e=ones(1)', static=SVector(1.0))
    b = Tangent{typeof(model.b)}(NoTangent(), @thunk([2.0]))
    e = Tangent{typeof(model.e)}(; parent=@thunk([4.0]))
    step!(sgd(model), model, @thunk(Tangent{typeof(model)}(; a=[1.0], b, c=ZeroTangent(), e)))
    @test model == (a=[0.5], b=([1], [0]), c=[1], d=[1], e=[-1;;], static=[1])
end

struct Affine <: LuxCore.AbstractLuxLayer end
LuxCore.initialparameters(_::Xoshiro, ::Affine) = (weight=ones(2, 3), bias=ones(2), gain=1.0)

@testset "an Optimizer sees the parts of a ComponentArray" begin
    params = ComponentArray(layer=first(LuxCore.setup(Xoshiro(1), Affine())))
    matrices = Group((_, array) -> ndims(array) == 2, :matrices, :sgd; lr=1)
    opt = Optimizer([matrices, Group(:rest, :sgd; lr=0.25)], params)
    @test Optstep.tensors(opt) == ["layer.weight", "layer.bias", "layer.gain"]
    step!(opt, params, copy(params))
    step!(opt, params, ones(9))
    @test getdata(params) == [fill(-1, 6); fill(0.5, 3)]
    @test Optstep.eval_params(opt, params) == params

    tree = Optimisers.setup(Optstep.rule(:sgd; lr=1), params)
    @test iszero(Optimisers.update!(tree, params, copy(params))[2])
end

end
