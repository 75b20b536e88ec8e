"""Writes golden.json: what other optimizer libraries compute, in float64, on fixed inputs.

Needs torch, jax, optax, schedulefree, prodigyopt, timm, keras with KERAS_BACKEND=torch, and on
PYTHONPATH two files by rules' authors: soap.py of github.com/nikhilvyas/SOAP (at a1e5535) and
normuon.py of github.com/zichongli5/NorMuon (at d45c9a4). The tests need only the file.
"""

import json
import random
from importlib.metadata import version
from math import prod
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import keras
import normuon
import optax
import prodigyopt
import schedulefree
import soap
import timm.optim
import torch

jax.config.update("jax_enable_x64", True)
torch.set_default_dtype(torch.float64)
keras.config.set_floatx("float64")

ADJUSTMENTS = ["original", "match_rms_adamw", "spectral_unclamped"]
SIZE = 24
SHAPES = [[4, 5], [4]]
LR_FACTORS = [0.5, 1, 0.75, 1, 0.25, 0.5, 1, 0.75]
SPARSE_ROWS = [[0, 2], [1, 1, 4], [2], [4, 0, 4], [3, 2], [1], [0, 3, 3], [2, 4]]  # never 5


def make_inputs():
    """Multiples of 1/256, exact in every type; gradients are a steady direction under noise."""
    source = random.Random(1)

    def draw():
        return [source.randint(-256, 256) / 256 for _ in range(SIZE)]

    params, steady = draw(), draw()
    return params, [[a + b for a, b in zip(steady, draw(), strict=True)] for _ in LR_FACTORS]


PARAMS, GRADS = make_inputs()


def split(values, shapes):
    pieces = torch.tensor(values).split([prod(shape) for shape in shapes])
    return [piece.reshape(shape).clone() for piece, shape in zip(pieces, shapes, strict=True)]


def joined(tensors):
    return [float(f"{value:.13g}") for tensor in tensors for value in tensor.flatten().tolist()]


def torch_arguments(options):
    """Our options as torch spells them: in pairs, and with a string for a choice."""
    arguments = dict(options)
    arguments.pop("eps_before_correction", None)  # SparseAdam has no other way
    arguments.pop("ns_bits", None)
    for name, parts in {
        "betas": ["beta1", "beta2"],
        "etas": ["eta_minus", "eta_plus"],
        "step_sizes": ["step_size_min", "step_size_max"],
        "eps": ["eps1", "eps2"],
        "ns_coefficients": ["ns_a", "ns_b", "ns_c"],
    }.items():
        if all(part in arguments for part in parts):
            arguments[name] = tuple(arguments.pop(part) for part in parts)
    if "cautious" in arguments:
        arguments["caution"] = arguments.pop("cautious")
    if "adjust_lr_fn" in arguments:
        arguments["adjust_lr_fn"] = ADJUSTMENTS[arguments["adjust_lr_fn"]]
    return arguments


def sparse_gradient(values, rows, shape):
    block = torch.tensor(values[: len(rows) * shape[1]]).reshape(len(rows), shape[1])
    return torch.sparse_coo_tensor([rows], block, shape, check_invariants=True)


def by_torch(rule, optimizer_type, options, shapes=SHAPES, **extra):
    """`extra` may hold `handle` options, `sparse`, a looser `tolerance`, the `roundings` to allow
    in float32, and a `note` on those."""
    params = split(PARAMS, shapes)
    optimizer = optimizer_type(params, **torch_arguments(options))
    has_modes = hasattr(optimizer, "train")
    if has_modes:
        optimizer.train()
    clip = extra.get("handle", {})
    for grads, factor, rows in zip(GRADS, LR_FACTORS, SPARSE_ROWS, strict=True):
        if rule != "rprop":  # whose lr is only the first step size
            optimizer.param_groups[0]["lr"] = options["lr"] * factor
        for param, grad in zip(params, split(grads, shapes), strict=True):
            param.grad = sparse_gradient(grads, rows, param.shape) if "sparse" in extra else grad
        if "clip_norm" in clip:
            torch.nn.utils.clip_grad_norm_(params, clip["clip_norm"])
        if "clip_value" in clip:
            torch.nn.utils.clip_grad_value_(params, clip["clip_value"])
        optimizer.step()
    package = optimizer_type.__module__.split(".")[0]
    case = {"rule": rule, "source": f"{package} {optimizer_type.__name__}", "options": options}
    case |= {"shapes": shapes, **extra, "params": joined(params)}
    if has_modes:
        optimizer.eval()
        case["eval"] = joined(params)
    return case


