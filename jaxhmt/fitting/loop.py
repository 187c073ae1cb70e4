"""The compiled loop that every fit runs: its stopping rule, history and status."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import ArrayLike, Float, Int

from jaxhmt._utils import xla
from jaxhmt.models.params import Params, map_floats

type Progress = Callable[[int, float], object]


class Status(IntEnum):
    """Why a fit ended. Results hold these as integer arrays."""

    CONVERGED = 0
    OUT_OF_STEPS = 1
    NOT_FINITE = 2


class FitResult(NamedTuple):
    """The outcome of a fit.

    Attributes:
        params: The fitted model; NaN throughout if `status` is `NOT_FINITE`.
        history: The total log-likelihood before each step, plus the log-prior under a regularizer. In
            accelerated EM, a rejected step repeats the entry before it. Its length is
            `max_steps`; after the last step it repeats its last value.
        steps: The number of steps taken, each one pass over the data.
        status: A `Status`.
    """

    params: Params
    history: Float[Array, " max_steps"]
    steps: Int[Array, ""]
    status: Int[Array, ""]


class Run[State](NamedTuple):
    """A loop's final state, with the fields of `FitResult`."""

    state: State
    history: Float[Array, " max_steps"]
    steps: Int[Array, ""]
    status: Int[Array, ""]


class _Carry[State](NamedTuple):
    state: State
    history: Array
    steps: Array
    value: Array  # the last step's objective
    stalled_step_count: Array


@dataclass(frozen=True)
class _CallbackByIdentity:
    """An unhashable callback as a static argument of a compiled function."""

    identity: int
    callback: Progress = field(compare=False)

    def __call__(self, step: int, objective: float) -> object:
        return self.callback(step, objective)


def check_progress(progress: Progress | None) -> Progress | None:
    """`progress` as a hashable callback."""
    if progress is None:
        return None
    if not callable(progress):
        raise ValueError(
            f"progress must be a function of the step number and the objective, not {progress!r}"
        )
    try:
        hash(progress)
    except TypeError:
        return _CallbackByIdentity(id(progress), progress)
    return progress


def iterate[State](
    step: Callable[[State], tuple[State, Float[Array, ""]]],
    state: State,
    max_steps: int,
    threshold: Float[Array, ""],
    progress: Progress | None = None,
    min_stalled_steps: int = 1,
    is_stationary: Callable[[State], Array] | None = None,
) -> Run[State]:
    """Repeat `step` until its objective has changed by less than `threshold` for `min_stalled_steps` steps.

    With `is_stationary`, it must also hold for the last state.
    """

    def should_continue(carry: _Carry) -> Array:
        status = get_status(carry.value, carry.stalled_step_count, min_stalled_steps)
        return (carry.steps < max_steps) & (status == Status.OUT_OF_STEPS)

    def run_step(carry: _Carry) -> _Carry:
        state, value = step(carry.state)
        if progress is not None:
            jax.debug.callback(partial(_report_progress, progress), carry.steps + 1, value)
        previous = jnp.where(carry.steps > 0, carry.value, jnp.nan)
        count = count_stalled_steps(carry.stalled_step_count, previous, value, threshold)
        if is_stationary is not None:
            count = jnp.where(is_stationary(state), count, jnp.minimum(count, min_stalled_steps - 1))
        history = lax.dynamic_update_index_in_dim(carry.history, value, carry.steps, 0)
        return _Carry(state, history, carry.steps + 1, value, count)

    history = jnp.zeros(max_steps, threshold.dtype)
    start = _Carry(state, history, jnp.int32(0), jnp.zeros_like(threshold), jnp.int32(0))
    state, history, steps, value, stalled_step_count = lax.while_loop(should_continue, run_step, start)
    history = jnp.where(jnp.arange(max_steps, dtype=jnp.int32) < steps, history, value)
    return Run(state, history, steps, get_status(value, stalled_step_count, min_stalled_steps))


def count_stalled_steps(
    stalled_step_count: ArrayLike, previous: ArrayLike, value: Array, threshold: ArrayLike
) -> Int[Array, ""]:
    """The number of steps in a row, up to this one, that changed the objective by less than `threshold`."""
    return jnp.where(jnp.abs(value - previous) < threshold, stalled_step_count + 1, 0)


def get_status(value: ArrayLike, stalled_step_count: ArrayLike, min_stalled_steps: int) -> Int[Array, ""]:
    """The `Status` of a fit that stops now, at an objective of `value`."""
    is_stalled = jnp.greater_equal(stalled_step_count, min_stalled_steps)
    status = jnp.where(is_stalled, Status.CONVERGED, Status.OUT_OF_STEPS)
    return jnp.where(jnp.isfinite(value), status, Status.NOT_FINITE).astype(jnp.int32)


def _report_progress(progress: Progress, steps: Array, objective: Array) -> None:
    progress(int(steps), float(objective))


def build_result(params: Params, run: Run) -> FitResult:
    """The result of `run`, which ended at `params`; a failed fit's parameters are all NaN."""
    numbers = ravel_pytree(replace(params, labels=None))[0]
    is_finite = xla.materialize(jnp.isfinite(numbers).all() & (run.status != Status.NOT_FINITE))
    status = jnp.where(is_finite, run.status, jnp.int32(Status.NOT_FINITE))
    return FitResult(fill_nan_unless(is_finite, params), run.history, run.steps, status)


def fill_nan_unless(is_finite: Array, params: Params) -> Params:
    """`params`, or NaN throughout."""
    return map_floats(lambda leaf: jnp.where(is_finite, leaf, jnp.nan), params)


def best_fit(results: FitResult) -> FitResult:
    """Of fits stacked along one axis by `jax.vmap`, such as restarts, the one that ended highest."""
    if results.history.ndim != 2:
        raise ValueError(
            f"best_fit needs fits stacked along one axis, but history has shape {results.history.shape}"
        )
    best = jnp.where(results.status == Status.NOT_FINITE, -jnp.inf, results.history[:, -1]).argmax()
    return jax.tree.map(lambda leaf: leaf[best], results)
