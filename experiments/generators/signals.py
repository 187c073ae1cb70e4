"""Random clean signals. None is a standard test signal, and all photographs are training images."""

import numpy as np
from PIL import Image
from scipy import ndimage, signal, special

from experiments.generators.fields import (
    Shape,
    draw_field,
    draw_frequency_norm,
    draw_log_uniform,
    draw_smooth_field,
    standardize,
)

type Rng = np.random.Generator


def draw_background(rng: Rng, shape: Shape, is_steep: bool = False) -> np.ndarray:
    """A Gaussian signal with no foreground: a power law, an autoregression, a blur, or rhythms on one."""
    f = draw_frequency_norm(rng, shape)
    f = np.sin(np.pi * np.minimum(f, 0.5)) / np.pi if len(shape) == 1 and rng.random() < 0.5 else f
    kind, cut_off = 0 if is_steep else rng.integers(4), draw_log_uniform(rng, 0.004 * len(shape) ** 2, 0.4)
    if kind == 0:
        power = (f + 0.5 / max(shape)) ** -(rng.uniform(1.6 if is_steep else 0.5, 3.5) + len(shape) - 1)
    elif kind == 1:
        power = np.exp(-np.minimum((f / cut_off) ** 2, 30))
    else:
        power = (1 + (f / cut_off) ** 2) ** -(1 if rng.random() < 0.5 else rng.uniform(0.5, 3))
    for _ in range(rng.choice([0, 1, 2, 3], p=[0.5, 0.25, 0.15, 0.1])):
        centre = draw_log_uniform(rng, 0.01, 0.4)
        width = centre * draw_log_uniform(rng, 0.01, 0.4)
        power = power * (
            1 + draw_log_uniform(rng, 2, 100) / (1 + ((f - centre) / width) ** 2) ** rng.integers(1, 3)
        )
    field = draw_field(rng, shape, power)
    if rng.random() < 0.4:  # real rhythms and textures wax and wane, but never stop
        field *= np.exp(rng.uniform(0, 0.35) * draw_smooth_field(rng, shape, max(shape) / 100))
    if not is_steep and rng.random() < 0.2:  # a rhythm or a drift that waxes and wanes by itself
        other = draw_background(rng, shape, is_steep=True) * draw_log_uniform(rng, 0.3, 2)
        field = field * np.exp(rng.uniform(0, 0.6) * draw_smooth_field(rng, shape, max(shape) / 100)) + other
    if len(shape) == 1 and rng.random() < 0.1:  # mains hum
        field = field + draw_log_uniform(rng, 0.03, 0.5) * np.cos(rng.uniform(0.2, 3) * np.arange(shape[0]))
    return standardize(field)


def draw_drift(rng: Rng, shape: Shape) -> np.ndarray:
    """A signal whose increments are stationary. Its trend resembles a smooth foreground."""
    increments = signal.lfilter(
        [1], [1, -rng.uniform(-0.3, 0.6) * (rng.random() < 0.5)], rng.normal(size=shape)
    )
    return standardize(
        signal.lfilter([1], [1, -rng.choice([1, 1, 1 - draw_log_uniform(rng, 0.002, 0.05)])], increments)
    )


def draw_slow_oscillation(rng: Rng, shape: Shape) -> np.ndarray:
    """A smooth foreground: one oscillation whose frequency and amplitude wander."""
    log_frequency = np.log(draw_log_uniform(rng, 1.5 / shape[0], 0.03)) + rng.uniform(
        0, 1.3
    ) * draw_smooth_field(rng, shape, 1.5)
    envelope = np.exp(rng.uniform(0, 0.7) * draw_smooth_field(rng, shape, 2))
    return standardize(envelope * np.cos(2 * np.pi * np.cumsum(np.exp(log_frequency)) + rng.uniform(0, 7)))


def draw_peaks(rng: Rng, shape: Shape) -> np.ndarray:
    """Spectral lines, cells or stars."""
    if len(shape) > 1:
        impulses = np.zeros(shape, np.float32)
        count = int(draw_log_uniform(rng, 2, impulses.size / 100))
        impulses.flat[rng.integers(impulses.size, size=count)] = draw_log_uniform(rng, 0.2, 1, count)
        return ndimage.gaussian_filter(impulses, draw_log_uniform(rng, 0.7, 5)) ** rng.uniform(0.5, 1)
    length, kind = shape[0], rng.integers(4)
    count, width = int(draw_log_uniform(rng, 1, min(length / 16, 60))), draw_log_uniform(rng, 1, length / 25)
    u = np.float32(np.arange(length) - rng.uniform(0, length, (count, 1)))
    u /= width * draw_log_uniform(rng, 0.5, 2, count)[:, None]
    if kind == 3:  # ringing transients
        peaks = (u > 0) * np.exp(-abs(u) / 3) * np.cos(u * draw_log_uniform(rng, 0.1, 6))
    else:
        peaks = (np.exp(-u * u), 1 / (1 + u * u), (1 + abs(u)) ** -rng.uniform(1, 5))[kind]
    return draw_log_uniform(rng, 0.1, 1, count) @ peaks


