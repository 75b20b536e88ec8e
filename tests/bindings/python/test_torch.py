"""What is ours in optstep.torch: mixed groups, further options and the weights to ship."""

import re
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch.optim import lr_scheduler
from torch.testing import assert_close
from training import (
    MATRICES,
    assert_same_bits,
    copies,
    in_groups,
    make_params,
    params_of,
    through_a_file,
    train,
)

import optstep
import optstep.torch as optim
from optstep.torch import Optstep, OptstepError

CLASSES = [cls for cls in vars(optim).values() if isinstance(cls, type) and hasattr(cls, "rule")]
RULES = [rule for rule in optstep.rules() if rule != "lbfgs"]  # which needs a closure


def test_the_quickstart_fits_its_curve():
    quickstart = Path(__file__).parents[3] / "examples/python/quickstart.py"
    assert runpy.run_path(quickstart)["loss"] < 1e-3


@pytest.mark.parametrize("modules", ["optstep, torch", "torch, optstep"])
def test_the_process_has_one_openmp_runtime(modules):
    code = f"import {modules}; print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert len(set(re.findall(r"\S*/lib[gi]?omp\S*", maps))) == 1


def test_every_rule_has_a_class():
    assert {cls.rule for cls in CLASSES} == set(optstep.rules())


@pytest.mark.parametrize("rule", RULES)
def test_gives_the_bits_of_a_handle_that_owns_its_state(rule):
    options = {"lr": 0.01, "clip_norm": 2, "ema_decay": 0.5}
    params = make_params(shapes=MATRICES)
    arrays = [param.detach().numpy().copy() for param in params]
    ours, owner = Optstep(params, rule, **options), optstep.Optimizer(rule, arrays, **options)
    for step in range(7):
        train(ours, [step], missing=lambda step, index: step > 1 and step % 3 == index)
        owner.step([None if param.grad is None else param.grad.numpy() for param in params])
    assert_same_bits(params, [torch.from_numpy(array) for array in arrays])
    assert_same_bits(ours.eval_params(), [torch.from_numpy(a) for a in owner.eval_params()])


@pytest.mark.parametrize("rule", RULES)
def test_the_order_in_memory_does_not_matter(rule):
    def run(arrange):
        params = [arrange(param.detach()) for param in make_params(shapes=MATRICES)]
        return train(Optstep(params, rule, lr=0.01), range(4))

    assert_close(run(lambda matrix: matrix.t().contiguous().t()), run(lambda matrix: matrix))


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

    with pytest.warns(UserWarning), pytest.raises(OptstepError, match="twice"):
        Optstep(2 * [model[0].weight])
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
    [
        ("adamw", torch.optim.AdamW, {}),
        ("sgd", torch.optim.SGD, {"momentum": 0.9}),
        ("sgd", torch.optim.SGD, {}),
    ],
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


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {"ema_decay": 0.9, "average_start": 4}),
        (torch.bfloat16, {}),
        (torch.bfloat16, {"master_weights": True, "state_bits": 8}),
        (torch.float16, {"state_bits": 16, "dynamic_loss_scale": True, "loss_scale_interval": 2}),
        (torch.float32, {"rule": "soap", "precondition_frequency": 2}),
        (torch.float32, {"rule": "prodigy", "d0": 0.1}),
        (torch.float32, {"rule": "rmsprop", "centered": True}),
        (torch.float32, {"rule": "schedule_free_adamw"}),
    ],
)
def test_resumes_with_the_same_bits(dtype, options):
    def start(params):
        optimizer = Optstep(params, lr=0.01, **options)
        return optimizer, lr_scheduler.ExponentialLR(optimizer, 0.8)

    first, first_scheduler = start(make_params(dtype))
    params = train(first, range(3), first_scheduler)
    params, state, scheduler_state = through_a_file(
        (params, first.state_dict(), first_scheduler.state_dict())
    )
    second, second_scheduler = start(params)
    second.load_state_dict(state)
    second_scheduler.load_state_dict(scheduler_state)
    assert_same_bits(
        train(second, range(3, 6), second_scheduler), train(first, range(3, 6), first_scheduler)
    )
    assert_same_bits(second.eval_params(), first.eval_params())
    assert [second.get(name) for name in ("step", "loss_scale")] == [6, first.get("loss_scale")]


