"""Prints the tables of docs/inverse.md and docs/uncertainty.md. Needs the `peers` group."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import bm3d
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.restoration import inpaint_biharmonic

import jaxhmt as hmt
from experiments.signals import compute_psnr, load_test_signal
from experiments.tables import print_header, print_row

np.trapz = np.trapezoid  # noqa: NPY201  # bm3d still calls it


def load_image(directory: Path, number: int) -> np.ndarray:
    return np.float32(Image.open(directory / "set12" / f"{number:02}.png"))


def add_noise(clean: np.ndarray, sigma: float, seed: int) -> np.ndarray:
    return np.float32(np.random.default_rng(seed).normal(clean, sigma))


def time_call(function: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    return np.asarray(function()), time.perf_counter() - start


def list_scenarios() -> list[tuple[np.ndarray, float | None]]:
    """The six standard kernels with their noise variances; None is 40 dB below the blurred image."""
    squares = np.square(np.mgrid[-12:13, -12:13]).sum(0)
    rational, binomial = 1 / (1 + squares[5:-5, 5:-5]), np.outer(*[[1, 4, 6, 4, 1]] * 2)
    gaussians = [np.exp(-squares / (2 * width**2)) for width in (1.6, 0.4)]
    kernels = [rational, rational, np.ones((9, 9)), binomial, *gaussians]
    return [(k / k.sum(), variance) for k, variance in zip(kernels, (2, 8, None, 49, 4, 64), strict=True)]


def evaluate_blur(directory: Path) -> None:
    print_header("Gain in dB", "`deconvolve`", "`bm3d_deblurring`", "Seconds, warm", "BM3D's")
    rows = []
    for name, number in (("Cameraman", 1), ("House", 2)):
        clean = load_image(directory, number)
        for index, (psf, variance) in enumerate(list_scenarios(), start=1):
            blurred = ndimage.convolve(clean, psf, mode="wrap")
            sigma = float(np.sqrt(variance or blurred.var() / 1e4))
            y = add_noise(blurred, sigma, index)
            ours = partial(hmt.deconvolve, y, psf, sigma, boundary="periodic")
            ours()
            results = time_call(ours), time_call(partial(bm3d.bm3d_deblurring, y / 255, sigma / 255, psf))
            (sharp, peer), seconds = zip(*results, strict=True)
            gains = [compute_psnr(x, clean) - compute_psnr(y, clean) for x in (sharp, 255 * peer.squeeze())]
            rows.append([*gains, *seconds])
            print_row(f"{name}, {index}", *(f"{value:.2f}" for value in rows[-1]))
    print_row("Mean", *(f"{value:.2f}" for value in np.mean(rows, 0)))


def evaluate_shake(directory: Path) -> None:
    """Unknown borders lose the pixels that the kernel would wrap around, so both are scored without them."""
    kernels, rows = np.load(directory / "inverse" / "levin_kernels.npz"), []
    inside = np.s_[13:-13, 13:-13]
    for number in range(1, 8):
        clean, psf = load_image(directory, number), kernels[f"kernel_{number}"]
        y = add_noise(ndimage.convolve(clean, psf, mode="wrap"), 2.55, number)
        periodic = np.asarray(hmt.deconvolve(y, psf, 2.55, boundary="periodic"))
        framed = [hmt.deconvolve(y[inside], psf, sigma) for sigma in (2.55, None)]
        rows.append(
            [
                compute_psnr(periodic, clean),
                *(compute_psnr(x, clean[inside]) for x in (periodic[inside], *framed)),
            ]
        )
    print_header("PSNR in dB", "Periodic", "... inside the frame", "Unknown borders", "... and sigma")
    print_row("Camera shake", *(f"{value:.2f}" for value in np.mean(rows, 0)))


def evaluate_mri(directory: Path) -> None:
    data = np.load(directory / "inverse" / "brain_mri.npz")
    mask, rows = data["mask_20"], []

    def forward(x: jax.Array) -> jax.Array:
        return mask * jnp.fft.fft2(x, norm="ortho")

    for clean in np.float32(data["images"]):
        y = forward(clean)
        zero_filled, x = (
            np.fft.ifft2(y, norm="ortho").real,
            np.asarray(hmt.reconstruct(y, forward, clean.shape, 0)),
        )
        rows.append([compute_psnr(v, clean) for v in (zero_filled.clip(0, 255), x, x.clip(0, 255))])
    print_header("PSNR in dB", "Zero-filled, clipped", "`reconstruct`", "... clipped")
    print_row(f"{len(rows)} slices", *(f"{value:.2f}" for value in np.mean(rows, 0)))


def evaluate_projections(_: Path) -> None:
    clean, rows = load_test_signal("Piece-Regular"), []
    for seed in range(20):
        matrix = np.float32(np.random.default_rng(seed).normal(size=(round(0.3 * len(clean)), len(clean))))
        sigma = np.sqrt(np.mean((matrix @ clean) ** 2)) / 100
        y = add_noise(matrix @ clean, sigma, 100 + seed)
        estimates = [hmt.reconstruct(y, partial(jnp.matmul, matrix), clean.shape, s) for s in (sigma, None)]
        rows.append([10 * np.log10(np.mean(clean**2) / np.mean((x - clean) ** 2)) for x in estimates])
    print_header("Signal-to-error ratio in dB", "Sigma given", "Estimated")
    print_row("Piece-Regular", *(f"{value:.2f}" for value in np.mean(rows, 0)))


def evaluate_inpainting(directory: Path) -> None:
    rows = []
    for number in range(1, 8):
        clean = load_image(directory, number)
        is_missing = np.random.default_rng(number).random(clean.shape) < 0.8
        y = np.where(is_missing, np.nan, clean)
        estimates = inpaint_biharmonic(np.nan_to_num(y), is_missing), hmt.denoise(y, 0), hmt.denoise(y)
        rows.append([compute_psnr(x, clean) for x in estimates])
    print_header("PSNR in dB", "Biharmonic", "`denoise(y, 0)`", "`denoise(y)`")
    print_row("80% missing", *(f"{value:.2f}" for value in np.mean(rows, 0)))


def evaluate_complex_lines(_: Path) -> None:
    """Spectra of 10 Lorentzian lines of random phases, with heights from 2 to 20 times the noise."""
    rng, shape = np.random.default_rng(1), (200, 10, 1)
    offsets = (np.arange(1024) - rng.uniform(0, 1024, shape)) / rng.uniform(2, 10, shape)
    clean = (rng.uniform(2, 20, shape) * np.exp(2j * np.pi * rng.random(shape)) / (1 + 1j * offsets)).sum(1)
    real, imaginary = add_noise(clean.real, 1, 2), add_noise(clean.imag, 1, 3)
    apart = hmt.denoise(real, ndim=1) + 1j * hmt.denoise(imaginary, ndim=1)
    print_header("Mean squared error", "Complex", "The two parts apart")
    print_row(
        "Lines",
        *(float(np.mean(abs(x - clean) ** 2)) for x in (hmt.denoise(real + 1j * imaginary, ndim=1), apart)),
    )


def measure_peak(x: np.ndarray) -> np.ndarray:
    """The area, the centroid and the height at the centre, of the window from 340 to 460."""
    window = x[..., 340:460]
    return np.stack([window.sum(-1), window @ np.arange(340, 460) / window.sum(-1), x[..., 400]], -1)


def evaluate_intervals(_: Path) -> None:
    print_header("Coverage of 95% intervals", "Area", "Position", "Height")
    time_steps = np.arange(1024)
    neighbours = 6 * np.exp(-(((time_steps - 150) / 25) ** 2)) + 9 / (1 + ((time_steps - 750) / 8) ** 2)
    for seed, (height, width) in enumerate([(10, 20), (4, 30), (20, 6)]):
        clean = neighbours + height * np.exp(-(((time_steps - 400) / width) ** 2))
        noisy = add_noise(np.tile(clean, (200, 1)), 1, seed)
        draws = np.asarray(hmt.sample_signals(jax.random.key(seed), noisy, sample_count=400, ndim=1))
        low, high = np.quantile(measure_peak(draws), [0.025, 0.975], 0)
        is_covered = (low <= measure_peak(clean)) & (measure_peak(clean) <= high)
        print_row(f"Height {height}, width {width}", *(f"{value:.1%}" for value in is_covered.mean(0)))


SECTIONS = {
    "blur": evaluate_blur,
    "shake": evaluate_shake,
    "mri": evaluate_mri,
    "projections": evaluate_projections,
    "inpainting": evaluate_inpainting,
    "complex": evaluate_complex_lines,
    "intervals": evaluate_intervals,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="holds set12/ and inverse/, as docs/inverse.md describes"
    )
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="all of them by default")
    arguments = parser.parse_args()
    for section in arguments.sections or SECTIONS:
        SECTIONS[section](arguments.directory)
