import io
import os
import runpy
import subprocess
from pathlib import Path

import optstep_torch
import pytest
import torch
from optstep_torch import Optstep, OptstepError
from torch.optim import lr_scheduler
from torch.testing import assert_close


def make_params(dtype=torch.float32, shapes=((2, 3), (70,), ())):
    generator = torch.Generator().manual_seed(0)
    return [torch.nn.Parameter(torch.randn(s, generator=generator).to(dtype)) for s in shapes]


def train(optimizer, steps, scheduler=None, missing=lambda step, index: False):
    """Steps on gradients that depend on the step's number alone, and returns the parameters."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for index, param in enumerate(params):
            grad = torch.randn(param.shape, generator=generator).to(param.dtype)
            param.grad = None if missing(step, index) else grad
        optimizer.step()
        if scheduler:
            scheduler.step()
    return params


def assert_same_bits(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def test_the_quickstart_fits_its_curve():
    quickstart = Path(optstep_torch.__file__).with_name("quickstart.py")
    assert runpy.run_path(quickstart)["loss"] < 1e-3


@pytest.fixture(scope="module")
def c_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("c") / "steps"
    flags = [f"-I{os.environ['OPTSTEP_PREFIX']}/include", f"-L{os.environ['OPTSTEP_LIBDIR']}"]
    source = Path(__file__).with_name("steps.c")
    subprocess.run(["cc", source, *flags, "-loptstep", "-o", program], check=True)
    return program


@pytest.mark.parametrize("rule", ["sgd", "rmsprop", "adamw", "lamb"])
def test_gives_the_same_bits_as_c(rule, c_program):
    values = torch.randn(6, 5003, generator=torch.Generator().manual_seed(0))
    param = torch.nn.Parameter(values[0].clone())
    optimizer = Optstep([param], rule, lr=0.01, weight_decay=0.1, clip_norm=2)
    for grad in values[1:]:
        param.grad = grad
        optimizer.step()
    from_c = subprocess.check_output([c_program, rule], input=values.numpy().tobytes())
    assert param.detach().numpy().tobytes() == from_c


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_groups_and_missing_gradients_follow_torch(dtype):
    def run(make):
        matrix, *rest = make_params(dtype)
        groups = [{"params": [matrix], "weight_decay": 0.3}, {"params": rest, "lr": 0.05}]
        optimizer = make(groups, lr=0.01, betas=(0.8, 0.9))
        return train(optimizer, range(9), missing=lambda step, index: step % 4 == index)

    assert_close(run(Optstep), run(torch.optim.AdamW))


def test_tied_weights_take_the_sum_of_their_gradients_once():
    model = torch.nn.Sequential(*(torch.nn.Linear(1, 1, bias=False) for _ in range(2)))
    model[0].weight = model[1].weight = torch.nn.Parameter(torch.tensor([[3.0]]))
    optimizer = Optstep(model.named_parameters(), "sgd", lr=0.25)
    model(torch.ones(1)).backward()
    optimizer.step()
    assert model[0].weight.item() == 3 - 0.25 * (3 + 3)

    alias = torch.nn.Parameter(model[0].weight.detach())
    with pytest.raises(OptstepError, match="tied"):
        train(Optstep([model[0].weight, alias]), range(1))


def test_a_group_has_its_own_rule():
    ours, theirs = make_params(), make_params()
    optimizer = Optstep([{"params": ours[:1]}, {"params": ours[1:], "rule": "sgd"}], lr=0.1)
    train(optimizer, range(1))
    for param, other in zip(ours, theirs, strict=True):
        other.grad = param.grad
    torch.optim.AdamW(theirs[:1], lr=0.1).step()
    torch.optim.SGD(theirs[1:], lr=0.1).step()
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 10),
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: step / 10),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=12),
    ],
)
@pytest.mark.parametrize(
    ("rule", "reference", "options"),
    [("adamw", torch.optim.AdamW, {}), ("sgd", torch.optim.SGD, {"momentum": 0.9})],
)
@pytest.mark.filterwarnings("error")
def test_schedulers_act_as_on_torch(schedule, rule, reference, options):
    ours, theirs = Optstep(make_params(), rule, **options), reference(make_params(), **options)
    assert_close(train(ours, range(10), schedule(ours)), train(theirs, range(10), schedule(theirs)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_small_updates_reach_16_bit_parameters(dtype):
    param = torch.nn.Parameter(torch.ones(65536, dtype=dtype))
    param.grad = torch.ones_like(param)
    optimizer = Optstep([param], lr=1e-4, weight_decay=0)
    for _ in range(200):
        optimizer.step()
    assert param.float().mean().item() == pytest.approx(0.98, abs=1e-3)


def test_sparse_gradients_follow_torch():
    def run(make, **options):
        torch.manual_seed(0)
        table = torch.nn.Embedding(10, 4, sparse=True)
        optimizer = make(table.parameters(), lr=0.1, **options)
        for rows in [[0, 3], [3, 7, 3], [], None, [9]]:
            optimizer.zero_grad()
            if rows is None:
                table.weight.square().sum().backward()
            else:
                table(torch.tensor(rows, dtype=torch.int64)).square().sum().backward()
            optimizer.step()
        return table.weight

    assert_close(run(Optstep, rule="adagrad", max_sparse_rows=3), run(torch.optim.Adagrad))


def test_follows_moved_parameters_and_strided_gradients():
    param = torch.nn.Parameter(torch.zeros(2, 3))
    optimizer = Optstep([param], "sgd", lr=1)
    grad = torch.arange(6.0).reshape(3, 2).t()
    for given in [grad.contiguous(), grad, grad.contiguous()]:
        param.grad = given
        optimizer.step()
    param.data = param.data.clone()
    optimizer.step()
    assert_same_bits(param.data, -4 * grad)


@pytest.mark.parametrize("change", [lambda data: data[:5], lambda data: data.bfloat16()])
def test_refuses_a_parameter_that_changed_size_or_type(change):
    (param,) = make_params(shapes=[(70,)])
    optimizer = Optstep([param])
    train(optimizer, range(2))
    param.grad, param.data = None, change(param.data)
    for _ in range(2):
        with pytest.raises(OptstepError):
            train(optimizer, range(1))


def test_refuses_a_gradient_that_changed_to_another_type_of_the_same_size():
    (param,) = make_params(torch.bfloat16, [(70,)])
    optimizer = Optstep([param])
    train(optimizer, range(2))
    param.grad.data = param.grad.half()
    with pytest.raises(OptstepError, match="f16"):
        optimizer.step()


def test_refuses_a_parameter_transposed_in_place():
    (param,) = make_params(shapes=[(2, 2)])
    optimizer = Optstep([param])
    train(optimizer, range(2))
    param.data = param.data.t()
    with pytest.raises(ValueError, match="contiguous"):
        optimizer.step()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_resumes_with_the_same_bits(dtype):
    def start(params):
        optimizer = Optstep(params, lr=0.01, ema_decay=0.9)
        return optimizer, lr_scheduler.ExponentialLR(optimizer, 0.8)

    first, first_scheduler = start(make_params(dtype))
    params = train(first, range(3), first_scheduler)
    file = io.BytesIO()
    torch.save((params, first.state_dict(), first_scheduler.state_dict()), file)
    file.seek(0)
    params, state, scheduler_state = torch.load(file)
    second, second_scheduler = start(params)
    second.load_state_dict(state)
    second_scheduler.load_state_dict(scheduler_state)
    assert_same_bits(
        train(second, range(3, 6), second_scheduler), train(first, range(3, 6), first_scheduler)
    )
    assert_same_bits(second.eval_params(), first.eval_params())


def test_a_wrong_state_dict_changes_nothing():
    optimizer = Optstep(make_params(), lr=0.5)
    with pytest.raises(OptstepError, match="shape"):
        optimizer.load_state_dict(Optstep(make_params(shapes=[(3, 2), (70,), ()])).state_dict())
    with pytest.raises(ValueError, match="another optimizer"):
        optimizer.load_state_dict(torch.optim.AdamW(make_params()).state_dict())
    assert optimizer.param_groups[0]["lr"] == optimizer.get("lr") == 0.5


def test_closure_norm_and_average():
    param = torch.nn.Parameter(torch.zeros(2))
    optimizer = Optstep([param], "sgd", lr=1, ema_decay=0.75, clip_norm=1)
    optimizer.set("clip_norm", 2.5)

    def closure():
        loss = (param + 1) @ torch.tensor([3.0, 4.0])
        loss.backward()
        return loss

    with torch.no_grad():
        assert optimizer.step(closure) == 7
    assert optimizer.get("grad_norm") == 5
    assert param.tolist() == [-1.5, -2]
    assert optimizer.eval_params()[0].tolist() == [-0.375, -0.5]


def test_a_nan_is_refused_by_name():
    model = torch.nn.Linear(3, 2)
    before = model.weight.clone()
    model.weight.grad, model.bias.grad = torch.ones(2, 3), torch.tensor([0, torch.nan])
    with pytest.raises(OptstepError, match="bias"):
        Optstep(model.named_parameters()).step()
    assert_same_bits(model.weight, before)


def test_mistakes_are_named():
    with pytest.raises(OptstepError, match="weight_decay"):
        Optstep(make_params(), weight_decy=0.1)
    with pytest.raises(OptstepError, match="adamx"):
        Optstep(make_params(), "adamx")
    with pytest.raises(ValueError, match="strides"):
        Optstep([torch.zeros(2, 3).t()])
    with pytest.raises(ValueError, match="on meta"):
        Optstep([torch.zeros(2, device="meta")])
    optimizer = Optstep(make_params())
    with pytest.raises(ValueError, match="at creation"):
        optimizer.add_param_group({"params": make_params()})
    optimizer.param_groups[0]["lr"] = -1
    with pytest.raises(OptstepError, match="lr"):
        optimizer.step()
