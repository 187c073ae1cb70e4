"""Maps between a model and plain real numbers, so that it can sit inside any loss."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxhmt._utils import compilation
from jaxhmt.inference import state_layout
from jaxhmt.models.emissions.family import Emission, get_family, get_fields
from jaxhmt.models.params import Params, Scaling, check_params


class Unconstrained(NamedTuple):
    """A model's numbers with no constraints: logits, and logarithms of variances. Every leaf is a float."""

    initial: Float[Array, "... states"]
    transitions: Float[Array, "... parents states"]  # one parent in an independent model
    emission: Emission
    scaling: Scaling | None


def to_unconstrained(params: Params) -> Unconstrained:
    """The point that `from_unconstrained` maps back to `params`."""
    return unconstrain_params(check_params(params))


def from_unconstrained(free: Unconstrained, like: Params) -> Params:
    """A valid model for any values in `free`; differentiable.

    `like` gives what is not a free number: the structure, the tying labels, and which probabilities are zero.
    """
    like = check_params(like)
    shapes = [jax.tree.map(jnp.shape, tree) for tree in (free, jax.eval_shape(unconstrain_params, like))]
    if shapes[0] != shapes[1]:
        raise ValueError(f"free must be shaped as to_unconstrained(like), {shapes[1]}, not {shapes[0]}")
    return constrain_params(free, like)


def get_natural_units(free: Unconstrained, params: Params) -> Unconstrained:
    """The size of a natural step in each number: one, or for a mean, its state's standard deviation."""

    def get_emission_units(ones: Emission, emission: Emission) -> Emission:
        if get_fields(ones).get("means") is None or not get_family(emission).moments:
            return ones
        variances = get_fields(emission).get("variances", get_family(emission).moments(emission)[1])
        return type(ones)(**get_fields(ones) | {"means": jnp.sqrt(variances)})

    ones = jax.tree.map(jnp.ones_like, free)
    scaling = (
        ones.scaling
        and params.scaling
        and ones.scaling._replace(emission=get_emission_units(ones.scaling.emission, params.scaling.emission))
    )
    return ones._replace(emission=get_emission_units(ones.emission, params.emission), scaling=scaling)


def _to_logits(probabilities: Array) -> Array:
    return jnp.log(jnp.where(probabilities == 0, 1, probabilities))


def _to_probabilities(logits: Array, like: Array) -> Array:
    logits = jnp.where(like == 0, -jnp.inf, logits)
    odds = jnp.exp(logits - lax.stop_gradient(state_layout.reduce_last_axis(jnp.maximum, logits)))
    return odds / state_layout.reduce_last_axis(jnp.add, odds)


@compilation.jit
def unconstrain_params(params: Params) -> Unconstrained:
    """`to_unconstrained` on checked arguments."""
    parents = params.structure.free_parents
    scaling = params.scaling and Scaling(
        _to_logits(params.scaling.initial),
        get_family(params.scaling.emission).to_free(params.scaling.emission),
    )
    return Unconstrained(
        _to_logits(params.initial),
        _to_logits(params.transitions[..., parents, :]),
        get_family(params.emission).to_free(params.emission),
        scaling,
    )


@compilation.jit
def constrain_params(free: Unconstrained, like: Params) -> Params:
    """`from_unconstrained` on checked arguments."""
    scaling = None
    if free.scaling is not None and like.scaling is not None:
        scaling = Scaling(
            _to_probabilities(free.scaling.initial, like.scaling.initial),
            get_family(free.scaling.emission).from_free(free.scaling.emission),
        )
    return replace(
        like,
        initial=_to_probabilities(free.initial, like.initial),
        transitions=_to_probabilities(free.transitions, like.transitions),
        emission=get_family(free.emission).from_free(free.emission),
        scaling=scaling,
    )
