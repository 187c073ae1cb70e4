"""Expectation maximization (equations 7 and 8): `em_step`, `fit`, and the update that all EM fits share."""

from collections.abc import Collection
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import compilation, sharding, validation
from jaxhmt.fitting import acceleration, constraints, loop, m_step
from jaxhmt.fitting.constraints import ConjugatePrior, Frozen
from jaxhmt.fitting.e_step import EStep
from jaxhmt.fitting.loop import FitResult, Progress
from jaxhmt.fitting.ordering import order_states_by_variance
from jaxhmt.inference import semirings
from jaxhmt.models.data_scale import DataScale, compute_variance_floor
from jaxhmt.models.emissions.family import get_family, ignore_floor
from jaxhmt.models.inputs import SweepConfig, validate_inputs
from jaxhmt.models.noise import add_noise_variance, check_optional_noise
from jaxhmt.models.params import Params
from jaxhmt.models.statistics import Statistics
from jaxhmt.wavelets.pyramid import Pyramid


class Objective(NamedTuple):
    """The arrays, besides parameters and data, that define what EM maximizes."""

    noise_variance: Float[Array, "..."] | None
    prior: ConjugatePrior | None  # under noise, its centre describes the noisy data
    min_variance: Float[Array, ""] | None = None  # None until it is set from the data

    def set_default_floor(self, scale: DataScale) -> "Objective":
        if self.min_variance is not None:
            return self
        return self._replace(min_variance=compute_variance_floor(scale))


class EMState(NamedTuple):
    """EM between two passes. Under noise, its parameters describe the noisy data."""

    params: Params  # for the next pass
    search: acceleration.Search | None = None

    @property
    def min_stalled_steps(self) -> int:
        """A rejected extrapolation also stalls, so with acceleration convergence needs two such steps."""
        return 1 if self.search is None else 2


def em_step(
    params: Params,
    coeffs: Pyramid,
    *,
    weights: ArrayLike | None = None,
    regularizer: ConjugatePrior | None = None,
    frozen: str | Collection[str | int] = (),
) -> tuple[Params, Float[Array, ""]]:
    """One EM update (equations 26 to 33), and the total log-likelihood of the old parameters.

    It is the paper's update exactly, unless a regularizer is given or a floor binds: variances stay above
    1e-12 of the data's mean square (1e-24 in float64) and above the variance of its quantization, and
    positive probabilities above 1e-10 (1e-80). A state that no node takes keeps its values. It is
    differentiable. The options are those of `fit`.
    """
    params, coeffs, config = validate_inputs(params, coeffs)
    weights, objective = (
        constraints.check_weights(weights, coeffs),
        check_objective(params, coeffs, 0, regularizer),
    )
    return _em_step(
        params, coeffs, weights, objective, frozen=constraints.check_frozen(frozen, params), config=config
    )


def fit(
    params: Params,
    coeffs: Pyramid,
    *,
    max_steps: int = 1000,
    tol: ArrayLike = 1e-6,
    weights: ArrayLike | None = None,
    noise_variance: ArrayLike = 0,
    regularizer: ConjugatePrior | None = None,
    frozen: str | Collection[str | int] = (),
    accelerate: bool = True,
    progress: Progress | None = None,
    min_variance: ArrayLike | None = None,
    keep_zeros: bool = True,
    order_states: bool = True,
) -> FitResult:
    """Fit one model to all the observations by EM, in one compiled loop. Gradients stop at its inputs.

    Sharded data stay where they are, and only their sufficient statistics are sent between devices.

    Args:
        params: Starting values, from `init` or `tree_params`.
        coeffs: The data.
        max_steps: The most passes over the data; static.
        tol: Stop when a pass gains less than this, in nats per coefficient; if accelerated, when two in a
            row do. 0 runs every step.
        weights: How many times each observation counts, shaped as the batch.
        noise_variance: One number, for white Gaussian noise in the samples, or one for each parameter row.
            `params` and the result then describe the clean signal.
        regularizer: A prior, which makes the fit a maximum a posteriori one.
        frozen: What to leave as it is: `"initial"`, `"transitions"`, `"emission"`, `"scaling"`, a field of
            the emission such as `"variances"`, or the index of a state, for that state's emission.
        accelerate: Whether to extrapolate the steps of `em_step`. A step that lowers the objective is
            rejected, and its pass repeats the last entry of the history.
        progress: Called with the step number and the objective while the loop runs.
        min_variance: An absolute floor for the variances, in place of the one that `em_step` describes.
        keep_zeros: If False, probabilities of zero are raised to their floor, even if frozen. Under `jit`
            that halves the compiled program, which then needs no sweep on logarithms.
        order_states: Whether to order the states by variance. They stay in their order anyway if something
            is frozen or the tying is by labels.

    Example:
        >>> coeffs = hmt.dwt(pywt.data.ecg(), "db2", 4)
        >>> result = hmt.fit(hmt.init(coeffs), coeffs)
        >>> hmt.Status(int(result.status)).name
        'CONVERGED'
    """
    max_steps = validation.require_count("max_steps", max_steps)
    params, coeffs, config = validate_inputs(params, coeffs, max_steps)
    dtype = params.initial.dtype
    if min_variance is not None:
        if get_family(params.emission).floored is ignore_floor:
            raise ValueError("min_variance needs an emission that was registered with a floored function")
        min_variance = validation.as_non_negative_scalar("min_variance", min_variance, dtype)
    if not validation.require_flag("keep_zeros", keep_zeros):
        params, config = constraints.raise_zeros(params), config._replace(semiring=semirings.SCALED)
    return _run_em(
        params,
        coeffs,
        constraints.check_weights(weights, coeffs),
        check_objective(params, coeffs, noise_variance, regularizer)._replace(min_variance=min_variance),
        validation.as_non_negative_scalar("tol", tol, dtype),
        frozen=constraints.check_frozen(frozen, params),
        max_steps=max_steps,
        accelerate=validation.require_flag("accelerate", accelerate),
        order_states=validation.require_flag("order_states", order_states),
        progress=loop.check_progress(progress),
        config=config,
    )


