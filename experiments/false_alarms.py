"""False-alarm and detection rates of `fit_detector` on held-out data, for the paper's two problems."""

import argparse

import numpy as np

import jaxhmt as hmt
from experiments.problems import PROBLEMS
from experiments.tables import print_header, print_row

FALSE_ALARM_RATES = (0.01, 0.05)
TEST_COUNT = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=499, help="training examples per class")
    parser.add_argument("--trials", type=int, default=30)
    arguments = parser.parse_args()
    print_header("Problem", "Trained on", "Requested, %", "False alarms, %", "Detected, %")
    for problem_name, generate_data in PROBLEMS.items():
        for class_count, training_set in ((2, "Both classes"), (1, "Normal alone")):
            alarm_rates = []
            for trial in range(arguments.trials):
                rng = np.random.default_rng(trial)
                detector = hmt.fit_detector(
                    *np.split(generate_data(rng, arguments.count)[0], 2)[:class_count]
                )
                x_test = generate_data(rng, TEST_COUNT)[0]
                alarm_rates.append(
                    [
                        np.reshape(hmt.detect(detector, x_test, rate), (2, -1)).mean(1)
                        for rate in FALSE_ALARM_RATES
                    ]
                )
            means = 100 * np.mean(alarm_rates, 0)
            standard_errors = 100 * np.std(alarm_rates, 0) / np.sqrt(len(alarm_rates))
            for rate, mean, standard_error in zip(FALSE_ALARM_RATES, means, standard_errors, strict=True):
                cells = f"{100 * rate:.0f}", f"{mean[0]:.2f} ± {standard_error[0]:.2f}", f"{mean[1]:.1f}"
                print_row(problem_name, training_set, *cells)


if __name__ == "__main__":
    main()
