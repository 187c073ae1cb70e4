"""Real measurements: camera and microscope images with references, and recordings that must be kept."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage, signal
from scipy.io import wavfile

import jaxhmt as hmt
from experiments.signals import compute_psnr
from experiments.tables import print_header, print_row

BLUR_WIDTHS = (0.5, 0.7, 1, 1.4, 2, 2.8)
DEVELOPMENT_STRIDE = 5  # every fifth camera crop, in the order of their names, was used in development
FRAME_LENGTH = 1024
COLUMNS = ("Input", "Best Gaussian blur", "`denoise(x)`", "Coverage of 95% intervals")


def score_pair(noisy: np.ndarray, reference: np.ndarray) -> tuple[list[float], hmt.SignalPosterior]:
    """The values of `COLUMNS`. The blur's width is chosen by the reference."""
    posterior = hmt.signal_posterior(noisy, channel_axis=-1 if noisy.ndim == 3 else None)
    blur = max(
        compute_psnr(ndimage.gaussian_filter(noisy, width, axes=(0, 1)), reference) for width in BLUR_WIDTHS
    )
    coverage = np.mean(np.abs(np.asarray(posterior.mean) - reference) < 1.96 * np.asarray(posterior.std))
    return [
        compute_psnr(noisy, reference),
        blur,
        compute_psnr(posterior.mean, reference),
        coverage,
    ], posterior


def print_scores(name: str, scores: np.ndarray | list[float]) -> None:
    print_row(name, *(f"{psnr:.2f}" for psnr in scores[:3]), f"{scores[3]:.0%}")


def evaluate_camera(directory: Path) -> None:
    """`directory` is PolyU's `CroppedImages`."""
    paths, scores = sorted(directory.glob("*_real.JPG")), []
    for path in paths:
        pair = (
            np.float32(Image.open(name))
            for name in (path, path.with_name(path.name.replace("_real", "_mean")))
        )
        scores.append(score_pair(*pair)[0])
    scores, is_development = np.array(scores), np.arange(len(paths)) % DEVELOPMENT_STRIDE == 0
    print_header("PSNR in dB", *COLUMNS)
    for name, rows in (("development", is_development), ("held out", ~is_development)):
        print_scores(f"{rows.sum()} camera crops, {name}", scores[rows].mean(0))
    gains = scores[:, 2] - scores[:, 0]
    print(f"\nGains from {gains.min():.2f} to {gains.max():.2f} dB; {np.sum(gains < 0.5)} under 0.5 dB.")
    print(f"Coverage from {scores[:, 3].min():.0%}; {np.sum(scores[:, 3] < 0.85)} crops under 85%.")


def evaluate_confocal(directory: Path, output_directory: Path) -> None:
    """`directory` holds Noise2Fast's `Confocal` references and `Confocal_gaussianpoisson` inputs."""
    print_header("PSNR in dB", *COLUMNS, "Noise")
    figure, panels = plt.subplots(3, 5, figsize=(10, 6.2), layout="constrained")
    for path, column in zip(sorted((directory / "Confocal").glob("*.tif")), panels.T, strict=True):
        noisy, reference = (
            np.float32(tifffile.imread(p)) for p in (directory / "Confocal_gaussianpoisson" / path.name, path)
        )
        scores, posterior = score_pair(noisy, reference)
        print_row(path.stem, *(f"{psnr:.2f}" for psnr in scores[:3]), f"{scores[3]:.0%}", posterior.noise)
        for panel, title, image in zip(
            column, (path.stem, "denoise", "Reference"), (noisy, posterior.mean, reference), strict=True
        ):
            panel.imshow(image[160:360, 160:360], cmap="gray", vmin=0, vmax=np.quantile(reference, 0.998))
            panel.set_title(title, fontsize=10)
            panel.set_axis_off()
    figure.savefig(output_directory / "confocal.jpg", dpi=90)


def generate_stationary_signals(rng: np.random.Generator, count: int) -> Iterator[tuple[str, np.ndarray]]:
    """Signals and textures with no foreground, in white noise of 3% of their standard deviation."""
    for shape in ((FRAME_LENGTH,), (128, 128)):
        frequencies = np.ix_(*map(np.fft.fftfreq, shape))
        norm = np.sqrt(sum(np.sin(np.pi * f) ** 2 for f in frequencies)) + 1 / shape[0]
        spectra = {
            "Random walks": norm**-2,
            "AR(0.8) signals": 1 / (0.0125 + norm**2),
            "1/f signals": 1 / norm,
        }
        for name, power in (spectra if len(shape) == 1 else {"Power-law textures": norm**-2.5}).items():
            axes = range(1, len(shape) + 1)
            clean = np.fft.ifftn(
                np.fft.fftn(rng.normal(size=(count, *shape)), axes=axes) * power**0.5, axes=axes
            ).real
            yield name, np.float32(clean / clean.std() + 0.03 * rng.normal(size=clean.shape))


def compute_white_floor(x: np.ndarray) -> float:
    """The lowest power of a coarse spectrum; for an image, the power at the highest frequencies."""
    if x.ndim == 1:
        return signal.welch(x, nperseg=32, detrend="linear")[1][1:-1].min() / 2
    corner = tuple(slice(3 * n // 8, 5 * n // 8) for n in x.shape)
    return np.mean(np.abs(np.fft.fft2(x, norm="ortho")[corner]) ** 2)


def evaluate_preservation(directory: Path) -> None:
    """`directory` holds clean WAV files, and npz files with an `eeg` and its `sampling_rate`."""
    sets = dict(generate_stationary_signals(np.random.default_rng(100), 200))
    for path in sorted(directory.glob("*.wav")):
        samples = np.float32(wavfile.read(path)[1])
        sets[f"Frames of {path.stem}"] = samples[: len(samples) // FRAME_LENGTH * FRAME_LENGTH].reshape(
            -1, FRAME_LENGTH
        )
    print_header(
        "Power removed, over the white floor",
        "Count",
        "Median",
        "Above 1",
        "Maximum",
        "Largest fraction of the power",
    )
    for name, rows in sets.items():
        axes = tuple(range(1, rows.ndim))
        removed = np.mean(np.square(np.asarray(hmt.denoise(rows, ndim=rows.ndim - 1)) - rows), axes)
        ratios = removed / [compute_white_floor(row) for row in rows]
        print_row(
            name,
            len(rows),
            float(np.median(ratios)),
            np.sum(ratios > 1),
            float(ratios.max()),
            f"{np.max(removed / rows.var(axes)):.1%}",
        )
    for path in sorted(directory.glob("eeg*.npz")):
        eeg, rate = np.float32(np.load(path)["eeg"]), float(np.load(path)["sampling_rate"])
        band = signal.butter(2, (8, 13), "band", fs=rate)
        for name, x in (
            ("whole", eeg),
            ("in frames", eeg[: len(eeg) // FRAME_LENGTH * FRAME_LENGTH].reshape(-1, FRAME_LENGTH)),
        ):
            kept = np.var(signal.filtfilt(*band, hmt.denoise(x, ndim=1)), -1) / np.var(
                signal.filtfilt(*band, x), -1
            )
            print(
                f"\n{path.stem}, {name}: {np.mean(kept):.1%} of the power at 8 to 13 Hz is kept;"
                f" {np.sum(kept < 0.8)} of {np.size(kept)} keep under 80%"
            )
