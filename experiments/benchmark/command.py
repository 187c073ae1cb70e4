"""Wall time and peak memory of the `jaxhmt` command, from process start to exit."""

import os
import subprocess
import sys
import wave
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from experiments.benchmark.timing import generate_heavy_tailed
from experiments.tables import print_header, print_row

SAMPLE_RATE = 16_000

# A child's ru_maxrss includes the memory of its parent at the fork, so a minimal launcher starts the command.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "jaxhmt", *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def benchmark_startup() -> None:
    print_header("Command", "Seconds")
    with TemporaryDirectory() as name:
        directory = Path(name)
        np.savetxt(directory / "in.csv", generate_heavy_tailed((1024,)))
        denoise_arguments = ("denoise", directory / "in.csv", directory / "out.csv", "--force")
        print_row(
            "`jaxhmt --help`, median of 9",
            np.median([_measure_command(directory, "--help")[0] for _ in range(9)]),
        )
        print_row(
            "`jaxhmt denoise` of 1024 samples, empty cache",
            _measure_command(directory, *denoise_arguments)[0],
        )
        print_row(
            "The same with a warm cache, median of 5",
            np.median([_measure_command(directory, *denoise_arguments)[0] for _ in range(5)]),
        )


def benchmark_long_recording(minutes: tuple[int, ...] = (6, 60)) -> None:
    print_header("`jaxhmt denoise` of 16 kHz audio, minutes", "Seconds, with compilation", "Peak memory, GB")
    for duration in minutes:
        with TemporaryDirectory() as name:
            directory = Path(name)
            _write_recording(directory / "in.wav", duration)
            print_row(
                duration, *_measure_command(directory, "denoise", directory / "in.wav", directory / "out.wav")
            )


def _write_recording(path: Path, minutes: int) -> None:
    """Write tone bursts in white noise as a 16-bit mono WAV file."""
    time, rng = np.arange(60 * SAMPLE_RATE) / SAMPLE_RATE, np.random.default_rng(0)
    bursts = 8000 * np.sin(2 * np.pi * 220 * time) * np.maximum(np.sin(5 * time), 0)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for _ in range(minutes):
            file.writeframes(rng.normal(bursts, 500).astype("<i2").tobytes())


def _measure_command(directory: Path, *arguments: str | Path) -> tuple[float, float]:
    """Return wall time in seconds and peak memory in GB, with the compilation cache in `directory`."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(directory / "cache")}
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER_SCRIPT, *arguments], env=environment)
    seconds, peak_rss = map(float, output.split())
    return seconds, peak_rss * (1 if sys.platform == "darwin" else 1024) / 1e9
