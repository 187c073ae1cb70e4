"""Denoises an electrocardiogram and a photograph, prints the errors and saves results/demo.png."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pywt

import jaxhmt as hmt
from experiments.signals import compute_psnr, generate_noisy_copies, load_test_signal, threshold_undecimated


def main() -> None:
    ecg, photo = load_test_signal("ECG"), pywt.data.camera().astype(float)
    (noisy_ecg,), (noisy_photo,) = generate_noisy_copies(ecg, 1, 1), generate_noisy_copies(photo, 25, 1)
    denoised_ecg, denoised_photo = np.asarray(hmt.denoise(noisy_ecg)), np.asarray(hmt.denoise(noisy_photo))

    errors = [
        np.mean((estimate - ecg) ** 2)
        for estimate in (noisy_ecg, threshold_undecimated(noisy_ecg, 1, "sym4"), denoised_ecg)
    ]
    print("ECG, mean squared error: noisy {:.3f}, thresholded {:.3f}, denoised {:.3f}".format(*errors))
    noisy_psnr, denoised_psnr = compute_psnr(noisy_photo, photo), compute_psnr(denoised_photo, photo)
    print(f"Photograph: noisy {noisy_psnr:.2f} dB, denoised {denoised_psnr:.2f} dB")

    figure, axes = plt.subplots(
        2, 2, figsize=(9, 6.5), height_ratios=(1, 2.2), sharey="row", layout="constrained"
    )
    columns = [("Noisy", noisy_ecg, noisy_photo), ("denoise(x)", denoised_ecg, denoised_photo)]
    for (signal_axes, image_axes), (title, signal, image) in zip(axes.T, columns, strict=True):
        signal_axes.plot(signal, linewidth=0.7)
        signal_axes.set(title=title, xlabel="Sample", xlim=(0, len(signal)))
        image_axes.imshow(image, cmap="gray", vmin=0, vmax=255)
        image_axes.set_axis_off()
    path = Path("results/demo.png")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
