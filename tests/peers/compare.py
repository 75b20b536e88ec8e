"""Times optstep beside other optimizers in interleaved rounds, and prints Markdown tables."""

import argparse
import json
import os
import sys
from pathlib import Path

SECTIONS = [
    "adamw",
    "offload",
    "fused",
    "bf16",
    "8bit",
    "muon",
    "soap",
    "sparse",
    "models",
    "inputs",
    "loop",
    "grid",
]


def parse_arguments():
    cpus = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="section", help=f"any of {', '.join(SECTIONS)} (all)")
    add("--rules", type=comma_list, help="only these rules in grid and sparse, as sgd,adam")
    add("--workloads", type=comma_list, help="only these workloads, as 1k,mlp,1M")
    add("--threads", type=int, default=cpus, help="CPUs for every side (%(default)s)")
    add("--isa", choices=["native", "avx2"], default="native", help="a cap for every side")
    add("--rounds", type=int, default=9, help="rounds for each case (%(default)s)")
    add("--json", type=Path, help="also write the figures here, for chart.py")
    arguments = parser.parse_intermixed_args()
    if not 1 <= arguments.threads <= cpus:
        parser.error(f"--threads must be from 1 to {cpus}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    require_known(parser, "section", arguments.sections, SECTIONS)
    return parser, arguments


def comma_list(text):
    return text.replace(",", " ").split()


def require_known(parser, kind, names, known):
    for name in names or []:
        if name not in known:
            parser.error(f"no {kind} is called {name}; choose from {', '.join(known)}")


def set_up_process(threads, isa):
    """Gives every side the same CPUs and instructions. The libraries read these as they load."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # XLA obeys nothing else
    os.environ |= {
        "OMP_NUM_THREADS": str(threads),
        "JAX_PLATFORMS": "cpu",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
        "DS_ACCELERATOR": "cpu",
        "TORCH_EXTENSIONS_DIR": f"{sys.prefix}/var/deepspeed-{isa}",
    }
    if isa == "avx2":
        os.environ |= {
            "OPTSTEP_ISA": "avx2",
            "ATEN_CPU_CAPABILITY": "avx2",
            "ONEDNN_MAX_CPU_ISA": "AVX2",
            "MKL_ENABLE_INSTRUCTIONS": "AVX2",
            "OPENBLAS_CORETYPE": "Haswell",
            "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
        }


def main():
    parser, arguments = parse_arguments()
    set_up_process(arguments.threads, arguments.isa)
    # Peers print as they build and start; keep that out of the tables.
    out = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    import race
    import report
    import sections
    from rule_peers import RULES
    from workloads import WORKLOADS

    require_known(parser, "rule", arguments.rules, RULES)
    require_known(parser, "workload", arguments.workloads, WORKLOADS)
    race.pin_openmp_workers()
    setting = report.setting(arguments.threads)
    print(setting, report.METHOD, sep="\n\n", file=out)
    figures = {"setting": setting, "sections": {}}
    for name in arguments.sections or SECTIONS:
        section = sections.SECTIONS[name]
        results = section.run(arguments.rules, arguments.workloads, arguments.rounds)
        if results:
            print("", section.markdown(results), sep="\n", file=out)
            figures["sections"][name] = [result.summary() for result in results]
        if arguments.json:
            arguments.json.write_text(json.dumps(figures, indent=1) + "\n")
    if not figures["sections"]:
        parser.error("no case has that section, rule and workload")


if __name__ == "__main__":
    main()
