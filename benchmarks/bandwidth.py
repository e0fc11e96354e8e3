"""Reads run.py's figures for a GPU, and prints the memory-bound workloads as shares of a plain copy's bandwidth."""

import argparse
import json
from pathlib import Path

import torch
from rows import TRAFFIC


def copy_bandwidth() -> float:
    """Bytes read and written a second, on buffers far larger than the cache."""
    source = torch.rand(2**28, device="cuda")
    target = source.clone()
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    repeats = 50
    start.record()
    for _ in range(repeats):
        target.copy_(source)
    end.record()
    end.synchronize()
    return float(2 * source.nbytes * repeats / (start.elapsed_time(end) / 1e3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    rows = json.loads(parser.parse_args().figures.read_text())["gpu"]
    copy = copy_bandwidth()
    for row in rows:
        if row["name"] in TRAFFIC:
            share = TRAFFIC[row["name"]] / row["subject"] / copy
            print(f"{row['name']}: {share:.0%} of a copy's {copy / 1e9:.0f} GB/s (target 85%)")


if __name__ == "__main__":
    main()
