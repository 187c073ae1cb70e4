"""The amount and the scale of a data set, which tolerances and floors are relative to."""

from math import prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxhmt._utils.arrays import append_axes
from jaxhmt.models.layout import Layout
from jaxhmt.wavelets.pyramid import Pyramid

# With more nonzero details than this, no state can collapse. With fewer, the zeros belong to a sparse signal,
# and the others are its edges.
MAX_NONZERO_FRACTION, MIN_NONZERO_FRACTION, MIN_NONZERO_COUNT = 0.99, 0.1, 16


class DataScale(NamedTuple):
    """What floors and tolerances need of a data set. Those of two data sets add."""

    coefficient_count: Float[Array, ""]
    floor_sum: Float[Array, ""]  # the relative floor, times `coefficient_count`
    peak_sum: Float[Array, ""]  # the largest magnitude, or a sum of several
    quantization_sum: Float[Array, ""] | float = 0.0  # its variance, times `coefficient_count`


def get_relative_floor(dtype: DTypeLike) -> float:
    """The least variance over the data's mean square, just above rounding: 1e-12, or 1e-24 in float64."""
    return 1e-12 if dtype == jnp.float32 else 1e-24


def count_coefficients(coeffs: Pyramid, weights: Float[Array, "*batch"] | None = None) -> Float[Array, ""]:
    """The weighted number of observed details; if undecimated, the mean number in one shift."""
    dtype, batch, depth = coeffs.details[0].dtype, coeffs.batch_shape, len(coeffs.details)
    count = 0
    for level in range(depth):
        nodes = coeffs.get_node_shape(level)
        observed = (
            prod(nodes[len(batch) :])
            if coeffs.mask is None
            else coeffs.mask[level].sum(range(len(batch), len(nodes)), dtype)
        )
        count += observed * (1.0 if coeffs.decimated else 2.0 ** ((level - depth) * coeffs.ndim))
    counts = jnp.full(batch, count * (coeffs.features or 1), dtype)
    return (counts if weights is None else counts * weights).sum()


def measure_scale(layout: Layout, weights: Float[Array, "*batch"] | None = None) -> DataScale:
    """The amount and the scale of the details."""
    coeffs, scaled_energy, peak = layout.coeffs, 0, 0.0
    for nodes in layout.nodes:
        peak = jnp.maximum(peak, jnp.abs(nodes.values).max())
        values = lax.stop_gradient(nodes.values) * get_relative_floor(nodes.values.dtype) ** 0.5
        if not coeffs.decimated:
            shift_fractions = 2.0 ** (-coeffs.ndim * jnp.arange(len(values), 0, -1, dtype=values.dtype))
            values *= append_axes(jnp.sqrt(shift_fractions), values)
        scaled_energy += jnp.square(values).sum((0, *range(2, values.ndim)))
    floor_sum = jnp.sum(scaled_energy if weights is None else scaled_energy * weights.ravel())
    count = count_coefficients(coeffs, weights)
    step = _estimate_quantization_step(coeffs, weights, 10 * jnp.sqrt(floor_sum / count))
    return lax.stop_gradient(DataScale(count, floor_sum, jnp.asarray(peak), count * step**2 / 12))


def compute_variance_floor(scale: DataScale) -> Float[Array, ""]:
    """The least variance that fitting allows: the relative floor, or the quantization's if that is larger.

    It is NaN, so that the fit fails, with nothing observed or with data too small to have a variance.
    """
    minimum = 1e4 * float(jnp.finfo(scale.floor_sum.dtype).tiny)  # all-zero data has no scale of its own
    floor = jnp.maximum(
        jnp.maximum(scale.floor_sum, scale.quantization_sum) / scale.coefficient_count, minimum
    )
    return jnp.where((scale.peak_sum > 0) & (scale.peak_sum < 1e3 * minimum**0.5), jnp.nan, floor)


def _estimate_quantization_step(
    coeffs: Pyramid, weights: Float[Array, "*batch"] | None, zero_threshold: Float[Array, ""]
) -> Float[Array, ""]:
    """The step that the samples were rounded to, where the finest details show one; otherwise zero.

    Rounded samples have flat regions, whose details are zero, and a state would collapse onto those. Haar
    details are multiples of the step, so the smallest nonzero one gives it. Longer filters hide the step, and
    the nonzero details' power mean with exponent -1/2 stands in for it. That is 0.1 to 2.2 steps in 8-bit
    photographs, and it follows the quietest part of data that mix scales, whose variances stay free.
    """
    magnitudes = jnp.abs(lax.stop_gradient(coeffs.details[-1]))
    is_used = jnp.ones(magnitudes.shape, bool)
    for condition in (coeffs.mask[-1] if coeffs.mask else None, None if weights is None else weights > 0):
        is_used = is_used if condition is None else is_used & append_axes(condition, magnitudes)
    is_nonzero = is_used & (magnitudes > zero_threshold)
    inverse_roots = jnp.where(is_nonzero, lax.rsqrt(magnitudes), 0)
    # One reduction of four arrays compiles to fewer kernels than four reductions.
    *counts, total, largest = lax.reduce(
        (is_used.astype(jnp.int32), is_nonzero.astype(jnp.int32), inverse_roots, inverse_roots),
        (*np.zeros(2, np.int32), *np.zeros(2, magnitudes.dtype)),
        lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2], lax.max(a[3], b[3])),
        range(magnitudes.ndim),
    )
    count, nonzero_count = (value.astype(magnitudes.dtype) for value in counts)
    haar_step, power_mean = 2 ** (coeffs.ndim / 2) / largest**2, (nonzero_count / total) ** 2
    has_enough = nonzero_count >= jnp.maximum(MIN_NONZERO_FRACTION * count, MIN_NONZERO_COUNT)
    step = jnp.where(haar_step > power_mean / 32, haar_step, power_mean)
    return jnp.where(has_enough & (nonzero_count <= MAX_NONZERO_FRACTION * count), step, 0)
