"""Times an iteration of L-BFGS in optstep, liblbfgs, SciPy and torch, and prints a Markdown table.

Each minimizes the same quadratic in float64 with a line search and 10 pairs. A figure is the
median time between two evaluations once the history is full, in the median of interleaved rounds.
"""

import argparse
import ctypes
from statistics import median

import numpy as np
import race
import scipy
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

PAIRS = 10
FILLING = PAIRS + 3  # evaluations that are not timed


class Record(ctypes.Structure):
    _fields_ = (
        ("gaps", ctypes.c_void_p),
        ("wanted", ctypes.c_size_t),
        ("made", ctypes.c_size_t),
        ("left_at", ctypes.c_double),
    )


def load(path):
    steps = ctypes.CDLL(path)
    record, array, size = ctypes.POINTER(Record), ctypes.c_void_p, ctypes.c_size_t
    steps.evaluate.argtypes = record, array, array, size
    steps.evaluate.restype = ctypes.c_double
    steps.run_optstep.argtypes = record, array, array, size, ctypes.c_int
    steps.run_liblbfgs.argtypes = record, size
    return steps


def run_optstep(steps, record, n, threads):
    x, gradient = np.zeros(n), np.empty(n)
    steps.run_optstep(record, x.ctypes.data, gradient.ctypes.data, n, threads)


def run_liblbfgs(steps, record, n, _threads):
    steps.run_liblbfgs(record, n)


def run_scipy(steps, record, n, threads):
    def evaluate(x):
        gradient = np.empty(n)
        return steps.evaluate(record, x.ctypes.data, gradient.ctypes.data, n), gradient

    options = {"maxcor": PAIRS, "ftol": 0, "gtol": 0, "maxfun": record.wanted}
    with threadpool_limits(threads):
        minimize(evaluate, np.zeros(n), jac=True, method="L-BFGS-B", options=options)


def run_torch(steps, record, n, threads):
    torch.set_num_threads(threads)
    x = torch.zeros(n, dtype=torch.float64)
    x.grad = torch.empty_like(x)
    torch.optim.LBFGS(
        [x],
        max_iter=record.wanted,
        history_size=PAIRS,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    ).step(lambda: steps.evaluate(record, x.data_ptr(), x.grad.data_ptr(), n))


SIDES = {"optstep": run_optstep, "liblbfgs": run_liblbfgs, "SciPy": run_scipy, "torch": run_torch}


def seconds(run, steps, n, threads):
    gaps = np.zeros(FILLING + (40 if n < 1e6 else 7))
    record = Record(gaps.ctypes.data, len(gaps))
    race.wait_for_idle_threads()
    with race.on_first_cpu():
        run(steps, record, n, threads)
    if record.made != record.wanted:
        raise RuntimeError(f"{run.__name__} stopped after {record.made} evaluations")
    return median(gaps[FILLING:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("steps", help="the module built from tests/bench/lbfgs_steps.c")
    add("--sizes", type=float, nargs="+", default=[1e3, 1e4, 1e5, 1e6, 1e7])
    add("--threads", type=int, default=len(race.CPUS), help="liblbfgs has only one")
    add("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    steps, threads = load(arguments.steps), arguments.threads
    race.pin_openmp_workers()
    print(f"Microseconds an iteration; threads: {threads}.", end=" ")
    print(f"SciPy {scipy.__version__}, torch {torch.__version__}.\n")
    print("| Elements |", " | ".join(SIDES), "| Against the fastest |")
    print("|--:" * (len(SIDES) + 2) + "|")
    for n in map(int, arguments.sizes):
        rounds = [
            [seconds(run, steps, n, threads) for run in SIDES.values()]
            for _ in range(arguments.rounds)
        ]
        ours, *theirs = times = np.median(rounds, axis=0)
        cells = " | ".join(f"{1e6 * time:,.1f}" for time in times)
        print(f"| {n:,} | {cells} | {min(theirs) / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
