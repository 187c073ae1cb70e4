"""Test signals, and the thresholding rules that the models are compared with."""

import numpy as np
import pywt

# The wavelet that the paper uses for each of Donoho and Johnstone's signals; its Daubechies-4 is db2.
PAPER_WAVELETS = {"Bumps": "db2", "Blocks": "haar", "Doppler": "sym8", "HeaviSine": "sym8"}


def load_test_signal(name: str, length: int = 1024) -> np.ndarray:
    """Return one of PyWavelets' test signals, or its ECG, scaled to a standard deviation of 7."""
    signal = pywt.data.ecg().astype(float) if name == "ECG" else pywt.data.demo_signal(name, length)
    return 7 * signal / signal.std()


def generate_noisy_copies(signal: np.ndarray, sigma: float, count: int, seed: int = 0) -> np.ndarray:
    """Return `count` copies of `signal` in independent white Gaussian noise, as float32."""
    return (signal + sigma * np.random.default_rng(seed).normal(size=(count, *signal.shape))).astype(
        np.float32
    )


def compute_psnr(estimate: np.ndarray, reference: np.ndarray) -> float:
    """Return the peak signal-to-noise ratio in dB, for a peak value of 255."""
    return float(10 * np.log10(255**2 / np.mean((np.asarray(estimate, float) - reference) ** 2)))


def apply_sure_shrink(noisy: np.ndarray, sigma: float, wavelet: str) -> np.ndarray:
    """Apply hybrid SureShrink (Donoho and Johnstone, 1995) to each row, at the maximum depth."""
    approx, *details = pywt.wavedec(noisy / sigma, wavelet, "periodization")
    for index, level in enumerate(details):
        n = level.shape[-1]
        universal_threshold, squares = np.sqrt(2 * np.log(n)), np.sort(level**2)
        ranks = np.arange(1, n + 1)
        risk = n - 2 * ranks + np.cumsum(squares, -1) + (n - ranks) * squares
        sure_threshold = np.sqrt(np.take_along_axis(squares, risk.argmin(-1, keepdims=True), -1))
        # SURE has too high a variance on a sparse level, so the universal threshold is used there.
        is_sparse = squares.mean(-1, keepdims=True) - 1 <= np.log2(n) ** 1.5 / np.sqrt(n)
        threshold = np.where(is_sparse, universal_threshold, np.minimum(sure_threshold, universal_threshold))
        details[index] = np.sign(level) * np.maximum(abs(level) - threshold, 0)
    return sigma * pywt.waverec([approx, *details], wavelet, "periodization")


def threshold_undecimated(noisy: np.ndarray, sigma: float, wavelet: str) -> np.ndarray:
    """Hard-threshold each row's undecimated transform of `log2(n) - 3` levels at `sigma * sqrt(2 log n)`."""
    n = noisy.shape[-1]
    approx, *details = pywt.swt(noisy, wavelet, n.bit_length() - 4, trim_approx=True)
    return pywt.iswt([approx, *(d * (abs(d) > sigma * np.sqrt(2 * np.log(n))) for d in details)], wavelet)
