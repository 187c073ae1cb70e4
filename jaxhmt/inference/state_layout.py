"""Arithmetic on values that have one entry for each state, in the layout that is fastest for their number.

With few states, each has an array of its own, in a tuple. With many, they are stacked along a first axis, for
matrix products. `PerState` is either form.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxhmt._utils import xla

type PerState = Any  # Float[Array, "states *nodes"], or a tuple of Float[Array, "*nodes"]
type Transitions = Float[Array, "states states ..."]  # [parent, child], broadcasting against the nodes
type StagedTransitions = Float[Array, "steps states states ..."]

add = partial(jax.tree.map, jnp.add)
multiply = partial(jax.tree.map, jnp.multiply)
divide = partial(jax.tree.map, jnp.divide)


def is_separate(values: PerState) -> bool:
    """Whether each state has its own array."""
    return type(values) is tuple


def split(values: PerState) -> PerState:
    """`values` in the fastest layout."""
    is_fastest = is_separate(values) or len(values) > xla.MAX_SEPARATE_STATES
    return values if is_fastest else tuple(jnp.unstack(values))


def stack(values: PerState, axis: int = 0) -> Array:
    """`values` as one array, with the states along `axis`."""
    return jnp.stack(values, axis) if is_separate(values) else jnp.moveaxis(values, 0, axis)


def subtract(values: PerState, offset: Array) -> PerState:
    """`values[m] - offset` at each node."""
    return jax.tree.map(lambda leaf: leaf - lax.broadcast_to_rank(offset, leaf.ndim), values)


def mask(values: PerState, is_kept: Array) -> PerState:
    """`values`, with zeros at the nodes that are not kept."""
    return jax.tree.map(lambda leaf: jnp.where(lax.broadcast_to_rank(is_kept, leaf.ndim), leaf, 0), values)


def maximum(values: PerState) -> Float[Array, "*nodes"]:
    """The maximum over the states."""
    return reduce(lax.max, values) if len(values) <= xla.MAX_UNROLLED_STATES else values.max(0)


def rescale_exp(log_values: PerState) -> tuple[PerState, Float[Array, "*nodes"]]:
    """`exp(log_values - log_scale)` and `log_scale`, which is their maximum over the states."""
    log_scale = xla.materialize(lax.stop_gradient(maximum(log_values)))
    return xla.materialize(jax.tree.map(jnp.exp, subtract(log_values, log_scale))), log_scale


def matvec(matrix: Transitions, values: PerState) -> PerState:
    """`sum_m matrix[k, m] * values[m]` at each node."""
    if is_separate(values):
        return map_rows(lambda row: reduce(jnp.add, multiply(row, values)), matrix, values)
    if len(values) <= xla.MAX_UNROLLED_STATES:
        return reduce(jnp.add, map(jnp.multiply, jnp.unstack(matrix, axis=1), jnp.split(values, len(values))))
    # `einsum` would put the states last, and pay for two transposes.
    untied = [axis for axis in range(1, values.ndim) if matrix.shape[1 + axis] > 1]
    matrix = matrix.reshape(*matrix.shape[:2], *(values.shape[axis] for axis in untied))
    axes = ((1,), (0,)), (range(2, matrix.ndim), untied)
    product = lax.dot(matrix, values, dimension_numbers=axes, precision="highest")
    return jnp.moveaxis(product, range(len(untied) + 1), (*untied, 0))


def vecmat(values: PerState, matrix: Transitions) -> PerState:
    """`sum_k values[k] * matrix[k, m]` at each node."""
    return matvec(jnp.swapaxes(matrix, 0, 1), values)


def average(weights: PerState, values: Float[Array, "states ..."]) -> Array:
    """`sum_m weights[m] * values[m]` at each node; `values` may have more axes at the end."""
    weights = jax.tree.map(
        partial(jnp.expand_dims, axis=range(weights[0].ndim - values.ndim + 1, 0)), weights
    )
    if len(values) > xla.MAX_UNROLLED_STATES:
        return (weights * values).sum(0)
    return reduce(jnp.add, map(jnp.multiply, weights, values))


def sum_nodes(values: Array, shape: tuple[int, ...]) -> Array:
    """`values` summed over those of its trailing axes where `shape` is 1."""
    axes = [values.ndim - len(shape) + axis for axis, size in enumerate(shape) if size == 1]
    foldable = [axis for axis in axes if values.shape[axis] % xla.SUM_FOLDS == 0]
    if foldable and values.size >= xla.MIN_FOLDED_SIZE:
        # XLA stores or interprets what a reduction reads. Added in quarters first, it is one fused loop.
        values = xla.materialize(reduce(lax.add, jnp.split(values, xla.SUM_FOLDS, foldable[0])))
    return values.sum(axes, keepdims=True)


def sum_outer_products(left: PerState, right: PerState, shape: tuple[int, ...]) -> Transitions:
    """`left[k] * right[m]`, summed over the node axes where `shape` is 1."""
    if is_separate(left):
        return jnp.stack([jnp.stack([sum_nodes(a * b, shape) for b in right]) for a in left])
    nodes = "abcdefg"[: len(shape)]
    kept = "".join(axis for axis, size in zip(nodes, shape, strict=True) if size > 1)
    sums = jnp.einsum(f"k{nodes},m{nodes}->km{kept}", left, right, precision="highest")
    return sums.reshape(len(left), len(right), *shape)


def reduce_last_axis(combine: Callable[[Array, Array], Array], table: Array) -> Array:
    """`table` reduced along its last axis, which stays. XLA's own reductions are slow on such short rows."""
    return reduce(combine, jnp.split(table, table.shape[-1], -1))


def map_states(
    function: Callable[..., Any], tree: Any, *values: PerState, is_stacked: bool = False
) -> PerState:
    """`function(tree, *values)`, where the leaves of `tree` have the state axis first.

    The result is laid out as by `split`. With `is_stacked` it may be a pytree, whose leaves are stacked.
    """
    leaves, structure = jax.tree.flatten(tree)
    if len(leaves[0]) > xla.MAX_SEPARATE_STATES:
        return function(tree, *values)
    trees = map(structure.unflatten, zip(*map(split, leaves), strict=True))
    results = tuple(map(function, trees, *map(split, values)))
    return jax.tree.map(lambda *parts: jnp.stack(parts), *results) if is_stacked else results


def map_rows(function: Callable[[PerState], Array], matrix: Transitions, like: PerState) -> PerState:
    """`function` of each row of `matrix`; rows and results are laid out as `like`."""
    if is_separate(like):
        return tuple(function(jnp.unstack(row)) for row in jnp.unstack(matrix))
    return jax.vmap(function)(matrix)


def select_row(matrix: Transitions, row_index: Array) -> PerState:
    """`matrix[row_index]` at each node, by selection, which vectorizes where a gather does not."""
    selected, *others = map(split, jnp.unstack(matrix))
    for index, row in enumerate(others, start=1):
        is_row = row_index == index
        selected = jax.tree.map(
            lambda old, new, is_row=is_row: jnp.where(lax.broadcast_to_rank(is_row, new.ndim), new, old),
            selected,
            row,
        )
    return selected