FIRST_RELEASE = torch.load(Path(__file__).with_name("release_1.0") / "state_dicts.pt")


@pytest.mark.parametrize("rule", FIRST_RELEASE)
def test_a_state_dict_of_the_first_release_goes_on_as_it_did(rule):
    run = FIRST_RELEASE[rule]
    optimizer = Optstep(in_groups([param.clone() for param in run["params"]]), rule)
    optimizer.load_state_dict(run["saved"])
    train(optimizer, range(4, 8))
    # Narrow state is rounded at random, which at 8 bits moves a step of 1e-4 by a fraction.
    tolerance = {"rtol": 0, "atol": 1e-4} if "state_bits" in run["options"] else {}
    assert_close(optimizer.eval_params(), run["later"], **tolerance)
    assert optimizer.get("step") == 8


def test_a_state_dict_of_the_first_release_for_another_model_changes_nothing():
    optimizer = Optstep(in_groups(make_params()), lr=0.5)
    with pytest.raises(OptstepError, match="shape"):
        optimizer.load_state_dict(FIRST_RELEASE["adamw"]["saved"])
    assert optimizer.param_groups[0]["lr"] == optimizer.get("lr") == 0.5


def test_a_groups_own_state_is_edited_and_cleared():
    def run(edit):
        optimizer = optim.Prodigy(make_params(), d0=0.01)
        params = train(optimizer, range(3))
        edit(optimizer, optimizer.state[params[0]])
        train(optimizer, range(3, 5), missing=lambda step, index: (step, index) == (4, 0))
        return params, optimizer.state[params[0]]

    in_place = run(lambda _, state: state["d"].fill_(0.02))
    assert_same_bits(run(lambda _, state: state.update(d=0.02)), in_place)
    assert not torch.equal(run(lambda *_: None)[0][1], in_place[0][1])
    assert run(lambda optimizer, _: optimizer.state.clear())[1]["k"] == 2


def test_state_changes_its_width():
    ours = optim.AdamW(make_params())
    params = train(ours, range(2))
    moments = ours.state[params[1]]["exp_avg"].clone()
    ours.param_groups[0]["betas"] = (1 - 1e-6, 0.999)  # so that the moments stay
    for bits, dtype in [(8, torch.uint8), (16, torch.bfloat16), (32, torch.float32)]:
        ours.param_groups[0]["state_bits"] = bits
        train(ours, [2])
        assert ours.state[params[1]]["exp_avg"].dtype == dtype
    assert_close(ours.state[params[1]]["exp_avg"], moments, rtol=0.3, atol=1e-4)


@pytest.mark.parametrize("options", [{"rule": "nag"}, {"rule": "schedule_free_sgd"}, {"swa": True}])
def test_eval_and_train_swap_the_weights_without_a_trace(options):
    ours, undisturbed = (Optstep(make_params(), lr=0.1, **options) for _ in range(2))
    params = train(ours, range(3))
    to_ship = ours.eval_params()
    assert not torch.equal(to_ship[0], params[0])
    for _ in range(2):
        ours.eval()
        assert_same_bits(params, to_ship)
        assert_same_bits(ours.eval_params(), to_ship)
    with pytest.raises(OptstepError, match="train"):
        ours.step()

    resumed = Optstep(copies(ours), lr=0.1, **options)
    resumed.load_state_dict(through_a_file(ours.state_dict()))
    train(undisturbed, range(5))
    for optimizer in ours, resumed:
        optimizer.train()
        assert_same_bits(train(optimizer, range(3, 5)), params_of(undisturbed))


def test_one_cycle_moves_the_momentum_of_muon_and_of_adamw_beside_it():
    def run(*optimizers):
        schedulers = [lr_scheduler.OneCycleLR(each, 0.02, total_steps=9) for each in optimizers]
        params = [param for each in optimizers for param in params_of(each)]
        for step in range(8):
            for param in params:
                param.grad = torch.randn(param.shape, generator=torch.Generator().manual_seed(step))
            for each in *optimizers, *schedulers:
                each.step()
        return params

    (matrix, *rest), (same_matrix, *same_rest) = make_params(), make_params()
    mixed = Optstep([{"params": [matrix], "rule": "muon"}, {"params": rest}], betas=(0.9, 0.95))
    apart = optim.Muon([same_matrix]), optim.AdamW(same_rest, betas=(0.9, 0.95))
    assert_same_bits(run(mixed), run(*apart))


