"""Latency of first calls, and of the transforms compared with PyWavelets."""

from functools import partial

import numpy as np
import pywt

import jaxhmt as hmt
from experiments.benchmark.timing import generate_heavy_tailed, run_in_subprocess, time_interleaved
from experiments.tables import print_header, print_row

FIRST_CALL_SCRIPT = """
import time, jax, jaxhmt as hmt
from experiments.benchmark.timing import generate_heavy_tailed
x = generate_heavy_tailed({shape})
{setup}
start = time.perf_counter()
jax.block_until_ready({call})
print(time.perf_counter() - start)
"""


def benchmark_first_calls() -> None:
    print_header("First call, compilation included", "Seconds, median of 3")
    fit_setup = "coeffs = hmt.dwt(x, 'db2', 7); params = jax.block_until_ready(hmt.init(coeffs))"
    for shape, setup, call in (
        ((1024,), "", "hmt.dwt(x, 'db2', 7)"),
        ((1024,), "coeffs = hmt.dwt(x, 'db2', 7)", "hmt.init(coeffs)"),
        ((1024,), fit_setup, "hmt.fit(params, coeffs)"),
        ((1024,), fit_setup, "jax.jit(hmt.fit)(params, coeffs)"),
    ):
        code = FIRST_CALL_SCRIPT.format(shape=shape, setup=setup, call=call)
        print_row(
            f"`{call}`, {' x '.join(map(str, shape))}",
            np.median([run_in_subprocess(code)[0] for _ in range(3)]),
        )


def benchmark_transforms() -> None:
    print_header("Speed-up over PyWavelets", "dwt", "idwt", "swt", "iswt")
    for shape, wavelet, levels in (
        ((2**16,), "sym8", 8),
        ((2**20,), "db2", 8),
        ((512, 512), "sym8", 4),
        ((64,) * 3, "db2", 3),
    ):
        x = generate_heavy_tailed(shape)
        jaxhmt_calls = [partial(forward, x, wavelet, levels) for forward in (hmt.dwt, hmt.swt)]
        pywt_calls = [
            partial(pywt.wavedecn, x, wavelet, "periodization", levels),
            partial(pywt.swtn, x, wavelet, levels, trim_approx=True),
        ]
        jaxhmt_calls += [partial(hmt.idwt, jaxhmt_calls[0]()), partial(hmt.iswt, jaxhmt_calls[1]())]
        pywt_calls += [
            partial(pywt.waverecn, pywt_calls[0](), wavelet, "periodization"),
            partial(pywt.iswtn, pywt_calls[1](), wavelet),
        ]
        speedups = np.divide(*time_interleaved(*pywt_calls, *jaxhmt_calls, round_count=5).reshape(2, 4))
        print_row(f"{' x '.join(map(str, shape))}, {wavelet}", *speedups[[0, 2, 1, 3]])
