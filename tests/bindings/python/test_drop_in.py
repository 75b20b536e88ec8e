"""Each test does the same to torch.optim's class and to ours, and compares the outcome."""

import copy
import inspect
import pickle
import subprocess
import sys
import weakref

import pytest
import torch
import torch.distributed.checkpoint.state_dict as distributed_checkpoint
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.optim import lr_scheduler
from torch.testing import assert_close
from training import (
    CASES,
    assert_same_bits,
    copies,
    in_groups,
    last_starts_late,
    make_params,
    params_of,
    shapes_for,
    through_a_file,
    tolerance_for,
    train,
)

import optstep.torch as optim

NAMES = [name for name in torch.optim.__all__ if name[0].isupper() and name != "Optimizer"]


def assert_alike(run, name="AdamW", **tolerance):
    assert_close(run(getattr(optim, name)), run(getattr(torch.optim, name)), **tolerance)


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))


def fit(model, optimizer, steps, shape=(5, 3)):
    for step in steps:
        optimizer.zero_grad()
        inputs = torch.randn(shape, generator=torch.Generator().manual_seed(step))
        model(inputs.to(next(model.parameters()).dtype)).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


@pytest.mark.parametrize("name", NAMES)
def test_a_class_has_the_signature_and_the_defaults_of_its_original(name):
    ours, theirs = getattr(optim, name), getattr(torch.optim, name)
    *named, further = inspect.signature(ours).parameters.values()
    assert named == list(inspect.signature(theirs).parameters.values())
    assert further.kind == inspect.Parameter.VAR_KEYWORD
    params = make_params(shapes=[(2, 2)])
    assert (
        ours(params, 0.5).state_dict()["param_groups"]
        == theirs(params, 0.5).state_dict()["param_groups"]
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_state_dicts_go_both_ways(name, options, dtype):
    make_ours, make_theirs = getattr(optim, name), getattr(torch.optim, name)
    if dtype.is_complex and name in ("Adafactor", "Muon"):
        for make in make_ours, make_theirs:
            with pytest.raises(RuntimeError, match="complex"):
                train(make(make_params(dtype, shapes_for(name))), [0])
        return
    start = lambda make: make(in_groups(make_params(dtype, shapes_for(name))), lr=0.02, **options)  # noqa: E731
    reference, moving = start(make_theirs), start(make_ours)
    for leg, make in enumerate([make_theirs, make_ours, make_theirs, make_ours]):
        steps = range(3 * leg, 3 * leg + 3)
        expected = train(reference, steps, missing=last_starts_late)
        assert_close(
            train(moving, steps, missing=last_starts_late), expected, **tolerance_for(name)
        )
        saved = through_a_file(moving.state_dict())
        if name == "Adagrad":  # whose original has state from the start
            saved["state"] = through_a_file(reference.state_dict())["state"] | saved["state"]
        moving = make(copies(moving))
        moving.load_state_dict(saved)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_state_has_the_names_and_shapes_of_the_original(name, options):
    ours, theirs = (
        getattr(each, name)(make_params(shapes=shapes_for(name)), **options)
        for each in (optim, torch.optim)
    )
    train(ours, range(3)), train(theirs, range(3))
    state = ours.state_dict()["state"]
    for index, expected in theirs.state_dict()["state"].items():
        actual = {key: state[index][key] for key in expected}
        assert_close(actual, expected, check_dtype=False)


def test_state_is_made_at_the_first_gradient():
    frozen, adapter = torch.nn.Parameter(torch.zeros(1000), False), make_params(shapes=[3])[0]
    quantized = torch.nn.Parameter(torch.zeros(5, dtype=torch.int8), False)
    optimizer = optim.AdamW([frozen, quantized, adapter], fused=True)
    assert not optimizer.state
    train(optimizer, range(2), missing=lambda _, index: index < 2)
    assert list(map(id, optimizer.state)) == [id(adapter)]
    assert optimizer.get("state_bytes") == 2 * 3 * 4 + 8


def first_state(optimizer):
    return optimizer.state[params_of(optimizer)[0]]


def edit_state_dict(optimizer):
    saved = optimizer.state_dict()
    saved["param_groups"][0]["lr"] = 0.3
    saved["state"][1]["exp_avg"] = saved["state"][1]["exp_avg"] * 5
    optimizer.load_state_dict(saved)


def prune(optimizer):
    """As trainers of Gaussian splats do."""
    old = optimizer.param_groups[0]["params"][1]
    optimizer.param_groups[0]["params"][1] = new = torch.nn.Parameter(old.detach()[::2].clone())
    optimizer.state[new] = {
        k: v[::2] if v.dim() else v for k, v in optimizer.state.pop(old).items()
    }


def set_data(param, data):
    param.grad, param.data = None, data


def shrink_in_place(optimizer):
    param = params_of(optimizer)[1]
    set_data(param, param.data[:5])
    del optimizer.state[param]


def to_double(optimizer):
    for param in params_of(optimizer):
        set_data(param, param.data.double())
    optimizer.load_state_dict(optimizer.state_dict())


EDITS = {
    "replace params": lambda o: o.param_groups[0].update(params=make_params(shapes=[(9,)])),
    "extend params": lambda o: o.param_groups[0]["params"].extend(make_params()),
    "reverse params": lambda o: o.param_groups[0]["params"].reverse(),
    "remove a param": lambda o: o.param_groups[0]["params"].pop(0),
    "add a group": lambda o: o.add_param_group({"params": make_params(), "lr": 0.2}),
    "replace the groups": lambda o: setattr(o, "param_groups", [o.param_groups[0] | {"eps": 0.1}]),
    "set lr": lambda o: o.param_groups[0].update(lr=0.3),
    "set lr and eps": lambda o: o.param_groups[0].update(lr=0.3, eps=0.1),
    "set betas": lambda o: o.param_groups[0].update(betas=[0.5, 0.6]),
    "couple the decay": lambda o: o.param_groups[0].update(decoupled_weight_decay=False),
    "add a key": lambda o: o.param_groups[0].update(layer="head", name=3, scale=[1]),
    "edit a state_dict": edit_state_dict,
    "clear state": lambda o: o.state.clear(),
    "clear one state": lambda o: first_state(o).clear(),
    "zero a moment": lambda o: first_state(o)["exp_avg"].zero_(),
    "replace a moment": lambda o: first_state(o).update(exp_avg=torch.ones(2, 3)),
    "transpose a moment": lambda o: first_state(o).update(exp_avg=torch.arange(6.0).view(3, 2).t()),
    "move a moment": lambda o: set_data(first_state(o)["exp_avg"], torch.ones(2, 3)),
    "transpose a moment's memory": lambda o: set_data(
        first_state(o)["exp_avg"], first_state(o)["exp_avg"].view(3, 2).t()
    ),
    "swap a moment": lambda o: torch.utils.swap_tensors(
        first_state(o)["exp_avg"], torch.ones(2, 3)
    ),
    "share a moment": lambda o: first_state(o)["exp_avg"].share_memory_(),
    "set the step": lambda o: first_state(o)["step"].fill_(100),
    "replace the step": lambda o: first_state(o).update(step=torch.tensor(100.0)),
    "move a param": lambda o: set_data(params_of(o)[0], torch.ones(2, 3)),
    "transpose a param": lambda o: set_data(params_of(o)[0], torch.arange(6.0).view(3, 2).t()),
    "spread a param": lambda o: set_data(params_of(o)[0], torch.ones(2, 6)[:, ::2]),
    "shrink a param": shrink_in_place,
    "widen the params": to_double,
    "prune": prune,
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_between_steps_is_honoured(edit):
    def run(make):
        optimizer = make(make_params(), lr=0.05, weight_decay=0.2)
        before = train(optimizer, range(3))
        EDITS[edit](optimizer)
        return before + train(optimizer, range(3, 6))

    assert_alike(run, rtol=0, atol=2e-6)


def test_edits_are_honoured_through_dlpack_under_a_newer_torch():
    test = f"{__file__}::{test_an_edit_between_steps_is_honoured.__name__}"
    code = f"""
import pytest, sys, torch, optstep
torch.__version__ = type(torch.__version__)("2.99")
del optstep._native.use_torch_abi
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", {test!r}]))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_rate_reaches_its_group_when_they_change_places():
    def run(make):
        optimizer = make(in_groups(make_params()), lr=0.1)
        train(optimizer, range(2))
        optimizer.param_groups[0]["lr"] = 0.3
        train(optimizer, range(2, 4))
        optimizer.param_groups.reverse()
        return train(optimizer, range(4, 6))

    assert_alike(run)


def test_state_of_another_shape_is_refused():
    optimizer = optim.AdamW(make_params())
    param = train(optimizer, range(2))[0]
    set_data(param, param.data.view(3, 2))
    with pytest.raises(ValueError, match=r"exp_avg of '0' has the shape \(2, 3\)"):
        train(optimizer, [2])


def test_options_that_change_in_place_are_honoured():
    def run(make):
        lr, betas = torch.tensor(0.1), [0.9, 0.99]
        optimizer = make(make_params(), lr=lr)
        train(optimizer, range(2))
        lr.fill_(0.5)
        train(optimizer, range(2, 4))
        optimizer.param_groups[0].update(lr=0.1, betas=betas)
        train(optimizer, range(4, 6))
        betas[0] = 0.1
        return train(optimizer, range(6, 8))

    assert_alike(run)


def test_momentum_comes_and_goes():
    def run(make):
        optimizer = make(make_params(), lr=0.1)
        for leg, options in enumerate(
            [
                {},
                {"momentum": 0.9, "dampening": 0.5},
                {"nesterov": True, "dampening": 0},
                {"momentum": 0, "nesterov": False},
                {"momentum": 0.5, "dampening": 0.1},
            ]
        ):
            optimizer.param_groups[0].update(options)
            params = train(optimizer, range(2 * leg, 2 * leg + 2))
        return params

    assert_alike(run, "SGD")


def test_one_cycle_gives_plain_sgd_its_momentum():
    def run(make):
        optimizer = make(make_params())
        return train(optimizer, range(8), lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9))

    assert_alike(run, "SGD")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda o: pickle.loads(pickle.dumps(o))])
@pytest.mark.parametrize("make", [optim.AdamW, optim.Lion, optim.Optstep, optim.DeepSpeedCPUAdam])
def test_a_copy_goes_on_with_the_same_bits(make, duplicate):
    first = make(make_params(), clip_norm=1)
    train(first, range(3))
    second = duplicate(first)
    for optimizer in first, second:
        optimizer.add_param_group({"params": make_params()})
    assert_same_bits(train(second, range(3, 6)), train(first, range(3, 6)))


def test_hooks_run_once_and_see_tensors():
    def run(make):
        optimizer, seen = make(make_params()), []
        optimizer.register_step_pre_hook(lambda o, *_: seen.append(len(o.state)))
        optimizer.register_step_post_hook(lambda o, *_: seen.append(len(o.state)))
        optimizer.register_state_dict_post_hook(lambda _, saved: seen.append(len(saved["state"])))
        optimizer.register_load_state_dict_pre_hook(
            lambda _, s: seen.append(s["state"][0]["exp_avg"].clone())
        )
        optimizer.register_load_state_dict_post_hook(
            lambda o: seen.append(first_state(o)["exp_avg"])
        )
        train(optimizer, range(2))
        optimizer.load_state_dict(optimizer.state_dict())
        return seen

    assert_alike(run)


@pytest.mark.parametrize("steps_before", [0, 2])
def test_autograd_notices_the_step(steps_before):
    model = make_model()
    optimizer = optim.AdamW(model.parameters())
    fit(model, optimizer, range(steps_before))
    loss = model(torch.ones(3)).sum()
    loss.backward(retain_graph=True)
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_step_keeps_no_gradient_alive():
    optimizer = optim.AdamW(make_params())
    grad = weakref.ref(train(optimizer, range(3))[0].grad)
    optimizer.zero_grad()
    assert grad() is None


def test_grad_scaler_skips_an_overflow():
    def run(make):
        model, scaler = make_model(), torch.amp.GradScaler("cpu")
        optimizer = make(model.parameters(), lr=0.1)
        for factor in 1, torch.inf, 2, 3:
            optimizer.zero_grad()
            scaler.scale(factor * model(torch.ones(3)).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        return [*model.parameters(), scaler.get_scale()]

    assert_alike(run)


@pytest.mark.parametrize("name", ["AdamW", "Adafactor"])
def test_channels_last(name):
    def run(make):
        torch.manual_seed(0)
        model = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        return fit(model, make(model.parameters(), lr=0.01), range(4), (2, 3, 5, 5))

    assert_alike(run, name)


def test_a_model_turns_to_bfloat16_after_the_optimizer_is_made():
    def run(make):
        model = make_model()
        optimizer = make(model.parameters(), lr=0.05)
        return fit(model.bfloat16(), optimizer, range(3))

    assert_alike(run, rtol=0, atol=0.02)  # a few of bfloat16's steps at 0.5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_gradients_of_another_type(dtype):
    ours, theirs = make_params(shapes=[70]), make_params(shapes=[70])
    optimizer, reference = optim.AdamW(ours), torch.optim.AdamW(theirs)
    ours[0].grad_dtype = None
    for kind in torch.float32, dtype, dtype, torch.float32:
        ours[0].grad = torch.randn(70).to(kind)
        theirs[0].grad = ours[0].grad.float()
        optimizer.step(), reference.step()
    assert_close(ours, theirs)


def test_the_gradient_of_a_conjugates_imaginary_part():
    def run(make):
        param = torch.zeros(())
        optimizer = make([param], lr=1)
        for grad in torch.tensor(1.0), torch.tensor(3j).conj().imag:
            param.grad = grad
            optimizer.step()
        return param

    assert_alike(run, "SGD")


def test_a_gradient_of_zeros_without_memory():
    def run(make):
        optimizer = make(make_params(), lr=0.1)
        params = train(optimizer, range(2))
        optimizer.zero_grad()
        params[0].sgn().sum().backward()
        optimizer.step()
        return params

    assert_alike(run)


def test_a_lazy_module():
    def run(make):
        torch.manual_seed(0)
        model = torch.nn.LazyLinear(2)
        optimizer = make(model.parameters(), lr=0.1)
        for _ in range(3):
            model(torch.ones(3)).sum().backward()
            optimizer.step()
        return list(model.parameters())

    assert_alike(run)


def test_adagrad_shares_its_sums():
    optimizer = optim.Adagrad(make_params())
    optimizer.share_memory()
    train(optimizer, range(2))
    assert first_state(optimizer)["sum"].is_shared()


@pytest.mark.parametrize("other", [torch.optim.SGD, optim.Lion])
def test_the_state_of_another_kind_of_optimizer_is_refused(other):
    with pytest.raises(ValueError, match="state of"):
        optim.AdamW(make_params()).load_state_dict(other(make_params()).state_dict())


def test_gradients_that_are_views():
    def run(make):
        real, complex_ = make_params(shapes=[(2, 3)])[0], make_params(torch.complex64, [3])[0]
        optimizer = make([real, complex_], lr=0.1)
        for grad in (
            torch.ones(2, 3),
            torch.tensor(2.0).expand(2, 3),
            torch.arange(6.0).view(3, 2).t(),
        ):
            real.grad, complex_.grad = grad, torch.tensor([1j, 2, 3 + 1j]).conj()
            optimizer.step()
        return real, complex_

    assert_alike(run, "SGD")


@pytest.mark.parametrize("sparse_dims", [1, 2])
@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {}), ("SGD", {"momentum": 0.9}), ("Adagrad", {}), ("SparseAdam", {"eps": 1e-3})],
)
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")  # from torch's Adagrad
def test_sparse_gradients(name, options, sparse_dims):
    def run(make):
        torch.manual_seed(0)
        table = torch.nn.Embedding(10, 4, sparse=True)
        optimizer = make(table.parameters(), lr=0.1, **options)
        for rows in [[0], [3, 7, 3], [2, 2], [], [9, 0, 1, 2, 3, 4, 5, 9], [1]]:
            optimizer.zero_grad()
            table(torch.tensor(rows, dtype=torch.int64)).square().sum().backward()
            if sparse_dims == 2:
                table.weight.grad = table.weight.grad.to_dense().relu().to_sparse()
            optimizer.step()
        return table.weight

    assert_alike(run, name)


def test_a_compiled_step():
    def run(make):
        torch.compiler.reset()
        model = make_model()
        optimizer = make(model.parameters(), lr=0.1)
        if make is optim.AdamW:
            optimizer.step = torch.compile(optimizer.step, backend="aot_eager")
        return fit(torch.compile(model, backend="aot_eager"), optimizer, range(4))

    assert_alike(run)


@pytest.fixture
def one_rank(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("saver", [optim.AdamW, torch.optim.AdamW])
def test_distributed_checkpoint_has_the_state(saver, flatten):
    options = distributed_checkpoint.StateDictOptions(flatten_optimizer_state_dict=flatten)
    model = make_model()
    optimizer = saver(model.parameters(), lr=0.1)
    fit(model, optimizer, range(3))
    optimizer.zero_grad()
    weights, state = through_a_file(
        distributed_checkpoint.get_state_dict(model, optimizer, options=options)
    )
    other = make_model()
    resumed = optim.AdamW(other.parameters())
    distributed_checkpoint.set_state_dict(
        other, resumed, model_state_dict=weights, optim_state_dict=state, options=options
    )
    compare = assert_same_bits if saver is optim.AdamW else assert_close
    compare(fit(other, resumed, range(3, 6)), fit(model, optimizer, range(3, 6)))
    assert first_state(optimizer)["step"] == first_state(resumed)["step"] == 6


@pytest.mark.usefixtures("one_rank")
def test_zero_redundancy_optimizer_has_the_state():
    def run(make):
        model = make_model()
        first, second = (
            ZeroRedundancyOptimizer(model.parameters(), make, lr=0.1) for _ in range(2)
        )
        fit(model, first, range(3))
        first.consolidate_state_dict()
        second.load_state_dict(through_a_file(first.state_dict()))
        return fit(model, second, range(3, 6))

    assert_alike(run)
