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
    opt = Optimizer(name, params)
    for _ in 1:3 # some rules only look at the first gradient
        name === :lbfgs && (opt[:loss] = sum(abs2, params) / 2)
        step!(opt, params, copy(params))
    end
    @test sum(params) < 6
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
    finalize(opt)
    @test repr(opt) == "Optimizer(closed)"
    @test_throws "closed" step!(opt, model, grads)
    @test !isopen(deepcopy(opt))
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

@testset "a checkpoint is described, and its handle loaded alone" begin
    opt, = two_groups()
    opt[:lr] = 0.125
    path = tempname()
    Optstep.save(opt, path)
    expected = [(name="a", group="first", size=(2,), type=:Float64),
        (name="b", group="second", size=(2, 1), type=:Float64)]
    @test Optstep.describe(path) == open(Optstep.describe, path) == expected
    other, = two_groups()
    @test Optstep.load!(other, path; handle_only=true) == 0
    @test other[:lr] == 0.125
end

@testset "$copier carries an optimizer" for copier in (deepcopy, reserialize)
    opt, model, grads = two_groups(; clip_norm=1, ema_decay=0.5, check_finite=false, accumulate=true)
    Optstep.schedule!(opt, :lr, Segment(:linear, 4))
    Optstep.accumulate!(opt, step!(opt, model, grads), grads)
    copied, same, copied_model = copier((opt, opt, model))
    @test copied === same && copied.handle != opt.handle
    @test copied[:check_finite] == 0
    @test step!(copied, copied_model) == step!(opt, model)
    @test Optstep.eval_params(copied, copied_model) == Optstep.eval_params(opt, model)
end

@testset "the collector sees the state" begin
    params = zeros(Float32, 2^22)
    @test Base.summarysize(Optimizer(:adam, params)) > 2sizeof(params)
    GC.gc()
    dropped = [WeakRef(Optimizer(:adam, params)) for _ in 1:30]
    @test count(ref -> ref.value !== nothing && isopen(ref.value), dropped) < 20
end

@testset "tensors and groups come and go" begin
    opt, model, grads = two_groups()
    step!(opt, model, grads)
    Optstep.add_group!(opt, Group((name, _) -> name == "c", :third, :sgd; lr=2))
    model = (c=ones(1), b=model.b)
    Optstep.remove_group!(Optstep.set_model!(opt, model), :first)
    @test Optstep.tensors(opt) == ["b", "c"]
    @test step!(opt, model, (b=grads.b, c=[1.0])).c == [-1]
    @test [Optstep.state(opt, name).step for name in ("b", "c")] == [2, 1]
    @test_throws "remap_columns!" Optstep.set_model!(opt, (c=ones(2), d=ones(1)))
    @test Optstep.tensors(opt) == ["b", "c"]
end

@testset "columns are remapped" begin
    table = zeros(1, 2)
    opt = Optimizer(:adam, table; beta1=0.5)
    step!(opt, table, [2.0 4.0])
    grown = [table[:, [2, 2]] 0]
    @test_throws "a source is 3" Optstep.remap_columns!(opt, 1, grown, [2, 3, 0])
    @test_throws DimensionMismatch Optstep.remap_columns!(opt, 1, grown, [2, 0])
    Optstep.remap_columns!(opt, 1, grown, [2, 2, 0])
    @test Optstep.state(opt, 1).exp_avg == [2 2 0]
    @test step!(opt, grown, ones(1, 3))[3] < 0
end

@testset "Julia's threads give the same bits" begin
    grad = sin.(1.0f0:2^20)
    train(opt) = foldl((params, _) -> step!(opt, params, grad), 1:3; init=one.(grad))
    adamw() = Optimizer(:adamw, grad; clip_norm=1)
    @test train(Optstep.use_julia_threads!(adamw())) == train(adamw())
    @test fetch(Threads.@spawn train(Optstep.use_julia_threads!(adamw()))) == train(adamw())
end

@testset "a rule's own arrays give the bits of an Optimizer: $name" for (name, options) in
    (:adamw => (state_bits=8, ema_decay=0.5), :schedule_free_sgd => (lr=0.1,))

    rule, params, expected = Optstep.ArrayRule(name, pairs(options)), ones(Float32, 9, 40), ones(Float32, 9, 40)
    state, opt = Optstep.new_state(rule, params), Optimizer(name, expected; options...)
    for step in 1:3
        grad = reshape(sin.(step .* (1.0f0:360)), 9, 40)
        @test Optstep.step_array!(rule, state, params, grad) == step!(opt, expected, grad)
        rule, state = reserialize((rule, state))
    end
    @test Optstep.eval_array!(rule, state, params) == Optstep.eval_params(opt, expected)
end
