"""Timing in interleaved rounds. Memory bandwidth drifts, so ratios are taken within a round."""

import contextlib
import gc
import math
import os
import random
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import torch
from workloads import SPARSE_BATCHES

DEFAULT, UNCHECKED, BOUND = OURS = ("optstep", "unchecked", "call alone")
TASKS = Path("/proc/self/task")
CPUS = sorted(os.sched_getaffinity(0))
TURN_SECONDS = 3e-3
SLOW_SECONDS, SLOW_ROUNDS = 0.15, 3  # a slower step only takes part in the first rounds
CLOSE = 1.25  # a variant this near to a side's fastest stays in the race


@dataclass(frozen=True)
class Entrant:
    """One way for a side to take a step. `make` turns parameters into the function to time."""

    side: str
    variant: str
    make: Callable
    dtype: torch.dtype | None = None  # if it is not the case's


@dataclass
class Result:
    rule: str
    workload: str
    seconds: dict = field(default_factory=dict)  # by side: its fastest variant in each round
    winners: dict = field(default_factory=dict)  # by side: the entrant of that variant
    failures: dict = field(default_factory=dict)

    def peers(self):
        return [side for side in self.seconds if side not in OURS]

    def fastest_peer(self):
        return min(self.peers(), key=lambda peer: self.speedup(UNCHECKED, peer))

    def speedup(self, ours, peer):
        rounds = zip(self.seconds[peer], self.seconds[ours], strict=False)
        return median(theirs / mine for theirs, mine in rounds)

    def summary(self):
        return {
            "rule": self.rule,
            "workload": self.workload,
            "seconds": {side: median(times) for side, times in self.seconds.items()},
            "speedup": {
                ours: {peer: self.speedup(ours, peer) for peer in self.peers()}
                for ours in OURS
                if ours in self.seconds
            },
        }


def pin_openmp_workers():
    """Gives each a CPU other than the first, where `on_first_cpu` puts the main thread.

    Left alone, the kernel at times wakes two on one CPU, where each spins waiting for the other.
    OMP_PROC_BIND would confine the pools of XLA and OpenBLAS to the main thread's CPU.
    """
    before = set(TASKS.iterdir())
    torch.ones(1 << 22)  # starts the pool that torch, DeepSpeed and optstep share
    for task, cpu in zip(set(TASKS.iterdir()) - before, CPUS[1:], strict=False):
        os.sched_setaffinity(int(task.name), [cpu])


@contextlib.contextmanager
def on_first_cpu():
    os.sched_setaffinity(0, CPUS[:1])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPUS)


def wait_for_idle_threads():
    """Thread pools spin after their work, and would take a core from the next side."""
    deadline = time.perf_counter() + 0.5
    while time.perf_counter() < deadline:
        if sum(is_running(task) for task in TASKS.iterdir()) == 1:
            return


def is_running(task):
    try:
        return (task / "stat").read_text().rpartition(")")[2].split()[0] == "R"
    except OSError:  # the thread has ended
        return False


class Runner:
    def __init__(self, entrant, workload, dtype):
        self.entrant = entrant
        params, self.prepare = workload(entrant.dtype or dtype)
        self.step = entrant.make(params)
        self.time(SPARSE_BATCHES if self.prepare else 1)  # compiles, and maps the state's pages
        self.best = self.time(1)
        self.calls = 1
        if self.best < SLOW_SECONDS:
            for _ in range(3 if self.best < 10 * TURN_SECONDS else 1):
                self.best = min(self.best, self.turn())
                self.calls = math.ceil(TURN_SECONDS / self.best)
        if self.prepare:
            self.calls = min(self.calls, 5)

    def time(self, calls):
        step, clock = self.step, time.perf_counter
        if self.prepare is None:
            start = clock()
            for _ in range(calls):
                step()
            return (clock() - start) / calls
        times = []
        for _ in range(calls):
            self.prepare()
            start = clock()
            step()
            times.append(clock() - start)
        return median(times)

    @on_first_cpu()
    def turn(self):
        wait_for_idle_threads()
        if self.best < TURN_SECONDS:
            self.time(math.ceil(self.calls / 2))  # wins back the cache and wakes the threads
        return self.time(self.calls)


def qualify(entrants, workload, dtype, result):
    """The variants of each side that may be its fastest. Others are freed at once."""
    sides = {}
    for entrant in entrants:
        runners = sides.setdefault(entrant.side, [])
        try:
            runners.append(Runner(entrant, workload, dtype))
        except Exception as error:
            if entrant.side in OURS:
                raise
            reason = repr(error)[:200]
            result.failures[f"{entrant.side} {entrant.variant}".strip()] = reason
            continue
        fastest = min(runner.best for runner in runners)
        runners[:] = [runner for runner in runners if runner.best <= CLOSE * fastest]
        gc.collect()
    return [runner for runners in sides.values() for runner in runners]


def race(result, entrants, workload, dtype, rounds):
    """Fills in `result`."""
    start = time.perf_counter()
    gc.collect()
    gc.freeze()  # or each collection would walk every imported module
    gc.disable()
    times = {runner: [] for runner in qualify(entrants, workload, dtype, result)}
    for index in range(rounds):
        for runner in random.sample(list(times), len(times)):
            if index < SLOW_ROUNDS or runner.best < SLOW_SECONDS:
                times[runner].append(runner.turn())
    gc.enable()
    for runner, seconds in times.items():
        side = runner.entrant.side
        if side not in result.seconds or median(seconds) < median(result.seconds[side]):
            result.seconds[side], result.winners[side] = seconds, runner.entrant
    medians = ", ".join(f"{side} {median(s) * 1e6:.1f}" for side, s in result.seconds.items())
    elapsed = time.perf_counter() - start
    print(f"[{elapsed:4.1f} s] {result.rule} {result.workload}, µs: {medians}", file=sys.stderr)
    return result