def check_objective(
    params: Params, coeffs: Pyramid, noise_variance: ArrayLike, regularizer: ConjugatePrior | None
) -> Objective:
    """The options of `fit` that change its objective, checked."""
    noise = check_optional_noise("noise_variance", noise_variance, params.structure, coeffs, 1)
    prior = constraints.check_regularizer(regularizer, params)
    return Objective(noise, prior and prior._replace(centre=add_noise_variance(prior.centre, noise)))


def start_em(params: Params, objective: Objective, accelerate: bool) -> EMState:
    """The state before the first pass."""
    noisy = add_noise_variance(params, objective.noise_variance)
    return EMState(noisy, acceleration.start_search(noisy) if accelerate else None)


def update_em(
    state: EMState, statistics: Statistics, objective: Objective, *, frozen: Frozen
) -> tuple[EMState, Float[Array, ""]]:
    """The next state, given the statistics at `state.params`; and the best value of the objective so far."""
    (noise, prior, floor), old = objective, state.params
    assert floor is not None

    def constrain(new: Params) -> Params:
        floored = constraints.apply_floors(new, old, floor, None if noise is None else noise + floor)
        return constraints.restore_frozen(floored, old, frozen)

    new = constrain(m_step.maximize(old, statistics, prior, frozen))
    value = statistics.log_likelihood + (0 if prior is None else constraints.compute_log_prior(prior, old))
    if state.search is None:
        return EMState(new), value
    trial, search = acceleration.extrapolate(state.search, old, new, value, constrain)
    return EMState(trial, search), search.best_value


def finish_em(
    run: loop.Run[EMState], start: Params, objective: Objective, *, frozen: Frozen, order_states: bool = True
) -> FitResult:
    """The result of a run of `update_em`, with the noise taken out and the states in order."""
    fitted = run.state.params if run.state.search is None else run.state.search.best_update
    if objective.noise_variance is not None and objective.min_variance is not None:
        clean = add_noise_variance(fitted, -objective.noise_variance)
        fitted = constraints.restore_frozen(
            constraints.apply_floors(clean, start, objective.min_variance), start, frozen
        )
    return loop.build_result(order_states_by_variance(fitted) if order_states and not frozen else fitted, run)


@compilation.jit
@sharding.run_on_any_mesh()
def _em_step(
    params: Params,
    coeffs: Pyramid,
    weights: Array | None,
    objective: Objective,
    *,
    frozen: Frozen,
    config: SweepConfig,
) -> tuple[Params, Array]:
    e_step = EStep(params, coeffs, weights, config)
    statistics = e_step.compute_statistics(params)
    objective = objective.set_default_floor(e_step.measure_scale())
    new = update_em(EMState(params), statistics, objective, frozen=frozen)[0].params
    return loop.fill_nan_unless(jnp.isfinite(statistics.log_likelihood), new), statistics.log_likelihood


@compilation.jit
@sharding.run_on_any_mesh()
def _run_em(
    params: Params,
    coeffs: Pyramid,
    weights: Array | None,
    objective: Objective,
    tol: Array,
    *,
    frozen: Frozen,
    max_steps: int,
    accelerate: bool,
    order_states: bool,
    progress: Progress | None,
    config: SweepConfig,
) -> FitResult:
    params, coeffs, weights, objective, tol = lax.stop_gradient((params, coeffs, weights, objective, tol))
    e_step, start = EStep(params, coeffs, weights, config), start_em(params, objective, accelerate)
    scale = e_step.measure_scale()
    objective = objective.set_default_floor(scale)

    def step(state: EMState) -> tuple[EMState, Array]:
        return update_em(state, e_step.compute_statistics(state.params), objective, frozen=frozen)

    run = loop.iterate(
        step, start, max_steps, tol * scale.coefficient_count, progress, start.min_stalled_steps
    )
    return finish_em(run, params, objective, frozen=frozen, order_states=order_states)
