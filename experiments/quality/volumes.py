"""MRI volumes in white noise: the default against the self-fitted patch tree."""

from pathlib import Path

import nibabel
import numpy as np

import jaxhmt as hmt
from experiments.signals import compute_psnr, generate_noisy_copies
from experiments.tables import print_header, print_row

CROP_SHAPE = (56, 56, 24)


def evaluate_volumes(paths: list[Path]) -> None:
    """The centre of each NIfTI file's first volume, with its 99.5th percentile scaled to 255."""
    print_header("PSNR in dB", "`denoise(x, sigma)`", '`prior="fit"`', "Coverage of 95% intervals")
    for seed, path in enumerate(paths):
        volume = nibabel.load(path).get_fdata()
        starts = (np.array(volume.shape[:3]) - CROP_SHAPE) // 2
        crop = volume.reshape(*volume.shape[:3], -1)[*map(slice, starts, starts + CROP_SHAPE, strict=True), 0]
        clean = 255 * crop / np.quantile(crop, 0.995)
        for sigma in (8, 25):
            noisy = generate_noisy_copies(clean, sigma, 1, seed)[0]
            mean, std, *_ = map(np.asarray, hmt.signal_posterior(noisy, sigma, ndim=3))
            scores = (compute_psnr(x, clean) for x in (mean, hmt.denoise(noisy, sigma, ndim=3, prior="fit")))
            coverage = np.mean(abs(mean - clean) < 1.96 * std)
            print_row(f"{path.name}, {sigma}", *(f"{score:.2f}" for score in scores), f"{coverage:.0%}")
