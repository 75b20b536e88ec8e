using Flux, Optstep

x = randn(Float32, 3, 64)
y = sum(x; dims=1)
model = Chain(Dense(3 => 16, tanh), Dense(16 => 1))
loss(model, x, y) = Flux.mse(model(x), y)

state = Flux.setup(Optstep.rule(:adamw; lr=0.02), model)
Flux.train!(loss, model, fill((x, y), 300), state)
