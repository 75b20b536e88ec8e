using Optstep

point = [-1.2, 1.0]
opt = Optimizer(:lbfgs, point)
while opt[:converged] == 0
    a, b = 1 - point[1], point[2] - point[1]^2
    opt[:loss] = a^2 + 100b^2
    step!(opt, point, [-2a - 400point[1] * b, 200b])
end
println(round.(point; digits=6))
