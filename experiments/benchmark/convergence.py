"""Number of passes that accelerated EM needs to reach the final likelihood of plain EM."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

import jaxhmt as hmt
from experiments.signals import PAPER_WAVELETS, generate_noisy_copies, load_test_signal
from experiments.tables import print_header, print_row

TRIAL_COUNT = 100


def count_passes(image_directory: Path | None) -> None:
    print_header(
        "Mean pass count",
        "Plain EM",
        "Accelerated, to equal likelihood",
        "Ratio",
        "Accelerated, to convergence",
        "Lower optimum",
    )
    for name, wavelet in PAPER_WAVELETS.items():
        _compare_pass_counts(
            name,
            (hmt.dwt(x, wavelet, 7) for x in generate_noisy_copies(load_test_signal(name), 1, TRIAL_COUNT)),
        )
    if image_directory is None:
        return
    from matplotlib.image import imread

    images = [255 * imread(path) for path in sorted(image_directory.glob("*.png"))]
    for sigma in (0, 25):
        noisy = (generate_noisy_copies(image, sigma, 1, seed)[0] for seed, image in enumerate(images))
        _compare_pass_counts(f"{image_directory.name}, sigma {sigma}", (hmt.dwt(x, "db2", 5) for x in noisy))


def _compare_pass_counts(name: str, datasets: Iterable[hmt.Pyramid]) -> None:
    """Fit both from `init`. An accelerated fit with a lower optimum counts as plain EM's pass count."""
    counts = []
    for coeffs in datasets:
        plain, accelerated = (hmt.fit(hmt.init(coeffs), coeffs, accelerate=flag) for flag in (False, True))
        matching_passes = np.flatnonzero(np.asarray(accelerated.history) >= np.asarray(plain.history)[-1])
        counts.append(
            (
                plain.steps,
                matching_passes[0] + 1 if matching_passes.size else plain.steps,
                accelerated.steps,
                not matching_passes.size,
            )
        )
    plain_mean, matching_mean, converged_mean, lower_fraction = np.mean(counts, axis=0)
    print_row(
        name,
        plain_mean,
        matching_mean,
        matching_mean / plain_mean,
        converged_mean,
        f"{round(lower_fraction * len(counts))} of {len(counts)}",
    )
