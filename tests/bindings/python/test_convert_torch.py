"""A run that moves between torch.optim and optstep stays on its path."""

import convert_torch
import pytest
import safetensors.torch
import torch
from optstep_torch import Optstep
from test_optstep_torch import assert_same_bits, make_params, train
from torch.testing import assert_close

CASES = [
    ("SGD", {"momentum": 0.8, "dampening": 0.3}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("SGD", {"weight_decay": 0.1}),
    ("Adam", {"betas": (0.8, 0.9), "amsgrad": True, "weight_decay": 0.1}),
    ("AdamW", {"weight_decay": 0.3, "maximize": True}),
    ("RMSprop", {"alpha": 0.9}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {"rho": 0.8}),
    ("Adamax", {"betas": (0.8, 0.9)}),
    ("NAdam", {"momentum_decay": 0.1}),
    ("RAdam", {"betas": (0.8, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("Rprop", {"etas": (0.4, 1.3), "step_sizes": (1e-3, 0.1)}),
    ("ASGD", {"lambd": 0.1, "t0": 2}),
    ("Adafactor", {"eps": (None, 0.01), "d": 1.5}),
    ("Muon", {"momentum": 0.8, "adjust_lr_fn": "match_rms_adamw"}),
]


def in_groups(params):
    return [{"params": params[:1]}, {"params": params[1:]}]


def copies(optimizer):
    groups = optimizer.param_groups
    return in_groups([p.detach().clone() for group in groups for p in group["params"]])


def write(optimizer, path):
    path.write_bytes(optimizer.state_dict()["optstep"].numpy().tobytes())


def read(optimizer, path):
    checkpoint = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)
    optimizer.load_state_dict(optimizer.state_dict() | {"optstep": checkpoint})
    return optimizer


def last_starts_late(step, index):
    return index == 2 and step < 6


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_a_run_moves_there_and_back(name, options, dtype, tmp_path):
    path = tmp_path / "run.safetensors"
    make = getattr(torch.optim, name)
    shapes = ((4, 6), (5, 3), (3, 3)) if name == "Muon" else ((2, 3, 4), (70,), ())
    theirs = make(in_groups(make_params(dtype, shapes)), lr=0.02, **options)
    theirs.param_groups[1]["lr"] = 0.05
    # torch's Muon iterates in bfloat16, and its ASGD and NAdam keep rates in float32.
    tolerance = {"rtol": 0, "atol": 5e-3 if name == "Muon" else 2e-6}
    train(theirs, range(4), missing=last_starts_late)

    convert_torch.to_optstep(theirs, path)
    ours = read(Optstep(copies(theirs), name.lower()), path)
    assert_close(
        *(train(o, range(4, 8), missing=last_starts_late) for o in (ours, theirs)), **tolerance
    )

    write(ours, path)
    back = make(copies(ours))
    back.load_state_dict(convert_torch.to_torch(path))
    assert_close(train(back, range(8, 12)), train(theirs, range(8, 12)), **tolerance)


def test_the_command_converts_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    theirs = torch.optim.AdamW(make_params(), lr=0.1)
    params = train(theirs, range(2), missing=last_starts_late)
    torch.save(theirs.state_dict(), "a.pt")
    torch.save(dict(zip("zyx", params, strict=True)), "model.pt")
    command = ["to-optstep", "AdamW", "a.pt", "run", "--names", *"zyx", "--groups", "all"]
    with pytest.raises(SystemExit, match=r"'x' has no state.*--model"):
        convert_torch.main(command)
    with pytest.raises(SystemExit, match="not the state of rmsprop"):
        convert_torch.main(["to-optstep", "RMSprop", *command[2:], "--model", "model.pt"])
    with pytest.raises(SystemExit, match="header"):
        convert_torch.main(["to-torch", "a.pt", "b.pt"])

    convert_torch.main([*command, "--model", "model.pt"])
    convert_torch.main(["to-torch", "run", "b.pt"])
    back = torch.load("b.pt")
    assert_same_bits(back["state"], theirs.state_dict()["state"])
    group = back["param_groups"][0]
    assert (group["name"], group["param_names"], group["lr"]) == ("all", [*"zyx"], 0.1)


@pytest.mark.parametrize("name", ["NAdam", "Adafactor"])
def test_the_command_takes_shapes_from_the_state(name, tmp_path):
    theirs = getattr(torch.optim, name)(make_params())
    train(theirs, range(2))
    torch.save(theirs.state_dict(), tmp_path / "a.pt")
    convert_torch.main(["to-optstep", name, str(tmp_path / "a.pt"), str(tmp_path / "run")])
    assert read(Optstep(make_params(), name.lower()), tmp_path / "run").get("step") == 2


def test_narrow_state_is_widened_and_what_stays_behind_is_named(tmp_path):
    ours = Optstep(make_params(), state_bits=8, clip_norm=1e3, ema_decay=0.9)
    train(ours, range(1))
    write(ours, tmp_path / "run")
    with pytest.warns(UserWarning, match="clip_norm, ema_decay"):
        state = convert_torch.to_torch(tmp_path / "run")["state"][1]
    assert state.keys() == {"step", "exp_avg", "exp_avg_sq"}
    assert_close(state["exp_avg"], ours.param_groups[0]["params"][1].grad / 10, rtol=0.25, atol=0)


@pytest.mark.parametrize(
    ("options", "cause"), [({"rule": "lion"}, "for lion"), ({"beta1_decay": 0.9}, "beta1_decay")]
)
def test_what_torch_cannot_do_is_refused(options, cause, tmp_path):
    write(Optstep(make_params(), **options), tmp_path / "run")
    with pytest.raises(ValueError, match=cause):
        convert_torch.to_torch(tmp_path / "run")


@pytest.mark.parametrize("bits", [32, 16, 8])
def test_safetensors_opens_and_rewrites_a_checkpoint(bits, tmp_path):
    def make():
        params = make_params(torch.bfloat16, ((3, 200), (0,), ()))
        named = zip(("__metadata__", 'é/"😀"', "w"), params, strict=True)
        return Optstep(named, state_bits=bits, master_weights=True)

    ours = make()
    train(ours, range(2))
    write(ours, tmp_path / "a")
    with safetensors.safe_open(tmp_path / "a", "pt") as file:
        metadata = file.metadata()
    arrays = safetensors.torch.load_file(tmp_path / "a")
    assert_same_bits(arrays["master/__metadata__"].bfloat16(), ours.param_groups[0]["params"][0])
    safetensors.torch.save_file(arrays, tmp_path / "b", metadata | {"format": "pt"})
    again = read(make(), tmp_path / "b")
    assert_same_bits(again.state_dict()["optstep"], ours.state_dict()["optstep"])
