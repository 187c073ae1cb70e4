"""The paper's two-class problems (section 5.2), with unit noise variance and `count` signals per class."""

import numpy as np

SIGNAL_LENGTH = 128
BURN_IN_LENGTH = 50


def generate_nonlinearity_data(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate AR(1) processes, without and with a cubic nonlinearity (equations 12 and 13)."""
    pole, x = rng.uniform(0.4, 0.8, 2 * count), rng.normal(size=(2 * count, BURN_IN_LENGTH + SIGNAL_LENGTH))
    for t in range(1, x.shape[1]):
        x[:, t] += pole * x[:, t - 1]
    x[count:] += 0.2 * x[count:] ** 3
    return x[:, BURN_IN_LENGTH:].astype(np.float32), np.repeat([0, 1], count)


def generate_change_data(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate constants in noise, without and with one abrupt change (equations 14 and 15)."""
    mean_before, mean_after = rng.uniform(-1, 1, (2, 2 * count, 1))
    mean_after[:count] = mean_before[:count]
    mean = np.where(np.arange(SIGNAL_LENGTH) < rng.integers(16, 113, (2 * count, 1)), mean_before, mean_after)
    return (mean + rng.normal(size=mean.shape)).astype(np.float32), np.repeat([0, 1], count)


PROBLEMS = {"nonlinearity": generate_nonlinearity_data, "change": generate_change_data}
