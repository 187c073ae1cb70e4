"""What a model says of given coefficients: likelihood, posteriors, best states, predictions, shrinkage."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import compilation, sharding
from jaxhmt._utils.arrays import append_axes
from jaxhmt.inference import queries, semirings, state_layout
from jaxhmt.inference.graph import Semiring, StepPosterior
from jaxhmt.inference.queries import Path, Posterior
from jaxhmt.models.emissions.family import get_family
from jaxhmt.models.inputs import SweepConfig, configure_sweep, require_decimated, validate_inputs
from jaxhmt.models.layout import Layout, Nodes
from jaxhmt.models.noise import add_noise_variance, check_noise
from jaxhmt.models.params import Params, check_compatible, check_params
from jaxhmt.wavelets.pyramid import Pyramid, check_pyramid, place_like_pyramid, restore_complex


class Prediction(NamedTuple):
    """The distribution of each coefficient given those observed: a mixture with weights `states`.

    Attributes:
        mean: The observed coefficients, with the others filled in.
        variance: Zero where observed. For vectors, that of each feature; if complex, of the real part.
        states: As in `Posterior`.
    """

    mean: Pyramid
    variance: Pyramid
    states: tuple[Float[Array, "*nodes states"], ...]


def log_likelihood(params: Params, coeffs: Pyramid) -> Float[Array, "*batch"]:
    """`log f(coeffs | params)` in nats, for each observation (equation 22); differentiable.

    Masked coefficients are integrated out. On `swt` coefficients it is the mean over all shifts.
    """
    params, coeffs, config = validate_inputs(params, coeffs)
    return _compute_log_likelihood(params, coeffs, config=config)


def posterior(params: Params, coeffs: Pyramid, *, pairs: bool = False, log: bool = False) -> Posterior:
    """Each node's state probabilities given all the data (equation 23), by the upward-downward algorithm.

    `.states[l]` has shape `(*batch, bands, *space, M)`. With `pairs`, the result also has the parent-child
    posteriors (24). On `swt` coefficients, each is the mean over the shifts that contain the node. With
    `log`, they are logarithms, which are finite wherever the probability is not exactly zero.

    Example:
        >>> params = hmt.tree_params([0.5, 0.5], [[[0.8, 0.2], [0.2, 0.8]]], [[1, 100], [1, 100]])
        >>> coeffs = hmt.Pyramid([np.array([[9.0]]), np.array([[0.5, -12.0]])], ndim=1)
        >>> hmt.posterior(params, coeffs).states[1].argmax(-1).tolist()
        [[0, 1]]
    """
    params, coeffs, config = validate_inputs(params, coeffs)
    config = config._replace(semiring=semirings.LOG_POSTERIOR) if log else config
    return _run_query(params, coeffs, query=_compute_posterior, config=config, with_pairs=bool(pairs))


def state_probabilities(params: Params, like: Pyramid) -> tuple[Float[Array, "*nodes states"], ...]:
    """Each node's state distribution before any data, shaped as `posterior(params, like).states`."""
    params, like = check_compatible(params, like, "like")
    config = configure_sweep(params, like)
    return _run_query(params, like, query=_compute_posterior, config=config, is_prior=True).states


def viterbi(params: Params, coeffs: Pyramid) -> Path:
    """The jointly most likely states, and their log-probability together with the coefficients."""
    params, coeffs, config = validate_inputs(params, coeffs)
    require_decimated("viterbi", coeffs)
    config = config._replace(semiring=semirings.MAX_PRODUCT)
    return _run_query(params, coeffs, query=_find_most_likely_states, config=config)


def predict(params: Params, coeffs: Pyramid) -> Prediction:
    """The distribution of the masked coefficients, and of any finer levels that `coeffs` lacks."""
    complete = _append_masked_levels(check_pyramid(coeffs), check_params(params).structure.levels)
    params, complete, config = validate_inputs(params, complete)
    mean, variance, states = _run_query(params, complete, query=_predict, config=config)
    if coeffs.is_complex:
        variance = replace(jax.tree.map(lambda level: level[..., 0], variance), features=None)
    return Prediction(restore_complex(mean, coeffs), variance, states)


def shrink(params: Params, coeffs: Pyramid, sigma: ArrayLike) -> Pyramid:
    """`E[clean | coeffs]` (equation 11): each state's Wiener estimate, weighted by its posterior.

    It is differentiable in every argument. The scaling coefficients pass unchanged, and masked details are
    filled in.

    Args:
        params: A Gaussian model of the clean coefficients, as from `fit(..., noise_variance=sigma**2)`.
        coeffs: The noisy coefficients, decimated or not.
        sigma: The noise's standard deviation; if complex, that of its real part. One number describes white
            noise in the samples, which a biorthogonal wavelet scales in each band. An array holds the level
            in the coefficients of each parameter row.

    Example:
        >>> params = hmt.tree_params([1.0], [], [[3.0]])  # one state: a gain of 3 / (3 + 1)
        >>> hmt.shrink(params, hmt.Pyramid([np.array([[4.0, -8.0]])], ndim=1), 1.0).details[0].tolist()
        [[3.0, -6.0]]
    """
    params, noisy, config = validate_inputs(params, coeffs)
    sigma = check_noise("sigma", sigma, params.structure, noisy, 0.5)
    details = _run_query(params, noisy, sigma, query=_shrink, config=config)
    return restore_complex(replace(noisy, details=details, mask=None), coeffs)


