"""Compares `load_image` with Pillow on seeded images of every kind, whole and cut short. images.sh runs this."""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "fixtures"))
from image_kinds import KINDS, Case, Painter


def result(path: Path, mode: str) -> np.ndarray | str:
    error = Path(f"{path}.{mode}.error")
    return error.read_text() if error.exists() else np.load(f"{path}.{mode}.npy")


def problems(case: Case, whole: Path, cut: Path) -> Iterator[str]:
    for mode, expected in [("rgb", case.rgb()), ("stored", case.stored())]:
        actual = result(whole, mode)
        if isinstance(actual, str):
            if expected is not None or "ImageReadMode::unchanged" not in actual:
                yield f"{mode}: {actual}"
        elif expected is None or not np.array_equal(actual, expected):
            yield f"{mode}: the values differ"
    # What was cut may be something that follows the image.
    actual = result(cut, "stored")
    if not isinstance(actual, str) and not np.array_equal(actual, case.stored()):
        yield f"cut to {cut.stat().st_size} of {len(case.data)} bytes, it gives other values"


def check_round(program: Path, seed: int, counts: Counter[str]) -> None:
    random = np.random.default_rng(seed)
    height, width = random.integers(1, random.choice([4, 20, 70, 200]), 2).tolist()
    cases = [case for kind in KINDS for case in kind(Painter(seed, height, width))]
    with tempfile.TemporaryDirectory() as folder:
        paths = [(Path(folder, case.name), Path(folder, f"cut-{case.name}")) for case in cases]
        for case, (whole, cut) in zip(cases, paths, strict=True):
            whole.write_bytes(case.data)
            cut.write_bytes(case.data[: random.integers(len(case.data))])
        run = subprocess.run([program, *(path for pair in paths for path in pair)], capture_output=True, text=True)
        if run.returncode != 0 or run.stdout or run.stderr:
            raise SystemExit(f"seed {seed}: the program gave {run.returncode}, and printed: {run.stdout}{run.stderr}")
        for case, (whole, cut) in zip(cases, paths, strict=True):
            counts["images"] += 1
            counts["through a twin"] += case.twin is not None
            for problem in problems(case, whole, cut):
                counts["failures"] += 1
                print(f"seed {seed}, {case.name} of {width} x {height}: {problem}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="images.cpp, compiled")
    parser.add_argument("--rounds", type=int, default=100, help="each has its own seed and size")
    arguments = parser.parse_args()
    totals = Counter({"images": 0, "through a twin": 0, "failures": 0})
    for round_seed in range(arguments.rounds):
        check_round(arguments.program, round_seed, totals)
    print(", ".join(f"{count} {name}" for name, count in totals.items()))
    sys.exit(totals["failures"] > 0)
