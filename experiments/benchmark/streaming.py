"""`fit_stream` and `fit_online` on a file of 2^28 coefficients, compared with `fit` in memory."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np

import jaxhmt as hmt
from experiments.benchmark.timing import (
    generate_heavy_tailed,
    get_peak_megabytes,
    run_in_subprocess,
    time_interleaved,
)
from experiments.tables import print_header, print_row

LEVEL_COUNT, ROOT_COUNT, BATCH_COUNT = 12, 256, 257
BATCH_SIZE = ROOT_COUNT * (2**LEVEL_COUNT - 1)


def benchmark_streaming() -> None:
    print_header(
        "ns per coefficient and pass",
        "`fit`, 2^20",
        "`fit`, 2^24",
        "`fit_stream`",
        "`fit_online`",
        "Peak streaming memory, MB",
    )
    with TemporaryDirectory() as directory:
        path, block = Path(directory, "details"), generate_heavy_tailed((BATCH_SIZE,))
        with path.open("wb") as file:
            for gain in np.linspace(1, 2, BATCH_COUNT, dtype=np.float32):
                (gain * block).tofile(file)
        code = f"from {__name__} import measure_streaming_fits; measure_streaming_fits({str(path)!r})"
        streamed = run_in_subprocess(code)
    in_memory = [_build_pyramid(jax.device_put(np.tile(block, (copies, 1)))) for copies in (1, 16)]
    seconds = time_interleaved(
        *(partial(hmt.fit, hmt.init(coeffs), coeffs, max_steps=20, tol=0) for coeffs in in_memory),
        round_count=3,
    )
    print_row(
        "2^28 in batches of 2^20",
        *(seconds / 20 / BATCH_SIZE / (1, 16) * 1e9),
        *streamed[:2],
        round(streamed[2]),
    )


def measure_streaming_fits(path: str) -> None:
    """Print ns per coefficient for both fits, including I/O but not compilation, then the peak memory."""
    first_batch = next(_read_batches(path))
    initial_params = hmt.init(first_batch)
    for fit, pass_count in ((partial(hmt.fit_stream, max_steps=4, tol=0), 4), (hmt.fit_online, 1)):
        fit(initial_params, [first_batch])
        start = time.perf_counter()
        result = jax.block_until_ready(fit(initial_params, partial(_read_batches, path)))
        print((time.perf_counter() - start) / (pass_count * BATCH_COUNT * BATCH_SIZE) * 1e9)
        assert result.status == hmt.Status.OUT_OF_STEPS
    print(get_peak_megabytes())


def _read_batches(path: str) -> Iterator[hmt.Pyramid]:
    with open(path, "rb") as file:
        while (values := np.fromfile(file, np.float32, BATCH_SIZE)).size:
            yield _build_pyramid(values[None])


def _build_pyramid(rows: np.ndarray | jax.Array) -> hmt.Pyramid:
    offsets = ROOT_COUNT * (2 ** np.arange(LEVEL_COUNT + 1) - 1)
    return hmt.Pyramid(
        [rows[:, None, offsets[level] : offsets[level + 1]] for level in range(LEVEL_COUNT)], ndim=1
    )
