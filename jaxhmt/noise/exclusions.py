"""The samples that say nothing of the noise: padding, gaps, constant regions and clipped values."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

# Sides of constant windows, by the number of space axes. The first is too large to be chance, even in
# coarsely quantized noise. The second is too large to be a flat spot that compression left.
CONSTANT_SIDE, MASKED_SIDE = {1: 8, 2: 3, 3: 3}, {1: 24, 2: 9, 3: 4}


class Exclusions(NamedTuple):
    """Three masks, shaped as the signal, and the energy below which blocks are all alike."""

    unusable: Bool[Array, "*space"]  # padding, gaps and small constant regions, which the white level omits
    masked: Bool[Array, "*space"]  # padding and large constant regions, whose borders are false edges
    altered: Bool[Array, "*space"]  # interpolated or clipped, which a block tolerates in small numbers
    min_energy: Float[Array, "..."]  # for each channel


def find_exclusions(
    x: Float[Array, "*space"], missing: Bool[Array, "*space"], is_inside: Bool[Array, "*space"]
) -> Exclusions:
    """The masks of one channel, whose `missing` samples are interpolated."""
    return Exclusions(
        unusable=missing | ~is_inside | find_constant_samples(x, CONSTANT_SIDE[x.ndim]),
        masked=~is_inside | find_constant_samples(x, MASKED_SIDE[x.ndim]),
        altered=missing | (x == x.max()) | (x == x.min()),
        # Compression flattens many blocks of an image, which would make its floor far lower than its noise.
        min_energy=jnp.square(estimate_quantization_step(x, missing)) / 12
        if x.ndim == 2
        else jnp.zeros((), x.dtype),
    )


def estimate_quantization_step(x: Float[Array, "*space"], missing: Bool[Array, "*space"]) -> Float[Array, ""]:
    """The smallest positive difference between known neighbours along the last axis, or else zero."""
    differences = jnp.abs(jnp.diff(jnp.where(missing, jnp.nan, x)))
    return jnp.nan_to_num(differences.min(where=differences > 0, initial=jnp.inf), posinf=0)


def find_constant_samples(x: Float[Array, "*space"], side: int) -> Bool[Array, "*space"]:
    """The samples in any constant window of this `side`."""

    def compute_running_max(values: Array, padding: tuple[int, int]) -> Array:
        for axis in np.eye(x.ndim, dtype=bool):
            window, widths = np.where(axis, side, 1).tolist(), [padding if on else (0, 0) for on in axis]
            values = lax.reduce_window(values, -np.inf, lax.max, window, (1,) * x.ndim, widths)
        return values

    padding = ((side - 1) // 2, side // 2)
    is_constant = compute_running_max(x, padding) == -compute_running_max(-x, padding)
    return compute_running_max(jnp.asarray(is_constant, x.dtype), (padding[1], padding[0])) > 0
