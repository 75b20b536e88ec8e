"""A run that moves between torch.optim and optstep stays on its path."""

import numpy as np
import pytest
import safetensors.torch
import torch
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
    tolerance_for,
    train,
)

import optstep
from optstep import convert
from optstep.convert.__main__ import main
from optstep.torch import Optstep


def read(optimizer, path):
    optimizer.load_state_dict(convert.to_state_dict(path))
    return optimizer


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_a_run_moves_there_and_back(name, options, dtype, tmp_path):
    path = tmp_path / "run.safetensors"
    make = getattr(torch.optim, name)
    theirs = make(in_groups(make_params(dtype, shapes_for(name))), lr=0.02, **options)
    theirs.param_groups[1]["lr"] = 0.05
    tolerance = tolerance_for(name)
    train(theirs, range(4), missing=last_starts_late)

    convert.to_optstep(theirs, path)
    ours = read(Optstep(copies(theirs), name.lower()), path)
    assert_close(
        *(train(o, range(4, 8), missing=last_starts_late) for o in (ours, theirs)), **tolerance
    )

    convert.to_optstep(ours, path)
    back = make(copies(ours))
    back.load_state_dict(convert.to_torch(path))
    assert_close(train(back, range(8, 12)), train(theirs, range(8, 12)), **tolerance)


def test_sparse_adam_moves_there_and_back(tmp_path):
    def step(optimizer):
        (param,) = params_of(optimizer)
        param.grad = torch.tensor([[0.0, 0.0], [1e-3, 2e-3]]).to_sparse(1)
        optimizer.step()
        return param

    theirs = torch.optim.SparseAdam(make_params(shapes=[(2, 2)]), lr=0.1, eps=1e-3)
    step(theirs)
    convert.to_optstep(theirs, tmp_path / "run")
    ours, back = (
        read(Optstep(copies(theirs)), tmp_path / "run"),
        torch.optim.SparseAdam(copies(theirs)),
    )
    back.load_state_dict(convert.to_torch(tmp_path / "run"))
    assert_close([step(ours), step(back)], 2 * [step(theirs)])


def test_the_command_converts_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    theirs = torch.optim.AdamW(make_params(), lr=0.1)
    params = train(theirs, range(2), missing=last_starts_late)
    torch.save(theirs.state_dict(), "a.pt")
    torch.save(dict(zip("zyx", params, strict=True)), "model.pt")
    command = ["to-optstep", "AdamW", "a.pt", "run", "--names", *"zyx", "--groups", "all"]
    with pytest.raises(SystemExit, match=r"'x' has no state.*--model"):
        main(command)
    with pytest.raises(SystemExit, match="not the state of rmsprop"):
        main(["to-optstep", "RMSprop", *command[2:], "--model", "model.pt"])
    with pytest.raises(SystemExit, match="checkpoint"):
        main(["to-torch", "a.pt", "b.pt"])

    main([*command, "--model", "model.pt"])
    main(["to-torch", "run", "b.pt"])
    back = torch.load("b.pt")
    assert_same_bits(back["state"], theirs.state_dict()["state"])
    group = back["param_groups"][0]
    assert (group["name"], group["param_names"], group["lr"]) == ("all", [*"zyx"], 0.1)


@pytest.mark.parametrize("name", ["NAdam", "Adafactor"])
def test_the_command_takes_shapes_from_the_state(name, tmp_path):
    theirs = getattr(torch.optim, name)(make_params())
    train(theirs, range(2))
    torch.save(theirs.state_dict(), tmp_path / "a.pt")
    main(["to-optstep", name, str(tmp_path / "a.pt"), str(tmp_path / "run")])
    assert read(Optstep(make_params(), name.lower()), tmp_path / "run").get("step") == 2


def test_narrow_state_is_widened_and_what_stays_behind_is_named(tmp_path):
    ours = Optstep(make_params(), state_bits=8, clip_norm=1e3, ema_decay=0.9)
    train(ours, range(1))
    convert.to_optstep(ours, tmp_path / "run")
    with pytest.warns(UserWarning, match="clip_norm, ema_decay"):
        state = convert.to_torch(tmp_path / "run")["state"][1]
    assert state.keys() == {"step", "exp_avg", "exp_avg_sq"}
    assert_close(state["exp_avg"], ours.param_groups[0]["params"][1].grad / 10, rtol=0.25, atol=0)


@pytest.mark.parametrize(
    ("options", "cause"), [({"rule": "lion"}, "for lion"), ({"beta1_decay": 0.9}, "beta1_decay")]
)
def test_what_torch_cannot_do_is_refused(options, cause, tmp_path):
    convert.to_optstep(Optstep(make_params(), **options), tmp_path / "run")
    with pytest.raises(ValueError, match=cause):
        convert.to_torch(tmp_path / "run")


