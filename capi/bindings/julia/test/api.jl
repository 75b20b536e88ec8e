# Each call reaches the library with its arguments in their places.

function two_groups(; options...)
    model = (a=ones(2), b=ones(2, 1))
    groups = [Group((name, _) -> name == "a", :first, :sgd; lr=0.5), Group(:second, :adam; beta1=0.5)]
    return Optimizer(groups, model; options...), model, deepcopy(model)
end

@testset "the same bits as C" begin
    if haskey(ENV, "OPTSTEP_REFERENCE")
        params = zeros(Float32, 1003)
        opt = Optimizer(:adamw, params; lr=0.01, beta2=0.9999, clip_norm=2)
        for step in 1:10
            step!(opt, params, params + ((0:1002) .* step .% 17 .- 8) ./ 7.0f0)
        end
        @test reinterpret(UInt8, params) == read(ENV["OPTSTEP_REFERENCE"])
    else
        @test_skip "needs the output of tests/bindings/reference.c, which ./dev test-bindings supplies"
    end
end

@testset "$name, as listed" for (; name) in Optstep.rules()
    params = ones(Float32, 2, 3)
    @test all(<(1), step!(Optimizer(name, params), params, ones(Float32, 2, 3)))
end

@testset "errors" begin
    @test_throws r"OptstepError: .*adamm" Optimizer("adamm", ones(1))
    @test_throws "betas is (0.9, 0.99)" Optimizer(:adam, ones(1); betas=(0.9, 0.99))
    @test_throws "no group selects \"params\"" Optimizer([Group(Returns(false), :none, :sgd)], ones(1))
    @test_throws "needs a gradient" step!(sgd(ones(1)), ones(1))
    @test_throws "max_sparse_columns" step!(sgd(ones(1)), ones(1), SparseColumns([1], [1.0]))
    @test error_kind(() -> sgd(ones(1); lr=-1)) === :value
    @test error_kind(() -> step!(sgd(ones(1)), ones(1), [NaN])) === :nonfinite
    @test_throws "at index 2 is NaN" step!(sgd(ones(2)), ones(2), [0, NaN])
end

@testset "options" begin
    opt, model, grads = two_groups(; clip_value=3)
    @test (opt[:clip_value], opt[:first, :lr], opt["second", "beta1"]) == (3, 0.5, 0.5)
    opt[:lr] = 1 // 4
    opt[:second, :frozen] = true
    @test step!(opt, model, grads) == (a=[0.75, 0.75], b=ones(2, 1))
    lr = only(filter(option -> option.name === :lr, Optstep.options(:adam)))
    @test (lr.default, lr.min, lr.schedulable, lr.read_only) == (1e-3, 0, true, false)
end

@testset "show and lifetime" begin
    opt, model, grads = two_groups()
    isa = Optstep.instruction_set(opt)
    @test repr(opt) == "Optimizer(sgd + adam, 4 parameters in 2 tensors, step 0, $isa)"
    @test_throws ArgumentError deepcopy(opt)
    finalize(opt)
    @test repr(opt) == "Optimizer(closed)"
    @test_throws "closed" step!(opt, model, grads)
    close(opt)
end

@testset "the step in parts" begin
    opt, model, grads = two_groups(; clip_norm=1)
    Optstep.measure!(opt, 1, grads.a)
    Optstep.measure!(opt, "b", grads.b)
    @test opt[:grad_norm] == 2
    Optstep.update!(opt, :a, model.a, grads.a)
    Optstep.update!(opt, 2, model.b, grads.b)
    Optstep.finish!(opt)
    @test model == step!(two_groups(; clip_norm=1)...)
    @test_throws BoundsError Optstep.measure!(opt, 0, grads.a)
end

@testset "accumulation and averaging" begin
    params = [0.0]
    opt = sgd(params; accumulate=true, ema_decay=0.5)
    Optstep.discard!(Optstep.accumulate!(opt, params, [100.0]))
    Optstep.accumulate!(opt, params, [4.0]; weight=3)
    Optstep.accumulate!(opt, params, [8.0])
    @test step!(opt, params) == [-2.5]
    @test (Optstep.eval_params(opt, params), params) == ([-1.25], [-2.5])
    @test Optstep.eval_params(Optstep.sync_params!(opt), [7.0]) == [7]
end

@testset "schedules" begin
    opt, = two_groups()
    segments = (Segment(:warmup, 2), Segment(:polynomial, 2; power=2, restarts=1, growth=2),
        Segment(:step, Optstep.FOREVER; factor=0.5, period=3, to=0.125))
    Optstep.schedule!(opt, :lr, segments...; group=:first, start=8)
    for (step, factor) in (8 => 0.5, 11 => 0.25, 13 => 0.5625, 19 => 0.5, 99 => 0.125)
        @test Optstep.scheduled(Optstep.set_step!(opt, step), :lr; group=:first) == 0.5factor
    end
    @test Optstep.scheduled(Optstep.schedule!(opt, :lr), :lr; group=:first) == 0.5
    @test repr(segments[2]) == "Segment(:polynomial, 2; from=1.0, to=0.0, power=2.0, restarts=1, growth=2)"
end

@testset "state" begin
    opt, model, grads = two_groups()
    step!(opt, model, grads)
    state = Optstep.state(opt, "b")
    @test (state.step, state.exp_avg) == (1, fill(0.5, 2, 1))
    @test Optstep.state(Optstep.set_state!(first(two_groups()), 2; state...), 2) == state
    Optstep.reset!(opt, 2)
    @test [Optstep.state(opt, tensor).step for tensor in 1:2] == [1, 0]
    @test Optstep.state(Optstep.reset!(opt), 1).step == 0
end

@testset "checkpoints" begin
    opt, model, grads = two_groups()
    step!(opt, model, grads)
    Optstep.set_note!(opt, :epoch, "第3")
    path, io = joinpath(mktempdir(), "résumé.safetensors"), IOBuffer()
    Optstep.save(opt, path, model)
    Optstep.save(opt, io, model)
    step!(opt, model, grads)
    for source in (path, seekstart(io))
        resumed, loaded = two_groups()
        @test Optstep.load!(resumed, source, loaded) == 2
        @test step!(resumed, loaded, grads) == model
        @test Optstep.note(resumed, "epoch") == "第3"
    end
    @test Optstep.note(Optstep.set_note!(opt, :epoch, nothing), :epoch) === nothing

    smaller = sgd((a=ones(2),); lr=2)
    @test error_kind(() -> Optstep.load!(smaller, path; state_only=true)) === :mismatch
    @test Optstep.load!(smaller, path; state_only=true, matching=true) == 1
    @test smaller[:lr] == 2
end
