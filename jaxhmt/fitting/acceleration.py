"""EM in fewer passes: each step is extrapolated, and rejected if the objective then falls.

EM is slow where its steps keep one direction: a probability on its way to zero, or two states separating. So
each unconstrained number has a gain of its own, which grows while that number's steps keep their sign, and
momentum too. On trees this takes fewer passes than Anderson mixing or quasi-Newton steps, and solves nothing.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Bool, Float

from jaxhmt._utils import xla
from jaxhmt.fitting.unconstrained import constrain_params, get_natural_units, unconstrain_params
from jaxhmt.inference import state_layout
from jaxhmt.models.params import Params, map_floats

GAIN_GROWTH, GAIN_DECAY, MAX_GAIN = 1.25, 0.5, 30.0
MOMENTUM = 0.75
MAX_EXTRAPOLATION = 0.5  # beyond an EM step, in natural units: more would jump to other optima
# A fall of this many rounding errors is accepted. Otherwise the order of a sum would change the fit.
ROUNDING_TOLERANCE = 8


class Search(NamedTuple):
    """The state of the extrapolation between two passes."""

    best_update: Params  # the EM update of the best point so far, and so no worse than it
    best_value: Float[Array, ""]
    is_plain_step: Bool[Array, ""]  # whether the next pass is at `best_update`
    position: Float[Array, " numbers"]  # `best_update`, unconstrained
    step: Float[Array, " numbers"]  # the EM step that led there
    gain: Float[Array, " numbers"]


def start_search(params: Params) -> Search:
    """A search whose first pass is at `params`."""
    zeros = jnp.zeros_like(ravel_pytree(unconstrain_params(params))[0])
    return Search(params, jnp.full((), -jnp.inf, zeros.dtype), jnp.array(True), zeros, zeros, zeros + 1)


def extrapolate(
    search: Search,
    trial: Params,
    updated: Params,
    value: Float[Array, ""],
    constrain: Callable[[Params], Params],
) -> tuple[Params, Search]:
    """The next trial and search, given the objective `value` at `trial` and its EM update `updated`."""
    rounding = ROUNDING_TOLERANCE * jnp.finfo(value.dtype).eps * jnp.abs(search.best_value)
    is_accepted = search.is_plain_step | (jnp.isfinite(value) & (value >= search.best_value - rounding))
    is_accepted, updated = xla.materialize((is_accepted, updated))
    unconstrained = unconstrain_params(updated)
    position, unravel = ravel_pytree(unconstrained)
    step = position - ravel_pytree(unconstrain_params(trial))[0]

    keeps_sign = is_accepted & (step * search.step > 0)
    gain = jnp.clip(jnp.where(keeps_sign, GAIN_GROWTH * search.gain, GAIN_DECAY * search.gain), 1, MAX_GAIN)
    velocity = jnp.where(step * (position - search.position) > 0, position - search.position, 0)
    limit = MAX_EXTRAPOLATION * ravel_pytree(get_natural_units(unconstrained, updated))[0]
    target = xla.materialize(position + jnp.clip((gain - 1) * step + MOMENTUM * velocity, -limit, limit))
    extrapolated = constrain(_restore_unchanged(constrain_params(unravel(target), updated), updated, trial))

    best_update = map_floats(partial(jnp.where, is_accepted), updated, search.best_update)
    is_plain_step = ~is_accepted | (search.best_value == -jnp.inf)
    is_best = search.is_plain_step | (is_accepted & (value > search.best_value))
    return map_floats(partial(jnp.where, is_plain_step), best_update, extrapolated), Search(
        best_update,
        jnp.where(is_best, value, search.best_value),
        is_plain_step,
        jnp.where(is_accepted, position, search.position),
        jnp.where(is_accepted, step, search.step),
        gain,
    )


def _restore_unchanged(extrapolated: Params, updated: Params, old: Params) -> Params:
    """Keeps what EM did not change, such as a state that no node takes, free of rounding."""
    is_unchanged = state_layout.reduce_last_axis(jnp.logical_and, updated.transitions == old.transitions)
    emissions = extrapolated.emission, updated.emission, old.emission
    return replace(
        extrapolated,
        transitions=jnp.where(is_unchanged, old.transitions, extrapolated.transitions),
        emission=jax.tree.map(lambda moved, new, old: jnp.where(new == old, old, moved), *emissions),
    )
