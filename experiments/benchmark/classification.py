"""Compares warm `classify` with MiniRocket's `predict` on synthetic datasets of three sizes."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from experiments import real_sets
from experiments.tables import print_header, print_row

# Class count, signal length, and example count of each of the training and test sets.
SIZES = ((2, 128, 1024), (5, 720, 250), (5, 4096, 100))


def write_dataset(path: Path, class_count: int, length: int, count: int) -> None:
    """Write noise with a class-dependent mean, so that the default selects its slower rule."""
    noise = np.random.default_rng(0).normal(size=(2, count, length)).astype(np.float32)
    labels = np.arange(count) % class_count
    x = noise + np.float32(0.2 * labels)[:, None]
    np.savez(path, X_train=x[0], y_train=labels, X_test=x[1], y_test=labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has aeon")
    python = parser.parse_args().peer_python
    print_header("Classes", "Signals", "jaxhmt, ns per sample", "MiniRocket", "Speed-up")
    with tempfile.TemporaryDirectory() as directory:
        for class_count, length, count in SIZES:
            write_dataset(path := Path(directory, "set.npz"), class_count, length, count)
            results = real_sets.measure_jaxhmt(path), real_sets.measure_minirocket(path, python)
            jaxhmt_ns, peer_ns = (1e9 * result["warm classify"] / (count * length) for result in results)
            cells = f"{jaxhmt_ns:.0f}", f"{peer_ns:.0f}", f"{peer_ns / jaxhmt_ns:.1f}"
            print_row(class_count, f"{count} x {length}", *cells)


if __name__ == "__main__":
    main()
