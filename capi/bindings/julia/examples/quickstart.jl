using Optstep

x = randn(3, 100)
y = [1 -2 3] * x .+ 4
model = (weight=zeros(1, 3), bias=zeros(1))

opt = Optimizer(:adam, model; lr=0.1)
for _ in 1:500
    residual = (model.weight * x .+ model.bias - y) / 100
    step!(opt, model, (weight=residual * x', bias=[sum(residual)]))
end
println(map(array -> round.(array; digits=3), model))
