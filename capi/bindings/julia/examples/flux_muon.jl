using Flux, Optstep

x = randn(Float32, 6, 6, 2, 16)
y = randn(Float32, 1, 16)
model = Chain(Conv((3, 3), 2 => 8, relu), Flux.flatten, Dense(128 => 1))
loss(model, x, y) = Flux.mse(model(x), y)

# Flux keeps a kernel's output channels in its last dimension.
kernels = Group((name, array) -> ndims(array) == 4, :kernels, :muon; lr=0.02, outputs_last=true)
opt = Optimizer([kernels, Group(:rest, :adamw; lr=0.01)], model; clip_norm=1)
for _ in 1:200
    step!(opt, model, gradient(model -> loss(model, x, y), model)[1])
end