def draw_pieces(rng: Rng, shape: Shape) -> np.ndarray:
    """Constant or smooth regions with sharp borders."""
    if len(shape) == 1:
        count = int(draw_log_uniform(rng, 1, shape[0] / 30))
        labels = np.searchsorted(np.sort(rng.uniform(0, shape[0], count)), np.arange(shape[0]))
    else:
        fields = [
            draw_smooth_field(rng, shape, max(shape) / 16) > rng.normal() for _ in range(rng.integers(1, 4))
        ]
        labels = sum(field.astype(int) << index for index, field in enumerate(fields))
    values = rng.normal(size=labels.max() + 1)[labels]
    if rng.random() < 0.6:
        slopes = rng.normal(1, rng.uniform(0, 1), labels.max() + 1)[labels]
        values = values + draw_log_uniform(rng, 0.1, 5) * slopes * draw_smooth_field(rng, shape, 4)
    return ndimage.gaussian_filter(values, draw_log_uniform(rng, 0.4, 3)) if rng.random() < 0.4 else values


def draw_pattern(rng: Rng, shape: Shape) -> np.ndarray:
    """A repeated motif: heartbeats, a grid or a regular texture."""
    if len(shape) == 1:
        period = draw_log_uniform(rng, 20, min(shape[0] / 2, 800))
        phase = (np.arange(shape[0]) / period + rng.uniform(0, 0.1) * draw_smooth_field(rng, shape, 20)) % 1
        widths, centres = draw_log_uniform(rng, 0.005, 0.1, 6)[:, None], rng.uniform(0.2, 0.8, (6, 1))
        return rng.normal(size=6) / widths[:, 0] ** 0.5 @ np.exp(-(((phase - centres) / widths) ** 2))
    periods = draw_log_uniform(rng, 3, 40, len(shape)).astype(int)
    motif = ndimage.gaussian_filter(rng.normal(size=periods), draw_log_uniform(rng, 0.2, 5), mode="wrap")
    motif = standardize(motif) > rng.normal(0, 0.6) if rng.random() < 0.5 else motif
    return np.float32(
        motif[np.ix_(*(np.arange(n) % period for n, period in zip(shape, periods, strict=True)))]
    )


def draw_chirps(rng: Rng, shape: Shape) -> np.ndarray:
    """Tones and sweeps."""
    time, total = np.linspace(0, 1, shape[0]), 0
    for _ in range(rng.choice([1, 1, 1, 2, 3, 5])):
        start, stop = rng.uniform(0, 0.55, 2) if rng.random() < 0.5 else draw_log_uniform(rng, 0.001, 1, 2)
        stop, exponent = start if rng.random() < 0.25 else stop, rng.choice([-1, -0.5, 0.5, 1])
        frequency = (start**exponent + (stop**exponent - start**exponent) * time) ** (1 / exponent)
        envelope = np.exp(rng.uniform(0, 0.7) * draw_smooth_field(rng, shape, 2))
        total += rng.uniform(0.3, 1) * envelope * np.cos(2 * np.pi * np.cumsum(frequency) + rng.uniform(0, 7))
    return total


def draw_voice(rng: Rng, shape: Shape, has_pauses: bool = True) -> np.ndarray:
    """Pulses and breath through resonances. Without pauses, the voice only changes in loudness."""
    length, syllable, total = shape[0], draw_log_uniform(rng, 400, 6000), 0
    pitch = draw_log_uniform(rng, 0.003, 0.03) * np.exp(0.06 * draw_smooth_field(rng, shape, length / 2000))
    phase = np.cumsum(pitch * (1 + draw_log_uniform(rng, 0.01, 0.4) * rng.normal(size=length)))
    pulses = standardize(np.diff(np.floor(phase), prepend=0) * rng.normal(1, rng.uniform(0, 0.15), length))
    for is_voiced in (True, *(rng.random(rng.integers(4)) < 0.6)):
        source = is_voiced * pulses + draw_log_uniform(rng, 0.01, 0.6) * rng.normal(size=length)
        centres = np.r_[rng.uniform(0.01, 0.05, int(is_voiced)), rng.uniform(0.05, 0.45, rng.integers(4))]
        poles = np.exp(2j * np.pi * centres - np.pi * draw_log_uniform(rng, 0.003, 0.04, len(centres)))
        poles = np.r_[poles, poles.conj(), rng.uniform(0, 0.97, rng.integers(2 + is_voiced))]
        sound = standardize(signal.lfilter([1], np.atleast_1d(np.poly(poles).real), source))
        activity = draw_smooth_field(rng, shape, length / syllable)
        steepness = draw_log_uniform(rng, 1, 20) if has_pauses else rng.uniform(0, 1.5)
        envelope = special.expit(steepness * (activity - rng.uniform(-0.7, 0.8)))
        total += draw_log_uniform(rng, *((0.2, 1) if is_voiced else (0.003, 1))) * envelope * sound
    return standardize(total)


