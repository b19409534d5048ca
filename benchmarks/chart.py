"""Draws docs/speed.svg from the first table of docs/performance.md, so the two cannot disagree."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"


def main():
    table = re.search(r"(?:^\|.*\n)+", (DOCS / "performance.md").read_text(encoding="utf-8"), re.M)[
        0
    ]
    rows = [[cell.strip(" *`") for cell in line.split("|")[1:]] for line in table.splitlines()[2:]]
    jobs = {f"{row[0].replace('`', '')}": float(row[3].rstrip("x")) for row in rows if row[3]}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 0.22 * len(jobs) + 0.7), layout="constrained")
    colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in jobs.values()]
    bars = axes.barh(list(jobs), [ratio - 1 for ratio in jobs.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2g}x" for ratio in jobs.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Speed relative to the fastest peer")
    axes.set_xticks([0.2, 0.5, 1, 2, 5, 10, 20], ["0.2x", "0.5x", "1x", "2x", "5x", "10x", "20x"])
    axes.set(
        xlim=(min(*jobs.values(), 1) / 3, max(jobs.values()) * 2), ylim=(len(jobs) - 0.4, -0.6)
    )
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})
