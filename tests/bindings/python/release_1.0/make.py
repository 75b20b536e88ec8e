"""Wrote state_dicts.pt, with the example and the library of release 1.0.0 on the paths."""

import copy
from pathlib import Path

import torch
from optstep_torch import Optstep
from training import MATRICES, in_groups, last_starts_late, make_params, train

RUNS = {
    "adamw": (torch.float32, {"lr": 0.02, "amsgrad": True, "clip_norm": 1.0}),
    "sgd": (torch.float64, {"lr": 0.02, "momentum": 0.8, "ema_decay": 0.9}),
    "lion": (torch.bfloat16, {"lr": 0.02, "master_weights": True}),
    "adam": (torch.float32, {"lr": 1e-4, "state_bits": 8}),
    "rmsprop": (
        torch.float32,
        {"centered": True, "dynamic_loss_scale": True, "loss_scale_interval": 3},
    ),
    "prodigy": (torch.float32, {"d0": 0.01}),
    "schedule_free_adamw": (torch.float32, {"lr": 0.02}),
    "adafactor": (torch.float32, {}),
    "muon": (torch.float32, {"lr": 0.02}),
}

runs = {}
for rule, (dtype, options) in RUNS.items():
    optimizer = Optstep(in_groups(make_params(dtype, MATRICES)), rule, **options)
    params = train(optimizer, range(4), missing=last_starts_late)
    runs[rule] = copy.deepcopy(
        {"params": [p.data for p in params], "saved": optimizer.state_dict()}
    )
    train(optimizer, range(4, 8))
    runs[rule] |= {"options": options, "later": optimizer.eval_params()}
torch.save(runs, Path(__file__).with_name("state_dicts.pt"))
