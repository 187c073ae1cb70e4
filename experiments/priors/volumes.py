"""Training volumes of the shipped prior. All are generated, or are drifting crops of photographs."""

import numpy as np
from scipy import ndimage

from experiments.generators import signals
from experiments.generators.fields import draw_field, draw_frequency_norm, draw_log_uniform, standardize

NOISE_RANGE = (0.04, 1.5)  # the volumes have unit variance
STAGE_COUNT = 3
SHAPE = (32, 32, 32)


def draw_blobs(rng: np.random.Generator, scale: float, anisotropy: np.ndarray) -> np.ndarray:
    return standardize(ndimage.gaussian_filter(rng.normal(size=SHAPE), scale * anisotropy, mode="wrap"))


def draw_tissue(rng: np.random.Generator) -> np.ndarray:
    """Folded layers of a few intensities, with texture, vessels and a background; slices may be thick."""
    anisotropy = np.array([1 / draw_log_uniform(rng, 1, 4) if rng.random() < 0.4 else 1, 1, 1])
    volume = np.zeros(SHAPE)
    for _ in range(rng.integers(1, 4)):
        scale = draw_log_uniform(rng, 1.5, 9)
        depth = draw_blobs(rng, scale, anisotropy) + rng.uniform(0, 0.3) * draw_blobs(
            rng, scale / 3, anisotropy
        )
        knots = np.sort(rng.normal(0.3, 0.9, rng.integers(1, 5)))
        layers = np.r_[0, rng.normal(size=len(knots))][np.searchsorted(knots, depth)]
        volume = np.where(layers != 0, layers + volume * rng.uniform(0, 0.5), volume)
    if rng.random() < 0.4:  # two level sets intersect in curves
        distance = sum(draw_blobs(rng, rng.uniform(3, 7), anisotropy) ** 2 for _ in range(2))
        volume += rng.normal(0, 2) * np.exp(-distance / rng.uniform(0.005, 0.05))
    texture = draw_field(rng, SHAPE, (draw_frequency_norm(rng, SHAPE) + 0.02) ** -rng.uniform(2, 5))
    volume += draw_log_uniform(rng, 0.02, 0.5) * texture * (1 if rng.random() < 0.5 else volume != 0)
    return ndimage.gaussian_filter(volume, draw_log_uniform(rng, 0.4, 1.6) * anisotropy)


def build_training_set(photographs: list[np.ndarray], count: int = 3000) -> list[np.ndarray]:
    """Volumes as `(slices, rows, columns, 1)`."""
    rng = np.random.default_rng(0)
    volumes = (
        draw_tissue(rng) if rng.random() < 0.55 else signals.draw_foreground(rng, SHAPE, photographs)
        for _ in range(count)
    )
    return [standardize(volume)[..., None] for volume in volumes]