def draw_textured_regions(rng: Rng, shape: Shape) -> np.ndarray:
    """Objects with a texture of their own, on a flat background."""
    envelope = special.expit(
        draw_log_uniform(rng, 2, 30) * (draw_smooth_field(rng, shape, 6) - rng.uniform(-1, 1))
    )
    return envelope * (draw_background(rng, shape) + rng.choice([0, rng.uniform(0, 6)]))


def crop_photograph(rng: Rng, shape: Shape, photographs: list[np.ndarray]) -> np.ndarray:
    """`(*shape, 3)`: a crop; for a signal, consecutive rows; for a volume, a drifting crop."""
    photograph = photographs[rng.integers(len(photographs))]
    photograph = photograph.swapaxes(0, 1) if rng.random() < 0.5 else photograph
    if len(shape) == 1:
        rows = np.concatenate([photograph[::8], photograph[::8, ::-1]], 1).reshape(-1, 3)
        return rows[(rng.integers(len(rows)) + np.arange(shape[0])) % len(rows)]
    zoom = draw_log_uniform(rng, 1, 5) if len(shape) == 2 and rng.random() < 0.5 else 1  # as a camera sees it
    depth, sides = (1, *shape)[-3], np.ceil(np.array(shape[-2:]) / zoom).astype(int)
    corner = rng.integers(np.maximum(photograph.shape[:2] - sides, 1))
    drift = np.cumsum(rng.normal(rng.normal(0, 0.5, 2), rng.uniform(0, 1), (depth, 2)), 0).astype(int)

    def reflect(start: int, length: int, size: int) -> np.ndarray:
        return size - 1 - abs((start + np.arange(length)) % (2 * size - 2) - size + 1)

    slices = [
        photograph[np.ix_(*map(reflect, start, sides, photograph.shape[:2], strict=True))]
        for start in corner + drift
    ]
    if zoom > 1:
        planes = [Image.fromarray(plane) for plane in np.moveaxis(slices[0], -1, 0)]
        return np.stack([plane.resize(shape[::-1], Image.Resampling.BICUBIC) for plane in planes], -1)
    return np.reshape(slices, (*shape, 3))


def draw_photograph(rng: Rng, shape: Shape, photographs: list[np.ndarray]) -> np.ndarray:
    """The luminance of a crop, or at times a chrominance."""
    crop = crop_photograph(rng, shape, photographs) @ np.float32(
        [1, 1, 1] if rng.random() < 0.75 else [1, 0, -1]
    )
    return ndimage.gaussian_filter(crop, rng.uniform(0.4, 2)) if rng.random() < 0.3 else crop


def draw_foreground(rng: Rng, shape: Shape, photographs: list[np.ndarray]) -> np.ndarray:
    """A signal that comes and goes, with unit variance."""
    families = {
        draw_peaks: 2,
        draw_pieces: 2,
        draw_pattern: 1,
        draw_textured_regions: 1,
        lambda rng, shape: draw_smooth_field(rng, shape, max(2, max(shape) / 200)): 0.4,
        lambda rng, shape: draw_photograph(rng, shape, photographs): (0.6, 10, 2)[len(shape) - 1],
    }
    if len(shape) == 1:
        families |= {draw_chirps: 2, draw_voice: 1.5}
    weights = np.array(list(families.values()))
    draws = rng.choice(len(families), 1 + (rng.random() < 0.25), p=weights / weights.sum())
    parts = [standardize(list(families)[index](rng, shape)) for index in draws]
    if rng.random() < 0.2:
        parts.append(draw_smooth_field(rng, shape, 3))
    if rng.random() < 0.1:
        parts.append(draw_background(rng, shape, is_steep=True))
    return standardize(parts[0] + sum(draw_log_uniform(rng, 0.1, 2) * part for part in parts[1:]))