def test_an_option_of_the_whole_optimizer_is_honoured_in_a_group_or_refused():
    param = torch.zeros(2)
    param.grad = torch.tensor([3.0, 4.0])
    optimizer = optim.SGD([{"params": [param], "clip_norm": 2.5}], lr=1)
    optimizer.step()
    optimizer.param_groups[0]["clip_norm"] = 1.25
    optimizer.step()
    assert param.tolist() == [-2.25, -3]
    with pytest.raises(ValueError, match="clip_norm belongs to the whole"):
        optim.SGD([{"params": [param], "clip_norm": 1}, {"params": [torch.zeros(1)]}])


def test_a_wrong_rate_is_refused_until_it_is_mended():
    optimizer, undisturbed = (optim.AdamW(make_params(), lr=0.1) for _ in range(2))
    train(optimizer, range(2))
    optimizer.param_groups[0]["lr"] = -1.0
    for _ in range(2):
        with pytest.raises(OptstepError, match="lr"):
            train(optimizer, [2])
    optimizer.param_groups[0]["lr"] = 0.1
    assert_same_bits(train(optimizer, [2]), train(undisturbed, range(3)))


def test_three_betas():
    optimizer = optim.Adan(make_params(), betas=(0.1, 0.2, 0.3))
    assert optimizer.get("beta3") == 0.3
    optimizer.param_groups[0]["betas"] = (0.4, 0.5, 0.6)
    assert [optimizer.get(f"beta{i}") for i in (1, 2, 3)] == [0.4, 0.5, 0.6]


def test_set_reaches_into_tuples_and_a_refusal_changes_nothing():
    optimizer = optim.AdamW(in_groups(make_params()))
    optimizer.set("beta2", 0.5, "1")
    with pytest.raises(ValueError, match="beta1"):
        optimizer.set("beta1", 2)
    assert [group["betas"] for group in optimizer.param_groups] == [(0.9, 0.999), (0.9, 0.5)]


def test_other_threads_run_during_a_step_and_are_kept_from_the_optimizer():
    param = torch.zeros(2**22)
    param.grad = torch.ones_like(param)
    optimizer, refused = optim.AdamW([param], threads=1), threading.Event()
    optimizer.step()
    handle = optimizer._plan.handle

    def pry():
        while not refused.is_set():
            try:
                handle.isa()
            except OptstepError:
                refused.set()

    thread = threading.Thread(target=pry)
    thread.start()
    for _ in range(200):
        if not refused.is_set():
            optimizer.step()
    was_refused = refused.is_set()
    refused.set()
    thread.join()
    assert was_refused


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
    optimizer = Optstep(model.named_parameters())
    with pytest.raises(optstep.NonFiniteError, match="bias"):
        optimizer.step()
    assert not optimizer.state
    assert_same_bits(model.weight, before)


def test_mistakes_are_named():
    with pytest.raises(OptstepError, match="weight_decay"):
        Optstep(make_params(), weight_decy=0.1)
    with pytest.raises(OptstepError, match="adamx"):
        Optstep(make_params(), "adamx")
    with pytest.raises(ValueError, match="clip_norm"):
        optim.AdamW(make_params(), clip_norm=-1)
    with pytest.raises(OptstepError, match="differentiate"):
        optim.AdamW(make_params(), differentiable=True)
    elsewhere = torch.zeros(2, device="meta")
    elsewhere.grad = torch.zeros_like(elsewhere)
    with pytest.raises(ValueError, match=r"is on meta.*CPU"):
        Optstep([elsewhere]).step()
    optimizer = Optstep(make_params())
    with pytest.raises(ValueError, match="eps"):
        optimizer.add_param_group({"params": make_params(), "eps": -1})
    assert len(optimizer.param_groups) == 1
    optimizer.param_groups[0]["lr"] = -1
    with pytest.raises(OptstepError, match="lr"):
        optimizer.step()
