"""A clean signal in random noise, as an instrument would store it, with the truth about that noise."""

from typing import NamedTuple

import numpy as np
from scipy import special

from experiments.generators.fields import (
    Shape,
    draw_frequency_norm,
    draw_log_uniform,
    draw_smooth_field,
    filter_field,
    list_frequencies,
    standardize,
)
from experiments.generators.signals import (
    Rng,
    draw_background,
    draw_drift,
    draw_foreground,
    draw_slow_oscillation,
    draw_voice,
)

AMBIGUOUS_FRACTION = 1 / 9  # of signals: drifts and slow oscillations, which are the hardest to tell apart


class Example(NamedTuple):
    x: np.ndarray  # NaN marks a gap
    variance: np.ndarray  # of each sample, up to a factor
    power: np.ndarray  # on the grid of `rfftn`, at the harmonic mean of the variance
    has_foreground: bool
    is_background: bool  # the signal never stops


def draw_spectrum(rng: Rng, shape: Shape) -> np.ndarray:
    """The spectrum of an amplifier, a room, an interpolation, a scanner or a camera."""
    ndim, f, kind = len(shape), draw_frequency_norm(rng, shape, rng.choice([0, 0.1, 0.4])), rng.random()
    cut_off = draw_log_uniform(rng, 0.008 if ndim == 1 else 0.03, 0.4)
    if kind < 0.3:  # an autoregression along some axes
        pole = (rng.uniform(0.1, 0.97) if ndim == 1 else draw_log_uniform(rng, 0.05, 0.85)) * (
            -0.5 if rng.random() < 0.08 else 1
        )
        axes = rng.permutation(ndim)[: rng.integers(1, ndim + 1)]
        power = np.ones_like(f)
        for axis in axes:
            power = power / (1 + pole**2 - 2 * pole * np.cos(2 * np.pi * list_frequencies(shape)[axis]))
    elif kind < 0.45:
        power = np.exp(-np.minimum((f / (1.5 * cut_off)) ** 2, 30))
    elif kind < 0.75:
        power = 1 / (1 + (f / cut_off) ** rng.uniform(2, 8))
    elif kind < 0.88:  # zero filling
        band = np.max(np.broadcast_arrays(*list_frequencies(shape)[-rng.integers(1, ndim + 1) :]), 0)
        power = (
            np.broadcast_to(band < draw_log_uniform(rng, 0.025 if ndim == 1 else 0.1, 0.45), f.shape) + 1e-12
        )
    else:  # flicker noise over a white floor
        power = 1 + (draw_log_uniform(rng, 0.02, 2) / (f + 0.004 * ndim**2)) ** rng.uniform(0.6, 1.4)
    if rng.random() < (0.2 if ndim == 1 else 0.5):
        power = power * (f + 0.02) ** -rng.uniform(0, 1)
    if rng.random() < 0.4:
        power = power + draw_log_uniform(rng, 1e-4, 0.5) * power.mean()
    if ndim == 1 and rng.random() < 0.15:  # a codec or an anti-aliasing filter
        power = power * ((f < rng.uniform(0.2, 0.47)) + 1e-8)
    return power / power.mean()


def draw_variance_profile(rng: Rng, shape: Shape) -> np.ndarray:
    """Bursts or a drift."""
    field = draw_smooth_field(rng, shape, max(1, max(shape) / (1000, 150, 50)[len(shape) - 1]))
    if rng.random() < 0.5:
        return 1 + draw_log_uniform(rng, 2, 400) * special.expit(30 * (field - rng.uniform(-0.5, 1.3)))
    return np.exp(rng.uniform(0.2, 1.6) * field)


def _draw_signal(rng: Rng, shape: Shape, photographs: list[np.ndarray]) -> tuple[np.ndarray, bool, float]:
    """A clean signal, whether it never stops, and a noise level for it."""
    std = draw_log_uniform(rng, *((0.04, 1.5) if rng.random() < 0.7 else (0.002, 6)))
    if len(shape) == 1 and rng.random() < AMBIGUOUS_FRACTION:
        is_drift = rng.random() < 0.5
        return (
            (draw_drift(rng, shape), True, 0.1 * std)
            if is_drift
            else (draw_slow_oscillation(rng, shape), False, 0.5 * std)
        )
    family = rng.random()
    if len(shape) == 1 and family < 0.1:
        return draw_voice(rng, shape, has_pauses=False), True, draw_log_uniform(rng, 0.0005, 0.5)
    if family < (0.3 if len(shape) == 1 else 0.15):
        return draw_background(rng, shape), True, std
    return draw_foreground(rng, shape, photographs), False, std


