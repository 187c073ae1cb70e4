"""Coloured, varying and Poisson noise, gaps and error bars, on test signals and on recordings."""

from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pywt
from scipy.io import wavfile
from scipy.signal import lfilter

import jaxhmt as hmt
from experiments.signals import PAPER_WAVELETS, load_test_signal
from experiments.tables import print_header, print_row

SIGNAL_NAMES = (*PAPER_WAVELETS, "ECG")


def filter_autoregressive(white: np.ndarray, pole: float) -> np.ndarray:
    """Filter `white` along its last axis into stationary AR(1) noise of unit variance."""
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], np.tile(white, 2))[..., white.shape[-1] :]


def generate_noisy_cases(
    signal: np.ndarray, trial_count: int, seed: int
) -> dict[str, tuple[np.ndarray, np.ndarray, dict]]:
    """Return the clean signal, the observations and the `denoise` options for each noise condition."""
    rng = np.random.default_rng(seed)
    white, ramp = rng.normal(size=(trial_count, len(signal))), np.linspace(1, 10, len(signal))
    ramp /= np.sqrt(np.mean(ramp**2))
    rates = 1 + 49 * (signal - signal.min()) / np.ptp(signal)
    gap_mask = np.repeat(rng.random((trial_count, len(signal) // 16)) < 0.1, 16, axis=1)
    return {
        "White": (signal, signal + white, {}),
        "AR(0.8)": (signal, signal + filter_autoregressive(white, 0.8), {}),
        'AR(0.8), `noise="coloured"`': (
            signal,
            signal + filter_autoregressive(white, 0.8),
            {"noise": "coloured"},
        ),
        'Rising tenfold, `noise="varying"`': (signal, signal + ramp * white, {"noise": "varying"}),
        'Counts of 1 to 50, `noise="poisson"`': (
            rates,
            rng.poisson(rates, white.shape),
            {"noise": "poisson"},
        ),
        "10% missing, scattered": (
            signal,
            np.where(rng.random(white.shape) < 0.1, np.nan, signal + white),
            {},
        ),
        "10% missing, in runs of 16": (signal, np.where(gap_mask, np.nan, signal + white), {}),
    }


def evaluate_conditions(trial_count: int, output_directory: Path) -> None:
    cases = [
        generate_noisy_cases(load_test_signal(name), trial_count, seed)
        for seed, name in enumerate(SIGNAL_NAMES)
    ]
    print_header("Mean squared error (coverage of 95% intervals)", *SIGNAL_NAMES)
    figure, panels = plt.subplots(4, figsize=(9, 7), sharex=True, layout="constrained")
    condition_axes = dict(zip([list(cases[0])[index] for index in (1, 3, 4, 6)], panels, strict=True))
    for condition in cases[0]:
        observed_cells, gap_cells = [], []
        for name, case in zip(SIGNAL_NAMES, cases, strict=True):
            clean, noisy, options = case[condition]
            mean, std, *_ = map(np.asarray, hmt.signal_posterior(np.float32(noisy), ndim=1, **options))
            for cells, mask in ((observed_cells, ~np.isnan(noisy)), (gap_cells, np.isnan(noisy))):
                if mask.any():
                    errors = np.abs(mean - clean)[mask]
                    cells.append(f"{np.mean(errors**2):.3f} ({np.mean(errors < 1.96 * std[mask]):.1%})")
            if name == "Doppler" and condition in condition_axes:
                condition_axes[condition].plot(noisy[0], ".", color="0.6", markersize=2)
                condition_axes[condition].fill_between(
                    range(len(clean)), *(mean[0] + [[-1.96], [1.96]] * std[0]), alpha=0.3
                )
                condition_axes[condition].plot(mean[0], linewidth=1)
                condition_axes[condition].set_title(condition.replace("`", ""), loc="left", fontsize=10)
        print_row(condition, *observed_cells)
        if gap_cells:
            print_row("... inside the gaps", *gap_cells)
    figure.savefig(output_directory / "real_noise.png", dpi=90)


def compute_oracle_threshold_error(noisy: np.ndarray, clean: np.ndarray) -> float:
    """Return the minimum error of undecimated thresholding, over wavelets, depths, rules and thresholds.

    This is an oracle: `clean` selects the best configuration and gives each level's noise.
    """
    errors = []
    for wavelet in ("haar", "db2", "sym4", "sym8"):
        (approx, *details), (_, *noise) = (
            pywt.swt(v, wavelet, 9, trim_approx=True) for v in (noisy, noisy - clean)
        )
        for depth, mode, factor in product((5, 7, 9), ("hard", "soft"), np.arange(0.5, 4.1, 0.25)):
            thresholded = [
                pywt.threshold(d, factor * n.std(), mode) if level >= 9 - depth else d
                for level, (d, n) in enumerate(zip(details, noise, strict=True))
            ]
            errors.append(np.mean((pywt.iswt([approx, *thresholded], wavelet) - clean) ** 2))
    return min(errors)


def evaluate_recordings(directory: Path) -> None:
    cases = list(product((0, 0.8), (0.1, 0.3, 1)))
    print_header(
        "MSE relative to oracle thresholding",
        *(f"{'AR(0.8)' if pole else 'White'}, {sigma}" for pole, sigma in cases),
    )
    for path in sorted([*directory.glob("*.wav"), *directory.glob("*.npz")]):
        clean = wavfile.read(path)[1] if path.suffix == ".wav" else next(iter(np.load(path).values()))
        clean, ratios = clean[: len(clean) // 512 * 512] / clean.std(), []
        for seed, (pole, sigma) in enumerate(cases):
            noisy = clean + sigma * filter_autoregressive(
                np.random.default_rng(seed).normal(size=len(clean)), pole
            )
            ratios.append(
                np.mean((hmt.denoise(noisy) - clean) ** 2) / compute_oracle_threshold_error(noisy, clean)
            )
        print_row(path.stem, *ratios)
