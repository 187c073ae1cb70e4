"""Random draws that the signals and the noise share: magnitudes, coordinates and Gaussian fields."""

from functools import cache

import numpy as np
from scipy import fft

type Shape = tuple[int, ...]


def draw_log_uniform(
    rng: np.random.Generator, low: float, high: float, size: int | None = None
) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(max(low, high)), size))


def draw_weighted[Item](rng: np.random.Generator, weights: dict[Item, float]) -> Item:
    probabilities = np.array(list(weights.values())) / sum(weights.values())
    return list(weights)[rng.choice(len(weights), p=probabilities)]


@cache
def list_frequencies(shape: Shape) -> tuple[np.ndarray, ...]:
    """The absolute frequency along each axis of `rfftn`, as open grids."""
    return tuple(
        np.float32(abs(f)) for f in np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
    )


def draw_frequency_norm(rng: np.random.Generator, shape: Shape, anisotropy: float = 0.3) -> np.ndarray:
    """The norm of each frequency, with the axes stretched at random."""
    stretch = np.exp(rng.normal(0, anisotropy * (len(shape) > 1), len(shape))).tolist()
    return np.sqrt(sum((factor * f) ** 2 for factor, f in zip(stretch, list_frequencies(shape), strict=True)))


def filter_field(values: np.ndarray, power: np.ndarray) -> np.ndarray:
    return fft.irfftn(fft.rfftn(np.float32(values)) * np.float32(np.sqrt(power)), values.shape)


def draw_field(rng: np.random.Generator, shape: Shape, power: np.ndarray) -> np.ndarray:
    """A stationary Gaussian field with this spectrum and unit variance."""
    return standardize(filter_field(rng.standard_normal(shape, np.float32), power / (power.max() + 1e-30)))


def draw_smooth_field(rng: np.random.Generator, shape: Shape, max_cycles: float) -> np.ndarray:
    """A field with at most about `max_cycles` cycles along its longest axis, which does not wrap around."""
    count, field = 6, np.zeros(shape, np.float32)
    cycles = draw_log_uniform(rng, 0.3, max_cycles)
    for frequencies in rng.normal(0, cycles / max(shape), (count, len(shape))):
        phases = np.ix_(*(2 * np.pi * f * np.arange(n) for f, n in zip(frequencies, shape, strict=True)))
        field += rng.normal() * np.cos(np.float32(sum(phases) + rng.uniform(0, 7)))
    return standardize(field)


def standardize(values: np.ndarray) -> np.ndarray:
    return np.float32((values - values.mean()) / (values.std() + 1e-20))
