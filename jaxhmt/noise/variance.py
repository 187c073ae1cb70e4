"""Two robust fits of the noise's variance to the finest blocks: as a line in the signal, and by position."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxhmt._utils.arrays import compute_local_mean
from jaxhmt.noise.blocks import Blocks, get_high_band_shape

STEP_COUNT = 8
LOCAL_RADIUS = {1: 16, 2: 8, 3: 2}  # of a local estimate, in blocks, by the number of space axes
GLOBAL_WEIGHT = 1e-3  # of the global mean in a local one, so that it is defined inside gaps
MIN_RELATIVE_VARIANCE = 0.02  # on a line, relative to its value at the reference

# An exact line leaves at most this fraction of the log-energy's variance. Its residuals have at most this
# multiple of the variance that Gaussian noise gives them, and all bands this log-energy over the high one.
MAX_UNEXPLAINED_FRACTION, MAX_SCATTER, MAX_LOG_COLOUR = 0.4, 2.0, 0.5
DARK_FRACTION = 0.05  # of the mean variance; the energies of darker blocks, with hardly a count, are erratic


class Line(NamedTuple):
    """`value + slope * (mean - reference)`, as a function of a block's mean."""

    value: Array
    slope: Array
    reference: Array

    def evaluate(self, mean: Array) -> Array:
        return jnp.maximum(
            self.value + self.slope * (mean - self.reference), MIN_RELATIVE_VARIANCE * self.value
        )


def fit_variance_line(blocks: Blocks) -> Line:
    """The variance of a photon detector, by iteratively reweighted least squares. It never falls."""

    def fit_line(values: Array, weights: Array) -> Line:
        weights = weights / weights.max() + 1e-20
        reference, value = (jnp.average(part, weights=weights) for part in (blocks.mean, values))
        centred = blocks.mean - reference
        slope = (weights * centred * values).sum() / ((weights * centred * centred).sum() + 1e-20)
        return Line(value, jnp.maximum(slope, 0), reference)

    def refine_line(_: Array, line: Line) -> Line:
        variance = line.evaluate(blocks.mean)
        values, weights = _reject_signal(blocks, variance)
        return fit_line(values, weights * jnp.square(variance.min() / variance) + 1e-30)

    # A fit to the logarithms starts below the edges, and above the darkest blocks.
    log_line = fit_line(jnp.log(blocks.high_energy), blocks.weight + 1e-30)
    value = jnp.exp(log_line.value)
    return lax.fori_loop(0, STEP_COUNT, refine_line, Line(value, value * log_line.slope, log_line.reference))


def is_line_exact(blocks: Blocks, line: Line) -> Bool[Array, ""]:
    """Whether white noise on this line explains the blocks' energies, and a constant variance does not."""
    variance, weights = line.evaluate(blocks.mean), blocks.weight + 1e-30
    floor = DARK_FRACTION * jnp.average(variance, weights=weights)
    log_energy, log_variance = jnp.log(blocks.high_energy + floor), jnp.log(variance + floor)
    # Texture would scatter the bright blocks' energies, or raise their lower bands.
    bright = weights * (variance > 4 * floor) + 1e-30
    total = jnp.average(jnp.square(log_energy - jnp.average(log_energy, weights=weights)), weights=weights)
    residuals = jnp.square(log_energy - log_variance)
    scatter = jnp.average(residuals, weights=bright) * get_high_band_shape(blocks.mean.ndim)
    colour = jnp.average(jnp.log(blocks.energies.mean(-1) + floor) - log_energy, weights=bright)
    is_explained = jnp.average(residuals, weights=weights) < MAX_UNEXPLAINED_FRACTION * total
    return is_explained & (scatter < MAX_SCATTER) & (colour < MAX_LOG_COLOUR)


def fit_local_variance(blocks: Blocks) -> Float[Array, "*grid"]:
    """A slowly varying variance, for each block."""
    ndim = blocks.mean.ndim

    def average_locally(values: Array, weights: Array) -> Array:
        sums = jnp.stack([weights * values, weights]) + 1e-30
        global_sums = sums.mean(range(1, sums.ndim), keepdims=True)
        sums = compute_local_mean(sums, LOCAL_RADIUS[ndim], ndim) + GLOBAL_WEIGHT * global_sums
        return sums[0] / sums[1]

    def refine_log_variance(step: Array, log_variance: Array) -> Array:
        # The first step takes a geometric mean, which starts the iteration below any edges.
        values, weights = _reject_signal(blocks, jnp.exp(log_variance))
        values = jnp.where(step == 0, jnp.log(blocks.high_energy), values)
        mean = average_locally(values, jnp.where(step == 0, blocks.weight, weights))
        return jnp.where(step == 0, mean, jnp.log(mean))

    return jnp.exp(lax.fori_loop(0, STEP_COUNT, refine_log_variance, jnp.zeros_like(blocks.mean)))


def _reject_signal(blocks: Blocks, variance: Array) -> tuple[Array, Array]:
    """Values, and weights that fall with the energy. In noise of this `variance`, it is their weighted mean.

    Weighting a gamma variable of shape `k` and mean `v` by `exp(-r e / v)` divides its mean by `1 + r / k`.
    """
    shape = get_high_band_shape(blocks.mean.ndim)
    rejection = 0.4 * shape**0.5
    weights = blocks.weight * jnp.exp(-rejection * blocks.high_energy / variance)
    return (1 + rejection / shape) * blocks.high_energy, weights
