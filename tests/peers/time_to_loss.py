"""Races optimizers to the held-out loss of a tuned AdamW, and prints Markdown tables."""

import argparse
import functools
import importlib
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import report
import torch
from matplotlib import rcParams
from matplotlib.figure import Figure
from race import on_first_cpu, pin_openmp_workers
from tasks import TASKS

from optstep.torch import Optstep

METHOD = """\
Each side warms its lr up, holds it, lowers it linearly to 5% at its horizon, and stops at the \
target. The clock runs for the forward pass, the backward pass, clipping and the \
step. Figures are medians over the seeds, none of which is the sweep's."""

SWEEP_SEED = 0


@dataclass(frozen=True)
class Setting:
    lr: float
    warmup: int
    horizon: int


def beside_muon(task, lr):
    """The group that Muon leaves to AdamW: vectors, and the first and last layers."""
    params = [p for p in task.model.parameters() if not any(p is each for each in task.hidden)]
    return {"params": params, "lr": lr * task.share_beside_muon, **task.options["adamw"]}


def torch_adamw(task, lr):
    return [torch.optim.AdamW(task.model.parameters(), lr, fused=True, **task.options["adamw"])]


def torch_muon(task, lr):
    options = task.options["muon"] | {"adjust_lr_fn": "match_rms_adamw"}
    adamw = torch.optim.AdamW([beside_muon(task, lr)], fused=True)
    return [torch.optim.Muon(task.hidden, lr, **options), adamw]


def packaged_soap(task, lr):
    options = dict(task.options["soap"])
    options["max_precondition_dim"] = options.pop("max_precond_dim", 2048)
    soap = importlib.import_module("pytorch_optimizer").SOAP
    return [soap(task.model.parameters(), lr, **options)]


def our_muon(task, lr, rule="muon"):
    groups = [
        {"params": task.hidden, "rule": rule, "adjust_lr_fn": 1, **task.options["muon"]},
        {"rule": "adamw", **beside_muon(task, lr)},
    ]
    return [Optstep(groups, lr=lr, clip_norm=task.clip_norm)]


def our_soap(task, lr):
    options = task.options["soap"]
    return [Optstep(task.model.parameters(), "soap", lr=lr, clip_norm=task.clip_norm, **options)]


@dataclass(frozen=True)
class Side:
    name: str
    make: Callable
    color: str
    settings: dict  # by task; --sweep searches on from these


ADAMW_SETTINGS = {"transformer": Setting(4e-3, 60, 414), "poisson": Setting(11e-3, 150, 1500)}
MUON_SETTINGS = {"transformer": Setting(22e-3, 8, 212), "poisson": Setting(2e-2, 50, 500)}
NORMUON_SETTINGS = {"transformer": Setting(22e-3, 8, 201)}
SOAP_SETTINGS = {"transformer": Setting(6.4e-3, 20, 224), "poisson": Setting(3e-2, 30, 300)}
# Two implementations of a rule share its settings and options. The first side is the baseline.
SIDES = [
    Side("torch AdamW, fused", torch_adamw, "black", ADAMW_SETTINGS),
    Side("torch Muon", torch_muon, "#f0b070", MUON_SETTINGS),
    Side("pytorch-optimizer SOAP", packaged_soap, "#90b8e0", SOAP_SETTINGS),
    Side("optstep muon", our_muon, "#d06000", MUON_SETTINGS),
    Side(
        "optstep normuon", functools.partial(our_muon, rule="normuon"), "#208040", NORMUON_SETTINGS
    ),
    Side("optstep soap", our_soap, "#1f5fa8", SOAP_SETTINGS),
]


@dataclass
class Check:
    step: float
    seconds: float
    loss: float


def train(task_type, side, setting, seed, most_steps):
    """The held-out loss at intervals. If it meets the target, the last check is at the crossing."""
    torch.manual_seed(seed)
    task = task_type()
    params = list(task.model.parameters())
    optimizers = side.make(task, setting.lr)
    needs_clipping = task.clip_norm and not isinstance(optimizers[0], Optstep)
    peaks = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    checks, seconds = [Check(0, 0, task.held_out_loss())], 0.0
    for step in range(1, most_steps + 1):
        start = time.perf_counter()
        fall = max(0.05, (1 - (step - 1) / setting.horizon) / task.falling_share)
        for group, peak in peaks:
            group["lr"] = peak * min(step / setting.warmup, fall, 1)
        task.model.zero_grad()
        task.training_loss().backward()
        if needs_clipping:
            torch.nn.utils.clip_grad_norm_(params, task.clip_norm, foreach=True)
        for optimizer in optimizers:
            optimizer.step()
        seconds += time.perf_counter() - start
        if step % task.steps_between_checks:
            continue
        before, now = checks[-1], Check(step, seconds, task.held_out_loss())
        if now.loss <= task.target:
            share = math.log(before.loss / task.target) / math.log(before.loss / now.loss)
            step = before.step + share * (now.step - before.step)
            seconds = before.seconds + share * (now.seconds - before.seconds)
            return [*checks, Check(step, seconds, task.target)]
        checks.append(now)
    return checks


