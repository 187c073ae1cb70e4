"""Running a compiled function over any number of items, in batches of one size."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxhmt._utils.arrays import get_array_namespace
from jaxhmt._utils.validation import is_tracing

MAX_SAMPLED_VALUES = 2**20  # drawn at once, which bounds the temporary memory


def map_in_batches(function: Callable[[Any], Any], items: Any, batch_size: int, operands: Any = None) -> Any:
    """`function` on `batch_size` of the `items` at a time, with the results concatenated.

    The last batch is filled up with repeats, so that one compiled program serves them all. Under tracing
    the loop is a `lax.map`; otherwise it runs in Python, compiles nothing itself, and returns NumPy arrays.

    Args:
        items: A pytree of arrays with one leading axis in common.
        operands: Whatever else `function` reads, which may be traced too.
    """
    item_count = len(jax.tree.leaves(items)[0])
    indices = np.arange(item_count + -item_count % batch_size).reshape(-1, batch_size) % item_count
    if len(indices) > 1 and is_tracing((items, operands)):
        results = lax.map(function, jax.tree.map(lambda leaf: leaf[indices], items))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:item_count], results)
    results = [function(jax.tree.map(lambda leaf, rows=rows: leaf[rows], items)) for rows in indices]
    return jax.tree.map(lambda *parts: get_array_namespace(parts).concatenate(parts)[:item_count], *results)


def map_batch(function: Callable[..., Any], *batches: Any) -> Any:
    """`vmap(function)(*batches)`. A batch of one compiles and runs faster without `vmap`."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.vmap(function)(*batches)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], batches)))


def map_samples(draw: Callable[[Array], Any], key: Array, sample_count: int, sample_size: int) -> Any:
    """`draw` for each of `sample_count` keys, stacked. What does not depend on the key runs once a batch."""
    batch_size = balance_batch_size(sample_count, MAX_SAMPLED_VALUES // sample_size)
    return map_in_batches(jax.vmap(draw), jax.random.split(key, sample_count), batch_size)


def balance_batch_size(item_count: int, max_batch_size: int) -> int:
    """The size of the fewest equal batches of at most `max_batch_size` items, or of one item."""
    batch_count = -(-item_count // max(1, max_batch_size))
    return -(-item_count // batch_count)
