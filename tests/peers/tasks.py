"""What the race to a loss trains.

A task's `target` was fixed before any other rule ran: it is the held-out loss of torch's AdamW
after `budget` steps, with betas of 0.9 and 0.95 and its best lr, rounded up. Its `options` for each
rule, AdamW's too, were tuned afterwards.
"""

import functools
import itertools
import math
from typing import ClassVar

import torch
from torch import nn
from transformer import Transformer, read_text


class Language:
    """Predicts the next character of Python's standard library."""

    title = "Transformer: 3 layers of 128, 1,024 tokens a step"
    budget, target = 500, 2.04
    steps_between_checks = 10
    falling_share = 0.5  # of a horizon
    share_beside_muon = 0.45  # of Muon's lr, for the parameters that it leaves to AdamW
    clip_norm = 1.0
    scale = "linear"
    options: ClassVar = {
        "adamw": {"betas": (0.65, 0.95), "weight_decay": 0.01},
        "muon": {"momentum": 0.8, "weight_decay": 0.1},
        "soap": {"betas": (0.7, 0.9), "precondition_frequency": 5},
    }

    text = staticmethod(functools.cache(lambda: read_text(context=64)))

    def __init__(self):
        self.training, held_out = self.text()
        self.held_out = held_out[:96]
        self.model = Transformer(width=128, layers=3, context=64)
        self.hidden = [p for p in self.model.layers[:-1].parameters() if p.dim() == 2]

    def training_loss(self):
        return self.model(self.training[torch.randint(len(self.training), (16,))])

    @torch.no_grad()
    def held_out_loss(self):
        return sum(self.model(part).item() for part in self.held_out.chunk(6)) / 6


class Poisson:
    """A physics-informed network for -Laplace(u) = f on a square, with u = 0 on its edge."""

    title = "Poisson's equation: 3 layers of 64, 256 points a step"
    budget, target = 1500, 2.1e-5
    steps_between_checks = 20
    falling_share = 0.9
    share_beside_muon = 1.0
    clip_norm = 0.0
    scale = "log"
    options: ClassVar = {
        "adamw": {"betas": (0.9, 0.95), "weight_decay": 0.01},
        "muon": {"weight_decay": 0.01},
        "soap": {"betas": (0.9, 0.95)},
    }

    def __init__(self):
        layers = [nn.Linear(*sides) for sides in itertools.pairwise([2, 64, 64, 64, 1])]
        self.model = nn.Sequential(*[part for layer in layers for part in (layer, nn.Tanh())][:-1])
        self.hidden = [layer.weight for layer in layers[1:-1]]
        self.held_out = torch.cartesian_prod(*2 * [torch.linspace(-1, 1, 32)])

    def residual(self, points):
        """The equation's mean squared error, for an f that makes u = sin(pi x) sin(2 pi y)."""
        x, y = (column.requires_grad_() for column in points.clone().unbind(1))
        u = (1 - x * x) * (1 - y * y) * self.model(torch.stack([x, y], 1)).squeeze(1)
        slopes = torch.autograd.grad(u.sum(), (x, y), create_graph=True)
        laplacian = sum(
            torch.autograd.grad(slope.sum(), along, create_graph=True)[0]
            for slope, along in zip(slopes, (x, y), strict=True)
        )
        solution = torch.sin(math.pi * points[:, 0]) * torch.sin(2 * math.pi * points[:, 1])
        return (laplacian / (5 * math.pi**2) + solution).square().mean()

    def training_loss(self):
        return self.residual(2 * torch.rand(256, 2) - 1)

    def held_out_loss(self):
        return self.residual(self.held_out).item()


TASKS = {"transformer": Language, "poisson": Poisson}
