"""Writes the shipped noise estimators. It takes about an hour of one core."""

import argparse
from pathlib import Path

import numpy as np

from experiments.noise_estimator.dataset import build_dataset, load_photographs
from experiments.noise_estimator.training import train_weights

# By the number of space axes.
EXAMPLE_COUNTS, STEP_COUNTS = {1: 540_000, 2: 115_000, 3: 20_000}, {1: 22_000, 2: 8000, 3: 2000}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path, help="the directory of the photographs that docs/noise.md lists")
parser.add_argument("--output", type=Path, default=Path("jaxhmt/noise/estimators.npz"))
parser.add_argument("--fraction", type=float, default=1, help="of the examples and steps, for a quick trial")
arguments = parser.parse_args()

photographs, arrays = load_photographs(arguments.images), {}
for ndim, count in EXAMPLE_COUNTS.items():
    dataset = build_dataset(ndim, round(arguments.fraction * count), ndim, photographs)
    weights = train_weights(*dataset, ndim, round(arguments.fraction * STEP_COUNTS[ndim]))
    arrays |= {f"{ndim}.{name}": np.float16(matrix) for name, matrix in weights._asdict().items()}
np.savez(arguments.output, **arrays)
