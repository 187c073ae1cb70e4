"""EM on more data than memory holds: exact, with all batches in each step, or online, with one."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike

from jaxhmt._utils import compilation, sharding, validation
from jaxhmt.fitting import constraints, em, loop
from jaxhmt.fitting.constraints import ConjugatePrior, Frozen
from jaxhmt.fitting.e_step import EStep
from jaxhmt.fitting.loop import FitResult, Progress, Status
from jaxhmt.models.data_scale import DataScale, count_coefficients
from jaxhmt.models.inputs import SweepConfig, configure_sweep, require_finite_data
from jaxhmt.models.params import Params, check_compatible
from jaxhmt.models.partitioning import build_minimal_pyramid
from jaxhmt.models.statistics import Statistics, compute_prior_statistics
from jaxhmt.wavelets.pyramid import Pyramid

type Batches = Iterable[Pyramid] | Callable[[], Iterable[Pyramid]]
type CheckedBatches = Iterator[tuple[Pyramid, SweepConfig]]

EXPECTED_PASS_COUNT = 100  # of each compiled shape


def fit_stream(
    params: Params,
    batches: Batches,
    *,
    max_steps: int = 1000,
    tol: ArrayLike = 1e-6,
    noise_variance: ArrayLike = 0,
    regularizer: ConjugatePrior | None = None,
    frozen: str | Collection[str | int] = (),
    accelerate: bool = True,
    progress: Progress | None = None,
) -> FitResult:
    """`fit` on all the batches together, holding two of them at a time. The options are those of `fit`.

    It is a Python loop, so it does not work under `jit`. To resume, pass the fitted or a loaded model.

    Args:
        batches: Pyramids, read once in each step: a collection, or a function that returns a fresh iterator.
            Each may be sharded. A new shape compiles twice: for the first pass, and for all later ones.
    """
    if isinstance(batches, Iterator) and max_steps != 1:
        raise ValueError(
            "batches is an iterator, which one step would use up; pass a function that returns a fresh one,"
            " or use fit_online"
        )
    params, first, first_pass = _open_batches(params, batches)
    objective = em.check_objective(params, first, noise_variance, regularizer)
    frozen = constraints.check_frozen(frozen, params)
    del first  # so that its memory is released after its pass
    tol = validation.as_non_negative_scalar("tol", tol, np.float32)
    max_steps = validation.require_count("max_steps", max_steps)
    state = em.start_em(params, objective, validation.require_flag("accelerate", accelerate))

    statistics, scale = _sum_over_batches(state.params, first_pass, is_first_pass=True)
    objective, size = objective.set_default_floor(scale), float(scale.coefficient_count)
    history, stalled_step_count, status = [], 0, Status.OUT_OF_STEPS
    while status == Status.OUT_OF_STEPS and len(history) < max_steps:
        if history:
            statistics, scale = _sum_over_batches(state.params, _check_batches(params, _open_source(batches)))
            if not np.isclose(scale.coefficient_count, size, rtol=1e-6):
                raise ValueError(
                    f"batches must hold the same data in every pass, but had {size:.0f} coefficients and then"
                    f" {scale.coefficient_count:.0f}"
                )
        state, value = _update_em(state, statistics, objective, frozen=frozen)
        previous = history[-1] if history else np.nan
        stalled_step_count = loop.count_stalled_steps(stalled_step_count, previous, value, float(tol) * size)
        status = loop.get_status(value, stalled_step_count, state.min_stalled_steps)
        _record_step(history, value, progress, len(history) + 1)
    padded = np.pad(history, (0, max_steps - len(history)), "edge")
    run = loop.Run(state, *jax.device_put((padded, np.int32(len(history)), status)))
    return _finish_em(run, params, objective, frozen=frozen)


def fit_online(
    params: Params,
    batches: Batches,
    *,
    steps_done: ArrayLike = 0,
    decay: float = 0.6,
    noise_variance: ArrayLike = 0,
    frozen: str | Collection[str | int] = (),
    progress: Progress | None = None,
) -> FitResult:
    """Stochastic EM: one step for each batch, until `batches` ends. It needs Gaussian emissions.

    Step `k`, from 1, mixes the batch's expected statistics, with weight `(k + 1)**-decay`, into those that
    the model itself expects of as much data. So the model and `k` are the whole state, and each batch counts
    alike whatever its size. The history holds each batch's log-likelihood before its step; `steps` includes
    `steps_done`; and the status is `OUT_OF_STEPS`, or `NOT_FINITE`. It does not work under `jit`.

    Args:
        batches: Pyramids in random order, read once; an iterator will do.
        steps_done: To resume, the `steps` of the fit that `params` came from.
        decay: From 0, which keeps only the last batch, to 1. Above 0.5, the fit converges.
    """
    steps = validation.require_count("steps_done", np.asarray(steps_done)[()], minimum=0)
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be from 0 to 1, not {decay}")
    params, first, checked = _open_batches(params, batches)
    objective = em.check_objective(params, first, noise_variance, None)
    frozen = constraints.check_frozen(frozen, params)
    del first  # so that its memory is released after its pass
    state, history, last_objective = em.start_em(params, objective, accelerate=False), [], objective
    for batch, config in checked:
        steps += 1
        step_size = (steps + 1) ** -float(decay)
        state, value, last_objective = _update_online(
            state, batch, step_size, objective, frozen=frozen, config=config
        )
        _record_step(history, value, progress, steps)
        if not np.isfinite(history[-1]):
            require_finite_data(params.structure, batch)
            break
    status = loop.get_status(history[-1], 0, 1)
    run = loop.Run(state, *jax.device_put((np.array(history), np.int32(steps), status)))
    return _finish_em(run, params, last_objective, frozen=frozen)


def _open_source(batches: Batches) -> Iterator[Pyramid]:
    source = batches() if callable(batches) else batches
    if not isinstance(source, Iterable):
        raise ValueError(
            f"batches must be an iterable of Pyramids, not a {type(source).__name__}; for one, use fit"
        )
    return iter(source)


def _open_batches(params: Params, batches: Batches) -> tuple[Params, Pyramid, CheckedBatches]:
    """`params` in the dtype of the first batch, that batch, and the batches of the first pass."""
    others = _open_source(batches)
    if (first := next(others, None)) is None:
        raise ValueError("batches is empty")
    params, first = check_compatible(params, first, "a batch")
    if validation.is_traced((params, first)):
        raise ValueError("a fit to a stream is a Python loop; call it outside jit, vmap and grad")
    return params, first, _check_batches(params, chain([first], others))


def _check_batches(start: Params, batches: Iterator[Pyramid]) -> CheckedBatches:
    """Checks shapes and dtypes only: values are read on the host just when a result is not finite."""
    for batch in batches:
        cast, batch = check_compatible(start, batch, "a batch")
        if cast.initial.dtype != start.initial.dtype:
            raise ValueError(
                f"batches must have one type, not {start.initial.dtype} and {cast.initial.dtype}"
            )
        yield batch, configure_sweep(start, batch, EXPECTED_PASS_COUNT)


def _sum_over_batches(
    params: Params, batches: CheckedBatches, is_first_pass: bool = False
) -> tuple[Statistics, DataScale]:
    """Sums in float64 on the host. After the first pass, the scale has only its `coefficient_count`."""

    def accumulate(total: Any, batch: Pyramid, sums: Any) -> Any:
        sums = jax.tree.map(partial(np.asarray, dtype=float), sums)
        if not np.isfinite(sums[0].log_likelihood):
            require_finite_data(params.structure, batch)
        return sums if total is None else jax.tree.map(np.add, total, sums)

    total, pending = None, None
    for batch, config in batches:
        # The next batch is read, and its pass dispatched, before the last one's result is awaited.
        dispatched = batch, _run_e_step(params, batch, config=config, is_first_pass=is_first_pass)
        total, pending = None if pending is None else accumulate(total, *pending), dispatched
    if pending is None:
        raise ValueError(
            "batches was empty in a later pass; its function must return a fresh iterator each time"
        )
    return jax.tree.map(lambda leaf: leaf.astype(params.initial.dtype), accumulate(total, *pending))


def _record_step(history: list[Any], value: Array, progress: Progress | None, step: int) -> None:
    history.append(np.asarray(value)[()])
    if progress is not None:
        progress(step, float(history[-1]))


@compilation.jit
@sharding.run_on_any_mesh()
def _run_e_step(
    params: Params, batch: Pyramid, *, config: SweepConfig, is_first_pass: bool
) -> tuple[Statistics, DataScale]:
    e_step = EStep(params, batch, None, config)
    scale = e_step.measure_scale()
    if not is_first_pass:
        scale = DataScale(scale.coefficient_count, *jnp.zeros(2))
    return e_step.compute_statistics(params), scale


@compilation.jit
@sharding.run_on_any_mesh()
def _update_online(
    state: em.EMState,
    batch: Pyramid,
    step_size: Array,
    objective: em.Objective,
    *,
    frozen: Frozen,
    config: SweepConfig,
) -> tuple[em.EMState, Array, em.Objective]:
    e_step = EStep(state.params, batch, None, config)
    minimal = build_minimal_pyramid(state.params.structure, batch)
    observed, scale = e_step.compute_statistics(state.params), e_step.measure_scale()
    expected = compute_prior_statistics(state.params, minimal, SweepConfig(config.semiring))
    expected_weight = (1 - step_size) * scale.coefficient_count / count_coefficients(minimal)
    mixed = jax.tree.map(lambda new, old: step_size * new + expected_weight * old, observed, expected)
    objective = objective.set_default_floor(scale)
    return em.update_em(state, mixed, objective, frozen=frozen)[0], observed.log_likelihood, objective


_update_em = compilation.jit(sharding.run_on_any_mesh()(em.update_em))
_finish_em = compilation.jit(sharding.run_on_any_mesh()(em.finish_em))
