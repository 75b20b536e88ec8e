module LuxTests

using ComponentArrays: ComponentArray
using Lux
using Optimisers: Optimisers
using Optstep: Optstep
using Random: Xoshiro
using Test
using Zygote: Zygote

const DATA = (randn(Xoshiro(1), Float32, 3, 16), randn(Xoshiro(2), Float32, 1, 16))

function trained(rule, train_step, container)
    model = Chain(Dense(3 => 4, tanh), Dense(4 => 1))
    params, layer_state = Lux.setup(Xoshiro(3), model)
    state = Training.TrainState(model, container(params), layer_state, rule)
    for _ in 1:5
        state = Optimisers.adjust!(last(train_step(AutoZygote(), MSELoss(), DATA, state)), 0.05)
    end
    return first(Optimisers.destructure(state.parameters))
end

@testset "$train_step follows Adam" for (train_step, container) in
    (Training.single_train_step! => identity, Training.single_train_step => ComponentArray)

    @test trained(Optstep.rule(:adam), train_step, container) ≈
          trained(Optimisers.Adam(), train_step, container) rtol = 1e-4
end

end
