"""Reproduces Figures 8 to 11 of the paper (sections 5.2.1 and 5.2.2), and adds the default classifier."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

import jaxhmt as hmt
from experiments.problems import PROBLEMS, generate_nonlinearity_data
from experiments.tables import print_header, print_row

TEST_COUNT = 1000


def classify_quadratic(x: np.ndarray, labels: np.ndarray, x_test: np.ndarray) -> np.ndarray:
    """Classify with one Gaussian per class, fitted in the subspace that its training vectors span."""
    scores = []
    for label in (0, 1):
        class_examples = x[labels == label].astype(float)
        mean = class_examples.mean(0)
        _, singular_values, axes = np.linalg.svd(
            (class_examples - mean) / np.sqrt(len(class_examples)), full_matrices=False
        )
        rank = min(len(class_examples) - 1, class_examples.shape[1])
        whitened = (x_test - mean) @ axes[:rank].T / singular_values[:rank]
        scores.append(-np.square(whitened).sum(1) / 2 - np.log(singular_values[:rank]).sum())
    return np.argmax(scores, axis=0)


def classify_with_jaxhmt(x: np.ndarray, labels: np.ndarray, x_test: np.ndarray, **options: Any) -> np.ndarray:
    return hmt.classify(hmt.fit_classifier(x, labels, **options), x_test)


classify_untied = partial(classify_with_jaxhmt, method="likelihood", tying="none", means=True)
CLASSIFIERS: dict[str, Callable[..., np.ndarray]] = {
    "Quadratic detector": classify_quadratic,
    "Untied independent mixture": partial(classify_untied, model="independent"),
    "Untied tree": classify_untied,
    "Default": classify_with_jaxhmt,
}


def measure_error_rate(
    generate_data: Callable[..., Any], classifier: Callable[..., np.ndarray], count: int, trial_count: int
) -> float:
    """Return the mean test error over `trial_count` independent training and test sets."""
    errors = []
    for trial in range(trial_count):
        rng = np.random.default_rng([count, trial])
        training, (x_test, test_labels) = generate_data(rng, count), generate_data(rng, TEST_COUNT)
        errors.append(np.mean(classifier(*training, x_test) != test_labels))
    return float(np.mean(errors))


def generate_example_pair(generate_data: Callable[..., Any]) -> np.ndarray:
    """Return one signal per class: with a shared excitation, or with the largest change in mean."""
    x = generate_data(np.random.default_rng(4), 10)[0]
    if generate_data is generate_nonlinearity_data:
        return np.stack([x[0], x[0] + 0.2 * x[0] ** 3])
    return x[[0, np.abs(x[:, :64].mean(1) - x[:, 64:].mean(1)).argmax()]]


def plot_results(
    name: str, figure_number: int, signals: np.ndarray, counts: list[int], errors: dict[str, list[float]]
) -> None:
    figure, axes = plt.subplot_mosaic("ac;bc", figsize=(9, 3.4), layout="constrained")
    for key, signal, title in zip("ab", signals, ("I", "II"), strict=True):
        axes[key].plot(signal, linewidth=0.8)
        axes[key].set_title(f"Figure {figure_number}({key}): class {title}")
    axes["b"].sharey(axes["a"])
    axes["a"].set_ylim(1.1 * signals.min(), 1.1 * signals.max())
    for classifier, rates in errors.items():
        axes["c"].semilogx(counts, rates, "o-", base=2, label=classifier)
    axes["c"].set(
        title=f"Figure {figure_number + 1}", xlabel="Training vectors per class", ylabel="Error rate"
    )
    axes["c"].legend(fontsize="x-small", framealpha=0.5)
    figure.savefig(f"results/{name}.png", dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[8, 32, 128, 512])
    parser.add_argument("--trials", type=int, default=10)
    arguments = parser.parse_args()
    Path("results").mkdir(exist_ok=True)
    for (problem_name, generate_data), figure_number in zip(PROBLEMS.items(), (8, 10), strict=True):
        print_header(problem_name, *map(str, arguments.counts))
        errors = {}
        for name, classifier in CLASSIFIERS.items():
            errors[name] = [
                measure_error_rate(generate_data, classifier, count, arguments.trials)
                for count in arguments.counts
            ]
            print_row(name, *(f"{100 * rate:.2f}" for rate in errors[name]))
        plot_results(
            problem_name, figure_number, generate_example_pair(generate_data), arguments.counts, errors
        )


if __name__ == "__main__":
    main()