def draw_example(rng: Rng, shape: Shape, photographs: list[np.ndarray]) -> Example:
    clean, is_background, std = _draw_signal(rng, shape, photographs)
    is_coloured = not is_background and rng.random() < 0.55
    power = draw_spectrum(rng, shape) if is_coloured else np.ones_like(draw_frequency_norm(rng, shape))

    kind, variance = rng.random(), np.ones(shape, np.float32)
    intensity = (clean - clean.min()) / (np.ptp(clean) + 1e-9) + draw_log_uniform(rng, 0.0005, 0.5)
    if kind < 0.17:
        variance = intensity
    elif kind < 0.3 and len(shape) > 1:  # a camera's tone curve makes the variance vary mildly either way
        variance = intensity ** rng.uniform(-0.4, 0.4)
    if 0.15 < kind < 0.27:
        variance = variance * draw_variance_profile(rng, shape)
    variance = variance / variance.mean()
    noise = rng.standard_normal(shape, np.float32)
    if kind < 0.12:  # counts, whose distribution is skewed
        rate = variance * max(1 / std**2, 0.3) * draw_log_uniform(rng, 1, 5)
        counts = rng.poisson(rate)
        if rng.random() < 0.5:  # a photomultiplier gives each photon a random charge
            counts = 0.7 * rng.gamma(counts * 2.5, 1 / 2.5) + 0.3 * rate
        noise = standardize((counts - rate) / np.sqrt(rate) + 0.05 * noise / np.sqrt(rate))
        if rng.random() < 0.35:  # as they are after Anscombe's transform
            clean = 2 * np.sqrt(rate + 0.125)
            noise = 2 * np.sqrt(np.maximum(rate + noise * np.sqrt(rate), 0) + 0.375) - clean
            variance, std, noise = np.ones_like(variance), noise.std(), noise / noise.std()
    elif rng.random() < 0.04:
        noise = rng.standard_t(6, shape) / 1.5**0.5
    noise = std * np.sqrt(variance) * (filter_field(noise, power) if is_coloured else noise)
    x, power = np.float32(clean + noise), power * std**2 / (1 / variance).mean()
    has_foreground = not is_background and (not is_coloured or rises_above_noise(clean, power))

    if rng.random() < 0.15:
        step = std * draw_log_uniform(rng, 0.1, 2)
        x, power = step * np.round(x / step), power + step**2 / 12
    return Example(_damage(rng, x), variance, power, has_foreground, is_background)


def rises_above_noise(clean: np.ndarray, power: np.ndarray) -> bool:
    """Whether the signal stands out from the noise, as it is or smoothed."""
    squared_norm = sum(np.square(f) for f in list_frequencies(clean.shape))
    for width in (0, 3, 12):
        response = np.exp(-np.minimum(squared_norm * (2 * np.pi * width) ** 2, 30))
        values, std = filter_field(clean, response) if width else clean, np.sqrt(np.mean(power * response))
        if values.std() > 1.5 * std or np.ptp(values) > 6 * std:
            return True
    return False


def _damage(rng: Rng, x: np.ndarray) -> np.ndarray:
    """`x`, at times clipped, masked or with gaps."""
    if rng.random() < 0.15:
        low, high = rng.uniform(0, 0.3, 2) * (rng.random(2) < 0.6)
        x = np.clip(x, *np.quantile(x.ravel()[:: 1 + x.size // 4099], [low, 1 - high]))
    if rng.random() < 0.1:
        mask = draw_smooth_field(rng, x.shape, 3) > rng.uniform(-0.5, 1)
        x = np.where(mask, x.mean() - rng.uniform(0, 6) * x.std(), x)
    if rng.random() < 0.08:
        run = rng.choice([1, 1, 16])
        gaps = np.repeat(rng.random(x.size // run + 1) < draw_log_uniform(rng, 0.005, 0.4 / x.ndim), run)
        x = np.where(gaps[: x.size].reshape(x.shape), np.nan, x)
    return np.float32(x)
