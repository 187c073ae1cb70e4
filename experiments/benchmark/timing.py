"""Interleaved timing, subprocess measurements and benchmark inputs."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import jaxhmt as hmt


def time_interleaved(*calls: Callable[[], object], round_count: int = 9) -> np.ndarray:
    """Return each call's median time in seconds over `round_count` rounds, after one warm-up round.

    Every round runs all `calls`, so that changes in machine load affect them equally.
    """
    times = np.empty((round_count + 1, len(calls)))
    for round_times in times:
        for index, call in enumerate(calls):
            start = time.perf_counter()
            jax.block_until_ready(call())
            round_times[index] = time.perf_counter() - start
    return np.median(times[1:], axis=0)


def run_in_subprocess(code: str, python: str = sys.executable) -> list[float]:
    """Run `code` in a new interpreter with JAX's compilation cache off, and return the printed numbers."""
    environment = os.environ | {
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    output = subprocess.run(
        [python, "-c", code], env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    return [float(token) for token in output.stdout.split()]


def get_peak_megabytes() -> float:
    """Return this process's peak resident memory. Linux only."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def generate_heavy_tailed(shape: tuple[int, ...]) -> np.ndarray:
    """Return seeded Student's t samples, whose wavelet coefficients need more than one Gaussian state."""
    return np.random.default_rng(0).standard_t(3, shape).astype(np.float32)


def generate_pyramid(shape: tuple[int, ...], levels: int, ndim: int = 1) -> hmt.Pyramid:
    """Return the Haar coefficients of `generate_heavy_tailed` samples."""
    return hmt.dwt(generate_heavy_tailed(shape), "haar", levels, ndim=ndim)
