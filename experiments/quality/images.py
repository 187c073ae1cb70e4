"""Images in unclipped white noise. `denoise` estimates `sigma`; the other methods are given it."""

from pathlib import Path

import bm3d
import matplotlib.pyplot as plt
import numpy as np
from skimage import color, data
from skimage.restoration import denoise_nl_means

import jaxhmt as hmt
from experiments.signals import compute_psnr, generate_noisy_copies
from experiments.tables import print_header, print_row

METHODS = ("`denoise(x)`", '`prior="fit"`', "BM3D", "Non-local means")


def denoise_with_each_method(
    image: np.ndarray, sigma: float, seed: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the noisy image and one estimate for each of `METHODS`."""
    (noisy,) = generate_noisy_copies(image, sigma, 1, seed)
    channel_axis = -1 if image.ndim == 3 else None
    return noisy, [
        hmt.denoise(noisy, channel_axis=channel_axis),
        hmt.denoise(noisy, channel_axis=channel_axis, prior="fit"),
        (bm3d.bm3d_rgb if channel_axis else bm3d.bm3d)(noisy / 255, sigma / 255) * 255,
        denoise_nl_means(noisy, 5, 6, 0.6 * sigma, sigma=sigma, channel_axis=channel_axis),
    ]


def print_psnr_table(title: str, images: dict[str, np.ndarray], sigma: float) -> None:
    print_header(f"PSNR in dB: {title}, `sigma` {sigma}", *METHODS)
    scores = []
    for seed, (name, image) in enumerate(images.items()):
        scores.append(
            [compute_psnr(estimate, image) for estimate in denoise_with_each_method(image, sigma, seed)[1]]
        )
        print_row(name, *(f"{score:.2f}" for score in scores[-1]))
    print_row("Mean", *(f"{score:.2f}" for score in np.mean(scores, 0)))


def evaluate_directory(path: Path) -> None:
    print_psnr_table(
        path.name,
        {file.stem: 255 * plt.imread(file).astype(float) for file in sorted(path.glob("*.png"))},
        25,
    )


def evaluate_sets(directories: list[Path]) -> None:
    """Mean figures of the default alone, on standard sets of grey or colour PNG files."""
    print_header("PSNR in dB, `sigma` 25", "`denoise(x, sigma)`", "`denoise(x)`", "Coverage of 95% intervals")
    for directory in directories:
        scores = []
        for seed, path in enumerate(sorted(directory.glob("*.png"))):
            image = 255 * plt.imread(path).astype(float)
            (noisy,), channel_axis = (
                generate_noisy_copies(image, 25, 1, seed),
                -1 if image.ndim == 3 else None,
            )
            given, estimated = (hmt.signal_posterior(noisy, s, channel_axis=channel_axis) for s in (25, None))
            coverage = np.mean(np.abs(np.asarray(given.mean) - image) < 1.96 * np.asarray(given.std))
            scores.append([compute_psnr(given.mean, image), compute_psnr(estimated.mean, image), coverage])
        *psnrs, coverage = np.mean(scores, 0)
        print_row(directory.name, *(f"{psnr:.2f}" for psnr in psnrs), f"{coverage:.1%}")


def evaluate_photographs(output_directory: Path) -> None:
    images = {name: getattr(data, name)().astype(float) for name in ("camera", "brick", "moon", "coins")}
    images["astronaut"] = 255 * color.rgb2gray(data.astronaut())
    for sigma in (15, 40):
        print_psnr_table("other images", images, sigma)

    figure, panels = plt.subplots(2, 4, figsize=(10, 5.2), layout="constrained")
    for name, panel_row in zip(("astronaut", "camera"), panels, strict=True):
        noisy, (default_estimate, _, *peer_estimates) = denoise_with_each_method(images[name], 40, 0)
        for panel, title, image in zip(
            panel_row,
            ("Noisy", "jaxhmt", *METHODS[2:]),
            (noisy, default_estimate, *peer_estimates),
            strict=True,
        ):
            panel.imshow(image[50:250, 130:330], cmap="gray", vmin=0, vmax=255)
            panel.set_title(f"{title}, {compute_psnr(image, images[name]):.2f} dB", fontsize=10)
            panel.set_axis_off()
    figure.savefig(output_directory / "photographs.jpg", dpi=90)


def evaluate_colour_images() -> None:
    images = {
        "astronaut": data.astronaut(),
        "motorcycle": data.stereo_motorcycle()[0],
        "stained tissue": data.immunohistochemistry(),
    }
    print_psnr_table("colour", {name: image.astype(float) for name, image in images.items()}, 25)


def evaluate_non_photographs() -> None:
    rows, columns = np.indices((256, 256))
    images = {
        "cell": data.cell()[200:456, 200:456],
        "printed page": data.page(),
        "smooth field": 128 + 60 * np.sin(rows / 37) * np.cos(columns / 23 + rows / 61),
        "regular texture": np.tile(np.random.default_rng(0).uniform(60, 200, (7, 9)), (37, 29))[:256, :256],
        "checkerboard": 80 + 100 * ((rows // 12 + columns // 12) % 2),
    }
    print_psnr_table(
        "non-photographic images", {name: image.astype(float) for name, image in images.items()}, 25
    )
