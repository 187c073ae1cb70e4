"""A colour scene as a camera stores it: with grain, blotches of colour, 8 bits, and mostly as JPEG."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from experiments.generators.fields import Shape, draw_field, draw_frequency_norm, draw_log_uniform
from experiments.generators.signals import Rng, crop_photograph, draw_foreground

OPPONENT_COLOURS = np.float32([[1, 1, 1], [1, 0, -1], [0.58, -1.15, 0.58]])


def take_photograph(rng: Rng, shape: Shape, photographs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The stored image and the clean one, as `(3, *shape)` from 0 to 255."""
    if rng.random() < 0.8:
        clean = ndimage.gaussian_filter(
            crop_photograph(rng, shape, photographs), rng.uniform(0, 1), axes=(0, 1)
        )
    else:
        scene = rng.uniform(50, 180) + draw_log_uniform(rng, 5, 50) * draw_foreground(rng, shape, photographs)
        clean = scene[..., None] * rng.uniform(0.4, 1.1, 3)
    clean, frequencies = np.clip(clean, 0, 255), draw_frequency_norm(rng, shape, 0.05)

    def draw_noise(cut_off: float) -> np.ndarray:
        power = (frequencies + 0.01) ** -rng.uniform(0, 1) / (
            1 + (frequencies / cut_off) ** rng.uniform(2.5, 8)
        )
        return draw_field(rng, shape, power)

    std, colour_cut_off = draw_log_uniform(rng, 1, 14), draw_log_uniform(rng, 0.04, 0.3)
    fields = [
        draw_noise(draw_log_uniform(rng, 0.1, 0.6)),
        draw_noise(colour_cut_off),
        draw_noise(colour_cut_off),
    ]
    noise = np.stack(fields, -1) * std * np.r_[1, [draw_log_uniform(rng, 0.15, 1.1)] * 2] @ OPPONENT_COLOURS
    brightness = clean.mean(-1, keepdims=True) + 20
    noisy = clean + noise * (brightness / brightness.mean()) ** rng.uniform(-0.4, 0.3)
    image = Image.fromarray(np.uint8(np.clip(np.round(noisy), 0, 255)))
    if rng.random() < 0.85:
        image.save(
            file := io.BytesIO(),
            "JPEG",
            quality=int(rng.uniform(60, 98)),
            subsampling=int(rng.choice([0, 1, 2, 2])),
        )
        image = Image.open(file)
    return np.moveaxis(np.float32(image), -1, 0), np.moveaxis(np.float32(clean), -1, 0)
