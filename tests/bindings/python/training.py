"""Small runs that any torch optimizer can take."""

import io

import torch
from torch.testing import assert_close

MATRICES = ((4, 6), (5, 3), (3, 3))

# The class, and options that torch.optim has too.
CASES = [
    ("SGD", {"momentum": 0.8, "dampening": 0.3}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("SGD", {"weight_decay": 0.1}),
    ("Adam", {"betas": (0.8, 0.9), "amsgrad": True, "weight_decay": 0.1}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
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
    ("Muon", {"adjust_lr_fn": "spectral_unclamped"}),
]


def shapes_for(name):
    return MATRICES if name == "Muon" else ((2, 3, 4), (70,), ())


def tolerance_for(name):
    """torch's Muon iterates in bfloat16, and its ASGD and NAdam keep rates in float32."""
    return {"rtol": 0, "atol": 5e-3 if name == "Muon" else 2e-6}


def random(shape, dtype, generator):
    drawn = dtype if dtype.is_complex else torch.float32
    return torch.randn(shape, generator=generator, dtype=drawn).to(dtype)


def make_params(dtype=torch.float32, shapes=((2, 3), (70,), ())):
    generator = torch.Generator().manual_seed(0)
    return [torch.nn.Parameter(random(shape, dtype, generator)) for shape in shapes]


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def in_groups(params):
    return [{"params": params[:1]}, {"params": params[1:]}]


def copies(optimizer):
    return [{"params": [p.detach().clone() for p in g["params"]]} for g in optimizer.param_groups]


def train(optimizer, steps, scheduler=None, missing=lambda step, index: False):
    """Steps on gradients that depend on the step's number alone, and returns the parameters."""
    params = params_of(optimizer)
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for index, param in enumerate(params):
            grad = random(param.shape, param.dtype, generator)
            param.grad = None if missing(step, index) else grad
        optimizer.step()
        if scheduler:
            scheduler.step()
    return params


def last_starts_late(step, index):
    return index == 2 and step < 6


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file)


def assert_same_bits(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)
