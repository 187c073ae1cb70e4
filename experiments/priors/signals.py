"""Training signals of the shipped prior: generated families, and rows of the training photographs."""

import numpy as np
from scipy import signal

from experiments.generators import signals
from experiments.generators.fields import (
    Shape,
    draw_log_uniform,
    draw_smooth_field,
    draw_weighted,
    filter_field,
    list_frequencies,
    standardize,
)

LENGTH = 1024
NOISE_RANGE = (0.02, 1.2)  # most signals have unit variance
STAGE_COUNT = 4


def draw_singularities(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Jumps, cusps and kinks, on one side or on both, over a smooth trend."""
    count = int(draw_log_uniform(rng, 1, 12))
    distance = np.linspace(0, 1, shape[0]) - rng.random((count, 1))
    exponents = rng.choice([0, 1, 2, rng.uniform(0.1, 1.5)], (count, 1))
    sides = np.where(distance > 0, 1, rng.choice([0, 1, -1], (count, 1)))
    parts = np.array([standardize(part) for part in sides * np.abs(distance) ** exponents])
    trend = (rng.random() < 0.7) * draw_log_uniform(rng, 0.2, 8) * draw_smooth_field(rng, shape, 4)
    return rng.normal(size=count) @ parts + trend


def draw_recording(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Irregular beats of a motif, as a sensor records them: on a drifting baseline, with noise of its own."""
    period = draw_log_uniform(rng, 40, min(shape[0] / 2, 600))
    intervals = period * np.exp(rng.normal(0, rng.uniform(0, 0.2), int(2 * shape[0] / period) + 3))
    beats = np.cumsum(intervals) - 2 * period
    phase = np.interp(np.arange(shape[0]), beats, np.arange(len(beats)))
    widths, centres = draw_log_uniform(rng, 0.006, 0.09, (7, 1)), rng.uniform(0.2, 0.8, (7, 1))
    centres[:3] = centres[0] + widths.min() * rng.normal(0, 2, (3, 1))  # one sharp complex
    widths[:3] = widths.min() * rng.uniform(1, 2, (3, 1))
    heights = rng.normal(size=(7, 1)) * rng.normal(1, rng.uniform(0, 0.2), (7, len(beats))) / widths**0.7
    values = (heights[:, phase.astype(int)] * np.exp(-(((phase % 1 - centres) / widths) ** 2))).sum(0)
    baseline = draw_log_uniform(rng, 0.05, 1.5) * signals.draw_background(rng, shape, is_steep=True)
    own_noise = draw_log_uniform(rng, 0.01, 0.15) * signals.draw_background(rng, shape)
    return standardize(values) + baseline + own_noise


def apply_whitening(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    """`values` as the prior receives them in autoregressive noise: through the filter that whitens it."""
    pole, (frequencies,) = rng.uniform(0.3, 0.95), list_frequencies((2 * len(values),))
    power = 1 + pole**2 - 2 * pole * np.cos(2 * np.pi * frequencies)
    return standardize(filter_field(np.r_[values, values[::-1]], power)[: len(values)])


def draw_signal(rng: np.random.Generator, length: int, photographs: list[np.ndarray]) -> np.ndarray:
    """One signal of unit variance."""
    families = {
        lambda rng, shape: signals.draw_foreground(rng, shape, photographs): 10,
        lambda rng, shape: signals.draw_voice(rng, shape, has_pauses=rng.random() < 0.5): 0.6,
        signals.draw_peaks: 1,
        signals.draw_pieces: 1,
        draw_singularities: 1.5,
        signals.draw_slow_oscillation: 1,
        signals.draw_background: 1,
        signals.draw_drift: 0.2,
        draw_recording: 2,
    }
    values = standardize(draw_weighted(rng, families)(rng, (length,)))
    if rng.random() < 0.1:  # a recording's own noise is part of its clean signal
        values = values + draw_log_uniform(rng, 0.005, 0.2) * signals.draw_background(rng, (length,))
    return apply_whitening(rng, values) if rng.random() < 0.15 else values


def draw_example(rng: np.random.Generator, photographs: list[np.ndarray]) -> np.ndarray:
    """`LENGTH` samples: part of a longer signal, or several shorter ones."""
    length = rng.choice([256, 512, 1024, 2048, 4096, 16384], p=[0.08, 0.14, 0.36, 0.2, 0.14, 0.08])
    values = np.concatenate([draw_signal(rng, length, photographs) for _ in range(-(-LENGTH // length))])
    contrast = draw_log_uniform(rng, 1, 100) if rng.random() < 0.05 else 1
    return np.float32(contrast * values[rng.integers(len(values) - LENGTH + 1) :][:LENGTH])


def draw_complex_example(rng: np.random.Generator, photographs: list[np.ndarray]) -> np.ndarray:
    """Resonances, as a spectrum or as they decay in time; or an analytic signal; or one with a carrier."""
    time, kind = np.linspace(0, 1, LENGTH), rng.integers(5)
    if kind < 2:
        count = int(draw_log_uniform(rng, 1, 40))
        phases = rng.choice([0, 1]) * rng.uniform(0, 7, count) + rng.uniform(0, 7)
        amplitudes = draw_log_uniform(rng, 0.05, 1, count) * np.exp(1j * phases)
        widths = draw_log_uniform(rng, 1e-3, 2e-2) * draw_log_uniform(rng, 0.5, 2, (count, 1))
        values = amplitudes @ (1 / (1 + 1j * (time - rng.random((count, 1))) / widths))
        return np.fft.ifft(np.fft.ifftshift(values)) if rng.random() < 0.3 else values
    values = draw_example(rng, photographs)
    if kind == 2:
        return signal.hilbert(np.r_[values, values[::-1]])[:LENGTH] * np.exp(1j * rng.uniform(0, 7))
    phase = draw_log_uniform(rng, 0.3, 30) * draw_smooth_field(rng, (LENGTH,), 3)
    return (values - rng.choice([0, 1]) * values.min()) * np.exp(1j * phase)


def draw_channels(rng: np.random.Generator, photographs: list[np.ndarray]) -> np.ndarray:
    """The two parts of a complex signal; or sensors that see shared sources, or unrelated ones."""
    count, kind = rng.choice([2, 3], p=[0.3, 0.7]), rng.random()
    if kind < 0.4:
        values = draw_complex_example(rng, photographs)
        channels = np.array([values.real, values.imag]) / (values.std() + 1e-3 * abs(values).max() + 1e-9)
    elif kind < 0.55:  # the same events, with other amplitudes in each channel
        edges = np.sort(rng.integers(LENGTH, size=int(draw_log_uniform(rng, 3, 30))))
        labels = np.searchsorted(edges, np.arange(LENGTH))
        steps = rng.normal(size=(count, len(edges) + 1))[:, labels]
        decay = np.exp(-1 / draw_log_uniform(rng, 2, 3000))
        channels = signal.lfilter([1], [1, -decay], np.diff(steps, prepend=steps[:, :1]))
        channels = channels / (channels.std() + 1e-9)
    elif kind < 0.8:  # each sensor has a delay, a response and a gain of its own
        sources, channels = [draw_example(rng, photographs) for _ in range(rng.integers(1, 3))], []
        for _ in range(count):
            taps = rng.normal(size=(len(sources), rng.choice([1, 3, 12])))
            padded = np.pad(sources, ((0, 0), (taps.shape[1] - 1, 0)), "edge")
            channels.append(standardize(signal.fftconvolve(padded, taps, "valid", 1).sum(0)))
        channels = np.array(channels) * draw_log_uniform(rng, 0.2, 1.5, (count, 1))
    else:
        channels = np.array([draw_example(rng, photographs) for _ in range(count)])
        channels = channels * draw_log_uniform(rng, 0.2, 1.5, (count, 1))
    return np.float32(channels.T)


def build_training_set(photographs: list[np.ndarray], count: int = 60_000) -> list[np.ndarray]:
    """Signals as `(samples, channels)`."""
    rng = np.random.default_rng(0)
    return [
        draw_channels(rng, photographs) if rng.random() < 0.3 else draw_example(rng, photographs)[:, None]
        for _ in range(count)
    ]