def by_optax(rule, make, options):
    """`make` takes a learning-rate schedule and the other options, as optax spells them."""
    names = {"beta1": "b1", "beta2": "b2", "beta3": "b3"}
    arguments = {names.get(name, name): value for name, value in options.items()}
    rates = arguments.pop("lr") * jnp.array(LR_FACTORS)
    optimizer = make(lambda count: rates[count], **arguments)

    def arrays(values):
        return [jnp.array(tensor.numpy()) for tensor in split(values, SHAPES)]

    params = arrays(PARAMS)
    state = optimizer.init(params)
    for grads in GRADS:
        updates, state = optimizer.update(arrays(grads), state, params)
        params = optax.apply_updates(params, updates)
    case = {"rule": rule, "source": f"optax {make.__name__}", "options": options}
    return case | {"shapes": SHAPES, "params": joined(params)}


def by_keras(rule, optimizer_type, options):
    arguments = dict(options)
    optimizer = optimizer_type(arguments.pop("lr"), **arguments)
    params = [keras.Variable(tensor) for tensor in split(PARAMS, SHAPES)]
    for grads, factor in zip(GRADS, LR_FACTORS, strict=True):
        optimizer.learning_rate = options["lr"] * factor
        optimizer.apply(split(grads, SHAPES), params)
    case = {"rule": rule, "source": f"keras {optimizer_type.__name__}", "options": options}
    case |= {"tolerance": 1e-6, "note": "Keras's operations round to float32"}
    return case | {"shapes": SHAPES, "params": joined(param.value for param in params)}


def lr_then_trace(lr, momentum, weight_decay):
    scaled = [optax.add_decayed_weights(weight_decay), optax.scale_by_learning_rate(lr)]
    return optax.chain(*scaled, optax.trace(momentum))


def lr_then_nesterov_trace(lr, momentum):
    return optax.chain(optax.scale_by_learning_rate(lr), optax.trace(momentum, nesterov=True))


def ema_then_lr(lr, b1):
    return optax.chain(optax.ema(b1, debias=False), optax.scale_by_learning_rate(lr))


def centered_rmsprop(lr, alpha, momentum, eps):
    return optax.rmsprop(lr, decay=alpha, eps=eps, centered=True, momentum=momentum)


BASE = {"lr": 0.05, "weight_decay": 0.2}
ADAM = BASE | {"beta1": 0.7, "beta2": 0.85, "eps": 0.01}


