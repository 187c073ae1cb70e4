"""The M step: the parameters that best explain the expected statistics (equations 26 to 33)."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmt._utils.arrays import append_axes
from jaxhmt.fitting.constraints import ConjugatePrior, Frozen
from jaxhmt.inference import state_layout
from jaxhmt.inference.semirings import get_min_probability
from jaxhmt.models.emissions.family import Emission, get_family
from jaxhmt.models.params import Params, Scaling
from jaxhmt.models.statistics import EmissionStatistics, Statistics


def maximize(params: Params, statistics: Statistics, prior: ConjugatePrior | None, frozen: Frozen) -> Params:
    """The next parameters, before any floor. A state that no node takes keeps its values."""
    centre, strength = (None, 0) if prior is None else prior

    def update_distribution(old: Array, counts: Array, prior_mean: Array | None) -> Array:
        counts = counts if prior_mean is None else counts + strength * prior_mean
        return _divide_or(old, counts, state_layout.reduce_last_axis(jnp.add, counts))

    def update_emission(
        old: Emission, observed: EmissionStatistics, prior_centre: Emission, frozen: Frozen
    ) -> Emission:
        family, (counts, sums) = get_family(old), observed
        if prior_centre is not None:
            pseudo_sums = family.pseudo_statistics(old, prior_centre)
            counts, sums = counts + strength, jax.tree.map(lambda a, b: a + strength * b, sums, pseudo_sums)
        averages = jax.tree.map(lambda total: _divide_or(1, total, append_axes(counts, total)), sums)
        new = family.maximize(old, averages, frozenset(name for name in frozen if isinstance(name, str)))
        return jax.tree.map(lambda a, b: jnp.where(_is_empty(append_axes(counts, a)), a, b), old, new)

    counts = statistics.transitions
    if params.structure.model == "independent":  # a tree whose children ignore their parent
        counts = jnp.broadcast_to(counts.sum(-2, keepdims=True), counts.shape)
    scaling = params.scaling
    if scaling is not None and statistics.scaling is not None:
        prior_initial, prior_emission = (centre and centre.scaling) or (None, None)
        scaling = Scaling(
            update_distribution(scaling.initial, statistics.scaling.counts, prior_initial),
            update_emission(scaling.emission, statistics.scaling, prior_emission, frozenset()),
        )
    return replace(
        params,
        initial=update_distribution(params.initial, statistics.initial, centre and centre.initial),
        transitions=update_distribution(params.transitions, counts, centre and centre.transitions),
        emission=update_emission(params.emission, statistics.emission, centre and centre.emission, frozen),
        scaling=scaling,
    )


def _is_empty(counts: Array) -> Array:
    return counts < get_min_probability(counts.dtype) ** 1.5


def _divide_or(fallback: Array | float, sums: Array, counts: Array) -> Array:
    return jnp.where(_is_empty(counts), fallback, sums / jnp.where(_is_empty(counts), 1, counts))
