"""The plug-and-play iteration that `deconvolve` and `reconstruct` share. docs/inverse.md derives it.

It is ADMM with a damped dual variable, while the level of the denoiser falls geometrically. Every array is
real, and the unknown is `(signals, channels, *space)`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

MIN_PENALTY = 1e-5  # keeps the data step well defined in float32, without noise
TOLERANCE, MAX_ITERATION_COUNT = 1e-3, 24  # of the conjugate gradients in each data step
FIRST_NOISE_LEVEL = 0.3  # relative to the unknown's standard deviation
START_TOLERANCE, MAX_START_ITERATION_COUNT = 1e-5, 100


class Schedule(NamedTuple):
    """Levels are standard deviations of the noise that the denoiser is asked to remove."""

    step_count: int
    dual_decay: float  # 0 is half-quadratic splitting, and 1 is ADMM
    penalty: float  # the weight of the denoiser's result against the data, at a level equal to the noise
    first_level: float  # relative to the unknown's standard deviation
    min_last_level: float  # likewise
    last_level: Array | float  # relative to the noise


class LeastSquares(NamedTuple):
    """The data term `|y - A x|**2 / 2`, for an operator whose typical nonzero singular value is 1."""

    apply_normal: Callable[[Array], Array]  # `A.T @ A`
    compute_descent: Callable[[Array], Array]  # `A.T @ (y - A @ x)`
    # Near the inverse of `A.T @ A` plus a penalty on the values, and one on the differences of neighbours.
    precondition: Callable[[Array, Array | float, Array | float], Array] = lambda x, *_: x
    penalty_weights: Array | float = 1.0  # lower where the data say little, so that they converge sooner


def find_smooth_solution(data: LeastSquares, guess: Array, smoothness: Array | float) -> Array:
    """The `x` that minimizes `|y - A x|**2 + smoothness * |differences of neighbours|**2`: a start."""

    @jax.grad
    def apply_laplacian(x: Array) -> Array:
        return jnp.stack([jnp.square(jnp.diff(x, axis=axis)).sum() for axis in range(2, x.ndim)]).sum() / 2

    change, _ = cg(
        lambda x: data.apply_normal(x) + smoothness * apply_laplacian(x),
        data.compute_descent(guess) - smoothness * apply_laplacian(guess),
        tol=START_TOLERANCE,
        maxiter=MAX_START_ITERATION_COUNT,
        M=lambda x: data.precondition(x, 0, smoothness),
    )
    return guess + change


def solve(
    data: LeastSquares,
    start: Array,
    scale: Array,
    sigma: Array | Callable[[Array], Array],
    denoise: Callable[[Array, Array, Array], Array],
    schedule: Schedule,
) -> Array:
    """The estimate of the unknown.

    Args:
        scale: The unknown's standard deviation. It broadcasts against `start`, and so does `sigma`.
        sigma: The noise's standard deviation, or a function that estimates it from the current solution.
        denoise: A function of the noisy array, its level and the step number.
    """
    first_level, min_last_level = schedule.first_level * scale, schedule.min_last_level * scale

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]  # a gradient stores one step at a time
    def run_step(state: tuple[Array, Array, Array], step: Array) -> tuple[tuple[Array, Array, Array], None]:
        estimate, dual, noise_std = state
        progress = step.astype(start.dtype) / (schedule.step_count - 1)
        last_level = jnp.maximum(schedule.last_level * noise_std, min_last_level)
        level = jnp.maximum(first_level, last_level) ** (1 - progress) * last_level**progress
        penalty = schedule.penalty * jnp.square(noise_std / level)
        noisy = _fit_data(data, estimate - dual * level, penalty) + dual * level
        estimate = denoise(noisy, level, step)
        noise_std = sigma(estimate) if callable(sigma) else sigma
        return (estimate, schedule.dual_decay * (noisy - estimate) / level, noise_std), None

    # An estimate of the noise starts high: a solution that had fitted the noise would hide it for good.
    state = start, jnp.zeros_like(start), FIRST_NOISE_LEVEL * scale if callable(sigma) else sigma
    estimate, _, noise_std = lax.scan(run_step, state, jnp.arange(schedule.step_count, dtype=jnp.int32))[0]
    # With little noise the last level is above it, and the data restore the detail that was removed.
    removed_variance = jnp.maximum(jnp.square(min_last_level / schedule.last_level) - noise_std**2, 0)
    return _fit_data(data, estimate, noise_std**2 / (removed_variance + MIN_PENALTY * noise_std**2))


def _fit_data(data: LeastSquares, centre: Array, penalty: Array) -> Array:
    """The `x` that minimizes `|y - A x|**2 + penalty * |x - centre|**2`."""
    penalty = penalty + MIN_PENALTY
    change, _ = cg(
        lambda x: data.apply_normal(x) + penalty * data.penalty_weights * x,
        data.compute_descent(centre),
        tol=TOLERANCE,
        maxiter=MAX_ITERATION_COUNT,
        M=lambda x: data.precondition(x, penalty, 0),
    )
    return centre + change


def compute_scale(x: Array, axes: tuple[int, ...]) -> Array:
    """The standard deviation along `axes` of values that are at most about one; never zero."""
    return jnp.sqrt(x.var(axes, keepdims=True) + float(jnp.finfo(x.dtype).eps) ** 2)
