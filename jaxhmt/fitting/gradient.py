"""Maximum likelihood by any optax optimizer."""

from collections.abc import Callable, Collection
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import ArrayLike, Bool, Float, Int

from jaxhmt._utils import compilation, sharding, validation
from jaxhmt.fitting import constraints, loop
from jaxhmt.fitting.constraints import ConjugatePrior
from jaxhmt.fitting.loop import FitResult, Progress
from jaxhmt.fitting.ordering import order_states_by_variance
from jaxhmt.fitting.unconstrained import (
    Unconstrained,
    from_unconstrained,
    get_natural_units,
    to_unconstrained,
)
from jaxhmt.inference import queries
from jaxhmt.models.data_scale import compute_variance_floor, measure_scale
from jaxhmt.models.inputs import SweepConfig, validate_inputs
from jaxhmt.models.params import Params
from jaxhmt.wavelets.pyramid import Pyramid

if TYPE_CHECKING:
    import optax

# With momentum the objective stalls at each reversal, so one stalled step does not imply convergence.
MIN_STALLED_STEPS = 10


class _State(NamedTuple):
    change: Unconstrained
    opt_state: Any
    step_count: Int[Array, ""]
    lowest_loss: Float[Array, ""]
    is_stationary: Bool[Array, ""]


def fit_gradient(
    params: Params,
    coeffs: Pyramid,
    optimizer: "optax.GradientTransformation",
    *,
    max_steps: int = 1000,
    tol: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    batch_size: int | None = None,
    key: Array | None = None,
    regularizer: ConjugatePrior | None = None,
    frozen: str | Collection[str | int] = (),
    progress: Progress | None = None,
) -> FitResult:
    """Fit by gradient steps in one compiled loop. The result, floors and other options are those of `fit`.

    The optimizer minimizes the negative log-likelihood per coefficient. Its parameters are the change in
    `to_unconstrained(params)`, with means in starting standard deviations. So step sizes do not depend on
    the data's size or units, and weight decay pulls towards the start.

    Args:
        optimizer: Any optax optimizer, such as `optax.adam(0.05)` or `optax.lbfgs()`. Each optimizer
            object compiles once, so reuse it.
        tol: Stop after ten steps in a row that change the objective by less than this, in nats per
            coefficient, if the squared norm of the gradient is below it too and no earlier step was clearly
            better; 1e-7 by default. Minibatches run every step, and refuse a positive `tol`.
        batch_size: Observations in each step; by default, all. Every epoch visits each of them, and the
            history holds each minibatch's estimate of the total.
        key: Shuffles the observations at each epoch; without it they come in order.
    """
    params, coeffs, config = validate_inputs(params, coeffs)
    require_optimizer(optimizer)
    if batch_size is None:
        if key is not None:
            raise ValueError("key shuffles minibatches, so it needs batch_size")
    elif validation.require_count("batch_size", batch_size) > (count := prod(coeffs.batch_shape)):
        raise ValueError(
            f"batch_size must be from 1 to the number of observations, {count}, not {batch_size}"
        )
    elif tol is not None and (validation.is_traced(tol) or tol != 0):
        raise ValueError("tol cannot be used with batch_size, as each minibatch has its own likelihood")
    if tol is None:
        tol = 0 if batch_size else 1e-7
    return _run_optimizer(
        params,
        coeffs,
        constraints.check_weights(weights, coeffs),
        constraints.check_regularizer(regularizer, params),
        validation.as_non_negative_scalar("tol", tol, params.initial.dtype),
        key,
        optimizer=optimizer,
        config=config,
        frozen=constraints.check_frozen(frozen, params),
        max_steps=validation.require_count("max_steps", max_steps),
        batch_size=batch_size,
        progress=loop.check_progress(progress),
    )


def require_optimizer(optimizer: object) -> None:
    """Refuse what is not an optax optimizer."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"optimizer must be an optax optimizer, such as optax.adam(0.05), not {optimizer!r}")


def step_optimizer(
    optimizer: "optax.GradientTransformation", loss: Callable[[Any], Array], point: Any, opt_state: Any
) -> tuple[Any, Any, Float[Array, ""], Any]:
    """The next point, the optimizer's next state, and the loss and its gradient at `point`."""
    import optax  # here, so that `import jaxhmt` does not wait for it

    value, gradient = jax.value_and_grad(loss)(point)
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        gradient, opt_state, point, value=value, grad=gradient, value_fn=loss
    )
    return optax.apply_updates(point, updates), opt_state, value, gradient


