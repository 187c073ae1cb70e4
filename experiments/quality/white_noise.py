"""Signals in white noise. `denoise` estimates `sigma`; thresholding is given it."""

import numpy as np

import jaxhmt as hmt
from experiments.signals import PAPER_WAVELETS, generate_noisy_copies, load_test_signal, threshold_undecimated
from experiments.tables import print_header, print_row

OTHER_SIGNALS = (
    *("Piece-Regular", "Piece-Polynomial", "Ramp", "HiSine", "LoSine", "LinChirp", "TwoChirp", "QuadChirp"),
    *("MishMash", "WernerSorrows", "HypChirps", "LinChirps", "Chirps"),
)


def measure_errors(signal: np.ndarray, sigma: float, trial_count: int, seed: int) -> tuple[float, float]:
    """Return the mean squared errors of `denoise` and of thresholding with the best of four wavelets."""
    noisy = generate_noisy_copies(signal, sigma, trial_count, seed)
    thresholded = [
        threshold_undecimated(noisy, sigma, wavelet) for wavelet in ("haar", "db2", "sym4", "sym8")
    ]
    jaxhmt_error, *threshold_errors = (
        np.mean((np.asarray(estimate) - signal) ** 2)
        for estimate in (hmt.denoise(noisy, ndim=1), *thresholded)
    )
    return jaxhmt_error, min(threshold_errors)


def evaluate_standard_signals(trial_count: int) -> None:
    print_header("Mean squared error", "`denoise(x)`", "Best thresholding")
    for seed, name in enumerate((*PAPER_WAVELETS, "ECG")):
        print_row(
            name, *(f"{error:.3f}" for error in measure_errors(load_test_signal(name), 1, trial_count, seed))
        )


def evaluate_other_signals(trial_count: int) -> None:
    lengths, sigmas = (256, 2048, 8192), (0.5, 1, 3)
    print_header("MSE relative to best thresholding", *(f"{n} samples" for n in lengths))
    ratios = []
    for name in (*PAPER_WAVELETS, *OTHER_SIGNALS):
        signal_ratios = [
            [
                np.divide(*measure_errors(load_test_signal(name, n), sigma, trial_count, len(ratios)))
                for sigma in sigmas
            ]
            for n in lengths
        ]
        print_row(name, *(f"{ratio:.2f}" for ratio in np.mean(signal_ratios, 1)))
        ratios.append(signal_ratios)
    print(f"\nMean {np.mean(ratios):.3f}, median {np.median(ratios):.3f}, maximum {np.max(ratios):.3f}")
