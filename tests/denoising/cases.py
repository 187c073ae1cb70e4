"""Each new shape and option compiles for seconds, so these tests share programs.

Signals of 1024 samples run in batches of four, so any multiple of four rows uses the same program.
"""

import numpy as np
import pywt

from tests.cases import randn

HAAR = {"wavelet": "haar", "states": 2}  # compiles in half the time of the default
TRIAL_COUNT = 24


def make_signal(name, length=1024):
    x = pywt.data.ecg().astype(float) if name == "ECG" else pywt.data.demo_signal(name, length)
    return 7 * x / x.std()


def add_noise(x, *batch, sigma=1.0):
    return (x + sigma * randn(*batch, *x.shape)).astype(np.float32)


def compute_mse(estimate, clean, where=True):
    return np.mean((np.asarray(estimate, float) - clean) ** 2, where=where)


def compute_coverage(posterior, clean, where=True):
    return np.mean(abs(np.asarray(posterior.mean) - clean) < 1.96 * np.asarray(posterior.std), where=where)


def make_ar_noise(*shape, pole=0.8, seed=0):
    """First-order autoregressive noise of unit variance."""
    noise = randn(*shape, seed=seed)
    for n in range(1, shape[-1]):
        noise[..., n] = pole * noise[..., n - 1] + np.sqrt(1 - pole**2) * noise[..., n]
    return noise
