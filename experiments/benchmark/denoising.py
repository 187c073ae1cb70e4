"""Run time of `denoise`, BM3D and scikit-image, and memory on large inputs. Needs the `peers` group."""

from functools import partial

import jax
import numpy as np
import pywt

import jaxhmt as hmt
from experiments.benchmark import ffdnet
from experiments.benchmark.timing import run_in_subprocess, time_interleaved
from experiments.tables import print_header, print_row

FIRST_CALL_SCRIPT = """
import time, {module}
from experiments.benchmark.denoising import generate_image, generate_signals
x, call = {data}, {call}
start = time.perf_counter()
call(x).sum().item()
print(time.perf_counter() - start)
"""

LARGE_INPUT_SCRIPT = """
import time, numpy as np, jaxhmt as hmt
from experiments.benchmark.timing import get_peak_megabytes
shape = {shape}
clean = sum(np.ix_(*(np.float32(4 * np.sign(np.sin(np.arange(n) ** 1.2 / 60))) for n in shape)))
x = np.random.default_rng(0).standard_normal(shape, np.float32) + clean
start = time.perf_counter()
result = np.asarray(hmt.denoise(x))
print(time.perf_counter() - start, get_peak_megabytes())
print(np.mean((result - clean) ** 2))
"""


def generate_image(size: int) -> np.ndarray:
    return pywt.data.aero()[:size, :size] + 25 * np.random.default_rng(0).standard_normal(
        (size, size), np.float32
    )


def generate_signals(count: int, length: int) -> np.ndarray:
    clean = 20 * pywt.data.demo_signal("Doppler", length)
    return np.float32(clean + np.random.default_rng(0).normal(size=(count, length)))


def compare_with_network() -> None:
    print_header(
        "Warm, `sigma` given, s", "Plain", "`jit`", "FFDNet's shape", "Its time over the plain call's"
    )
    calls = hmt.denoise, jax.jit(hmt.denoise), partial(ffdnet.apply_network, ffdnet.draw_kernels())
    for size in (256, 512):
        seconds = time_interleaved(*(partial(call, generate_image(size), 25.0) for call in calls))
        print_row(f"{size} x {size}", *seconds, seconds[2] / seconds[0])


def compare_with_peers() -> None:
    import bm3d
    from skimage.restoration import cycle_spin, denoise_nl_means, denoise_wavelet

    print_header(
        "Warm `denoise`, s", "Plain", "`jit`", '`prior="fit"`', '`wavelet="sym4"`', "BM3D", "Non-local means"
    )
    for size in (256, 512):
        calls = (
            hmt.denoise,
            jax.jit(hmt.denoise),
            partial(hmt.denoise, prior="fit"),
            partial(hmt.denoise, wavelet="sym4"),
            partial(bm3d.bm3d, sigma_psd=25),
            partial(denoise_nl_means, h=15, sigma=25),
        )
        print_row(
            f"{size} x {size}",
            *time_interleaved(*(partial(call, generate_image(size)) for call in calls), round_count=3),
        )

    def denoise_cycle_spun(rows: np.ndarray) -> list[np.ndarray]:
        return [cycle_spin(x, denoise_wavelet, 15, func_kw={"wavelet": "sym8"}, workers=1) for x in rows]

    print_header("Warm `denoise`, ms per signal", "Plain", "`jit(vmap)`", "scikit-image, 16 shifts")
    for count, length in ((1, 1024), (256, 256), (64, 1024), (8, 2**14), (1, 2**20)):
        calls = partial(hmt.denoise, ndim=1), jax.jit(jax.vmap(hmt.denoise)), denoise_cycle_spun
        seconds = time_interleaved(
            *(partial(call, generate_signals(count, length)) for call in calls), round_count=3
        )
        print_row(f"{count} x {length}", *(1e3 * seconds / count))

    print_header("First call, compilation included", "Seconds, median of 3")
    for name, module, data, call in (
        ("`denoise`, 1024", "jaxhmt", "generate_signals(1, 1024)[0]", "jaxhmt.denoise"),
        ("`denoise`, 512 x 512", "jaxhmt", "generate_image(512)", "jaxhmt.denoise"),
        ("BM3D, 512 x 512", "bm3d", "generate_image(512)", "lambda x: bm3d.bm3d(x, 25)"),
    ):
        code = FIRST_CALL_SCRIPT.format(module=module, data=data, call=call)
        print_row(name, np.median([run_in_subprocess(code)[0] for _ in range(3)]))


def benchmark_large_inputs() -> None:
    print_header("`denoise` in a fresh process", "Seconds", "Peak memory, MB", "MSE / noise variance")
    for shape in ((4096, 4096), (256, 256, 256)):
        seconds, megabytes, error = run_in_subprocess(LARGE_INPUT_SCRIPT.format(shape=shape))
        print_row(" x ".join(map(str, shape)), seconds, round(megabytes), error)
