"""Draws the grid from the figures that `run.sh --json` wrote."""

import argparse
import json
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

WORKLOADS = {
    "1k": "1,024 elements",
    "mlp": "MLP, 235k",
    "1M": "1M elements",
    "500x256": "500 tensors of 256",
    "64M": "64M elements",
}


def draw(grid):
    rules = list(dict.fromkeys(cell["rule"] for cell in grid))
    workloads = list(dict.fromkeys(cell["workload"] for cell in grid))
    figure = Figure(figsize=(10, 1.4 + 0.22 * len(rules)), layout="constrained")
    panels = figure.subplots(1, len(workloads), sharex=True, sharey=True, squeeze=False)[0]
    for panel, workload in zip(panels, workloads, strict=True):
        cells = [c for c in grid if c["workload"] == workload and c["speedup"]["optstep"]]
        rows = [rules.index(cell["rule"]) for cell in cells]
        for side, label, fill in [
            ("unchecked", "unchecked, like the peers", "#1f5fa8"),
            ("optstep", "with the default check", "none"),
        ]:
            leads = [min(cell["speedup"][side].values()) for cell in cells]
            panel.plot(leads, rows, "o", ms=5, color="#1f5fa8", mfc=fill, label=label)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.grid(color="0.9")
        panel.set_title(WORKLOADS[workload], fontsize=10)
    panels[0].set_yticks(range(len(rules)), rules)
    panels[0].set_ylim(len(rules) - 0.5, -0.5)
    figure.suptitle("optstep's speed over that of the fastest peer")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("svg", type=Path)
    arguments = parser.parse_args()
    sections = json.loads(arguments.figures.read_text())["sections"]
    if "grid" not in sections:
        parser.error(f"{arguments.figures} comes from a run without the section grid")
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "optstep", "font.size": 9})
    draw(sections["grid"]).savefig(arguments.svg, metadata={"Date": None})


if __name__ == "__main__":
    main()