def average_over_states(
    layout: Layout, params: Params, semiring: Semiring, function: Callable[[Nodes], Array], tables: Any = None
) -> tuple[tuple[Array, ...], Float[Array, " batch"]]:
    """Each level's posterior means of `function(nodes)`, which has the states first; and the likelihood."""

    def summarize(nodes: Nodes, posterior: StepPosterior) -> Array:
        return state_layout.average(posterior.states, function(nodes))

    problem = layout.build_problem(params, tables)
    total, averages, _ = queries.compute_expectations(problem, semiring, summarize)
    return queries.finalize_levels(problem, layout.graph.to_levels(averages), total), total


@compilation.jit
@sharding.run_on_any_mesh(place_like_pyramid)
def _run_query(
    params: Params,
    coeffs: Pyramid,
    *arrays: Array,
    query: Callable[..., Any],
    config: SweepConfig,
    is_prior: bool = False,
    **options: Any,
) -> Any:
    layout = config.build_layout(params, coeffs, is_prior)
    return semirings.dispatch(
        config.resolve_semiring(params), lambda semiring: query(layout, params, semiring, *arrays, **options)
    )


@compilation.jit
@sharding.run_on_any_mesh(place_like_pyramid)
def _compute_log_likelihood(params: Params, coeffs: Pyramid, *, config: SweepConfig) -> Array:
    problem = config.build_layout(params, coeffs).build_problem(params)
    return queries.compute_log_likelihood(problem, config.resolve_semiring(params))


def _compute_posterior(
    layout: Layout, params: Params, semiring: Semiring, with_pairs: bool = False
) -> Posterior:
    return queries.compute_posterior(layout.build_problem(params), semiring, with_pairs)


def _find_most_likely_states(layout: Layout, params: Params, _: Semiring) -> Path:
    return queries.find_most_likely_states(layout.build_problem(params))


def _shrink(layout: Layout, params: Params, semiring: Semiring, sigma: Array) -> tuple[Array, ...]:
    family = get_family(params.emission)

    def estimate(nodes: Nodes) -> Array:
        clean, values = nodes.tables, nodes.values[None]
        estimates = family.estimate(clean, nodes.emission, values)
        if nodes.is_observed is None:
            return estimates
        return jnp.where(append_axes(nodes.is_observed[None], values), estimates, family.moments(clean)[0])

    noisy = add_noise_variance(params, jnp.square(sigma))
    return average_over_states(layout, noisy, semiring, estimate, params.emission)[0]


def _predict(layout: Layout, params: Params, semiring: Semiring) -> Prediction:
    coeffs, states = layout.coeffs, _compute_posterior(layout, params, semiring).states
    moments = get_family(params.emission).moments(params.emission)
    state_means, state_variances = map(layout.gather_rows_by_level, moments)
    means, variances = [], []
    for level, values in enumerate(coeffs.details):
        axis, weights = states[level].ndim - 1, append_axes(states[level], state_means[level])
        mean = (weights * state_means[level]).sum(axis, keepdims=True)
        squares = state_variances[level] + jnp.square(state_means[level] - mean)
        variance = jnp.where(weights == 0, 0, weights * squares).sum(axis)  # a heavy tail's may be infinite
        is_observed = True if coeffs.mask is None else append_axes(coeffs.mask[level], values)
        means.append(jnp.where(is_observed, values, mean.squeeze(axis)))
        variances.append(jnp.where(is_observed, 0, variance))
    return Prediction(
        replace(coeffs, details=means, mask=None),
        replace(coeffs, details=variances, approx=None, mask=None),
        states,
    )


def _append_masked_levels(coeffs: Pyramid, depth: int) -> Pyramid:
    """`coeffs` with unobserved finer levels, to `depth` levels in all."""
    if not coeffs.decimated or len(coeffs.details) >= depth:
        return coeffs
    details, mask = list(coeffs.details), list(coeffs.mask or [True] * len(coeffs.details))
    rank = len(coeffs.get_node_shape(0))
    while len(details) < depth:
        shape = [size << (rank - coeffs.ndim <= axis < rank) for axis, size in enumerate(details[-1].shape)]
        details.append(jnp.zeros(shape, details[0].dtype))
        mask.append(False)
    return replace(coeffs, details=details, mask=mask)