def torch_cases():
    optim = torch.optim
    yield by_torch("sgd", optim.SGD, BASE | {"maximize": True})
    yield by_torch("sgd", optim.SGD, BASE | {"momentum": 0.7, "dampening": 0.3})
    yield by_torch("sgd", optim.SGD, BASE | {"momentum": 0.7, "nesterov": True})
    adagrad = {"lr": 0.05, "eps": 0.01, "lr_decay": 0.1, "initial_accumulator_value": 0.3}
    yield by_torch("adagrad", optim.Adagrad, BASE | adagrad)
    yield by_torch("rowwise_adagrad", optim.Adagrad, BASE | {"eps": 0.01}, [[SIZE]])
    rmsprop = BASE | {"alpha": 0.9, "eps": 0.01}
    yield by_torch("rmsprop", optim.RMSprop, rmsprop)
    yield by_torch("rmsprop", optim.RMSprop, rmsprop | {"momentum": 0.7, "centered": True})
    yield by_torch("adadelta", optim.Adadelta, BASE | {"rho": 0.7, "eps": 0.01})
    for rule, adam in ("adam", optim.Adam), ("adamw", optim.AdamW):
        yield by_torch(rule, adam, ADAM)
        yield by_torch(rule, adam, ADAM | {"amsgrad": True, "maximize": True})
    yield by_torch("adamax", optim.Adamax, ADAM)
    for decoupled in False, True:
        options = ADAM | {"decoupled_weight_decay": decoupled}
        yield by_torch("adam", optim.Adam, options)
        yield by_torch("nadam", optim.NAdam, options | {"momentum_decay": 0.5})
        yield by_torch("radam", optim.RAdam, options)
    rprop = {"eta_minus": 0.7, "eta_plus": 1.5, "step_size_min": 0.04, "step_size_max": 0.2}
    yield by_torch("rprop", optim.Rprop, {"lr": 0.05} | rprop)
    yield by_torch("asgd", optim.ASGD, BASE | {"lambd": 0.5, "alpha": 0.4, "t0": 2})
    for eps1, eps2 in (1e-9, 0.01), (0.7, 0.9):
        options = BASE | {"lr": 0.5, "beta2_decay": -0.5, "eps1": eps1, "eps2": eps2, "d": 1.05}
        yield by_torch("adafactor", optim.Adafactor, options, [[2, 2, 3], [2, 4], [4]])

    note = "torch adds 1e-6 to the norm"
    for handle in {"clip_norm": 2}, {"clip_norm": 2, "clip_value": 0.5}:
        yield by_torch("sgd", optim.SGD, BASE, handle=handle, tolerance=1e-6, note=note)

    table = [[6, 4]]
    yield by_torch("sgd", optim.SGD, {"lr": 0.05}, table, sparse=True)
    yield by_torch("adagrad", optim.Adagrad, adagrad, table, sparse=True)
    options = {"lr": 0.05, "beta1": 0.7, "beta2": 0.85, "eps": 0.01, "eps_before_correction": True}
    yield by_torch("adam", optim.SparseAdam, options, table, sparse=True)


def muon_cases():
    shapes = [[3, 4], [6, 2]]
    note = "torch iterates in bf16"
    yield by_torch("muon", torch.optim.Muon, BASE, shapes, tolerance=0.03, note=note)
    iteration = {"ns_a": 3.3, "ns_b": -4.7, "ns_c": 2.0, "ns_steps": 3}
    moved = iteration | {"momentum": 0.7, "nesterov": False, "adjust_lr_fn": 1, "eps": 1.5}
    exact = BASE | {"ns_bits": 32}
    with mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
        for options in exact, exact | moved, exact | {"adjust_lr_fn": 2}:
            note = "with torch's cast to bf16 taken out"
            yield by_torch("muon", torch.optim.Muon, options, shapes, note=note)
        options = exact | {"momentum": 0.7, "beta2": 0.8}
        note = "with the cast to bf16 taken out; the authors add eps to the norm"
        yield by_torch(
            "normuon", normuon.SingleDeviceNorMuon, options, shapes, tolerance=1e-6, note=note
        )


def soap_cases():
    """Each first gradient leaves at most one vector of a basis to choose."""
    often = ADAM | {"precondition_frequency": 3}
    note = "with the casts to float32 taken out; eigenvectors magnify a rounding error"
    with mock.patch.object(torch.Tensor, "float", torch.Tensor.clone):
        yield by_torch("soap", soap.SOAP, often, roundings=64, note=note)
        one_sided = often | {"shampoo_beta": 0.6, "max_precond_dim": 3}
        yield by_torch("soap", soap.SOAP, one_sided, [[3, 4], [6, 2]], note=note)


