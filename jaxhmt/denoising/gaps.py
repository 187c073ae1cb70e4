"""Missing samples: their initial values, their refinement by an estimator, and their uncertainty."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool

from jaxhmt._utils import xla
from jaxhmt._utils.arrays import apply_binomial_filter, compute_local_mean, list_dilations
from jaxhmt.noise.model import Channels, Estimate, Mask

# Gaps are refilled at an assumed noise level that falls from about the interpolation's error, so that the
# model can move away from the interpolation. The more samples are missing, the more steps that takes.
MIN_REFILL_COUNT, MAX_REFILL_COUNT = 3, 28
LAST_LEVEL_POWER, MAX_LEVEL_RATIO = (
    0.2,
    12,
)  # of the first level, in units of the noise; the first over the last
FIRST_LEVEL_GAIN = 3  # if all samples are missing
# As in ADMM, this fraction of what a step removed from the known samples is added to them in the next.
MAX_FEEDBACK = 0.9

# Near gaps the model takes its own smooth filling for data. So the variance is divided by the squared
# fraction of known samples within this radius, but by no less than the square of this fraction.
DENSITY_RADIUS, MIN_DENSITY = 16, 0.25
GLOBAL_ENERGY_WEIGHT = 0.01  # in a local energy, so that it is defined far from known samples

# It takes data in units of an assumed noise level, that level over the true one, and any step number.
type InflatedEstimator = Callable[[Array, Array | int, Array | None], Estimate]


class Gaps(NamedTuple):
    """The missing samples of one tile."""

    mask: Mask
    is_complete: Bool[Array, ""] | None  # for every member of a `vmap`; None if that is known statically

    @property
    def is_empty_channel(self) -> Array:
        return self.mask.all(range(1, self.mask.ndim), keepdims=True)

    def run_if_present[T](self, compute: Callable[[], T], default: T) -> T:
        """`compute()` if there are gaps, and otherwise `default`."""
        return default if self.is_complete is None else lax.cond(self.is_complete, lambda: default, compute)


def find_gaps(x: Channels, may_have_gaps: bool) -> Gaps:
    """The NaN samples of `x`. Without `may_have_gaps`, no code for gaps is compiled."""
    if not may_have_gaps:
        return Gaps(jnp.zeros(x.shape, bool), None)
    return Gaps(jnp.isnan(x), xla.all_across_vmap(~jnp.isnan(x).any()))


def interpolate_gaps(x: Channels, gaps: Gaps) -> Channels:
    """At each missing sample, a mean of the others whose weights fall with a power of the distance."""

    def add_scale(carry: tuple[Array, Array], dilation: Array) -> tuple[tuple[Array, Array], None]:
        smooth = apply_binomial_filter(carry[0], dilation, x.ndim - 1)
        return (smooth, carry[1] + smooth / dilation.astype(x.dtype) ** 3), None

    def interpolate() -> Array:
        known = jnp.stack([jnp.where(gaps.mask, 0, x), (~gaps.mask).astype(x.dtype)])
        dilations = list_dilations(max(x.shape[1:]).bit_length())
        total, weight = lax.scan(add_scale, (known, jnp.zeros_like(known)), dilations)[0][1]
        return jnp.where(gaps.mask, total / jnp.where(weight > 0, weight, 1), x)

    return gaps.run_if_present(interpolate, x)


def estimate_with_gaps(estimator: InflatedEstimator, x: Channels, gaps: Gaps) -> tuple[Channels, Estimate]:
    """`x`, in unit noise, with its gaps refilled from `estimator`; and the estimate for that input."""
    if (is_complete := gaps.is_complete) is None:
        return x, estimator(x, 1, None)
    zeros, gap_count = jnp.zeros_like(x), jnp.maximum(gaps.mask.sum(dtype=x.dtype), 1)
    variance = gaps.run_if_present(lambda: _estimate_gap_variance(lax.stop_gradient(x), gaps.mask), zeros)
    difficulty = jnp.square(gap_count / x.size)
    refill_count = MIN_REFILL_COUNT + jnp.floor((MAX_REFILL_COUNT - MIN_REFILL_COUNT) * difficulty)
    first = jnp.exp(jnp.log1p(variance).sum() / gap_count / 2) * (1 + FIRST_LEVEL_GAIN * difficulty)
    last = jnp.maximum(first**LAST_LEVEL_POWER, first / MAX_LEVEL_RATIO)

    def compute_inflation(step: Array) -> Array:
        """The steps count down, and step 0 is at the true noise level."""
        return jnp.where(
            step == 0, 1, last * (first / last) ** ((step.astype(x.dtype) - 1) / (refill_count - 1))
        )

    def refill(filled: Channels, previous: Estimate, step: Array) -> tuple[Channels, Estimate]:
        inflation = compute_inflation(step)
        # More feedback would amplify the noise beyond the level that is removed.
        feedback = MAX_FEEDBACK * jnp.minimum(1 - 1 / inflation, 1.5 * difficulty)
        mean, removed = lax.stop_gradient((filled - previous.noise, previous.noise))
        filled = jnp.where(gaps.mask, mean, x + feedback * removed * inflation / compute_inflation(step + 1))
        estimate = estimator(filled / inflation, inflation, step)
        return filled, estimate._replace(noise=estimate.noise * inflation)

    def run_step(state: tuple[Channels, Estimate], step: Array) -> tuple[tuple[Channels, Estimate], None]:
        is_idle = (step > 0) & (is_complete | (step.astype(x.dtype) > refill_count))

        def refill_unless_idle() -> tuple[Channels, Estimate]:  # another member of a `vmap` may need the step
            return jax.tree.map(partial(jnp.where, is_idle), state, refill(*state, step))

        return lax.cond(xla.all_across_vmap(is_idle), lambda: state, refill_unless_idle), None

    steps = jnp.arange(MAX_REFILL_COUNT, -1, -1, dtype=jnp.int32)
    # With the checkpoint, a gradient stores the temporaries of one step at a time.
    run_step = jax.checkpoint(run_step)  # pyright: ignore[reportPrivateImportUsage]
    return lax.scan(run_step, (x, Estimate(zeros, zeros)), steps)[0]


def add_gap_variance(variance: Channels, mean: Channels, gaps: Gaps) -> Channels:
    """The error variance of `mean`, from the `variance` that an estimator reports for a refilled input."""

    def add_variance() -> Array:
        density = compute_local_mean((~gaps.mask).astype(mean.dtype), DENSITY_RADIUS, mean.ndim - 1)
        return variance * jnp.maximum(density, MIN_DENSITY) ** -2 + _estimate_gap_variance(mean, gaps.mask)

    return gaps.run_if_present(add_variance, variance)


def _estimate_gap_variance(x: Channels, missing: Mask) -> Channels:
    """The energy that the signal around each gap has at the scales which the gap hides."""
    ndim, space = x.ndim - 1, tuple(range(1, x.ndim))

    def add_scale(carry: tuple[Array, Array], dilation: Array) -> tuple[tuple[Array, Array], None]:
        fine, variance = carry  # `fine` stacks the smoothed signal and the smoothed mask
        coarse = apply_binomial_filter(fine, dilation, ndim)
        weights = jnp.maximum(1 - 2 * fine[1], 0)
        sums = jnp.stack([weights * jnp.square(fine[0] - coarse[0]), weights])
        global_energy = sums[0].sum(space, keepdims=True) / (sums[1].sum(space, keepdims=True) + 1e-9)
        sums = lax.fori_loop(0, 3, lambda step, v: apply_binomial_filter(v, dilation << step, ndim), sums)
        energy = (sums[0] + GLOBAL_ENERGY_WEIGHT * global_energy) / (sums[1] + GLOBAL_ENERGY_WEIGHT)
        return (coarse, variance + 4 * jnp.square(fine[1]) * energy), None

    start = jnp.stack([x, missing.astype(x.dtype)]), jnp.zeros_like(x)
    dilations = list_dilations(max(x.shape[1:]).bit_length())
    return jnp.where(missing, lax.scan(add_scale, start, dilations)[0][1], 0)
