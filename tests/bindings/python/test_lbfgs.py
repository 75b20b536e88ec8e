import numpy as np
import pytest
import torch
from torch.testing import assert_close
from training import assert_same_bits, copies, params_of, through_a_file

import optstep
import optstep.torch as optim


def start(make, **options):
    """The loss does not depend on the last parameter."""
    values = [-1.2, 1.0], [[-0.5], [0.3]], [7.0]
    return make(
        [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in values], **options
    )


def rosenbrock(optimizer):
    x = torch.cat([param.flatten() for param in params_of(optimizer)[:2]])
    return (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def descend(optimizer, calls, function=rosenbrock):
    def closure():
        optimizer.zero_grad()
        (loss := function(optimizer)).backward()
        return loss

    return [optimizer.step(closure).item() for _ in range(calls)]


@pytest.mark.parametrize(
    "options",
    [
        {"max_iter": 1},
        {"max_iter": 5, "history_size": 3},
        {"max_eval": 4},
        {"tolerance_change": 0.3},
    ],
)
def test_without_a_search_it_has_the_iterates_of_torch(options):
    def run(make):
        optimizer = start(make, lr=0.2, **options)
        losses, params = descend(optimizer, 4), params_of(optimizer)
        return losses, params, optimizer.state[params[0]]["func_evals"]

    assert_close(run(optim.LBFGS), run(torch.optim.LBFGS))


@pytest.mark.parametrize("max_iter", [1, 20])
def test_each_call_with_a_search_ends_on_a_better_point(max_iter):
    optimizer = start(optim.LBFGS, max_iter=max_iter, line_search_fn="strong_wolfe")
    losses = descend(optimizer, 80 // max_iter)
    assert losses == sorted(losses, reverse=True)
    assert rosenbrock(optimizer) < 1e-8
    assert params_of(optimizer)[2].item() == 7


def test_a_search_follows_a_closure_that_changes():
    optimizer = start(optim.LBFGS, line_search_fn="strong_wolfe")
    descend(optimizer, 4)
    descend(optimizer, 2, lambda o: (params_of(o)[0] - 5).square().sum() + 100)
    assert params_of(optimizer)[0].tolist() == pytest.approx([5, 5], abs=1e-4)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_resumes_with_the_same_bits(search):
    first = start(optim.LBFGS, lr=0.2, max_iter=3, line_search_fn=search)
    descend(first, 2)
    second = optim.LBFGS([param.requires_grad_() for param in copies(first)[0]["params"]])
    second.load_state_dict(through_a_file(first.state_dict()))
    assert descend(second, 3) == descend(first, 3)
    assert_same_bits(params_of(second), params_of(first))


def test_the_history_of_torch_is_refused():
    theirs = start(torch.optim.LBFGS, max_iter=2)
    descend(theirs, 1)
    with pytest.raises(ValueError, match="cannot be loaded"):
        start(optim.LBFGS).load_state_dict(theirs.state_dict())


def test_numpy_passes_the_loss():
    x, scales = np.zeros(3), np.array([1.0, 10, 100])
    optimizer = optstep.Optimizer("lbfgs", x)
    for _ in range(60):
        optimizer.step(2 * scales * (x - 1), loss=scales @ (x - 1) ** 2)
    assert optimizer.get("converged")
    assert x == pytest.approx([1, 1, 1])