def arrival(task_type, checks):
    """Where a run met the target; infinitely late if it did not."""
    return (
        checks[-1] if checks[-1].loss <= task_type.target else Check(math.inf, math.inf, math.inf)
    )


def sweep(name, side):
    """Climbs from a side's setting to one that no neighbour beats in steps."""
    task_type, best = TASKS[name], side.settings[name]
    tried, fewest = {}, 2 * task_type.budget
    candidates = [best]
    while candidates:
        setting = candidates.pop(0)
        key = round(2 * math.log2(setting.lr / side.settings[name].lr)), setting.horizon
        if key in tried:
            continue
        checks = train(
            task_type, side, setting, SWEEP_SEED, fewest + task_type.steps_between_checks
        )
        tried[key] = steps = arrival(task_type, checks).step
        print(f"{name}, {side.name}, {setting}: {steps:.0f} steps", file=sys.stderr)
        if steps < fewest:
            best, fewest = setting, math.ceil(steps)
        stride = side.settings[name].horizon // 16
        if setting is best:
            candidates = [replace(best, lr=best.lr * 2**half) for half in (0.5, -0.5)]
            candidates += [replace(best, horizon=best.horizon + by) for by in (-stride, stride)]
    return [name, side.name, f"{best.lr:.2g}", str(best.horizon), str(fewest)]


def race(name, sides, seeds):
    """Each side's run for each seed. The sides take turns, so that drift falls on all alike."""
    task_type = TASKS[name]
    runs = {side.name: [] for side in sides}
    for side in sides:  # loads code and starts threads
        train(task_type, side, side.settings[name], SWEEP_SEED, 3)
    for seed in range(SWEEP_SEED + 1, SWEEP_SEED + 1 + seeds):
        for side in sides:
            checks = train(task_type, side, side.settings[name], seed, 2 * task_type.budget)
            runs[side.name].append(checks)
            print(f"{name}, {side.name}, seed {seed}: {checks[-1]}", file=sys.stderr)
    return runs


def results_table(name, sides, runs):
    task_type, rows, baseline = TASKS[name], [], None
    for side in sides:
        ends = [arrival(task_type, checks) for checks in runs[side.name]]
        seconds = median(end.seconds for end in ends)
        baseline = baseline or seconds
        pace = median(checks[-1].seconds / checks[-1].step for checks in runs[side.name])
        times = ", ".join("never" if math.isinf(e.seconds) else f"{e.seconds:.2f}" for e in ends)
        steps = median(end.step for end in ends)
        cells = f"{side.settings[name].lr:.2g}", f"{steps:.0f}", report.duration(pace), times
        rows.append([side.name, *cells, report.factor(baseline / seconds)])
    headings = ["side", "lr", "steps", "a step", "seconds, by seed", "sooner than AdamW"]
    caption = f"{task_type.title}, to a held-out loss of {task_type.target:g}."
    return f"{caption}\n\n{report.table(headings, rows)}"


def draw(results):
    """Each side's run of median time."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for panel, (name, runs) in zip(panels, results.items(), strict=True):
        task_type = TASKS[name]
        for side in (side for side in SIDES if side.name in runs):
            by_time = sorted(runs[side.name], key=lambda run: arrival(task_type, run).seconds)
            checks = by_time[len(by_time) // 2][1:]
            points = [check.seconds for check in checks], [check.loss for check in checks]
            panel.plot(*points, "-o", markevery=[-1], ms=4, color=side.color, label=side.name)
        panel.axhline(task_type.target, color="0.5", linewidth=0.8, linestyle=":")
        panel.set(xlabel="seconds", ylabel="held-out loss", yscale=task_type.scale, xlim=0)
        panel.set_title(task_type.title, fontsize=10)
        panel.grid(color="0.9")
    panels[0].legend(frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(prog="./dev bench race", description=__doc__)
    add = parser.add_argument
    add("--task", choices=list(TASKS), help="only this task")
    add("--seeds", type=int, default=3, help="runs of each side (%(default)s)")
    add("--plot", type=Path, help="also draw the losses against time, as SVG")
    add("--sweep", action="store_true", help="search for each side's lr and horizon instead")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    names = [arguments.task] if arguments.task else list(TASKS)
    sides = {name: [side for side in SIDES if name in side.settings] for name in names}
    if arguments.sweep:
        rows = [sweep(name, side) for name in names for side in sides[name]]
        print(report.table(["task", "side", "lr", "horizon", "steps"], rows))
        return
    pin_openmp_workers()
    print(report.setting(torch.get_num_threads()), METHOD, sep="\n\n")
    results = {}
    for name in names:
        with on_first_cpu():
            results[name] = race(name, sides[name], arguments.seeds)
        print("", results_table(name, sides[name], results[name]), sep="\n", flush=True)
    if arguments.plot:
        rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "optstep", "font.size": 9})
        draw(results).savefig(arguments.plot, metadata={"Date": None})


if __name__ == "__main__":
    main()
