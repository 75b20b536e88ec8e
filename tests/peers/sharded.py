"""Times a data-parallel AdamW step on two ranks of this machine, and prints a Markdown table."""

import argparse
import ctypes
import os
import random
import re
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import torch
import torch.distributed as dist
from torch.distributed.optim import ZeroRedundancyOptimizer

RANKS = 2
TORCH_TENSORS = 16  # torch shards by whole tensors
OURS = "opt_mpi_step"


def load_steps(path):
    steps = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    steps.largest.argtypes, steps.largest.restype = [ctypes.c_double], ctypes.c_double
    steps.destroy.argtypes = [pointer]
    for create in steps.create_sharded, steps.create_plain:
        create.argtypes, create.restype = [size], pointer
    for step in steps.step_sharded, steps.step_all_reduce, steps.step_reduce_scatter:
        step.argtypes = [pointer, pointer, pointer, size]
    return steps


def torch_zero(grads):
    parts = grads.chunk(TORCH_TENSORS)
    params = [torch.nn.Parameter(torch.ones_like(part)) for part in parts]
    zero = ZeroRedundancyOptimizer(
        params, torch.optim.AdamW, parameters_as_bucket_view=True, fused=True
    )
    for param, part in zip(params, parts, strict=True):
        param.grad = part

    def step():
        dist.all_reduce(grads)  # in one piece, and spared the division that DDP would add
        zero.step()

    return step


def entrants(steps, n, cleanup):
    """For each name, a function from a gradient buffer to the step to time."""

    def from_c(create, state_size, step):
        def make(grads):
            params, opt = torch.ones(n), create(state_size)
            cleanup.callback(steps.destroy, opt)
            return lambda: step(opt, params.data_ptr(), grads.data_ptr(), n)

        return make

    return {
        OURS: from_c(steps.create_sharded, n, steps.step_sharded),
        "MPI_Allreduce, full opt_step": from_c(steps.create_plain, n, steps.step_all_reduce),
        "MPI_Reduce_scatter_block, opt_step, MPI_Allgather": from_c(
            steps.create_plain, n // RANKS, steps.step_reduce_scatter
        ),
        "torch ZeroRedundancyOptimizer, fused, gloo": torch_zero,
    }


def mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def race(steps, n, rounds):
    """Each entrant's seconds in every round, and its peak memory in a step, on the worse rank."""
    fresh = torch.randn(n)
    ready, memory = {}, {}
    with ExitStack() as cleanup:
        for name, make in entrants(steps, n, cleanup).items():
            before = mebibytes("VmRSS")
            grads = fresh.clone()
            step = make(grads)
            step()
            Path("/proc/self/clear_refs").write_text("5")  # starts VmHWM again
            step()
            memory[name] = steps.largest(mebibytes("VmHWM") - before)
            ready[name] = step, grads

        seconds = {name: [] for name in ready}
        order = random.Random(0)  # the same on every rank
        for _ in range(rounds):
            for name in order.sample(list(ready), len(ready)):
                step, grads = ready[name]
                grads.copy_(fresh)  # the others sum in place
                steps.largest(0)
                start = time.perf_counter()
                step()
                seconds[name].append(steps.largest(time.perf_counter() - start))
    return seconds, memory


def main():
    parser = argparse.ArgumentParser(prog="dev bench mpi", description=__doc__)
    parser.add_argument("steps", help="the module built from tests/bench/mpi_steps.c")
    parser.add_argument("rendezvous", help="a file for gloo to make")
    parser.add_argument("--millions", type=int, nargs="+", default=[16, 64], help="of 2^20")
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()

    steps = load_steps(args.steps)
    rank = steps.start()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{args.rendezvous}", rank=rank, world_size=RANKS)
    torch.set_num_threads(1)
    torch_zero(torch.zeros(TORCH_TENSORS))()  # so that its imports do not count as its memory

    lines = [
        f"AdamW, f32, {RANKS} ranks of one thread. Medians of {args.rounds} interleaved rounds. "
        "Memory is a rank's peak, with its parameters and gradient.\n",
        "| elements | step | time | times opt_mpi_step's | MiB a rank |",
        "|---|---|--:|--:|--:|",
    ]
    for millions in args.millions:
        seconds, memory = race(steps, millions << 20, args.rounds)
        for name, times in seconds.items():
            ratio = median(a / b for a, b in zip(times, seconds[OURS], strict=True))
            lines.append(
                f"| {millions}M | {name} | {1e3 * median(times):.1f} ms | {ratio:.2f} "
                f"| {memory[name]:.0f} |"
            )
    if rank == 0:
        print("\n".join(lines))
    dist.destroy_process_group()
    steps.finish()


if __name__ == "__main__":
    main()
