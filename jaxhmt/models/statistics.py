"""Expected sufficient statistics, summed into parameter rows (equations 26 to 33)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxhmt._utils.arrays import append_axes
from jaxhmt.inference import queries, semirings, state_layout
from jaxhmt.inference.graph import Semiring, StepPosterior
from jaxhmt.inference.state_layout import PerState
from jaxhmt.models.emissions.family import Emission, get_family
from jaxhmt.models.inputs import SweepConfig
from jaxhmt.models.layout import Layout, Nodes
from jaxhmt.models.params import Params
from jaxhmt.wavelets.pyramid import Pyramid, get_first_observation


class EmissionStatistics(NamedTuple):
    """For each row and state: the expected number of observed nodes, and the family's sums over them."""

    counts: Float[Array, "*rows states"]
    sums: Any


class Statistics(NamedTuple):
    """All that EM needs of the data. Those of two data sets add."""

    log_likelihood: Float[Array, ""]
    initial: Float[Array, "... states"]  # expected counts, shaped as the parameters
    transitions: Float[Array, "... states states"]
    emission: EmissionStatistics
    scaling: EmissionStatistics | None


def compute_statistics(
    layout: Layout, params: Params, semiring: Semiring, weights: Float[Array, "*batch"] | None = None
) -> Statistics:
    """One upward-downward pass. A prior layout gives only the counts, which any emission family has."""

    def sum_emission(nodes: Nodes, states: PerState, counts: Array | None = None) -> EmissionStatistics:
        if nodes.is_observed is not None:
            states, counts = state_layout.mask(states, nodes.is_observed), None
        if counts is None:
            shape = _get_tied_shape(nodes, states)
            counts = state_layout.stack(jax.tree.map(lambda p: state_layout.sum_nodes(p, shape), states))
        return EmissionStatistics(counts, None if layout.is_prior else _sum_family_statistics(nodes, states))

    def summarize(nodes: Nodes, posterior: StepPosterior) -> Any:
        pairs = posterior.sum_pairs(_get_tied_shape(nodes, posterior.states))
        sums = pairs, sum_emission(nodes, posterior.states, pairs.sum(0))
        return jax.tree.map(lambda total: posterior.shift_fraction * total, sums)

    weights = None if weights is None else weights.ravel()
    log_likelihoods, summaries, scaling_posterior = queries.compute_expectations(
        layout.build_problem(params), semiring, summarize, weights, layout.tree_mask
    )
    pairs, emission = zip(*summaries, strict=True)
    sum_into_rows = jax.vjp(layout.gather_transitions, params.initial, params.transitions)[1]
    initial, transitions = sum_into_rows(list(pairs))

    scaling = None
    if params.scaling is not None and scaling_posterior is not None:
        nodes = layout.get_scaling_nodes(params.scaling.emission)._replace(is_observed=None)
        scaling = sum_emission(nodes, scaling_posterior * layout.graph.root_shift_fraction)
        scaling = jax.tree.map(lambda total: total.squeeze(range(1, scaling_posterior.ndim)), scaling)
    return Statistics(
        (log_likelihoods if weights is None else weights * log_likelihoods).sum(),
        initial,
        transitions,
        jax.tree.map(lambda *stages: layout.sum_into_rows(list(stages)), *emission),
        scaling,
    )


def compute_prior_counts(params: Params, like: Pyramid, config: SweepConfig) -> Statistics:
    """How often one observation is expected to use each parameter. The emissions have no sums."""
    layout = config.build_layout(params, get_first_observation(like), is_prior=True)
    counts = semirings.dispatch(
        config.resolve_semiring(params), lambda semiring: compute_statistics(layout, params, semiring)
    )
    roots = counts.initial.sum(-2) if params.structure.scaling == "parent" else counts.initial
    others = counts.transitions.sum(-2)
    nodes = jnp.concatenate([roots[None], others]) if params.structure.has_stacked_levels else roots + others
    return counts._replace(emission=EmissionStatistics(nodes, None))


def compute_prior_statistics(params: Params, like: Pyramid, config: SweepConfig) -> Statistics:
    """The mean statistics of one observation that is drawn from the model itself."""

    def add_sums(emission: Emission, counts: Array) -> EmissionStatistics:
        means = get_family(emission).pseudo_statistics(emission, emission)
        return EmissionStatistics(counts, jax.tree.map(lambda mean: append_axes(counts, mean) * mean, means))

    counts = compute_prior_counts(params, like, config)
    emission = add_sums(params.emission, counts.emission.counts)
    scaling = params.scaling and counts.scaling and add_sums(params.scaling.emission, counts.scaling.counts)
    return counts._replace(emission=emission, scaling=scaling)


def _get_tied_shape(nodes: Nodes, posterior: PerState) -> tuple[int, ...]:
    """The node shape with 1 along each axis whose nodes share parameters."""
    return jax.tree.leaves(nodes.emission)[0].shape[1 : 1 + posterior[0].ndim]


def _sum_family_statistics(nodes: Nodes, posterior: PerState) -> Any:
    tied_shape = _get_tied_shape(nodes, posterior)

    def sum_statistics(emission: Emission, weights: Array) -> Any:
        def expect(values: Array, other: Array | None = None) -> Array:
            weighted = append_axes(weights, values) * values
            if other is None:
                return state_layout.sum_nodes(weighted, (*tied_shape, *weighted.shape[weights.ndim :]))
            summed = [
                weights.ndim - len(tied_shape) + axis for axis, size in enumerate(tied_shape) if size == 1
            ]
            kept = [axis for axis in range(weights.ndim) if axis not in summed]
            other = jnp.broadcast_to(other, (*weights.shape, other.shape[-1]))
            outer = lax.dot(
                weighted, other, dimension_numbers=((summed, summed), (kept, kept)), precision="highest"
            )
            return jnp.expand_dims(outer, summed)

        return get_family(emission).statistics(emission, nodes.get_values_for(emission), expect)

    return state_layout.map_states(sum_statistics, nodes.emission, posterior, is_stacked=True)
