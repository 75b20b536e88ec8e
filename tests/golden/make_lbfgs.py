"""Writes lbfgs.json: torch.optim.LBFGS's iterates, and SciPy's counts of evaluations.

tests/lbfgs/problems.cpp defines the same problems. It needs tests/peers/requirements.txt.
"""

import json
from pathlib import Path

import numpy as np
import scipy
import torch
from numpy import arange, arctan, concatenate, exp, pi, sqrt
from scipy.optimize import minimize

TARGET = 1e-10
START_FACTORS = [1, 0.7, 1.3, 2]


def neighbours(x):
    return concatenate([[0], x[:-1]]), concatenate([x[1:], [0]])


def rosenbrock(x):
    return concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]])


def beale(x):
    return np.array([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** arange(1, 4))


def helical_valley(x):
    turn = arctan(x[1] / x[0]) / (2 * pi) + (0.5 if x[0].real < 0 else 0)
    return np.array([10 * (x[2] - 10 * turn), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]])


def powell_singular(x):
    a, b, c, d = x
    return np.array([a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2])


def wood(x):
    a, b, c, d = x
    coupling = [sqrt(10) * (b + d - 2), (b - d) / sqrt(10)]
    return np.array([10 * (b - a * a), 1 - a, sqrt(90) * (d - c * c), 1 - c, *coupling])


def brown_badly_scaled(x):
    return np.array([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2])


def box(x):
    t = arange(1, 11) / 10
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


def variably_dimensioned(x):
    total = (arange(1, len(x) + 1) * (x - 1)).sum()
    return concatenate([x - 1, [total, total**2]])


def boundary_value(x):
    h = 1 / (len(x) + 1)
    before, after = neighbours(x)
    return 2 * x - before - after + h * h * (x + h * arange(1, len(x) + 1) + 1) ** 3 / 2


def broyden_tridiagonal(x):
    before, after = neighbours(x)
    return (3 - 2 * x) * x - before - 2 * after + 1


def two_decays(x):
    t = arange(20) / 4
    return x[0] * exp(-x[1] * t) + x[2] * exp(-x[3] * t) - 3 * exp(-2 * t) - exp(-0.3 * t)


PROBLEMS = [
    (rosenbrock, [-1.2, 1]),
    (rosenbrock, [0.4] * 50),
    (beale, [1, 1]),
    (helical_valley, [-1, 0, 0]),
    (powell_singular, [3, -1, 0, 1]),
    (wood, [-3, -1, -3, -1]),
    (brown_badly_scaled, [1, 1]),
    (box, [0, 10, 20]),
    (variably_dimensioned, [1 - i / 20 for i in range(1, 21)]),
    (boundary_value, [i / 11 * (i / 11 - 1) for i in range(1, 11)]),
    (broyden_tridiagonal, [-1] * 50),
    (two_decays, [1, 1, 1, 0.1]),
]


def scipy_evaluations(residuals, start):
    """How many it takes to see a loss of TARGET, or None."""
    losses = []

    def evaluate(x):  # differentiating by a complex step
        values = [(residuals(x + 1e-100j * unit) ** 2).sum() for unit in np.eye(len(x))]
        losses.append(values[0].real)
        return losses[-1], np.imag(values) * 1e100

    def stop(intermediate_result):
        if intermediate_result.fun <= TARGET:
            raise StopIteration

    options = {"maxcor": 10, "ftol": 0, "gtol": 0}
    minimize(evaluate, start, jac=True, method="L-BFGS-B", options=options, callback=stop)
    return next((i + 1 for i, loss in enumerate(losses) if loss <= TARGET), None)


def torch_iterates(**options):
    x = torch.tensor([0.5, 0.6, 0.2, 0.9, 1.1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([x], max_iter=1, **options)

    def closure():
        optimizer.zero_grad()
        loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss

    iterates = [x.tolist()]
    for _ in range(14):
        optimizer.step(closure)
        iterates.append(x.tolist())
    return {"options": options, "iterates": iterates}


def main():
    runs = [
        torch_iterates(lr=lr, history_size=size, tolerance_grad=grad, tolerance_change=change)
        for lr, size, grad, change in [
            (1, 100, 1e-7, 1e-9),
            (0.5, 3, 0, 0),
            (1, 1, 2, 0),
            (1, 5, 0, 0.1),
        ]
    ]
    counts = [
        {
            "problem": residuals.__name__,
            "start": start,
            "evaluations": [
                scipy_evaluations(residuals, factor * np.array(start, float))
                for factor in START_FACTORS
            ],
        }
        for residuals, start in PROBLEMS
    ]
    head = {"torch": torch.__version__, "scipy": scipy.__version__}
    head |= {"target": TARGET, "start_factors": START_FACTORS}
    lists = [
        f'"{name}": [\n' + ",\n".join(map(json.dumps, entries)) + "\n]"
        for name, entries in [("runs", runs), ("counts", counts)]
    ]
    text = ",\n".join([json.dumps(head)[:-1], *lists]) + "}\n"
    Path(__file__).with_name("lbfgs.json").write_text(text)


if __name__ == "__main__":
    main()
