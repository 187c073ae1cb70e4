"""Constraints on a fit: floors, frozen fields and conjugate priors."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import validation
from jaxhmt._utils.arrays import append_axes
from jaxhmt.inference.semirings import get_min_probability
from jaxhmt.models.comparison import compute_part_divergences
from jaxhmt.models.emissions.family import get_family, get_fields
from jaxhmt.models.params import Params, check_params
from jaxhmt.wavelets.pyramid import Pyramid

type Frozen = frozenset[str | int]  # names of parts, and indices of states

_PARTS = ("emission", "initial", "scaling", "transitions")


class ConjugatePrior(NamedTuple):
    """A regularizer: pseudo-observations, drawn from the model `centre`, that join the real ones.

    That is a Dirichlet prior on each distribution over states, and a normal-inverse-gamma or -Wishart prior
    on each Gaussian. Up to a constant, its logarithm is minus `strength` times the sum of the
    Kullback-Leibler divergences from each part of `centre` to the same part of the fitted model.

    Attributes:
        centre: A model of the same structure, such as the result of `init`.
        strength: Pseudo-observations for each state's emission and for each distribution over states.
    """

    centre: Params
    strength: ArrayLike = 1.0


def compute_log_prior(prior: ConjugatePrior, params: Params) -> Float[Array, ""]:
    """The log-density of `params` under `prior`, relative to its centre."""
    initial, transitions, *others = compute_part_divergences(prior.centre, params)
    parts = initial, transitions[..., params.structure.free_parents], *others
    return -jnp.stack([part.sum() for part in parts]).sum() * prior.strength


def apply_floors(params: Params, start: Params, floor: Array, detail_floor: Array | None = None) -> Params:
    """`params` with variances of at least `floor`, and probabilities that are zero only where `start`'s are.

    The floor on probabilities keeps the scaled semiring exact, and a possible transition possible.
    """

    def floor_probabilities(new: Array, old: Array) -> Array:
        return jnp.where(old == 0, 0, jnp.maximum(new, get_min_probability(new.dtype)))

    state_count, scaling = params.state_count, params.scaling
    if scaling is not None and start.scaling is not None:
        emission = get_family(scaling.emission).floored(
            scaling.emission, jnp.broadcast_to(floor, state_count)
        )
        scaling = scaling._replace(
            initial=floor_probabilities(scaling.initial, start.scaling.initial), emission=emission
        )
    floors = jnp.broadcast_to(
        floor if detail_floor is None else detail_floor, (*params.structure.row_shape, state_count)
    )
    return replace(
        params,
        initial=floor_probabilities(params.initial, start.initial),
        transitions=floor_probabilities(params.transitions, start.transitions),
        emission=get_family(params.emission).floored(params.emission, floors),
        scaling=scaling,
    )


def raise_zeros(params: Params) -> Params:
    """`params` with every probability at least at its floor."""
    minimum, scaling = get_min_probability(params.initial.dtype), params.scaling
    initial, transitions = (jnp.maximum(table, minimum) for table in params.probabilities)
    scaling = scaling and scaling._replace(initial=jnp.maximum(scaling.initial, minimum))
    return replace(params, initial=initial, transitions=transitions, scaling=scaling)


def restore_frozen(params: Params, start: Params, frozen: Frozen) -> Params:
    """`params` with the frozen parts of `start`, bit for bit."""
    fields = get_fields(params.emission) | {
        k: v for k, v in get_fields(start.emission).items() if k in frozen
    }
    emission = type(params.emission)(**fields)
    is_frozen = np.array([state in frozen for state in range(params.state_count)])
    if is_frozen.any():
        is_frozen = np.expand_dims(is_frozen, tuple(range(len(params.structure.row_shape))))
        emission = jax.tree.map(
            lambda old, new: jnp.where(append_axes(is_frozen, old), old, new), start.emission, emission
        )
    return replace(
        params, **{"emission": emission} | {name: getattr(start, name) for name in _PARTS if name in frozen}
    )


def check_frozen(frozen: str | Collection[str | int], params: Params) -> Frozen:
    """The names and state indices in `frozen`, if `params` has such parts."""
    items = list(frozen) if isinstance(frozen, Iterable) and not isinstance(frozen, str) else [frozen]
    parts = {name: getattr(params, name) for name in _PARTS} | get_fields(params.emission)
    choices = [*(name for name, part in parts.items() if part is not None), *range(params.state_count)]
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | Integral) or item not in choices:
            raise ValueError(f"frozen must be one of {', '.join(map(repr, choices))}, not {item!r}")
    return frozenset(choices[choices.index(item)] for item in items)


def check_weights(weights: ArrayLike | None, coeffs: Pyramid) -> Float[Array, "*batch"] | None:
    """One weight for each observation; a negative one that tracing hides becomes NaN."""
    if weights is None:
        return None
    weights = validation.as_float("weights", weights, coeffs.details[0].dtype)
    if weights.shape != coeffs.batch_shape:
        raise ValueError(
            f"weights has shape {weights.shape}, but needs one for each observation: {coeffs.batch_shape}"
        )
    if validation.violates(lambda _, w: (w == 0).all(), weights):
        raise ValueError("weights are all zero, which leaves no data to fit")
    return validation.check_non_negative("weights", weights)


def check_regularizer(regularizer: object, params: Params) -> ConjugatePrior | None:
    """The prior in the type of `params`, if its centre has their structure."""
    if regularizer is None:
        return None
    if not isinstance(regularizer, ConjugatePrior):
        raise ValueError(f"regularizer must be a ConjugatePrior, not a {type(regularizer).__name__}")
    centre = check_params(regularizer.centre, params.initial.dtype, "regularizer.centre")
    if jax.tree.structure(centre) != jax.tree.structure(params) or centre.state_count != params.state_count:
        raise ValueError("regularizer.centre must have the same structure, states and emission as params")
    for name in ("initial", "transitions"):
        if validation.violates(
            lambda _, a, b: (a > 0) & (b == 0), getattr(centre, name), getattr(params, name)
        ):
            raise ValueError(
                f"params.{name} has zeros, which fitting keeps; regularizer.centre needs them too"
            )
    strength = validation.as_non_negative_scalar(
        "regularizer.strength", regularizer.strength, params.initial.dtype
    )
    return ConjugatePrior(centre, strength)
