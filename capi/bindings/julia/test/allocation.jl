# Counts Julia's allocations. The library's own tests count the library's.

function allocated_by(f::F, arguments::Vararg{Any,N}) where {F,N}
    f(arguments...)
    return @allocated f(arguments...)
end

function step_in_parts!(opt, params, grad)
    opt[:lr] = 0.1
    Optstep.measure!(opt, 1, grad)
    Optstep.update!(opt, "params", params, grad)
    Optstep.finish!(opt)
end

layer() = Dense(ones(Float32, 4, 4), ones(Float32, 4), tanh)
layer_grad() = (weight=ones(Float32, 4, 4), bias=nothing, activation=nothing)
nest(leaf, wrap, depth) = depth == 0 ? leaf() : wrap((nest(leaf, wrap, depth - 1), leaf()))

let tied = ones(2, 3)
    @testset "$name" for (name, params, grads) in (
        ("an array", ones(16), ones(16)),
        ("views", view(ones(4, 4), :, 2:3), view(ones(4, 4), :, 1:2)),
        ("a deep tree", nest(layer, Chain, 8), nest(layer_grad, layers -> (; layers), 8)),
        ("a wide tree", ntuple(_ -> layer(), 40), ntuple(_ -> layer_grad(), 40)),
        ("a vector of layers", Chain([layer(), layer()]), (layers=[layer_grad(), nothing],)),
        ("a vector of any type", Any[layer(), tanh], Any[layer_grad(), nothing]),
        ("tied arrays", (tied, tied'), (ones(2, 3), ones(3, 2))),
    )
        @test allocated_by(step!, Optimizer(:adamw, params), params, grads) == 0
    end
end

let params = ones(2, 3), grad = ones(2, 3)
    sparse = SparseColumns([3, 1, 1], grad)
    @test allocated_by(step!, sgd(params; max_sparse_columns=3), params, sparse) == 0
    @test allocated_by(Optstep.accumulate!, sgd(params; accumulate=true), params, grad) == 0
    @test allocated_by(step_in_parts!, sgd(params), params, grad) == 0
end
