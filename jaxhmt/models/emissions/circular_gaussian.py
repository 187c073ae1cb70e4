"""The emission of complex coefficients: the real and the imaginary part share a state and a variance."""

from math import log, pi
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxhmt.models.emissions.family import register_emission


class CircularGaussian(NamedTuple):
    """Complex Gaussians of zero mean and uniform phase. Each variance is that of the real part.

    A model sees a complex coefficient as two features: its real and its imaginary part.
    """

    variances: Float[Array, "*rows states"]


def _compute_relative_power(emission: CircularGaussian, w: Array) -> Array:
    """The mean square of the two parts, in units of the variance."""
    inverse_std = lax.rsqrt(emission.variances)
    return (jnp.square(w[..., 0] * inverse_std) + jnp.square(w[..., 1] * inverse_std)) / 2


def _draw_values(emission: CircularGaussian, key: Array, shape: tuple[int, ...]) -> Array:
    return jnp.sqrt(emission.variances)[..., None] * jax.random.normal(
        key, (*shape, 2), emission.variances.dtype
    )


def _compute_moments(emission: CircularGaussian) -> tuple[Array, Array]:
    variances = jnp.stack([emission.variances] * 2, -1)
    return jnp.zeros_like(variances), variances


register_emission(
    CircularGaussian,
    tag="CircularGaussian",
    log_density=lambda e, w: -(jnp.log(e.variances) + log(2 * pi)) - _compute_relative_power(e, w),
    statistics=lambda emission, w, expect: expect(_compute_relative_power(emission, w)),
    maximize=lambda emission, power, _: CircularGaussian(emission.variances * power),
    draw=_draw_values,
    moments=_compute_moments,
    divergence=lambda p, q: p.variances / q.variances - 1 + jnp.log(q.variances / p.variances),
    pseudo_statistics=lambda emission, centre: centre.variances / emission.variances,
    add_variance=lambda emission, amount: CircularGaussian(emission.variances + amount),
    estimate=lambda clean, noisy, w: (clean.variances / noisy.variances)[..., None] * w,
    floored=lambda emission, floor: CircularGaussian(jnp.maximum(emission.variances, floor)),
    to_free=lambda emission: CircularGaussian(jnp.log(emission.variances)),
    from_free=lambda emission: CircularGaussian(jnp.exp(emission.variances)),
)
