"""The paper's emission: a Gaussian for each state."""

from math import log, pi
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxhmt.models.emissions.family import Expect, register_emission


class Gaussian(NamedTuple):
    """Scalar Gaussians. With no `means`, they are fixed at zero."""

    variances: Float[Array, "*rows states"]
    means: Float[Array, "*rows states"] | None = None


class Moments(NamedTuple):
    """Of the coefficient, standardized by the old parameters: so nothing overflows, and nothing cancels."""

    first: Array | None
    second: Array


def get_means(emission: Gaussian) -> Array:
    """The means, also where they are fixed at zero."""
    return jnp.zeros_like(emission.variances) if emission.means is None else emission.means


def standardize(emission: Gaussian, w: Array) -> Array:
    """`w` in standard deviations from the mean."""
    return (w if emission.means is None else w - emission.means) * lax.rsqrt(emission.variances)


def maximize_moments(
    emission: Gaussian, moments: Moments, frozen: frozenset[str], weight: Array | float = 1
) -> Gaussian:
    """Equations 28 and 29, for moments of total `weight`."""
    if moments.first is None or "means" in frozen:
        return emission._replace(variances=emission.variances * moments.second)
    shift = moments.first / weight
    variance_ratio = moments.second - shift * moments.first
    # What rounding leaves of that difference is noise; the next step, about the new mean, is exact.
    variance_ratio = jnp.maximum(variance_ratio, 8 * jnp.finfo(variance_ratio.dtype).eps * moments.second)
    return Gaussian(
        emission.variances * variance_ratio, get_means(emission) + shift * jnp.sqrt(emission.variances)
    )


def _compute_log_density(emission: Gaussian, w: Array) -> Array:
    """Equation 25, for each component of the mixture in equation 4."""
    return -0.5 * (jnp.log(emission.variances) + log(2 * pi)) - 0.5 * jnp.square(standardize(emission, w))


def _sum_statistics(emission: Gaussian, w: Array, expect: Expect) -> Moments:
    z = standardize(emission, w)
    return Moments(None if emission.means is None else expect(z), expect(z * z))


def _compute_pseudo_statistics(emission: Gaussian, centre: Gaussian) -> Moments:
    z = standardize(emission, get_means(centre))
    return Moments(None if emission.means is None else z, z * z + centre.variances / emission.variances)


def _compute_divergence(p: Gaussian, q: Gaussian) -> Array:
    return 0.5 * (_compute_pseudo_statistics(q, p).second - 1 + jnp.log(q.variances / p.variances))


def _draw_values(emission: Gaussian, key: Array, shape: tuple[int, ...]) -> Array:
    noise = jax.random.normal(key, shape, emission.variances.dtype)
    return get_means(emission) + jnp.sqrt(emission.variances) * noise


def _estimate_clean(clean: Gaussian, noisy: Gaussian, w: Array) -> Array:
    """Equation 10."""
    gain = clean.variances / noisy.variances
    return gain * w if clean.means is None else clean.means + gain * (w - clean.means)


register_emission(
    Gaussian,
    tag="Gaussian",
    log_density=_compute_log_density,
    statistics=_sum_statistics,
    maximize=maximize_moments,
    draw=_draw_values,
    moments=lambda emission: (get_means(emission), emission.variances),
    divergence=_compute_divergence,
    pseudo_statistics=_compute_pseudo_statistics,
    add_variance=lambda emission, amount: emission._replace(variances=emission.variances + amount),
    estimate=_estimate_clean,
    floored=lambda emission, floor: emission._replace(variances=jnp.maximum(emission.variances, floor)),
    to_free=lambda emission: emission._replace(variances=jnp.log(emission.variances)),
    from_free=lambda emission: emission._replace(variances=jnp.exp(emission.variances)),
)
