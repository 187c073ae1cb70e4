"""Relabels states from the smallest variance to the largest, which leaves the model as it is."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxhmt._utils.arrays import repeat_trailing_axes
from jaxhmt.models import tying
from jaxhmt.models.emissions.family import get_family
from jaxhmt.models.params import Params


def order_states_by_variance(params: Params) -> Params:
    """`params` with each row's states in order of variance.

    A user's labels may link a row to parents in several rows, so those models are left alone, as are
    emissions that have no `moments`.
    """
    structure = params.structure
    if structure.tying == "labels" or not get_family(params.emission).moments:
        return params
    axis = len(structure.row_shape)
    variances = get_family(params.emission).moments(params.emission)[1]
    order = jnp.argsort(variances.sum(range(axis + 1, variances.ndim)), axis)
    if structure.has_stacked_levels:
        initial_order, parent_order, child_order = order[0], order[:-1], order[1:]
    else:
        initial_order = child_order = order
        parent_order = order[_get_parent_rows(params)] if structure.classes else order

    def permute_axis(table: Array, order: Array, axis: int) -> Array:
        other_axes = [other for other in range(order.ndim - 1, table.ndim) if other != axis % table.ndim]
        return jnp.take_along_axis(table, jnp.expand_dims(order, other_axes), axis)

    return replace(
        params,
        initial=permute_axis(params.initial, initial_order, -1),
        transitions=permute_axis(permute_axis(params.transitions, parent_order, -2), child_order, -1),
        emission=jax.tree.map(lambda leaf: permute_axis(leaf, order, axis), params.emission),
    )


def _get_parent_rows(params: Params) -> Int[Array, " classes"]:
    """The row of each row's parent; a root's is arbitrary, since its transitions are unused."""
    structure = params.structure
    assert structure.ndim is not None
    rows = tying.get_node_rows(structure, None, structure.space or (1,) * structure.ndim)
    if structure.model == "chain":
        parents = [jnp.roll(level, 1, -1) for level in rows]
    else:
        parents = [rows[0], *(repeat_trailing_axes(level, structure.ndim) for level in rows[:-1])]
    return jnp.concatenate([level.ravel() for level in parents])
