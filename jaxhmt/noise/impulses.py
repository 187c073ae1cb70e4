"""Isolated impulses, such as cosmic rays, hot pixels and salt-and-pepper noise, from the signal alone."""

from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxhmt._utils import xla
from jaxhmt._utils.normalization import estimate_normalization

MAX_WIDTH, SIDE_LENGTH = 3, 4  # in 1-D: of an impulse, and of the samples fitted on each side of it
MIN_RUN_SCORE, MIN_CLUSTER_SCORE = 4.2, 3.6  # in local standard deviations; in 1-D, and in 2-D or 3-D
MIN_SHARPNESS = 4.5  # an impulse's height over the variation next to it, which is large at a smooth peak
MIN_CLUSTER_SHARPNESS = 7.0  # for several samples, which resemble a spot centred between them
TRIM_SCORE, TRIM_STEP_COUNT = 3.2, 5
STD_PER_MEAN, STD_PER_MEDIAN = 1.26, 1.55  # for the magnitudes of residuals in Gaussian noise
QUANTIZATION_MARGIN = 3  # in quantization steps; it also covers the tail of low Poisson counts
SCALE_RADIUS = {1: 32, 2: 3, 3: 2}  # of a local standard deviation, by the number of axes
MEAN_RADIUS = {1: 5, 2: 2, 3: 1}  # of the mean that a sample at the minimum or maximum is compared with
# Salt noise is present if this many isolated maxima have this score. Then MIN_SALT_SCORE applies to all.
MIN_SALT_COUNT, MIN_SALT_DENSITY, CERTAIN_SALT_SCORE, MIN_SALT_SCORE = 3, 3e-4, 4.0, 1.5
MIN_CLIPPED_LENGTH = {1: 5, 2: 7, 3: 7}  # of a run of maxima along an axis that is not salt noise


def find_impulses(x: Float[Array, "*space"]) -> Bool[Array, "*space"]:
    """The impulses of either sign in one channel with 1 to 3 axes. Non-finite samples count as missing."""
    x = jnp.where(jnp.isfinite(x), lax.stop_gradient(x), jnp.nan)
    x = xla.materialize(estimate_normalization(x).apply(x))
    differences = [jnp.abs(jnp.diff(x, axis=axis)) for axis in range(x.ndim)]
    step = reduce(jnp.minimum, (jnp.where(d > 0, d, jnp.inf).min() for d in differences))
    margin = QUANTIZATION_MARGIN * (step + 8 * jnp.finfo(x.dtype).eps)
    is_extreme = (x == jnp.nanmin(x)) | (x == jnp.nanmax(x))  # perhaps clipped, so in no standard deviation
    is_salt_or_pepper = lax.map(lambda v: _find_salt(v, is_extreme, margin), jnp.stack([x, -x])).any(0)
    x = jnp.where(is_salt_or_pepper, jnp.nan, x)
    return is_salt_or_pepper | (_find_runs if x.ndim == 1 else _find_clusters)(x, is_extreme, margin)


