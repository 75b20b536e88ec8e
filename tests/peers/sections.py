"""What each table compares."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import report
import torch
from entrants import (
    clipped_and_averaged,
    deepspeed,
    optax,
    optstep,
    optstep_for_deepspeed,
    package,
    soap_cycles,
    torch_optim,
)
from race import BOUND, DEFAULT, Result, race
from rule_peers import PEERS, RULES
from workloads import MATRICES, SPARSE_ROWS, WORKLOADS


@dataclass
class Section:
    caption: str
    entrants: dict  # by rule
    workloads: list
    dtype: torch.dtype = torch.float32
    table: Callable = report.times_table

    def run(self, rules, workloads, rounds):
        results = []
        for rule, entrants in self.entrants.items():
            if rules and rule not in rules and len(self.entrants) > 1:
                continue
            at_1m = {}
            for name in self.workloads:
                if workloads and name not in workloads:
                    continue
                # Setting up every variant at 64M would double the time of the whole comparison.
                entered = [e for e in entrants if name != "64M" or at_1m.get(e.side, e) is e]
                result = race(Result(rule, name), entered, WORKLOADS[name], self.dtype, rounds)
                results.append(result)
                if name == "1M":
                    at_1m = result.winners
        return results

    def markdown(self, results):
        return "\n\n".join([self.caption, self.table(results), *report.failures(results)])


def in_float32(entrants):
    return [replace(each, side=f"{each.side} fp32", dtype=torch.float32) for each in entrants]


FUSED_ADAMW = torch_optim("AdamW", ["fused"])
DEEPSPEED_ADAMW = deepspeed("Adam", weight_decay=0.01)
FIVE_WORKLOADS = ["1k", "mlp", "1M", "500x256", "64M"]
SPARSE_PEERS = {
    "sgd": "SGD",
    "adagrad": "Adagrad",
    "rowwise_adagrad": "Adagrad",
    "adam": "SparseAdam",
}

SECTIONS = {
    "adamw": Section(
        "AdamW, fp32. Call alone is the unchecked C call with the tensors' addresses gathered"
        " beforehand. At 1k and 500x256 the times are mostly each side's overhead in Python.",
        {"adamw": optstep("adamw", [BOUND]) + RULES["adamw"]},
        ["1k", "mlp", "256k", "1M", "500x256", "64M"],
    ),
    "offload": Section(
        "Our `DeepSpeedCPUAdam` beside DeepSpeed's, each through its own `step`. Neither checks.",
        {
            "adamw": optstep_for_deepspeed(weight_decay=0.01)
            + deepspeed("Adam", kernel=False, weight_decay=0.01)
        },
        ["1M", "64M"],
    ),
    "fused": Section(
        "Check, clip by norm, AdamW and a weight average. DeepSpeed takes torch's norm and average"
        " and folds the clip into its step; optax is spared the check.",
        {
            "adamw": optstep("adamw", [DEFAULT], clip_norm=0.1, ema_decay=0.999)
            + clipped_and_averaged(0.1, 0.999)
            + optax(lambda o: o.chain(o.clip_by_global_norm(0.1), o.adamw(1e-3)), ema_decay=0.999)
        },
        FIVE_WORKLOADS,
    ),
    "bf16": Section(
        "AdamW with bf16 parameters, gradients and state. optstep rounds stochastically; the peers"
        " round to nearest, which loses small updates.",
        {"adamw": optstep("adamw", state_bits=16) + PEERS["adamw"]},
        ["256k", "1M", "64M"],
        torch.bfloat16,
    ),
    "8bit": Section(
        "AdamW with bf16 parameters and gradients and 8-bit state. The fp32 columns are not like"
        " for like: they move nearly three times the bytes.",
        {
            "adamw": optstep("adamw", state_bits=8)
            + package("bitsandbytes.optim.AdamW8bit")
            + package("torchao.optim.AdamW8bit")
            + in_float32(FUSED_ADAMW + DEEPSPEED_ADAMW)
        },
        ["1M", "64M"],
        torch.bfloat16,
    ),
    "muon": Section(
        "Muon. optstep and torch multiply in bf16, and optax in fp32.",
        {
            "muon": optstep("muon")
            + torch_optim("Muon")
            + optax(lambda o: o.contrib.muon(1e-3, weight_decay=0.1))
        },
        [f"{rows}x{columns}" for rows, columns in MATRICES] + ["small-layers"],
    ),
    "soap": Section(
        "SOAP in fp32: the time of ten steps, with one refresh of the bases.",
        {"soap": soap_cycles()},
        ["small-layers", "768x768"],
    ),
    "sparse": Section(
        f"{SPARSE_ROWS:,} random rows of a 1M x 64 table, other rows at each step. For"
        " `rowwise_adagrad` the peer is plain Adagrad, which moves more bytes.",
        {
            rule: optstep(rule, max_sparse_rows=SPARSE_ROWS) + torch_optim(peer, ["plain"])
            for rule, peer in SPARSE_PEERS.items()
        },
        ["embedding"],
    ),
    "models": Section(
        "On the tensor shapes of ResNet-50 (26M) and GPT-2 (124M).",
        {rule: RULES[rule] for rule in ("adamw", "adafactor")},
        ["resnet50", "gpt2"],
    ),
    "inputs": Section(
        "AdamW on an odd length, on pointers off by one element, and with 99% of the gradient's"
        " rows zero. optax works on its own aligned copy.",
        {"adamw": RULES["adamw"]},
        ["odd-1M", "misaligned-1M", "mostly-zero-1M"],
    ),
    "loop": Section(
        "AdamW's step inside a torch training loop, just after each backward pass.",
        {
            "adamw": optstep("adamw")
            + torch_optim("AdamW")
            + deepspeed("Adam", kernel=False, weight_decay=0.01)
        },
        ["mlp-235k", "mlp-6M"],
    ),
    "grid": Section(
        "Every rule that a peer has, fp32: how many times as fast as the fastest peer optstep is"
        " unchecked, and in brackets by default. At 1k and 500x256 the ratio is mostly one of"
        " overheads in Python.",
        {rule: entrants for rule, entrants in RULES.items() if PEERS[rule]},
        FIVE_WORKLOADS,
        table=report.grid_table,
    ),
}