def optax_cases():
    yield by_optax("momentum", lr_then_trace, BASE | {"momentum": 0.7})
    yield by_optax("nag", lr_then_nesterov_trace, {"lr": 0.05, "momentum": 0.7})
    yield by_optax("ema_momentum", ema_then_lr, {"lr": 0.05, "beta1": 0.7})
    graves = {"lr": 0.05, "alpha": 0.9, "momentum": 0.7, "eps": 0.01}
    yield by_optax("rmsprop_graves", centered_rmsprop, graves)
    yield by_optax("adamw", optax.adamw, ADAM)
    yield by_optax("lion", optax.lion, BASE | {"beta1": 0.7, "beta2": 0.85})
    yield by_optax("lamb", optax.lamb, ADAM | {"eps_root": 0.02})
    for nesterov in False, True:
        lars = {"trust_coefficient": 0.3, "eps": 0.5, "momentum": 0.7, "nesterov": nesterov}
        yield by_optax("lars", optax.lars, BASE | lars)
    mix = {"beta3": 0.95, "alpha": 2, "eps_root": 0.02}
    yield by_optax("ademamix", optax.contrib.ademamix, ADAM | mix)
    for rule, make in ("adabelief", optax.adabelief), ("adan", optax.adan):
        yield by_optax(rule, make, {"lr": 0.05})
    yield by_optax("adabelief", optax.adabelief, ADAM | {"eps_root": 0.02, "nesterov": True})
    yield by_optax("adan", optax.adan, ADAM | {"beta3": 0.9, "eps_root": 0.02})
    yield by_optax("adopt", optax.contrib.adopt, {"lr": 0.05})
    adopt = {"lr": 0.05, "beta1": 0.7, "beta2": 0.85, "eps": 0.2}
    yield by_optax("adopt", optax.contrib.adopt, adopt | {"nesterov": True, "use_clipping": False})


def keras_cases():
    yield by_keras("ftrl", keras.optimizers.Ftrl, {"lr": 0.0625})
    penalties = {
        "l1_regularization_strength": 2,
        "l2_regularization_strength": 0.5,
        "l2_shrinkage_regularization_strength": 0.125,
        "beta": 0.25,
    }
    for power in -0.5, -0.75, 0:
        options = {"lr": 0.25, "weight_decay": 0.25, "initial_accumulator_value": 0.375}
        options |= penalties | {"learning_rate_power": power}
        yield by_keras("ftrl", keras.optimizers.Ftrl, options)


def timm_cases():
    cautious = {"cautious": True}
    yield by_torch("adamw", timm.optim.AdamWLegacy, ADAM | cautious)
    yield by_torch("lion", timm.optim.Lion, BASE | {"beta1": 0.7, "beta2": 0.85} | cautious)
    yield by_torch("sgd", timm.optim.SGDW, {"lr": 0.05, "momentum": 0.7} | cautious)


def authors_cases():
    weighting = {"warmup_steps": 3, "r": 0.5, "weight_lr_power": 1}
    yield by_torch("schedule_free_adamw", schedulefree.AdamWScheduleFree, ADAM | weighting)
    options = BASE | weighting | {"momentum": 0.7}
    yield by_torch("schedule_free_sgd", schedulefree.SGDScheduleFree, options)
    prodigy = ADAM | {"lr": 0.7, "d0": 0.01, "d_coef": 4}
    yield by_torch("prodigy", prodigyopt.Prodigy, prodigy)
    switches = {"decouple": False, "use_bias_correction": True, "safeguard_warmup": True}
    options = prodigy | switches | {"beta3": 0.6, "growth_rate": 1.2}
    yield by_torch("prodigy", prodigyopt.Prodigy, options)


def main():
    packages = ["torch", "jax", "optax", "keras", "timm", "schedulefree", "prodigyopt"]
    inputs = {
        "versions": {package: version(package) for package in packages},
        "lr_factors": LR_FACTORS,
        "sparse_rows": SPARSE_ROWS,
        "params": PARAMS,
        "grads": GRADS,
    }
    sources = [torch_cases, muon_cases, soap_cases, optax_cases]
    sources += [keras_cases, timm_cases, authors_cases]
    cases = [case for source in sources for case in source()]
    # One case a line, so that a diff shows which ones changed.
    fields = "".join(f'"{name}": {json.dumps(value)},\n' for name, value in inputs.items())
    lines = ",\n".join(json.dumps(case) for case in cases)
    Path(__file__).with_name("golden.json").write_text(f'{{\n{fields}"cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