def _select_minibatch(step: Int[Array, ""], count: int, size: int, key: Array | None) -> Int[Array, " size"]:
    """The observations of one step. An epoch's last batch is filled up from its first."""
    epoch, batch_index = divmod(step, -(-count // size))
    indices = (batch_index * size + jnp.arange(size, dtype=step.dtype)) % count
    return indices if key is None else jax.random.permutation(jax.random.fold_in(key, epoch), count)[indices]


@compilation.jit
@sharding.run_on_any_mesh()
def _run_optimizer(
    params: Params,
    coeffs: Pyramid,
    weights: Array | None,
    prior: ConjugatePrior | None,
    tol: Array,
    key: Array | None,
    *,
    optimizer: "optax.GradientTransformation",
    config: SweepConfig,
    frozen: constraints.Frozen,
    max_steps: int,
    batch_size: int | None,
    progress: Progress | None,
) -> FitResult:
    params, coeffs, weights, prior, tol = lax.stop_gradient((params, coeffs, weights, prior, tol))
    full_layout, batch = config.build_layout(params, coeffs), coeffs.batch_shape
    scale = measure_scale(full_layout, weights)
    floor, count = compute_variance_floor(scale), scale.coefficient_count
    weights = jnp.ones(prod(batch), tol.dtype) if weights is None else weights.ravel()
    start = to_unconstrained(params)
    units = get_natural_units(start, params)

    def apply_change(change: Unconstrained) -> Params:
        free = jax.tree.map(lambda origin, unit, step: origin + unit * step, start, units, change)
        changed = from_unconstrained(free, params)
        return constraints.restore_frozen(constraints.apply_floors(changed, params, floor), params, frozen)

    def step(state: _State) -> tuple[_State, Array]:
        layout, batch_weights = full_layout, weights
        if batch_size is not None:
            indices = _select_minibatch(state.step_count, prod(batch), batch_size, key)
            minibatch = jax.tree.map(lambda v: v.reshape(-1, *v.shape[len(batch) :])[indices], coeffs)
            layout = config.build_layout(params, minibatch)
            batch_weights = weights[indices] * (prod(batch) / batch_size)

        def compute_loss(change: Unconstrained) -> Array:
            current = apply_change(change)
            problem = layout.build_problem(current)
            log_likelihoods = queries.compute_log_likelihood(problem, config.resolve_semiring(params))
            total = (batch_weights * log_likelihoods.ravel()).sum()
            if prior is not None:
                total += constraints.compute_log_prior(prior, current)
            return -total / count

        change, opt_state, value, gradient = step_optimizer(
            optimizer, compute_loss, state.change, state.opt_state
        )
        # In the current natural units the curvature is at most about 1/2, so a step could still gain at
        # least the squared norm of the gradient. A plateau above an earlier loss is not an optimum.
        current_units = get_natural_units(start, apply_change(change))
        rescaled = jax.tree.map(lambda slope, new, old: slope * new / old, gradient, current_units, units)
        resolution = jnp.maximum(tol, 8 * jnp.finfo(value.dtype).eps * jnp.maximum(jnp.abs(value), 1))
        is_stationary = jnp.square(ravel_pytree(rescaled)[0]).sum() < resolution
        is_stationary &= value <= state.lowest_loss + MIN_STALLED_STEPS * resolution
        lowest_loss = jnp.minimum(state.lowest_loss, value)
        return _State(change, opt_state, state.step_count + 1, lowest_loss, is_stationary), -value * count

    unchanged = jax.tree.map(jnp.zeros_like, start)
    initial_state = _State(
        unchanged, optimizer.init(unchanged), jnp.int32(0), jnp.full_like(tol, jnp.inf), jnp.array(False)
    )
    run = loop.iterate(
        step, initial_state, max_steps, tol * count, progress, MIN_STALLED_STEPS, lambda s: s.is_stationary
    )
    fitted = apply_change(run.state.change)
    return loop.build_result(fitted if frozen else order_states_by_variance(fitted), run)
