"""Draws the speeds of the workloads, from the figures that `run.sh --json` wrote. Needs matplotlib."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    rows = sorted(json.loads(options.figures.read_text())["workloads"], key=lambda row: row["speed"])

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "samegrad"})
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    bars = axes.barh([row["name"] for row in rows], [row["speed"] - 1 for row in rows], left=1, color="#2a6fb0")
    axes.bar_label(bars, [f"{row['speed']:.{int(row['speed'] < 10)}f}x" for row in rows], padding=3)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlim(min(1, rows[0]["speed"]), 1.6 * rows[-1]["speed"])
    axes.set_xlabel("PyTorch's best time divided by samegrad's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