@pytest.mark.parametrize("bits", [32, 16, 8])
def test_safetensors_opens_and_rewrites_a_checkpoint(bits, tmp_path):
    params = make_params(torch.bfloat16, ((3, 200), (0,), ()))
    named = zip(("__metadata__", 'é/"😀"', "w"), params, strict=True)
    ours = Optstep(named, state_bits=bits, master_weights=True)
    train(ours, range(2))
    convert.to_optstep(ours, tmp_path / "a")
    with safetensors.safe_open(tmp_path / "a", "pt") as file:
        metadata = file.metadata()
    arrays = safetensors.torch.load_file(tmp_path / "a")
    assert_same_bits(arrays["master/__metadata__"].bfloat16(), params[0])
    safetensors.torch.save_file(arrays, tmp_path / "b", metadata | {"format": "pt"})
    again = read(Optstep(copies(ours)), tmp_path / "b")
    assert_same_bits(train(again, range(2, 4)), train(ours, range(2, 4)))


def test_channels_last_state_is_written_in_the_order_of_its_shape(tmp_path):
    param = torch.zeros(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    ours = Optstep([param])
    train(ours, range(1))
    convert.to_optstep(ours, tmp_path / "run")
    assert_same_bits(
        convert.to_torch(tmp_path / "run")["state"][0]["exp_avg"], ours.state[param]["exp_avg"]
    )


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A model with buffers and tied weights, after two steps with its biases in a second group."""
    monkeypatch.chdir(tmp_path)
    layers = [torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 2)]
    model = torch.nn.Sequential(*layers, layers[0])
    groups = [{"params": [p for p in model.parameters() if p.dim() == rank]} for rank in (2, 1)]
    optimizer = torch.optim.AdamW(groups, lr=0.5)
    train(optimizer, range(2))
    return model, optimizer


NAMES = ["0.weight", "2.weight", "0.bias", "1.weight", "1.bias", "2.bias"]


def assert_converts(run, saved, *flags, weights=None):
    torch.save(saved, "a.pt")
    if weights:
        torch.save(weights, "model.pt")
        flags = (*flags, "--model", "model.pt")
    main(["to-optstep", "AdamW", "a.pt", "run", *flags])
    assert list(optstep.describe_checkpoint("run")) == NAMES
    back = convert.to_torch("run")
    assert_same_bits(back["state"], run[1].state_dict()["state"])
    assert back["param_groups"][0]["lr"] == 0.5


def rekeyed(optimizer, keys):
    saved = optimizer.state_dict()
    groups = [g | {"params": [keys[i] for i in g["params"]]} for g in saved["param_groups"]]
    return {
        "state": {keys[i]: state for i, state in saved["state"].items()},
        "param_groups": groups,
    }


def test_state_keyed_by_address_or_by_name(run):
    addresses = [id(param) for param in params_of(run[1])]
    assert_converts(run, rekeyed(run[1], addresses), "--names", *NAMES)
    assert_converts(run, rekeyed(run[1], list("abcdef")), "--names", *NAMES)
    assert_converts(run, rekeyed(run[1], NAMES))


def test_state_without_a_step_count(run):
    saved = run[1].state_dict()
    saved["state"] = {
        i: {k: v for k, v in s.items() if k != "step"} for i, s in saved["state"].items()
    }
    with pytest.raises(SystemExit, match=r"lacks 'step'.*--step"):
        assert_converts(run, saved, "--names", *NAMES)
    assert_converts(run, saved, "--names", *NAMES, "--step", "2")


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "_orig_mod.module."])
def test_the_model_alone_gives_the_names(run, prefix):
    weights = {prefix + name: tensor for name, tensor in run[0].state_dict().items()}
    assert_converts(run, run[1].state_dict(), weights=weights)
    assert_converts(run, run[1].state_dict(), "--names", *NAMES, weights=weights)
    assert_converts(run, rekeyed(run[1], [prefix + name for name in NAMES]), weights=weights)


def test_names_are_not_guessed(run):
    weights = run[0].state_dict() | {"frozen": torch.zeros(3)}
    with pytest.raises(SystemExit, match="--names"):
        assert_converts(run, run[1].state_dict(), weights=weights)


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_a_numpy_learning_rate(run, kind):
    run[1].param_groups[0]["lr"] = kind(0.5)
    assert_converts(run, run[1].state_dict(), "--names", *NAMES)