def _find_salt(x: Array, is_extreme: Array, margin: Array) -> Array:
    """Samples at the global maximum, outside clipped regions, if enough of them are certainly impulses."""
    is_maximum = x == jnp.nanmax(x)
    inliers = jnp.where(is_extreme, jnp.nan, x)
    mean, mean_square = (_average_locally(v, MEAN_RADIUS[x.ndim]) for v in (inliers, inliers**2))
    height, std = x - mean - margin, jnp.sqrt(jnp.maximum(mean_square - mean**2, 0))
    is_isolated = is_maximum & (_sum_locally(is_maximum.astype(x.dtype), 1) == 1)
    certain_count = (is_isolated & (height > CERTAIN_SALT_SCORE * jnp.maximum(std, jnp.nanmean(std)))).sum()
    is_salt = is_maximum & ~(height < MIN_SALT_SCORE * std)  # also where no neighbour is an inlier
    for axis in range(x.ndim):
        get_window = partial(_list_shifts, radius=MIN_CLIPPED_LENGTH[x.ndim] // 2, axis=axis, fill=False)
        is_run_centre = xla.materialize(reduce(jnp.logical_and, get_window(is_maximum)))
        is_salt &= ~reduce(jnp.logical_or, get_window(is_run_centre))
    return is_salt & (certain_count >= jnp.maximum(MIN_SALT_COUNT, MIN_SALT_DENSITY * x.size))


def _find_runs(x: Array, is_extreme: Array, margin: Array) -> Array:
    """Runs of up to `MAX_WIDTH` samples, far from the least-squares line through the samples beside them."""
    radius = MAX_WIDTH - 1 + SIDE_LENGTH
    offsets = np.arange(-radius, radius + 1, dtype=x.dtype)[:, None]
    windows = xla.materialize(jnp.stack(_list_shifts(x, radius, 0, jnp.nan)) - x[None])

    def find_with_width(width: Array) -> Array:
        distance = jnp.maximum(-offsets, offsets - width + 1)  # from the run, which starts at offset 0
        is_side = (distance > 0) & (distance <= SIDE_LENGTH) & ~jnp.isnan(windows)
        sum_sides = partial(jnp.sum, axis=0, where=is_side, keepdims=True)
        count = sum_sides(jnp.ones_like(windows))
        t, y = (v - sum_sides(jnp.broadcast_to(v, windows.shape)) / count for v in (offsets, windows))
        residuals = y - t * sum_sides(t * y) / sum_sides(t**2)
        scores = xla.materialize(residuals * lax.rsqrt(1 + 1 / count + t**2 / sum_sides(t**2)))
        misfit = jnp.where(count >= SIDE_LENGTH, jnp.sqrt(sum_sides(residuals**2) / (count - 2)), jnp.nan)[0]
        misfit *= jnp.where(((distance == 1) & ~is_side).any(0), 2, 1)  # a gap may hide a peak's flank
        std = _estimate_trimmed_std(jnp.where(is_extreme, jnp.nan, jnp.abs(scores[radius])))
        threshold = jnp.maximum(MIN_RUN_SCORE * std + margin, MIN_SHARPNESS * misfit)
        height = jnp.where(distance <= 0, scores * jnp.sign(scores[radius])[None], jnp.inf).min(0)
        starts = _list_shifts(height > threshold, MAX_WIDTH, 0, False)
        return reduce(jnp.logical_or, (starts[MAX_WIDTH - k] & (k < width) for k in range(MAX_WIDTH)))

    return lax.map(find_with_width, jnp.arange(1, MAX_WIDTH + 1, dtype=x.dtype)).any(0) & ~jnp.isnan(x)


def _estimate_trimmed_std(magnitudes: Array) -> Array:
    """The larger of a local and a global standard deviation, both without values above `TRIM_SCORE`."""

    def refine_std(_: Array, std: Array) -> Array:
        inliers = jnp.where(magnitudes <= TRIM_SCORE * std, magnitudes, jnp.nan)
        return STD_PER_MEAN * jnp.fmax(_average_locally(inliers, SCALE_RADIUS[1]), jnp.nanmean(inliers))

    return lax.fori_loop(0, TRIM_STEP_COUNT, refine_std, jnp.full_like(magnitudes, jnp.inf))


def _find_clusters(x: Array, is_extreme: Array, margin: Array) -> Array:
    """Clusters up to two samples wide, far from the median along every axis and on no thin line."""
    axes = range(x.ndim)
    background = reduce(_filter_median, axes, x)
    deviation = reduce(_filter_median, axes, jnp.where(is_extreme, jnp.nan, jnp.abs(x - background)))
    local_deviation = jnp.sqrt(_average_locally(deviation**2, SCALE_RADIUS[x.ndim]))
    std = STD_PER_MEDIAN * jnp.fmax(local_deviation, jnp.nanmean(deviation))
    medians = jnp.stack([_filter_median(x, axis) for axis in axes])

    def find_with_sign(sign: Array) -> Array:
        values, median = sign * x, (sign * medians).max(0)
        # A line in any direction crosses both shells, perhaps at a missing sample of the inner one.
        inner = _compute_shell_maximum(jnp.where(jnp.isnan(x), jnp.inf, values), 1)
        baseline = jnp.fmax(median, jnp.minimum(inner, _compute_shell_maximum(values, 2)))
        sharpness = jnp.where(inner > (values + median) / 2, MIN_CLUSTER_SHARPNESS, MIN_SHARPNESS)
        is_sharp = values - median > sharpness * (median - sign * background)
        return is_sharp & (values - baseline > MIN_CLUSTER_SCORE * std + margin)

    return lax.map(find_with_sign, jnp.array([1, -1], x.dtype)).any(0)


def _filter_median(x: Array, axis: int) -> Array:
    """The running median of five samples. NaN is replaced alternately by -inf and inf, which cancel."""
    window, fill = [], jnp.full_like(x, -jnp.inf)
    for values in _list_shifts(x, 2, axis):
        window.append(jnp.where(jnp.isnan(values), fill, values))
        fill = jnp.where(jnp.isnan(values), -fill, fill)
    a, b, c, d, e = window
    f, g = lax.max(lax.min(a, b), lax.min(c, d)), lax.min(lax.max(a, b), lax.max(c, d))
    median = lax.max(lax.min(f, g), lax.min(lax.max(f, g), e))
    return xla.materialize(jnp.where(jnp.isinf(median), jnp.nan, median))


def _compute_shell_maximum(x: Array, radius: int) -> Array:
    """The maximum of the samples at a Chebyshev distance of `radius`, ignoring NaN."""
    box, shell = jnp.where(jnp.isnan(x), -jnp.inf, x), jnp.full_like(x, -jnp.inf)
    for axis in range(x.ndim):
        boxes, shells = (_list_shifts(v, radius, axis, -jnp.inf) for v in (box, shell))
        box, shell = xla.materialize([reduce(lax.max, v) for v in (boxes, [boxes[0], boxes[-1], *shells])])
    return shell


def _average_locally(x: Array, radius: int) -> Array:
    """The mean of the samples within `radius` along every axis, ignoring NaN."""
    return _sum_locally(jnp.nan_to_num(x), radius) / _sum_locally((~jnp.isnan(x)).astype(x.dtype), radius)


def _sum_locally(x: Array, radius: int) -> Array:
    for axis in range(x.ndim):
        x = xla.materialize(reduce(jnp.add, _list_shifts(x, radius, axis, 0)))
    return x


def _list_shifts(x: Array, radius: int, axis: int, fill: float | None = None) -> list[Array]:
    """`x` shifted by `-radius` to `radius` along `axis`, padded with `fill`, or by default by reflection."""
    widths = [(radius * (k == axis),) * 2 for k in range(x.ndim)]
    padded = jnp.pad(x, widths, "reflect") if fill is None else jnp.pad(x, widths, constant_values=fill)
    padded = xla.materialize(padded)
    return [lax.slice_in_dim(padded, k, k + x.shape[axis], axis=axis) for k in range(2 * radius + 1)]
