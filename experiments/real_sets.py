"""Compares the default classifier with MiniRocket on labelled time series: accuracy and run time.

The directory contains one npz file per dataset, with X_train, y_train, X_test and y_test.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import jaxhmt as hmt
from experiments import minirocket

TIMING_KEYS = ("first fit", "warm fit", "first classify", "warm classify")


def measure_jaxhmt(path: Path) -> dict[str, float]:
    """Measure the default classifier on the dataset at `path`, after clearing JAX's caches."""
    jax.clear_caches()
    return minirocket.measure_classifier(
        path, lambda x, y: jax.block_until_ready(hmt.fit_classifier(x, y)), hmt.classify
    )


def measure_minirocket(path: Path, python: str) -> dict[str, float]:
    """Measure MiniRocket in a subprocess of the interpreter `python`, which must have aeon installed."""
    output = subprocess.check_output([python, minirocket.__file__, path], text=True)
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has aeon")
    arguments = parser.parse_args()
    if not (paths := sorted(arguments.directory.glob("*.npz"))):
        parser.error(f"{arguments.directory} contains no npz files")

    timing_columns = " | ".join(f"{key.capitalize()}, s" for key in TIMING_KEYS)
    lines = [f"| Dataset | Accuracy | {timing_columns} | Speed-up |"]
    lines.append("|---" * (len(TIMING_KEYS) + 3) + "|")
    print("Each cell is jaxhmt / MiniRocket.", *lines, sep="\n")
    accuracies = []
    for path in paths:
        result, peer_result = measure_jaxhmt(path), measure_minirocket(path, arguments.peer_python)
        accuracies.append((result["accuracy"], peer_result["accuracy"]))
        cells = [
            f"{result['accuracy']:.3f} / {peer_result['accuracy']:.3f}",
            *(f"{result[key]:.2g} / {peer_result[key]:.2g}" for key in TIMING_KEYS),
        ]
        speedup = peer_result["warm classify"] / result["warm classify"]
        lines.append(f"| {path.stem} | {' | '.join(cells)} | {speedup:.1f} |")
        print(lines[-1], flush=True)
    lines.append(
        "| Mean | {:.3f} / {:.3f} |".format(*np.mean(accuracies, axis=0)) + " |" * (len(TIMING_KEYS) + 1)
    )
    print(lines[-1])
    Path("results").mkdir(exist_ok=True)
    Path(f"results/real_sets_{arguments.directory.resolve().name}.md").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
