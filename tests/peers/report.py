"""Results as Markdown."""

import importlib.metadata
import re
from pathlib import Path
from statistics import geometric_mean, median

import numpy
from race import DEFAULT, OURS, UNCHECKED

import optstep

PACKAGES = "torch jax optax deepspeed schedulefree prodigyopt bitsandbytes torchao"
PACKAGES += " heavyball pytorch-optimizer keras"

METHOD = """\
Median time of a step, called from Python in interleaved rounds. After a peer's time stands how \
many times as fast optstep is: unchecked (`check_finite=0`) like the peer, and in brackets with \
its default check. torch is the fastest of fused, foreach and plain (at 64M, the one that won at \
1M); optax is compiled and donates its buffers; DeepSpeed's kernels are called directly where \
gradients stay in place. torch's profiling wrapper is taken off every `step`, ours included."""


def version(package):
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} (not installed)"


def setting(threads):
    isa = optstep.Optimizer("sgd", numpy.zeros(1)).isa
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"optstep {optstep.__version__} on {isa}"
        f", {cpu[1] if cpu else 'an unnamed CPU'}, threads: {threads}. "
        f"Peers: {', '.join(map(version, PACKAGES.split()))}."
    )


def table(headings, rows):
    rule = ["---"] + ["--:"] * (len(headings) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *rows])


def duration(seconds):
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:.{1 if value < 100 else 0}f} {unit}"


def factor(value):
    return f"{value:.{2 if value < 10 else 1}f}x"


def speedups(result, peer):
    first, *second = (
        factor(result.speedup(ours, peer))
        for ours in (UNCHECKED, DEFAULT)
        if ours in result.seconds
    )
    return f"{first} ({second[0]})" if second else first


def times_table(results):
    def cell(result, side):
        if side not in result.seconds:
            return "could not run" if any(side in each for each in result.failures) else "none"
        time = duration(median(result.seconds[side]))
        return time if side in OURS else f"{time}: {speedups(result, side)}"

    present = dict.fromkeys(side for result in results for side in result.seconds)
    sides = [side for side in OURS if side in present] + [s for s in present if s not in OURS]
    varying = [by for by in ("rule", "workload") if len({getattr(r, by) for r in results}) > 1]
    keys = varying or ["workload"]
    rows = [
        [", ".join(getattr(r, by) for by in keys), *(cell(r, s) for s in sides)] for r in results
    ]
    return table([", ".join(keys), *sides], rows)


def lead(result, ours):
    """The speed-up over the fastest peer."""
    return min(result.speedup(ours, peer) for peer in result.peers())


def grid_table(results):
    def cell(result):
        if not result.peers():
            return "no peer ran"
        return f"{speedups(result, result.fastest_peer())} {result.fastest_peer()}"

    def mean(workloads):
        chosen = [result for result in compared if result.workload in workloads]
        if not chosen:
            return "not measured"
        unchecked, default = (geometric_mean(lead(r, ours) for r in chosen) for ours in both)
        return f"{factor(unchecked)} ({factor(default)})"

    def worst(ours):
        result = min(compared, key=lambda result: lead(result, ours))
        return f"{factor(lead(result, ours))} (`{result.rule}`, {result.workload})"

    both = (UNCHECKED, DEFAULT)
    compared = [result for result in results if result.peers()]
    workloads = list(dict.fromkeys(result.workload for result in results))
    rows = {}
    for result in results:
        rows.setdefault(result.rule, [f"`{result.rule}`"]).append(cell(result))
    means = ["geometric mean", *(mean([workload]) for workload in workloads)]
    text = table(["rule", *workloads], [*rows.values(), means])
    if not compared:
        return text
    return (
        f"{text}\n\nGeometric mean of {len(compared)} cells: {mean(workloads)}; over 1M and 64M"
        f" alone: {mean(['1M', '64M'])}. Worst cell: {worst(UNCHECKED)} unchecked,"
        f" {worst(DEFAULT)} by default."
    )


def failures(results):
    cases = {}
    for result in results:
        for failure in result.failures.items():
            cases.setdefault(failure, []).append(f"{result.rule} {result.workload}")
    return [
        f"{peer} could not run {', '.join(where)}: `{reason}`"
        for (peer, reason), where in cases.items()
    ]
