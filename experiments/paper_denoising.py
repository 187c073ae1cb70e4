"""Reproduces the paper's Table 1, and Figures 5 and 7 as results/figure5.png and results/figure7.png."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pywt

import jaxhmt as hmt
from experiments.signals import PAPER_WAVELETS, apply_sure_shrink, generate_noisy_copies, load_test_signal
from experiments.tables import print_header, print_row

PUBLISHED_ERRORS = {
    "SureShrink": (0.683, 0.222, 0.228, 0.095),
    "Bayesian": (0.350, 0.099, 0.165, 0.087),
    "Independent mixture": (0.335, 0.105, 0.170, 0.080),
    "Tree": (0.268, 0.079, 0.132, 0.081),
}


def denoise_with_each_method(noisy: np.ndarray, sigma: float, wavelet: str) -> dict[str, np.ndarray]:
    """Denoise each row of `noisy`. Only SureShrink is given `sigma`; the models estimate it."""
    paper_options = {
        "wavelet": wavelet,
        "levels": 7,
        "states": 2,
        "shift_invariant": False,
        "boundary": "periodic",
    }
    return {
        "SureShrink": apply_sure_shrink(noisy, sigma, wavelet),
        "Independent mixture": np.asarray(hmt.denoise(noisy, ndim=1, model="independent", **paper_options)),
        "Tree": np.asarray(hmt.denoise(noisy, ndim=1, model="tree", **paper_options)),
    }


def print_table_1(trial_count: int) -> None:
    errors: dict[str, list[float]] = {}
    for name, wavelet in PAPER_WAVELETS.items():
        signal = load_test_signal(name)
        for method, estimate in denoise_with_each_method(
            generate_noisy_copies(signal, 1, trial_count), 1, wavelet
        ).items():
            errors.setdefault(method, []).append(np.mean((estimate - signal) ** 2))
    print_header("Mean squared error: measured (published)", *PAPER_WAVELETS)
    for method, published in PUBLISHED_ERRORS.items():
        measured = [f"{error:.4f} " for error in errors[method]] if method in errors else [""] * 4
        print_row(method, *(f"{cell}({error:.3f})" for cell, error in zip(measured, published, strict=True)))


def plot_figure_5(path: Path) -> None:
    """Plot a two-state zero-mean mixture over one band's histogram. The paper's image is not public."""
    coeffs = hmt.dwt(pywt.data.ascent(), "db2", 3)
    params = hmt.fit(hmt.init(coeffs, model="independent"), coeffs).params
    level, band = 1, 0
    weights = np.asarray(hmt.state_probabilities(params, coeffs)[level][band, 0, 0])
    variances, w = np.asarray(params.emission.variances[level, band]), np.linspace(-100, 100, 801)[:, None]
    densities = weights * np.exp(-(w**2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    for axis, scale in zip(axes, ("linear", "log"), strict=True):
        values = np.ravel(coeffs.details[level][band])
        axis.hist(
            values,
            100,
            range=(-100, 100),
            weights=np.full(values.size, 0.5 / values.size),
            color="0.8",
            label="Coefficients",
        )
        axis.plot(w, densities.sum(1), label="Two-state mixture")
        axis.set(yscale=scale, xlabel="Coefficient", ylabel="Density")
    axes[0].legend()
    figure.savefig(path, dpi=100)


def plot_figure_7(path: Path) -> None:
    """Plot estimates of Doppler in noise of variance 2.25: the full signal and its first 4%."""
    signal, time = load_test_signal("Doppler"), np.arange(1024) / 1024
    noisy = generate_noisy_copies(signal, 1.5, 1)
    figure, axes = plt.subplots(
        4, 2, figsize=(10, 8), sharex="col", sharey="col", width_ratios=(2, 1), layout="constrained"
    )
    for row, (method, (estimate,)) in zip(
        axes, ({"Noisy": noisy} | denoise_with_each_method(noisy, 1.5, "sym8")).items(), strict=True
    ):
        for axis, in_range in zip(row, (time < 1, time <= 0.04), strict=True):
            axis.plot(time[in_range], signal[in_range], "k:", linewidth=0.8)
            axis.plot(time[in_range], estimate[in_range], linewidth=0.8)
        row[0].set_title(f"{method}: mean squared error {np.mean((estimate - signal) ** 2):.2f}", loc="left")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    print_table_1(parser.parse_args().trials)
    output_directory = Path("results")
    output_directory.mkdir(exist_ok=True)
    plot_figure_5(output_directory / "figure5.png")
    plot_figure_7(output_directory / "figure7.png")


if __name__ == "__main__":
    main()
