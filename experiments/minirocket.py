"""Scores and times aeon's MiniRocket on one dataset, and prints the result as JSON.

aeon needs an older NumPy than jaxhmt does, so `real_sets` runs this under another interpreter.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

WARM_RUN_COUNT = 3


def measure_classifier(path: Path, fit: Callable[..., Any], predict: Callable[..., Any]) -> dict[str, float]:
    """Return the test accuracy and the first and warm call times in seconds. Also used for jaxhmt."""

    def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
        start = time.perf_counter()
        return function(*arguments), time.perf_counter() - start

    with np.load(path) as data:
        x, y, x_test, y_test = (data[name] for name in ("X_train", "y_train", "X_test", "y_test"))
    model, first_fit = time_call(fit, x, y)
    labels, first_classify = time_call(predict, model, x_test)
    return {
        "accuracy": float(np.mean(labels == y_test)),
        "first fit": first_fit,
        "warm fit": time_call(fit, x, y)[1],
        "first classify": first_classify,
        "warm classify": min(time_call(predict, model, x_test)[1] for _ in range(WARM_RUN_COUNT)),
    }


def main() -> None:
    from aeon.classification.convolution_based import MiniRocketClassifier

    peer = MiniRocketClassifier(random_state=0, n_jobs=os.process_cpu_count() or 1)
    print(json.dumps(measure_classifier(Path(sys.argv[1]), peer.fit, MiniRocketClassifier.predict)))


if __name__ == "__main__":
    main()
